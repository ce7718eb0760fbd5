"""Preconditioners as users hold them, against dense models and SciPy."""

import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg as spla
from numpy.testing import assert_allclose, assert_array_equal

import lanework as lw
from lanework.runtime import transfer
from lanework.sparse import Breakdown, KernelOperator, Matrix, cg, gallery, preconditioner
from lanework.sparse.compressed import CompressedRows
from lanework.sparse.files import read_matrix
from lanework.sparse.preconditioners.patterns import makes_fill
from tests.sparse.hard_systems import hard_system, laplacian, line, rescaled

NAMES = ("jacobi", "block-jacobi", "chebyshev", "ilu", "ilut")
RNG = np.random.default_rng


def csr(A, dtype=None):
    """With the one type of index, so that no more kernels are compiled."""
    A = sp.csr_array(A, dtype=dtype)
    A.indices, A.indptr = A.indices.astype(np.int32), A.indptr.astype(np.int32)
    return A


def dominant(size, density, hermitian=False, dtype=float):
    rng = RNG(size)
    A = sp.random_array((size, size), density=density, rng=rng, dtype=dtype)
    A = A + A.conj().T if hermitian else A
    return csr(A + sp.diags_array(1 + abs(A).sum(axis=1)), dtype)


def noise(A):
    return RNG(1).standard_normal(A.shape[0]).astype(A.dtype)


def close(found, expected, tolerance=1e-11):
    assert_allclose(found, expected, rtol=0, atol=tolerance * abs(expected).max())


def textbook_ilu(A, r, shift=0.0):
    """Solve with ILU(0), made by elimination that skips what lies outside the pattern."""
    F = A.toarray().astype(np.result_type(A.dtype, float))
    pattern = (F != 0) | np.eye(len(F), dtype=bool)
    F[np.diag_indices(len(F))] *= 1 + shift
    for k in range(len(F)):
        below = k + 1 + np.flatnonzero(F[k + 1 :, k])
        F[below, k] /= F[k, k]
        F[below, k + 1 :] -= np.outer(F[below, k], F[k, k + 1 :]) * pattern[below, k + 1 :]
    y = scipy.linalg.solve_triangular(F, r, lower=True, unit_diagonal=True)
    return scipy.linalg.solve_triangular(F, y)


def iterations(A, M, solver=spla.cg):
    count = []
    _, info = solver(A, A @ noise(A), rtol=1e-8, M=M, callback=lambda x: count.append(1))
    assert info == 0
    return len(count)


def arrow(size):
    hub = sp.coo_array(np.full((size - 1, 1), -1.0))
    return csr(sp.block_array([[4 * sp.eye_array(size - 1), hub], [hub.T, [[size]]]]), float)


ILU_CASES = {
    "unsymmetric pattern": lambda: dominant(40, 0.1),
    "wide levels": lambda: dominant(900, 0.0004, hermitian=True),
    "a row that meets all others": lambda: arrow(600),
    "negative definite": lambda: -dominant(30, 0.3, hermitian=True),
}


@pytest.mark.parametrize("case", ILU_CASES)
def test_ilu_is_the_textbooks(case):
    A = ILU_CASES[case]()
    M = preconditioner(A, "ilu", ordering="natural")
    assert M.shift == 0
    assert M.symmetric == (abs(A - A.T).max() == 0)
    close(M @ noise(A), textbook_ilu(A, noise(A)))


def test_ilu_in_colours_is_the_textbooks_of_the_reordered_matrix():
    A = csr(line(40, -1.0, 3.0, -0.5))
    order = np.argsort(np.arange(40) % 16, kind="stable")
    M = preconditioner(A, "ilu", ordering="multicolor")
    close((M @ noise(A))[order], textbook_ilu(A[order][:, order], noise(A)[order]))


@pytest.mark.large
def test_ilu_takes_colours_only_where_they_pay():
    grid = csr(laplacian(80))
    colored, natural = preconditioner(grid, "ilu"), preconditioner(grid, "ilu", ordering="natural")
    assert colored.ordering == "multicolor"
    assert iterations(grid, colored) < 1.4 * iterations(grid, natural)
    chains = csr(sp.block_diag([line(300, centre=2.5)] * 20))
    close(chains @ (preconditioner(chains, "ilu") @ noise(chains)), noise(chains))


def test_a_cpus_schedule_gives_the_same_bits(device):
    A = dominant(30, 0.3, hermitian=True)
    other = "sim:cpu" if device.startswith("sim") else "cpu"
    found = [preconditioner(A, "ilu", place) @ noise(A) for place in (device, other)]
    assert_array_equal(*found)


def test_fill_is_foreseen(device):
    def pattern(A):
        A = csr(A)
        starts, columns = (transfer.write(v, lw.device(device)) for v in (A.indptr, A.indices))
        return CompressedRows(starts, columns, None, A.shape[1])

    assert not makes_fill(pattern(arrow(9)))
    assert makes_fill(pattern(arrow(9).toarray()[::-1, ::-1]))


def test_jacobi_leaves_a_row_without_a_diagonal_unscaled():
    assert (preconditioner(csr([[4.0, 1], [1, 0]]), "jacobi") @ np.ones(2)).tolist() == [0.25, 1]


def test_a_chain_takes_a_few_launches(device):
    A = csr(line(60))
    M, r = preconditioner(A, "ilu"), lw.to(noise(A), device)
    with lw.record(device) as step:
        z = M @ r
    assert len(step.calls()) <= 4
    step.run()
    close(A @ lw.to_numpy(z), noise(A))


def test_ic_raises_the_diagonal_until_its_pivots_are_positive():
    kershaw = csr([[3.0, -2, 0, 2], [-2, 3, -2, 0], [0, -2, 3, -2], [2, 0, -2, 3]])
    M = preconditioner(kershaw, "ilu")
    assert M.shift == 0.25
    assert "25.00%" in repr(M)
    close(M @ np.eye(4), textbook_ilu(kershaw, np.eye(4), M.shift))
    assert np.linalg.eigvalsh(M @ np.eye(4)).min() > 0


@pytest.mark.large
def test_ilu_fills_the_zero_diagonal_of_a_saddle_point_or_names_the_row():
    A = csr(hard_system("stokes", 8))
    M = preconditioner(A, "ilu")
    assert not M.symmetric
    close(M @ noise(A), textbook_ilu(A, noise(A)))
    with pytest.raises(Breakdown, match="no pivot for row 1"):
        preconditioner(csr([[1.0, 0, 0], [0, 0, 2], [0, 3, 1]]), "ilu")


def blocks_of(A, size):
    dense = A.toarray()
    return [dense[k : k + size, k : k + size] for k in range(0, len(dense), size)]


def test_block_jacobi_pivots_and_takes_a_ragged_last_block():
    rng = RNG(0)
    dense = rng.standard_normal((11, 11)) * (1 - np.eye(11))
    rows, columns = 10 ** rng.uniform(-5, 5, (2, 11))
    M = preconditioner(csr(rows[:, None] * dense * columns), "block-jacobi", block_size=3)
    exact = scipy.linalg.block_diag(*blocks_of(csr(dense), 3))
    assert M.singular == 0
    close(columns * (M @ rows), np.linalg.solve(exact, np.ones(11)), 1e-9)


def test_a_singular_or_indefinite_block_gives_way_to_its_diagonal():
    blocks = [np.full((3, 3), 2.0), np.zeros((3, 3)), np.eye(3) + np.eye(3, k=1)]
    M = preconditioner(csr(scipy.linalg.block_diag(*blocks)), "block-jacobi", block_size=3)
    assert M.singular == 2
    assert (M @ np.ones(9)).tolist() == [0.5, 0.5, 0.5, 1, 1, 1, 1, 0, 1]
    M = preconditioner(csr(3 * np.ones((3, 3)) - np.eye(3)), "block-jacobi", block_size=3)
    assert M.symmetric
    assert (M @ np.ones(3)).tolist() == [0.5] * 3


@pytest.mark.parametrize("unknowns", [1, 3, 6])
def test_the_block_size_comes_from_the_pattern(unknowns):
    A = csr(sp.kron(dominant(60, 0.03), np.ones((unknowns, unknowns)) + np.eye(unknowns)))
    assert preconditioner(A, "block-jacobi").block_size == unknowns


@pytest.mark.parametrize(("degree", "sign"), [(1, 1), (4, -1), (7, 1)])
def test_chebyshev_leaves_chebyshevs_residual(degree, sign):
    factor = RNG(0).random((25, 25)) - 0.3
    A = csr(sign * factor @ factor.T)
    M = preconditioner(A, "chebyshev", degree=degree)
    values, vectors = scipy.linalg.eigh(sign * A.toarray(), np.diag(abs(A.diagonal())))
    assert values[-1] <= M.interval[1] < 1.1 * values[-1]
    polynomial = np.polynomial.Chebyshev.basis(degree + 1, M.interval)
    error = vectors.sum(axis=1)
    close(error - M @ (A @ error), vectors @ (polynomial(values) / polynomial(0)), 1e-9)


@lw.kernel
def dense_rows(x, y, A):
    y[lw.index()] = sum(a * b for a, b in zip(A[lw.index()], x, strict=True))


@pytest.mark.large
def test_jacobi_and_chebyshev_need_only_products_and_a_diagonal():
    root = RNG(0).standard_normal((12, 12))
    A = np.eye(12) + root @ root.T
    K, r = KernelOperator(dense_rows, 12, args=(A,), diagonal=A.diagonal()), np.ones(12)
    close(preconditioner(K, "jacobi") @ r, r / A.diagonal())
    M = preconditioner(K, "chebyshev")
    assert M.interval[1] > np.linalg.eigvals(A / A.diagonal()).real.max()
    close(M @ r, preconditioner(csr(A), "chebyshev") @ r, 1e-9)
    with pytest.raises(ValueError, match="ilu needs the entries"):
        preconditioner(K, "ilu")
    with pytest.raises(Breakdown, match="real symmetric"):
        preconditioner(KernelOperator(dense_rows, 12, args=(np.triu(A),), diagonal=1), "chebyshev")


def test_chebyshev_is_damped_jacobi_where_eigenvalues_may_be_complex():
    A = csr(line(20, -3.0, 2.0, 1.0))
    M, z = preconditioner(A, "chebyshev", degree=2), 0
    for _ in range(3):
        z = z + (noise(A) - A @ (z + np.zeros(20))) / A.diagonal() / M.interval[0]
    close(M @ noise(A), z)


@pytest.mark.thorough
@pytest.mark.parametrize("hermitian", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.complex64, np.complex128])
def test_other_types(dtype, hermitian):
    A, tolerance = dominant(23, 0.2, hermitian, dtype), 300 * np.finfo(dtype).eps
    r = noise(A)
    expected = {
        ("jacobi", ()): r / A.diagonal(),
        ("block-jacobi", (("block_size", 3),)): np.linalg.solve(
            scipy.linalg.block_diag(*blocks_of(A, 3)), r
        ),
        ("ilu", ()): textbook_ilu(A, r),
        ("ilut", (("drop_tolerance", 0),)): np.linalg.solve(A.toarray(), r),
    }
    for (name, options), z in expected.items():
        M = preconditioner(A, name, **dict(options))
        assert M.dtype == (M @ r).dtype == dtype
        close(M @ r, z, tolerance)
    close(A @ (preconditioner(A, "chebyshev", degree=40) @ r), r, 0.01)


@pytest.mark.large
def test_a_complex_hermitian_matrix_has_a_cholesky_factor():
    A = dominant(23, 0.2, True, complex)
    M = preconditioner(A, "ilu")
    assert M.symmetric
    close(M @ noise(A), textbook_ilu(A, noise(A)))


@pytest.mark.thorough
@pytest.mark.parametrize("name", NAMES)
def test_integers_wide_indices_and_vectors_of_other_types(name):
    A = sp.csr_array(laplacian(6))
    whole = A.astype(int)
    whole.indices, whole.indptr = A.indices.astype(np.int64), A.indptr.astype(np.int64)
    M, r = preconditioner(whole, name), np.arange(36)
    assert_array_equal(M @ r, preconditioner(A, name) @ r.astype(float))
    close(M @ (2j * r), 2j * (M @ r))


@pytest.mark.large
@pytest.mark.parametrize("name", NAMES)
def test_scipy_and_our_solvers_take_one(name):
    A = csr(rescaled(gallery.poisson(5), RNG(0), 0.5))
    A = csr(A + A.T + sp.diags_array(abs(A + A.T).sum(axis=1)))
    M, b = preconditioner(Matrix(A), name), A @ noise(A)
    assert name in repr(M)
    assert iterations(A, M, spla.bicgstab) < iterations(A, None, spla.bicgstab)
    columns = np.stack([b, noise(A), b], axis=1)
    columns.flags.writeable = False
    assert_array_equal((M @ columns)[:, 1], M.matvec(columns[:, 1]))
    assert_array_equal(pickle.loads(pickle.dumps(M)) @ b, M @ b)
    if name == "ilu":
        x, info = cg(A, b, rtol=1e-12, M=M)
        assert info == 0
        close(x, noise(A), 1e-9)


@pytest.mark.thorough
@pytest.mark.parametrize("name", NAMES)
def test_no_rows_and_one_row(name):
    assert (preconditioner(csr((0, 0)), name) @ np.ones(0)).shape == (0,)
    assert_allclose(preconditioner(csr([[-4.0]]), name) @ np.ones(1), [-0.25], rtol=0.5)


@pytest.mark.large
@pytest.mark.parametrize("name", [pytest.param("ilu", marks=pytest.mark.thorough), "ilut"])
def test_every_schedule_gives_the_same_bits(name, device):
    A = csr(sp.block_diag([laplacian(70), arrow(3000), dominant(150, 0.5)]))
    found = [preconditioner(A, name, place) @ noise(A) for place in {"cpu", "opaque", device}]
    for other in found[1:]:
        assert_array_equal(other, found[0])


@pytest.mark.thorough
@pytest.mark.large
@pytest.mark.parametrize("name", ["bcsstk14", "bcsstk16", "bcsstk18", "1138_bus", "ani4"])
def test_each_beats_jacobi_on_real_matrices(name, data, device):
    A = csr(read_matrix(next((data / "sparse").glob(f"{name}.mtx*"))))
    jacobi = iterations(A, preconditioner(A, "jacobi"))
    for other, share in (("block-jacobi", 1.02), ("chebyshev", 0.3), ("ilu", 0.4)):
        M = preconditioner(A, other)
        assert iterations(A, M) <= share * jacobi
        assert_array_equal(M @ noise(A), preconditioner(A, other, "cpu") @ noise(A))


@pytest.mark.thorough
@pytest.mark.large
@pytest.mark.parametrize(("name", "options"), [("ilu", {}), ("ilut", {"drop_tolerance": 0})])
def test_a_row_of_a_million_entries(name, options):
    A = arrow(1_000_000)
    close(preconditioner(A, name, **options) @ (A @ noise(A)), noise(A), 1e-9)


@pytest.mark.parametrize(
    ("name", "options", "error", "words"),
    [
        ("lu", {}, ValueError, "one of jacobi, block-jacobi"),
        (
            "ilut",
            {"drop_tol": 0.1},
            TypeError,
            "no option 'drop_tol'; its options are drop_tolerance",
        ),
        ("jacobi", {"degree": 2}, TypeError, "takes none"),
        (
            "ilut",
            {"drop_tolerance": float("nan")},
            ValueError,
            "drop_tolerance must be from 0 to 1",
        ),
        ("ilut", {"fill_factor": "big"}, TypeError, "fill_factor must be a number"),
        ("chebyshev", {"degree": 0}, ValueError, "degree must be from 1"),
        ("block-jacobi", {"block_size": 2.5}, TypeError, "block_size must be an integer"),
        ("ilu", {"ordering": "rcm"}, ValueError, "ordering is one of"),
    ],
)
def test_bad_options(name, options, error, words):
    with pytest.raises(error, match=words):
        preconditioner(csr(line(4)), name, **options)


def test_bad_matrices_and_vectors():
    with pytest.raises(ValueError, match="square"):
        preconditioner(csr(np.ones((2, 3))), "ilu")
    with pytest.raises(ValueError, match="NaN or infinity"):
        preconditioner(csr([[1, np.inf], [0, 1]]), "ilu")
    with pytest.raises(ValueError, match="cannot be applied to the shape"):
        preconditioner(csr(line(4)), "jacobi") @ np.ones(5)

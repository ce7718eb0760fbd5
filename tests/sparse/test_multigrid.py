import dataclasses
import pickle

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import lanework as lw
from lanework.runtime.operation import admit, operation
from lanework.sparse import Breakdown, Matrix, gallery, preconditioner, rigid_body_modes, solve
from lanework.sparse.files import read_matrix
from lanework.sparse.multigrid.operators import BlockOperator
from lanework.sparse.operators import MatrixOperator
from lanework.sparse.sources import compressed_rows
from lanework.sparse.sparse_products import BlockRows
from lanework.sparse.spectrum import largest_eigenvalue

large, thorough = pytest.mark.large, pytest.mark.thorough


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def amg(A, device=None, **options):
    """As csr, all matrices share their kernels, where each stencil would compile its own."""
    return preconditioner(Matrix(A, "csr", device), "amg", device, **options)


def iterations(A, M=None, b=None, method=scipy.sparse.linalg.cg):
    """Count the steps of SciPy's solver, and check its answer."""
    M, steps = amg(A) if M is None else M, []
    b = A @ noise(A.shape[0]) if b is None else b
    x, info = method(A, b, rtol=1e-8, M=M, maxiter=100, callback=steps.append)
    assert info == 0
    assert np.linalg.norm(b - A @ x) <= 2e-8 * np.linalg.norm(b)
    return len(steps)


def line(size, diagonal=2.0, beside=-1.0):
    return scipy.sparse.diags_array(
        [beside, diagonal, beside], offsets=[-1, 0, 1], shape=(size,) * 2
    )


def floating(A):
    return scipy.sparse.csr_array(A - scipy.sparse.diags_array(A.sum(axis=1)))


def laplacian(tails, heads, size, weight=1.0):
    edges = scipy.sparse.coo_array((np.full(len(tails), -weight), (tails, heads)), (size, size))
    return floating(edges + edges.T)


def rescaled(A):
    scales = scipy.sparse.diags_array(10 ** np.clip(noise(A.shape[0]), -3, 3))
    return scales @ A @ scales


def with_hub(A):
    size = A.shape[0] + 1
    spokes = laplacian(np.arange(size - 1), np.full(size - 1, size - 1), size, 1e-3)
    return scipy.sparse.block_diag([A, [[0]]]).tocsr() + spokes


def with_hubs(size):
    random = np.random.default_rng(0)
    tails = (size * random.random(5 * size) ** 3).astype(int)
    return laplacian(tails, random.integers(0, size, 5 * size), size)


def magnetic(A):
    upper = scipy.sparse.triu(A, 1) * np.exp(0.02j)
    return (upper + upper.conj().T + scipy.sparse.diags_array(A.diagonal())).tocsr()


def test_each_device_builds_the_same_hierarchy():
    A, r = gallery.convection_diffusion(6, peclet=20), noise(216)
    M, expected = amg(A), amg(A, device="cpu")
    assert len(M.levels) == 2
    assert repr(M) == repr(expected)
    assert (M @ r).tobytes() == (expected @ r).tobytes()
    assert np.linalg.norm(r - A @ (M @ r)) < 0.2 * np.linalg.norm(r)
    assert (pickle.loads(pickle.dumps(M)) @ r).tobytes() == (M @ r).tobytes()


def test_each_device_gives_the_same_bits_with_blocks():
    A, _ = gallery.elasticity((6, 3, 3))
    M, r = amg(A), noise(162)
    assert (M.block_size, len(M.levels)) == (3, 2)
    assert (M @ r).tobytes() == (amg(A, device="cpu") @ r).tobytes()


@pytest.mark.parametrize("name", [None, "sim:cpu"])
def test_lanes_share_a_row(name):
    @operation
    def multiply(A, x: lw.Array, device=None):
        y = lw.Buffer.empty(x.device, len(x), float)
        BlockOperator(BlockRows(*compressed_rows(A)), np.dtype(np.float32)).apply(x, y)
        return y

    A, x = np.round(9 * noise(13, 13)), np.arange(13.0)
    np.testing.assert_array_equal(multiply(A, x, name), A @ x)


def test_a_small_complex_matrix_is_inverted():
    A, r = 1j * magnetic(gallery.poisson(2)), noise(8) + 1j
    M = amg(A, near_null_space=np.ones(8))
    np.testing.assert_allclose(A @ (M @ r), r, rtol=1e-12)


@thorough
@large
@pytest.mark.parametrize("name", ["cpu", "opaque"])
def test_deep_hierarchies_have_the_same_bits(name):
    stiffness, points = gallery.elasticity(20, contrast=100)
    for A, options in (
        (gallery.jumping_poisson(48), {}),
        (with_hubs(50_000), {}),
        (stiffness, {"near_null_space": rigid_body_modes(points)}),
    ):
        M, other, r = amg(A, **options), amg(A, device=name, **options), noise(A.shape[0])
        assert repr(M) == repr(other)
        assert (M @ r).tobytes() == (other @ r).tobytes()


@thorough
def test_a_device_without_float64(monkeypatch):
    device = lw.device("sim")
    monkeypatch.setattr(device, "limits", dataclasses.replace(device.limits, float64=False))
    A, r = gallery.poisson(6, dtype=np.float32), np.float32(noise(216))
    z = amg(A, device=device) @ r
    assert z.dtype == np.float32
    assert np.linalg.norm(r - A @ z) < 0.2 * np.linalg.norm(r)


@large
@pytest.mark.parametrize("degree", [1, 2, 3, 4])
def test_the_cycle_is_symmetric_and_contracts_the_error(degree):
    A = gallery.jumping_poisson(7, pieces=3)
    inverse = amg(A, degree=degree) @ np.eye(343)
    root = np.linalg.cholesky(A.toarray())
    seen = root.T @ inverse @ root
    np.testing.assert_allclose(seen, seen.T, atol=1e-12)
    least, *_, most = np.linalg.eigvalsh(seen)
    assert 0.2 < least < most < 1 + 1e-4


@thorough
@large
def test_iterations_hardly_grow_with_the_size():
    counts = [iterations(gallery.jumping_poisson(n), b=np.ones(n**3)) for n in (16, 32, 64)]
    assert max(counts) <= 14


@thorough
@large
def test_iterations_on_eight_million_unknowns():
    solution = solve(gallery.jumping_poisson(200), noise(200**3))
    assert solution.preconditioner == "amg"
    assert solution.iterations <= 20


CUBE = gallery.poisson(12)
HARD = {
    "negative": (lambda: -CUBE, 9),
    "floating": (lambda: floating(gallery.jumping_poisson(12, pieces=3)), 12),
    "many floating parts and empty rows": (
        lambda: scipy.sparse.block_diag([floating(gallery.poisson(3))] * 200 + [np.zeros((5, 5))]),
        10,
    ),
    "anisotropic": (lambda: scipy.sparse.kronsum(line(60), 1e-4 * line(60)), 13),
    "stretched elements": (
        lambda: (
            scipy.sparse.kron(line(50), line(50, 4.0, 1.0))
            + scipy.sparse.kron(line(50, 4.0, 1.0), 1e-3 * line(50))
        ),
        16,
    ),
    "rescaled": (lambda: rescaled(CUBE), 12),
    "dominant diagonal": (lambda: CUBE + 100 * scipy.sparse.eye_array(12**3), 5),
    "a full row": (lambda: with_hub(CUBE), 10),
    "hubs": (lambda: with_hubs(3000), 10),
}


@large
@pytest.mark.parametrize("name", HARD)
def test_hard_matrices_take_few_iterations_and_little_memory(name):
    build, most = HARD[name]
    A = scipy.sparse.csr_array(build())
    M = amg(A)
    assert iterations(A, M) <= most
    assert M.operator_complexity < 3.5
    assert M.block_size == 1


@large
@pytest.mark.parametrize("scale", [2.0**600, 2.0**-600])
def test_units_change_nothing(scale):
    r = noise(12**3)
    np.testing.assert_allclose(amg(CUBE * scale) @ r * scale, amg(CUBE) @ r, atol=1e-5)


@large
def test_penalty_rows_act_as_a_boundary():
    fixed, expected = np.arange(12**3) % 37 == 0, noise(12**3)
    A = floating(CUBE) + scipy.sparse.diags_array(1e30 * fixed)
    solution = solve(Matrix(A, "csr"), A @ expected, method="cg", preconditioner="amg", rtol=1e-10)
    assert solution.iterations <= 12
    np.testing.assert_allclose(solution.x, expected, atol=1e-7)


@large
@pytest.mark.parametrize(("peclet", "most"), [(10, 7), (1e4, 14)])
def test_convection(peclet, most):
    A = gallery.convection_diffusion(20, peclet=peclet)
    M = amg(A)
    assert not M.symmetric
    assert iterations(A, M, np.ones(8000), scipy.sparse.linalg.bicgstab) <= most


@thorough
@large
def test_rigid_body_modes_help_a_beam_to_bend():
    A, points = gallery.elasticity((40, 4, 4))
    b, M = np.ones(A.shape[0]), amg(A, near_null_space=rigid_body_modes(points))
    assert iterations(A, M, b) <= min(30, iterations(A, b=b) / 2)


@large
def test_the_block_size_is_found_without_explicit_zeros_and_not_imagined():
    A, _ = gallery.elasticity(6)
    A.data[abs(A.data) < 1e-12] = 0
    A.eliminate_zeros()
    assert amg(A).block_size == 3
    assert amg(scipy.sparse.kronsum(1e-6 * line(30), line(30))).block_size == 1


@thorough
@large
def test_other_types():
    A = magnetic(CUBE)
    assert iterations(A, b=noise(12**3) + 1j) <= 10
    assert iterations(CUBE, b=noise(12**3) + 1j) <= 10
    evolution = scipy.sparse.eye_array(12**3) + 50j * CUBE
    assert iterations(evolution, method=scipy.sparse.linalg.bicgstab) <= 6
    for dtype in (np.float32, np.int64):
        assert iterations(CUBE, amg(CUBE.astype(dtype))) <= 9


@thorough
@large
def test_dependent_and_distant_modes_do_no_harm():
    A, points = gallery.elasticity(8)
    modes = rigid_body_modes(points)
    awkward = np.column_stack([modes[:, :3], modes[:, 3:] + 1e5 * modes[:, :3], 2 * modes[:, 0]])
    counts = [iterations(A, amg(A, near_null_space=B)) for B in (modes, awkward)]
    assert counts[1] <= counts[0] + 1


@large
@pytest.mark.parametrize(("name", "most"), [("1138_bus.mtx", 15), ("ani4.mtx.gz", 32)])
def test_real_matrices(data, name, most):
    assert iterations(read_matrix(data / "sparse" / name).tocsr()) <= most


@large
def test_printing_shows_the_levels():
    M = amg(CUBE)
    lines = repr(M).splitlines()
    assert f"operator complexity: {M.operator_complexity:.3f}" in lines
    assert lines[-len(M.levels)].split()[:3] == ["0", "1728", str(CUBE.nnz)]


@large
@pytest.mark.parametrize(
    ("A", "cause"),
    [
        (line(200) - 0.5 * scipy.sparse.eye_array(200), "x . A x to have one sign"),
        (line(200, 0.0), "a row that has entries has none"),
        (scipy.sparse.diags_array([1.0, -1.0]), "both signs"),
    ],
)
def test_unfit_matrices_break_down(A, cause):
    with pytest.raises(Breakdown, match=cause):
        amg(A)


@large
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"block_size": 5}, ValueError, "divide the 1728 rows"),
        ({"degree": 5}, ValueError, "degree must be from 1 to 4"),
        ({"near_null_space": np.ones((2, 1728))}, ValueError, r"1728 rows .* \(2, 1728\)"),
        ({"near_null_space": np.full(1728, np.nan)}, ValueError, "finite"),
        ({"near_null_space": np.zeros(1728)}, ValueError, "not all zero"),
        ({"near_null_space": np.full(1728, 1j)}, TypeError, "must be real"),
    ],
)
def test_bad_options_are_named(options, error, message):
    with pytest.raises(error, match=message):
        amg(CUBE, **options)


def test_rigid_body_modes_are_cross_products():
    points = noise(5, 3)
    arms = points - (points.min(axis=0) + points.max(axis=0)) / 2
    expected = np.tile(np.eye(6), (5, 1, 1))
    expected[:, :3, 3:] = np.stack([np.cross(axis, arms) for axis in np.eye(3)], axis=-1)
    plane = np.ix_(range(5), [0, 1, 5], [0, 1, 5])
    for coordinates, size, modes in (
        (points, 6, expected),
        (points, None, expected[:, :3]),
        (points[:, :2], 3, expected[plane]),
        (points[:, :2], None, expected[plane][:, :2]),
    ):
        np.testing.assert_allclose(rigid_body_modes(coordinates, size), np.concatenate(modes))


@pytest.mark.parametrize(
    ("points", "size", "message"),
    [
        (np.ones(6), None, "2 or 3 columns"),
        (np.ones((2, 3)), 4, "3 or 6"),
        ([[0, np.nan]], 2, "NaN"),
    ],
)
def test_bad_coordinates_are_named(points, size, message):
    with pytest.raises(ValueError, match=message):
        rigid_body_modes(points, size)


@large
@pytest.mark.parametrize("size", [1, 2, 8])
def test_the_largest_eigenvalue_is_approached_from_below(size):
    A = gallery.jumping_poisson(size)
    roots = A.diagonal() ** -0.5
    exact = np.linalg.eigvalsh(roots[:, None] * A.toarray() * roots)[-1]
    estimate = operation(
        lambda: largest_eigenvalue(MatrixOperator(Matrix(A, "csr")), admit(roots**2))
    )()
    assert 0.95 * exact <= estimate <= (1 + 1e-9) * exact

"""What is particular to each of `cg`, `bicgstab`, `gmres` and `minres`."""

import functools
import warnings

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import lanework as lw
from lanework.sparse import Matrix, bicgstab, cg, gallery, gmres, minres
from lanework.sparse.krylov.arnoldi import Arnoldi
from tests.sparse.support import (
    SIZE,
    assert_same_bits,
    diagonal,
    floating_line,
    line,
    noise,
    read,
    residual,
)

# The simulator meets these kernels in test_krylov.py.
pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.large]
csr = functools.partial(Matrix, format="csr")


def estimates(solver, *arguments, **options):
    seen = []
    solver(*arguments, callback=seen.append, callback_type="pr_norm", **options)
    return seen


@pytest.mark.parametrize("options", [{}, {"rtol": 1e-10, "atol": 1e-30}, {"rtol": 0, "atol": 0.5}])
def test_cg_stops_where_scipy_does(A, b, options):
    (x, info), (expected, _) = cg(csr(A), b, **options), scipy.sparse.linalg.cg(A, b, **options)
    assert info == 0
    np.testing.assert_allclose(x, expected, rtol=0, atol=1e-11 * abs(expected).max())


@pytest.mark.thorough
def test_every_way_to_give_the_matrix_gives_the_same_bits(A, b):
    expected, _ = cg(csr(A), b)
    for given in (A.tocoo(), A.toarray(), Matrix(A, "sell"), aslinearoperator(A)):
        x, info = cg(given, b)
        assert info == 0
        assert_same_bits(x, expected)


@pytest.mark.thorough
@pytest.mark.parametrize("solver", [cg, bicgstab, gmres, minres])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("gap", [None, 0, 99])
def test_jacobi_on_a_constant_diagonal_is_the_same_in_each_format(solver, dtype, gap):
    A, b = 1.5 * line(100, dtype), noise(100, dtype)
    if gap is not None:
        A[gap, gap] = 0
        A.eliminate_zeros()
    with warnings.catch_warnings(action="ignore"):
        results = [solver(Matrix(A, f), b, M="jacobi", maxiter=5)[0] for f in ("dia", "sell")]
    assert_same_bits(*results)


def test_jacobi_follows_an_update(A, b):
    M = csr(A)
    cg(M, b, M="jacobi")
    A.setdiag(A.diagonal() + abs(b))
    M.update(A.data)
    assert_same_bits(cg(M, b, M="jacobi")[0], cg(csr(A), b, M="jacobi")[0])


def test_the_result_and_the_callbacks_argument_are_of_the_kind_of_b(A, b, device):
    there, seen = lw.to(b, device), []
    x, _ = cg(csr(A), there, callback=seen.append)
    assert {type(x), *map(type, seen)} == {type(there)}
    assert_same_bits(x, cg(csr(A), b)[0])
    assert_same_bits(seen[0], cg(csr(A), b, maxiter=1)[0])


def test_a_callback_or_an_operator_may_spoil_its_argument(A, b):
    def multiply(x):
        product, x[:] = A @ x, np.nan
        return product

    operator = LinearOperator(A.shape, multiply, dtype=float)
    assert_same_bits(cg(operator, b, callback=lambda x: x.fill(np.nan))[0], cg(csr(A), b)[0])


def test_a_callback_may_be_an_empty_container(A, b):
    class Log(list):
        __call__ = list.append

    log = Log()
    cg(csr(A), b, maxiter=3, callback=log)
    assert len(log) == 3


def test_a_callback_may_end_the_solve(A, b):
    def stop(x):
        raise StopIteration

    with pytest.raises(StopIteration):
        cg(csr(A), b, callback=stop)
    assert cg(csr(A), b)[1] == 0


def test_a_float32_solution_is_checked_in_float64():
    """In float32, 3 times a third is exactly 1."""
    A, b = 3 * scipy.sparse.eye_array(5, dtype=np.float32), np.ones(5, np.float32)
    with pytest.warns(RuntimeWarning, match="rounding in float32"):
        x, info = cg(csr(A), b, rtol=1e-9)
    assert residual(A, x, b) > 1e-9
    assert info > 0


def test_a_float32_operator_is_given_nothing_wider():
    """SuperLU refuses a wider vector, and a failure is looked into with more products."""
    factors = scipy.sparse.linalg.splu(line(20, np.float32).tocsc())
    inverse = LinearOperator((20, 20), factors.solve, dtype=np.float32)
    assert cg(inverse, noise(20, np.float32), maxiter=2)[1] == 2


@pytest.mark.parametrize("solver", [cg, minres])
def test_a_negative_definite_matrix(solver, A, b):
    x, info = solver(csr(-A), b, M="jacobi")
    assert info == 0
    assert_same_bits(x, -solver(csr(A), b, M="jacobi")[0])


@pytest.mark.parametrize("solver", [cg, bicgstab, gmres])
def test_a_preconditioner_that_gives_nothing_is_blamed(solver, A, b):
    with pytest.warns(RuntimeWarning, match="preconditioner"):
        assert solver(csr(A), b, M=LinearOperator(A.shape, np.zeros_like, dtype=float))[1] != 0


@pytest.mark.thorough
def test_cg_names_a_complex_matrix_that_is_only_symmetric(A, b):
    with pytest.warns(RuntimeWarning, match="not Hermitian"):
        cg(csr(A * (1 + 1j)), b + 0j, maxiter=2)


def test_bicgstab_gets_past_a_breakdown():
    """A cyclic shift takes `b` to a vector that is orthogonal to it."""
    A, b = scipy.sparse.csr_array(np.roll(np.eye(20), 1, axis=0)), np.eye(20)[0]
    assert scipy.sparse.linalg.bicgstab(A, b)[1] < 0
    x, info = bicgstab(csr(A), b)
    assert info == 0
    assert residual(A, x, b) <= 1e-5


def test_bicgstab_reports_a_breakdown_as_scipy_does():
    with pytest.warns(RuntimeWarning, match="broke down"):
        assert bicgstab(csr(floating_line(9)), np.ones(9))[1] == -10


def test_bicgstab_is_not_fooled_by_a_peak_of_the_residual():
    """Rounding at the peak parts the iteration's own residual from the true one."""
    flow = scipy.sparse.diags_array([-1.5, 2, -0.5], offsets=[-1, 0, 1], shape=(100, 100))
    A, b = scipy.sparse.kronsum(flow, flow, format="csr"), np.ones(10_000)
    x, info = bicgstab(csr(A), b, rtol=1e-9)
    assert info == 0
    assert residual(A, x, b) <= 1e-9


@pytest.mark.parametrize("restart", [1, 7, None, 1000])
def test_the_estimates_of_gmres_are_scipys(restart):
    A, b = gallery.convection_diffusion(7), noise(SIZE)
    expected = estimates(scipy.sparse.linalg.gmres, A, b, restart=restart)
    np.testing.assert_allclose(estimates(gmres, csr(A), b, restart=restart), expected, rtol=1e-6)


def test_gmres_counts_iterations_for_a_legacy_callback(A, b):
    seen = []
    with pytest.warns(DeprecationWarning, match="callback_type") as caught:
        x, info = gmres(csr(A), b, maxiter=25, rtol=1e-12, callback=seen.append)
    assert (info, len(seen), caught[0].filename) == (25, 25, __file__)
    assert seen[-1] == pytest.approx(residual(A, x, b))
    assert gmres(csr(A), b, maxiter=2, rtol=1e-14, callback_type="legacy")[1] == 2


def test_gmres_is_backward_stable(data):
    """The condition number is 3e11. Classical Gram-Schmidt would lose the basis."""
    A = read(data, "west0479.mtx")
    b = A @ np.ones(479)
    x, info = gmres(csr(A), b, rtol=1e-14, restart=479, maxiter=1)
    assert info == 0
    assert residual(A, x, b) <= 1e-14


@pytest.fixture
def stored_as(monkeypatch):
    """The types to which the basis of gmres is changed."""
    types, store_as = [], Arnoldi.store_as
    monkeypatch.setattr(Arnoldi, "store_as", lambda *both: types.append(both[1]) or store_as(*both))
    return types


@pytest.mark.thorough
def test_a_narrow_basis_does_not_slow_gmres_down(stored_as):
    A, b = gallery.convection_diffusion(26), 1e60 * noise(26**3)
    expected = estimates(scipy.sparse.linalg.gmres, A, b, rtol=1e-12)
    np.testing.assert_allclose(estimates(gmres, csr(A), b, rtol=1e-12), expected, rtol=1e-2)
    assert stored_as[0] == np.float32


@pytest.mark.thorough
def test_the_basis_is_widened_again_for_an_ill_conditioned_matrix(stored_as):
    A, b = diagonal(np.resize(np.logspace(-10, 0, 26), 2**14)), noise(2**14)
    x, info = gmres(csr(A), b, rtol=1e-8, restart=100, maxiter=50)
    assert info == 0
    assert residual(A, x, b) <= 1e-8
    assert stored_as[:2] == [np.float32, np.float64]


def test_gmres_says_when_its_cycles_are_too_short():
    A, b = csr(scipy.sparse.csr_array(np.roll(np.eye(30), 1, axis=0))), np.eye(30)[0]
    with pytest.warns(RuntimeWarning, match="cycles of 20 iterations are too short"):
        assert gmres(A, b)[1] > 0
    assert gmres(A, b, restart=30)[1] == 0


@pytest.mark.parametrize("M", [None, "jacobi"])
def test_minres_with_a_shift_into_the_spectrum(A, b, M):
    shifted, x0 = A - 4.3 * scipy.sparse.eye_array(SIZE), noise(SIZE, seed=1)
    x, info = minres(csr(A), b, x0, shift=4.3, rtol=1e-9, M=M, maxiter=5000, check=True)
    assert info == 0
    assert residual(shifted, x, b) <= 1e-9


def test_minres_solves_a_saddle_point_problem():
    B = scipy.sparse.csr_array(noise((5, 40)))
    A, b = scipy.sparse.block_array([[line(40), B.T], [B, None]]).tocsr(), np.arange(45) // 40 + 0.0
    x, info = minres(csr(A), b, rtol=1e-9, M="jacobi")
    assert info == 0
    assert residual(A, x, b) <= 1e-9


@pytest.mark.parametrize("size", [3, 30])
def test_minres_leaves_a_least_squares_solution(size):
    A, b = scipy.sparse.kronsum(floating_line(size), floating_line(size)), noise(size**2)
    with pytest.warns(RuntimeWarning, match="not in its range"):
        x, _ = minres(csr(A), b, rtol=1e-10)
    np.testing.assert_allclose(b - A @ x, b.mean(), rtol=1e-4)
    assert abs(x).max() < 1e3 * abs(b).max()


def test_minres_does_not_take_an_ill_conditioned_matrix_for_singular():
    assert minres(csr(diagonal([1, 1e-6, 1e-12])), np.ones(3), rtol=1e-8)[1] == 0


def test_minres_needs_a_definite_preconditioner(A, b):
    negative = aslinearoperator(diagonal(-1 / A.diagonal()))
    assert minres(csr(A), b, M=negative)[1] == 0
    with pytest.raises(ValueError, match="indefinite preconditioner"):
        minres(csr(A), b, M=aslinearoperator(diagonal(np.resize([1, -1], SIZE))))


def test_minres_checks_symmetry_if_asked(A, b):
    unsymmetric = csr(gallery.convection_diffusion(7))
    with pytest.raises(ValueError, match="non-symmetric matrix"):
        minres(unsymmetric, b, check=True)
    with pytest.raises(ValueError, match="non-symmetric preconditioner"):
        minres(csr(A), b, M=unsymmetric, check=True)


def test_minres_shows_its_progress(A, b, capsys):
    seen = []
    x, _ = minres(csr(A), b, show=True, callback=seen.append)
    lines = capsys.readouterr().out.splitlines()
    assert float(lines[3].split()[1]) == pytest.approx(residual(A, seen[2], b), rel=1e-3)
    assert f"{residual(A, x, b):.3e} after {len(seen)} iterations: converged" in lines[-1]


@pytest.mark.parametrize(
    ("solver", "options", "error"),
    [
        (cg, {"atol": np.nan}, ValueError),
        (gmres, {"restart": 0}, ValueError),
        (gmres, {"callback_type": "r"}, ValueError),
        (minres, {"shift": 1j}, TypeError),
        (minres, {"shift": np.inf}, ValueError),
    ],
)
def test_bad_options(solver, options, error):
    with pytest.raises(error, match=next(iter(options))):
        solver(line(3), np.ones(3), **options)

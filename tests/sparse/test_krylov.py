"""What `cg`, `bicgstab`, `gmres` and `minres` share: SciPy's ways, and a 0 that can be trusted.

Most matrices are stored as "csr", so that few products have to be compiled.
"""

import functools
import warnings

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import lanework as lw
from lanework import sparse
from lanework.runtime import transfer
from lanework.runtime.operation import operation
from lanework.sparse import Matrix, bicgstab, cg, gallery, gmres, minres
from lanework.sparse.krylov import METHODS, recurrence
from lanework.sparse.krylov.convergence import Driver
from lanework.sparse.operators import as_operator
from tests.sparse.support import (
    SIZE,
    assert_same_bits,
    diagonal,
    floating_line,
    line,
    network,
    noise,
    read,
    residual,
)

pytestmark = pytest.mark.filterwarnings("error")
# These run the kernels of other tests again, so the simulator would see nothing new in them.
repeated = pytest.mark.large
thorough = pytest.mark.thorough
csr = functools.partial(Matrix, format="csr")


@pytest.fixture(params=[cg, bicgstab, gmres, minres], ids=lambda solver: solver.__name__)
def solver(request):
    return request.param


def system(solver, size=7, dtype=float):
    """A matrix that suits the solver, and a right-hand side."""
    A, b = gallery.poisson(size, variable=True), noise(size**3)
    twist = scipy.sparse.triu(A, 1) / 4
    if solver in (bicgstab, gmres):
        A = A + twist - twist.T
    if np.dtype(dtype).kind == "c":
        A, b = A + 1j * (twist - twist.T), b + 1j * noise(size**3, seed=2)
    return A.astype(dtype).tocsr(), b.astype(dtype)


def relative_residual(A, x, b):
    return scipy.linalg.norm(b - A.astype(complex) @ x) / scipy.linalg.norm(b.astype(complex))


def iterates(solver, *arguments, **options):
    """`x` after each iteration, or for gmres after each cycle."""
    seen, kind = [], {"callback_type": "x"} if solver.__name__ == "gmres" else {}
    solver(*arguments, callback=lambda x: seen.append(x.copy()), **kind, **options)
    return np.array(seen)


def assert_close(actual, expected, tolerance=1e-10):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * abs(expected).max())


@repeated
@pytest.mark.parametrize("x0", [None, noise(SIZE, seed=1)], ids=["zero", "x0"])
def test_the_iterates_are_scipys(solver, x0):
    A, b = system(solver)
    peer = getattr(scipy.sparse.linalg, solver.__name__)
    options = {"rtol": 1e-14, "maxiter": 5} | ({"restart": 6} if solver is gmres else {})
    seen = iterates(solver, csr(A), b, x0, **options)
    assert_close(seen, iterates(peer, A, b, x0, **options))
    x, info = solver(csr(A), b, x0, **options)
    assert (info, type(info)) == (5, int)
    assert_same_bits(x, seen[-1])


def test_jacobi_is_the_same_as_its_matrix(solver):
    A, b = system(solver)
    options = {"maxiter": 1, "restart": 5} if solver is gmres else {"maxiter": 3}
    inverse = diagonal(1 / A.diagonal())
    x, _ = solver(csr(A), b, "Mb", M="jacobi", **options)
    if solver is gmres:
        y, _ = scipy.sparse.linalg.gmres(A @ inverse, b, b, **options)
        expected = inverse @ y
    else:
        expected, _ = getattr(scipy.sparse.linalg, solver.__name__)(
            A, b, "Mb", M=inverse, **options
        )
    assert_close(x, expected)


@repeated
def test_an_exact_preconditioner_needs_one_iteration(solver):
    A, b = system(solver)
    M = LinearOperator(A.shape, scipy.sparse.linalg.splu(A.tocsc()).solve)
    options = {"restart": 1} if solver is gmres else {}
    x, info = solver(csr(A), b, rtol=1e-12, maxiter=1, M=M, **options)
    assert info == 0
    assert residual(A, x, b) <= 1e-12


@thorough
@pytest.mark.parametrize("name", sparse.preconditioners.PRECONDITIONERS)
def test_each_preconditioner_by_name_or_as_an_object(solver, name):
    A, b = system(solver)
    if name == "ilut" and solver in (cg, minres):
        pytest.skip("it is not symmetric")
    x, info = solver(A, b, rtol=1e-9, M=name)
    assert info == 0
    assert residual(A, x, b) <= 1e-9
    for place in (None, "cpu"):
        assert_close(solver(A, b, rtol=1e-9, M=sparse.preconditioner(A, name, place))[0], x, 1e-7)


@repeated
@pytest.mark.sampled(1)
def test_complex_systems(solver):
    A, b = system(solver, dtype=complex)
    x, info = solver(csr(A), b, rtol=1e-10)
    assert (x.dtype, info) == (b.dtype, 0)
    assert_close(x, scipy.sparse.linalg.spsolve(A.tocsc(), b), 1e-8)


@thorough
@pytest.mark.parametrize(
    ("dtypes", "M"),
    [
        *((dtypes, None) for dtypes in ("df", "ll", "lf")),
        *((dtypes, "jacobi") for dtypes in ("fd", "FF", "dD")),
        *((dtypes, "matrix") for dtypes in ("ff", "fF", "Fd")),
    ],
)
def test_the_type_is_scipys(solver, dtypes, M):
    (A, _), (_, b) = (system(solver, 4, complex if char in "FD" else float) for char in dtypes)
    A, b = (20 * A).astype(dtypes[0]), (20 * b).astype(dtypes[1])
    M = diagonal(1 / A.diagonal().real) if M == "matrix" else M
    x, info = solver(A, b, rtol=1e-4, M=M)
    assert (x.dtype, info) == (scipy.sparse.linalg.cg(A, b)[0].dtype, 0)
    assert relative_residual(A, x, b) <= 1e-4


@thorough
@pytest.mark.parametrize("dtype", "fdD")
@pytest.mark.parametrize("size", [1500, 70_001])
def test_each_device_gives_the_same_bits(solver, size, dtype):
    A, b = network(size, hub=True).astype(dtype), noise(size, dtype)
    options = {"M": "jacobi", "maxiter": 4 if solver is gmres else 30, "rtol": 1e-12}
    with warnings.catch_warnings(action="ignore"):
        x, info = solver(A, b, **options)
        for name in ("cpu", "opaque"):
            other, other_info = solver(A, b, device=name, **options)
            assert other_info == info
            assert x.tobytes() == other.tobytes()


@repeated
def test_several_right_hand_sides_share_a_recording_and_keep_their_bits(solver, monkeypatch):
    A, b = system(solver)
    M, guesses = csr(A), noise((SIZE, 4), seed=3) * [1, 0, 1, 1e-200]
    sides = np.stack([b, 1e200 * b[::-1], 0 * b, 1e-200 * noise(SIZE, seed=2)], axis=1)
    recordings, record = [], recurrence.record
    monkeypatch.setattr(recurrence, "record", lambda device: recordings.append(1) or record(device))
    x, info = solver(M, sides, guesses, M="jacobi")
    assert (x.shape, info, len(recordings)) == (sides.shape, 0, 1)
    for column, side, guess in zip(x.T, sides.T, guesses.T, strict=True):
        assert_same_bits(column, solver(M, side, guess, M="jacobi")[0])
    assert solver(M, sides[:, :0])[0].shape == (SIZE, 0)
    assert solver(M, sides[:, :1])[0].shape == (SIZE,)


@repeated
def test_a_column_that_fails_is_named_and_does_not_touch_the_next(solver):
    A = csr(floating_line(12))
    sides = np.stack([A @ noise(12), np.ones(12), A @ noise(12)], axis=1)
    with pytest.warns(RuntimeWarning, match="in column 1.*singular"):
        x, info = solver(A, sides)
    assert info != 0
    assert_same_bits(x[:, 2], x[:, 0])


@repeated
@pytest.mark.parametrize("rtol", [1e-2, 1e-7])
def test_float32_succeeds_only_if_the_true_residual_does(solver, rtol):
    A, b = line(200, np.float32), np.random.default_rng(0).random(200, np.float32)
    with warnings.catch_warnings(record=True, action="always") as caught:
        x, info = solver(csr(A), b, rtol=rtol, **({"restart": 200} if solver is gmres else {}))
    assert all(info and "rounding in float32" in str(each.message) for each in caught)
    assert x.dtype == np.float32
    assert (info == 0) == (residual(A, x, b) <= rtol)
    assert residual(A, x, b) <= 1e-2


@repeated
@pytest.mark.parametrize("M", [None, "jacobi"])
@pytest.mark.parametrize("scale", [1e-15, 1e200, 1e-200, 1e300, 1e-300])
def test_the_size_of_b_does_not_matter(solver, scale, M):
    x, info = solver(csr(diagonal([1, 2, 3])), np.full(3, scale), M=M)
    assert info == 0
    np.testing.assert_allclose(x, scale / np.array([1, 2, 3]), rtol=1e-13)


@repeated
@pytest.mark.parametrize(
    ("dtype", "power", "M"),
    [("d", 660, None), ("d", -660, None), ("d", 660, "jacobi"), ("f", 80, None), ("f", -80, None)],
)
def test_a_change_of_units_changes_no_bit(solver, dtype, power, M):
    (A, b), scale = system(solver, 4, dtype), 2.0**power
    expected, info = solver(csr(A), b, rtol=1e-4, M=M)
    assert info == 0
    assert_same_bits(solver(csr(A), b * scale, rtol=1e-4, M=M)[0], expected * scale)
    assert_same_bits(solver(csr(A * scale), b * scale, rtol=1e-4, M=M)[0], expected)


@repeated
def test_nothing_is_done_where_nothing_is_needed(solver):
    A, exact = system(solver)
    for b, x0, expected in [(0 * exact, None, 0), (0 * exact, exact, 0), (A @ exact, exact, exact)]:
        assert not len(iterates(solver, csr(A), b, x0, rtol=0))
        x, info = solver(csr(A), b, x0, rtol=0, maxiter=0)
        assert info == 0
        assert_same_bits(x, np.zeros(SIZE) + expected)
        assert not np.shares_memory(x, exact)


@repeated
def test_no_iterations_are_no_success(solver):
    A, b = system(solver)
    x, info = solver(csr(A), b, maxiter=0)
    assert info > 0
    assert_same_bits(x, np.zeros(SIZE))


@repeated
def test_success_in_the_last_iteration_counts(solver):
    A, b = system(solver)
    needed = len(iterates(solver, csr(A), b, rtol=1e-8))
    assert solver(csr(A), b, rtol=1e-8, maxiter=needed)[1] == 0
    assert solver(csr(A), b, rtol=1e-8, maxiter=needed - 1)[1] == needed - 1


@repeated
def test_a_tolerance_of_zero_gives_what_rounding_allows(solver):
    A, b = system(solver)
    x, info = solver(csr(A), b, rtol=0)
    assert 0 < info <= 10 * SIZE
    assert residual(A, x, b) < 1e-14


@repeated
def test_a_first_guess_that_is_far_off(solver):
    A, b = system(solver)
    x, info = solver(csr(A), b, 1e30 * noise(SIZE, seed=1))
    assert info == 0
    assert residual(A, x, b) <= 1e-5


@repeated
@pytest.mark.sampled(2)
@pytest.mark.parametrize("size", [0, 1])
def test_the_smallest_systems(solver, size):
    x, info = solver(csr(diagonal([4] * size)), np.full(size, 2.0))
    assert info == 0
    assert_same_bits(x, np.full(size, 0.5))


@repeated
def test_the_arguments_are_left_alone_and_may_have_any_layout(solver):
    (A, b), x0 = system(solver), noise(SIZE, seed=1)
    expected, _ = solver(csr(A), b, x0)
    assert_same_bits(x0, noise(SIZE, seed=1))
    assert_same_bits(b, noise(SIZE))
    b.flags.writeable = False
    for layout in (lambda v: v[:, None], lambda v: v.repeat(2)[::2], np.ndarray.tolist):
        assert_same_bits(solver(csr(A), layout(b), layout(x0))[0], expected)


@repeated
def test_a_singular_system_that_has_solutions(solver):
    A = floating_line(50)
    b = A @ noise(50)
    x, info = solver(csr(A), b)
    assert info == 0
    assert residual(A, x, b) <= 1e-5


@repeated
@pytest.mark.parametrize(
    ("A", "b"),
    [
        (floating_line(50), np.ones(50)),
        (floating_line(50), noise(50)),
        (diagonal([1, 0, 2]), np.ones(3)),
        (scipy.sparse.csr_array((3, 3)), np.ones(3)),
    ],
)
def test_a_singular_matrix_is_named(solver, A, b):
    with pytest.warns(RuntimeWarning, match="singular") as caught:
        x, info = solver(csr(A), b)
    assert info != 0
    assert np.isfinite(x).all()
    assert [warning.filename for warning in caught] == [__file__]


@repeated
@pytest.mark.parametrize(
    ("A", "b", "cause", "unfit"),
    [
        (diagonal([1, -1]), np.ones(2), "indefinite", [cg]),
        (scipy.sparse.csr_array([[0, 1.0], [1, 0]]), np.array([1.0, 0]), "indefinite", [cg]),
        (line(50) + 2 * scipy.sparse.eye_array(50, k=1), noise(50), "not symmetric", [cg, minres]),
    ],
)
def test_an_indefinite_or_unsymmetric_matrix_is_solved_or_named(solver, A, b, cause, unfit):
    if solver in unfit:
        with pytest.warns(RuntimeWarning, match=cause):
            assert solver(csr(A), b)[1] > 0
    else:
        x, info = solver(csr(A), b)
        assert info == 0
        assert residual(A, x, b) <= 1e-5


@repeated
def test_a_solution_that_overflows_is_named(solver):
    with pytest.warns(RuntimeWarning, match="too large for float64"):
        assert solver(csr(diagonal([1e-200, 2e-200])), np.full(2, 1e200))[1] > 0


@repeated
@pytest.mark.parametrize("solver", [cg, minres])
def test_symmetry_is_judged_to_rounding(solver, A, b):
    A.data *= 1 + 2.0**-52 * np.random.default_rng(0).integers(-4, 5, A.nnz)
    assert solver(csr(A), b, maxiter=2)[1] == 2
    A[0, 1] *= 1.001
    with pytest.warns(RuntimeWarning, match="not symmetric"):
        solver(csr(A), b, maxiter=2)


@repeated
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["A", "b", "x0", "M"])
def test_nan_and_infinity_are_named(solver, A, b, name, value):
    given = {"A": A, "b": b, "x0": np.ones(SIZE), "M": diagonal(1 / A.diagonal())}
    (given[name].data if name in "AM" else given[name])[100] = value
    given |= {"A": csr(A), "M": aslinearoperator(given["M"]) if name == "M" else None}
    with (
        pytest.raises(ValueError, match=f"^{name} holds NaN or infinity"),
        np.errstate(all="ignore"),
    ):
        solver(**given)


@repeated
@pytest.mark.parametrize("options", [{}, {"M": "jacobi"}, {"maxiter": 1}, {"maxiter": 0}])
def test_nan_in_the_matrix_is_named_without_a_first_guess(solver, A, b, options):
    A.data[100] = np.nan
    for side in (b, 0 * b):
        with pytest.raises(ValueError, match="A holds NaN"):
            solver(csr(A), side, **options)


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"A": line(4)[:3]}, ValueError, "A must be square"),
        ({"A": aslinearoperator(line(3)), "M": "jacobi"}, ValueError, "needs the diagonal"),
        ({"A": aslinearoperator(line(3)), "M": "ilu"}, ValueError, "needs the entries"),
        ({"b": np.ones(4)}, ValueError, r"b must have the shape \(3,\)"),
        ({"b": np.ones((3, 2, 1))}, ValueError, r"b must have the shape \(3,\) or \(3, k\)"),
        ({"b": np.ones(3, np.float16)}, TypeError, "b must hold single or double"),
        ({"x0": np.ones(2)}, ValueError, r"x0 must have the shape \(3,\)"),
        ({"x0": np.ones((3, 2))}, ValueError, "x0 must have the shape of b"),
        ({"x0": np.ones(3, complex)}, TypeError, "x0 is complex"),
        ({"x0": "b"}, ValueError, "or 'Mb'"),
        ({"M": line(4)}, ValueError, "M must be 3 x 3"),
        ({"M": "ssor"}, ValueError, "not 'ssor'"),
        ({"M": abs}, TypeError, "M is a function"),
        ({"M": aslinearoperator(line(3, complex))}, TypeError, "M is complex"),
        ({"M": LinearOperator((3, 3), lambda r: 1j * r, dtype=float)}, ValueError, "complex128"),
        ({"M": np.ones(3)}, ValueError, "M needs two axes"),
        ({"rtol": None}, TypeError, "rtol must be a number"),
        ({"rtol": -1}, ValueError, "rtol"),
        ({"rtol": np.nan}, ValueError, "rtol"),
        ({"maxiter": -1}, ValueError, "maxiter"),
        ({"maxiter": 2.5}, TypeError, "integer"),
    ],
)
def test_bad_arguments(solver, options, error, cause):
    with pytest.raises(error, match=cause):
        solver(**{"A": csr(line(3)), "b": np.ones(3), **options})


@operation
def weighted(method, A, b: lw.Array, weights: lw.Array, rtol):
    """Drive a recurrence as `solve` does. Return `x`, its failure and the last estimate of |r|."""
    x = transfer.zeros(b.device, len(b), b.dtype)
    driver = Driver(METHODS[method](as_operator(A, "A"), b, x, None, weights), 1000)
    restarts, restart = [], driver.recurrence.restart
    driver.recurrence.restart = lambda goals: restarts.append(restart(goals))
    start = driver.measure_right_hand_side()
    failure = driver.converge([*(rtol * norm for norm in start[:3]), np.inf])
    return x, (failure, len(restarts)), float(driver.recurrence.history(1)[0])


@pytest.mark.parametrize(
    "solver", [gmres, *(pytest.param(s, marks=thorough) for s in (cg, bicgstab, minres))]
)
def test_weighted_norms_steer_the_run_and_rows_of_weight_0_take_no_part(solver):
    A, b = system(solver, 3)
    weights = abs(noise(27, seed=4))
    weights[::5] = 0
    x, outcome, estimate = weighted(solver.__name__, csr(A), b, weights, 1e-2)
    assert outcome == (None, 1)
    assert not x[::5].any()
    r = np.where(weights, b - A @ x, 0)
    assert estimate == pytest.approx(scipy.linalg.norm(r))
    for scale in (np.sign(weights), np.sqrt(weights), weights):
        assert scipy.linalg.norm(scale * r) <= 1e-2 * scipy.linalg.norm(scale * b)


@repeated
@pytest.mark.parametrize(
    ("solver", "name", "M"),
    [
        (bicgstab, "jpwh_991.mtx", None),
        pytest.param(bicgstab, "young1c.mtx", None, marks=thorough),
        (gmres, "jpwh_991.mtx", "jacobi"),
        pytest.param(gmres, "young1c.mtx", None, marks=thorough),
        (minres, "bcsstk14.mtx.gz", "jacobi"),
        (cg, "1138_bus.mtx", "jacobi"),
    ],
)
def test_real_matrices(data, solver, name, M):
    """SciPy's bicgstab breaks down on the first, in its first iteration."""
    A = read(data, name)
    b = A @ np.ones(A.shape[0])
    x, info = solver(csr(A), b, rtol=1e-8, M=M)
    assert info == 0
    assert relative_residual(A, x, b) <= 1e-8

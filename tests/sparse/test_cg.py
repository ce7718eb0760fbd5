"""`cg`: SciPy's behaviour, and a status of 0 that can be trusted."""

import warnings

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import lanework as lw
from lanework.sparse import Matrix, cg
from tests.sparse.support import (
    SIZE,
    assert_same_bits,
    diagonal,
    floating_line,
    line,
    network,
    noise,
    residual,
)

pytestmark = pytest.mark.filterwarnings("error")


def iterates(solver, *arguments, **options):
    seen = []
    solver(*arguments, callback=lambda x: seen.append(x.copy()), **options)
    return np.array(seen)


@pytest.mark.parametrize("case", ["plain", "x0", "rtol", "atol", "maxiter", "M"])
def test_the_iterates_are_scipys(A, b, case):
    options = {
        "plain": {},
        "x0": {"x0": noise(SIZE, seed=1)},
        "rtol": {"rtol": 1e-10, "atol": 1e-30},
        "atol": {"rtol": 1e-10, "atol": 0.5},
        "maxiter": {"maxiter": 7},
        "M": {"M": diagonal(1 / A.diagonal())},
    }[case]
    expected = iterates(scipy.sparse.linalg.cg, A, b, **options)
    seen = iterates(cg, A, b, **options)
    np.testing.assert_allclose(seen, expected, rtol=0, atol=1e-11 * abs(expected).max())
    x, info = cg(A, b, **options)
    assert info == scipy.sparse.linalg.cg(A, b, **options)[1]
    assert type(info) is int
    assert_same_bits(x, seen[-1])


def test_every_way_to_give_jacobi_agrees(A, b):
    inverse = diagonal(1 / A.diagonal())
    expected = iterates(scipy.sparse.linalg.cg, A, b, M=inverse)[-1]
    by_hand = LinearOperator(A.shape, lambda r: r / A.diagonal(), dtype=float)
    for M in ("jacobi", inverse, inverse.toarray(), Matrix(inverse), by_hand):
        x, info = cg(A, b, M=M)
        assert info == 0
        np.testing.assert_allclose(x, expected, rtol=0, atol=1e-11 * abs(expected).max())


def test_an_exact_preconditioner_needs_one_iteration(A, b):
    M = LinearOperator(A.shape, scipy.sparse.linalg.splu(A.tocsc()).solve)
    (x,) = iterates(cg, A, b, rtol=1e-12, M=M)
    assert residual(A, x, b) <= 1e-12


def test_every_way_to_give_the_matrix_gives_the_same_bits(A, b):
    expected, _ = cg(A, b)
    for given in (A.tocoo(), A.toarray(), Matrix(A), Matrix(A, "sell"), aslinearoperator(A)):
        x, info = cg(given, b)
        assert info == 0
        assert_same_bits(x, expected)


def test_scipy_can_use_a_matrix(A, b):
    assert_same_bits(scipy.sparse.linalg.cg(Matrix(A), b)[0], scipy.sparse.linalg.cg(A, b)[0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_jacobi_on_a_constant_diagonal_is_the_same_in_each_format(dtype):
    A, b = 1.5 * line(200, dtype), noise(200, dtype)
    by_diagonals, by_slices = (cg(Matrix(A, f), b, M="jacobi", maxiter=50) for f in ("dia", "sell"))
    assert by_diagonals[1] == by_slices[1] == 50
    assert_same_bits(by_diagonals[0], by_slices[0])


@pytest.mark.parametrize("row", [0, 5, 99])
def test_jacobi_with_a_gap_in_a_constant_diagonal_is_the_same_in_each_format(row):
    A, b = line(100), noise(100)
    A[row, row] = 0
    A.eliminate_zeros()
    with warnings.catch_warnings(action="ignore"):
        assert_same_bits(*(cg(Matrix(A, f), b, M="jacobi", maxiter=5)[0] for f in ("dia", "sell")))


@pytest.mark.large
def test_long_rows_give_the_same_bits_on_each_device():
    A, b = network(1500, hub=True), noise(1500)
    x, info = cg(A, b, M="jacobi")
    assert info == 0
    assert residual(A, x, b) <= 1e-5
    for name in ("cpu", "opaque"):
        assert_same_bits(cg(A, b, M="jacobi", device=name)[0], x)


def test_the_arguments_are_left_alone_and_may_have_any_layout(A, b):
    x0 = noise(SIZE, seed=1)
    expected, _ = cg(A, b, x0)
    assert_same_bits(x0, noise(SIZE, seed=1))
    assert_same_bits(b, noise(SIZE))
    b.flags.writeable = False
    for layout in (lambda v: v[:, None], lambda v: v.repeat(2)[::2], np.ndarray.tolist):
        assert_same_bits(cg(A, layout(b), layout(x0))[0], expected)


def test_the_result_and_the_callbacks_argument_are_of_the_kind_of_b(A, b, device):
    there, seen = lw.to(b, device), []
    x, _ = cg(A, there, callback=seen.append)
    assert {type(x), *map(type, seen)} == {type(there)}
    assert_same_bits(x, cg(A, b)[0])
    assert_same_bits(seen[0], cg(A, b, maxiter=1)[0])


def test_a_callback_or_an_operator_may_spoil_its_argument(A, b):
    def multiply(x):
        product, x[:] = A @ x, np.nan
        return product

    operator = LinearOperator(A.shape, multiply, dtype=float)
    assert_same_bits(cg(operator, b, callback=lambda x: x.fill(np.nan))[0], cg(A, b)[0])


def test_a_callback_may_be_an_empty_container(A, b):
    class Log(list):
        __call__ = list.append

    log = Log()
    cg(A, b, maxiter=3, callback=log)
    assert len(log) == 3


def test_a_callback_may_end_the_solve(A, b):
    def stop(x):
        raise StopIteration

    with pytest.raises(StopIteration):
        cg(A, b, callback=stop)
    assert cg(A, b)[1] == 0


@pytest.mark.parametrize("dtypes", ["ff", "fd", "df", "ll"])
def test_the_type_is_scipys(dtypes):
    A, b = line(20, dtypes[0]), np.arange(20).astype(dtypes[1])
    x, info = cg(A, b, rtol=1e-4)
    assert (x.dtype, info) == (scipy.sparse.linalg.cg(A, b)[0].dtype, 0)
    assert residual(A, x, b) <= 1e-4


@pytest.mark.parametrize("wrap", [Matrix, aslinearoperator])
@pytest.mark.parametrize("rtol", [1e-2, 1e-4, 1e-7])
@pytest.mark.large
def test_float32_succeeds_only_if_the_true_residual_does(rtol, wrap):
    A, b = line(200, np.float32), np.random.default_rng(0).random(200, np.float32)
    x, info = cg(wrap(A), b, rtol=rtol)
    assert x.dtype == np.float32
    assert (info == 0) == (residual(A, x, b) <= rtol)
    assert residual(A, x, b) <= 1e-2


def test_a_float32_solution_is_checked_in_float64():
    """In float32, 3 times a third is exactly 1."""
    A, b = 3 * scipy.sparse.eye_array(5, dtype=np.float32), np.ones(5, np.float32)
    x, info = cg(A, b, rtol=1e-9)
    assert residual(A, x, b) > 1e-9
    assert info > 0


def test_a_float32_operator_is_given_nothing_wider():
    """SuperLU refuses a wider vector, and a failure is looked into with more products."""
    factors = scipy.sparse.linalg.splu(line(20, np.float32).tocsc())
    inverse = LinearOperator((20, 20), factors.solve, dtype=np.float32)
    assert cg(inverse, noise(20, np.float32), maxiter=2)[1] == 2


@pytest.mark.large
def test_a_tolerance_of_zero_gives_what_rounding_allows(A, b):
    x, info = cg(A, b, rtol=0)
    assert 0 < info <= 10 * SIZE
    assert residual(A, x, b) < 1e-14


@pytest.mark.parametrize("M", [None, "jacobi"])
@pytest.mark.parametrize("scale", [1e-15, 1e200, 1e-200, 1e300, 1e-300])
def test_the_size_of_b_does_not_matter(scale, M):
    x, info = cg(diagonal([1, 2, 3]), np.full(3, scale), M=M)
    assert info == 0
    np.testing.assert_allclose(x, scale / np.array([1, 2, 3]), rtol=1e-14)


@pytest.mark.parametrize("M", [None, "jacobi"])
@pytest.mark.parametrize(
    ("dtype", "power"), [("d", 660), ("d", -660), ("f", 80), ("f", -80)], ids=str
)
def test_a_change_of_units_changes_no_bit(dtype, power, M):
    A, b, scale = line(20, dtype), noise(20, dtype), 2.0**power
    expected, _ = cg(A, b, rtol=1e-4, M=M)
    assert_same_bits(cg(A, b * scale, rtol=1e-4, M=M)[0], expected * scale)
    assert_same_bits(cg(A * scale, b * scale, rtol=1e-4, M=M)[0], expected)


@pytest.mark.parametrize("x0", [None, np.ones(SIZE)])
def test_a_zero_right_hand_side(A, x0):
    x, info = cg(A, np.zeros(SIZE), x0, callback=pytest.fail)
    assert info == 0
    assert_same_bits(x, np.zeros(SIZE))


@pytest.mark.parametrize("maxiter", [None, 0])
def test_an_exact_first_guess(A, maxiter):
    x0 = noise(SIZE)
    x, info = cg(A, A @ x0, x0, rtol=0, maxiter=maxiter, callback=pytest.fail)
    assert info == 0
    assert_same_bits(x, x0)
    assert not np.shares_memory(x, x0)


def test_a_first_guess_that_is_far_off(A, b):
    x, info = cg(A, b, 1e30 * noise(SIZE, seed=1))
    assert info == 0
    assert residual(A, x, b) <= 1e-5


def test_no_iterations_are_no_success(A, b):
    x, info = cg(A, b, maxiter=0)
    assert info > 0
    assert_same_bits(x, np.zeros(SIZE))


def test_success_in_the_last_iteration_counts(A, b):
    needed = len(iterates(cg, A, b))
    assert cg(A, b, maxiter=needed)[1] == 0
    assert cg(A, b, maxiter=needed - 1)[1] == needed - 1


@pytest.mark.parametrize("M", [None, "jacobi"])
@pytest.mark.parametrize("size", [0, 1])
def test_the_smallest_systems(size, M):
    x, info = cg(4 * np.eye(size), np.full(size, 2.0), M=M)
    assert info == 0
    assert_same_bits(x, np.full(size, 0.5))


def test_a_negative_definite_matrix(A, b):
    x, info = cg(-A, b, M="jacobi")
    assert info == 0
    assert_same_bits(x, -cg(A, b, M="jacobi")[0])


def test_a_singular_system_that_has_solutions():
    A = floating_line(50)
    b = A @ noise(50)
    x, info = cg(A, b)
    assert info == 0
    assert residual(A, x, b) <= 1e-5


@pytest.mark.parametrize(
    ("A", "b", "cause"),
    [
        (floating_line(50), np.ones(50), "singular"),
        (floating_line(50), noise(50), "singular"),
        (diagonal([1, 0, 2]), np.ones(3), "singular"),
        (scipy.sparse.csr_array((3, 3)), np.ones(3), "singular"),
        (diagonal([1, -1]), np.ones(2), "indefinite"),
        (line(50) + 2 * scipy.sparse.eye_array(50, k=1), noise(50), "not symmetric"),
    ],
)
@pytest.mark.parametrize("wrap", [Matrix, aslinearoperator])
def test_an_unfit_matrix_is_named(A, b, cause, wrap):
    with pytest.warns(RuntimeWarning, match=cause) as caught:
        x, info = cg(wrap(A), b)
    assert info > 0
    assert np.isfinite(x).all()
    assert [warning.filename for warning in caught] == [__file__]


def test_symmetry_is_judged_to_rounding(A, b):
    A.data *= 1 + 2.0**-52 * np.random.default_rng(0).integers(-4, 5, A.nnz)
    assert cg(A, b, maxiter=2)[1] == 2
    A[0, 1] *= 1.001
    with pytest.warns(RuntimeWarning, match="not symmetric"):
        cg(A, b, maxiter=2)


def test_a_preconditioner_that_gives_nothing_is_blamed(A, b):
    with pytest.warns(RuntimeWarning, match="preconditioner"):
        _, info = cg(A, b, M=scipy.sparse.csr_array(A.shape))
    assert info > 0


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["A", "b", "x0", "M"])
def test_nan_and_infinity_are_named(A, b, name, value):
    given = {"A": A, "b": b, "x0": np.ones(SIZE), "M": diagonal(1 / A.diagonal())}
    (given[name].data if name in "AM" else given[name])[100] = value
    with pytest.raises(ValueError, match=f"^{name} holds NaN or infinity"):
        cg(**given)


@pytest.mark.parametrize("options", [{}, {"M": "jacobi"}, {"maxiter": 1}, {"maxiter": 0}])
def test_nan_in_the_matrix_is_named_without_a_first_guess(A, b, options):
    A.data[100] = np.nan
    with pytest.raises(ValueError, match="A holds NaN"):
        cg(A, b, **options)
    with pytest.raises(ValueError, match="A holds NaN"):
        cg(A, 0 * b, **options)


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"A": line(4)[:3]}, ValueError, "A must be square"),
        ({"A": aslinearoperator(line(3)), "M": "jacobi"}, ValueError, "needs the diagonal"),
        ({"b": np.ones(4)}, ValueError, r"b must have the shape \(3,\)"),
        ({"b": np.ones((3, 2, 1))}, ValueError, r"b must have the shape \(3,\)"),
        ({"b": np.ones(3, "e")}, TypeError, "b must hold single or double"),
        ({"x0": np.ones(2)}, ValueError, r"x0 must have the shape \(3,\)"),
        ({"M": line(4)}, ValueError, "M must be 3 x 3"),
        ({"M": "ssor"}, ValueError, "not 'ssor'"),
        ({"M": LinearOperator((3, 3), lambda r: 1j * r, dtype=float)}, ValueError, "complex128"),
        ({"rtol": -1}, ValueError, "rtol"),
        ({"atol": np.nan}, ValueError, "atol"),
        ({"maxiter": -1}, ValueError, "maxiter"),
        ({"maxiter": 2.5}, TypeError, "integer"),
    ],
)
def test_bad_arguments(options, error, cause):
    with pytest.raises(error, match=cause):
        cg(**{"A": line(3), "b": np.ones(3), **options})

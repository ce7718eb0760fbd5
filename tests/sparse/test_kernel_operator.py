"""Operators that are kernels: in the solvers, and by themselves."""

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import lanework as lw
from lanework import sparse
from lanework.sparse import KernelOperator, Matrix, bicgstab, cg, gmres, minres
from tests.sparse.support import assert_same_bits, diagonal, line, noise, residual

pytestmark = pytest.mark.filterwarnings("error")
SIZE = 12
CENTRE = 3 + abs(noise(SIZE, seed=1))
STORED = line(SIZE) + diagonal(CENTRE - 2)
CENTRE = STORED.diagonal()


@lw.kernel
def chain(x, y, centre):
    i = lw.index()
    left = -x[i - 1] if i > 0 else 0
    right = x[i + 1] if i + 1 < len(x) else 0
    y[i] = left + centre[i] * x[i] - right


@lw.kernel
def divide(r, z, by):
    z[lw.index()] = r[lw.index()] / by[lw.index()]


@pytest.fixture
def A():
    return KernelOperator(chain, SIZE, args=(CENTRE,), diagonal=CENTRE)


def test_products(A):
    x = noise((SIZE, 3))
    assert_same_bits(A @ x, STORED @ x)
    assert_same_bits(A.matvec(x[:, 1]), STORED @ x[:, 1])
    assert_same_bits(scipy.sparse.linalg.aslinearoperator(A) @ x[:, 1], STORED @ x[:, 1])
    assert repr(A) == "<12 x 12 KernelOperator of float64: chain>"
    with pytest.raises(ValueError, match=r"cannot be applied to the shape \(5,\)"):
        A @ np.ones(5)


@pytest.mark.large
@pytest.mark.parametrize("solver", [cg, bicgstab, gmres, minres])
def test_a_solve_has_the_bits_of_the_stored_matrix(A, solver):
    x, info = solver(A, noise(SIZE), M="jacobi")
    assert info == 0
    assert_same_bits(x, solver(Matrix(STORED, "csr"), noise(SIZE), M="jacobi")[0])


def test_a_shift_of_an_operator(A):
    x, info = minres(A, noise(SIZE), shift=0.5, rtol=0.1, M="jacobi", check=True)
    assert info == 0
    assert residual(STORED - 0.5 * scipy.sparse.eye_array(SIZE), x, noise(SIZE)) <= 0.1


@pytest.mark.large
def test_a_function_is_recorded_and_not_called_in_each_iteration():
    calls, scratch = [], np.empty(SIZE)

    def twice(x, y, scratch, centre):
        calls.append(type(x))
        chain.over(SIZE)(x, scratch, centre)
        chain.over(SIZE)(scratch, y, centre)

    A = KernelOperator(twice, SIZE, args=(scratch, CENTRE))
    M = KernelOperator(divide, SIZE, args=(CENTRE**2,))
    x, info = cg(A, noise(SIZE), rtol=1e-10, M=M)
    assert info == 0
    assert residual(STORED @ STORED, x, noise(SIZE)) <= 1e-10
    assert calls == [lw.Buffer] * 3  # The probe, the recording, and the true residual.


@pytest.mark.large
def test_solve_and_the_eigenvector_take_one(A):
    assert residual(STORED, sparse.solve(A, noise(SIZE)).x, noise(SIZE)) <= 1e-8
    largest = np.linalg.eigvalsh(STORED.toarray())[-1]
    assert sparse.principal_eigenvector(A).value == pytest.approx(largest)


def test_a_grid_and_a_kernel_that_adds():
    @lw.kernel
    def add_transpose(x, y):
        i, j = lw.index()
        y[i, j] += x[j, i]

    A = KernelOperator(add_transpose, 9, grid=(3, 3), accumulates=True)
    assert_same_bits(A @ np.arange(9.0), np.arange(9.0).reshape(3, 3).T.ravel())


def test_a_rectangular_operator():
    @lw.kernel
    def pair_up(x, y):
        y[lw.index()] = x[2 * lw.index()] + x[2 * lw.index() + 1]

    assert_same_bits(KernelOperator(pair_up, (2, 4)) @ np.arange(4), np.array([1.0, 5]))


def test_arguments_are_not_frozen():
    by = np.ones(SIZE)
    A = KernelOperator(divide, SIZE, args=(by,))
    for _ in range(4):
        by *= 2
        assert_same_bits(A @ np.ones(SIZE), 1 / by)


def test_a_bad_index_is_raised_from_the_recorded_iteration():
    with pytest.raises(IndexError, match="centre"):
        cg(KernelOperator(chain, SIZE, args=(CENTRE[:-1],)), noise(SIZE))


def test_a_kernel_must_leave_x_alone():
    @lw.kernel
    def backwards(y, x):
        y[lw.index()] = x[lw.index()]

    with pytest.raises(ValueError, match="read-only"):
        cg(KernelOperator(backwards, SIZE), noise(SIZE))


def test_a_function_must_not_return_its_product():
    with pytest.raises(TypeError, match="writes its product to y"):
        KernelOperator(lambda x, y: x, SIZE) @ noise(SIZE)


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"kernel": STORED}, TypeError, "lw.kernel or a function"),
        ({"shape": (2, 2, 2)}, ValueError, "two sizes"),
        ({"dtype": int}, TypeError, "single or double"),
        ({"args": CENTRE}, TypeError, "args is a tuple"),
        ({"diagonal": np.ones(5)}, ValueError, r"the shape \(12,\)"),
        ({"diagonal": 1j}, TypeError, "cannot be complex128"),
        ({"grid": (3, 3)}, ValueError, "does not fit"),
    ],
)
def test_bad_arguments(options, error, cause):
    with pytest.raises(error, match=cause):
        KernelOperator(**{"kernel": chain, "shape": SIZE, **options})


def test_a_solver_follows_an_operators_arrays():
    centre, b = CENTRE.copy(), noise(SIZE)
    A = KernelOperator(chain, SIZE, args=(centre,), diagonal=centre)
    solver = sparse.Solver(A)
    solver.solve(b)
    centre *= np.logspace(0, 6, SIZE)
    solution = solver.solve(b)
    assert residual(STORED + diagonal(centre - CENTRE), solution.x, b) <= 1e-8
    assert_same_bits(solution.x, sparse.solve(A, b).x)


def test_a_penalty_on_an_operators_diagonal_hides_no_unknown():
    centre, b = CENTRE.copy(), noise(SIZE)
    centre[0] = b[0] = 1e30
    x = sparse.solve(KernelOperator(chain, SIZE, args=(centre,), diagonal=centre), b).x
    free = np.linalg.solve(STORED.toarray()[1:, 1:], b[1:] + np.eye(SIZE - 1)[0])
    np.testing.assert_allclose(x, [1, *free], atol=1e-7)


def test_common_mistakes_in_a_kernel_are_named():
    @lw.kernel
    def careless(x, y, first, constant):
        if lw.index() >= first:
            y[lw.index()] = x[lw.index()] + constant

    for options, cause in (
        ({"args": (1, 0.0)}, r"leaves y\[0\] unwritten"),
        ({"args": (0, 2.0)}, "not linear"),
        ({"args": (0, 0.0), "diagonal": np.nan}, "diagonal holds NaN"),
    ):
        with pytest.raises(ValueError, match=cause):
            cg(KernelOperator(careless, SIZE, **options), noise(SIZE))

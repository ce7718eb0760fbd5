"""Several right-hand sides, first guesses, and a `Solver` that is used again."""

import numpy as np
import pytest

import lanework as lw
from lanework.sparse import Matrix, Solver, gallery, solve
from tests.sparse.solutions import assert_same_solution
from tests.sparse.support import SIZE, assert_same_bits, floating_line, noise, residual


def test_each_column_has_the_bits_of_its_own_solve(A):
    B = noise((SIZE, 3)) * [1, 0, 1e200]
    together, alone = solve(A, B), [solve(A, b) for b in B.T]
    assert_same_bits(together.x, np.column_stack([each.x for each in alone]))
    assert together.iterations == max(each.iterations for each in alone)
    assert together.residual == max(each.residual for each in alone)
    assert solve(A, B[:, :0]).x.shape == (SIZE, 0)


def test_a_column_that_fails_costs_the_others_nothing():
    A = floating_line(50)
    B = np.column_stack([A @ noise(50), np.ones(50), A @ noise(50, seed=1)])
    with pytest.raises(lw.ConvergenceError, match=r"for column 1 .* singular") as caught:
        solve(A, B)
    assert all(residual(A, caught.value.x[:, k], B[:, k]) <= 1e-8 for k in (0, 2))


def test_a_first_guess_saves_iterations(A, b):
    exact, rough = solve(A, b), solve(A, b, rtol=1e-5)
    assert solve(A, b, exact.x).iterations == 0
    assert 0 < solve(A, b, rough.x).iterations < exact.iterations
    assert_same_bits(solve(A, 0 * b, rough.x).x, np.zeros(SIZE))


def test_a_solver_gives_what_solve_gives(A, b):
    solver, pristine = Solver(A, rtol=1e-10), A.copy()
    A.data[:] = np.nan
    first = solver.solve(b)
    assert_same_solution(solver(2 * b[::-1], rtol=1e-4), solve(pristine, 2 * b[::-1], rtol=1e-4))
    assert_same_solution(first, solve(pristine, b, rtol=1e-10))
    assert "cg with jacobi" in repr(solver)


def test_a_solver_follows_its_matrix(A, b):
    M = Matrix(A)
    solver = Solver(M)
    solver.solve(b)
    for update, seed in ((M.update, 1), (solver.update, 2)):
        other = gallery.poisson(7, variable=True, seed=seed)
        update(other.data)
        assert_same_solution(solver.solve(b), solve(other, b))


@pytest.mark.large
def test_a_solver_begins_with_what_worked():
    solver, b = Solver(gallery.jumping_poisson(28)), noise(28**3)
    first, second = solver.solve(b), solver.solve(b)
    assert (len(first.attempts), len(second.attempts)) == (1, 0)
    assert_same_solution(first, second)


@pytest.mark.follows_data
def test_a_solver_stays_on_its_device(A, b, device):
    solver = Solver(A, device=device)
    assert solver.device is lw.device(device)
    assert type(solver.solve(b).x) is np.ndarray
    assert type(solver.solve(there := lw.to(b, device)).x) is type(there)


@pytest.mark.large
def test_a_solvers_own_matrix_does_not_round_an_update(A, b):
    solver = Solver(A.astype(np.float32))
    solver.update(A)
    assert_same_solution(solver.solve(b), solve(A, b))


@pytest.mark.large
@pytest.mark.thorough
def test_a_factorisation_is_not_kept_for_easier_values():
    A, b = gallery.poisson(10, variable=True), noise(1000)
    solver, hard = Solver(A), A.copy()
    hard.data = noise(A.nnz)
    for values, preconditioner in (hard, "ilut"), (A, "jacobi"):
        solver.update(values)
        assert solver.solve(b).preconditioner == preconditioner

"""`solve` with its defaults: what it tries, and that it manages whatever SciPy does."""

import re

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import lanework as lw
from lanework.sparse import gallery, preconditioner, rigid_body_modes, solve
from lanework.sparse.files import read_matrix
from tests.sparse.hard_systems import FAMILIES, hard_system, rescaled, shuffled
from tests.sparse.solutions import assert_same_solution, failure
from tests.sparse.support import SIZE, floating_line, line, noise, residual

pytestmark = pytest.mark.filterwarnings("error")

SOLVABLE = [
    *("1138_bus.mtx", "ani4.mtx.gz", "bcsstk14.mtx.gz", "bcsstk16.mtx.gz", "bcsstk18.mtx.gz"),
    *("jpwh_991.mtx", "west0479.mtx", "bips98_606.mtx.gz", "young1c.mtx", "full_symmetric.mtx"),
]


def used(solution):
    return [(each.method, each.preconditioner) for each in (*solution.attempts, solution)]


@pytest.mark.large
@pytest.mark.parametrize("name", SOLVABLE)
def test_every_real_system_that_has_solutions(data, name):
    A = scipy.sparse.csr_array(read_matrix(data / "sparse" / name))
    ones = np.ones(A.shape[0])
    assert residual(A, solve(A, A @ ones).x, A @ ones) <= 1e-8
    if name.startswith("bips"):  # Its solution is so large that no solver gets there.
        direct = residual(A, scipy.sparse.linalg.spsolve(A, ones), ones)
        assert 1e-8 < failure(A, ones, "rounding in float64").residual < 10 * direct
    else:
        assert residual(A, solve(A, ones).x, ones) <= 1e-8


@pytest.mark.large
@pytest.mark.parametrize("name", ["Erdos971.mtx", "Ragusa16.mtx"])
def test_a_real_singular_system_is_solved_or_explained(data, name):
    A = scipy.sparse.csr_array(read_matrix(data / "sparse" / name))
    failure(A, noise(A.shape[0]), "singular")
    b = A @ noise(A.shape[0])
    assert residual(A, solve(A, b).x, b) <= 1e-8


@pytest.mark.large
@pytest.mark.sampled(6)
@pytest.mark.parametrize("disguise", [None, shuffled, rescaled])
@pytest.mark.parametrize("name", FAMILIES)
def test_hard_systems(name, disguise):
    A = hard_system(name, 30, disguise)
    b = A @ noise(A.shape[0])
    assert residual(A, solve(A, b).x, b) <= 1e-8


def test_the_method_follows_the_matrix(A, b):
    assert used(solve(-A, b)) == [("cg", "jacobi")]
    assert used(solve(gallery.convection_diffusion(7, peclet=1), b)) == [("bicgstab", "jacobi")]
    mixed = scipy.sparse.block_diag([A[:100, :100], -A[100:, 100:]])
    assert used(solve(mixed, b)) == [("minres", "jacobi")]


def test_a_breakdown_leads_to_a_stronger_method():
    A, b = line(60) - 1.9 * scipy.sparse.eye_array(60), noise(60)
    A = scipy.sparse.block_diag([A, A * 1e-3, A * 1e3]).tocsr()[::-1]
    solution = solve(A, np.tile(b, 3))
    assert used(solution)[-1] == ("gmres", "ilut")
    assert residual(A, solution.x, np.tile(b, 3)) <= 1e-8


@pytest.mark.large
def test_multigrid_takes_over_only_where_jacobi_is_slow():
    hard, b = gallery.jumping_poisson(28), noise(28**3)
    solution = solve(hard, b)
    assert used(solution) == [("cg", "jacobi"), ("cg", "amg")]
    assert "too slowly" in str(solution.attempts[0])
    assert_same_solution(solution, solve(hard, b, preconditioner="amg"))
    easy = gallery.poisson(28) + scipy.sparse.eye_array(28**3)
    assert used(solve(easy, b)) == [("cg", "jacobi")]


@pytest.mark.large
def test_a_large_system_without_a_boundary_condition_is_explained_at_once():
    error = failure(floating_line(30_000), np.ones(30_000), "boundary condition may be missing")
    assert len(error.attempts) == 1


@pytest.mark.large
def test_a_singular_system_is_explained_when_all_has_failed():
    A = scipy.sparse.diags_array(1 + np.arange(40.0)) @ floating_line(40)
    error = failure(A, np.ones(40), "singular")
    assert ("gmres", "ilut") in used(error.solution)


@pytest.mark.large
def test_a_body_without_supports_is_explained_by_its_modes():
    K, nodes = gallery.elasticity((4, 4, 8))
    modes = rigid_body_modes(nodes)
    modes = np.linalg.qr(lw.to_numpy(modes))[0]
    free = np.eye(len(modes)) - modes @ modes.T
    twist = modes[:, 5] - modes[:, 5].mean()
    failure(scipy.sparse.csr_array(free @ K @ free), twist, "support may be", coordinates=nodes)


@pytest.mark.large
def test_a_beam_that_rounding_limits_is_given_up_soon_with_advice():
    A = (line(600) @ line(600)).sorted_indices()
    error = failure(A, np.ones(600), r"for any solver; rtol=(\S+) can be met")
    assert sum(each.iterations for each in error.attempts) < 3000
    advised = float(re.search(r"rtol=(\S+) can", str(error))[1])
    assert solve(A, np.ones(600), rtol=advised).residual <= advised


@pytest.mark.large
def test_maxiter_bounds_all_attempts_together():
    error = failure(gallery.jumping_poisson(28), noise(28**3), "limit of 15 iter", maxiter=15)
    assert sum(each.iterations for each in error.attempts) == 15


@pytest.mark.sampled(3)
@pytest.mark.parametrize("method", ["cg", "minres", "bicgstab", "gmres"])
@pytest.mark.parametrize("name", ["jacobi", "block-jacobi", "chebyshev", "ilu", "amg"])
def test_each_method_and_preconditioner_with_penalty_rows(A, b, method, name):
    fixed = np.arange(SIZE) < 49
    A.setdiag(np.where(fixed, 1e30, A.diagonal()))
    b[fixed] = 3.7e30
    solution = solve(A, b, method=method, preconditioner=name)
    assert used(solution) == [(method, name)]
    free = b[~fixed] - A[~fixed][:, fixed] @ np.full(49, 3.7)
    assert residual(A[~fixed][:, ~fixed], solution.x[~fixed], free) <= 1.01e-8


def test_a_preconditioner_that_was_built_beforehand(A, b):
    given = solve(A, b, preconditioner=preconditioner(A, "ilu"))
    assert_same_solution(given, solve(A, b, preconditioner="ilu"))


def test_a_preconditioner_that_cannot_be_built_is_named():
    A = scipy.sparse.csr_array([[0.0, 1], [2, 0]])
    failure(A, np.ones(2), "amg cannot be set up: .*diagonal", preconditioner="amg")


@pytest.mark.parametrize(("peclet", "method"), [(0, "cg"), (5, "bicgstab")])
def test_an_operator(b, peclet, method):
    A = gallery.convection_diffusion(7, peclet=peclet)
    operator = scipy.sparse.linalg.aslinearoperator(A)
    solution = solve(operator, b)
    assert used(solution) == [(method, "none")]
    assert residual(A, solution.x, b) <= 1e-8
    with pytest.raises(ValueError, match="ilu needs the entries of A"):
        solve(operator, b, preconditioner="ilu")

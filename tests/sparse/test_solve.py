"""`solve`: a verified solution with the same bits everywhere, or the reason that there is none."""

import dataclasses
import hashlib
import os
import pickle
import signal

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import lanework as lw
from lanework.sparse import Matrix, gallery, solve
from tests.runtime.support import finish, run_script, start, write_script
from tests.sparse.solutions import assert_same_solution, failure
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

DEFINITE = ["1138_bus.mtx", "ani4.mtx.gz", "bcsstk14.mtx.gz", "bcsstk16.mtx.gz", "bcsstk18.mtx.gz"]


@pytest.mark.parametrize("preconditioner", ["auto", "jacobi", "none", None])
def test_the_solution_is_a_direct_solvers(A, b, preconditioner):
    solution = solve(A, b, rtol=1e-12, method="cg", preconditioner=preconditioner)
    expected = scipy.sparse.linalg.spsolve(A, b)
    bound = 1e-12 * np.linalg.cond(A.toarray()) * np.linalg.norm(expected)
    assert np.linalg.norm(solution.x - expected) <= bound
    assert solution.residual <= 1e-12
    assert solution.residual == pytest.approx(residual(A, solution.x, b), rel=1e-12, abs=0)
    used = "jacobi" if preconditioner in ("auto", "jacobi") else "none"
    assert (solution.method, solution.preconditioner) == ("cg", used)


def test_the_history_is_the_residual_of_each_of_scipys_iterates(A, b):
    solution, expected = solve(A, b), [1.0]
    scipy.sparse.linalg.cg(
        A,
        b,
        rtol=0,
        maxiter=solution.iterations,
        M=diagonal(1 / A.diagonal()),
        callback=lambda x: expected.append(residual(A, x, b)),
    )
    np.testing.assert_allclose(solution.history, expected, rtol=1e-6)
    assert solution.history[-1] == solution.residual


@pytest.mark.large
def test_a_long_history_is_whole():
    """From one end of a line, the residual after k iterations is 1 / (k + 1)."""
    solution = solve(line(9000), np.eye(1, 9000)[0], method="cg", preconditioner="jacobi")
    assert solution.iterations == 9000
    np.testing.assert_allclose(solution.history[:-1], 1 / np.arange(1, 9001), rtol=1e-8)


def test_the_solution_is_frozen_and_of_the_kind_of_b(A, b, device):
    there = lw.to(b[:, None], device)
    solution = solve(A, there)
    assert (type(solution.x), type(solution.history)) == (type(there), np.ndarray)
    assert_same_solution(solution, solve(A, b))
    assert f"iterations={solution.iterations}" in repr(solution)
    with pytest.raises(dataclasses.FrozenInstanceError):
        solution.residual = 0


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_the_work_is_in_float64(dtype):
    solution = solve(line(50, dtype), np.arange(50, dtype=dtype))
    assert_same_solution(solution, solve(line(50), np.arange(50.0)))
    assert solution.x.dtype == np.float64


@pytest.mark.parametrize("size", [0, SIZE])
def test_a_zero_or_empty_right_hand_side(A, size):
    solution = solve(A[:size, :size], np.zeros(size))
    assert_same_bits(solution.x, np.zeros(size))
    assert (solution.iterations, solution.residual, solution.history.tolist()) == (0, 0, [0])


@pytest.mark.parametrize("scale", [1, 1e-15, 1e200, 1e-200])
@pytest.mark.parametrize("values", [[4], [1, 2, 3]])
def test_a_diagonal_matrix(values, scale):
    solution = solve(diagonal(values), np.full(len(values), scale))
    assert_same_bits(solution.x, scale / np.array(values))
    assert solution.residual <= 1e-15


@pytest.mark.parametrize("preconditioner", ["jacobi", "none"])
@pytest.mark.parametrize("scale", [2.0**-660, 2.0**-50, 2.0**660, -1.0])
def test_a_change_of_units_changes_no_bit(A, b, scale, preconditioner):
    expected = solve(A, b, preconditioner=preconditioner)
    assert_same_bits(solve(A, b * scale, preconditioner=preconditioner).x, expected.x * scale)
    assert_same_solution(solve(A * scale, b * scale, preconditioner=preconditioner), expected)


def test_rows_of_small_scale_are_not_hidden_by_the_rest():
    """Two bodies: the stiff one is easy, and makes up all of the plain residual."""
    A = scipy.sparse.block_diag([1e12 * line(2), line(100)], format="csr")
    expected = np.r_[1, 1, noise(100)]
    b = A @ expected
    x = solve(A, b).x
    assert np.linalg.norm((b - A @ x) / A.diagonal()) <= 1e-8 * np.linalg.norm(b / A.diagonal())
    np.testing.assert_allclose(x, expected, rtol=0, atol=1e-8 * abs(expected).max())


@pytest.mark.parametrize("preconditioner", ["jacobi", "none"])
@pytest.mark.parametrize("penalty", [1e12, 1e20, 1e30, 1e200])
@pytest.mark.parametrize("prescribed", [0.0, 3.7])
def test_penalty_rows_do_not_hide_the_free_unknowns(A, b, penalty, prescribed, preconditioner):
    fixed = np.arange(SIZE) < 49
    A.setdiag(np.where(fixed, penalty, A.diagonal()))
    b[fixed] = penalty * prescribed * np.linspace(1, 2, 49)
    scaling = diagonal(1 / A.diagonal())
    expected = scipy.sparse.linalg.spsolve(scaling @ A, scaling @ b)
    solution = solve(A, b, preconditioner=preconditioner)
    bound = 1e-8 * np.linalg.cond(A[~fixed][:, ~fixed].toarray()) * np.linalg.norm(expected)
    assert np.linalg.norm(solution.x - expected) <= bound
    assert residual(A, solution.x, b) <= 1e-8
    assert solution.history[0] == 1


@pytest.mark.parametrize("penalty", [1e8, 1e12])
def test_a_penalty_that_ties_two_unknowns_does_not_hide_their_common_motion(penalty):
    K, load = line(100), np.full(100, 1e-4)
    tie = scipy.sparse.csr_array(([1.0, -1], ([0, 0], [30, 70])), shape=(1, 100))
    lagrange = scipy.sparse.block_array([[K, tie.T], [tie, None]], format="csc")
    expected = scipy.sparse.linalg.spsolve(lagrange, np.r_[load, 1])[:100]
    x = solve(K + penalty * tie.T @ tie, load + penalty * tie.T @ [1]).x
    # Rounding in the tied rows is a force of so much, and the line yields 25 times a force.
    np.testing.assert_allclose(x, expected, rtol=0, atol=25 * penalty * np.finfo(float).eps + 1e-6)


@pytest.mark.parametrize("size", [3, 4, 101])
def test_a_line_that_is_driven_by_its_constraints_alone(size):
    A, b = line(size), np.zeros(size)
    A[0, 0] = A[-1, -1] = 1e30
    b[[0, -1]] = 1e30, 5e30
    np.testing.assert_allclose(solve(A, b).x, np.linspace(1, 5, size), rtol=1e-8)


def test_constraints_that_replace_rows_and_leave_the_columns():
    A, b = line(101), np.zeros(101)
    A[0, 1] = A[-1, -2] = 0
    b[[0, -1]] = 2, 10
    solution = solve(A, b)
    np.testing.assert_allclose(solution.x, np.linspace(1, 5, 101), rtol=1e-8)
    assert solution.method == "cg"


@pytest.mark.parametrize("step", [1e-3, 1e-6, 1e-12])
def test_a_matrix_that_is_nearly_its_diagonal(step):
    A, b = scipy.sparse.eye_array(50) + step * line(50), noise(50)
    assert residual(A, solve(A, b, rtol=1e-14).x, b) <= 1e-14


@pytest.mark.parametrize("maxiter", [0, 1, 10])
def test_running_out_of_iterations(A, b, maxiter):
    error = failure(A, b, f"limit of {maxiter} iterations was reached;", maxiter=maxiter)
    assert error.iterations == maxiter
    assert error.x is error.solution.x
    assert error.residual == pytest.approx(error.history.min(), rel=1e-12)
    assert f"{error.residual:.2e}" in str(error)


def test_the_error_can_cross_to_another_process(A, b):
    error = failure(A, b, "limit", maxiter=3)
    copy = pickle.loads(pickle.dumps(error))
    assert str(copy) == str(error)
    assert_same_solution(copy.solution, error.solution)


@pytest.mark.parametrize("rtol", [1e-18, 0])
@pytest.mark.large
def test_a_tolerance_below_rounding(A, b, rtol):
    assert failure(A, b, "rounding in float64", rtol=rtol).residual < 1e-14


def test_the_limits_of_a_small_system_are_named():
    failure(line(6), noise(6), "rounding in float64", rtol=0, method="cg", preconditioner="none")
    failure(diagonal([1, 0, 2]), np.ones(3), "all zeros", method="cg", preconditioner="none")


def test_the_best_solution_outlives_a_divergence():
    A = floating_line(50)
    error = failure(A, A @ noise(50) + 1e-4, "singular")
    assert error.history[-1] > 1000 * error.history.min()
    assert error.residual == pytest.approx(error.history.min(), rel=1e-6)


@pytest.mark.parametrize(
    ("A", "b", "cause"),
    [
        (floating_line(50), np.ones(50), "singular"),
        (floating_line(50), noise(50), "singular"),
        (diagonal([1, 0, 2]), np.ones(3), "row 1 .* is all zeros"),
        (scipy.sparse.csr_array((3, 3)), np.ones(3), "row 0 .* is all zeros"),
        (scipy.sparse.csr_array([[0.0, 1], [1, 0]]), np.eye(2)[0], "zero on its diagonal"),
        (scipy.sparse.csr_array([[1.0, 2], [2, -1]]), np.ones(2), "indefinite"),
        (line(50) + 2 * scipy.sparse.eye_array(50, k=1), noise(50), "not symmetric"),
    ],
)
@pytest.mark.large
def test_a_matrix_that_is_unfit_for_cg_is_named(A, b, cause):
    failure(A, b, cause, method="cg", preconditioner="jacobi")


def test_an_indefinite_matrix_is_solved_or_named(A, b):
    A = A - 2 * scipy.sparse.eye_array(SIZE)
    assert residual(A, solve(A, b).x, b) <= 1e-8
    failure(A, b, "indefinite", maxiter=20, method="cg")


def test_a_singular_system_that_has_solutions():
    A = floating_line(50)
    b = A @ noise(50)
    assert residual(A, solve(A, b).x, b) <= 1e-8


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("place", [(5, 5), (5, 6), 5])
def test_nan_and_infinity_are_named(A, b, place, value):
    name, holder = ("b", b) if place == 5 else ("A", A)
    holder[place] = value
    with pytest.raises(ValueError, match=f"^{name} holds NaN or infinity"):
        solve(A, b)


@pytest.mark.parametrize(("stiffness", "load"), [(1e-10, 1e297), (1e-200, 1e200)])
def test_a_solution_too_large_for_float64(stiffness, load):
    failure(stiffness * line(20), np.full(20, load), "too large for float64")


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"method": "lu"}, ValueError, "method is one of auto, cg, .*not 'lu'"),
        ({"preconditioner": "sor"}, ValueError, "preconditioner is one of"),
        ({"preconditioner": line(4)}, ValueError, "preconditioner must be 3 x 3"),
        ({"rtol": np.nan}, ValueError, "rtol"),
        ({"maxiter": -1}, ValueError, "maxiter"),
        ({"A": line(4)[:3]}, ValueError, "square"),
        ({"x0": np.ones((3, 2))}, ValueError, "x0 must have the shape of b"),
        ({"x0": np.ones(3, complex)}, TypeError, "x0 is complex"),
        ({"x0": np.full(3, np.nan)}, ValueError, "x0 holds NaN"),
        ({"block_size": 2}, ValueError, "3 unknowns cannot be nodes of 2 each"),
        ({"coordinates": np.ones((2, 3))}, ValueError, "a row for each node"),
        ({"near_null_space": np.ones(2)}, ValueError, "near_null_space must have the shape"),
        ({"near_null_space": [1], "coordinates": [1]}, ValueError, "not both"),
        ({"b": np.ones(4)}, ValueError, "b must have the shape"),
    ],
)
def test_bad_arguments(options, error, cause):
    with pytest.raises(error, match=cause):
        solve(**{"A": line(3), "b": np.ones(3), **options})


@pytest.mark.large
def test_progress_follows_the_history_and_changes_nothing():
    A, b, seen = line(3000), noise(3000), []
    options = {"method": "cg", "preconditioner": "jacobi"}
    solution = solve(A, b, progress=lambda *report: seen.append(report), **options)
    counts, residuals = map(list, zip(*seen, strict=True))
    assert len(set(counts)) > 3
    assert counts == sorted(counts)
    assert counts[-1] == solution.iterations
    early = [count < solution.iterations for count in counts]
    assert_same_bits(np.array(residuals)[early], solution.history[counts][early])
    assert_same_solution(solution, solve(A, b, **options))


def test_progress_may_end_a_solve(A, b):
    def interrupt(iterations, residual):
        raise KeyboardInterrupt

    M = Matrix(A)
    with pytest.raises(KeyboardInterrupt):
        solve(M, b, progress=interrupt)
    assert_same_solution(solve(M, b), solve(A, b))


@pytest.fixture
def shared_cache():
    """What lets a script use the kernels that this process has compiled."""
    return {"LANEWORK_CACHE": os.environ.get("LANEWORK_CACHE", "")}


@pytest.mark.large
def test_ctrl_c_ends_a_long_solve_and_the_next_one_works(tmp_path, device, shared_cache):
    source = """
    import signal
    from lanework.sparse import solve
    from tests.sparse.support import line, noise

    def announce(iterations, residual, said=[]):
        if not said:
            said.append(print("running", flush=True))

    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        solve(line(2_000_000), noise(2_000_000), preconditioner="none", progress=announce)
    except KeyboardInterrupt:
        print(solve(line(50), noise(50)).residual <= 1e-8)
    """
    process = start(write_script(tmp_path, source), device, **shared_cache)
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert finish(process) == "True"


@pytest.mark.parametrize("name", DEFINITE)
@pytest.mark.large
@pytest.mark.sampled(2)
def test_real_matrices_are_solved_to_the_same_bits_on_each_device(data, name):
    A = read(data, name)
    b = A @ np.ones(A.shape[0])
    solution = solve(A, b)
    assert residual(A, solution.x, b) <= 1e-8
    peer, _ = scipy.sparse.linalg.cg(A, b, rtol=1e-8, M=diagonal(1 / A.diagonal()))
    assert np.linalg.norm(solution.x - 1) <= 2 * np.linalg.norm(peer - 1)
    for other in ("cpu", "opaque"):
        assert_same_solution(solve(A, b, device=other), solution)


@pytest.mark.parametrize("variable", [False, True])
@pytest.mark.large
@pytest.mark.sampled(1)
def test_every_format_and_device_gives_the_same_bits(variable):
    A, b = gallery.poisson(41, variable=variable), noise(41**3)
    solution = solve(A, b)
    assert residual(A, solution.x, b) <= 1e-8
    assert_same_solution(solve(Matrix(A, "sell"), b), solution)
    for other in ("cpu", "opaque"):
        assert_same_solution(solve(A, b, device=other), solution)


@pytest.mark.parametrize("threads", ["1", "2"])
@pytest.mark.large
def test_every_thread_count_gives_the_same_bits(tmp_path, threads, shared_cache):
    source = """
    import hashlib
    from lanework.sparse import gallery, solve
    from tests.sparse.support import network, noise

    for A in gallery.poisson(41, variable=True), network(50_000, hub=True):
        print(hashlib.sha256(solve(A, noise(A.shape[0])).x).hexdigest())
    """
    script = write_script(tmp_path, source)
    printed = run_script(script, "cpu", LANEWORK_THREADS=threads, **shared_cache)
    assert printed.split() == [
        hashlib.sha256(solve(A, noise(A.shape[0])).x).hexdigest()
        for A in (gallery.poisson(41, variable=True), network(50_000, hub=True))
    ]

"""The time to a relative residual of 1e-8 with multigrid, set-up included, in float64.

`jumps` is `gallery.jumping_poisson`: 512 materials whose coefficients span a factor of a million.
`elasticity` is `gallery.elasticity`, with Young's modulus varying by a factor of 10. Every solver
starts from the same CSR matrix and random right-hand side, already on the device. `lanework` is
`lanework.sparse.solve(A, b)` with its defaults, and with `coordinates` for elasticity, so its time
includes checking and converting the matrix and the choice of method. `lanework again` is a further
solve by a `Solver` that is set up, and has no target. `iterations` are those with multigrid.

The CPU's peers are PyAMG and PARDISO in its positive definite mode. PyAMG runs in whichever setting
wins a race on the smallest problem of the kind: classical or smoothed aggregation, as it comes or
with a cheaper set-up and smoother. PARDISO's time grows as the square of the size, so it runs only
on the smallest problems. The largest on the CPU have no peer, and run once for their iterations.
The GPU's peer is CuPy's CG with Jacobi, without which it takes many times as long.

The true residual is recomputed by the peer library. Lanework's must meet the tolerance; a peer's
may be ten times larger, since peers stop on the recurrence. On a GPU a small problem's set-up is
bound by Python's launches and by waiting for sizes, a few hundred of them whatever the size.
"""

import time
from functools import cache, partial
from typing import Any

from benchmarks.harness.catalogue import Case
from benchmarks.harness.machine import Machine
from benchmarks.harness.rows import OURS, Row
from benchmarks.harness.targets import Target
from benchmarks.harness.timing import Call, Form, Setup, Timing, fastest, measure, require
from benchmarks.inputs import matrices
from benchmarks.peers import krylov, multigrid

RTOL = 1e-8
AGAIN = f"{OURS} again"
JUMPS, ELASTICITY = "jumps", "elasticity"
MOST_FOR_PARDISO, MOST_FOR_PYAMG = 40_000, 300_000  # rows
MOST_ITERATIONS = 20

_coordinates: dict[str, Any] = {}
_winners: dict[str, str] = {}


@cache
def problem(kind: str, size: int) -> matrices.Problem:
    name = f"{kind} {size}^3"

    def build() -> Any:
        from lanework.sparse import gallery

        if kind == JUMPS:
            return gallery.jumping_poisson(size)
        A, _coordinates[name] = gallery.elasticity(size, contrast=10)
        return A

    return matrices.Problem(name, build)


def cases(machine: Machine) -> list[Case]:
    if machine.quick:
        sizes = {JUMPS: (32,), ELASTICITY: (16,)}
    elif machine.cuda:
        sizes = {JUMPS: (32, 64, 128, 200), ELASTICITY: (32, 64)}
    else:
        sizes = {JUMPS: (32, 64, 128, 200), ELASTICITY: (16, 32)}
    return [problem(kind, size).case(compare, machine) for kind in sizes for size in sizes[kind]]


def targets(machine: Machine) -> list[Target]:
    def iterations(row: Row) -> Any:
        return row.details.get("iterations")

    flat = f"at most {MOST_ITERATIONS} iterations at any size"
    return [
        Target("5x CuPy's CG", 5.0)
        if machine.cuda
        else Target("2x the faster of PyAMG and PARDISO", 2.0),
        Target(flat, MOST_ITERATIONS, iterations, unit="", at_most=True),
    ]


def compare(machine: Machine, problem: matrices.Problem) -> Row:
    from lanework.sparse import Solver, rigid_body_modes, solve

    A, b, rows = problem.on(machine), problem.vector(machine), problem.load().shape[0]
    points = _coordinates.get(problem.name)
    options = {} if points is None else {"coordinates": machine.to_device(points)}
    details: dict[str, Any] = {"unknowns": rows}

    def ours() -> Any:
        solution = solve(A, b, rtol=RTOL, **options)
        details.update(iterations=solution.iterations, used=solution.preconditioner)
        return solution.x

    def again() -> Call:
        solver = Solver(A, preconditioner="amg", rtol=RTOL, **options)
        return lambda: solver.solve(b).x

    def pyamg() -> Form:
        modes = None if points is None else rigid_body_modes(points)
        forms, kind = multigrid.pyamg_forms(A, b, modes, RTOL), problem.name.split()[0]
        if kind not in _winners:
            _winners[kind], _ = fastest(machine, forms, check)
        call: Any = forms[_winners[kind]]()
        return Form(_winners[kind], call)

    def check(name: str, x: Any) -> None:
        residual = matrices.relative_residual(machine, A, x, b)
        # The 1% is for rounding: this residual is summed in another order than the solver's.
        slack = 1.01 if name.startswith(OURS) else 10
        require(residual <= slack * RTOL, f"true residual {residual:.2e}")

    contenders: dict[str, Setup] = {OURS: lambda: ours, AGAIN: again}
    if machine.cuda:
        contenders["CuPy"] = lambda: lambda: krylov.jacobi_cg(machine, A, b, RTOL)[0]
    elif rows > MOST_FOR_PYAMG:
        start = time.perf_counter()
        x = ours()
        timing = Timing(time.perf_counter() - start, samples=1)
        check(OURS, x)
        return Row({OURS: timing}, details, scored=False)
    else:
        contenders["PyAMG"] = pyamg
        if rows <= MOST_FOR_PARDISO:
            contenders["PARDISO"] = partial(multigrid.pardiso, A, b)
    return Row(measure(machine, contenders, check), details)

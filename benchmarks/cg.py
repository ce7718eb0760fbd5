"""Conjugate gradients with Jacobi to a relative residual of 1e-8, in float64.

Every solver starts from the same CSR matrix and right-hand side, already on the device. The
right-hand side is random, or `A @ random` for the real matrices. `lanework` is
`lanework.sparse.cg(A, b, rtol=1e-8, M="jacobi")`, which converts the matrix in every call;
`lanework ready` is given a `Matrix`, and has no target.

The CPU's peer is SciPy. The GPU's are CuPy and jitted JAX. JAX takes the matrix as an argument, in
whichever form wins a short race: CSR, BCSR or BCOO through cuSPARSE, or a fused segment sum. Its
compilation, conversion and inverse diagonal are not timed. JAX reports no iteration count, so its
time an iteration uses CuPy's.

The true residual is recomputed by the peer library. Lanework's must meet the tolerance; a peer's
may be ten times larger, since peers stop on the recurrence. The floor counts, for each iteration,
the converted matrix and nine vectors: `x`, `r`, `p` and `A p` read and written, and the diagonal.
"""

from collections.abc import Callable
from typing import Any

from benchmarks.harness.catalogue import Case
from benchmarks.harness.machine import BEYOND_CACHES, Machine
from benchmarks.harness.rows import OURS, Row
from benchmarks.harness.targets import Target
from benchmarks.harness.timing import Call, Form, Setup, measure
from benchmarks.inputs import matrices
from benchmarks.peers import krylov

RTOL = 1e-8
READY = f"{OURS} ready"


def cases(machine: Machine) -> list[Case]:
    if machine.quick:
        problems = [matrices.real("bcsstk14"), matrices.stencil(32, 7, False)]
        problems += [matrices.stencil(100 if machine.cuda else 32, 27, True)]
    else:
        problems = [matrices.real(name) for name in matrices.REAL]
        problems += matrices.stencils((32, 64, 100, 200) if machine.cuda else (32, 64, 128))
    return [problem.case(compare, machine) for problem in problems]


def targets(machine: Machine) -> list[Target]:
    if machine.cuda:
        return [
            Target("3x the faster of CuPy and JAX, geometric mean", 3.0, mean=True),
            Target("2x the faster of CuPy and JAX on each matrix", 2.0),
        ]
    return [
        Target("2x SciPy, geometric mean", 2.0, mean=True),
        Target("2x SciPy on each matrix", 2.0),
    ]


def compare(machine: Machine, problem: matrices.Problem) -> Row:
    A = problem.on(machine)
    b = problem.right_hand_side(machine, A)
    peer = krylov.name(machine)
    iterations: dict[str, int] = {}
    converted = []

    def counter(name: str) -> Callable[[Any], None]:
        def count(x: Any) -> None:
            iterations[name] = iterations.get(name, 0) + 1

        return count

    def ours() -> Call:
        from lanework.sparse import cg

        return lambda: cg(A, b, rtol=RTOL, M="jacobi")

    def ours_ready() -> Call:
        from lanework.sparse import Matrix, cg

        converted.append(M := Matrix(A))
        # A callback turns off the recorded steps, so the count has a solve of its own.
        cg(M, b, rtol=RTOL, M="jacobi", callback=counter(OURS))
        return lambda: cg(M, b, rtol=RTOL, M="jacobi")

    def library() -> Call:
        first_call_only = iter([counter(peer)])
        return lambda: krylov.jacobi_cg(machine, A, b, RTOL, next(first_call_only, None))

    def jitted() -> Form:
        from benchmarks.peers import jax_cg

        return jax_cg.jacobi_cg(machine, A, b, RTOL)

    contenders: dict[str, Setup] = {OURS: ours, READY: ours_ready, peer: library}
    if machine.cuda:
        contenders["JAX"] = jitted
    row = Row(measure(machine, contenders, krylov.checker(machine, A, b, RTOL)))

    row.details = {"iterations": iterations.get(OURS), f"{peer} iterations": iterations.get(peer)}
    for name, timing in row.timings.items():
        count = iterations.get(OURS if name.startswith(OURS) else peer)
        label = {OURS: "µs/it", READY: "ready µs/it"}.get(name, f"{name} µs/it")
        row.details[label] = 1e6 * timing.seconds / count if timing.seconds and count else None
    if converted and OURS in iterations:
        nbytes = converted[0].nbytes + 9 * b.nbytes
        row.floor, row.in_cache = machine.floor(iterations[OURS] * nbytes), nbytes < BEYOND_CACHES
    return row

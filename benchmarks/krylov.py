"""BiCGStab, GMRES(20) and MINRES with Jacobi to a relative residual of 1e-8, in float64.

Every solver starts from the same CSR matrix and right-hand side, already on the device. `lanework`
is the public function with `M="jacobi"`, which converts the matrix in every call; `lanework ready`
is given a `Matrix`, and has no target. The peer is SciPy on the CPU and CuPy on the GPU.

BiCGStab and GMRES get upwinded convection and diffusion on a cube, an unstructured mesh with
unsymmetric weights, and real matrices. MINRES gets Poisson's equation shifted to be indefinite, and
real matrices. The right-hand side is random, or `A @ random` for the real matrices.

The true residual is recomputed by the peer library. Lanework's must meet the tolerance; a peer's
may be ten times larger, since peers stop on the recurrence. Their MINRES has a far looser test, so
it is told to take as many iterations as Lanework's.

The floor counts, for each iteration, the converted matrix for each product and the vectors that the
method's passes move: 21 for BiCGStab, 19 for MINRES, and for GMRES 7 and twice half a basis in
single precision. GMRES also returns to Python after each cycle. A solve of a millisecond or two is
bound by the Python of its set-up. Where rows are long, nearly all the time goes to the products, so
the speed-up is theirs.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import scipy.sparse

from benchmarks.harness.catalogue import Case
from benchmarks.harness.machine import BEYOND_CACHES, Machine
from benchmarks.harness.rows import OURS, Row
from benchmarks.harness.targets import Target
from benchmarks.harness.timing import Call, Setup, measure
from benchmarks.inputs import matrices, patterns
from benchmarks.inputs.suite import Sample
from benchmarks.peers import krylov

RTOL = 1e-8
# The products and the vectors of an iteration.
TRAFFIC = {"bicgstab": (2, 21), "gmres": (1, 17.5), "minres": (1, 19)}

type System = Callable[[Machine], tuple[Any, Any]]


def cases(machine: Machine) -> list[Case]:
    sizes = (16,) if machine.quick else (32, 144) if machine.cuda else (16, 32, 48)
    nodes = 1_000_000 if machine.cuda else 40_000
    unsymmetric = {f"convection {size}^3": _stored(_convection(size)) for size in sizes}
    symmetric = {f"Helmholtz {size}^3": _stored(_helmholtz(size)) for size in sizes}
    if not machine.quick:
        unsymmetric[f"mesh n={nodes}"] = partial(_mesh, nodes)
        unsymmetric |= {name: _stored(matrices.real(name)) for name in ("jpwh_991", "ani4")}
        symmetric |= {name: _stored(matrices.real(name)) for name in ("bcsstk14", "ani4")}
    return [
        Case(f"{method} {name}", partial(compare, machine, method, system))
        for method in TRAFFIC
        for name, system in (symmetric if method == "minres" else unsymmetric).items()
    ]


def targets(machine: Machine) -> list[Target]:
    peer = krylov.name(machine)
    return [
        target
        for method in TRAFFIC
        for target in (
            Target(f"{method}: 2x {peer}, geometric mean", 2.0, mean=True, cases=method),
            Target(f"{method}: 2x {peer} on each matrix", 2.0, cases=method),
        )
    ]


def _convection(size: int) -> matrices.Problem:
    from lanework.sparse.gallery import convection_diffusion

    return matrices.Problem("convection", partial(convection_diffusion, size))


def _helmholtz(size: int) -> matrices.Problem:
    def build() -> Any:
        # The four lowest eigenvalues become negative.
        A = matrices.stencil(size, 7, True).build()
        return A - 72 / (size + 1) ** 2 * scipy.sparse.eye_array(size**3)

    return matrices.Problem("Helmholtz", build)


def _stored(problem: matrices.Problem) -> System:
    def system(machine: Machine) -> tuple[Any, Any]:
        A = problem.on(machine)
        return A, problem.right_hand_side(machine, A)

    return system


def _mesh(nodes: int, machine: Machine) -> tuple[Any, Any]:
    """Random weights on a 3-D mesh's edges, and a diagonal that is just dominant."""
    xp = machine.xp
    sample = Sample("mesh", "mesh", True, xp, partial(patterns.mesh, xp, nodes, 3, "natural", 1))
    A = sample.build()
    rows = xp.searchsorted(A.indptr, xp.arange(A.nnz, dtype=A.indptr.dtype), side="right") - 1
    own = rows == A.indices
    A.data[:] = -abs(A.data) * ~own
    A.data[own] = -1.001 * (A @ xp.ones(A.shape[1]))
    return A, sample.vector(A)


def compare(machine: Machine, method: str, system: System) -> Row:
    from lanework import sparse

    (A, b), solver, peer = system(machine), getattr(sparse, method), krylov.name(machine)
    ready, steps = sparse.Matrix(A), []
    each_iteration = {"callback_type": "pr_norm"} if method == "gmres" else {}
    solver(ready, b, rtol=RTOL, M="jacobi", callback=lambda _: steps.append(1), **each_iteration)

    def ours(matrix: Any) -> Call:
        return lambda: solver(matrix, b, rtol=RTOL, M="jacobi")

    def library() -> Call:
        if method == "minres":
            return lambda: (krylov.jacobi_minres(machine, A, b, len(steps)), 0)
        return lambda: krylov.with_jacobi(machine, method, A, b, rtol=RTOL)

    contenders: dict[str, Setup] = {
        OURS: partial(ours, A),
        f"{OURS} ready": partial(ours, ready),
        peer: library,
    }
    row = Row(measure(machine, contenders, krylov.checker(machine, A, b, RTOL)))
    row.details = {"format": ready.format, "iterations": len(steps)}
    row.details["µs/it"] = 1e6 * row.seconds / len(steps) if row.seconds else None
    products, vectors = TRAFFIC[method]
    row.floor = machine.floor(len(steps) * (products * ready.nbytes + vectors * b.nbytes))
    row.in_cache = ready.nbytes + 10 * b.nbytes < BEYOND_CACHES
    return row

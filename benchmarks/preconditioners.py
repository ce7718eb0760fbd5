"""Incomplete factorisations: the time to a relative residual of 1e-8, set-up included, in float64.

Every contender starts from the same CSR matrix, already on the device, and `b = A @ random`.
Lanework builds `preconditioner(A, name)` with its defaults, and runs `cg`, `bicgstab` or, for
`ilut`, `gmres`.

On the CPU the peer is the fastest of SciPy's `spilu` with `gmres`, `splu`, and `splu` in its
symmetric mode with minimum degree. On the GPU the peer of `ilu` is cuSPARSE's ILU(0) and SpSV,
analysed once, in CuPy's solver. That of `ilut` is the fastest of the same three forms of CuPy's
`spilu` and `splu`, which factorise on the host as ours does. A form that does not converge is left
out. The further columns show the set-up and one application by themselves.

`ilu` gains on a GPU by its colours: in the natural order its triangular solves are mostly slower
than cuSPARSE's, whose warps wait for one another in one launch. `ilut` is bound by its
factorisation, which runs on one core of the host. Where little can be dropped, SuperLU's supernodes
do that as quickly. A system of a few thousand rows takes as long as the Python around its launches,
and there a direct solver is as quick as any iteration.
"""

import importlib
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from benchmarks.harness.catalogue import Case
from benchmarks.harness.machine import Machine
from benchmarks.harness.rows import OURS, Row
from benchmarks.harness.targets import Target
from benchmarks.harness.timing import Call, Form, fastest_form, measure, require
from benchmarks.inputs import matrices
from benchmarks.inputs.matrices import Problem
from lanework import sparse
from lanework.sparse import gallery

RTOL = 1e-8
SYMMETRIC_MODE = {
    "permc_spec": "MMD_AT_PLUS_A",
    "diag_pivot_thresh": 0.001,
    "options": {"SymmetricMode": True},
}


def cases(machine: Machine) -> list[Case]:
    jobs = [("ilu", matrices.real("ani4")), ("ilut", matrices.real("west0479"))]
    if not machine.quick:
        sides = (100, 64, 28, 64) if machine.cuda else (22, 20, 10, 22)
        jobs += [
            ("ilu", matrices.real("bcsstk16")),
            ("ilu", matrices.stencil(sides[0], 7, True)),
            ("ilu", matrices.stencil(sides[1], 27, True)),
            ("ilu", Problem(f"elasticity {sides[2]}^3", lambda: gallery.elasticity(sides[2])[0])),
            ("ilu", _convection(sides[3])),
            ("ilut", matrices.real("bips98_606")),
            ("ilut", _convection(18)),
            ("ilut", Problem("Helmholtz 160^2", partial(_helmholtz, 160))),
            ("ilut", Problem("saddle point 80^2", partial(_saddle_point, 80))),
        ]
    return [
        Case(f"{name} {problem.name}", partial(compare, machine, name, problem), problem.load)
        for name, problem in jobs
    ]


def targets(machine: Machine) -> list[Target]:
    return [
        Target("2x the fastest peer, geometric mean", 2.0, mean=True),
        Target("ilu: 2x the fastest peer on each matrix", 2.0, cases="ilu "),
        Target("ilut: 2x the fastest peer on each matrix", 2.0, cases="ilut "),
    ]


def _convection(side: int) -> Problem:
    return Problem(f"convection {side}^3", partial(gallery.convection_diffusion, side))


def _gradient(side: int) -> Any:
    step = scipy.sparse.diags_array([-1.0, 1.0], offsets=[-1, 0], shape=(side + 1, side))
    same = scipy.sparse.eye_array(side)
    return scipy.sparse.vstack(
        [scipy.sparse.kron(same, step), scipy.sparse.kron(step, same)]
    ).tocsr()


def _helmholtz(side: int) -> Any:
    """With ten points to a wavelength."""
    return _gradient(side).T @ _gradient(side) - 0.39 * scipy.sparse.eye_array(side**2)


def _saddle_point(side: int) -> Any:
    """Darcy flow in mixed form, through rock whose permeability spans six decades."""
    gradient = _gradient(side)
    resistance = 10 ** np.random.default_rng(0).uniform(-3, 3, gradient.shape[0])
    blocks = [[scipy.sparse.diags_array(resistance), gradient], [gradient.T, None]]
    return scipy.sparse.block_array(blocks)


def _milliseconds(machine: Machine, call: Callable[[], Any]) -> float:
    samples = []
    for _ in range(3):
        machine.synchronize()
        start = time.perf_counter()
        call()
        machine.synchronize()
        samples.append(time.perf_counter() - start)
    return 1e3 * min(samples)


def compare(machine: Machine, name: str, problem: Problem) -> Row:
    A = problem.on(machine)
    b = A @ problem.vector(machine)
    linalg = importlib.import_module(f"{'cupyx.' * machine.cuda}scipy.sparse.linalg")
    built = sparse.preconditioner(A, name)
    method = "gmres" if name == "ilut" else "cg" if built.symmetric else "bicgstab"

    def ours() -> Any:
        M = sparse.preconditioner(A, name)
        return getattr(sparse, method)(A, b, rtol=RTOL, M=M)[0]

    def iterated(solver: str, inverse: Any, **limit: int) -> Any:
        M = linalg.LinearOperator(A.shape, matvec=inverse, dtype=A.dtype)
        return getattr(linalg, solver)(A, b, rtol=RTOL, M=M, **limit)[0]

    def spilu() -> Any:
        # CuPy counts iterations, and SciPy restarts.
        return iterated("gmres", linalg.spilu(A.tocsc()).solve, maxiter=60 if machine.cuda else 3)

    def superlu() -> Form:
        forms: dict[str, Call] = {
            "spilu": spilu,
            "splu": lambda: linalg.splu(A.tocsc()).solve(b),
            "splu symmetric": lambda: linalg.splu(A.tocsc(), **SYMMETRIC_MODE).solve(b),
        }
        if not A.diagonal().all():
            del forms["splu symmetric"]
        return fastest_form(machine, {k: partial(_itself, v) for k, v in forms.items()}, check)

    def cusparse() -> Call:
        from benchmarks.peers import incomplete

        solver = method if hasattr(linalg, method) else "gmres"
        return lambda: iterated(solver, incomplete.ilu(A).matvec)

    def check(who: str, x: Any) -> None:
        residual = matrices.relative_residual(machine, A, x, b)
        require(residual <= (1.01 if who == OURS else 10) * RTOL, f"true residual {residual:.1e}")

    on_device = machine.cuda and name == "ilu"
    peer = "cuSPARSE" if on_device else "CuPy" if machine.cuda else "SciPy"
    contenders = {OURS: lambda: ours, peer: cusparse if on_device else superlu}
    row = Row(measure(machine, contenders, check))
    row.details = {
        "set-up ms": _milliseconds(machine, lambda: sparse.preconditioner(A, name)),
        "apply ms": _milliseconds(machine, lambda: built @ b),
    }
    if on_device and not row.timings[peer].error:
        from benchmarks.peers import incomplete

        row.details["cuSPARSE set-up ms"] = _milliseconds(machine, partial(incomplete.ilu, A))
        row.details["cuSPARSE apply ms"] = _milliseconds(
            machine, partial(incomplete.ilu(A).matvec, b)
        )
    return row


def _itself(call: Call) -> Call:
    return call

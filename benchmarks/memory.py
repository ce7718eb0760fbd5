"""Peak memory of `lanework.sparse.solve(A, b)`, over the bytes of the CSR matrix, `b` and `x`.

The peak includes the CSR matrix and `b`. The CPU's allocations are counted by `tracemalloc`, and
the GPU's by a hook on CuPy's pool, from which Lanework allocates. A solve beforehand keeps
compilation out of the count. The peer, shown for scale, is Jacobi CG in SciPy or CuPy, which
converts nothing.
"""

import gc
import tracemalloc
from typing import Any

from benchmarks.harness.catalogue import Case
from benchmarks.harness.machine import Machine
from benchmarks.harness.rows import Row
from benchmarks.harness.targets import Target
from benchmarks.harness.timing import Call, one_line, require
from benchmarks.inputs import matrices
from benchmarks.peers import krylov

RTOL = 1e-8


def cases(machine: Machine) -> list[Case]:
    if machine.kind not in ("cpu", "cuda"):
        return []  # no way to see the allocations
    if machine.quick:
        problems = [matrices.stencil(32, 7, True)]
    else:
        problems = [matrices.real("bcsstk16"), matrices.real("bcsstk18")]
        problems += matrices.stencils([100 if machine.cuda else 64])
    return [problem.case(compare, machine) for problem in problems]


def targets(machine: Machine) -> list[Target]:
    def ratio(row: Row) -> Any:
        return row.details.get("ratio")

    return [Target("at most 2.5x the CSR matrix and its vectors", 2.5, ratio, at_most=True)]


def compare(machine: Machine, problem: matrices.Problem) -> Row:
    A = problem.on(machine)
    b = problem.right_hand_side(machine, A)
    inputs = matrices.csr_bytes(A) + b.nbytes
    size = inputs + b.nbytes

    def peak(solve: Call, tolerance: float) -> int:
        residual = matrices.relative_residual(machine, A, solve(), b)
        require(residual <= tolerance, f"true residual {residual:.2e}")
        gc.collect()
        return inputs + (device_peak if machine.cuda else host_peak)(solve)

    row, peer = Row(details={"problem MB": size / 1e6}), krylov.name(machine)
    try:
        from lanework.sparse import solve

        nbytes = peak(lambda: solve(A, b).x, 1.01 * RTOL)
        row.details |= {"peak MB": nbytes / 1e6, "ratio": nbytes / size}
    except Exception as error:
        row.error = one_line(error)
    try:
        nbytes = peak(lambda: krylov.jacobi_cg(machine, A, b, RTOL)[0], 10 * RTOL)
        row.details[f"{peer} ratio"] = nbytes / size
    except Exception as error:
        row.details[f"{peer} ratio"] = f"failed: {one_line(error)}"
    return row


def host_peak(call: Call) -> int:
    """The most bytes that `call` holds at once."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def device_peak(call: Call) -> int:
    """The most bytes that `call` holds at once from CuPy's pool."""
    from cupy.cuda import MemoryHook

    held: dict[int, int] = {}
    totals = [0]

    class Counter(MemoryHook):
        name = "peak"

        def malloc_postprocess(self, **block: int) -> None:
            held[block["mem_ptr"]] = block["mem_size"]
            totals.append(sum(held.values()))

        def free_postprocess(self, **block: int) -> None:
            held.pop(block["mem_ptr"], None)

    with Counter():
        call()
    require(len(totals) > 1, "nothing was allocated from CuPy's pool")
    return max(totals)

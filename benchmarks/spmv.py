"""The product of a sparse matrix and a vector, in float64.

Lanework runs `M @ x` on `M = lanework.sparse.Matrix(A)`, and allocates its result in each call.
`lanework convert` is the time to make `M` from the CSR matrix on the device, and `of CSR` is the
size of `M` over that matrix's. The floor counts `M`, `x` and the result once each.

The CPU's peer is SciPy. The GPU's is cuSPARSE with its descriptors, work buffer and output made
once, using the fastest of its two CSR algorithms, each with and without preprocessing (`+pre`).
Banded matrices have random values. Results are compared with the peer library's `A @ x`.

On a GPU, a small product takes as long as the Python that allocates its result and launches it; in
a recorded step that cost is gone. A wide band of random values has few index bytes to save, and
runs at the floor.
"""

from functools import partial
from typing import Any

from benchmarks.harness.catalogue import Case
from benchmarks.harness.machine import BEYOND_CACHES, Machine
from benchmarks.harness.rows import OURS, Row
from benchmarks.harness.targets import DEFAULT, Target
from benchmarks.harness.timing import Call, Form, Setup, fastest_form, measure, require
from benchmarks.inputs import matrices

CONVERT = f"{OURS} convert"


def cases(machine: Machine) -> list[Case]:
    if machine.quick:
        regular = [matrices.stencil(100 if machine.cuda else 32, 27, True)]
        regular += [matrices.banded(10**6 if machine.cuda else 10**5, 9)]
        rows = 10**5
    else:
        regular = matrices.stencils((64, 200) if machine.cuda else (32, 128))
        regular += [matrices.banded(4 * 10**6, 9), matrices.banded(10**6, 33)]
        rows = 10**6
    irregular = [matrices.unstructured(rows), matrices.huge_row(rows)]
    return [problem.case(compare, machine) for problem in regular] + [
        problem.case(partial(compare, scored=False), machine) for problem in irregular
    ]


def targets(machine: Machine) -> list[Target]:
    return [
        Target("2x cuSPARSE on each stencil and banded matrix", 2.0) if machine.cuda else DEFAULT
    ]


def compare(machine: Machine, problem: matrices.Problem, scored: bool = True) -> Row:
    A, x = problem.on(machine), problem.vector(machine)
    expected = A @ x
    converted = []

    def ours() -> Call:
        from lanework.sparse import Matrix

        converted.append(M := Matrix(A))
        return lambda: M @ x

    def convert() -> Call:
        from lanework.sparse import Matrix

        return lambda: Matrix(A)

    def vendor() -> Form:
        from benchmarks.peers import cusparse

        return fastest_form(machine, cusparse.forms(A, x), check)

    def check(name: str, result: Any) -> None:
        y = result @ x if name == CONVERT else result
        require(y.shape == expected.shape, f"shape {y.shape}")
        error = float(abs(y - expected).max() / abs(expected).max())
        require(error < 1e-12, f"relative error {error:.2e}")

    peer: dict[str, Setup] = (
        {"cuSPARSE": vendor} if machine.cuda else {"SciPy": lambda: lambda: A @ x}
    )
    row = Row(measure(machine, {OURS: ours, **peer, CONVERT: convert}, check), scored=scored)
    for M in converted:
        nbytes = M.nbytes + x.nbytes + expected.nbytes
        row.floor, row.in_cache = machine.floor(nbytes), nbytes < BEYOND_CACHES
        row.details = {"of CSR": M.nbytes / matrices.csr_bytes(A), "format": str(M.format)}
    return row

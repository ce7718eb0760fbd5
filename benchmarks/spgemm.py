"""The product of a sparse matrix with itself, in float64.

Lanework runs `M @ M` on a `Matrix` in the format `csr`, and its result is such a `Matrix` with
sorted rows. The GPU's peer is cuSPARSE through CuPy's `A @ A`. The CPU's are SciPy, which uses one
core and leaves its rows unsorted, and MKL through `sparse_dot_mkl`, asked to sort them. A result is
checked by its product with a vector.

Most rows of these products repeat the columns of the one before, which spares a search and a sort.
On a GPU most of the time then goes to each entry's search for its terms. On one CPU core the terms
are added as in SciPy. The time includes copying the factor out of its `Matrix`.
"""

import os
from importlib import metadata
from typing import Any

from benchmarks.harness.catalogue import Case
from benchmarks.harness.machine import Machine
from benchmarks.harness.rows import OURS, Row
from benchmarks.harness.targets import Target
from benchmarks.harness.timing import Call, Setup, measure, require
from benchmarks.inputs import matrices


def cases(machine: Machine) -> list[Case]:
    sizes = (32, 16) if machine.quick else (100, 50) if machine.cuda else (64, 32)
    problems = [matrices.stencil(sizes[0], 7, True), matrices.stencil(sizes[1], 27, True)]
    return [problem.case(compare, machine) for problem in [*problems, matrices.real("bcsstk16")]]


def targets(machine: Machine) -> list[Target]:
    return [Target("2x the fastest peer", 2.0)]


def compare(machine: Machine, problem: matrices.Problem) -> Row:
    A, x = problem.on(machine), problem.vector(machine)
    expected = A @ (A @ x)

    def ours() -> Call:
        from lanework.sparse import Matrix

        M = Matrix(A, "csr")
        return lambda: M @ M

    def mkl() -> Call:
        path = next(file for file in metadata.files("mkl") or () if "mkl_rt" in file.name)
        os.environ.setdefault("MKL_RT", str(path.locate()))
        from sparse_dot_mkl import dot_product_mkl

        return lambda: dot_product_mkl(A, A, reorder_output=True)

    def check(name: str, product: Any) -> None:
        error = float(abs(product @ x - expected).max() / abs(expected).max())
        require(error < 1e-12, f"relative error {error:.2e}")

    contenders: dict[str, Setup] = {OURS: ours}
    contenders["cuSPARSE" if machine.cuda else "SciPy"] = lambda: lambda: A @ A
    if not machine.cuda:
        contenders["MKL"] = mkl
    return Row(measure(machine, contenders, check))

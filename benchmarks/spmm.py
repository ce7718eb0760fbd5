"""The product of a sparse matrix and a dense one of 32 to 256 columns.

Lanework runs `M @ X` on `M = lanework.sparse.Matrix(A)`, with no format named, and allocates its
result in each call. The first such product converts `M` to `brcv`; `convert` is that time, in
products. Values are random, in float64 unless the case says `f32`, and `X` is in C order unless it
says `F`. The floor counts the values, `X` and the result once each.

The peers have their descriptors, work buffers and output made once, and run in the fastest of their
forms. For cuSPARSE these are its three CSR algorithms, preprocessed, with `X` and the result in
either order; only in the `F` case must it take `X` as it is. For MKL they are CSR with and without
`mkl_sparse_optimize`. Results are compared with SciPy's or CuPy's products with some columns.

A narrow band is bound by memory, which leaves less than 3x over cuSPARSE. A wide one is bound by
arithmetic, where a multiplication and an addition are two instructions, since they are never fused.
On a graph each entry fetches a row of `X` at random, so all contenders are bound by the caches.
Panels of `X` narrow enough to stay in the cache lose more by reading the matrix again.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness.catalogue import Case
from benchmarks.harness.machine import BEYOND_CACHES, Machine
from benchmarks.harness.rows import OURS, Row
from benchmarks.harness.targets import Target
from benchmarks.harness.timing import Call, Form, Setup, fastest_form, measure, require
from benchmarks.inputs import patterns, suite
from benchmarks.inputs.patterns import Pattern
from benchmarks.spmv import _over


@dataclass(frozen=True)
class Problem:
    name: str
    pattern: Callable[[], Pattern]
    columns: int
    dtype: str = "d"
    order: str = "C"

    @property
    def title(self) -> str:
        marks = " f32" * (self.dtype == "f") + " F" * (self.order == "F")
        return f"{self.name} x {self.columns}{marks}"


def cases(machine: Machine) -> list[Case]:
    xp = machine.xp
    # The number of elements of X, and the binary logarithm of a graph's nodes.
    elements, scale = (2**25, 19) if machine.cuda else (2**22, 16)

    def band(width: int, columns: int, *options: str) -> Problem:
        rows = min(elements // columns, 2 * elements // width)
        name = f"band {width}" if "F" not in options else f"width {width}"
        return Problem(name, partial(patterns.band, xp, rows, width), columns, *options)

    def rmat() -> Pattern:
        return patterns.shuffled(xp, patterns.rmat(xp, scale))

    problems = [
        *(band(width, columns) for width in (9, 33, 127) for columns in (32, 256)),
        band(65, 64),
        band(257, 128),
        band(33, 64, "f"),
        band(127, 128, "f"),
        band(33, 64, "d", "F"),
        Problem("mesh 3-D x3", partial(patterns.mesh, xp, elements // 192, 3, "natural", 3), 64),
        Problem("mesh 3-D", partial(patterns.mesh, xp, elements // 64, 3, "natural"), 64),
        Problem("bcsstk16", suite.named(xp, "bcsstk16").pattern, 32),
        Problem("graph R-MAT", rmat, 32),
        Problem("graph R-MAT", rmat, 128, "f"),
        Problem("graph social", partial(patterns.social, xp, 2**scale), 64),
        Problem("graph web", partial(patterns.web, xp, 2**scale), 128),
    ]
    chosen = [problems[2], problems[-2]] if machine.quick else problems
    return [Case(problem.title, partial(compare, machine, problem)) for problem in chosen]


def targets(machine: Machine) -> list[Target]:
    if machine.cuda:
        return [
            Target("3x cuSPARSE on bands, in the geometric mean", 3.0, mean=True, cases="band"),
            Target("1.5x cuSPARSE on graphs, in the geometric mean", 1.5, mean=True, cases="graph"),
        ]
    return [
        Target("2x SciPy, in the geometric mean", 2.0, partial(_over, "SciPy"), mean=True),
        Target("level with MKL", 1.0, partial(_over, "MKL")),
    ]


def compare(machine: Machine, problem: Problem) -> Row:
    from lanework.sparse import Matrix

    xp, columns = machine.xp, problem.columns
    A = suite.Sample(problem.name, "", True, xp, problem.pattern).build().astype(problem.dtype)
    X = xp.random.default_rng(1).random((A.shape[1], columns), dtype=np.dtype(problem.dtype))
    X = xp.asarray(X, order=problem.order)
    expected = {k: A @ X[:, k].copy() for k in (0, columns // 2 - 1, columns - 1)}

    def check(name: str, Y: Any) -> None:
        require(Y.shape == (A.shape[0], columns), f"shape {Y.shape}")
        error = max(float(abs(Y[:, k] - y).max() / abs(y).max()) for k, y in expected.items())
        require(error < 1000 * np.finfo(X.dtype).eps, f"relative error {error:.2e}")

    def times(M: Any) -> Call:
        return lambda: M @ X

    def vendor() -> Form:
        if machine.cuda:
            from benchmarks.peers import cusparse_dense

            orders = "CF" if problem.order == "C" else "F"
            return fastest_form(machine, cusparse_dense.forms(A, X, orders), check)
        from benchmarks.peers import mkl_dense

        return fastest_form(machine, mkl_dense.forms(A, X, machine.threads), check)

    Matrix(A) @ X
    M = Matrix(A)
    machine.synchronize()
    start = time.perf_counter()
    M @ X
    machine.synchronize()
    first = time.perf_counter() - start

    contenders: dict[str, Setup] = {OURS: partial(times, M)}
    contenders |= (
        {"cuSPARSE": vendor} if machine.cuda else {"SciPy": partial(times, A), "MKL": vendor}
    )
    row = Row(measure(machine, contenders, check, machine.budget / 2, machine.pause / 4))
    nbytes = A.data.nbytes + 2 * X.nbytes
    row.floor, row.in_cache = machine.floor(nbytes), nbytes < BEYOND_CACHES // 8
    row.details = {
        "Gterms/s": row.seconds and A.nnz * columns / row.seconds / 1e9,
        "convert": row.seconds and first / row.seconds - 1,
    }
    return row

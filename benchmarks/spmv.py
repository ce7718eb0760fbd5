"""The product of a sparse matrix and a vector, in float64.

The 26 matrices have random values. Four have real patterns; the others are Delaunay meshes in three
orders, graphs, and four banded matrices. The half marked `L` are several times the size of the
device's last cache.

Lanework runs `M @ x` on `M = lanework.sparse.Matrix(A)`, in the format that it chooses, and
allocates its result in each call; `out=` is `M.matvec(x, out=y)`, which like the vendors' libraries
does not. Banded matrices are also timed as `dia` and `bdia`, and graphs as `hyb` and `brcp`.
`convert` is the time to make `M` from the CSR matrix on the device, in products, and `of CSR` is
the size of `M` over that matrix's. The floor counts `x`, the result and the smaller of `M` and the
CSR matrix, once each. No product reaches it where `x` is read at random.

The peers have their descriptors, work buffers and output made once, and run in the fastest of their
forms. For cuSPARSE these are both CSR algorithms, with and without preprocessing (`+pre`), both COO
algorithms, sliced ELL, and BSR where the matrix has blocks. For MKL they are CSR with and without
`mkl_sparse_optimize`, and BSR. Results are compared with SciPy's or CuPy's `A @ x`.

On a GPU, a small product takes as long as the Python that launches it, and half as long again if
CuPy must make its result. An ordered mesh runs near the floor, and cuSPARSE is near enough to leave
no room for 2x. On graphs, each read of `x` takes a 32-byte sector from the L2 cache, and that
traffic sets the time. A large shuffled mesh is renumbered, and pays so only to move `x` and the
result.
"""

import contextlib
import time
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks.harness.catalogue import Case
from benchmarks.harness.machine import Machine
from benchmarks.harness.rows import OURS, Row
from benchmarks.harness.targets import Target
from benchmarks.harness.timing import Call, Form, Setup, fastest_form, measure
from benchmarks.inputs import matrices, suite

BESIDE = {"banded": ("dia", "bdia"), "graph": ("hyb", "brcp")}
INTO = f"{OURS} out="


def cases(machine: Machine) -> list[Case]:
    return suite.cases(machine, compare)


def targets(machine: Machine) -> list[Target]:
    into = partial(partial, _over, ours=INTO)
    share = Target(
        "85% of the floor's speed past the cache, in the geometric mean",
        85,
        lambda row: row.floor_share and 100 * row.floor_share,
        "%",
        mean=True,
        cases=" L",
    )
    if machine.cuda:
        return [
            Target("2x cuSPARSE's best algorithm, in the geometric mean", 2.0, mean=True),
            share,
            Target("no matrix under 0.9x cuSPARSE", 0.9),
            Target("with `out=`, 2x cuSPARSE in the mean", 2.0, into("cuSPARSE"), mean=True),
            Target("with `out=`, no matrix under 0.9x cuSPARSE", 0.9, into("cuSPARSE")),
        ]
    return [
        Target("2x SciPy, in the geometric mean", 2.0, partial(_over, "SciPy"), mean=True),
        Target("level with MKL, in the geometric mean", 1.0, partial(_over, "MKL"), mean=True),
        Target("with `out=`, level with MKL in the mean", 1.0, into("MKL"), mean=True),
    ]


def _over(peer: str, row: Row, ours: str = OURS) -> float | None:
    theirs, own = (row.timings[n].seconds if n in row.timings else None for n in (peer, ours))
    return theirs / own if theirs and own else None


def compare(machine: Machine, sample: suite.Sample) -> Row:
    from lanework.sparse import Matrix

    A = sample.build()
    x = sample.vector(A)
    check = suite.checker(A @ x)
    held = {OURS: Matrix(A)}
    machine.synchronize()
    start = time.perf_counter()
    M = held[OURS] = Matrix(A)
    machine.synchronize()
    convert = time.perf_counter() - start
    for name in BESIDE.get(sample.kind, ()):
        with contextlib.suppress(ValueError):  # The matrix does not fit the format.
            held[f"{OURS} {name}"] = Matrix(A, name)

    def ours(M: Any) -> Call:
        return lambda: M @ x

    def into() -> Call:
        y = machine.xp.full(A.shape[0], float("nan"))
        return lambda: M.matvec(x, out=y)

    def vendor() -> Form:
        if machine.cuda:
            from benchmarks.peers import cusparse

            return fastest_form(machine, cusparse.forms(A, x, sample.block), check)
        from benchmarks.peers import mkl

        brief = replace(machine, quick=True)  # MKL's forms share their threads, and need no pause.
        return fastest_form(brief, mkl.forms(A, x, machine.threads, sample.block), check)

    contenders: dict[str, Setup] = {OURS: partial(ours, held.pop(OURS)), INTO: into}
    contenders |= {name: partial(ours, each) for name, each in held.items()}
    contenders |= (
        {"cuSPARSE": vendor} if machine.cuda else {"SciPy": partial(ours, A), "MKL": vendor}
    )
    row = Row(measure(machine, contenders, check, machine.budget / 4, machine.pause / 6))
    plain = matrices.csr_bytes(A)
    row.floor, row.in_cache = machine.floor(min(M.nbytes, plain) + 2 * x.nbytes), not sample.large
    row.details = {
        "format": M.format,
        "of CSR": M.nbytes / plain,
        "convert": row.seconds and convert / row.seconds,
    }
    return row

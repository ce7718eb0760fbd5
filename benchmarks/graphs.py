"""PageRank to an L1 error of 1e-10, and the principal eigenvector to a residual of 1e-10.

Every contender starts from a graph on the device, in its own library's form, and all that it then
does is timed: checks, the transpose, any conversion. Edges have the weight 1, or random weights in
the cases called `weighted`.

Neither SciPy nor CuPy has PageRank, so their form is the power method as NetworkX writes it, with
the same proven stopping rule, with or without a transposed copy as wins a race. igraph runs PRPACK,
whose own tolerance is 1e-10. Each result is compared with the power method run to 1e-13.

The eigenvector's peers are ARPACK (`eigsh` or `eigs`, given the start that Lanework takes) and
CuPy's `eigsh`. On directed graphs the power method races too, and on the GPU it is the only peer.
Each residual is recomputed by the peer library.

What limits the misses: on graphs where the power method needs only 20 to 30 products, a Krylov
method saves a third to a half of them, and spends part of that on its vectors. PageRank must first
transpose the graph, which costs as much as 3 to 5 products, and more with weights. So few products
repay no conversion, and on the caller's CSR a product is about as quick as the peer's: on a GPU
both wait for a sector of the cache for each edge, and on a CPU core for the scattered loads. The
smallest graphs add a millisecond of Python and launches.
"""

import functools
from typing import Any

import numpy as np

from benchmarks.harness.catalogue import Case
from benchmarks.harness.machine import Machine
from benchmarks.harness.rows import OURS, Row
from benchmarks.harness.targets import Target
from benchmarks.harness.timing import Call, Form, Setup, fastest_form, measure, require
from benchmarks.inputs.suite import named

ALPHA, TOLERANCE = 0.85, 1e-10


def cases(machine: Machine) -> list[Case]:
    ranked = ["wiki-Vote", "social", "weighted web"]
    eigen = ["wiki-Vote", "social", "stencil 7"]
    if not machine.quick:
        ranked += ["roads", "R-MAT shuffled L", "weighted R-MAT shuffled L"]
        ranked += ["web L"] if machine.cuda else []
        eigen += ["roads", "R-MAT shuffled L", "undirected R-MAT shuffled L"]
    return [
        Case(f"{job.__name__} {name}", functools.partial(job, machine, name))
        for job, names in ((pagerank, ranked), (eigenvector, eigen))
        for name in names
    ]


def targets(machine: Machine) -> list[Target]:
    peers = "CuPy" if machine.cuda else "the faster of SciPy and igraph"
    return [
        Target(f"PageRank: 2x {peers}", 2.0, cases="pagerank"),
        Target(f"eigenvector: 2x {'CuPy' if machine.cuda else 'SciPy'}", 2.0, cases="eigenvector"),
    ]


def graph(xp: Any, name: str) -> Any:
    A = named(xp, name.removeprefix("weighted ").removeprefix("undirected ")).build()
    A = (A + A.T).tocsr() if name.startswith("undirected") else A
    A.data = abs(A.data) if name.startswith("weighted") else xp.ones_like(A.data)
    return A


def power_pagerank(xp: Any, A: Any, copies: bool, tolerance: float = TOLERANCE) -> Any:
    size = A.shape[0]
    totals = A @ xp.ones(size)
    shares = ALPHA / xp.where(totals > 0, totals, 1)
    incoming, x = A.T.tocsr() if copies else A.T, xp.full(size, 1 / size)
    while True:
        y = incoming @ (x * shares)
        y += (1 - y.sum()) / size
        if float(abs(y - x).sum()) * ALPHA / (1 - ALPHA) < tolerance:
            return y
        x = y


def pagerank(machine: Machine, name: str) -> Row:
    xp = machine.xp
    A = graph(xp, name)
    expected = power_pagerank(xp, A, True, 1e-13)

    def check(contender: str, ranks: Any) -> None:
        error = float(abs(xp.asarray(ranks) - expected).sum())
        require(error < TOLERANCE * (10 if contender == "igraph" else 1), f"L1 error {error:.1e}")

    def ours() -> Call:
        from lanework import sparse

        return lambda: sparse.pagerank(A, ALPHA, tol=TOLERANCE)

    def power() -> Form:
        forms: dict[str, Setup] = {
            "transposed copy": lambda: lambda: power_pagerank(xp, A, True),
            "transposed view": lambda: lambda: power_pagerank(xp, A, False),
        }
        return fastest_form(machine, forms, check)

    def prpack() -> Call:
        import igraph

        theirs = igraph.Graph(A.shape[0], directed=True)
        theirs.add_edges(np.transpose(A.tocoo().coords))
        weights = A.data.tolist() if name.startswith("weighted") else None
        return lambda: theirs.pagerank(damping=ALPHA, weights=weights)

    peers = {"CuPy": power} if machine.cuda else {"SciPy": power, "igraph": prpack}
    row = Row(measure(machine, {OURS: ours} | peers, check))
    row.details = {"nodes": A.shape[0], "edges": A.nnz}
    return row


def power_eigenvector(xp: Any, A: Any) -> tuple[Any, Any]:
    x = xp.full(A.shape[0], A.shape[0] ** -0.5)
    while True:
        y = A @ x
        value = x @ y
        if float(xp.linalg.norm(y - value * x) / value) <= TOLERANCE:
            return value, x
        x = y / xp.linalg.norm(y)


def eigenvector(machine: Machine, name: str) -> Row:
    from lanework import sparse

    xp = machine.xp
    A = graph(xp, name)
    ones, known = xp.ones(A.shape[0]), sparse.principal_eigenvector(A)

    def check(contender: str, pair: tuple[Any, Any]) -> None:
        value, x = float(xp.asarray(pair[0]).real.ravel()[0]), pair[1].real.ravel()
        residual = float(xp.linalg.norm(A @ x - value * x) / xp.linalg.norm(x)) / value
        require(residual <= TOLERANCE * (1.01 if contender == OURS else 10), f"{residual=:.1e}")
        require(abs(value / known.value - 1) < 1e-8, f"the value {value} is not {known.value}")

    def ours() -> tuple[Any, Any]:
        pair = sparse.principal_eigenvector(A, tol=TOLERANCE)
        return pair.value, pair.vector

    def peer() -> Form:
        forms: dict[str, Setup] = {}
        if machine.cuda:
            from cupyx.scipy.sparse import linalg
        else:
            from scipy.sparse import linalg
        if known.method == "lanczos":
            # CuPy's tolerance is absolute.
            tol = TOLERANCE * (known.value if machine.cuda else 1)
            forms["eigsh"] = lambda: lambda: linalg.eigsh(A, 1, which="LA", v0=ones.copy(), tol=tol)
        else:
            forms["power method"] = lambda: lambda: power_eigenvector(xp, A)
            if not machine.cuda:
                forms["eigs"] = lambda: lambda: linalg.eigs(A, 1, v0=ones, tol=TOLERANCE)
        return fastest_form(machine, forms, check)

    row = Row(
        measure(machine, {OURS: lambda: ours, "CuPy" if machine.cuda else "SciPy": peer}, check)
    )
    row.details = {"nodes": A.shape[0], "edges": A.nnz, "products": known.iterations}
    return row

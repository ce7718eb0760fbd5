"""The strongly connected components of a matrix's graph.

Entries between components change no eigenvalue. Yet a long path of them lets a vector nearly
satisfy ``A x = t x`` for a t that is nowhere near one: any t below 1, if the matrix is a shift. So
where that is suspected, the eigenvalue is found without those entries. Rows and columns of very
different scales mislead in the same way, and are balanced. Both are prepared on the host.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from scipy.sparse.csgraph import breadth_first_order, connected_components

from lanework.sparse.compressed import CompressedRows, to_scipy

# A component holds an eigenvector of its own if its part of the residual is relatively so small.
_OWN_RESIDUAL = 1e-7
# Balancing goes on while it leaves no more than the first share of the entries' sum, and is used
# if it has left no more than the second.
_PROGRESS, _WORTHWHILE = 0.95, 1 / 16
_WIDEST_SCALE = 300


def _sizes(values: NDArray[Any]) -> NDArray[np.float64]:
    sizes: NDArray[np.float64] = np.maximum(
        abs(values.real * 1.0), abs(values.imag * 1.0), dtype=float
    )
    return sizes


class Components:
    """A matrix's components. `within` is the matrix without the entries between them."""

    def __init__(self, source: CompressedRows) -> None:
        self._whole, A = to_scipy(source), to_scipy(source)
        A.eliminate_zeros()
        pattern = scipy.sparse.csr_array((np.ones(A.nnz), A.indices, A.indptr), A.shape)
        self._count, self._labels = connected_components(pattern, connection="strong")
        ends = np.repeat(self._labels, np.diff(A.indptr)), self._labels[A.indices]
        between = ends[0] != ends[1]
        self._edges = ends[0][between], ends[1][between]
        A.data[between] = 0
        A.eliminate_zeros()
        self.within: Any = A

    @property
    def are_linked(self) -> bool:
        """Whether there is an entry between two components."""
        return len(self._edges[0]) > 0

    def balanced(self) -> tuple[Any, NDArray[np.int32]] | None:
        """Return ``inv(D) A D`` and the binary exponents in D, if that is much smaller than A.

        This is Osborne's iteration, for all nodes at once and therefore by half steps.
        """
        (rows, columns), size = self.within.tocoo().coords, self.within.shape[0]
        sizes = _sizes(self.within.data) * (rows != columns)
        sizes, exponents = sizes / (sizes.max(initial=0) or 1), np.zeros(size, np.int32)
        first, total = math.fsum(sizes), math.inf
        while True:
            scaled = np.ldexp(sizes, exponents[columns] - exponents[rows])
            out, into = (np.bincount(each, scaled, size) for each in (rows, columns))
            before, total = total, math.fsum(out)
            if not total < _PROGRESS * before:
                break
            steps = np.trunc((np.frexp(out)[1] - np.frexp(into)[1]) / 4).astype(np.int32)
            exponents = np.clip(exponents + steps, -_WIDEST_SCALE, _WIDEST_SCALE)
        if not total < _WORTHWHILE * first:
            return None
        A = self._whole.tocoo()
        with np.errstate(over="ignore"):
            values = A.data * np.ldexp(1.0, exponents[A.col] - exponents[A.row])
        if not np.isfinite(values).all():
            return None
        return scipy.sparse.coo_array((values, A.coords), A.shape), exponents

    def seed(self, x: NDArray[Any], y: NDArray[Any] | None) -> NDArray[Any]:
        """Return the part of an eigenvector `x` of `within` that extends to one of the matrix.

        `y` is its product over the eigenvalue, or None if that is 0. The part lies in those
        components that have the eigenvalue, and to which no other such component leads.
        """
        weights, errors = (
            np.bincount(self._labels, _sizes(each), self._count)
            for each in (x, 0 * x if y is None else y - x)
        )
        errors = np.divide(errors, weights, out=np.full(self._count, np.inf), where=weights > 0)
        holds = errors <= max(_OWN_RESIDUAL, 2 * errors.min())
        # A further node leads to whatever those components lead to.
        (sources, targets), root = self._edges, self._count
        sources = np.where(holds[sources], root, sources)
        graph = scipy.sparse.csr_array((np.ones(len(sources)), (sources, targets)), (root + 1,) * 2)
        holds[breadth_first_order(graph, root, return_predecessors=False)[1:]] = False
        return np.where(holds[self._labels], x, 0)

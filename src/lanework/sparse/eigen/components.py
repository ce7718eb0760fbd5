"""The strongly connected components of a matrix's graph.

Entries between components change no eigenvalue. Yet a long path of them lets a vector nearly
satisfy ``A x = t x`` for a t that is nowhere near one: any t below 1, if the matrix is a shift. So
where that is suspected, the eigenvalue is found without those entries. They are removed on the
host.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from scipy.sparse.csgraph import breadth_first_order, connected_components

from lanework.sparse.compressed import CompressedRows, to_scipy
from lanework.sparse.eigen.balancing import sizes_of

# A component holds an eigenvector of its own if its part of the residual is relatively so small.
_OWN_RESIDUAL = 1e-7


class Components:
    """A matrix's components. `within` is the matrix without the entries between them."""

    def __init__(self, source: CompressedRows) -> None:
        A = to_scipy(source)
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

    def seed(self, x: NDArray[Any], y: NDArray[Any] | None) -> NDArray[Any]:
        """Return the part of an eigenvector `x` of `within` that extends to one of the matrix.

        `y` is its product over the eigenvalue, or None if that is 0. The part lies in those
        components that have the eigenvalue, and to which no other such component leads.
        """
        weights, errors = (
            np.bincount(self._labels, sizes_of(each), self._count)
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

"""Diagonal similarities that bring a matrix nearer to normal, prepared on the host.

They change no eigenvalue, and are powers of two, so they round nothing.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from scipy.sparse.csgraph import breadth_first_order, connected_components

from lanework.lang.types import Array
from lanework.runtime.serial import serial

# Osborne's iteration goes on while it leaves no more than the first share of the entries' sum, and
# is used if it has left no more than the second.
_PROGRESS, _WORTHWHILE = 0.95, 1 / 16
# Scales that differ by fewer powers of two are not worth a second search.
_LEAST_SPREAD = 4


def sizes_of(values: NDArray[Any]) -> NDArray[np.float64]:
    """Return each number's greater part, without its sign."""
    sizes: NDArray[np.float64] = np.maximum(*np.abs([values.real, values.imag], dtype=float))
    return sizes


def rescaled(values: NDArray[Any], exponents: NDArray[Any]) -> NDArray[Any]:
    """Return real or complex numbers times powers of two, which may be out of range."""
    wide = values.astype(np.result_type(values, float))
    parts, powers = wide.view(float).reshape(len(wide), -1), np.clip(exponents, -4000, 4000)
    with np.errstate(over="ignore"):
        np.ldexp(parts, powers.astype(np.int32)[:, None], out=parts)
    return wide


def _by_sums(sizes: Any) -> NDArray[Any] | None:
    """Osborne's iteration, for all nodes at once and therefore by half steps."""
    (rows, columns), size = sizes.coords, sizes.shape[0]
    exponents, first, total = np.zeros(size, np.int64), math.fsum(sizes.data), math.inf
    while True:
        scaled = rescaled(sizes.data, exponents[columns] - exponents[rows])
        out, into = (np.bincount(each, scaled, size) for each in (rows, columns))
        before, total = total, math.fsum(out)
        if not total < _PROGRESS * before:
            return exponents if total < _WORTHWHILE * first else None
        exponents += np.trunc((np.frexp(out)[1] - np.frexp(into)[1]) / 4).astype(np.int64)


@serial
def _descend(nodes: Array, parents: Array, down: Array, up: Array, exponents: Array) -> None:
    """Give each node of a tree the scale that makes the edge from its parent symmetric."""
    for k, node in enumerate(nodes):
        exponents[node] = exponents[parents[k]] + (math.log2(up[k]) - math.log2(down[k])) / 2


@serial
def _total(rows: Array, columns: Array, sizes: Array, exponents: Array) -> float:
    """Return the entries' sum under some scales."""
    total = 0.0
    for row, column, size in zip(rows, columns, sizes, strict=True):
        total += size * 2.0 ** (exponents[column] - exponents[row])
    return total


def _by_mirrors(sizes: Any) -> NDArray[Any] | None:
    """Undo a drift, as of a biased walk. Its rows and columns have equal sums already."""
    size, rows = sizes.shape[0], sizes.tocsr()
    mutual = (rows.sign() * rows.T.sign()).tocoo()
    # A further node leads to the root of each tree.
    roots = np.unique(connected_components(mutual, directed=False)[1], return_index=True)[1]
    edges = np.append(mutual.row, np.full(len(roots), size)), np.append(mutual.col, roots)
    forest = scipy.sparse.csr_array((np.ones(len(edges[0])), edges), (size + 1, size + 1))
    order, before = breadth_first_order(forest, size)
    if not len(nodes := order[1 + len(roots) :]):
        return None
    parents, exponents = before[nodes], np.zeros(size)
    _descend(nodes, parents, rows[parents, nodes], rows[nodes, parents], exponents)
    return exponents if np.ptp(exponents) >= _LEAST_SPREAD else None


def balanced(A: Any, within: Any) -> tuple[Any, NDArray[Any]] | None:
    """Return ``inv(D) A D`` and the binary exponents in D, if that gains anything.

    `within` has the entries inside the strongly connected components, which alone decide.
    """
    within, A = within.tocoo(), A.tocoo()
    data = sizes_of(within.data) * (within.row != within.col)
    sizes: Any = scipy.sparse.coo_array((data / (data.max(initial=0) or 1), within.coords), A.shape)
    sizes.eliminate_zeros()
    found = [method(sizes) for method in (_by_mirrors, _by_sums)] if sizes.nnz else []
    totals = [
        (_total(sizes.row, sizes.col, sizes.data, each * 1.0), each)
        for each in found
        if each is not None
    ]
    for total, scales in sorted(totals, key=lambda pair: pair[0]):
        exponents = np.rint(scales).astype(np.int64)
        values = rescaled(A.data, exponents[A.col] - exponents[A.row])
        if total < math.fsum(sizes.data) and np.isfinite(values).all():
            return scipy.sparse.coo_array((values, A.coords), A.shape), exponents
    return None


def restored(x: NDArray[Any], exponents: NDArray[Any]) -> NDArray[Any]:
    """Return a multiple of ``D x`` whose greatest element is near 1."""
    sizes = sizes_of(x)
    return rescaled(x, exponents - (exponents + np.frexp(sizes)[1])[sizes > 0].max())

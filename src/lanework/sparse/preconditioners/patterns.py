"""The pattern of ``A + A.T``, and its two triangles in an order of elimination."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanework.lang import atomic
from lanework.lang.function import func
from lanework.lang.intrinsics import index
from lanework.lang.types import Array, Scalar
from lanework.primitives.scans import cumsum
from lanework.primitives.searching import bisect
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows, index_type, transposed
from lanework.sparse.preconditioners.levels import precedes
from lanework.sparse.preconditioners.triangular import Triangle, starts_type


@func
def _follows_less(place: int, columns: Array, column: int) -> Scalar:
    return columns[place - 1] < column


@func
def first_from(columns: Array, start: int, stop: int, column: int) -> int:
    """Return the first place in a range whose column is not less than one given, or `stop`."""
    return int(bisect(_follows_less, (columns, column), np.int64(start), stop - start + 1))


def _starts(lengths: Buffer, most: int) -> tuple[Buffer, int]:
    """Return the running sums of lengths that begin with a zero, and the last of them."""
    starts = cumsum(lengths, dtype=starts_type(most))
    return starts, int(transfer.read(starts[-1]))


@kernel(checked=False)
def _find_lone_entry(A: CompressedRows, found: Array) -> None:
    row = index()
    for column in A.columns[A.row_starts[row] : A.row_starts[row + 1]]:
        if A.find(column, row) < 0:
            if not atomic.load(found, 0):
                atomic.store(found, 0, 1)
            break


@kernel(checked=False)
def _unite(
    A: CompressedRows, B: CompressedRows, starts: Array, columns: Array, lengths: Array
) -> None:
    """Count the columns that a row has in either matrix, and list them if there is room."""
    row, count = index(), 0
    left, right = A.row_starts[row], B.row_starts[row]
    while left < A.row_starts[row + 1] or right < B.row_starts[row + 1]:
        mine = int(A.columns[left]) if left < A.row_starts[row + 1] else A.width
        theirs = int(B.columns[right]) if right < B.row_starts[row + 1] else A.width
        if len(columns):
            columns[starts[row] + count] = min(mine, theirs)
        left, right, count = left + (mine <= theirs), right + (theirs <= mine), count + 1
    lengths[row + 1] = count


def symmetric_pattern(A: CompressedRows) -> CompressedRows:
    """Return the pattern of ``A + A.T``, without values."""
    device, size, pattern = A.columns.device, A.height, A._replace(values=None)
    found = transfer.zeros(device, 1, np.int32)
    _find_lone_entry.over(size)(pattern, found)
    if not transfer.read(found)[0]:
        return pattern
    both = pattern, transposed(A)._replace(values=None)
    lengths = transfer.zeros(device, size + 1, starts_type(2 * A.entries))
    starts, columns = (Buffer.empty(device, 0, kind) for kind in (lengths.dtype, index_type(size)))
    _unite.over(size)(*both, starts, columns, lengths)
    starts, entries = _starts(lengths, 2 * A.entries)
    columns = Buffer.empty(device, entries, index_type(size))
    _unite.over(size)(*both, starts, columns, lengths)
    return CompressedRows(starts, columns, None, size)


@kernel(checked=False)
def _find_fill(graph: CompressedRows, found: Array) -> None:
    row, stop = index(), graph.row_starts[index() + 1]
    first = first_from(graph.columns, graph.row_starts[row], stop, row + 1)
    for entry in range(first + 1, first if atomic.load(found, 0) else stop):
        if graph.find(graph.columns[first], graph.columns[entry]) < 0:
            atomic.store(found, 0, 1)
            break


def makes_fill(graph: CompressedRows) -> bool:
    """Say whether elimination in the natural order adds to a symmetric pattern.

    It does not if each row's first later neighbour is a neighbour of all its other later ones.
    """
    found = transfer.zeros(graph.columns.device, 1, np.int32)
    _find_fill.over(graph.height)(graph, found)
    return bool(transfer.read(found)[0])


@kernel(checked=False)
def _count_sides(graph: CompressedRows, colors: Array, order: Array, lengths: Array) -> None:
    row = order[index()]
    before = after = 0
    for other in graph.columns[graph.row_starts[row] : graph.row_starts[row + 1]]:
        before += int(precedes(colors, other, row))
        after += int(precedes(colors, row, other))
    lengths[0, index() + 1], lengths[1, index() + 1] = before, after


@kernel(checked=False)
def _list_sides(
    graph: CompressedRows, colors: Array, order: Array, lower: Triangle, upper: Triangle
) -> None:
    row, before, after = order[index()], lower.starts[index()], upper.starts[index() + 1]
    for other in graph.columns[graph.row_starts[row] : graph.row_starts[row + 1]]:
        if precedes(colors, other, row):
            lower.columns[before] = other
            before += 1
        elif other != row:
            after -= 1
            upper.columns[after] = other


def split(
    graph: CompressedRows, colors: Buffer, order: Buffer, dtype: np.dtype[Any]
) -> tuple[Triangle, Triangle]:
    """List the earlier and the later neighbours of each row of an order, with room for values.

    The earlier ones ascend and the later descend, so a substitution needs its latest result last.
    """
    device = order.device
    lengths = transfer.zeros(device, (2, len(order) + 1), np.int32)
    _count_sides.over(len(order))(graph, colors, order, lengths)
    lower, upper = (
        Triangle(starts, *(Buffer.empty(device, entries, kind) for kind in (np.int32, dtype)))
        for starts, entries in (_starts(lengths[side], graph.entries) for side in range(2))
    )
    _list_sides.over(len(order))(graph, colors, order, lower, upper)
    return lower, upper

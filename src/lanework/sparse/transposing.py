"""A CPU's transposition of compressed rows: one counting sort, in a few parts of equal size.

A core can keep a cursor for every column, so each entry moves once. A radix sort, which a GPU
needs, moves it once for every eight bits of a column.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from lanework.lang.function import func
from lanework.lang.intrinsics import block_index, index, prefetch
from lanework.lang.types import Array, Scalar
from lanework.primitives.scans import cumsum
from lanework.primitives.searching import bisect
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel

_LEAST_PART = 1 << 14
# So many entries ahead, a cursor is fetched; half as many ahead, the place that it points to.
_AHEAD = 32
_CACHED_ENTRIES = 1 << 19


@func
def _own_entries(columns: Array, cursors: Array) -> tuple[int, int]:
    each = (len(columns) + len(cursors) - 1) // len(cursors)
    return block_index() * each, min((block_index() + 1) * each, len(columns))


@kernel(checked=False)
def _count(columns: Array, counts: Array) -> None:
    own, (first, stop) = counts[block_index()], _own_entries(columns, counts)
    for entry in range(first, stop):
        own[columns[entry]] += 1


@kernel(checked=False)
def _add_parts(counts: Array, lengths: Array) -> None:
    """Write each column's length, one place further on."""
    total = lengths.dtype.type(0)
    if index() > 0:
        for part in range(len(counts)):
            total += counts[part, index() - 1]
    lengths[index()] = total


@kernel(checked=False)
def _point(starts: Array, cursors: Array) -> None:
    """Turn each part's count into the place of its first entry."""
    place = starts[index()]
    for part in range(len(cursors)):
        cursors[part, index()], place = place, place + cursors[part, index()]


@func
def _starts_by(row: int, row_starts: Array, entry: int) -> Scalar:
    return row_starts[row] <= entry


@kernel(checked=False)
def _scatter(source: Any, cursors: Array, rows: Array, values: Array, order: Array) -> None:
    row_starts, columns = source.row_starts, source.columns
    own, (entry, stop) = cursors[block_index()], _own_entries(columns, cursors)
    row = bisect(_starts_by, (row_starts, entry), np.int64(0), len(row_starts) - 1)
    fetching = stop - _AHEAD if len(columns) > _CACHED_ENTRIES else 0
    while entry < stop:
        end = min(int(row_starts[row + 1]), stop)
        for k in range(entry, end):
            if k < fetching:
                prefetch(own, columns[k + _AHEAD])
                soon = own[columns[k + _AHEAD // 2]]
                for target in (rows, values, order):
                    if target is not None:
                        prefetch(target, soon)
            place = own[columns[k]]
            own[columns[k]], rows[place] = place + 1, row
            if values is not None:
                values[place] = source.values[k]
            if order is not None:
                order[place] = k
        entry, row = end, row + 1


def scatter_by_columns(
    source: Any, rows: Buffer, values: Buffer | None, order: Buffer | None
) -> Buffer:
    """Write each entry's row, value and position, by ascending column. Return where those start."""
    device, width, kind = rows.device, source.width, source.row_starts.dtype
    # The cursors are to take less memory than the entries.
    parts = max(1, min(device.limits.units, len(rows) // max(2 * width, _LEAST_PART)))
    cursors = transfer.zeros(device, (parts, width), kind)
    lengths = Buffer.empty(device, width + 1, kind)
    _count.blocks(parts, 1)(source.columns, cursors)
    _add_parts.over(width + 1)(cursors, lengths)
    starts: Buffer = cumsum(lengths, dtype=kind, device=device)
    _point.over(width)(starts, cursors)
    _scatter.blocks(parts if len(rows) else 0, 1)(source, cursors, rows, values, order)
    return starts

"""Rows of more than `LONGEST_SHORT_ROW` entries, cut into segments so that none stalls a launch.

A warp takes a segment of `SEGMENT` entries: each lane adds every 32nd term, and then the lanes are
added. A row's segments are added in the same way.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from lanework.lang import atomic, warp
from lanework.lang.function import func
from lanework.lang.intrinsics import index, lane, unroll
from lanework.lang.types import WARP, Array, Const, Scalar
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import Kernel, kernel
from lanework.sparse.formats import SEGMENT
from lanework.sparse.formats.survey import check_column
from lanework.sparse.formats.values import Values, Words


class LongRows(NamedTuple):
    """Two tables. A row has its number, its first segment and their count.

    A segment has its row, its start and its length in the format's arrays, and its start in CSR's.
    """

    rows: Array
    segments: Array

    @func
    def enter(self, taken: Array, row: int, start: int, length: int, origin: int) -> None:
        """Add a row to the tables, of which `taken` counts the lines in use."""
        count = -(-length // SEGMENT)
        line, first = self.rows[atomic.add(taken, 0, 1)], atomic.add(taken, 1, count)
        line[0], line[1], line[2] = row, first, count
        for number in range(count):
            segment, before = self.segments[first + number], number * SEGMENT
            segment[0], segment[1] = row, start + before
            segment[2], segment[3] = min(SEGMENT, length - before), origin + before


def by_warps(launched: Kernel[...], table: Buffer) -> Any:
    """Return a launcher with a warp for each line of a table."""
    threads = table.device.tuning.streaming_threads
    return launched.blocks(-(-len(table) * WARP // threads), threads)


@kernel(checked=False)
def copy_segments(
    source: Words, segments: Array, columns: Array, values: Values, counters: Array
) -> None:
    """Check the long rows' entries, and bring them into a format's arrays."""
    if index() // WARP < len(segments):
        segment = segments[index() // WARP]
        row_start = source.row_starts[segment[0]]
        for before in range(0, segment[2], WARP):
            entry, position = segment[3] + before + lane(), segment[1] + before + lane()
            if lane() < segment[2] - before:
                column = int(source.columns[entry])
                previous = int(source.columns[entry - 1]) if entry > row_start else -1
                check_column(source, column, previous, counters)
                columns[position] = source.columns[entry]
                values.stored[position] = values.encode(source.words[entry])


@func
def _add_lanes(total: Scalar) -> Scalar:
    return total.dtype.type(warp.sum(total))


@kernel(checked=False)
def _add_segments(
    segments: Array,
    columns: Array,
    values: Values,
    term: Const[Any],
    x: Any,
    sums: Array,
    batch: Const[int],
) -> None:
    number, kind = index() // WARP, sums.dtype.type
    if number < len(segments):
        row, start, length = segments[number, 0], segments[number, 1], segments[number, 2]
        total = kind(0)
        for first in range(0, length, batch * WARP):
            for before in tuple(first + k * WARP for k in unroll(batch)):
                position = start + before + lane()
                if lane() < length - before:
                    total += term(kind(values.get(position)), columns[position], row, x)
        total = _add_lanes(total)
        if lane() == 0:
            sums[number] = total


@kernel(checked=False)
def _add_rows(rows: Array, sums: Array, y: Array, batch: Const[int]) -> None:
    number = index() // WARP
    if number < len(rows):
        first, count, total = rows[number, 1], rows[number, 2], y.dtype.type(0)
        for done in range(0, count, batch * WARP):
            for before in tuple(done + k * WARP for k in unroll(batch)):
                if lane() < count - before:
                    total += sums[first + before + lane()]
        total = _add_lanes(total)
        if lane() == 0:
            y[rows[number, 0]] = total


def add_long_rows(
    long: LongRows, columns: Buffer, values: Values, term: Any, x: Any, y: Buffer
) -> None:
    """Leave each long row's sum in its place in `y`."""
    sums = Buffer.empty(y.device, len(long.segments), y.dtype)
    batch = y.device.tuning.loads_in_flight
    by_warps(_add_segments, long.segments)(long.segments, columns, values, term, x, sums, batch)
    by_warps(_add_rows, long.rows)(long.rows, sums, y, batch)

"""The layout of ``bdia`` and ``brcv``: bands of neighbouring rows, whose entries lie on lines.

A line has a slot for each row of its band, one column index, and a mask of the slots in use. It is
a column of the band in ``brcv``, and a diagonal in ``bdia``::

    a b . .      slope 0:  0: a .    1: b c    2: . d      (index: slots)
    . c d .      slope 1:  0: a c    1: b d

Each piece of a band's rows (see `order`) has lines of its own, so that all rows finish a piece
together. A task is up to `MOST_PIECES` pieces of one band. A band with more is cut into several
tasks, which come first and leave partial sums; its ordinary task then has no rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from lanework.lang.block import pairwise
from lanework.lang.function import func
from lanework.lang.intrinsics import block_index, block_threads, index, local, thread_index, unroll
from lanework.lang.types import WARP, Array, Const, Scalar
from lanework.primitives import reductions
from lanework.primitives.scans import cumsum
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.device import Device
from lanework.runtime.kernel import Kernel, kernel
from lanework.sparse.compressed import CompressedRows, index_type
from lanework.sparse.formats.order import PIECE, add_pieces, times

MOST_PIECES = 4
TOP, ROWS, PART, PARTS = range(4)
"""A task's first row, its number of rows, its number among its band's tasks, and how many those are."""

_NO_LINE = 1 << 62
_FOLDED_AT_ONCE = 8


class Lines(NamedTuple):
    """Lines lie in chunks of `depth`, and `values` is in the order chunk, row, line.

    `starts` has the first chunk of each task's `pieces`. So many tasks as `partial` leave partial
    sums. An unused slot holds zero, and a line that only fills a chunk repeats the last index.
    """

    tasks: Array
    starts: Array
    columns: Array
    masks: Array
    values: Array
    pieces: int
    partial: int
    height: Const[int]
    depth: Const[int]
    slope: Const[int]

    @func
    def slot(self, chunk: int, row: int, line: int) -> int:
        """Return the position of a value."""
        return (chunk * self.height + row) * self.depth + line

    @func
    def add_task(self, task: int, zeros: Any, add_chunks: Any, *arguments: Any) -> Any:
        """Return a task's sums, given that ``add_chunks(start, stop, *arguments)`` adds a piece.

        Both are tuples like `zeros`. This is the tree of `order`, for at most four pieces.
        """
        first, count = task * self.pieces, len(zeros)
        start, end = int(self.starts[first]), int(self.starts[first + self.pieces])
        waiting, totals, piece = local((2, count), zeros[0].dtype), zeros, 0
        while True:
            stop = int(self.starts[first + piece + 1])
            totals = add_chunks(start, stop, *arguments)
            if piece & 1:
                totals = tuple(waiting[0, k] + totals[k] for k in unroll(count))
            if stop == end:
                break
            for k in unroll(count):
                waiting[piece & 1, k] = totals[k]
            start, piece = stop, piece + 1
        if piece >= 2:
            totals = tuple(waiting[1, k] + totals[k] for k in unroll(count))
        return totals

    @func
    def row_total(self, task: int, row: int, x: Array, kind: Any, batch: int) -> Scalar:
        """Return the sum of one of a task's rows, loading so many chunks at once."""
        return self.add_task(task, (kind(0),), _add_row, self, row, x, kind, batch)[0]

    def refilled(self, source: CompressedRows) -> Lines:
        """Return the same pattern with a matrix's values."""
        values = Buffer.empty(
            source.values.device, len(self.columns) * self.height, source.values.dtype
        )
        filled = self._replace(values=values)
        _move_entries(filled, source, False)
        return filled

    def extract(self, into: CompressedRows) -> None:
        """Write the columns and the values."""
        _move_entries(self, into, True)

    def room_for_partials(self, Y: Buffer) -> Buffer | None:
        """Return `height` rows like those of a result for each task that leaves partial sums."""
        shape = self.partial * self.height, Y.shape[1]
        return Buffer.empty(Y.device, shape, Y.dtype) if self.partial else None

    def fold(self, partials: Buffer | None, Y: Buffer) -> None:
        """Finish the rows whose tasks left partial sums."""
        if self.partial:
            _fold.over((self.partial, self.height * Y.shape[1]))(
                self.tasks, self.height, partials, Y
            )


@func
def _add_row(start: int, stop: int, A: Lines, row: int, x: Array, kind: Any, batch: int) -> Any:
    total, bit = kind(0), np.uint32(1) << np.uint32(row)
    for first in range(start, stop, batch):
        # The loads of a batch go out together, before the first is waited for.
        slots: tuple[Any, ...] = ()
        for ahead in unroll(batch):
            chunk, inside = min(first + ahead, stop - 1), ahead == 0 or first + ahead < stop
            for k in unroll(A.depth):
                line = chunk * A.depth + k
                there = inside & (A.masks[line] & bit != 0)
                column = int(A.columns[line]) + A.slope * row
                slots += ((there, A.values[A.slot(chunk, row, k)], column),)
        for term in tuple(times(s[1], x[s[2]], kind) if s[0] else kind(0) for s in slots):
            total += term
    return (total,)


@func
def _add_parts(number: int, parts: Array) -> Scalar:
    first, zero = number * _FOLDED_AT_ONCE, parts.dtype.type(0)
    sums = tuple(
        parts[first + k] if first + k < len(parts) else zero for k in unroll(_FOLDED_AT_ONCE)
    )
    return pairwise(sums)


@kernel(checked=False)
def _fold(tasks: Array, height: int, partials: Array, Y: Array) -> None:
    task, place = index()
    row, column = divmod(place, Y.shape[1])
    if tasks[task, PART] == 0 and row < tasks[task, ROWS]:
        count = int(tasks[task, PARTS])
        parts = partials[task * height + row : (task + count) * height : height, column]
        total = add_pieces(_add_parts, -(-count // _FOLDED_AT_ONCE), Y.dtype, parts)
        Y[tasks[task, TOP] + row, column] = total


@kernel(checked=False)
def _by_rows(A: Lines, x: Array, y: Array, partials: Array, tasks: int, batch: Const[int]) -> None:
    task, row = divmod(own_number(), A.height)
    if task < tasks:
        top, rows = A.tasks[task, TOP], A.tasks[task, ROWS]
        total = A.row_total(task, row, x, y.dtype.type, batch)
        if partials is not None and task < A.partial:
            partials[own_number(), 0] = total
        elif row < rows:
            y[top + row] = total


def multiply_by_rows(A: Lines, x: Buffer, y: Buffer, tasks: int, batch: int) -> None:
    """Write the totals of the first tasks to `y`, with a thread for each row."""
    if tasks:
        partials, threads = A.room_for_partials(y[:, None]), y.device.tuning.streaming_threads
        _by_rows.blocks(-(-tasks * A.height // threads), threads)(A, x, y, partials, tasks, batch)
        A.fold(partials, y[:, None])


def one_by_one(launched: Kernel[...], count: int, device: Device) -> Any:
    """Return a launcher of at least so many threads, whose work is all branches."""
    threads = 1 if device.tuning.serial_blocks else 2 * WARP
    return launched.blocks(-(-count // threads), threads, device=device)


@func
def own_number() -> int:
    """Return a thread's number in a launch of blocks with one axis."""
    return block_index() * block_threads() + thread_index()


@func
def entries_of(source: CompressedRows, row: int, piece: int) -> tuple[int, int]:
    """Return where a piece of a row starts and stops."""
    start, stop = int(source.row_starts[row]) + piece * PIECE, int(source.row_starts[row + 1])
    return min(start, stop), min(start + PIECE, stop)


@func
def merged(source: CompressedRows, top: int, rows: int, piece: int, slope: int) -> Iterator[Any]:
    """Yield the index and the mask of each line that a piece of some rows needs, in order."""
    cursors, following = local((WARP, 3), np.int64), _NO_LINE
    for row in range(rows):
        entry, stop = entries_of(source, top + row, piece)
        key = int(source.columns[entry]) - slope * row if entry < stop else _NO_LINE
        cursors[row] = entry, stop, key
        following = min(following, key)
    while following != _NO_LINE:
        line, following, mask = following, _NO_LINE, 0
        for row in range(rows):
            entry, stop, key = cursors[row]
            if key == line:
                key = int(source.columns[entry + 1]) - slope * row if entry + 1 < stop else _NO_LINE
                cursors[row, 0], cursors[row, 2] = entry + 1, key
                mask |= 1 << row
            following = min(following, key)
        yield line, mask


@kernel(checked=False)
def _measure_bands(row_starts: Array, tops: Array, height: int, sizes: Array) -> None:
    """Find each band's number of pieces, and that of its tasks with partial sums."""
    top, bottom = _band(row_starts, tops, height, index())
    longest = 0
    for row in range(top, bottom):
        longest = max(longest, int(row_starts[row + 1]) - int(row_starts[row]))
    pieces = -(-longest // PIECE)
    sizes[0, index()] = pieces
    sizes[1, index()] = -(-pieces // MOST_PIECES) if pieces > MOST_PIECES else 0


@func
def _band(row_starts: Array, tops: Array, height: int, band: int) -> tuple[int, int]:
    if tops is None:
        return band * height, min((band + 1) * height, len(row_starts) - 1)
    return int(tops[band]), int(tops[band + 1]) if band + 1 < len(tops) else len(row_starts) - 1


@kernel(checked=False)
def _list_tasks(
    row_starts: Array, tops: Array, height: int, sizes: Array, ends: Array, tasks: Array
) -> None:
    top, bottom = _band(row_starts, tops, height, index())
    parts = int(sizes[1, index()])
    tasks[len(tasks) - len(ends) + index()] = top, 0 if parts else bottom - top, 0, 1
    for part in range(parts):
        tasks[ends[index()] - parts + part] = top, bottom - top, part, parts


@func
def _piece(tasks: Array, pieces: int, number: int) -> tuple[int, int, int]:
    task = tasks[number // pieces]
    return int(task[TOP]), int(task[ROWS]), int(task[PART]) * MOST_PIECES + number % pieces


@kernel(checked=False)
def _count_chunks(
    source: CompressedRows, tasks: Array, pieces: int, depth: int, slope: int, counts: Array
) -> None:
    if own_number() < len(counts):
        count = 0
        if own_number() > 0:
            top, rows, piece = _piece(tasks, pieces, own_number() - 1)
            for _ in merged(source, top, rows, piece, slope):
                count += 1
        counts[own_number()] = -(-count // depth)


@kernel(checked=False)
def _list_lines(source: CompressedRows, A: Lines, depth: int, slope: int) -> None:
    number = own_number()
    if number + 1 < len(A.starts):
        line, last = int(A.starts[number]) * depth, 0
        top, rows, piece = _piece(A.tasks, A.pieces, number)
        for column, mask in merged(source, top, rows, piece, slope):
            A.columns[line], A.masks[line], last = column, np.int64(mask), column
            line += 1
        for spare in range(line, int(A.starts[number + 1]) * depth):
            A.columns[spare], A.masks[spare] = last, 0


@kernel(checked=False)
def _move(A: Lines, matrix: CompressedRows, shape: tuple[int, int, int], out: Const[bool]) -> None:
    """Copy a piece of a row into its slots or, if `out`, from them."""
    height, depth, slope = shape
    number, row = divmod(own_number(), height)
    if number + 1 < len(A.starts):
        top, rows, piece = _piece(A.tasks, A.pieces, number)
        entry = entries_of(matrix, top + row, piece)[0] if row < rows else 0
        for chunk in range(int(A.starts[number]), int(A.starts[number + 1])):
            for k in range(depth):
                line, slot = chunk * depth + k, (chunk * height + row) * depth + k
                there = int(A.masks[line]) >> row & 1
                if not out:
                    A.values[slot] = matrix.values[entry] if there else A.values.dtype.type(0)
                elif there:
                    matrix.columns[entry] = int(A.columns[line]) + slope * row
                    matrix.values[entry] = A.values[slot]
                entry += there


def _shapeless(A: Lines) -> Lines:
    """Drop the constants, so that one compiled kernel converts all shapes."""
    return A._replace(height=0, depth=0, slope=0)


def _move_entries(A: Lines, matrix: CompressedRows, out: bool) -> None:
    launch = one_by_one(_move, (len(A.starts) - 1) * A.height, A.starts.device)
    launch(_shapeless(A), matrix, (A.height, A.depth, A.slope), out)


def pattern_of(source: CompressedRows) -> CompressedRows:
    """Leave out the values, so that a kernel is not compiled again for each of their types."""
    return source._replace(values=None)


def plan_lines(
    source: CompressedRows, height: int, depth: int, slope: int, tops: Buffer | None = None
) -> tuple[Lines, int]:
    """Return a layout that lacks its lines, and how many they will be.

    `tops` has the first row of each band. By default all bands have the full height.
    """
    device = source.row_starts.device
    bands = -(-source.height // height) if tops is None else len(tops)
    sizes = Buffer.empty(device, (2, bands), np.int64)
    _measure_bands.over(bands)(source.row_starts, tops, height, sizes)
    pieces = int(transfer.read(reductions.max(sizes[0], device=device))) if bands else 1
    ends = cumsum(sizes[1], device=device) if pieces > MOST_PIECES else sizes[1]
    partial = int(transfer.read(ends[-1:])[0]) if pieces > MOST_PIECES else 0
    tasks = Buffer.empty(device, (partial + bands, 4), index_type(max(source.shape)))
    _list_tasks.over(bands)(source.row_starts, tops, height, sizes, ends, tasks)
    pieces = min(max(pieces, 1), MOST_PIECES)
    counts = Buffer.empty(device, len(tasks) * pieces + 1, index_type(source.entries))
    launch = one_by_one(_count_chunks, len(counts), device)
    launch(pattern_of(source), tasks, pieces, depth, slope, counts)
    starts = cumsum(counts, dtype=counts.dtype, device=device)
    plan = Lines(tasks, starts, None, None, None, pieces, partial, height, depth, slope)
    return plan, int(transfer.read(starts[-1:])[0]) * depth


def build_lines(source: CompressedRows, plan: Lines, lines: int) -> Lines:
    """Convert a matrix as planned."""
    device = source.row_starts.device
    columns = Buffer.empty(device, lines, index_type(source.width))
    masks = Buffer.empty(device, lines, np.uint8 if plan.height <= 8 else np.uint32)
    pattern = plan._replace(columns=columns, masks=masks)
    launch = one_by_one(_list_lines, len(plan.starts) - 1, device)
    launch(pattern_of(source), _shapeless(pattern), plan.depth, plan.slope)
    return pattern.refilled(source)

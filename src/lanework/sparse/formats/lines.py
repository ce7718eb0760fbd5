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
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lanework.lang import atomic, warp
from lanework.lang.block import pairwise
from lanework.lang.function import func
from lanework.lang.intrinsics import (
    block_index,
    block_threads,
    index,
    lane,
    local,
    thread_index,
    trailing_zeros,
    unroll,
)
from lanework.lang.types import WARP, Array, Const, Scalar
from lanework.primitives.grids import next_power_of_two
from lanework.primitives.scans import cumsum
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.device import Device
from lanework.runtime.kernel import Kernel, kernel
from lanework.sparse.compressed import CompressedRows, index_type
from lanework.sparse.formats.order import PIECE, add_pieces, times
from lanework.sparse.formats.stages import Stage

if TYPE_CHECKING:
    from lanework.sparse.model.statistics import Statistics

MOST_PIECES = 4
TOP, ROWS, PART, PARTS = range(4)
"""A task's first row, its number of rows, its number among its band's tasks, and their count."""

_NO_LINE = 1 << 62
_WINDOW = 64
_SORTED_TOGETHER = 512
_LONG = 64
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
    def add_task(
        self, task: int, in_step: bool, zeros: Any, add_chunks: Any, *arguments: Any
    ) -> Any:
        """Return a task's sums, given that ``add_chunks(start, stop, *arguments)`` adds a piece.

        Both are tuples like `zeros`. This is the tree of `order`, for at most four pieces. If
        `in_step`, empty pieces are not skipped, so that all threads make the same calls.
        """
        first, count = task * self.pieces, len(zeros)
        start, end = int(self.starts[first]), int(self.starts[first + self.pieces])
        waiting, totals, piece = local((2, count), zeros[0].dtype), zeros, 0
        while True:
            stop = int(self.starts[first + piece + 1])
            totals = add_chunks(start, stop, *arguments)
            if piece & 1:
                totals = tuple(waiting[0, k] + totals[k] for k in unroll(count))
            if piece + 1 == self.pieces if in_step else stop == end:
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
        return self.add_task(task, False, (kind(0),), _add_row, self, row, x, kind, batch)[0]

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


def one_by_one(launched: Kernel[...], count: int, device: Device) -> Any:
    """Return a launcher of at least so many threads, whose work is all branches."""
    threads = 1 if device.tuning.serial_blocks else 2 * WARP
    return launched.blocks(-(-count // threads), threads, device=device)


@func
def own_number() -> int:
    """Return a thread's number in a launch of blocks with one axis."""
    number: int = block_index() * block_threads() + thread_index()
    return number


@func
def entries_of(source: CompressedRows, row: int, piece: int) -> tuple[int, int]:
    """Return where a piece of a row starts and stops."""
    start, stop = int(source.row_starts[row]) + piece * PIECE, int(source.row_starts[row + 1])
    return min(start, stop), min(start + PIECE, stop)


@func
def merged(source: CompressedRows, top: int, rows: int, piece: int, slope: int) -> Iterator[Any]:
    """Yield the index and the mask of each line that a piece of some rows needs, in order.

    Each round finds the lines in a window that begins at the least index left.
    """
    if rows == 1:
        start, stop = entries_of(source, top, piece)
        for entry in range(start, stop):
            yield int(source.columns[entry]), np.uint32(1)
        return
    cursors, masks = local((WARP, 2), np.int64), local(_WINDOW, np.uint32)
    following = _NO_LINE
    for row in range(rows):
        entry, stop = entries_of(source, top + row, piece)
        cursors[row] = entry, stop
        if entry < stop:
            following = min(following, int(source.columns[entry]) - slope * row)
    while following != _NO_LINE:
        first, following, used = following, _NO_LINE, np.uint64(0)
        for row in range(rows):
            (entry, stop), shift = cursors[row], first + slope * row
            while entry < stop:
                place = int(source.columns[entry]) - shift
                if place >= _WINDOW:
                    following = min(following, first + place)
                    break
                bit = np.uint64(1) << np.uint64(place)
                masks[place] = (masks[place] if used & bit else 0) | np.uint32(1) << np.uint32(row)
                used, entry = used | bit, entry + 1
            cursors[row, 0] = entry
        while used:
            place = trailing_zeros(used)
            yield first + place, masks[place]
            used &= used - 1


@kernel(checked=False)
def _measure_bands(row_starts: Array, tops: Array, height: int, sizes: Array, most: Array) -> None:
    """Find each band's number of tasks with partial sums, its length, and whether that is long.

    Find the `most` pieces too.
    """
    top, bottom = _band(row_starts, tops, height, index())
    longest = 0
    for row in range(top, bottom):
        longest = max(longest, int(row_starts[row + 1]) - int(row_starts[row]))
    pieces = -(-longest // PIECE)
    if pieces > 1 and min(pieces, MOST_PIECES + 1) > atomic.load(most, 0):
        atomic.max(most, 0, np.int32(min(pieces, MOST_PIECES + 1)))
    cut = pieces > MOST_PIECES
    sizes[0, index()] = -(-pieces // MOST_PIECES) if cut else 0
    sizes[1, index()] = 0 if cut else longest
    sizes[2, index()] = not cut and longest > _LONG


@func
def _band(row_starts: Array, tops: Array, height: int, band: int) -> tuple[int, int]:
    if tops is None:
        return band * height, min((band + 1) * height, len(row_starts) - 1)
    return int(tops[band]), int(tops[band + 1]) if band + 1 < len(tops) else len(row_starts) - 1


@kernel(checked=False)
def _queue_up(lengths: Array, longs: Array, queue: Array) -> None:
    """List the long bands and then the others, each with its length. `longs` counts the former."""
    band, length = index(), lengths[index()]
    queue[longs[band] - 1 if length > _LONG else longs[-1] + band - longs[band]] = band, length


@kernel(checked=False)
def _list_tasks(
    row_starts: Array,
    tops: Array,
    height: int,
    parted: Array,
    ends: Array,
    queue: Array,
    tasks: Array,
) -> None:
    """Write each band's tasks. With a `queue`, each stretch of that is sorted by falling length."""
    band = place = index()
    if queue is not None:
        first = index() & -_SORTED_TOGETHER
        band, length, place = int(queue[index(), 0]), queue[index(), 1], first
        for other in range(first, min(first + _SORTED_TOGETHER, len(queue))):
            place += int(queue[other, 1] + int(other < index()) > length)
    top, bottom = _band(row_starts, tops, height, band)
    parts = int(parted[band])
    tasks[len(tasks) - len(ends) + place] = top, 0 if parts else bottom - top, 0, 1
    for part in range(parts):
        tasks[ends[band] - parts + part] = top, bottom - top, part, parts


@func
def _piece(tasks: Array, pieces: int, number: int) -> tuple[int, int, int]:
    task = tasks[number // pieces]
    return int(task[TOP]), int(task[ROWS]), int(task[PART]) * MOST_PIECES + number % pieces


@func
def _merged_by_team(
    source: CompressedRows, top: int, rows: int, piece: int, slope: int, team: int
) -> Iterator[Any]:
    """Yield as `merged` does, with a lane for each row. Whole warps must call this."""
    row, kind = lane() & team - 1, source.columns.dtype.type
    entry, stop = entries_of(source, top + row, piece) if row < rows else (0, 0)
    nothing, shift = kind(np.iinfo(kind).max), kind(slope * row)
    while warp.any(entry < stop):
        least = key = source.columns[entry] - shift if entry < stop else nothing
        for distance in unroll(5):
            least = min(least, warp.shuffle(least, lane() ^ 1 << distance & team - 1))
        there = entry < stop and key == least
        mask = int(warp.ballot(there)) >> lane() - row & (1 << team) - 1
        entry += int(there)
        if mask and row == 0:
            yield int(least), np.uint32(mask)


@func
def _own_lines(source: CompressedRows, A: Lines, slope: int, team: int) -> Iterator[Any]:
    """Yield the lines of the piece that `_own_piece` names to the thread that it names."""
    number = _own_piece(team)[0]
    inside = number + 1 < len(A.starts)
    top, rows, piece = _piece(A.tasks, A.pieces, number) if inside else (0, 0, 0)
    if team is None:
        for line in merged(source, top, rows, piece, slope):
            yield line
    else:
        for line in _merged_by_team(source, top, rows, piece, slope, team):
            yield line


@func
def _own_piece(team: int) -> tuple[int, bool]:
    """Return the number of a thread's piece, and whether it is the first thread of that piece."""
    if team is None:
        return own_number(), True
    return own_number() >> trailing_zeros(np.uint32(team)), own_number() & team - 1 == 0


@kernel(checked=False)
def _count_chunks(source: CompressedRows, A: Lines, depth: int, slope: int, team: int) -> None:
    """Write to `starts` the length of the piece before each."""
    (number, leads), count = _own_piece(team), 0
    for _ in _own_lines(source, A, slope, team):
        count += 1
    if leads and number < len(A.starts):
        A.starts[number + 1 if number + 1 < len(A.starts) else 0] = -(-count // depth)


@kernel(checked=False)
def _list_lines(source: CompressedRows, A: Lines, depth: int, slope: int, team: int) -> None:
    number, leads = _own_piece(team)
    line, last = int(A.starts[min(number, len(A.starts) - 1)]) * depth, 0
    for column, mask in _own_lines(source, A, slope, team):
        A.columns[line], A.masks[line], last = column, mask, column
        line += 1
    if leads and number + 1 < len(A.starts):
        for spare in range(line, int(A.starts[number + 1]) * depth):
            A.columns[spare], A.masks[spare] = last, 0


def _merge(merging: Kernel[...], source: CompressedRows, A: Lines) -> None:
    """Launch a kernel that goes through each piece's lines."""
    device = A.starts.device
    team = None if device.tuning.serial_blocks or A.height == 1 else next_power_of_two(A.height)
    launch = one_by_one(merging, len(A.starts) * (team or 1), device)
    launch(pattern_of(source), _shapeless(A), A.depth, A.slope, team)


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
    sizes, most = Buffer.empty(device, (3, bands), np.int64), transfer.zeros(device, 1, np.int32)
    _measure_bands.over(bands)(source.row_starts, tops, height, sizes, most)
    pieces = int(transfer.read(most)[0])
    ends = cumsum(sizes[0], device=device) if pieces > MOST_PIECES else sizes[0]
    partial = int(transfer.read(ends[-1:])[0]) if pieces > MOST_PIECES else 0
    tasks = Buffer.empty(device, (partial + bands, 4), index_type(max(source.shape)))
    queue = None
    if height <= 2 and not device.tuning.serial_blocks:
        # Low bands share a GPU's block, which is as slow as the longest of them. Long ones come
        # first, so that none is left running alone at the end of a launch.
        queue = Buffer.empty(device, (bands, 2), tasks.dtype)
        _queue_up.over(bands)(sizes[1], cumsum(sizes[2], device=device), queue)
    _list_tasks.over(bands)(source.row_starts, tops, height, sizes[0], ends, queue, tasks)
    pieces = min(max(pieces, 1), MOST_PIECES)
    counts = Buffer.empty(device, len(tasks) * pieces + 1, index_type(source.entries))
    plan = Lines(tasks, counts, None, None, None, pieces, partial, height, depth, slope)
    _merge(_count_chunks, source, plan)
    starts = cumsum(counts, dtype=counts.dtype, device=device)
    return plan._replace(starts=starts), int(transfer.read(starts[-1:])[0]) * depth


def build_lines(source: CompressedRows, plan: Lines, lines: int) -> Lines:
    """Convert a matrix as planned."""
    device = source.row_starts.device
    columns = Buffer.empty(device, lines, index_type(source.width))
    masks = Buffer.empty(device, lines, np.uint8 if plan.height <= 8 else np.uint32)
    pattern = plan._replace(columns=columns, masks=masks)
    _merge(_list_lines, source, pattern)
    return pattern.refilled(source)


def fold_stages(A: Statistics, height: int) -> list[Stage]:
    """Return the launch, if any, that finishes the rows whose tasks leave partial sums."""
    longest, task = A.lengths.longest, MOST_PIECES * PIECE
    sums = A.long_entries / task * height
    return [Stage("fold", sums * A.element_bytes, sums, chain=longest / task)] * (longest > task)

"""Bands of rows times a dense matrix, with a tile of the result in each thread's registers.

An element of ``X`` is loaded once for all the rows of a band, and a value once for all the thread's
columns. The masks are not read: an unused slot holds zero, and adding a zero changes no bit. Only
an infinity or a NaN in ``X`` spoils that, by making the sum NaN, so a sum that comes out as NaN is
worked out again with the masks.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from lanework.lang import block
from lanework.lang.function import func
from lanework.lang.intrinsics import (
    barrier,
    block_index,
    evict_first,
    prefetch,
    shared,
    thread_index,
    unroll,
)
from lanework.lang.types import WARP, Array, Const, Scalar
from lanework.runtime.buffer import Buffer
from lanework.runtime.device import Device
from lanework.runtime.kernel import kernel
from lanework.sparse.formats.lines import ROWS, TOP, Lines
from lanework.sparse.formats.order import times

_PACKET_BYTES = 16
_CPU_LINE_BYTES = 64
_COPIED_AT_ONCE = 4
_LINES_AHEAD = 16


class Tile(NamedTuple):
    """How a block multiplies: it has `teams` of `lanes` threads, and each team has a task.

    A thread takes `rows` rows at a time, and `packs` runs of `together` neighbouring columns. It
    goes through its lines by the function `add`, which takes `batch` chunks at once.
    """

    add: Const[Any]
    teams: Const[int]
    lanes: Const[int]
    rows: Const[int]
    packs: Const[int] = 1
    together: Const[int] = 1
    batch: Const[int] = 1
    fetch: Const[int] = 0

    @property
    def own(self) -> int:
        """A thread's number of columns."""
        return self.packs * self.together

    @property
    def width(self) -> int:
        """A team's number of columns."""
        return self.lanes * self.own

    @func
    def place(self) -> tuple[int, int]:
        """Return the thread's team, and its lane in that."""
        thread = thread_index()[1]
        return divmod(thread, self.lanes) if self.teams > 1 else (0, thread)

    @func
    def column(self, k: int) -> int:
        """Return where a thread's column `k` is in the tile."""
        pack, within = divmod(k, self.together)
        return (pack * self.lanes + self.place()[1]) * self.together + within


class _Work(NamedTuple):
    """A team's share: the columns of `X` from `left` on, and a band's rows from `row` on."""

    tile: Tile
    X: Array
    left: int
    row: int
    zeros: Any

    @func
    def elements(self, A: Lines, line: int) -> tuple[Scalar, ...]:
        """Return the thread's part of the row of `X` that a line multiplies."""
        row = self.X[A.columns[line]]
        return tuple(row[self.left + self.tile.column(k)] for k in unroll(self.tile.own))

    @func
    def chunk(self, A: Lines, chunk: int) -> Any:
        """Return the elements for each line of a chunk."""
        return tuple(self.elements(A, chunk * A.depth + line) for line in unroll(A.depth))

    @func
    def add(self, totals: Any, A: Lines, chunk: int, line: int, elements: Any) -> Any:
        """Return the totals with one line's terms added."""
        own, kind = self.tile.own, totals[0].dtype.type
        values = tuple(A.values[A.slot(chunk, self.row + r, line)] for r in unroll(self.tile.rows))
        return tuple(
            total + times(values[k // own], elements[k % own], kind)
            for k, total in enumerate(totals)
        )

    @func
    def add_chunk(self, totals: Any, A: Lines, chunk: int, elements: Any) -> Any:
        """Return the totals with a chunk's terms added."""
        for line in unroll(A.depth):
            totals = self.add(totals, A, chunk, line, elements[line])
        return totals

    @func
    def fetch(self, array: Array, row: int, line_bytes: int) -> None:
        """Ask for the team's part of a row."""
        for k in unroll(0, self.tile.width, line_bytes // array.dtype.itemsize):
            prefetch(array, (row, self.left + k))


@func
def _line_by_line(start: int, stop: int, A: Lines, work: _Work) -> Any:
    """Keep few values in a CPU's registers, and ask for the rows that the next band will need."""
    totals, ahead = work.zeros, max((stop - start) * A.depth if A.height > 1 else 0, _LINES_AHEAD)
    for chunk in range(start, stop):
        later = min(chunk * A.depth + ahead, len(A.columns) - A.depth)
        for k in unroll(A.depth):
            if work.tile.fetch:
                work.fetch(work.X, A.columns[later + k], _CPU_LINE_BYTES)
            totals = work.add(totals, A, chunk, k, work.elements(A, chunk * A.depth + k))
    return totals


@func
def _in_batches(start: int, stop: int, A: Lines, work: _Work) -> Any:
    """Have many loads in flight, as scattered rows of `X` need."""
    totals, batch = work.zeros, work.tile.batch
    while start + batch <= stop:
        loaded = tuple(work.chunk(A, start + k) for k in unroll(batch))
        for k in unroll(batch):
            totals = work.add_chunk(totals, A, start + k, loaded[k])
        start += batch
    if batch > 1:
        for chunk in range(start, stop):
            totals = work.add_chunk(totals, A, chunk, work.chunk(A, chunk))
    return totals


@func
def _copy(source: Array, first: int, count: int, target: Array, tile: Tile, size: int) -> None:
    """Copy so many packets of some elements each, from packet `first` on, with a team's lanes."""
    for before in range(tile.place()[1], count, _COPIED_AT_ONCE * tile.lanes):
        places = tuple(min(before + k * tile.lanes, count - 1) for k in unroll(_COPIED_AT_ONCE))
        packets = tuple(tuple(source[(first + p) * size + k] for k in unroll(size)) for p in places)
        for n, packet in enumerate(packets):
            if before + n * tile.lanes < count:
                for k in unroll(size):
                    target[(before + n * tile.lanes) * size + k] = packet[k]


@func
def _through_shared_memory(start: int, stop: int, A: Lines, work: _Work) -> Any:
    """Copy a batch of chunks to shared memory at a time. The whole block must call this."""
    tile, totals, slots = work.tile, work.zeros, A.height * A.depth
    team, lane = tile.place()
    size = min(_PACKET_BYTES // A.values.dtype.itemsize, A.depth)
    # The padding puts the teams of a warp in different banks.
    values = shared((tile.teams, tile.batch * slots + size), A.values.dtype)[team]
    columns = shared((tile.teams, (tile.batch | 1) * A.depth), A.columns.dtype)[team]
    staged = A._replace(columns=columns, values=values)
    step = 128 // A.values.dtype.itemsize
    if tile.fetch & 1:
        for k in unroll(0, 2 * tile.batch * slots, tile.lanes * step):
            prefetch(A.values, min(start * slots + k + lane * step, stop * slots - 1))
    first = start
    while block.any(start < stop):
        count = min(stop - start, tile.batch)
        column = A.columns[start * A.depth + lane] if lane < count * A.depth else 0
        if tile.fetch & 2 and start == first:
            work.fetch(work.X, column, 128)
        barrier()
        _copy(A.values, start * (slots // size), count * (slots // size), values, tile, size)
        if lane < count * A.depth:
            columns[lane] = column
        for line in range(lane + tile.lanes, count * A.depth, tile.lanes):
            columns[line] = A.columns[start * A.depth + line]
        barrier()
        if tile.fetch & 16 and start + 2 * tile.batch < stop:
            for k in unroll(0, tile.batch * slots, tile.lanes * step):
                prefetch(A.values, (start + 2 * tile.batch) * slots + k + lane * step)
        for chunk in range(count):
            totals = work.add_chunk(totals, staged, chunk, work.chunk(staged, chunk))
        start += count
    return totals


@func
def _finish(A: Lines, task: int, work: _Work, totals: Any, out: Array, rows: int, new: int) -> None:
    """Write so many rows of a tile from the column `new` on, before which another tile has been."""
    tile, left = work.tile, work.left
    for row in unroll(tile.rows):
        for pack in unroll(0, tile.own, tile.together):
            if row < rows and left + tile.column(pack) >= new:
                for k in unroll(pack, pack + tile.together):
                    out[row, left + tile.column(k)] = totals[row * tile.own + k]
    if out.dtype.kind in "fc" and _is_nan(block.pairwise(totals)):
        for place in range(min(rows, tile.rows) * tile.own):
            row, column = place // tile.own, left + tile.column(place % tile.own)
            if column >= new and _is_nan(out[row, column]):
                x = work.X[:, column]
                out[row, column] = A.row_total(task, work.row + row, x, out.dtype.type, 1)


@func
def _is_nan(value: Scalar) -> Scalar:
    return value != value  # noqa: PLR0124


@kernel(checked=False)
def _multiply(A: Lines, X: Array, Y: Array, partials: Array, tile: Tile, across: int) -> None:
    """So many tiles `across` are in neighbouring blocks, or for a CPU, all in one."""
    sweep, number = block_index()
    if tile.fetch & 4:
        evict_first(Y)
    if tile.fetch & 8:
        evict_first(A.values)
        evict_first(A.columns)
    if tile.teams == 1:
        task, first, last = number, 0, X.shape[1]
    else:
        group, beside = divmod(np.uint32(number), np.uint32(across))
        task = int(group) * tile.teams + tile.place()[0]
        first = (sweep * across + int(beside)) * tile.width
        last = min(first + 1, X.shape[1])
    if task >= len(A.tasks):
        return
    top, rows = int(A.tasks[task, TOP]), int(A.tasks[task, ROWS])
    out, in_step = Y, tile.add is _through_shared_memory
    if partials is not None and task < A.partial:
        out, top = partials, task * A.height
    zeros = tuple(Y.dtype.type(0) for _ in unroll(tile.rows * tile.own))
    for corner in range(first, last, tile.width):
        for row in range(0, A.height, tile.rows) if tile.rows < A.height else (0,):
            # The last tile is moved back to where it fits.
            work = _Work(tile, X, min(corner, X.shape[1] - tile.width), row, zeros)
            if tile.teams == 1 and tile.fetch & 2:
                for below in unroll(A.height, A.height + tile.rows):
                    work.fetch(Y, top + row + below, _CPU_LINE_BYTES)
            totals = A.add_task(task, in_step, zeros, tile.add, A, work)
            _finish(A, task, work, totals, out[top + row :], rows - row, corner)


def _choose_tile(A: Lines, device: Device, columns: int, dtype: np.dtype[Any]) -> Tile:
    tuning, most = device.tuning, 1 << columns.bit_length() - 1
    if tuning.serial_blocks:
        if columns == 1:
            return Tile(_line_by_line, 1, 1, A.height)
        rows = A.height // 2 if A.height > 4 else A.height
        vectors = 1 << (12 // rows).bit_length() - 1
        lanes = min(most, WARP, max(1, vectors * tuning.vector_bytes // dtype.itemsize))
        return Tile(_line_by_line, 1, lanes, rows, fetch=3)
    together = math.gcd(columns, min(tuning.neighbours(dtype), 4))
    threads = min(128, tuning.streaming_threads)
    if A.height > 2 and most >= 8 * together:
        packs = min(2, most // together // 8)
        room = min(1 << 14, device.limits.shared_bytes // 2)
        batch = max(1, min(10, room // (8 * A.height * A.depth * A.values.dtype.itemsize)))
        return Tile(_through_shared_memory, 8, 8, A.height, packs, together, batch, 19)
    lanes = min(most // together, 16)
    return Tile(
        _in_batches, threads // lanes, lanes, A.height, 1, together, 2 if A.height == 1 else 1
    )


def launch_tiles(A: Lines, X: Buffer, Y: Buffer, tile: Tile, across: int) -> None:
    partials = A.room_for_partials(Y)
    sweeps = 1 if tile.teams == 1 else -(-Y.shape[1] // (tile.width * across))
    grid = sweeps, -(-len(A.tasks) // tile.teams) * across
    _multiply.blocks(grid, (1, tile.teams * tile.lanes))(A, X, Y, partials, tile, across)
    A.fold(partials, Y)


def multiply_by_tiles(A: Lines, X: Buffer, Y: Buffer) -> None:
    """Write ``A @ X`` to `Y`, which has at least one column."""
    tile = _choose_tile(A, Y.device, Y.shape[1], Y.dtype)
    launch_tiles(
        A, X, Y, tile, 1 if tile.teams == 1 or A.height == 1 else -(-Y.shape[1] // tile.width)
    )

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
_CPU_LINE_BYTES, _GPU_LINE_BYTES = 64, 128
_COPIED_AT_ONCE = 4
_LINES_AHEAD = 16
# AVX2's registers hold so many sums beside the factors.
_VECTORS = 12
# A team's lanes and packs on a GPU. Narrower ones than these serve only as few columns.
_SHAPES = ((16, 2), (8, 2), (8, 1))
_NARROW_SHAPES = ((4, 1), (2, 1), (1, 1))
# Small blocks wait less at their barriers. Ten chunks are a whole band of 33 diagonals.
_STAGED_THREADS, _DIRECT_THREADS = 64, 128
_STAGED_CHUNKS, _STAGED_BYTES = 10, 1 << 14


class Tile(NamedTuple):
    """How a block multiplies: it has `teams` of `lanes` threads, and each team has a task.

    A thread takes `rows` rows at a time, and `packs` runs of `together` neighbouring columns. It
    goes through its lines by the function `add`.
    """

    add: Const[Any]
    teams: Const[int]
    lanes: Const[int]
    rows: Const[int]
    packs: Const[int] = 1
    together: Const[int] = 1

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
        return int((pack * self.lanes + self.place()[1]) * self.together + within)


class _Work(NamedTuple):
    """A team's share: the columns of `X` from `left` on, and a band's rows from `row` on."""

    tile: Tile
    X: Array
    left: int
    row: int
    zeros: Any

    @func
    def factors(self, A: Lines, chunk: int, line: int, column: int) -> Any:
        """Return a line's values, and the thread's part of the row of `X` that they multiply."""
        tile, row = self.tile, self.X[column]
        elements = tuple(row[self.left + tile.column(k)] for k in unroll(tile.own))
        values = tuple(A.values[A.slot(chunk, self.row + r, line)] for r in unroll(tile.rows))
        return values, elements

    @func
    def add(self, totals: Any, *lines: Any) -> Any:
        """Return the totals with the terms of some lines' `factors` added."""
        own, kind = self.tile.own, totals[0].dtype.type
        for values, elements in lines:
            totals = tuple(
                total + times(values[k // own], elements[k % own], kind)
                for k, total in enumerate(totals)
            )
        return totals

    @func
    def chunk_factors(self, A: Lines, chunk: int, columns: Any) -> Any:
        """Return the `factors` of each of a chunk's lines."""
        return tuple(self.factors(A, chunk, k, columns[k]) for k in unroll(A.depth))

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
            if work.tile.lanes > 1:
                work.fetch(work.X, A.columns[later + k], _CPU_LINE_BYTES)
            totals = work.add(totals, work.factors(A, chunk, k, A.columns[chunk * A.depth + k]))
    return totals


@func
def _columns(A: Lines, chunk: int) -> tuple[Scalar, ...]:
    return tuple(A.columns[chunk * A.depth + k] for k in unroll(A.depth))


@func
def _chunk_by_chunk(start: int, stop: int, A: Lines, work: _Work) -> Any:
    """Wait once for each chunk: a round asks for its factors, and for the next one's columns.

    They are used only in the next round. Within one, CUDA's assembler would save registers by
    loading a row of `X` only when it has used the one before.
    """
    totals = work.zeros
    if start < stop:
        factors = work.chunk_factors(A, start, _columns(A, start))
        columns = _columns(A, min(start + 1, stop - 1))
        for chunk in range(start + 1, stop):
            totals = work.add(totals, *factors)
            factors = work.chunk_factors(A, chunk, columns)
            columns = _columns(A, min(chunk + 1, stop - 1))
        totals = work.add(totals, *factors)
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
    """Copy a batch of chunks to shared memory at a time. The whole block must call this.

    Its large tiles leave a GPU too few warps to hide the wait for memory, hence the prefetches.
    """
    tile, totals, slots = work.tile, work.zeros, A.height * A.depth
    (team, lane), itemsize = tile.place(), A.values.dtype.itemsize
    size, step = min(_PACKET_BYTES // itemsize, A.depth), _GPU_LINE_BYTES // itemsize
    batch = min(_STAGED_CHUNKS, _STAGED_BYTES // (tile.teams * slots * itemsize))
    # The padding puts the teams of a warp in different banks.
    values = shared((tile.teams, batch * slots + size), A.values.dtype)[team]
    columns = shared((tile.teams, (batch | 1) * A.depth), A.columns.dtype)[team]
    staged, first = A._replace(columns=columns, values=values), start
    for k in unroll(0, 2 * batch * slots, tile.lanes * step):
        prefetch(A.values, min(start * slots + k + lane * step, stop * slots - 1))
    while block.any(start < stop):
        count = min(stop - start, batch)
        column = A.columns[start * A.depth + lane] if lane < count * A.depth else 0
        # In a banded matrix, a band's later lines are the first ones of the bands below it.
        if start == first:
            work.fetch(work.X, column, _GPU_LINE_BYTES)
        barrier()
        _copy(A.values, start * (slots // size), count * (slots // size), values, tile, size)
        if lane < count * A.depth:
            columns[lane] = column
        for line in range(lane + tile.lanes, count * A.depth, tile.lanes):
            columns[line] = A.columns[start * A.depth + line]
        barrier()
        for chunk in range(count):
            totals = work.add(totals, *work.chunk_factors(staged, chunk, _columns(staged, chunk)))
        start += count
    return totals


@func
def _write(work: _Work, totals: Any, out: Array, rows: int, new: int) -> None:
    """Write so many rows of a tile from the column `new` on, before which another tile has been."""
    tile, left = work.tile, work.left
    for row in unroll(tile.rows):
        for pack in unroll(0, tile.own, tile.together):
            if row < rows and left + tile.column(pack) >= new:
                for k in unroll(pack, pack + tile.together):
                    out[row, left + tile.column(k)] = totals[row * tile.own + k]


@func
def _mend(A: Lines, task: int, work: _Work, out: Array, rows: int, new: int) -> None:
    """Work out again what `_write` left as NaN."""
    tile = work.tile
    for place in range(min(rows, tile.rows) * tile.own):
        row, column = place // tile.own, work.left + tile.column(place % tile.own)
        if column >= new and _is_nan(out[row, column]):
            x = work.X[:, column]
            out[row, column] = A.row_total(task, work.row + row, x, out.dtype.type, 1)


@func
def _is_nan(value: Scalar) -> Scalar:
    return value != value


@kernel(checked=False)
def _multiply(A: Lines, X: Array, Y: Array, partials: Array, tile: Tile, across: int) -> None:
    """So many tiles `across` are in neighbouring blocks, or for a CPU, all in one."""
    sweep, number = block_index()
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
            if tile.teams == 1 and tile.lanes > 1:
                for below in unroll(A.height, A.height + tile.rows):
                    work.fetch(Y, top + row + below, _CPU_LINE_BYTES)
            totals = A.add_task(task, in_step, zeros, tile.add, A, work)
            # Only stores to one known array are made 16 bytes at a time.
            if partials is not None and task < A.partial:
                _write(work, totals, partials[top + row :], rows - row, corner)
            else:
                _write(work, totals, Y[top + row :], rows - row, corner)
            if Y.dtype.kind in "fc" and _is_nan(block.pairwise(totals)):
                _mend(A, task, work, out[top + row :], rows - row, corner)


def _best_shape(shapes: tuple[tuple[int, int], ...], runs: int) -> tuple[int, int]:
    """Return the lanes and packs that cover so many runs of columns with the least work."""
    fitting = [shape for shape in shapes if math.prod(shape) <= runs]
    # A tile's own cost is about that of four runs.
    return min(fitting, key=lambda shape: -(-runs // math.prod(shape)) * (math.prod(shape) + 4))


def _choose_tile(A: Lines, device: Device, columns: int, dtype: np.dtype[Any]) -> Tile:
    tuning = device.tuning
    if tuning.serial_blocks:
        rows = A.height // 2 if A.height > 4 and columns > 1 else A.height
        lanes = min(columns, WARP, _VECTORS // rows * tuning.vector_bytes // dtype.itemsize)
        return Tile(_line_by_line, 1, 1 << lanes.bit_length() - 1, rows)
    together = math.gcd(columns, min(tuning.neighbours(dtype), 4))
    runs = columns // together
    wide = runs >= math.prod(_SHAPES[-1])
    if A.height > 2 and wide:
        add, threads = _through_shared_memory, _STAGED_THREADS
    else:
        add, threads = _chunk_by_chunk, _DIRECT_THREADS
    lanes, packs = _best_shape(_SHAPES if wide else _NARROW_SHAPES, runs)
    teams = min(threads, tuning.streaming_threads) // lanes
    return Tile(add, teams, lanes, A.height, packs, together)


def multiply_by_tiles(A: Lines, X: Buffer, Y: Buffer) -> None:
    """Write ``A @ X`` to `Y`, which has at least one column."""
    tile, partials = _choose_tile(A, Y.device, Y.shape[1], Y.dtype), A.room_for_partials(Y)
    tiles = 1 if tile.teams == 1 else -(-Y.shape[1] // tile.width)
    # Single rows read `X` at random, so it is better to keep a strip of it in the cache than them.
    across = tiles if A.height > 1 else 1
    grid = tiles // across, -(-len(A.tasks) // tile.teams) * across
    _multiply.blocks(grid, (1, tile.teams * tile.lanes))(A, X, Y, partials, tile, across)
    A.fold(partials, Y)

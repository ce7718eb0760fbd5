"""Bands of rows times a dense matrix, with a tile of the result in each thread's registers."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from lanework.lang.block import pairwise
from lanework.lang.function import func
from lanework.lang.intrinsics import block_index, block_threads, prefetch, thread_index, unroll
from lanework.lang.types import Array, Const, Scalar
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.formats.lines import ROWS, TOP, Lines
from lanework.sparse.formats.order import times


class Tile(NamedTuple):
    lanes: Const[int]
    packs: Const[int]
    together: Const[int]
    teams: Const[int]
    batch: Const[int] = 1
    ahead: Const[int] = 0
    fetch: Const[int] = 0

    @property
    def width(self) -> int:
        return self.lanes * self.packs * self.together

    @func
    def column(self, k: int) -> int:
        return k // self.together * self.lanes * self.together + k % self.together


@func
def _indices(A: Lines, chunk: int) -> tuple[Scalar, ...]:
    return tuple(A.columns[chunk * A.depth + k] for k in unroll(A.depth))


@func
def _elements(indices: Any, X: Array, left: int, tile: Tile) -> Any:
    own = tile.packs * tile.together
    return tuple(tuple(X[i, left + tile.column(k)] for k in unroll(own)) for i in indices)


@func
def _add_chunk(totals: Any, A: Lines, chunk: int, elements: Any) -> Any:
    own, kind = len(elements[0]), totals[0].dtype.type
    added: tuple[Scalar, ...] = ()
    for row in unroll(A.height):
        sums = totals[row * own : (row + 1) * own]
        values = tuple(A.values[A.slot(chunk, row, line)] for line in unroll(A.depth))
        for line in unroll(A.depth):
            sums = tuple(
                sums[k] + times(values[line], elements[line][k], kind) for k in unroll(own)
            )
        added += sums
    return added


@func
def _add_chunks(
    start: int, stop: int, A: Lines, X: Array, left: int, tile: Tile, zeros: Any
) -> Any:
    totals, own, kind = zeros, tile.packs * tile.together, X.dtype.type
    if tile.ahead == -1:
        for chunk in range(start, stop):
            for line in unroll(A.depth):
                column = A.columns[chunk * A.depth + line]
                if tile.fetch:
                    later = A.columns[min(chunk * A.depth + line + tile.fetch, len(A.columns) - 1)]
                    for k in unroll(0, own, 2):
                        prefetch(X, (later, left - thread_index()[1] + tile.column(k)))
                elements = tuple(X[column, left + tile.column(k)] for k in unroll(own))
                totals = tuple(
                    totals[k]
                    + times(A.values[A.slot(chunk, k // own, line)], elements[k % own], kind)
                    for k in unroll(len(totals))
                )
        return totals
    if tile.fetch:
        step = 128 // A.values.dtype.itemsize
        for place in range(
            A.slot(start, 0, 0) + thread_index()[1] % tile.lanes * step,
            A.slot(stop, 0, 0),
            tile.lanes * step,
        ):
            prefetch(A.values, place)
    if tile.batch > 1:
        while start + tile.batch <= stop:
            loaded = tuple(
                _elements(_indices(A, start + k), X, left, tile) for k in unroll(tile.batch)
            )
            for k in unroll(tile.batch):
                totals = _add_chunk(totals, A, start + k, loaded[k])
            start += tile.batch
    if tile.ahead == 0:
        for chunk in range(start, stop):
            totals = _add_chunk(totals, A, chunk, _elements(_indices(A, chunk), X, left, tile))
    elif start < stop:
        indices = _indices(A, start)
        if tile.ahead == 1:
            for chunk in range(start, stop):
                following = _indices(A, min(chunk + 1, stop - 1))
                totals = _add_chunk(totals, A, chunk, _elements(indices, X, left, tile))
                indices = following
        else:
            now = _elements(indices, X, left, tile)
            indices = _indices(A, min(start + 1, stop - 1))
            for chunk in range(start, stop):
                coming = _elements(indices, X, left, tile)
                indices = _indices(A, min(chunk + 2, stop - 1))
                totals = _add_chunk(totals, A, chunk, now)
                now = coming
    return totals


@kernel(checked=False)
def _multiply(
    A: Lines, X: Array, Y: Array, partials: Array, tile: Tile, across: int, turns: int
) -> None:
    sweep, number = block_index()
    group, beside = divmod(np.uint32(number), np.uint32(across))
    thread = thread_index()[1]
    task = int(group) * tile.teams + (thread // tile.lanes if tile.teams > 1 else 0)
    if task >= len(A.tasks):
        return
    own, kind = tile.packs * tile.together, Y.dtype.type
    lane = thread % tile.lanes if tile.teams > 1 else thread
    zeros = tuple(kind(0) for _ in unroll(A.height * own))
    top, rows = int(A.tasks[task, TOP]), int(A.tasks[task, ROWS])
    out = Y
    if partials is not None and task < A.partial:
        out, top = partials, task * A.height
    first = (sweep * across + int(beside)) * turns * tile.width
    for corner in range(first, min(first + turns * tile.width, X.shape[1]), tile.width):
        left = min(corner, X.shape[1] - tile.width) + lane * tile.together
        totals = A.add_task(task, zeros, _add_chunks, A, X, left, tile, zeros)
        for row in unroll(A.height):
            if row < rows:
                for pack in unroll(0, own, tile.together):
                    if tile.teams == 1 or left + tile.column(pack) >= corner:
                        for k in unroll(pack, pack + tile.together):
                            out[top + row, left + tile.column(k)] = totals[row * own + k]
        check = pairwise(totals)
        if Y.dtype.kind in "fc" and check != check:
            for place in range(rows * own):
                row, column = place // own, left + tile.column(place % own)
                if (tile.teams == 1 or column >= corner) and out[top + row, column] != out[
                    top + row, column
                ]:
                    out[top + row, column] = A.row_total(task, row, X[:, column], kind, 1)


def launch_tiles(A: Lines, X: Buffer, Y: Buffer, tile: Tile, across: int, turns: int) -> None:
    partials = (
        Buffer.empty(Y.device, (A.partial * A.height, Y.shape[1]), Y.dtype) if A.partial else None
    )
    sweeps = -(-Y.shape[1] // (tile.width * across * turns))
    grid = sweeps, -(-len(A.tasks) // tile.teams) * across
    _multiply.blocks(grid, (1, tile.teams * tile.lanes))(A, X, Y, partials, tile, across, turns)
    A.fold(partials, Y)


def multiply_by_tiles(A: Lines, X: Buffer, Y: Buffer) -> None:
    """Write ``A @ X`` to `Y`. Both have neighbouring columns next to each other."""
    tuning, columns = Y.device.tuning, Y.shape[1]
    most = 1 << columns.bit_length() - 1
    if tuning.serial_blocks:
        vectors = 1 << (12 // A.height).bit_length() - 1
        lanes = min(most, 32, vectors * tuning.vector_bytes // Y.dtype.itemsize)
        launch_tiles(A, X, Y, Tile(lanes, 1, 1, 1, ahead=-1), 1, columns)
        return
    together = math.gcd(columns, tuning.neighbours(Y.dtype))
    lanes = min(most // together, 8)
    tile = Tile(lanes, min(2, most // together // lanes), together, 128 // lanes, ahead=1)
    launch_tiles(A, X, Y, tile, -(-columns // tile.width), 1)

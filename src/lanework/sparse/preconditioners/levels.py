"""Levels: sets of rows that do not depend on one another, each after those that it depends on."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lanework.lang import atomic
from lanework.lang.function import func
from lanework.lang.intrinsics import (
    barrier,
    block_threads,
    grid_shape,
    index,
    shared,
    thread_index,
)
from lanework.lang.types import WARP, Array
from lanework.primitives.radix.schedule import sort_pairs
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.runtime.step import record
from lanework.sparse.compressed import CompressedRows, starts_of_rows
from lanework.sparse.preconditioners.schedule import MOST_LEVELS_A_LAUNCH, team_threads

# The places in `_Wave.state`: the queue's current level, its end, that level's number, and a flag.
_HEAD, _TAIL, _END, _DEPTH, _DONE = range(5)


class Arrangement(NamedTuple):
    """The rows in `order`, each row's place in it, and where the levels start, if it has any."""

    order: Array
    places: Array
    bounds: Array | None


@func
def precedes(colors: Array, row: int, other: int) -> bool:
    """Say whether a row is eliminated before another: by colour, and then by number."""
    return bool(colors[row] < colors[other] or (colors[row] == colors[other] and row < other))


class _Wave(NamedTuple):
    """A row joins the `queue` once it is `waiting` for no neighbour."""

    graph: CompressedRows
    colors: Array
    waiting: Array
    queue: Array
    levels: Array
    state: Array
    team: int

    @func
    def release(self, head: int, tail: int, depth: int, threads: int, end: Array) -> None:
        """Give a part of the queue its level, and append the rows that waited only for those."""
        starts, columns = self.graph.row_starts, self.graph.columns
        for place in range(head + index() // self.team, tail, threads // self.team):
            row, member = self.queue[place], index() % self.team
            if member == 0:
                self.levels[row] = depth
            for entry in range(starts[row] + member, starts[row + 1], self.team):
                other = columns[entry]
                if precedes(self.colors, row, other) and atomic.add(self.waiting, other, -1) == 1:
                    self.queue[atomic.add(end, 0, 1)] = other


@kernel(checked=False)
def _begin(wave: _Wave) -> None:
    row, starts, count = index(), wave.graph.row_starts, 0
    for other in wave.graph.columns[starts[row] : starts[row + 1]]:
        count += int(precedes(wave.colors, other, row))
    wave.waiting[row] = count
    if count == 0:
        wave.queue[atomic.add(wave.state, _END, 1)] = row


@kernel(checked=False)
def _pass_narrow_levels(wave: _Wave, widest: int) -> None:
    """Close the level before, and go on in this one block until a level is too wide for it."""
    state, end = wave.state, shared(1, np.int32)
    head, tail, depth = state[_TAIL], state[_END], state[_DEPTH]
    if thread_index() == 0:
        end[0] = tail
    for _ in range(MOST_LEVELS_A_LAUNCH):
        barrier()
        if not 0 < tail - head <= widest:
            break
        wave.release(head, tail, depth, block_threads(), end)
        barrier()
        head, tail, depth = tail, end[0], depth + 1
    if thread_index() == 0:
        state[:] = head, tail, tail, depth + (head < tail), head == tail


@kernel(checked=False)
def _pass_wide_level(wave: _Wave) -> None:
    state, threads = wave.state, grid_shape() * block_threads()
    wave.release(state[_HEAD], state[_TAIL], state[_DEPTH] - 1, threads, state[_END:])


@kernel(checked=False)
def _pass_in_turn(wave: _Wave, order: Array) -> None:
    """Take rows in the order of elimination, in which the later ones still have the level -1."""
    graph, depth = wave.graph, 0
    for row in order:
        level = 0
        for other in graph.columns[graph.row_starts[row] : graph.row_starts[row + 1]]:
            level = max(level, wave.levels[other] + 1)
        wave.levels[row], depth = level, max(depth, level + 1)
    wave.state[_DEPTH] = depth


def find_levels(graph: CompressedRows, colors: Buffer, count: int) -> tuple[Buffer, int]:
    """Return each row's level in a symmetric pattern of `count` colours, and the depth."""
    device, size = colors.device, graph.height
    waiting, queue, levels = (Buffer.empty(device, size, np.int32) for _ in range(3))
    team = min(WARP, 1 << (graph.entries // max(size, 1)).bit_length())
    wave = _Wave(graph, colors, waiting, queue, levels, transfer.zeros(device, 5, np.int32), team)
    if device.tuning.serial_blocks:
        transfer.fill(levels, -1)
        order = sorted_rows(colors, count)[1] if count > 1 else in_sequence(levels).order
        _pass_in_turn.blocks(1, 1)(wave, order)
    else:
        _begin.over(size)(wave)
        threads, tuning = team_threads(device), device.tuning
        with record(device) as step:
            _pass_narrow_levels.blocks(1, threads)(wave, 2 * threads // team)
            _pass_wide_level.blocks(tuning.blocks_to_fill, tuning.streaming_threads)(wave)
        step.run(size + 1, until=wave.state[_DONE:])
    return levels, int(transfer.read(wave.state)[_DEPTH])


def sorted_rows(keys: Buffer, count: int) -> tuple[Buffer, Buffer]:
    """Return keys below `count` in order, and the row of each."""
    keys, order = sort_pairs(keys, max(count - 1, 1).bit_length())
    return keys, transfer.converted(order, np.int32)


@kernel(checked=False)
def _invert(order: Array, places: Array) -> None:
    places[order[index()]] = index()


def by_level(levels: Buffer, depth: int) -> Arrangement:
    """Arrange rows by their levels."""
    keys, order = sorted_rows(levels, depth)
    places = Buffer.empty(order.device, len(order), np.int32)
    _invert.over(len(order))(order, places)
    return Arrangement(order, places, starts_of_rows(keys, depth))


@kernel(checked=False)
def _number(order: Array) -> None:
    order[index()] = index()


def in_sequence(like: Buffer) -> Arrangement:
    """Leave as many rows as a vector has where they are, for one thread to take in turn."""
    order = Buffer.empty(like.device, len(like), np.int32)
    _number.over(len(order))(order)
    return Arrangement(order, order, None)

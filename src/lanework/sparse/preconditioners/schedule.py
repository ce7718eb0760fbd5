"""The launches that take rows level by level, where no block waits for another.

A wide level is a launch. A run of narrow ones is a launch of one block, with a barrier after each.
On a GPU a team of lanes takes a row, and on a CPU a thread takes a range of rows. A job has a
method for either case, and gives the same bits by both:

- ``job.alone(row)``;
- ``job.together(row, inside, member, team)``, which whole warps call, with `inside` false where
  there is no row.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lanework.lang import atomic
from lanework.lang.function import func
from lanework.lang.intrinsics import barrier, block_index, block_threads, index, thread_index
from lanework.lang.types import WARP, Array
from lanework.primitives.searching import bisect
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.device import Device
from lanework.runtime.kernel import Kernel, kernel
from lanework.sparse.compressed import gathered

MOST_LEVELS_A_LAUNCH = 1 << 16
"""A longer launch would keep Ctrl-C waiting, and alarm a display's watchdog."""

# A level's longest row may take its team so many rounds, before the team grows for its sake.
_ROUNDS = 4
# On a CPU, so many entries make a block.
_ENTRIES_A_BLOCK = 4096


def team_threads(device: Device) -> int:
    """Return the size of the block that takes narrow levels."""
    return min(2 * device.tuning.streaming_threads, device.limits.block_threads // WARP * WARP)


@kernel(checked=False)
def _in_turn(job: Any, first: int, last: int, chunk: int, backward: bool) -> None:
    start = first + block_index() * chunk
    stop = min(start + chunk, last)
    for row in range(start, stop):
        job.alone(start + stop - 1 - row if backward else row)


@kernel(checked=False)
def _wide_level(job: Any, first: int, last: int, shift: int) -> None:
    row = first + (index() >> shift)
    job.together(row, row < last, index() & (1 << shift) - 1, 1 << shift)


@kernel(checked=False)
def _narrow_levels(job: Any, bounds: Array, shifts: Array, backward: bool) -> None:
    for turn in range(len(shifts)):
        level = len(shifts) - 1 - turn if backward else turn
        last, shift = int(bounds[level + 1]), int(shifts[level]) & 7
        for first in range(bounds[level], last, block_threads() >> shift):
            if first + (thread_index() // WARP * WARP >> shift) < last:
                row = first + (thread_index() >> shift)
                job.together(row, row < last, thread_index() & (1 << shift) - 1, 1 << shift)
        barrier()


@func
def _starts_by(level: int, bounds: Array, row: int) -> Any:
    return bounds[level] <= row


@kernel(checked=False)
def _find_longest(starts: Array, bounds: Array, least: int, longest: Array) -> None:
    length = np.int32(starts[index() + 1] - starts[index()])
    if length > least:
        level = bisect(_starts_by, (bounds, index()), np.int32(0), len(longest))
        if atomic.load(longest, level) < length:
            atomic.max(longest, level, length)


class _Stage(NamedTuple):
    kernel: Kernel[...]
    blocks: int
    threads: int
    arguments: tuple[Any, ...]


class Schedule:
    """The launches for rows whose entries begin at `starts`, in levels that begin at `bounds`.

    Without `bounds`, one thread takes every row. A lane takes `share` entries at a time. If
    `skip_empty`, the job has nothing to do for a row without entries.
    """

    def __init__(
        self,
        starts: Buffer,
        bounds: Buffer | None,
        share: int,
        *,
        backward: bool = False,
        skip_empty: bool = False,
    ) -> None:
        self._device, self._backward = starts.device, backward
        self._stages: list[_Stage] = []
        if bounds is None:
            self._add_range(0, len(starts) - 1, 1)
            return
        edges = transfer.read(bounds).astype(np.int64)
        rows, entries = np.diff(edges), np.diff(transfer.read(gathered(starts, bounds)))
        if self._device.tuning.serial_blocks:
            blocks = (rows + entries) // _ENTRIES_A_BLOCK
            wide = blocks >= 2
        else:
            longest = transfer.zeros(self._device, len(rows), np.int32)
            _find_longest.over(len(starts) - 1)(starts, bounds, share * _ROUNDS, longest)
            lanes = np.maximum(entries / (rows * share), transfer.read(longest) / (share * _ROUNDS))
            shifts = np.searchsorted(1 << np.arange(5), lanes).astype(np.uint8)
            wide = rows << shifts > team_threads(self._device)
            teams = transfer.write(shifts, self._device)
        cuts = wide | np.roll(wide, 1)
        cuts[::MOST_LEVELS_A_LAUNCH] = True
        firsts = np.flatnonzero(cuts).tolist()
        for level, after in zip(firsts, [*firsts[1:], len(rows)], strict=False):
            first, last = int(edges[level]), int(edges[after])
            if skip_empty and not entries[level:after].any():
                continue
            if self._device.tuning.serial_blocks:
                self._add_range(first, last, int(blocks[level]) if wide[level] else 1)
            elif wide[level]:
                shift, threads = int(shifts[level]), self._device.tuning.streaming_threads
                count = -((first - last << shift) // threads)
                self._stages.append(_Stage(_wide_level, count, threads, (first, last, shift)))
            else:
                run = bounds[level : after + 1], teams[level:after], backward
                self._stages.append(_Stage(_narrow_levels, 1, team_threads(self._device), run))
        if backward:
            self._stages.reverse()

    def _add_range(self, first: int, last: int, blocks: int) -> None:
        chunk = -((first - last) // blocks)
        self._stages.append(_Stage(_in_turn, blocks, 1, (first, last, chunk, self._backward)))

    def __len__(self) -> int:
        return len(self._stages)

    def run(self, job: Any) -> None:
        """Launch a job on every row."""
        for which, blocks, threads, arguments in self._stages:
            which.blocks(blocks, threads, device=self._device)(job, *arguments)

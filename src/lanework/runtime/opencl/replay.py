"""A recorded step as launches whose arguments are already packed.

OpenCL 1.2 has no graphs, so the host queues batches of repeats. It keeps two queued, and reads the
step's state behind each. Repeats that are queued when the flag goes up do nothing.
"""

from __future__ import annotations

import collections
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl

from lanework.runtime.buffer import Buffer
from lanework.runtime.device import PAUSE_SECONDS, Launch
from lanework.runtime.interrupts import uninterrupted
from lanework.runtime.opencl.queues import OpenCLQueue

if TYPE_CHECKING:
    from lanework.runtime.opencl.device import OpenCLDevice

# A batch this long hides the host's wait. It is also kept to a share of the repeats so far, which
# bounds the time that is spent on those that do nothing.
_BATCH_SECONDS = 2e-3
_BATCH_SHARE, _SMALL_BATCH = 8, 4


class OpenCLReplay:
    """The launches of one step."""

    def __init__(self, device: OpenCLDevice, launches: Sequence[Launch]) -> None:
        self._device, self._launches = device, launches

    def run(self, times: int, flag: Buffer | None, pause: Callable[[int], None]) -> int:
        """Repeat the step on the current queue."""
        device, queue = self._device, self._device.queues.ready()
        state = Buffer.empty(device, 2, np.int64)
        (words,) = device.memory.buffers([state.address], queue)
        cl.enqueue_fill_buffer(queue.handle, words, np.int64(0), 0, state.nbytes)
        commands = []
        gate: tuple[int, ...] = ()
        if flag is not None:
            gate = state.address, flag.address, flag.dtype.itemsize
        for program, faults, fields in self._launches:
            commands.append((program.enqueue, program.command(queue, faults, fields, *gate)))
            gate = gate[:1]
        try:
            return _feed(queue, commands, words, times, pause)
        finally:
            queue.finish()


def _feed(
    queue: OpenCLQueue, commands: list[Any], words: Any, times: int, pause: Callable[[int], None]
) -> int:
    """Queue repeats until there are enough or the flag is set. Return how many ran."""
    batches: collections.deque[tuple[Any, Any, int]] = collections.deque()
    queued, batch = 0, 1
    started = paused = time.perf_counter()
    while True:
        while queued < times and len(batches) < 2:
            batch = min(batch, times - queued)
            with uninterrupted():
                for enqueue, command in commands * batch:
                    enqueue(queue, command)
            queued += batch
            state = np.empty(2, np.int64)
            read = cl.enqueue_copy(queue.handle, state, words, is_blocking=False)
            batches.append((read, state, queued))
            queue.handle.flush()
        read, state, done = batches.popleft()
        read.wait()
        if state[0] or done == times:
            return int(state[1]) if state[0] else times
        now = time.perf_counter()
        fitting = int(_BATCH_SECONDS * done / (now - started))
        batch = 1 + min(fitting, max(done // _BATCH_SHARE, _SMALL_BATCH))
        if now - paused > PAUSE_SECONDS:
            pause(done)
            paused = time.perf_counter()

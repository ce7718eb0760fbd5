"""Command queues, and marks in them."""

from __future__ import annotations

import atexit
import collections
import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl
from pyopencl.tools import ImmediateAllocator, MemoryPool

from lanework.runtime.device import Mark, Queue
from lanework.runtime.opencl.forks import is_forked, require_unforked

if TYPE_CHECKING:
    from lanework.runtime.opencl.device import OpenCLDevice

# A program that makes stream after stream, and never uses the default, must not keep them all.
_MOST_AHEAD = 64


def is_done(event: Any) -> bool:
    """Say whether a command has ended, well or badly."""
    return bool(event.command_execution_status <= cl.command_execution_status.COMPLETE)


class OpenCLMark(Mark):
    """A command that the device stamps with its time.

    A queue that stamps its commands takes twice as long for each launch on NVIDIA's driver. So this
    one goes to a second queue, and the two wait for each other. It writes a word, because that
    driver gives a mere marker there no time of its own.
    """

    def __init__(self, queue: OpenCLQueue) -> None:
        self.device = queue.device
        clock, word = queue.clock
        self.event = cl.enqueue_fill_buffer(clock, word, np.int32(0), 0, 4, [queue.end()])
        clock.flush()
        queue.wait_for(self.event)

    def done(self) -> bool:
        """Ask the driver."""
        return is_done(self.event)

    def synchronize(self) -> None:
        """Wait for the marker."""
        self.event.wait()

    def seconds_since(self, earlier: Any) -> float:
        """Read the device's clock."""
        cl.wait_for_events([earlier.event, self.event])
        return float(self.event.profile.end - earlier.event.profile.end) * 1e-9


class OpenCLQueue(Queue):
    """An in-order queue. What is freed to its `pool` can be used again at once by its own work.

    `latest` is the event of the last command that the host did not wait for, if any.
    """

    device: OpenCLDevice

    def __init__(self, device: OpenCLDevice, name: str) -> None:
        super().__init__(device)
        self.name, self.handle = name, cl.CommandQueue(device.context)
        self.latest: Any = None
        self.allocator = ImmediateAllocator(self.handle)
        self.pool = MemoryPool(self.allocator)
        self._copies: collections.deque[Any] = collections.deque()

    def current(self) -> contextlib.AbstractContextManager[object]:
        """Choose this queue for the thread."""
        return self.device.queues.choosing(self)

    @functools.cached_property
    def clock(self) -> tuple[Any, Any]:
        """The queue for this one's marks, and the buffer that they write."""
        context, timed = self.device.context, cl.command_queue_properties.PROFILING_ENABLE
        word = cl.Buffer(context, cl.mem_flags.READ_WRITE, 4)
        return cl.CommandQueue(context, properties=timed), word

    def done(self) -> bool:
        """Say whether the last launch or copy has ended."""
        self.handle.flush()
        return self.latest is None or is_done(self.latest)

    def end(self) -> Any:
        """Return an event that follows all the work so far."""
        event = cl.enqueue_marker(self.handle)
        self.handle.flush()
        return event

    def wait_for(self, event: Any) -> None:
        """Hold later work until an event of this device."""
        cl.enqueue_barrier(self.handle, wait_for=[event])

    def keep(self, copy: Any) -> None:
        """Hold a copy's event, which holds its host array and would wait if it were dropped."""
        self._forget_copies()
        self._copies.append(copy)
        self.latest = self.end()

    def finish(self) -> None:
        """Wait for the queue's work."""
        self.handle.finish()
        self._forget_copies()

    def _forget_copies(self) -> None:
        with contextlib.suppress(IndexError):
            while is_done(self._copies[0]):
                self._copies.popleft()


class _Chosen(threading.local):
    queue: OpenCLQueue | None = None


class Queues:
    """A device's queues. The `default` one is in order with all others, as CUDA's is."""

    def __init__(self, device: OpenCLDevice) -> None:
        self.default = OpenCLQueue(device, "default")
        self.others = 0
        self._chosen, self._lock = _Chosen(), threading.RLock()
        # The other queues that have been used since the default one was.
        self._ahead: set[OpenCLQueue] = set()
        # A driver that is still compiling or running a kernel may crash as it is unloaded.
        atexit.register(self.finish)

    def new(self) -> OpenCLQueue:
        """Return another queue."""
        self.others += 1
        if len(self._ahead) > _MOST_AHEAD:
            self._order(self.default)
        return OpenCLQueue(self.default.device, f"stream {self.others}")

    def chosen(self) -> OpenCLQueue:
        """Return the queue that this thread's work goes to."""
        require_unforked()
        return self._chosen.queue or self.default

    def ready(self) -> OpenCLQueue:
        """Return the same, once it waits for the work that it must follow."""
        queue = self.chosen()
        if self.others:
            self._order(queue)
        return queue

    def _order(self, queue: OpenCLQueue) -> None:
        with self._lock:
            if queue is self.default:
                while self._ahead:
                    queue.wait_for(self._ahead.pop().end())
            elif queue not in self._ahead:
                queue.wait_for(self.default.end())
                self._ahead.add(queue)

    @contextlib.contextmanager
    def choosing(self, queue: OpenCLQueue) -> Iterator[None]:
        """Send this thread's work to a queue for a while."""
        outer, self._chosen.queue = self._chosen.queue, queue
        try:
            yield
        finally:
            self._chosen.queue = outer
            # Another thread may have used the default queue just as this one was queueing.
            self._order(queue)
            queue.handle.flush()

    def finish(self) -> None:
        """Wait for them all. A forked child has nothing queued."""
        if not is_forked():
            self._order(self.default)
            self.default.finish()

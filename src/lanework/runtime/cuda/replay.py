"""A recorded step as CUDA graphs.

The host keeps a little work queued, and watches the step's state from a stream of its own, so that
looking leaves no gap between the launches. Steps that are queued when the flag goes up do nothing.
"""

from __future__ import annotations

import ctypes
import struct
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import cupy

from lanework.runtime.buffer import Buffer
from lanework.runtime.cuda import driver
from lanework.runtime.cuda.program import Staging
from lanework.runtime.device import PAUSE_SECONDS, Launch

if TYPE_CHECKING:
    from lanework.runtime.cuda.device import CudaDevice

# The queue holds this much work, which covers the time between two looks at the state.
_QUEUED_SECONDS = 200e-6
# The gap between two graphs is longer than that between two launches within one. So a brief step
# that keeps going gets a second graph with several copies of it.
_BRIEF_SECONDS = 100e-6
_STEPS_BEFORE_UNROLLING = 64
_UNROLLED_LAUNCHES = 32
# CUDA_KERNEL_NODE_PARAMS: function, grid, block, shared bytes, parameters, extra.
_NODE = struct.Struct("q7Iqq")
# CUgraphEdgeData for an edge that lets a launch begin as soon as the one before it says so.
_EARLY_EDGE = bytes([1, 0, 1, 0, 0, 0, 0, 0])


class _Watcher:
    """A step's state on the GPU, and the means to read it while work is queued."""

    def __init__(self, device: CudaDevice) -> None:
        self._device = device
        with device.active():
            # Not from the pool, whose memory may still be in use further up the current stream.
            self._state = cupy.cuda.Memory(16)
            self._host = cupy.cuda.alloc_pinned_memory(16)
            self._stream = cupy.cuda.Stream(non_blocking=True)
        self._words = (ctypes.c_uint32 * 2).from_address(self._host.ptr)
        self.state = self._state.ptr
        self.staging = Staging()

    def reset(self) -> None:
        self._device.call("cuMemsetD32Async", self.state, 0, 4, self._stream.ptr)
        self._device.call("cuStreamSynchronize", self._stream.ptr)

    def look(self, known: int) -> tuple[bool, int]:
        """Return whether the flag has stopped a step, and how many have begun: at least `known`."""
        self._device.call("cuMemcpyDtoHAsync_v2", self._host.ptr, self.state, 8, self._stream.ptr)
        self._device.call("cuStreamSynchronize", self._stream.ptr)
        return bool(self._words[0]), known + (self._words[1] - known) % 2**32


class _Idle(threading.local):
    def __init__(self) -> None:
        self.watchers: dict[CudaDevice, list[_Watcher]] = {}


_IDLE = _Idle()


class CudaReplay:
    """The graphs of one step."""

    def __init__(self, device: CudaDevice, launches: Sequence[Launch]) -> None:
        self._device = device
        self._parts = [
            (each, part) for each in launches for part in each.executable.parts(each.fields)
        ]
        self._graphs: dict[tuple[int, ...], int] = {}
        weakref.finalize(self, _destroy, self._graphs).atexit = False

    def _graph(self, watcher: _Watcher, flag: tuple[int, int], steps: int) -> int:
        """Return a graph of so many steps."""
        key = (watcher.state, *flag, steps)
        if key not in self._graphs:
            with self._device.active():
                graph = driver.create("cuGraphCreate", 0)
                try:
                    self._fill(graph, watcher, flag, steps)
                    self._graphs[key] = driver.create("cuGraphInstantiateWithFlags", graph, 0)
                finally:
                    driver.call("cuGraphDestroy", graph)
        return self._graphs[key]

    def _fill(self, graph: int, watcher: _Watcher, flag: tuple[int, int], steps: int) -> None:
        node, previous, staging = ctypes.c_void_p(), ctypes.c_void_p(), watcher.staging
        places = ctypes.addressof(node), graph, ctypes.addressof(previous)
        for _ in range(steps):
            for number, ((program, faults, fields), part) in enumerate(self._parts):
                gate = (watcher.state, *((0, 0) if number else flag))
                program.stage(staging, part, 0, (faults, *fields), gate)
                sizes = _NODE.pack(
                    program.function, *part[0], program.shared_bytes, 0, staging.extra
                )
                early = bool(previous) and self._device.overlaps_launches
                driver.call("cuGraphAddKernelNode", *places, bool(previous) and not early, sizes)
                if early:
                    ends = places[2], places[0]
                    driver.call("cuGraphAddDependencies_v2", graph, *ends, _EARLY_EDGE, 1)
                previous.value = node.value

    def run(self, times: int, flag: Buffer | None, pause: Callable[[int], None]) -> int:
        """Repeat the step on the current stream."""
        device = self._device
        idle, stream = _IDLE.watchers.setdefault(device, []), device.current_stream().ptr
        watcher = idle.pop() if idle else _Watcher(device)
        watcher.reset()
        # Without a flag, the state's spare word stands for one that is never set.
        place = (watcher.state + 8, 1) if flag is None else _word_and_bits(flag)
        try:
            begun = self._feed(watcher, place, times, stream, pause)
        finally:
            device.call("cuStreamSynchronize", stream)
        count = times if flag is None else watcher.look(begun)[1]
        idle.append(watcher)
        return count

    def _feed(
        self,
        watcher: _Watcher,
        flag: tuple[int, int],
        times: int,
        stream: int,
        pause: Callable[[int], None],
    ) -> int:
        """Queue steps until there are enough or the flag is set. Return how many had begun."""
        single, copies = self._graph(watcher, flag, 1), _UNROLLED_LAUNCHES // len(self._parts)
        queued, begun, depth, unrolled = 0, 0, 2, 0
        started = paused = time.perf_counter()
        while True:
            while queued < min(times, begun + depth):
                many = unrolled and times - queued >= copies
                self._device.call("cuGraphLaunch", unrolled if many else single, stream)
                queued += copies if many else 1
            if queued == times and times - begun <= 2:
                return begun
            stopped, begun = watcher.look(begun)
            if stopped:
                return begun
            now = time.perf_counter()
            seconds = (now - started) / max(begun, 1)
            depth = min(max(2, int(_QUEUED_SECONDS / seconds)), 2 * begun + 2)
            long_run = min(begun, times - queued) >= _STEPS_BEFORE_UNROLLING
            if long_run and not unrolled and copies > 1 and seconds < _BRIEF_SECONDS:
                unrolled = self._graph(watcher, flag, copies)
            if now - paused > PAUSE_SECONDS:
                pause(begun)
                paused = time.perf_counter()


def _word_and_bits(flag: Buffer) -> tuple[int, int]:
    offset = flag.address % 8
    return flag.address - offset, (1 << 8 * flag.dtype.itemsize) - 1 << 8 * offset


def _destroy(graphs: dict[tuple[int, ...], int]) -> None:
    for graph in graphs.values():
        driver.function("cuGraphExecDestroy")(graph)

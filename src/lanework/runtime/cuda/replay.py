"""A recorded step as CUDA graphs.

The host keeps a little work queued, and watches the step's state from a stream of its own, so that
looking leaves no gap between the launches. Steps that are queued when the flag goes up do nothing.

Building a graph takes as long as a small solve, so graphs outlive their steps: the next step with
the same launches takes one over, and changes the arguments.
"""

from __future__ import annotations

import ctypes
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import cupy

from lanework.runtime.buffer import Buffer
from lanework.runtime.cuda.graph import Graph, Outline
from lanework.runtime.device import PAUSE_SECONDS, Launch

if TYPE_CHECKING:
    from lanework.runtime.cuda.device import CudaDevice

# The queue holds this much work, which covers the time between two looks at the state.
_QUEUED_SECONDS = 200e-6
# The gap between two graphs is longer than that between two launches within one. So a brief step
# that keeps going gets a second graph with several copies of it.
_BRIEF_SECONDS = 200e-6
_STEPS_BEFORE_UNROLLING = 32
_UNROLLED_LAUNCHES = 24
_KEPT_GRAPHS = 128


class _Player:
    """Runs one step at a time. It has a step's state on the GPU, and the graphs used lately."""

    def __init__(self, device: CudaDevice) -> None:
        self._device = device
        with device.active():
            # Not from the pool, whose memory may still be in use further up the current stream.
            self._state = cupy.cuda.Memory(16)
            self._host = cupy.cuda.alloc_pinned_memory(16)
            self._stream = cupy.cuda.Stream(non_blocking=True)
        self._words = (ctypes.c_uint32 * 2).from_address(self._host.ptr)
        self._graphs: dict[tuple[Outline, int], Graph] = {}
        self.state = self._state.ptr
        self.reset()

    def reset(self) -> None:
        """Begin to clear the state."""
        self._device.call("cuMemsetD32Async", self.state, 0, 4, self._stream.ptr)

    def wait(self) -> None:
        self._device.call("cuStreamSynchronize", self._stream.ptr)

    def look(self, known: int) -> tuple[bool, int]:
        """Return whether the flag has stopped a step, and how many have begun: at least `known`."""
        self._device.call("cuMemcpyDtoHAsync_v2", self._host.ptr, self.state, 8, self._stream.ptr)
        self.wait()
        return bool(self._words[0]), known + (self._words[1] - known) % 2**32

    def has(self, outline: Outline, copies: int) -> bool:
        return (outline, copies) in self._graphs

    def graph(self, outline: Outline, copies: int, arguments: list[bytes]) -> Graph:
        """Return a graph of so many steps."""
        key = outline, copies
        graph = self._graphs.pop(key, None) or Graph(self._device, *key, arguments)
        graph.load(arguments)
        self._graphs[key] = graph
        if len(self._graphs) > _KEPT_GRAPHS:
            del self._graphs[next(iter(self._graphs))]
        return graph


class _Idle(threading.local):
    def __init__(self) -> None:
        self.players: dict[CudaDevice, list[_Player]] = {}


_IDLE = _Idle()


class CudaReplay:
    """The launches of one step."""

    def __init__(self, device: CudaDevice, launches: Sequence[Launch]) -> None:
        self._device = device
        self._parts = [
            (each, part) for each in launches for part in each.executable.parts(each.fields)
        ]
        self._outline = tuple((each.executable, part) for each, part in self._parts)
        self._gate: tuple[int, ...] = ()
        self._packed: list[bytes] = []

    def _arguments(self, state: int, flag: Buffer | None) -> list[bytes]:
        # Without a flag, the state's spare word stands for one that is never set.
        gate = (state, state + 8, 1) if flag is None else (state, flag.address, flag.dtype.itemsize)
        if gate != self._gate:
            self._gate = gate
            self._packed = [
                program.arguments(faults, fields, part, (state, 0, 0) if number else gate)
                for number, ((program, faults, fields), part) in enumerate(self._parts)
            ]
        return self._packed

    def run(self, times: int, flag: Buffer | None, pause: Callable[[int], None]) -> int:
        """Repeat the step on the current stream."""
        device = self._device
        idle, stream = _IDLE.players.setdefault(device, []), device.current_stream().ptr
        player = idle.pop() if idle else _Player(device)
        arguments = self._arguments(player.state, flag)
        player.wait()
        try:
            begun = self._feed(player, arguments, times, stream, pause)
        finally:
            device.call("cuStreamSynchronize", stream)
        count = times if flag is None else player.look(begun)[1]
        player.reset()
        idle.append(player)
        return count

    def _feed(
        self,
        player: _Player,
        arguments: list[bytes],
        times: int,
        stream: int,
        pause: Callable[[int], None],
    ) -> int:
        """Queue steps until there are enough or the flag is set. Return how many had begun."""
        outline, copies = self._outline, _UNROLLED_LAUNCHES // len(self._outline)
        single, unrolled = player.graph(outline, 1, arguments), None
        patience = 2 if player.has(outline, copies) else _STEPS_BEFORE_UNROLLING
        queued, begun, depth = 0, 0, 2
        started = paused = time.perf_counter()
        while True:
            while queued < min(times, begun + depth):
                graph = unrolled if unrolled and times - queued >= copies else single
                graph.launch(stream)
                queued += 1 if graph is single else copies
            if queued == times and times - begun <= 2:
                return begun
            stopped, begun = player.look(begun)
            if stopped:
                return begun
            now = time.perf_counter()
            seconds = (now - started) / max(begun, 1)
            long_run = min(begun, times - queued) >= patience
            if long_run and not unrolled and copies > 1 and seconds < _BRIEF_SECONDS:
                unrolled = player.graph(outline, copies, arguments)
            depth = min(int(_QUEUED_SECONDS / seconds), 2 * begun) + (copies if unrolled else 2)
            if now - paused > PAUSE_SECONDS:
                pause(begun)
                paused = time.perf_counter()

"""A CUDA graph that is a chain of launches, and whose arguments can be replaced."""

from __future__ import annotations

import ctypes
import struct
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from lanework.runtime.cuda import driver
from lanework.runtime.cuda.program import CudaProgram, Part, Staging
from lanework.runtime.device import Launch

if TYPE_CHECKING:
    from lanework.runtime.cuda.device import CudaDevice

Outline = tuple[tuple[CudaProgram, Part], ...]
"""The launches of a step, without their arguments."""

# CUDA_KERNEL_NODE_PARAMS: function, grid, block, shared bytes, parameters, extra.
_NODE = struct.Struct("q7Iqq")
# CUgraphEdgeData for an edge that lets a launch begin as soon as the one before it says so.
_EARLY_EDGE = bytes([1, 0, 1, 0, 0, 0, 0, 0])


class Graph:
    """A step, `copies` times over."""

    def __init__(
        self, device: CudaDevice, outline: Outline, copies: int, arguments: Sequence[bytes]
    ) -> None:
        self._device, self._outline, self._arguments = device, outline, list(arguments)
        self._staging = Staging()
        self._nodes: list[int] = []
        with device.active():
            # The nodes go by the names that they have in this graph, so it must stay.
            graph = driver.create("cuGraphCreate", 0)
            self._free_at_last("cuGraphDestroy", graph)
            for number in list(range(len(outline))) * copies:
                self._append(graph, self._describe(number))
            self._handle = driver.create("cuGraphInstantiateWithFlags", graph, 0)
            self._free_at_last("cuGraphExecDestroy", self._handle)
        self.pointer = ctypes.c_void_p(self._handle)

    def _free_at_last(self, name: str, handle: int) -> None:
        weakref.finalize(self, driver.function(name), handle).atexit = False

    def _describe(self, number: int) -> bytes:
        """Return one launch of the step as the driver takes it, valid until the next call."""
        program, (sizes, *_) = self._outline[number]
        extra = self._staging.hold(self._arguments[number])
        return _NODE.pack(program.function, *sizes, program.shared_bytes, 0, extra)

    def _append(self, graph: int, launch: bytes) -> None:
        last = [ctypes.byref(ctypes.c_void_p(node)) for node in self._nodes[-1:]]
        early = last and self._device.overlaps_launches
        after = (last[0], 1) if last and not early else (None, 0)
        self._nodes.append(driver.create("cuGraphAddKernelNode", graph, *after, launch))
        if early:
            new = ctypes.byref(ctypes.c_void_p(self._nodes[-1]))
            driver.call("cuGraphAddDependencies_v2", graph, last[0], new, _EARLY_EDGE, 1)

    def load(self, arguments: Sequence[bytes]) -> None:
        """Give the step's launches their arguments."""
        for number, packed in enumerate(arguments):
            if packed != self._arguments[number]:
                self._arguments[number] = packed
                launch = self._describe(number)
                for node in self._nodes[number :: len(arguments)]:
                    self._device.call("cuGraphExecKernelNodeSetParams", self._handle, node, launch)

    def launch(self, stream: int) -> None:
        """Queue the graph."""
        self._device.call("cuGraphLaunch", self._handle, stream)


def as_graph(
    device: CudaDevice, launches: Sequence[Launch], singly: Callable[[], object]
) -> Callable[[], object]:
    """Return what queues some launches as a graph, which takes half the time of a single launch.

    Any stream but the default one may be capturing, which rules that out: there it calls `singly`.
    """
    parts = [(each, part) for each in launches for part in each.executable.parts(each.fields)]
    outline = tuple((each.executable, part) for each, part in parts)
    arguments = [
        program.arguments(faults, fields, part, (0, 0, 0))
        for (program, faults, fields), part in parts
    ]
    graph = Graph(device, outline, 1, arguments)
    current, launch = device.current_stream, driver.unconverted("cuGraphLaunch")

    def start() -> None:
        # A thread that is new to CUDA fails, and `singly` gives it a context.
        if current().ptr or launch(graph.pointer, None):
            singly()

    return start

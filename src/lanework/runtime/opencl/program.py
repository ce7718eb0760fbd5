"""A compiled kernel on an OpenCL device."""

from __future__ import annotations

import functools
import math
import struct
import threading
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl

from lanework.compiler.codegen.abi import Interface
from lanework.compiler.codegen.c import OVER_THREADS, entry_name, over_block
from lanework.compiler.codegen.opencl import TRAILER
from lanework.lang.errors import CompileError, DeviceError
from lanework.runtime.opencl.building import build
from lanework.runtime.opencl.queues import OpenCLQueue

if TYPE_CHECKING:
    from lanework.runtime.opencl.device import OpenCLDevice

# The state, the flag and the fault record.
_OWN_BUFFERS = 3
# A CPU's driver keeps the local arrays of a whole block on the stack of one thread.
_STACK_BYTES = 2 << 20

Sizes = tuple[tuple[int, ...], tuple[int, ...]]
# With the packed struct, and the buffers.
Command = tuple[Sizes, bytes, list[Any]]


@functools.lru_cache(maxsize=1024)
def _sizes(grid: tuple[int, ...], threads: int, room: int, most: tuple[int, ...]) -> Sizes:
    """Return the global and the local size. With no `threads`, choose a block of up to `room`."""
    extents = (grid[-1], math.prod(grid[-2:-1]), math.prod(grid[:-2]))
    if threads:
        return (extents[0] * threads, *extents[1:]), (threads, 1, 1)
    # Some drivers compile again for each shape of block, so all vectors get the same.
    block = over_block(extents if len(grid) > 1 else (room, 1, 1), room, most)
    return tuple(-(-n // size) * size for n, size in zip(extents, block, strict=True)), (*block,)


class OpenCLProgram:
    """A built program."""

    def __init__(self, device: OpenCLDevice, interface: Interface, source: str) -> None:
        self._device, self._name, self._threads = device, interface.name, interface.threads
        self._stop = 1 + interface.rank
        self._arrays = slice(self._stop, self._stop + len(interface.arrays))
        buffers = _OWN_BUFFERS + len(interface.arrays)
        layout, traits = struct.Struct(interface.layout + TRAILER), device.traits
        self._pack = layout.pack
        if layout.size + 8 * buffers > traits.parameter_bytes:
            raise CompileError(
                f"{self._name}() takes too many arguments for {device.name}, which has "
                f"{traits.parameter_bytes:,} bytes for them; pass the numbers in an array"
            )
        room = device.limits.block_threads
        if not traits.gpu and interface.local_bytes:
            room = min(room, _STACK_BYTES // interface.local_bytes)
            if self._threads > room:
                raise self._too_many_threads(room, "its local arrays")
        try:
            program = build(device.context, source, traits.options, traits.ready_binaries)
        except cl.Error as error:
            raise DeviceError(f"{device.name} cannot build {self._name}(): {error}") from None
        self._kernel = kernel = cl.Kernel(program, entry_name(self._name))
        # Once the struct is declared, setting it takes a twentieth of the time.
        kernel.set_scalar_arg_dtypes([np.dtype("V1"), *[None] * buffers])
        # The kernel object holds one launch's arguments at a time.
        self._lock, self._loaded = threading.Lock(), b""
        # Only a refused launch proves a block too large: NVIDIA's driver says 256 of any kernel.
        question = cl.kernel_work_group_info.WORK_GROUP_SIZE
        self._most_threads = kernel.get_work_group_info(question, *device.context.devices)
        self._room = 1 << min(room, self._most_threads, OVER_THREADS).bit_length() - 1
        self._extents = traits.block_extents

    def _too_many_threads(self, room: int, cause: str) -> CompileError:
        return CompileError(
            f"because of {cause}, {self._name}() can have at most {room:,} threads in a block on "
            f"{self._device.name}, not {self._threads:,}; launch smaller blocks"
        )

    def command(
        self,
        queue: OpenCLQueue,
        faults: int,
        fields: tuple[Any, ...],
        state: int = 0,
        flag: int = 0,
        size: int = 0,
    ) -> Command:
        """Prepare a launch. The last three arguments are `TRAILER`."""
        return (
            _sizes(fields[1 : self._stop], self._threads, self._room, self._extents),
            self._pack(faults, *fields, state, flag, size),
            self._device.memory.buffers((state, flag, faults, *fields[self._arrays]), queue),
        )

    def enqueue(self, queue: OpenCLQueue, command: Command) -> None:
        """Queue a prepared launch."""
        (sizes, numbers, buffers), kernel = command, self._kernel
        try:
            with self._lock:
                if numbers is not self._loaded:
                    self._loaded = b""
                    kernel.set_args(numbers, *buffers)
                    self._loaded = numbers
                queue.latest = cl.enqueue_nd_range_kernel(queue.handle, kernel, *sizes)
        except cl.Error as error:
            if self._threads > self._most_threads:
                raise self._too_many_threads(self._most_threads, "its registers") from error
            name = self._device.name
            raise DeviceError(f"{name} cannot launch {self._name}(): {error}") from None

    def launch(self, faults: int, fields: tuple[Any, ...]) -> None:
        """Queue a launch on the current queue."""
        queue = self._device.queues.ready()
        self.enqueue(queue, self.command(queue, faults, fields))

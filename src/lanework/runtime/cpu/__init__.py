"""The ``cpu`` device: every core, with one warp in the SIMD registers of each."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanework.compiler.codegen.abi import Interface
from lanework.compiler.passes import Lowered
from lanework.lang.errors import DeviceError
from lanework.lang.types import WARP
from lanework.runtime.buffer import Buffer
from lanework.runtime.cpu import host
from lanework.runtime.cpu.blocks import LEAST_KEPT, Blocks
from lanework.runtime.device import Device, Empty, Executable, Launch, Limits, Replay, Tuning, Wrap
from lanework.runtime.libraries import FIRST_FIELDS, host_address

# A vector that straddles two cache lines costs two accesses.
_ALIGNMENT = 64
# Up to so many bytes, aligning a result would take longer than it saves.
_MOST_UNALIGNED = 1 << 14


class _Exported:
    """Keeps a buffer's memory alive under a NumPy array."""

    def __init__(self, buffer: Buffer) -> None:
        self.handle = buffer.handle
        self.__array_interface__ = {
            "version": 3,
            "data": (buffer.address or _ALIGNMENT, not buffer.writable),
            "shape": buffer.shape,
            "strides": tuple(stride * buffer.dtype.itemsize for stride in buffer.strides),
            "typestr": buffer.dtype.str,
        }


class CpuDevice(Device):
    """The host. A launch has finished when it returns."""

    name = "cpu"
    accelerator = False
    masks_lanes = True

    def __init__(self) -> None:
        cores = host.usable_cores()
        self.limits = Limits(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), cores)
        self.tuning = Tuning(
            WARP,
            2 * cores,
            refolded_partials=1,
            cache_bytes=cores << 20,
            serial_blocks=True,
            vector_bytes=host.vector_bytes(),
        )
        self.routines = {"gemm": f"{__name__}.gemm"}
        self._blocks = Blocks(self.limits.memory)
        self.description = host.processor_name()

    def allocate(self, nbytes: int) -> tuple[Any, int]:
        """Take the memory from NumPy."""
        size = nbytes + _ALIGNMENT
        memory = np.empty(size, np.uint8) if size < LEAST_KEPT else self._blocks.take(size)
        return memory, host_address(memory) + _ALIGNMENT - 1 & -_ALIGNMENT

    def upload(self, address: int, host: NDArray[Any]) -> None:
        """Copy within the host."""
        ctypes.memmove(address, host_address(host), host.nbytes)

    def download(self, address: int, host: NDArray[Any]) -> None:
        """Copy within the host."""
        ctypes.memmove(host_address(host), address, host.nbytes)

    @functools.cached_property
    def target(self) -> str:  # type: ignore[override]
        """The processor's traits that shape the code."""
        from lanework.runtime.cpu.jit import host_target

        return repr(host_target().processor)

    def generate(self, lowered: Lowered, aliased: bool) -> str:
        """Return LLVM IR."""
        from lanework.compiler.codegen.llvm import emit_llvm
        from lanework.compiler.codegen.llvm.serial import emit_serial
        from lanework.runtime.cpu.jit import host_target

        if not lowered.program.rank:
            return emit_serial(lowered)
        return emit_llvm(lowered, host_target().processor)

    def compile(self, interface: Interface, source: str) -> Executable:
        """Compile with LLVM."""
        from lanework.runtime.cpu.program import CpuProgram
        from lanework.runtime.cpu.routine import Routine

        return CpuProgram(interface, source) if interface.rank else Routine(interface, source)

    def record(self, launches: Sequence[Launch]) -> Replay:
        """Prepare a native loop."""
        from lanework.runtime.cpu.program import CpuReplay

        return CpuReplay(launches)

    def prepare(self, launches: Sequence[Launch]) -> Callable[[], object]:
        """Pack the launches' arguments."""
        calls = [executable.prepared(faults, fields) for executable, faults, fields in launches]
        return calls[0] if len(calls) == 1 else lambda: [call() for call in calls]

    def synchronize(self) -> None:
        """Do nothing, since nothing is ever queued."""

    def native(self, buffer: Buffer) -> Any:
        """Return a NumPy array."""
        memory = buffer.handle
        plain_bytes = type(memory) is np.ndarray and memory.strides == (1,)
        if plain_bytes and buffer.writable and buffer.contiguous and 0 not in buffer.shape:
            # As `allocate` gives them. This way is several times quicker.
            offset = buffer.address - host_address(memory)
            # The span of several overlapping arguments has only the first as its handle.
            if 0 <= offset <= len(memory) - buffer.nbytes:
                return np.ndarray(buffer.shape, buffer.dtype, memory, offset)
        return np.asarray(_Exported(buffer))

    def quick_native(self, like: Buffer) -> Wrap:
        """Return what views the bytes of an allocation as a NumPy array."""
        shape, dtype = like.shape, like.dtype
        strides = tuple(stride * dtype.itemsize for stride in like.strides)
        return lambda memory, address: np.ndarray(
            shape, dtype, memory, address - host_address(memory), strides
        )

    def quick_empty(self, like: Buffer) -> Empty | None:
        """Leave a small array to NumPy."""
        shape, dtype = like.shape, like.dtype

        def empty() -> tuple[Any, int]:
            array = np.empty(shape, dtype)
            return array, FIRST_FIELDS[id(array) >> 3]

        return empty if like.nbytes <= _MOST_UNALIGNED else None


def count() -> int:
    """Return the number of devices of this kind."""
    return 1


def open_device(address: str) -> Device:
    """Return the device."""
    if address not in ("", "0"):
        raise DeviceError(f"there is no device 'cpu:{address}'; 'cpu' uses every core")
    return CpuDevice()

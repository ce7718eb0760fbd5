"""A compiled kernel on a GPU."""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
import struct
import threading
import weakref
from typing import TYPE_CHECKING, Any

from lanework.compiler.codegen.abi import Interface
from lanework.compiler.codegen.c import OVER_THREADS, entry_name, over_block
from lanework.compiler.codegen.cuda import TRAILER
from lanework.lang.errors import CompileError
from lanework.runtime.cuda import driver
from lanework.runtime.cuda.nvrtc import compile_cuda
from lanework.runtime.device import Usage

if TYPE_CHECKING:
    from lanework.runtime.cuda.device import CudaDevice

_MOST_ALONG_X, _MOST_ALONG_Y_OR_Z = 2**31 - 1, 65535
_MOST_ARGUMENT_BYTES = 4096
# Blocks take turns only where that leaves so many for each multiprocessor.
_MOST_TURNS, _BLOCKS_PER_UNIT = 4, 32
_LOCAL_BYTES, _REGISTERS, _DYNAMIC_SHARED_BYTES = 3, 4, 8
# The driver's `extra` list (the arguments' address, the address of their size), then that size.
_EXTRA = "qqqqqq"
# CUlaunchConfig: grid, block, shared bytes, stream, attributes.
_CONFIG = "7Iqqq"
# The arguments' size, and the configuration up to its stream.
_HEAD = "q7I"
# CUlaunchAttribute: programmatic stream serialisation, by which a launch overlaps the one before.
_OVERLAPPING = ctypes.create_string_buffer(struct.pack("qi", 6, 1), 72)
_REMEMBERED_GRIDS = 64
_CONFIG_AT = struct.calcsize(_EXTRA)
_HEAD_AT = _CONFIG_AT - 8
_ARGUMENTS_AT = struct.calcsize(_EXTRA + _CONFIG)

# The grid and block sizes along x, y and z, the grid's first block along y and z, and the turns.
Part = tuple[tuple[int, ...], int, int, int]


class Staging:
    """Host memory in which a launch is put together. `pointers` are the driver's two."""

    def __init__(self) -> None:
        self.memory = ctypes.create_string_buffer(_ARGUMENTS_AT + _MOST_ARGUMENT_BYTES)
        self.extra = ctypes.addressof(self.memory)
        config = self.extra + _CONFIG_AT
        self.pointers = ctypes.c_void_p(config), ctypes.c_void_p(self.extra)
        addresses = self.extra + _ARGUMENTS_AT, config - 8
        struct.pack_into("qqqqq", self.memory, 0, 1, addresses[0], 2, addresses[1], 0)

    def hold(self, arguments: bytes) -> int:
        """Put packed arguments in place, and return `extra`."""
        size = len(arguments)
        struct.pack_into("q", self.memory, _HEAD_AT, size)
        struct.pack_into(f"{size}s", self.memory, _ARGUMENTS_AT, arguments)
        return self.extra


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.staging = Staging()


_THREAD = _PerThread()


@functools.lru_cache(maxsize=1024)
def _parts(grid: tuple[int, ...], threads: int, plenty: int) -> list[Part]:
    """Cut a grid into launches that CUDA allows. With no `threads`, choose the block as well.

    Unless `plenty` is 0, the blocks beyond so many may be left to the turns of the others.
    """
    extents = [grid[-1], math.prod(grid[-2:-1]), math.prod(grid[:-2])]
    block = [threads, 1, 1]
    if not threads:
        block = over_block(extents, OVER_THREADS, (OVER_THREADS, OVER_THREADS, 64))
        extents = [-(-extent // size) for extent, size in zip(extents, block, strict=True)]
    slowest = min(len(grid), 3) - 1
    turns = max(1, min(_MOST_TURNS, extents[slowest], plenty and math.prod(extents) // plenty))
    extents[slowest] = -(-extents[slowest] // turns)
    x, y, z = extents
    if x > _MOST_ALONG_X:
        raise ValueError(
            f"a GPU runs at most {_MOST_ALONG_X:,} blocks along the last axis, not {x:,}"
        )
    most = _MOST_ALONG_Y_OR_Z
    return [
        ((x, min(y - first_y, most), min(z - first_z, most), *block), first_y, first_z, turns)
        for first_y, first_z in itertools.product(range(0, y, most), range(0, z, most))
    ]


def _packed(
    size: int, threads: int, shared_bytes: int, plenty: int, grid: tuple[int, ...]
) -> list[tuple[bytes, bytes]]:
    """Return, for each part of a launch, what comes before its stream and after its fields."""
    return [
        (
            struct.pack(_HEAD, size, *sizes, shared_bytes),
            struct.pack(TRAILER, first_y, first_z, turns, 0, 0, 0),
        )
        for sizes, first_y, first_z, turns in _parts(grid, threads, plenty)
    ]


class CudaProgram:
    """A loaded kernel."""

    def __init__(self, device: CudaDevice, interface: Interface, source: str) -> None:
        self._layout = layout = interface.layout + TRAILER
        self._device = device
        self._size = struct.calcsize(layout)
        if self._size > _MOST_ARGUMENT_BYTES:
            raise CompileError(f"{interface.name}() takes too many numbers; pass an array")
        takes_turns = not interface.threads and interface.operations is not None
        self._plenty = _BLOCKS_PER_UNIT * device.limits.units * takes_turns
        # What follows from the grid alone is packed once, which saves a tenth of a launch's time.
        head, trailer = struct.calcsize(_HEAD), struct.calcsize(TRAILER)
        self._pack = struct.Struct(f"{head}sq16s{interface.layout}0q{trailer}s").pack_into
        self._attributes = struct.pack(
            "qq", ctypes.addressof(_OVERLAPPING), device.overlaps_launches
        )
        self._packed_parts = functools.lru_cache(_REMEMBERED_GRIDS)(
            functools.partial(
                _packed, self._size, interface.threads, interface.shared_bytes, self._plenty
            )
        )
        self._launch = driver.unconverted("cuLaunchKernelEx")
        self._stop, self._threads = 1 + interface.rank, interface.threads
        self.shared_bytes = interface.shared_bytes
        code = compile_cuda(source, device.capability)
        with device.active():
            module = driver.create("cuModuleLoadData", code)
            weakref.finalize(self, driver.function("cuModuleUnload"), module).atexit = False
            self.function = driver.create(
                "cuModuleGetFunction", module, entry_name(interface.name).encode()
            )
            self._handle = ctypes.c_void_p(self.function)
            driver.call(
                "cuFuncSetAttribute", self.function, _DYNAMIC_SHARED_BYTES, self.shared_bytes
            )

    def usage(self) -> Usage:
        """Ask the driver what the assembler made of it."""
        with self._device.active():
            registers = driver.create("cuFuncGetAttribute", _REGISTERS, self.function)
            local_bytes = driver.create("cuFuncGetAttribute", _LOCAL_BYTES, self.function)
        return Usage(registers, self.shared_bytes, local_bytes)

    def parts(self, fields: tuple[Any, ...]) -> list[Part]:
        """Return the launches that a grid takes."""
        return _parts(fields[1 : self._stop], self._threads, self._plenty)

    def arguments(
        self, faults: int, fields: tuple[Any, ...], part: Part, gate: tuple[int, ...]
    ) -> bytes:
        """Pack a recorded launch. `gate` is a step's state, and its flag's address and size."""
        return struct.pack(self._layout, faults, *fields, *part[1:], *gate)

    def launch(self, faults: int, fields: tuple[Any, ...]) -> None:
        """Queue a launch on the current stream."""
        device, staging = self._device, _THREAD.staging
        stream, (config, extra) = device.current_stream().ptr, staging.pointers
        for head, trailer in self._packed_parts(fields[1 : self._stop]):
            self._pack(
                staging.memory, _HEAD_AT, head, stream, self._attributes, faults, *fields, trailer
            )
            # The usual case of `device.call`, without its cost.
            if not device.only_gpu or self._launch(config, self._handle, None, extra):
                device.call("cuLaunchKernelEx", config, self._handle, None, extra)

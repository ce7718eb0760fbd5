"""One GPU. Memory comes from CuPy's pool, and work is queued on CuPy's current stream."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import cupy
from numpy.typing import NDArray

from lanework.compiler.codegen.abi import Interface
from lanework.compiler.codegen.c import emit_c
from lanework.compiler.codegen.cuda import CUDA
from lanework.compiler.passes import Lowered
from lanework.runtime.buffer import Buffer
from lanework.runtime.cuda import driver
from lanework.runtime.cuda.program import CudaProgram
from lanework.runtime.cuda.replay import CudaReplay
from lanework.runtime.device import Device, Executable, Launch, Limits, Replay, Tuning
from lanework.runtime.libraries import host_address

_STREAMING_THREADS = 256


class _ForeignStream:
    """A stream's handle, under the protocol by which libraries exchange streams."""

    def __init__(self, handle: int) -> None:
        self.handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


class CudaDevice(Device):
    """An NVIDIA GPU."""

    exploits_disjoint_arrays = True

    def __init__(self, number: int) -> None:
        facts = cupy.cuda.runtime.getDeviceProperties(number)
        units = facts["multiProcessorCount"]
        self.number = number
        self.name = f"cuda:{number}"
        self.description = facts["name"].decode()
        self.capability = 10 * facts["major"] + facts["minor"]
        self.target = f"CUDA {self.capability}"
        self.limits = Limits(
            facts["totalGlobalMem"], units, shared_bytes=facts["sharedMemPerBlockOptin"]
        )
        self.tuning = Tuning(
            _STREAMING_THREADS,
            blocks_to_fill=units * facts["maxThreadsPerMultiProcessor"] // _STREAMING_THREADS,
            refolded_partials=1024,
            cache_bytes=facts["l2CacheSize"] // 2,
            loads_in_flight=8,
        )
        version = driver.create("cuDriverGetVersion")
        self.overlaps_launches = self.capability >= 90 and version >= 12030
        self.only_gpu = cupy.cuda.runtime.getDeviceCount() == 1
        self.current_stream = functools.partial(cupy.cuda.get_current_stream, number)
        self._context = driver.create("cuDevicePrimaryCtxRetain", number)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Make this the thread's GPU for a while."""
        driver.call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            driver.create("cuCtxPopCurrent_v2")

    def call(self, name: str, *arguments: Any) -> None:
        """Call the driver for this GPU."""
        # With one GPU the thread has the right context or, if it is new to CUDA, none.
        if not self.only_gpu or driver.function(name)(*arguments):
            with self.active():
                driver.call(name, *arguments)

    def allocate(self, nbytes: int) -> tuple[Any, int]:
        """Take the memory from CuPy's pool."""
        if self.only_gpu:
            memory = cupy.cuda.alloc(nbytes)
        else:
            with self.active():
                memory = cupy.cuda.alloc(nbytes)
        return memory, memory.ptr

    def upload(self, address: int, host: NDArray[Any]) -> None:
        """Copy to the GPU."""
        stream = self.current_stream().ptr
        self.call("cuMemcpyHtoDAsync_v2", address, host_address(host), host.nbytes, stream)
        if not host.flags.owndata:
            # The driver is done with pageable memory by now, but a view may be of pinned memory.
            self.call("cuStreamSynchronize", stream)

    def download(self, address: int, host: NDArray[Any]) -> None:
        """Copy from the GPU."""
        stream = self.current_stream().ptr
        self.call("cuMemcpyDtoHAsync_v2", host_address(host), address, host.nbytes, stream)
        self.call("cuStreamSynchronize", stream)

    def generate(self, lowered: Lowered, aliased: bool) -> str:
        """Return CUDA C."""
        return emit_c(lowered, CUDA, aliased)

    def compile(self, interface: Interface, source: str) -> Executable:
        """Compile with NVRTC."""
        return CudaProgram(self, interface, source)

    def record(self, launches: Sequence[Launch]) -> Replay:
        """Prepare CUDA graphs."""
        return CudaReplay(self, launches)

    def synchronize(self) -> None:
        """Wait for every stream."""
        self.call("cuCtxSynchronize")

    @contextlib.contextmanager
    def on_stream(self, stream: int) -> Iterator[None]:
        """Make a stream CuPy's current one, after the work of the one that it replaces."""
        own = self.current_stream()
        if own.ptr == stream:
            yield
            return
        capturing = ctypes.c_int()
        self.call("cuStreamIsCapturing", stream, ctypes.byref(capturing))
        with self.active(), cupy.cuda.Stream.from_external(_ForeignStream(stream)) as other:
            # An event from outside would break a graph that the other library is capturing.
            if not capturing:
                other.wait_event(own.record())
            try:
                yield
            finally:
                if not capturing:
                    own.wait_event(other.record())

    def native(self, buffer: Buffer) -> Any:
        """Return a CuPy array."""
        memory = buffer.handle
        if not isinstance(memory, cupy.cuda.MemoryPointer) or memory.ptr != buffer.address:
            low, high = buffer.span
            borrowed = cupy.cuda.UnownedMemory(low, high - low, memory, self.number)
            memory = cupy.cuda.MemoryPointer(borrowed, buffer.address - low)
        if buffer.contiguous:
            return cupy.ndarray(buffer.shape, buffer.dtype, memory)
        strides = tuple(stride * buffer.dtype.itemsize for stride in buffer.strides)
        return cupy.ndarray(buffer.shape, buffer.dtype, memory, strides)

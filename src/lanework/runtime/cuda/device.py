"""One GPU. Memory comes from CuPy's pool, and work is queued on CuPy's current stream."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from lanework.compiler.codegen.abi import Interface
from lanework.compiler.codegen.c import emit_c
from lanework.compiler.codegen.cuda import CUDA
from lanework.compiler.passes import Lowered
from lanework.runtime.buffer import Buffer
from lanework.runtime.cuda import driver
from lanework.runtime.cuda.energy import open_counter
from lanework.runtime.cuda.graph import as_graph
from lanework.runtime.cuda.program import CudaProgram
from lanework.runtime.cuda.queues import CudaAlarm, CudaMark, CudaQueue, ForeignStream, Streams
from lanework.runtime.cuda.replay import CudaReplay
from lanework.runtime.device import (
    Alarm,
    Allocate,
    Device,
    Empty,
    Executable,
    Launch,
    Limits,
    Mark,
    Multiprocessor,
    Queue,
    Replay,
    Tuning,
    Usage,
    Wrap,
)
from lanework.runtime.libraries import host_address

_STREAMING_THREADS = 256
# CuPy's pool of pinned memory rounds up to a power of two, and keeps what is freed.
_MOST_POOLED_PINNED = 1 << 28
_PORTABLE = 1
_MEMORY_TYPE = ctypes.byref(ctypes.c_int(2))


class _PerThread(threading.local):
    allocate: Allocate | None = None


class CudaDevice(Device):
    """An NVIDIA GPU."""

    approximates = True
    exploits_disjoint_arrays = True
    packs_accesses = True

    def __init__(self, number: int) -> None:
        facts = cupy.cuda.runtime.getDeviceProperties(number)
        units = facts["multiProcessorCount"]
        self.number = number
        self.name = f"cuda:{number}"
        self.description = facts["name"].decode()
        self.capability = 10 * facts["major"] + facts["minor"]
        self.target = f"CUDA {self.capability}"
        self.limits = Limits(
            facts["totalGlobalMem"],
            units,
            shared_bytes=facts["sharedMemPerBlockOptin"],
            multiprocessor=Multiprocessor(
                facts["maxThreadsPerMultiProcessor"],
                facts["maxBlocksPerMultiProcessor"],
                facts["regsPerMultiprocessor"],
                facts["sharedMemPerMultiprocessor"],
                facts["reservedSharedMemPerBlock"],
            ),
        )
        self.routines = {name: f"{__package__}.{name}" for name in ("gemm", "fft")}
        self.tuning = Tuning(
            _STREAMING_THREADS,
            blocks_to_fill=units * facts["maxThreadsPerMultiProcessor"] // _STREAMING_THREADS,
            refolded_partials=1024,
            cache_bytes=facts["l2CacheSize"] // 2,
            loads_in_flight=8,
            access_bytes=16,
        )
        version = driver.create("cuDriverGetVersion")
        self.overlaps_launches = self.capability >= 90 and version >= 12030
        self.only_gpu = cupy.cuda.runtime.getDeviceCount() == 1
        self.current_stream = functools.partial(cupy.cuda.get_current_stream, number)
        self._context = driver.create("cuDevicePrimaryCtxRetain", number)
        self.streams = Streams(self)
        self.thread = _PerThread()

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Make this the thread's GPU for a while."""
        driver.call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            driver.create("cuCtxPopCurrent_v2")

    def selecting(self, stream: Any) -> contextlib.AbstractContextManager[object]:
        """Return a context in which one of this GPU's streams is CuPy's current one."""
        return stream if self.only_gpu else self._selecting(stream)

    @contextlib.contextmanager
    def _selecting(self, stream: Any) -> Iterator[None]:
        with self.active(), stream:
            yield

    def call(self, name: str, *arguments: Any) -> None:
        """Call the driver for this GPU."""
        # With one GPU the thread has the right context or, if it is new to CUDA, none.
        if not self.only_gpu or driver.function(name)(*arguments):
            with self.active():
                driver.call(name, *arguments)

    def within(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call one of CuPy's functions for this GPU."""
        if self.only_gpu:
            return function(*arguments)
        with self.active():
            return function(*arguments)

    def allocate(self, nbytes: int) -> tuple[Any, int]:
        """Take the memory from the pool of the library whose stream is in use."""
        if foreign := self.thread.allocate:
            return foreign(nbytes)
        if self.streams.made:
            self._order_streams()
        memory = cupy.cuda.alloc(nbytes) if self.only_gpu else self.within(cupy.cuda.alloc, nbytes)
        return memory, memory.ptr

    def _order_streams(self) -> None:
        # Any of our streams may still be using a block of the pool, and any may be the next to use
        # it. They all wait for an event on the default stream, and it for them.
        if not self.current_stream().ptr:
            self.mark()

    def allocate_pinned(self, nbytes: int) -> NDArray[np.uint8]:
        """Take page-locked memory, which every GPU can reach."""
        self.streams.release()
        try:
            if nbytes <= _MOST_POOLED_PINNED:
                memory = self.within(cupy.cuda.alloc_pinned_memory, max(nbytes, 1))
            else:
                whole = self.within(cupy.cuda.PinnedMemory, nbytes, _PORTABLE)
                memory = cupy.cuda.PinnedMemoryPointer(whole, 0)
        except cupy.cuda.runtime.CUDARuntimeError as error:
            raise MemoryError(f"cannot pin {nbytes / 2**30:,.1f} GiB: {error}") from None
        return np.frombuffer(memory, np.uint8, nbytes)

    def needs_staging(self, host: NDArray[Any]) -> bool:
        """Say whether an array is pageable: the driver knows nothing of its address."""
        kind = ctypes.c_uint()
        answers = ctypes.byref(ctypes.c_void_p(ctypes.addressof(kind)))
        self.call("cuPointerGetAttributes", 1, _MEMORY_TYPE, answers, host_address(host))
        return not kind.value

    def _send(self, address: int, host: NDArray[Any]) -> int:
        stream: int = self.current_stream().ptr
        self.call("cuMemcpyHtoDAsync_v2", address, host_address(host), host.nbytes, stream)
        return stream

    def upload(self, address: int, host: NDArray[Any]) -> None:
        """Copy to the GPU."""
        stream = self._send(address, host)
        # The driver is done with pageable memory by now.
        if not self.needs_staging(host):
            self.call("cuStreamSynchronize", stream)

    def start_upload(self, address: int, host: NDArray[Any]) -> None:
        """Begin to copy to the GPU."""
        self.streams.hold_host(host, self._send(address, host))

    def _fetch(self, address: int, host: NDArray[Any]) -> int:
        stream: int = self.current_stream().ptr
        self.call("cuMemcpyDtoHAsync_v2", host_address(host), address, host.nbytes, stream)
        return stream

    def download(self, address: int, host: NDArray[Any]) -> None:
        """Copy from the GPU."""
        self.call("cuStreamSynchronize", self._fetch(address, host))

    def start_download(self, address: int, host: NDArray[Any]) -> None:
        """Begin to copy from the GPU."""
        self.streams.hold_host(host, self._fetch(address, host))

    def generate(self, lowered: Lowered, aliased: bool) -> str:
        """Return CUDA C."""
        return emit_c(lowered, CUDA, aliased)

    def compile(self, interface: Interface, source: str) -> Executable:
        """Compile with NVRTC."""
        return CudaProgram(self, interface, source)

    def record(self, launches: Sequence[Launch]) -> Replay:
        """Prepare CUDA graphs."""
        return CudaReplay(self, launches)

    def prepare(self, launches: Sequence[Launch]) -> Callable[[], object]:
        """Make a graph."""
        singly = super().prepare(launches)
        suits = launches and self.only_gpu and not self.current_stream().ptr
        return as_graph(self, launches, singly) if suits else singly

    def synchronize(self) -> None:
        """Wait for every stream."""
        self.streams.drain()

    def new_queue(self) -> Queue:
        """Return a stream of our own."""
        return self.streams.take()

    def current_queue(self) -> Queue:
        """Return CuPy's current stream."""
        return CudaQueue(self, self.current_stream())

    def queue_name(self) -> str:
        """Name the stream by its handle."""
        stream = self.current_stream().ptr
        return f"stream {stream:#x}" if stream else "default"

    def mark(self) -> Mark:
        """Record an event."""
        return self.streams.mark(self.current_stream().ptr)

    def wait_for(self, mark: Mark) -> None:
        """Leave the waiting to the stream, if the mark is any GPU's event."""
        if isinstance(mark, CudaMark):
            self.call("cuStreamWaitEvent", self.current_stream().ptr, mark.event.ptr, 0)
        else:
            mark.synchronize()

    def order(self, earlier: int, later: int) -> None:
        """Hold one stream's later work until another has done what it has now."""
        mark = CudaMark(self, earlier)
        self.call("cuStreamWaitEvent", later, mark.event.ptr, 0)

    def new_alarm(self) -> Alarm:
        """Return a word of pinned memory."""
        return CudaAlarm(self)

    def usage(self, executable: Executable) -> Usage | None:
        """Ask the driver."""
        return executable.usage() if isinstance(executable, CudaProgram) else None

    def joules(self) -> float | None:
        """Read NVML's counter, which moves only every few hundredths of a second."""
        return self._energy()

    @functools.cached_property
    def _energy(self) -> Callable[[], float | None]:
        return open_counter(cupy.cuda.Device(self.number).pci_bus_id)

    def on_stream(
        self, stream: int, allocate: Allocate, joined: bool
    ) -> contextlib.AbstractContextManager[object]:
        """Make a stream CuPy's current one."""
        return ForeignStream(self, stream, allocate, joined)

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

    def quick_native(self, like: Buffer) -> Wrap | None:
        """Return what views a part of a block from CuPy's pool as a contiguous array."""
        shape, dtype, pointer = like.shape, like.dtype, cupy.cuda.MemoryPointer

        def wrap(memory: Any, address: int) -> Any:
            if not isinstance(memory, pointer):
                return None
            offset = address - memory.ptr
            return cupy.ndarray(shape, dtype, memory + offset if offset else memory)

        return wrap if like.contiguous else None

    def quick_empty(self, like: Buffer) -> Empty | None:
        """Leave it to CuPy."""
        shape, dtype, made = like.shape, like.dtype, self.streams.made

        def empty() -> tuple[Any, int]:
            if made:
                self._order_streams()
            array = cupy.ndarray(shape, dtype)
            return array, array.data.ptr

        return empty if self.only_gpu else None

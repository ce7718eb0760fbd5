"""The protocol that every device implements.

Memory is named by integer addresses. They need not be real ones: a device whose memory is opaque
hands out any ranges that do not overlap, and looks them up again when it launches.

Only the abstract methods must be written. The others have defaults that are right for a device with
a single queue of work, or with none.
"""

from __future__ import annotations

import abc
import contextlib
import functools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from lanework.compiler.codegen.abi import Interface
    from lanework.compiler.passes import Lowered
    from lanework.runtime.buffer import Buffer

PAUSE_SECONDS = 0.05
"""How often a replay comes back to Python."""

Allocate = Callable[[int], tuple[Any, int]]
Empty = Callable[[], tuple[Any, int]]
"""Returns a new array, and its address."""
Wrap = Callable[[Any, int], Any]
"""Makes an array of a handle and an address, or returns None if it cannot."""


class Multiprocessor(NamedTuple):
    """What the blocks that run together on one of a GPU's units have between them.

    Each block takes `reserved_shared_bytes` besides the shared memory that it asks for.
    """

    threads: int
    blocks: int
    registers: int
    shared_bytes: int
    reserved_shared_bytes: int = 0


class Usage(NamedTuple):
    """What a compiled program takes: shared memory for each block, the rest for each thread.

    `local_bytes` includes registers that were spilled.
    """

    registers: int
    shared_bytes: int
    local_bytes: int


@dataclass(frozen=True)
class Limits:
    """A device's size: bytes of memory, cores or multiprocessors, and what one block may use.

    `wide_atomics` says whether it has atomic updates of 64-bit numbers. `multiprocessor` describes
    one of the `units`, where that is known.
    """

    memory: int
    units: int
    block_threads: int = 1024
    shared_bytes: int = 227 * 1024
    local_bytes: int = 128 * 1024
    float64: bool = True
    wide_atomics: bool = True
    multiprocessor: Multiprocessor | None = None


@dataclass(frozen=True)
class Tuning:
    """Constants that change how fast the library's kernels run, and never what they compute.

    Attributes
    ----------
    streaming_threads
        The size of a block that streams through memory.
    blocks_to_fill
        How many such blocks keep the whole device busy.
    refolded_partials
        Up to this many partial sums are cheaper to add again in each block that needs their total
        than in a launch of their own.
    loads_in_flight
        How many loads a thread should start before it waits for the first.
    cache_bytes
        Data up to this size is still on the chip when the next launch reads it.
    access_bytes
        So many consecutive bytes of one thread make one access. With 1, neighbouring elements are
        best left to neighbouring lanes.
    serial_blocks
        Whether one core runs a block's warps in turn. Work that is all branches and scattered
        accesses then gains nothing from a block of more than one thread.
    vector_bytes
        With `serial_blocks`, the size of a register. A block of just so many lanes spills least.
    """

    streaming_threads: int
    blocks_to_fill: int
    refolded_partials: int
    cache_bytes: int
    loads_in_flight: int = 1
    access_bytes: int = 1
    serial_blocks: bool = False
    vector_bytes: int = 32

    def neighbours(self, dtype: np.dtype[Any]) -> int:
        """Return how many consecutive elements of a type one thread should take at once."""
        return max(1, self.access_bytes // dtype.itemsize)


class Executable(Protocol):
    """A compiled program."""

    def launch(self, faults: int, fields: tuple[Any, ...]) -> None:
        """Queue a launch. `faults` and then `fields` are the struct of `compiler.codegen.abi`."""


class Launch(NamedTuple):
    """The arguments of one `Executable.launch`, kept for later."""

    executable: Any
    faults: int
    fields: tuple[Any, ...]


class Replay(Protocol):
    """Launches that are ready to be repeated."""

    def run(self, times: int, flag: Buffer | None, pause: Callable[[int], None]) -> int:
        """Run the launches `times` over, and return how often they ran.

        No round begins once the integer in `flag` is nonzero; the first launch does not write it.
        `pause` is called with the count so far about every `PAUSE_SECONDS`.
        """


class Mark:
    """A place in a queue of work. This one had been reached when it was made."""

    def __init__(self) -> None:
        self._seconds = time.perf_counter()

    def done(self) -> bool:
        """Say whether the work before the mark has finished."""
        return True

    def synchronize(self) -> None:
        """Wait for the work before the mark."""

    def seconds_since(self, earlier: Any) -> float:
        """Wait for this mark and another of the same device, and return the time between them."""
        return float(self._seconds - earlier._seconds)


class Queue:
    """Work that is done in order, beside that of other queues. This one is the device's only."""

    def __init__(self, device: Device) -> None:
        self.device = device

    def current(self) -> contextlib.AbstractContextManager[object]:
        """Return a context in which this thread's launches, copies and marks go to the queue."""
        return contextlib.nullcontext()

    def selected(self) -> contextlib.AbstractContextManager[object]:
        """Return what `current` does, less whatever only a user's own code needs in it."""
        return self.current()

    def done(self) -> bool:
        """Say whether the queue is empty."""
        with self.selected():
            return self.device.mark().done()


class Alarm(Protocol):
    """A word on the host that a launch sets, through `address`, when it records a fault."""

    address: int

    def rang(self) -> bool:
        """Wait for the current queue, say whether the word was set, and clear it."""


# No `abc.ABC`, whose `isinstance` takes as long as a tenth of a launch.
class Device:
    """A place where arrays live and kernels run. A queue's work is done in order.

    Attributes
    ----------
    name
        What `lanework.device` takes, such as ``"cuda:0"``.
    description
        The hardware's own name.
    accelerator
        Whether the device has memory of its own. Work follows data that is there.
    simulated
        Whether it only imitates hardware, so that the time which work takes there means nothing.
    approximates
        Whether it has the ``fast_*`` operations of its own.
    caveats
        A sentence for each way in which it falls short, such as giving other bits.
    exploits_disjoint_arrays
        Whether `generate` needs to know if arguments overlap.
    masks_lanes
        Whether a store by some lanes of a warp costs more than one by all.
    packs_accesses
        Whether a thread can access several aligned elements at once.
    target
        Names all that `generate` depends on besides Lanework itself, so that its results can be
        kept on disk. With None they are not.
    routines
        For "gemm" and "fft", the module that calls the vendor's library, where there is one.
    """

    name: str
    description: str
    limits: Limits
    tuning: Tuning
    accelerator = True
    simulated = False
    approximates = False
    caveats: tuple[str, ...] = ()
    exploits_disjoint_arrays = False
    masks_lanes = False
    packs_accesses = False
    target: str | None = None
    routines: Mapping[str, str] = MappingProxyType({})

    @abc.abstractmethod
    def allocate(self, nbytes: int) -> tuple[Any, int]:
        """Return a handle and an address. The memory is freed when the handle is dropped."""

    @abc.abstractmethod
    def upload(self, address: int, host: NDArray[Any]) -> None:
        """Copy a contiguous array to the device. The array may be changed afterwards."""

    @abc.abstractmethod
    def download(self, address: int, host: NDArray[Any]) -> None:
        """Wait for the queued work, and fill a contiguous array from the device."""

    @abc.abstractmethod
    def generate(self, lowered: Lowered, aliased: bool) -> str:
        """Return a program's source. Arrays that it writes overlap no others unless `aliased`."""

    @abc.abstractmethod
    def compile(self, interface: Interface, source: str) -> Executable:
        """Build a program."""

    @abc.abstractmethod
    def record(self, launches: Sequence[Launch]) -> Replay:
        """Prepare launches for repeating."""

    def prepare(self, launches: Sequence[Launch]) -> Callable[[], object]:
        """Return what queues some launches once, as soon as can be. Any thread may call it."""

        def start() -> None:
            for executable, faults, fields in launches:
                executable.launch(faults, fields)

        return start

    @abc.abstractmethod
    def synchronize(self) -> None:
        """Wait for the work of every queue."""

    def new_queue(self) -> Queue:
        """Return a queue whose work may overlap that of the others."""
        return self.current_queue()

    def current_queue(self) -> Queue:
        """Return what equals the queue that this thread's work goes to."""
        return self._only_queue

    def queue_name(self) -> str:
        """Return a name for the current queue, by which a profile tells it from the others."""
        return "default"

    @functools.cached_property
    def _only_queue(self) -> Queue:
        return Queue(self)

    def mark(self) -> Mark:
        """Mark the end of the work that is in the current queue."""
        self.synchronize()
        return Mark()

    def wait_for(self, mark: Mark) -> None:
        """Hold the current queue's later work until a mark, of any device, has been reached."""
        mark.synchronize()

    def allocate_pinned(self, nbytes: int) -> NDArray[np.uint8]:
        """Return host memory that the device can copy to and from by itself."""
        return np.empty(nbytes, np.uint8)

    def needs_staging(self, host: NDArray[Any]) -> bool:
        """Say whether an array would travel faster by way of `allocate_pinned`'s memory."""
        return False

    def start_upload(self, address: int, host: NDArray[Any]) -> None:
        """Queue an `upload`. The device keeps the array alive, and may read it until then."""
        self.upload(address, host)

    def start_download(self, address: int, host: NDArray[Any]) -> None:
        """Queue a `download`. The device keeps the array alive, and may write it until then."""
        self.download(address, host)

    def new_alarm(self) -> Alarm | None:
        """Return an alarm, if launches can set one. It saves downloading an empty fault record."""
        return None

    def usage(self, executable: Executable) -> Usage | None:
        """Return what a program of this device takes, where that is known."""
        return None

    def joules(self) -> float | None:
        """Return the energy used since some fixed time, where there is a counter."""
        return None

    def on_stream(
        self, stream: int, allocate: Allocate, joined: bool
    ) -> contextlib.AbstractContextManager[object]:
        """Use another library's stream and memory for a while, in order with ours if `joined`."""
        return contextlib.nullcontext()

    def native(self, buffer: Buffer) -> Any:
        """Return a buffer as the array type that users of this device expect, without a copy."""
        return buffer

    def quick_native(self, like: Buffer) -> Wrap | None:
        """Return a quicker `native` for one layout, in memory that `allocate` gave, if any."""
        return None

    def quick_empty(self, like: Buffer) -> Empty | None:
        """Return what makes `native` arrays of one contiguous layout without `allocate`, if any."""
        return None

    def __repr__(self) -> str:
        return f"<lanework device {self.name}: {self.description}>"

    def __reduce__(self) -> tuple[Any, ...]:
        from lanework.runtime.registry import device

        return device, (self.name,)

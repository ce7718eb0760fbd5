"""The protocol that every device implements.

Memory is named by integer addresses. They need not be real ones: a device whose memory is opaque
hands out any ranges that do not overlap, and looks them up again when it launches.
"""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from lanework.compiler.codegen.abi import Interface
    from lanework.compiler.passes import Lowered
    from lanework.runtime.buffer import Buffer

PAUSE_SECONDS = 0.05
"""How often a replay comes back to Python."""


@dataclass(frozen=True)
class Limits:
    """A device's size: bytes of memory, cores or multiprocessors, and what one block may use."""

    memory: int
    units: int
    block_threads: int = 1024
    shared_bytes: int = 227 * 1024
    local_bytes: int = 128 * 1024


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
    """

    streaming_threads: int
    blocks_to_fill: int
    refolded_partials: int
    cache_bytes: int
    loads_in_flight: int = 1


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


# No `abc.ABC`, whose `isinstance` takes as long as a tenth of a launch.
class Device:
    """A place where arrays live and kernels run. Work is done in the order in which it is queued.

    Attributes
    ----------
    name
        What `lanework.device` takes, such as ``"cuda:0"``.
    description
        The hardware's own name.
    accelerator
        Whether the device has memory of its own. Work follows data that is there.
    exploits_disjoint_arrays
        Whether `generate` needs to know if arguments overlap.
    target
        Names all that `generate` depends on besides Lanework itself, so that its results can be
        kept on disk. With None they are not.
    """

    name: str
    description: str
    limits: Limits
    tuning: Tuning
    accelerator = True
    exploits_disjoint_arrays = False
    target: str | None = None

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

    @abc.abstractmethod
    def synchronize(self) -> None:
        """Wait for the queued work."""

    def on_stream(self, stream: int) -> contextlib.AbstractContextManager[object]:
        """Queue work on another library's stream for a while, in order with our own."""
        return contextlib.nullcontext()

    def native(self, buffer: Buffer) -> Any:
        """Return a buffer as the array type that users of this device expect, without a copy."""
        return buffer

    def __repr__(self) -> str:
        return f"<lanework device {self.name}: {self.description}>"

    def __reduce__(self) -> tuple[Any, ...]:
        from lanework.runtime.registry import device

        return device, (self.name,)

"""The simulator as a device: its memory, and launches that have finished when they return."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from lanework.lang.errors import DeviceError
from lanework.runtime import registry
from lanework.runtime.device import PAUSE_SECONDS, Device, Executable, Launch, Replay, Tuning
from lanework.runtime.interrupts import uninterrupted
from lanework.sim.heap import Heap

if TYPE_CHECKING:
    from lanework.compiler.codegen.abi import Interface
    from lanework.compiler.passes import Lowered
    from lanework.runtime.buffer import Buffer

# Those of a very small GPU and a very small CPU, so that the library takes the paths that it has
# for large data at sizes that can be simulated.
_TUNINGS = {
    "sim": Tuning(256, 16, 1024, cache_bytes=1 << 16, loads_in_flight=8, access_bytes=16),
    "sim:cpu": Tuning(32, 4, 1, cache_bytes=1 << 16, serial_blocks=True),
}


class SimDevice(Device):
    """An interpreter of the IR, with memory of its own."""

    description = "a GPU simulator that finds data races"
    simulated = True
    target = "sim"

    def __init__(self, name: str, tuning: Tuning) -> None:
        self.name = name
        self.tuning = tuning
        self.limits = registry.device("cpu").limits
        self._heap = Heap()

    def allocate(self, nbytes: int) -> tuple[Any, int]:
        """Take the memory from NumPy, under an address that means nothing to the host."""
        return self._heap.allocate(nbytes)

    def upload(self, address: int, host: NDArray[Any]) -> None:
        """Copy within the host."""
        self._heap.bytes_at(address, host.nbytes)[:] = host.reshape(-1).view(np.uint8)

    def download(self, address: int, host: NDArray[Any]) -> None:
        """Copy within the host."""
        host.reshape(-1).view(np.uint8)[:] = self._heap.bytes_at(address, host.nbytes)

    def generate(self, lowered: Lowered, aliased: bool) -> str:
        """Return the IR as JSON."""
        from lanework.compiler.ir.serialization import to_data

        return json.dumps(to_data(lowered.program))

    def compile(self, interface: Interface, source: str) -> Executable:
        """Prepare the IR for interpreting."""
        from lanework.compiler.ir.serialization import from_data
        from lanework.sim.program import SimProgram

        return SimProgram(from_data(json.loads(source)), interface, self._heap)

    def record(self, launches: Sequence[Launch]) -> Replay:
        """Keep the launches."""
        return _Replay(launches, self._heap)

    def synchronize(self) -> None:
        """Do nothing, since nothing is ever queued."""


class _Replay:
    def __init__(self, launches: Sequence[Launch], heap: Heap) -> None:
        self._launches = launches
        self._heap = heap

    def run(self, times: int, flag: Buffer | None, pause: Callable[[int], None]) -> int:
        paused = time.perf_counter()
        for done in range(times):
            if flag is not None and self._heap.bytes_at(flag.address, flag.nbytes).any():
                return done
            if time.perf_counter() - paused > PAUSE_SECONDS:
                pause(done)
                paused = time.perf_counter()
            with uninterrupted():
                for executable, faults, fields in self._launches:
                    executable.launch(faults, fields)
        return times


def count() -> int:
    """Return the number of devices of this kind that are listed."""
    return 1


def count_gpus() -> int:
    """Return 0, since a simulator is never the default."""
    return 0


def open_device(address: str) -> Device:
    """Return ``sim``, or ``sim:cpu``, on which the library makes the same choices as on a CPU."""
    name = "sim" if address in ("", "0") else f"sim:{address}"
    if name not in _TUNINGS:
        raise DeviceError(f"there is no device '{name}'; the simulators are {', '.join(_TUNINGS)}")
    return SimDevice(name, _TUNINGS[name])

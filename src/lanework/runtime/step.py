"""Recording launches, to repeat them with no Python in between."""

from __future__ import annotations

import contextlib
import operator
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from lanework.lang.types import Array
from lanework.runtime import transfer
from lanework.runtime.arguments import follow
from lanework.runtime.boundary import Guest, in_order_with
from lanework.runtime.buffer import Buffer
from lanework.runtime.device import PAUSE_SECONDS, Device, Launch, Replay
from lanework.runtime.dispatch import Dispatcher, issue
from lanework.runtime.faults import FaultRecord
from lanework.runtime.interrupts import uninterrupted
from lanework.runtime.lease import Lease
from lanework.runtime.libraries import library_of
from lanework.runtime.printing import Log
from lanework.runtime.scratch import Scratch
from lanework.runtime.settings import CURRENT, Call, Settings, applied, requested_device, use
from lanework.runtime.variant import Variant


@Dispatcher
def _gate() -> None:
    """Lead a step whose own first launch writes the flag."""


class Step:
    """Recorded launches. See `record`."""

    def __init__(self, device: Device | None) -> None:
        self.device = device
        # Whether it only shows `planned` what a call launches.
        self.for_plan = False
        # Whether it will surely run many times, and whether a launch was chosen by that.
        self.frequent, self.asked_if_frequent = True, False
        self._launches: list[Launch] = []
        self._calls: list[Call] = []
        self._first_written: list[Buffer] = []
        self._guests: list[Guest] = []
        self._written: list[Guest] = []
        self._leases: list[Lease] = []
        self._faults: FaultRecord | None = None
        self._scratch: list[Scratch] = []
        self._log: Log | None = None
        self._replays: dict[bool, Replay] = {}
        self._complete = False

    def add(self, variant: Variant, fields: tuple[Any, ...], args: tuple[Any, ...]) -> None:
        """Append a launch, and keep its arrays alive."""
        self.device = self.device or variant.device
        if variant.device is not self.device:
            raise ValueError(f"a step on {self.device.name} cannot launch on {variant.device.name}")
        if variant.checked:
            self._faults = self._faults or FaultRecord(self.device)
        if not self._launches:
            self._first_written = [Guest.of(follow(args, path)).buffer for path in variant.written]
        address = self._faults.address if self._faults else 0
        each = self._phases(variant, fields) if variant.needs_scratch else [fields]
        self._launches += (Launch(variant.executable, address, phase) for phase in each)
        self._calls.append((variant, fields, args))
        self._leases += (follow(args, path) for path in variant.leases)

    def rely_on(self, lease: Lease) -> None:
        """Refuse to run once a lease has expired."""
        self._leases.append(lease)

    def _require_leases(self) -> None:
        for lease in self._leases:
            lease.require()

    def _phases(self, variant: Variant, fields: tuple[Any, ...]) -> list[tuple[Any, ...]]:
        if (count := variant.interface.launches) is None:
            raise ValueError(
                f"{variant.interface.name}() has lw.grid_barrier() in a loop, so its launches "
                "cannot be recorded; record one round of the loop, and repeat it with step.run"
            )
        self._scratch.append(scratch := Scratch(variant, fields, self._log))
        self._log = scratch.log
        return [scratch.fields(number) for number in range(count)]

    def _report(self) -> None:
        if self._log:
            self._log.flush(by_thread=False)
        if self._faults:
            self._faults.raise_fault()

    def calls(self) -> list[Call]:
        """Return what was given to `add`."""
        return self._calls

    def involve(self, guests: Iterable[Guest], written: Iterable[Guest]) -> None:
        """Note arrays whose libraries each run must wait for, and those that it must tell."""
        self._guests += guests
        self._written += written

    def run(
        self,
        times: int = 1,
        until: Array | None = None,
        *,
        progress: Callable[[int], None] | None = None,
    ) -> int:
        """Repeat the launches, wait for them, and return how many times they ran.

        Parameters
        ----------
        times
            The most repeats.
        until
            One boolean or integer on the step's device. It is read before each repeat, and none
            begins once it is nonzero.
        progress
            Called with the count so far, about every 50 ms.
        """
        if not self._complete or CURRENT.get().step is not None:
            raise RuntimeError("a step runs after its lw.record block has ended without an error")
        if operator.index(times) < 0:
            raise ValueError(f"a step cannot run {times} times")
        if self.device is None or not self._launches or not times:
            return 0
        self._require_leases()
        watched = [] if until is None else [self._flag(until)]
        flag = watched[0].buffer if watched else None

        def pause(count: int) -> None:
            self._report()
            if progress:
                progress(count)
                self._require_leases()

        with in_order_with(self._guests + watched):
            try:
                count = self._repeat(self.device, min(int(times), 1 << 62), flag, pause)
            finally:
                for guest in self._written:
                    guest.wrote()
            self._report()
        return count

    def _repeat(
        self, device: Device, times: int, flag: Buffer | None, pause: Callable[[int], None]
    ) -> int:
        observer = CURRENT.get().observer
        if observer and observer.splits_steps:
            return self._launch_singly(device, times, flag, pause)
        replay = self._replay(device, flag)
        if observer is None:
            return replay.run(times, flag, pause)
        with observer.replaying(device, self._calls) as repeats:

            def noting_pause(count: int) -> None:
                repeats.count = count
                pause(count)

            repeats.count = replay.run(times, flag, noting_pause)
            return repeats.count

    def _launch_singly(
        self, device: Device, times: int, flag: Buffer | None, pause: Callable[[int], None]
    ) -> int:
        unobserved, paused = CURRENT.get()._replace(observer=None), time.perf_counter()
        for count in range(times):
            with applied(unobserved):
                if flag is not None and transfer.read(flag).any():
                    return count
            if time.perf_counter() - paused > PAUSE_SECONDS:
                pause(count)
                paused = time.perf_counter()
            with use(deferred=True), uninterrupted():
                for call in self._calls:
                    issue(*call)
        device.synchronize()
        return times

    def _flag(self, until: Array) -> Guest:
        if not library_of(until):
            raise TypeError(f"until must be an array that a kernel sets, not {until!r}")
        guest = Guest.of(until)
        guest.require_in_place()
        buffer = guest.buffer
        if buffer.size != 1 or buffer.dtype.kind not in "biu":
            raise ValueError(
                f"until must hold one boolean or integer, not {buffer.size} {buffer.dtype}"
            )
        if self.device and buffer.device is not self.device:
            raise ValueError(
                f"until is on {buffer.device.name}, and the step on {self.device.name}"
            )
        return guest

    def _replay(self, device: Device, flag: Buffer | None) -> Replay:
        gated = flag is not None and any(map(flag.overlaps, self._first_written))
        if gated not in self._replays:
            launches = self._launches
            if gated:
                with record(device) as gate:
                    _gate.over(1)()
                launches = gate._launches + launches
            self._replays[gated] = device.record(launches)
        return self._replays[gated]

    def __repr__(self) -> str:
        return f"<lanework step of {len(self._launches)} launches>"


@contextlib.contextmanager
def record(device: str | Device | None = None) -> Iterator[Step]:
    """Capture the launches and device copies of a ``with`` block, without running them.

    The step keeps its arrays alive, and its scalars as they were. The arrays must be on the device
    already: a transfer to or from the host raises. A fault is raised by `Step.run`.

    Examples
    --------
    >>> import numpy as np
    >>> import lanework as lw
    >>> @lw.kernel
    ... def halve(x, small):
    ...     x[0] /= 2
    ...     small[0] = x[0] < 1
    >>> x, small = np.array([100.0]), np.array([False])
    >>> with lw.record("cpu") as step:
    ...     halve.over(1)(x, small)
    >>> step.run(1000, until=small)
    7
    """
    outer = CURRENT.get()
    if outer.step is not None:
        raise RuntimeError("lw.record cannot be used inside another lw.record")
    step = Step(requested_device(device))
    with applied(Settings(step.device, outer.deferred, outer.reproducible, step, outer.observer)):
        yield step
    step._complete = True

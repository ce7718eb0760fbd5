"""Time several ways to do one job, side by side, and check what each returns."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from benchmarks.harness.machine import Machine

Call = Callable[[], Any]
Check = Callable[[str, Any], None]  # takes a contender's name and its result; raises if wrong

TURNS = 5
SHORTEST_SAMPLE = 2e-3  # seconds: long enough to hide the clock and one synchronisation
PATIENCE = 10  # budgets that a slow contender may spend on reaching three samples
LOOK, MOST_LOOKS = 0.01, 40  # seconds: long enough for a spinning thread's time to show


@dataclass
class Timing:
    """One contender's seconds a call, or the reason that it has none."""

    seconds: float | None = None  # the median
    spread: float | None = None  # the interquartile range over the median
    samples: int = 0
    setup: float | None = None
    first: float | None = None
    form: str | None = None
    error: str | None = None

    def summarise(self, samples: list[float]) -> None:
        self.seconds, self.samples = statistics.median(samples), len(samples)
        if len(samples) > 1:
            low, _, high = statistics.quantiles(samples, method="inclusive")
            self.spread = (high - low) / self.seconds


@dataclass(frozen=True)
class Form:
    """A call, with the name of the variant that it uses."""

    name: str
    call: Call


Setup = Callable[[], Call | Form]  # untimed preparation, which returns the call to time


class WrongResult(Exception):
    """A contender ran, but its answer is wrong."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise WrongResult(message)


def one_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"[:300]


def measure(
    machine: Machine,
    contenders: Mapping[str, Setup],
    check: Check,
    budget: float | None = None,
    pause: float | None = None,
) -> dict[str, Timing]:
    """Warm each contender up, time them in turns, and check the first and last result of each.

    A contender that raises or fails the check gets an error in place of a time.
    """
    budget = machine.budget if budget is None else budget
    entries = [_Entry(name, machine) for name in contenders]
    for entry in entries:
        with entry.guarded():
            entry.warm_up(contenders[entry.name])
            check(entry.name, entry.result)
    for turn in range(1, TURNS + 1):
        for entry in entries:
            if entry.timing.error is None:
                with entry.guarded():
                    _rest(machine.pause if pause is None else pause)
                    entry.take_turn(budget * turn / TURNS, budget * PATIENCE)
    for entry in entries:
        if entry.timing.error is None:
            with entry.guarded():
                check(entry.name, entry.result)
                entry.timing.summarise(entry.samples)
    return {entry.name: entry.timing for entry in entries}


def _rest(pause: float) -> None:
    """Sleep, and go on until no thread spins: MKL's keep their cores for 0.2 s after a call."""
    time.sleep(max(pause - LOOK, 0))
    for _ in range(MOST_LOOKS if pause else 0):
        before = time.process_time()
        time.sleep(LOOK)
        if time.process_time() - before < LOOK / 5:
            return


def fastest(
    machine: Machine, forms: Mapping[str, Setup], check: Check = lambda name, result: None
) -> tuple[str, str]:
    """Race a peer's variants briefly. Returns the winner's name, and a label for the table."""
    timings = measure(machine, forms, check, machine.budget / 5)
    seconds = {name: t.seconds for name, t in timings.items() if t.seconds is not None}
    failures = "; ".join(f"{name} failed: {t.error}" for name, t in timings.items() if t.error)
    if not seconds:
        raise RuntimeError(failures)
    winner = min(seconds, key=seconds.__getitem__)
    return winner, f"{winner} ({failures})" if failures else winner


def fastest_form(machine: Machine, forms: Mapping[str, Setup], check: Check) -> Form:
    """The quickest of a peer's variants that passes the check, ready to be timed."""
    winner, label = fastest(machine, forms, check)
    call = forms[winner]()
    return Form(label, call.call if isinstance(call, Form) else call)


@dataclass
class _Entry:
    """A contender while it is being timed."""

    name: str
    machine: Machine
    timing: Timing = field(default_factory=Timing)
    samples: list[float] = field(default_factory=list)
    call: Call = lambda: None
    result: Any = None
    batch: int = 1
    spent: float = 0.0

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.timing.error = one_line(error)

    def warm_up(self, setup: Setup) -> None:
        start = time.perf_counter()
        call = setup()
        self.machine.synchronize()
        self.timing.setup = time.perf_counter() - start
        if isinstance(call, Form):
            self.timing.form, call = call.name, call.call
        self.call = call
        self.timing.first = self._run_batch()

    def take_turn(self, allowance: float, patience: float) -> None:
        """Sample until `allowance` seconds are spent in all. A slow call gets one sample a turn."""
        wanted = len(self.samples) + (len(self.samples) < 3 and self.spent < patience)
        while self.spent < allowance or len(self.samples) < wanted:
            elapsed = self._run_batch()
            self.spent += elapsed
            if elapsed < SHORTEST_SAMPLE:
                self.batch *= 2
            else:
                self.samples.append(elapsed / self.batch)

    def _run_batch(self) -> float:
        call, synchronize = self.call, self.machine.synchronize
        self.result = None  # lets an allocator reuse the memory
        synchronize()
        start = time.perf_counter()
        for _ in range(self.batch - 1):
            call()
        self.result = call()
        synchronize()
        return time.perf_counter() - start

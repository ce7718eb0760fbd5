"""What a benchmark is, and how one is found by name."""

import importlib
import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol, cast

import benchmarks
from benchmarks.harness.machine import Machine
from benchmarks.harness.rows import Row
from benchmarks.harness.targets import Target


class Unavailable(Exception):
    """A case's input is not on this machine. The case is skipped, and the run is partial."""


@dataclass(frozen=True)
class Case:
    """One row of a table, not yet measured.

    `load` builds a slow input and caches it. The loads of a benchmark run in parallel threads and
    finish before anything is timed.
    """

    name: str
    run: Callable[[], Row]
    load: Callable[[], object] | None = None


class Benchmark(Protocol):
    """A module of this package. Its docstring is the method that the report prints."""

    def cases(self, machine: Machine) -> Iterable[Case]: ...

    def targets(self, machine: Machine) -> list[Target]: ...


def names() -> list[str]:
    modules = pkgutil.iter_modules(benchmarks.__path__)
    return sorted(m.name for m in modules if not m.ispkg and not m.name.startswith("_"))


def load(name: str) -> Benchmark:
    return cast(Benchmark, importlib.import_module(f"benchmarks.{name}"))

"""A compiled kernel on the CPU, and a recorded step."""

from __future__ import annotations

import ctypes
import functools
import math
import struct
import time
from collections.abc import Callable, Sequence
from typing import Any

from lanework.compiler.codegen.abi import Interface
from lanework.lang.types import WARP
from lanework.runtime.buffer import Buffer
from lanework.runtime.cpu import jit, pool
from lanework.runtime.device import PAUSE_SECONDS, Launch

# So many operations on a warp take a few microseconds, which sharing them out would not shorten.
_BRIEF_OPERATIONS = 4000
# A replay whose jobs take more seconds than this each is always shared out, and one whose
# jobs are long is not even timed, which would put off its pauses.
_SHORT_JOB, _LONG_JOB = 10e-6, 500e-6
# A race has so many laps each way, of at most so many rounds.
_LAPS, _LAP = 6, 4
_WORTH_A_RACE = 4 * _LAPS * _LAP

_Run = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64)


class CpuProgram:
    """Machine code that runs a range of units: blocks, or the warps of a launch by ``over``."""

    def __init__(self, interface: Interface, source: str) -> None:
        layout, operations = interface.layout, interface.operations
        self._library = jit.load(source, ["run", "cost"])
        self._run = _Run(self._library["run"])
        self._pack_arguments = struct.Struct(layout).pack
        self._pack_job = struct.Struct(pool.JOB + layout).pack
        self._code, self._cost = self._library["run"], self._library["cost"]
        self._rank = interface.rank
        self._lanes = 1 if interface.threads else WARP
        warps = max(1, interface.threads // WARP)
        self._brief_units = _BRIEF_OPERATIONS // (operations * warps) if operations else 1

    def _units(self, fields: tuple[Any, ...]) -> int:
        rank = self._rank
        units: int = -(-fields[rank] // self._lanes) * math.prod(fields[1:rank])
        return units

    def job(self, faults: int, fields: tuple[Any, ...]) -> bytes:
        """Return a launch in the form that the pool takes."""
        return self._pack_job(self._code, self._cost, self._units(fields), faults, *fields)

    def launch(self, faults: int, fields: tuple[Any, ...]) -> None:
        """Run a launch to its end."""
        units = -(-fields[1] // self._lanes) if self._rank == 1 else self._units(fields)
        if units <= self._brief_units:
            self._run(self._pack_arguments(faults, *fields), 0, units)
        else:
            pool.ready().dispatch(self._pack_job(self._code, self._cost, units, faults, *fields))

    def prepared(self, faults: int, fields: tuple[Any, ...]) -> Callable[[], object]:
        """Return what does as `launch` does."""
        if (units := self._units(fields)) <= self._brief_units:
            return functools.partial(self._run, self._pack_arguments(faults, *fields), 0, units)
        job = self.job(faults, fields)
        return lambda: pool.ready().dispatch(job)


class CpuReplay:
    """Jobs for the pool's native loop.

    Whether short jobs gain by more threads depends on how long their data takes to pass between
    the cores, which no one job can tell. So a long run begins with a race between the two ways.
    """

    def __init__(self, launches: Sequence[Launch]) -> None:
        self._launches = launches
        jobs = [launch.executable.job(launch.faults, launch.fields) for launch in launches]
        self._jobs = (ctypes.c_char_p * len(jobs))(*jobs)
        self._alone, self._racing = False, True

    def run(self, times: int, flag: Buffer | None, pause: Callable[[int], None]) -> int:
        """Repeat the jobs."""
        address, size = (0, 0) if flag is None else (flag.address, flag.dtype.itemsize)
        done, jobs = 0, self._jobs

        def repeat(alone: bool, rounds: int, seconds: float) -> float:
            """Return the seconds that a job took on average."""
            nonlocal done
            threads, began = pool.ready(), time.perf_counter()
            runner, limit = threads.alone if alone else threads.together, int(seconds * 1e9)
            ran = int(threads.replay(runner, jobs, len(jobs), rounds, address, size, limit))
            done += ran
            return (time.perf_counter() - began) / (ran * len(jobs)) if ran else math.inf

        while True:
            if self._racing and times - done > _WORTH_A_RACE:
                self._race(lambda alone: repeat(alone, _LAP, _SHORT_JOB * len(jobs)))
            repeat(self._alone, times - done, PAUSE_SECONDS)
            if done == times or (size and any(ctypes.string_at(address, size))):
                return done
            pause(done)

    def _race(self, lap: Callable[[bool], float]) -> None:
        if lap(False) > _LONG_JOB:
            self._alone = self._racing = False
            return
        # The best of several, since the first are slowed by waking threads and moving data.
        shared = min(lap(False) for _ in range(_LAPS))
        self._alone = shared < _SHORT_JOB and min(lap(True) for _ in range(_LAPS)) < shared

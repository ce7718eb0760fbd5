"""The time from defining a small kernel (saxpy) to having its result, in a fresh process.

The main columns have an empty cache folder. `warm` is the next process, which finds the kernel on
disk. `import` is the library's import, which only the second case counts. Numba loads LLVM
and most of its compiler there, while Lanework puts all that off until the first call, where it
takes four fifths of the time. On the GPU, `import` includes CuPy and creating the context.

The CPU's peer is a serial `numba.njit(cache=True)`, which compiles sooner than a parallel one. The
GPU's is a CuPy `RawKernel` from CUDA C, timed once; it has no target.
"""

import json
import statistics
import tempfile
from functools import partial

from benchmarks.harness.catalogue import Case
from benchmarks.harness.machine import Machine
from benchmarks.harness.processes import python
from benchmarks.harness.rows import OURS, Row
from benchmarks.harness.targets import Target
from benchmarks.harness.timing import Timing, one_line

CACHES = ("LANEWORK_CACHE", "NUMBA_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH")


def cases(machine: Machine) -> list[Case]:
    found = [Case("saxpy", partial(compare, machine, imported=True))]
    if machine.kind == "cpu":
        found.append(Case("saxpy, from the import on", partial(compare, machine, imported=False)))
    return found


def targets(machine: Machine) -> list[Target]:
    return [Target("5x sooner than Numba", 5.0)] if machine.kind == "cpu" else []


def compare(machine: Machine, imported: bool) -> Row:
    libraries = (OURS, "RawKernel" if machine.cuda else "Numba")
    row = Row({library: Timing() for library in libraries}, scored=machine.kind == "cpu")
    trials: dict[str, list[dict[str, float]]] = {library: [] for library in libraries}
    for _ in range(1 if machine.quick or machine.cuda else 5):
        for library, timing in row.timings.items():
            try:
                trials[library].append(_trial(machine, library))
            except Exception as error:
                timing.error = one_line(error)
    for library, timing in row.timings.items():
        if timing.error is None:
            before = [0 if imported else trial["import"] for trial in trials[library]]
            timing.summarise(
                [t.pop("cold") + s for t, s in zip(trials[library], before, strict=True)]
            )
            for phase in trials[library][0]:
                seconds = statistics.median(trial[phase] for trial in trials[library])
                row.details[f"{library} {phase} ms"] = 1e3 * seconds
    return row


def _trial(machine: Machine, library: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        arguments = ("-m", "benchmarks.programs.first_saxpy", library, machine.device)
        run = partial(python, *arguments, settings=dict.fromkeys(CACHES, folder))
        cold = json.loads(run())
        seconds = {"cold": cold["call"], "import": cold["imports"]}
        if not machine.quick:
            seconds["warm"] = json.loads(run())["call"]
    return seconds

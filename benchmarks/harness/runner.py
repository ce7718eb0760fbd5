"""Run one benchmark: build its inputs, measure each case, print and save as it goes."""

import datetime as dt
import shlex
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.harness.catalogue import Benchmark, Case, Unavailable
from benchmarks.harness.machine import Machine
from benchmarks.harness.results import Run
from benchmarks.harness.rows import Row
from benchmarks.harness.tables import LiveTable
from benchmarks.harness.timing import one_line


def run(name: str, benchmark: Benchmark, machine: Machine, folder: Path, only: str | None) -> Run:
    start = time.perf_counter()
    command = ["python", "-m", "benchmarks", name, "--device", machine.device]
    command += ["--quick"] * machine.quick + (["--only", only] if only else [])
    today = dt.date.today().isoformat()
    result = Run(name, machine.kind, shlex.join(command), today, machine.describe())
    cases = [case for case in benchmark.cases(machine) if (only or "") in case.name]
    if not cases:
        return result

    print(f"\n{name} on {machine.description}, {machine.bandwidth / 1e9:.0f} GB/s", flush=True)
    _load_inputs(cases, machine)
    table = LiveTable(case.name for case in cases)
    for case in cases:
        try:
            row = case.run()
        except Unavailable as reason:
            print(f"  {case.name} skipped: {reason}", flush=True)
            continue
        except Exception as error:
            row = Row(error=one_line(error))
        row.case = case.name
        result.rows.append(row)
        result.save(folder)
        table.add(row)
        machine.release()

    result.verdicts = [target.judge(result.rows) for target in benchmark.targets(machine)]
    result.complete = not machine.quick and not only and len(result.rows) == len(cases)
    for verdict in result.verdicts:
        print(f"{verdict.outcome}: {verdict.target}: {verdict.measured}")
    print(f"saved {result.save(folder)} after {time.perf_counter() - start:.0f} s", flush=True)
    return result


def _load_inputs(cases: list[Case], machine: Machine) -> None:
    """Build inputs in parallel, the largest (last) first. A failure recurs in its own case."""
    with ThreadPoolExecutor(machine.threads) as pool:
        for case in reversed(cases):
            if case.load:
                pool.submit(case.load)

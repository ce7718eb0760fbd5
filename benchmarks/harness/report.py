"""Write the performance page from saved runs."""

import inspect
from itertools import groupby
from pathlib import Path

from benchmarks.harness import catalogue, tables
from benchmarks.harness.results import Run, complete_runs

INTRODUCTION = """\
# Performance

`python -m benchmarks report` writes this page from the JSON in `benchmarks/results/`. Each table
is one run, with Lanework and its peers timed in turns and each one's result checked. Times are
medians after a warm-up, with the device synchronised; a call that takes seconds may be timed once.

| column | meaning |
| --- | --- |
| speed-up | The fastest peer's time over Lanework's. |
| floor | The bytes that must move, over the memory bandwidth measured in the same run. |
| of floor | Lanework's speed as a share of the floor's. Data in a cache can exceed 100%. |
| first call | Lanework's first call on that case, with any compilation or cache load. |
| spread | The widest interquartile range in the row, over its median. |

A case marked * has no target. A target is *incomplete* when a peer that it needs did not run."""


def write(results: Path, page: Path) -> bool:
    """Returns False, and leaves the page alone, when there is no complete run."""
    runs = complete_runs(results)
    if runs:
        page.parent.mkdir(parents=True, exist_ok=True)
        page.write_text(render(runs), encoding="utf-8")
    return bool(runs)


def render(runs: list[Run]) -> str:
    summary = [
        {
            "benchmark": f"[{run.benchmark}](#{run.benchmark})",
            "device": run.kind,
            "target": verdict.target,
            "measured": verdict.measured,
            "outcome": verdict.outcome if verdict.outcome == "met" else f"**{verdict.outcome}**",
        }
        for run in runs
        for verdict in run.verdicts
    ]
    parts = [INTRODUCTION, *(["## Targets", tables.markdown(summary)] if summary else [])]
    for name, group in groupby(runs, key=lambda run: run.benchmark):
        parts.append(f"## {name}")
        if name in catalogue.names():
            parts.append(inspect.getdoc(catalogue.load(name)) or "")
        for run in group:
            parts += _section(run)
    return "\n\n".join(parts) + "\n"


def _section(run: Run) -> list[str]:
    machine = run.machine
    software = [f"{name} {version}" for name, version in machine["versions"].items()]
    software += [f"`{name}={value}`" for name, value in machine["settings"].items()]
    facts = [
        f"Command: `{run.command}`, on {run.date}",
        f"Device: {machine['device']}; {machine['bandwidth'] / 1e9:.0f} GB/s measured",
        f"Host: {machine['host']}; {machine['threads']} threads",
        f"Software: {', '.join(software)}",
        *(failure for row in run.rows for failure in tables.failures(row)),
    ]
    return [
        f"### {run.benchmark} on {run.kind}",
        tables.markdown([tables.cells(row) for row in run.rows]),
        "\n".join(f"- {fact}" for fact in facts),
    ]

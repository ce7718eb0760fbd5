"""A run of one benchmark on one device, and its JSON file."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.harness.rows import Row
from benchmarks.harness.targets import Verdict
from benchmarks.harness.timing import Timing


@dataclass
class Run:
    benchmark: str
    kind: str
    command: str
    date: str
    machine: dict[str, Any]
    complete: bool = False
    rows: list[Row] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)

    def save(self, folder: Path) -> Path:
        """Write atomically. Only a complete run takes the name that the report reads."""
        folder.mkdir(parents=True, exist_ok=True)
        full = folder / f"{self.benchmark}-{self.kind}.json"
        partial = full.with_suffix(".partial.json")
        draft = full.with_suffix(".tmp")
        draft.write_text(json.dumps(asdict(self), indent=1) + "\n", encoding="utf-8")
        draft.replace(partial)
        return partial.replace(full) if self.complete else partial


def read(path: Path) -> Run:
    fields = json.loads(path.read_text(encoding="utf-8"))
    for row in fields["rows"]:
        row["timings"] = {name: Timing(**timing) for name, timing in row["timings"].items()}
    fields["rows"] = [Row(**row) for row in fields["rows"]]
    fields["verdicts"] = [Verdict(**verdict) for verdict in fields["verdicts"]]
    return Run(**fields)


def complete_runs(folder: Path) -> list[Run]:
    return [run for run in map(read, sorted(folder.glob("*.json"))) if run.complete]

"""Rows as text, for the terminal and for Markdown."""

from collections.abc import Iterable, Mapping, Sequence

from benchmarks.harness.rows import OURS, Row


def number(value: float) -> str:
    return f"{value:.0f}" if value >= 99.95 or isinstance(value, int) else f"{value:#.3g}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{number(seconds * scale)} {unit}"


def cells(row: Row) -> dict[str, str]:
    """The row's text by column. A case outside the targets is starred."""
    text = {"case": row.case if row.scored else f"{row.case} *"}
    for name, timing in row.timings.items():
        text[name] = "failed" if timing.error else duration(timing.seconds)
    if row.peers:
        text["speed-up"] = f"{row.speedup:.2f}x" if row.speedup else "-"
    if row.floor is not None:
        text["floor"] = duration(row.floor)
        text["of floor"] = f"{row.floor_share:.0%}" if row.floor_share else "-"
    if OURS in row.timings and row.timings[OURS].first is not None:
        text["first call"] = duration(row.timings[OURS].first)
    if spreads := [t.spread for t in row.timings.values() if t.spread is not None]:
        text["spread"] = f"{max(spreads):.0%}"
    for name, value in row.details.items():
        text[name] = "-" if value is None else value if isinstance(value, str) else number(value)
    for name, timing in row.timings.items():
        if timing.form:
            text[f"{name} form"] = timing.form
    return text


def failures(row: Row) -> list[str]:
    errors = {"the case": row.error} | {name: t.error for name, t in row.timings.items()}
    return [f"{row.case}: {name} failed: {error}" for name, error in errors.items() if error]


class LiveTable:
    """Prints each row as it finishes, and the header again if a row brings new columns."""

    def __init__(self, cases: Iterable[str]) -> None:
        self._widths = {"case": max(map(len, ["case", *cases])) + len(" *")}

    def add(self, row: Row) -> None:
        text = cells(row)
        if new := [name for name in text if name not in self._widths]:
            self._widths |= {name: max(len(name), len(text[name]), 7) for name in new}
            self._print({name: name for name in self._widths})
        self._print(text)
        for failure in failures(row):
            print(f"  ! {failure}", flush=True)

    def _print(self, text: Mapping[str, str]) -> None:
        (_, first), *others = self._widths.items()
        rest = (text.get(name, "-").rjust(width) for name, width in others)
        print(text["case"].ljust(first), *rest, sep="  ", flush=True)


def markdown(rows: Sequence[Mapping[str, str]]) -> str:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    lines = [columns, ["---"] * len(columns)]
    lines += [[row.get(name, "-").replace("|", r"\|") for name in columns] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)

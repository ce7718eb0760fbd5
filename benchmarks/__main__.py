"""The command line: `python -m benchmarks NAME... --device D`, or `python -m benchmarks report`."""

import argparse
import sys
from pathlib import Path

from benchmarks.harness import catalogue, report, runner
from benchmarks.harness.machine import open_machine

FOLDER = Path(__file__).resolve().parent


def main(argv: list[str] | None = None) -> int:
    """Exit with 1 if Lanework failed a case. A failed peer or a missed target is only shown."""
    known = catalogue.names()
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description="Time Lanework beside its peers."
    )
    add = parser.add_argument
    add("names", nargs="+", metavar="NAME", help=f"{', '.join(known)}; or all; or report")
    add("--device", default="cpu", help="a Lanework device (default: cpu)")
    add("--quick", action="store_true", help="a few small cases and fewer repeats")
    add("--only", metavar="SUBSTRING", help="only the cases whose name contains this")
    add("--results", metavar="DIR", type=Path, default=FOLDER / "results", help="where JSON goes")
    add("--output", type=Path, default=FOLDER.parent / "docs/performance.md", help="for report")
    options = parser.parse_args(argv)

    if options.names == ["report"]:
        if not report.write(options.results, options.output):
            parser.error(f"no full results in {options.results}")
        print(f"wrote {options.output}")
        return 0
    if unknown := sorted(set(options.names) - {*known, "all"}):
        parser.error(f"no benchmark named {', '.join(unknown)}; choose from {', '.join(known)}")

    with open_machine(options.device, quick=options.quick) as machine:
        runs = [
            runner.run(name, catalogue.load(name), machine, options.results, options.only)
            for name in (known if "all" in options.names else options.names)
        ]
    rows = [row for run in runs for row in run.rows]
    if options.only and not rows:
        parser.error(f"no case has {options.only!r} in its name")
    return int(any(row.failed for row in rows))


if __name__ == "__main__":
    sys.exit(main())

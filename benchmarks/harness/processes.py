"""Run Python in a fresh process."""

import compileall
import functools
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@functools.cache
def _write_bytecode() -> None:
    """Installing did this for the peers, and a checkout may have none."""
    compileall.compile_dir(ROOT / "src", quiet=2)


def python(*arguments: object, settings: Mapping[str, str] | None = None) -> str:
    """The standard output of `python ARGUMENTS`, run where `benchmarks` can be imported."""
    _write_bytecode()
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env={**os.environ, **(settings or {})},
        capture_output=True,
        text=True,
        timeout=300,
    )
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2].replace(sys.executable, "python")
        raise RuntimeError(f"exit status {done.returncode}: {last_line}")
    return done.stdout

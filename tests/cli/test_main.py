import errno
import subprocess
import sys
import warnings
from importlib import metadata

import pytest

from lanework.cli.errors import ComputationError, exit_status


@pytest.mark.parametrize("arguments", [[], ["--help"], ["-h"]])
def test_help_lists_the_commands(run, arguments):
    outcome = run(*arguments)
    assert outcome.status == 0
    assert "devices" in outcome.stdout
    assert "solve" in outcome.stdout


def test_version(run):
    assert run("--version").stdout == f"lanework {metadata.version('lanework')}\n"


def test_help_loads_no_heavy_package():
    command = [sys.executable, "-X", "importtime", "-m", "lanework", "solve", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Usage: lanework solve" in process.stdout
    loaded = {line.split()[-1] for line in process.stderr.splitlines()}
    assert not loaded & {"scipy", "llvmlite", "matplotlib", "cupy"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["slove"], "slove"), (["solve", "--rtl", "1"], "--rtl"), (["solve", "--rhs"], "--rhs")],
)
def test_a_usage_error_is_one_line(run, arguments, cause):
    run(*arguments).assert_failed(2, cause)


@pytest.mark.parametrize(
    ("error", "status", "line"),
    [
        (ValueError("two\n  lines"), 2, "error: two lines"),
        (FileNotFoundError(errno.ENOENT, "No such file", "A.mtx"), 2, "error: A.mtx: No such file"),
        (OSError(errno.ENOSPC, "No space left"), 1, "error: No space left"),
        (ComputationError("diverged"), 1, "error: diverged"),
        (MemoryError(), 1, "error: out of memory"),
        (KeyError("k"), 1, "error: KeyError: 'k' (LANEWORK_DEBUG=1 shows where)"),
        (KeyboardInterrupt(), 130, "interrupted"),
    ],
)
def test_each_failure_is_a_status_and_one_line(capsys, monkeypatch, error, status, line):
    def command():
        warnings.warn("beside the point", stacklevel=1)
        raise error

    monkeypatch.delenv("LANEWORK_DEBUG", raising=False)
    assert exit_status(command) == status
    assert capsys.readouterr() == ("", f"lanework: {line}\n")


@pytest.mark.filterwarnings("default")
def test_a_warning_is_one_line(capsys):
    assert exit_status(lambda: warnings.warn("take care", stacklevel=1)) == 0
    assert capsys.readouterr().err == "lanework: warning: take care\n"


def test_debugging_lets_the_traceback_through(monkeypatch):
    monkeypatch.setenv("LANEWORK_DEBUG", "1")
    with pytest.raises(ZeroDivisionError):
        exit_status(lambda: 1 // 0)

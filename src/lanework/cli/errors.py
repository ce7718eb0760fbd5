"""How every command ends: an exit status and, on failure, one line that names the cause."""

import os
import sys
import warnings
from collections.abc import Callable

import typer

import lanework as lw

FAILED = 1
BAD_INPUT = 2
INTERRUPTED = 130


class ComputationError(Exception):
    """The input was acceptable, but the work did not succeed."""


def exit_status(command: Callable[[], int | None]) -> int:
    """Run a command, print its warnings or what stopped it, and return its exit status.

    ``LANEWORK_DEBUG=1`` lets an exception through, with its traceback.
    """
    try:
        # Warnings are held back, so that a failure is one line.
        with warnings.catch_warnings(record=True) as caught:
            status = command() or 0
    except KeyboardInterrupt:
        status = INTERRUPTED
    except Exception as error:
        if os.environ.get("LANEWORK_DEBUG") == "1":
            raise
        status, cause = _classify(error)
        _say(f"error: {cause}")
        return status

    if status == INTERRUPTED:
        _say("interrupted")
    else:
        for warning in caught:
            _say(f"warning: {warning.message}")
    return status


def _classify(error: Exception) -> tuple[int, str]:
    match error:
        case typer.TyperException():
            return error.exit_code, error.format_message()
        case ComputationError():
            return FAILED, str(error)
        case MemoryError():
            return FAILED, f"out of memory: {error}".removesuffix(": ")
        case OSError(filename=None):  # No path is at fault: a full disk, say.
            return FAILED, error.strerror or str(error)
        case OSError():
            return BAD_INPUT, f"{error.filename}: {error.strerror}"
        case ValueError() | TypeError() | lw.DeviceError():
            return BAD_INPUT, str(error)
        case _:
            return FAILED, f"{type(error).__name__}: {error} (LANEWORK_DEBUG=1 shows where)"


def _say(message: str) -> None:
    print("lanework:", *(line.strip() for line in message.splitlines()), file=sys.stderr)

"""The ``lanework`` command.

Each subcommand is a module that parses, calls the library and prints. It imports the library inside
its functions, so that ``--help`` and a mistyped option answer at once.
"""

import atexit
import gc
from collections.abc import Sequence
from typing import Annotated

import typer

from lanework.cli import devices, pagerank, solve, spmv
from lanework.cli.errors import exit_status

__all__ = ["app", "main"]

_OBJECTS_BETWEEN_COLLECTIONS = 200_000

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(devices.devices)
app.command()(pagerank.pagerank)
app.command()(solve.solve)
app.command()(spmv.spmv)


@app.callback(invoke_without_command=True)
def _lanework(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """General-purpose GPU computing, with the same results on a CPU."""
    if version:
        from importlib import metadata

        print(f"lanework {metadata.version('lanework')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, by default the process's own, and return its exit status."""
    if arguments is None:
        # Imports make many objects and little garbage. Nor need the last collection look at them.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
    command = typer.main.get_command(app)
    return exit_status(lambda: command.main(arguments, "lanework", standalone_mode=False))

"""A matrix in any format times a vector, with the caller's next step fused in."""

from __future__ import annotations

from typing import Any

from lanework.lang.function import func
from lanework.lang.intrinsics import unroll
from lanework.lang.types import WARP, Array, Const, Scalar
from lanework.primitives.summation import Summation, Sweep
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.formats import Finished, Storage


@func
def _row(row: int, inside: bool, totals: Any, finish: Any, arguments: Any, sweep: Sweep) -> Any:
    total = totals.total(row)
    terms = tuple(sweep.partials.dtype.type(0) for _ in unroll(sweep.sums))
    if inside:
        found = finish(row, total, *arguments)
        terms = tuple(sweep.partials.dtype.type(found[k]) for k in unroll(sweep.sums))
    return terms


@kernel(checked=False)
def _finish_rows(
    sweep: Sweep, totals: Any, by_block: Const[bool], finish: Const[Any], arguments: Any
) -> None:
    sweep.run(_row, totals.by_block() if by_block else totals, finish, arguments, sweep)


def finish_rows(totals: Any, y: Buffer, finish: Any, *arguments: Any, sums: int = 0) -> Summation:
    """Call ``finish(row, total, *arguments)`` for each row, and add up the tuples it returns."""
    by_block = False
    if hasattr(totals, "launch"):
        if not sums:
            totals.launch(finish, *arguments)
            return Summation(y.device, len(y), 0)
        # Sums need the rows in order. A heavy sweep gives a block of several warps just one leaf.
        by_block = hasattr(totals, "by_block") and y.device.tuning.streaming_threads > WARP
        if not by_block:
            totals.launch(_store, y)
            totals = Finished(y)
    summation = Summation(y.device, len(y), sums, heavy=not isinstance(totals, Finished))
    summation.launch(_finish_rows)(summation.sweep, totals, by_block, finish, arguments)
    return summation


def multiply_then(
    storage: Storage, x: Buffer, y: Buffer, finish: Any, *arguments: Any, sums: int = 0
) -> Summation:
    """Call ``finish(row, total, *arguments)`` with each element of ``A @ x``.

    It returns a tuple of `sums` real terms, which are added up in the widest float. It must not
    write `x`. `y` has the type of the totals. It is scratch, but `finish` may write it at `row`.
    """
    return finish_rows(storage.row_totals(x, y), y, finish, *arguments, sums=sums)


@func
def _store(row: int, total: Scalar, y: Array) -> None:
    y[row] = total


def multiply(storage: Storage, x: Buffer, y: Buffer) -> None:
    """Write ``A @ x`` to `y`, worked out in the type of `y`."""
    totals = storage.row_totals(x, y)
    if not isinstance(totals, Finished):
        finish_rows(totals, y, _store, y)

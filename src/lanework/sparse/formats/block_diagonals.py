"""``bdia``: blocks of 32 rows, each with only the diagonals on which it has entries.

A block is a warp's, and its diagonals are the lines of `lines`: 32 values, a column index and a
mask. So a band may drift or change from block to block, and be of any width. A line's values and
its 32 elements of ``x`` are consecutive, and neighbouring lines read nearly the same part of ``x``,
which therefore stays in the nearest cache.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lanework.lang.function import func
from lanework.lang.intrinsics import block_index, index, lane
from lanework.lang.types import WARP, Array, Const, Scalar
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows
from lanework.sparse.formats import Finished
from lanework.sparse.formats.lines import (
    MOST_PIECES,
    ROWS,
    Lines,
    build_lines,
    fold_stages,
    plan_lines,
)
from lanework.sparse.formats.order import PIECE
from lanework.sparse.formats.stages import Reads, Stage

if TYPE_CHECKING:
    from lanework.sparse.model.statistics import Statistics

MOST_PADDING = 8
"""The most slots for each entry, unless there are but few in all."""

FEW_SLOTS = 1 << 23

# More lines at once would take the registers of half a GPU's warps.
_MOST_AT_ONCE = 4


class BlockDiagonals(NamedTuple):
    """The storage."""

    lines: Lines

    def row_totals(self, x: Buffer, y: Buffer) -> Any:
        """Finish the longest rows, and return what gives each row's total."""
        A, batch = self.lines, min(y.device.tuning.loads_in_flight, _MOST_AT_ONCE)
        if (partials := A.room_for_partials(y[:, None])) is not None:
            _add_parts.blocks(A.partial, WARP)(A, x, partials, batch)
            A.fold(partials, y[:, None])
        return _Totals(A, x, y if A.partial else None, y.dtype.type, batch)

    def refilled(self, source: CompressedRows) -> BlockDiagonals:
        """Return the same pattern with other values."""
        return BlockDiagonals(self.lines.refilled(source))

    def extract(self, into: CompressedRows) -> None:
        """Write the columns and the values."""
        self.lines.extract(into)


class _Totals(NamedTuple):
    A: Lines
    x: Array
    finished: Array
    kind: Any
    batch: Const[int]

    @func
    def total(self, row: int) -> Scalar:
        task = self.A.partial + row // WARP
        total = self.A.row_total(task, lane(), self.x, self.kind, self.batch)
        if self.finished is not None and self.A.tasks[task, ROWS] == 0:
            total = Finished(self.finished).total(row)
        return total


@kernel(checked=False)
def _add_parts(A: Lines, x: Array, partials: Array, batch: Const[int]) -> None:
    partials[index(), 0] = A.row_total(block_index(), lane(), x, partials.dtype.type, batch)


def explodes(slots: int, entries: int, few: int = FEW_SLOTS) -> bool:
    """Say whether a padded format has too many slots for its entries."""
    return slots > max(few, MOST_PADDING * entries)


def refusal(format: str, layout: str, slots: int, entries: int) -> ValueError:
    """Return the error for padding that `explodes`."""
    return ValueError(
        f"the matrix does not fit the format {format}: {layout}, so padding would turn its "
        f"{entries:,} entries into {slots:,}, {slots / entries:,.1f} times as many; "
        "sell takes any matrix"
    )


def build_block_diagonals(source: CompressedRows) -> BlockDiagonals:
    """Convert a matrix."""
    plan, lines = plan_lines(source, height=WARP, depth=1, slope=1)
    if explodes(WARP * lines, source.entries):
        layout = f"its blocks of {WARP} rows have {lines:,} diagonals"
        raise refusal("bdia", layout, WARP * lines, source.entries)
    return BlockDiagonals(build_lines(source, plan, lines))


def bdia_stages(A: Statistics) -> list[Stage]:
    """Describe a product, whose `extra` are the empty slots."""
    lines, task = A.entries * A.locality.diagonals, MOST_PIECES * PIECE
    nbytes = lines * (WARP * A.element_bytes + 8) + A.rows * A.element_bytes + A.x_bytes(A.entries)
    fullest = np.minimum(A.windows, task).reshape(-1, WARP).sum(axis=1).max()
    chain = max(fullest * A.locality.diagonals, min(A.lengths.longest, task))
    slots, reads = lines * WARP, Reads(misses=A.short.along.misses * A.entries)
    stage = Stage("bdia", nbytes, A.rows, slots, slots - A.entries, chain=chain, reads=reads)
    return [stage, *fold_stages(A, WARP)]

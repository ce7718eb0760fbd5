"""``brcv``: bands of up to six rows that share one list of columns, which is stored once.

The list is the union of the rows' columns, as the lines of `lines`, in chunks of four. Where rows
repeat a pattern, as the unknowns of a finite element's node do, that is block-sparse storage with
blocks of any width. A sample of the rows chooses the height, which is 1 if they share too little.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lanework.lang.function import func
from lanework.lang.intrinsics import index
from lanework.lang.types import Array
from lanework.primitives.compaction import selected
from lanework.primitives.scans import scan
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows, index_type
from lanework.sparse.formats import Finished
from lanework.sparse.formats.band_windows import multiply_by_windows
from lanework.sparse.formats.lines import (
    MOST_PIECES,
    Lines,
    build_lines,
    fold_stages,
    merged,
    one_by_one,
    own_number,
    pattern_of,
    plan_lines,
)
from lanework.sparse.formats.order import PIECE
from lanework.sparse.formats.stages import Stage
from lanework.sparse.formats.tiles import multiply_by_tiles

if TYPE_CHECKING:
    from lanework.sparse.model.statistics import Statistics

HEIGHTS = (1, 2, 3, 4, 6)
DEPTH = 4

# The sample is some windows of rows, which every height divides.
_WINDOW, _WINDOWS = 24, 48
# Finding where the columns change takes a pass, so a cut that needs none wins a near tie.
_FOR_CHANGES = 1 / 8


class Bands(NamedTuple):
    """The storage."""

    lines: Lines

    def row_totals(self, x: Buffer, y: Buffer) -> Any:
        """Leave each row's total in `y`."""
        A, tuning = self.lines, y.device.tuning
        if tuning.serial_blocks:
            multiply_by_tiles(A, x[:, None], y[:, None])
        else:
            multiply_by_windows(A, x, y)
        return Finished(y)

    def refilled(self, source: CompressedRows) -> Bands:
        """Return the same pattern with other values."""
        return Bands(self.lines.refilled(source))

    def extract(self, into: CompressedRows) -> None:
        """Write the columns and the values."""
        self.lines.extract(into)


class Cut(NamedTuple):
    """A way to cut rows into bands, and the lines that it is expected to need for each entry.

    If `at_changes`, a band also ends wherever a row's columns differ from those of the one before.
    """

    height: int
    at_changes: bool
    lines_per_entry: float


@func
def _repeats(source: CompressedRows, row: int) -> bool:
    """Say whether a row has the columns of the one before it. Long rows are not compared."""
    before, start = int(source.row_starts[max(row - 1, 0)]), int(source.row_starts[row])
    length = int(source.row_starts[row + 1]) - start
    if length != start - before or length > 4 * PIECE or row == 0:
        return False
    return all(source.columns[before + k] == source.columns[start + k] for k in range(length))


@kernel(checked=False)
def _sample(source: CompressedRows, windows: int, found: Array) -> None:
    """Count the lines of each band's first piece, by height. Height 0 has the rows that repeat."""
    height, place = divmod(own_number(), found.shape[1])
    window, within = divmod(place, _WINDOW)
    if height < len(found):
        row = window * ((len(source.row_starts) + _WINDOW - 2) // _WINDOW) // windows * _WINDOW
        row += within
        count, rows = 0, min(height, len(source.row_starts) - 1 - row)
        if height == 0:
            count = int(row + 1 < len(source.row_starts) and _repeats(source, row))
        elif rows > 0 and within % height == 0 and _WINDOW % height == 0:
            for _ in merged(source, row, rows, 0, 0):
                count += 1
        found[height, place] = count


def choose_cut(source: CompressedRows) -> Cut:
    """Return the cheapest cut, judged on a sample of the rows."""
    if not source.entries:
        return Cut(1, False, 1.0)
    device, windows = source.columns.device, min(_WINDOWS, -(-source.height // _WINDOW))
    counts = Buffer.empty(device, (max(HEIGHTS) + 1, windows * _WINDOW), np.int32)
    one_by_one(_sample, counts.size, device)(pattern_of(source), windows, counts)
    found = transfer.read(counts)
    lines, entries = -(-found // DEPTH) * DEPTH, max(1, int(found[1].sum()))
    # A CPU's registers are best filled by three rows, and it reads its cache at less cost.
    serial = device.tuning.serial_blocks
    heights = [height for height in HEIGHTS if not (serial and height == 4)]
    line_cost = 0.6 if serial else 2
    cuts = [Cut(height, False, int(lines[height].sum()) / entries) for height in heights]
    places = np.arange(counts.shape[1])
    in_run = places - np.maximum.accumulate(places * (found[0] == 0))
    cuts += [Cut(h, True, int(lines[1, in_run % h == 0].sum()) / entries) for h in heights[1:]]

    def cost(cut: Cut) -> float:
        """Count slots, and a line's index and row of the other operand as some more."""
        return cut.lines_per_entry * (cut.height + line_cost + _FOR_CHANGES * cut.at_changes)

    return min(cuts, key=cost)


@kernel(checked=False)
def _mark_changes(source: CompressedRows, marks: Array) -> None:
    if own_number() < len(marks):
        marks[own_number()] = 0 if _repeats(source, own_number()) else own_number()


@kernel(checked=False)
def _mark_tops(runs: Array, height: int, marks: Array) -> None:
    marks[index()] = (index() - int(runs[index()])) % height == 0


def _tops_at_changes(source: CompressedRows, height: int) -> Buffer:
    device, rows = source.columns.device, source.height
    changes, tops = Buffer.empty(device, rows, index_type(rows)), Buffer.empty(device, rows, bool)
    one_by_one(_mark_changes, rows, device)(pattern_of(source), changes)
    _mark_tops.over(rows)(scan(np.maximum, changes, device=device), height, tops)
    return selected(None, tops)


def build_bands(source: CompressedRows) -> Bands:
    """Convert a matrix."""
    height, at_changes, _ = choose_cut(source)
    tops = _tops_at_changes(source, height) if at_changes else None
    return Bands(build_lines(source, *plan_lines(source, height, DEPTH, 0, tops)))


def brcv_stages(A: Statistics) -> list[Stage]:
    """Describe a product, whose `extra` are the lines."""
    (height, _, lines_per_entry), task = A.cut, MOST_PIECES * PIECE
    lines, bands = A.entries * lines_per_entry, A.rows / height
    nbytes = lines * (height * A.element_bytes + 5) + 20 * bands + A.rows * A.element_bytes
    nbytes += A.x_bytes(A.entries)
    chain = min(A.lengths.longest, task) * height * lines_per_entry
    guesses, waves = min(bands, A.rows * A.uneven), A.waves(A.windows, task)
    reads = A.short.along.times(A.entries - A.long_entries).plus(A.long.along.times(A.long_entries))
    kernel = "brcv" if height > 1 else "lone"
    stage = Stage(kernel, nbytes, bands, lines * height, lines, guesses, chain, waves, reads)
    return [stage, *fold_stages(A, height)]

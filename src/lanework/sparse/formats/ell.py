"""``ell``, in which every row has room for the longest, and ``hyb``, which caps that room.

Rows keep their order, so a thread's slot is its row. In ``hyb`` what does not fit is ``coo``, whose
sums go on from those of the padded part. A long row is there as a whole, since its pieces count
from its first entry.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanework.lang.function import func
from lanework.lang.intrinsics import index, lane
from lanework.lang.types import WARP, Array, Scalar
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows, index_type
from lanework.sparse.formats import Finished
from lanework.sparse.formats.columns import NARROW, WINDOW
from lanework.sparse.formats.csr import tile_stages
from lanework.sparse.formats.lengths import Lengths, row_lengths, span
from lanework.sparse.formats.order import PIECE
from lanework.sparse.formats.slice_sums import SHORT_BATCH, Reader, reader
from lanework.sparse.formats.slices import Slices, build_slices, outline, slice_height
from lanework.sparse.formats.stages import Stage, padding
from lanework.sparse.formats.tails import Tails, take_tails
from lanework.sparse.formats.windows import WindowProduct
from lanework.sparse.products import multiply

if TYPE_CHECKING:
    from lanework.sparse.model.statistics import Statistics

MOST_PADDING = 10
ALWAYS_FITS = 1 << 24
"""``ell`` takes up to so many places, or else `MOST_PADDING` for each entry."""

# An entry costs about so many times as much in ``coo`` as a place does in ``ell``.
_COO_COST = 3


class _Totals(NamedTuple):
    reader: Reader

    @func
    def total(self, row: int) -> Scalar:
        height = self.reader.A.height
        return self.reader.slot_total(row // height, lane() % height)


class Padded(NamedTuple):
    """Slices of equal size with the rows in order, and the rest of the rows that are longer."""

    slices: Slices
    tails: Tails | None

    def row_totals(self, x: Buffer, y: Buffer) -> Any:
        """Return what gives each row's total."""
        if self.tails is None:
            product = reader(self.slices, x, y, SHORT_BATCH)
            serial = y.device.tuning.serial_blocks
            return WindowProduct(product, None, None, y) if serial else _Totals(product)
        multiply(Padded(self.slices, None), x, y)
        self.tails.multiply(x, y, continuing=True)
        return Finished(y)

    def refilled(self, source: CompressedRows) -> Padded:
        """Return the same pattern with other values."""
        tails = self.tails and self.tails.refilled(source)
        return Padded(self.slices.refilled(source, source.row_starts), tails)

    def extract(self, into: CompressedRows) -> None:
        """Write the columns and the values."""
        self.slices.extract(into, into.row_starts)
        if self.tails:
            self.tails.extract(into)


@kernel(checked=False)
def _lay_out(row_starts: Array, room: int, A: Slices) -> None:
    row, rows = index(), len(row_starts) - 1
    if row < len(A.lengths):
        length = span(row_starts, row)[1]
        A.lengths[row] = 0 if length > max(room, PIECE) else min(length, room)
    if row % A.height == 0:
        A.starts[row // A.height] = A.lines(room) if 0 <= row - A.height < rows else 0


def _padded(source: CompressedRows, room: int) -> Slices:
    device, slots = source.values.device, -(-source.height // WINDOW) * WINDOW
    height = slice_height(device.tuning)
    # The greatest power of two that divides the room costs no padding.
    pack = min(device.tuning.neighbours(source.values.dtype), 4, room & -room or 1)
    lengths = Buffer.empty(device, slots, np.uint8 if room <= PIECE else index_type(room))
    lines = Buffer.empty(device, slots // height + 1, index_type(slots // height * room))
    slices = outline(lines, lengths, height, pack)
    _lay_out.over(slots + 1)(source.row_starts, room, slices)
    return build_slices(slices, source, source.row_starts)


def ell_objection(rows: int, longest: int, entries: int) -> str | None:
    """Say why a matrix does not fit ``ell``."""
    places = -(-rows // WARP) * WARP * longest
    if places <= max(ALWAYS_FITS, MOST_PADDING * entries):
        return None
    return (
        f"padding its {rows:,} rows to the {longest:,} entries of the longest would take "
        f"{places:,} places, {places / entries:,.1f} times its {entries:,} entries"
    )


def build_ell(source: CompressedRows) -> Padded:
    """Convert a matrix to ``ell``."""
    longest = row_lengths(source).longest
    if against := ell_objection(source.height, longest, source.entries):
        raise ValueError(f"the matrix does not fit the format ell: {against}; hyb or sell takes it")
    return Padded(_padded(source, longest), None)


def hyb_room(lengths: Lengths) -> int:
    """Return how many entries of each row ``hyb`` pads to: as many as a third of the rows have."""
    at_least = lengths.counts[::-1].cumsum()[-2::-1]
    return int(np.count_nonzero(at_least * _COO_COST >= max(lengths.rows, 1)))


def build_hyb(source: CompressedRows) -> Padded:
    """Convert a matrix to ``hyb``."""
    lengths = row_lengths(source)
    slices = _padded(source, room := hyb_room(lengths))
    overflows = lengths.longest > room
    return Padded(slices, take_tails(source, slices.lengths, numbered=True) if overflows else None)


def _padded_stage(A: Statistics, room: int, entries: int, windows: NDArray[np.int64]) -> Stage:
    slots = fetched = float(A.rows * room)
    if not A.tuning.serial_blocks or room > PIECE:
        # A thread stops at the end of its row, and memory comes in pieces of a few rows.
        slots = min(slots, entries * padding(windows, 1 if A.tuning.serial_blocks else WARP))
        fetched = min(fetched, entries * padding(windows, 8))
    nbytes = fetched * (A.value_bytes + (2 if A.width <= NARROW else A.index_bytes))
    nbytes += A.rows * (1 + A.element_bytes) + A.x_bytes(entries)
    kernel, waves = "ell" if room <= PIECE else "wide", A.waves(windows, room)
    guesses, reads = A.rows * A.uneven * (room > PIECE), A.short.across.times(entries)
    return Stage(kernel, nbytes, A.rows, slots, fetched - entries, guesses, room, waves, reads)


def ell_stages(A: Statistics) -> list[Stage] | None:
    """Describe a product in ``ell``."""
    if ell_objection(A.rows, A.lengths.longest, A.entries):
        return None
    return [_padded_stage(A, A.lengths.longest, A.entries, A.windows)]


def hyb_stages(A: Statistics) -> list[Stage]:
    """Describe a product in ``hyb``."""
    room, counts = hyb_room(A.lengths), A.lengths.counts
    kept = int(counts @ np.minimum(np.arange(PIECE + 1), room))
    stages = [_padded_stage(A, room, kept, np.minimum(A.short_windows, room))]
    if rows := int(counts[room + 1 :].sum()) + A.lengths.long_rows:
        # The tails' lengths are as good as random, and their rows of y are read and written.
        uneven = 1 - float(np.sum((counts[room + 1 :] / rows) ** 2))
        tails, *join = tile_stages(A, "coo", rows, A.entries - kept, uneven)
        nbytes = tails.nbytes + 2 * min(A.rows, 4 * rows) * A.element_bytes
        chain = tails.chain - min(room, tails.chain / 2) * (not A.lengths.long_rows)
        stages += [tails._replace(kernel="tails", nbytes=nbytes, chain=chain), *join]
    return stages

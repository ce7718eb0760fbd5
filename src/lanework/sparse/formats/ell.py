"""``ell``, in which every row has room for the longest, and ``hyb``, which caps that room.

Rows keep their order, so a thread's slot is its row. In ``hyb`` what does not fit is ``coo``, whose
sums go on from those of the padded part. A long row is there as a whole, since its pieces count
from its first entry.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lanework.lang.function import func
from lanework.lang.intrinsics import index, lane
from lanework.lang.types import WARP, Array, Scalar
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows, index_type
from lanework.sparse.formats import Finished
from lanework.sparse.formats.columns import WINDOW
from lanework.sparse.formats.lengths import Lengths, row_lengths, span
from lanework.sparse.formats.order import PIECE
from lanework.sparse.formats.slice_sums import SHORT_BATCH, Reader, reader
from lanework.sparse.formats.slices import Slices, build_slices, outline, slice_height
from lanework.sparse.formats.tails import Tails, take_tails
from lanework.sparse.formats.windows import WindowProduct
from lanework.sparse.products import multiply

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

"""``sell``: ELL in slices, each padded only to its own longest row.

The rows of each window of 256 are sorted by length, so a slice's rows are nearly equal, and a
warp's threads finish together. Sorting no further than that keeps neighbouring rows, which use the
same part of x, in one block. It passes the totals through shared memory back into the rows' order.

Long rows are split among the tiles of ``csr``, and multiplied first. So are the few windows whose
columns are too scattered for 16 bits, if the rest are not.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lanework.lang.function import func
from lanework.lang.intrinsics import (
    barrier,
    block_index,
    block_threads,
    index,
    shared,
    thread_index,
    unroll,
)
from lanework.lang.types import Array, Const, Scalar
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows
from lanework.sparse.formats.columns import NARROW, WINDOW, Columns, find_pages
from lanework.sparse.formats.lengths import row_lengths, span
from lanework.sparse.formats.order import PIECE
from lanework.sparse.formats.slices import (
    Reader,
    Slices,
    build_slices,
    choose_pack,
    first_lines,
    reader,
    slice_height,
)
from lanework.sparse.formats.tails import Tails, take_tails
from lanework.sparse.formats.values import Values


class Sorted(NamedTuple):
    """`owners` has each slot's row within its window.

    If there are `tails`, their rows have each window's slots from its `filled` on.
    """

    slices: Slices
    owners: Array
    filled: Array
    tails: Tails | None

    def row_totals(self, x: Buffer, y: Buffer) -> Any:
        """Multiply the rows that are kept apart, and return what multiplies the others."""
        if self.tails:
            self.tails.multiply(x, y, continuing=False)
        filled = self.filled if self.tails else None
        return _Product(reader(self.slices, x, y), self.owners, filled, y)

    def refilled(self, source: CompressedRows) -> Sorted:
        """Return the same pattern with other values."""
        slices = self.slices.refilled(source, _origins(source, self.owners))
        return self._replace(slices=slices, tails=self.tails and self.tails.refilled(source))

    def extract(self, into: CompressedRows) -> None:
        """Write the columns and the values."""
        self.slices.extract(into, _origins(into, self.owners))
        if self.tails:
            self.tails.extract(into)


class _Window(NamedTuple):
    totals: Array

    @func
    def total(self, row: int) -> Scalar:
        return self.totals[row % WINDOW]


class _Product(NamedTuple):
    reader: Reader
    owners: Array
    filled: Array
    y: Array

    @func
    def by_block(self) -> _Window:
        """Work out the totals of the block's window."""
        totals, height = shared(WINDOW, self.y.dtype), self.reader.A.height
        first, thread = block_index() * WINDOW, thread_index()
        for turn in unroll(WINDOW // block_threads(), when=block_threads() == WINDOW):
            before = turn * block_threads()
            owner = int(self.owners[first + before + thread])
            number = (first + before) // height + thread // height
            total = self.reader.slot_total(number, thread % height)
            if self.filled is not None and before + thread >= self.filled[block_index()]:
                total = self.y[min(first + owner, len(self.y) - 1)]
            totals[owner] = total
        barrier()
        return _Window(totals)

    def launch(self, finish: Any, *arguments: Any) -> None:
        """Call ``finish(row, total, *arguments)`` for each row."""
        tuning = self.y.device.tuning
        threads = self.reader.A.height if tuning.serial_blocks else tuning.streaming_threads
        _multiply.blocks(len(self.owners) // WINDOW, threads)(self, finish, arguments)


@kernel(checked=False)
def _multiply(product: _Product, finish: Const[Any], arguments: Any) -> None:
    window = product.by_block()
    for turn in unroll(WINDOW // block_threads(), when=block_threads() == WINDOW):
        own = turn * block_threads() + thread_index()
        if block_index() * WINDOW + own < len(product.y):
            finish(block_index() * WINDOW + own, window.totals[own], *arguments)


@kernel(checked=False)
def _sort_windows(row_starts: Array, A: Slices, owners: Array, kept: Array, filled: Array) -> None:
    """Sort the rows by their lines, of which each slice's count goes to `A.starts`."""
    keys, first = shared(WINDOW, np.int16), block_index() * WINDOW
    for own in range(thread_index(), WINDOW, block_threads()):
        length = span(row_starts, first + own)[1]
        apart = length > PIECE or (length > 0 and A.columns.overflows(block_index()))
        kept[first + own] = 0 if apart else length
        # Longer rows come first, and equal ones keep their order.
        lines = -1 if apart else -(-length // A.pack)
        keys[own] = (lines - 1) * WINDOW + WINDOW - 1 - own
    barrier()
    for own in range(thread_index(), WINDOW, block_threads()):
        key, rank, inside = keys[own], np.int16(0), np.int16(0)
        for other in keys:
            rank += np.int16(other > key)
            inside += np.int16(other >= -WINDOW)
        slot = first + int(rank)
        owners[slot], A.lengths[slot] = own, kept[first + own]
        if slot % A.height == 0:
            A.starts[slot // A.height + 1] = max(key // WINDOW + 1, 0)
        if own == 0:
            filled[block_index()] = inside


@kernel(checked=False)
def _find_origins(row_starts: Array, owners: Array, origins: Array) -> None:
    origins[index()] = span(row_starts, index() // WINDOW * WINDOW + int(owners[index()]))[0]


def _origins(source: CompressedRows, owners: Buffer) -> Buffer:
    origins = Buffer.empty(owners.device, len(owners), source.row_starts.dtype)
    _find_origins.over(len(owners))(source.row_starts, owners, origins)
    return origins


def build_sell(source: CompressedRows, paged: bool | None = None, pack: int = 0) -> Sorted:
    """Convert a matrix to ``sell``."""
    device, windows = source.values.device, -(-source.height // WINDOW)
    census, tuning = row_lengths(source), device.tuning
    shape = slice_height(tuning), pack or choose_pack(census, source.values.dtype, tuning)
    large = source.values.nbytes + source.columns.nbytes > tuning.cache_bytes
    large = large if paged is None else paged
    pages, scattered = find_pages(source) if large and source.width > NARROW else (None, False)
    owners, lengths, kept = (Buffer.empty(device, windows * WINDOW, np.uint8) for _ in range(3))
    filled = Buffer.empty(device, windows, np.int16)
    lines = transfer.zeros(device, windows * WINDOW // shape[0] + 1, source.row_starts.dtype)
    outline = Slices(lines, lengths, Columns(None, pages), Values(None, None), *shape)
    launch = _sort_windows.blocks(windows, tuning.streaming_threads)
    launch(source.row_starts, outline, owners, kept, filled)
    origins, starts = _origins(source, owners), first_lines(lines)
    slices = build_slices(source, origins, lengths, starts, shape, pages=pages)
    tails = take_tails(source, kept, numbered=False) if census.long_rows or scattered else None
    return Sorted(slices, owners, filled, tails)

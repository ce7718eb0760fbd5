"""The products of slices: a thread for each slot on a GPU, and several slots at once on a core."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lanework.lang.block import pairwise
from lanework.lang.function import func
from lanework.lang.intrinsics import evict_first, prefetch, unroll
from lanework.lang.types import Array, Const, Scalar
from lanework.runtime.buffer import Buffer
from lanework.sparse.formats.columns import WINDOW
from lanework.sparse.formats.order import PIECE, add_pieces, times
from lanework.sparse.formats.slices import TOGETHER, Slices

# Scattered loads keep a core from fetching ahead by itself, so it is told to, by so many entries.
_AHEAD = 256

SHORT_BATCH = 4
"""Where x is mostly in the cache, a longer batch gains less than its registers cost in threads."""


class Reader(NamedTuple):
    """Slices times a vector. A thread asks for a `batch` of lines before it waits for the first.

    `table` is None, or a copy in shared memory of the block's one line of pages.
    """

    A: Slices
    x: Array
    table: Array
    dtype: Any
    batch: Const[int]
    fleeting: Const[bool]

    @func
    def slot_total(self, number: int, lane: int) -> Scalar:
        """Return the sum in one lane of a slice."""
        A = self.A
        if self.fleeting:
            evict_first(A.columns.stored)
            A.values.evict_first()
        if A.lengths.dtype == np.uint8:
            return _add_piece(0, self, number, lane)
        pieces = -(-int(A.lengths[number * A.height + lane]) // PIECE)
        return add_pieces(_add_piece, pieces, self.dtype, self, number, lane)

    @func
    def slice_totals(self, number: int) -> Any:
        """Yield each slot of a slice with its sum, in one thread. A slot may come again, mended."""
        A = self.A
        for first in range(0, A.height, TOGETHER):
            sound = False
            if A.lengths.dtype == np.uint8:
                totals = _add_together(self, number, first)
                for k in unroll(TOGETHER):
                    yield number * A.height + first + k, totals[k]
                # Padding changes a sum only by making it NaN, where x is not finite.
                sound = pairwise(totals) == pairwise(totals)
            if not sound:
                for lane in range(first, first + TOGETHER):
                    yield number * A.height + lane, self.slot_total(number, lane)


@func
def _add_together(reader: Reader, number: int, first: int) -> tuple[Scalar, ...]:
    """Add up neighbouring slots with their padding, which costs less than telling it apart."""
    A, kind, slot = reader.A, reader.dtype.type, number * reader.A.height + first
    totals, start = tuple(kind(0) for _ in unroll(TOGETHER)), int(A.starts[number])
    for line in range(start, int(A.starts[number + 1])):
        prefetch(A.columns.stored, A.place(line, first) + _AHEAD)
        for part in unroll(0 if A.values.stored is None else A.run):
            prefetch(A.values.stored, A.place(line * A.run + part, first) + _AHEAD)
        sums: tuple[Any, ...] = ()
        for lane, total in enumerate(totals):
            for k in unroll(A.pack * A.run):
                code = A.columns.stored[A.place(line, first + lane) + k // A.run]
                column = int(A.columns.decode(code, slot // WINDOW))
                if A.columns.pages is not None and A.run > 1:
                    # The padding's page may be the last, and shorter than a run.
                    column = min(column, len(reader.x) - A.run)
                place = A.place(line * A.run + k // A.pack, first + lane) + k % A.pack
                term = times(A.values.get(place), reader.x[column + k % A.run], kind)
                if A.values.stored is None:
                    before = (line - start) * A.pack * A.run + k
                    term = term if before < int(A.lengths[slot + lane]) else kind(0)
                total += term
            sums += (total,)
        totals = sums
    return totals


@func
def _add_piece(piece: int, reader: Reader, number: int, lane: int) -> Scalar:
    A, kind, per_line = reader.A, reader.dtype.type, reader.A.pack * reader.A.run
    first = int(A.starts[number]) + piece * (PIECE // A.pack)
    columns = A.columns if reader.table is None else A.columns._replace(pages=reader.table)
    window = number * A.height // WINDOW if reader.table is None else 0
    length = int(min(A.lengths[number * A.height + lane] - piece * PIECE, PIECE))
    total = kind(0)
    for done in range(0, A.lines(length), reader.batch):
        line, left = first + done, length - done * per_line
        codes: tuple[Any, ...] = ()
        values: tuple[Any, ...] = ()
        for k in unroll(reader.batch):
            codes += _pack(A, A.columns.stored, line + k, lane, k == 0 or k * per_line < left)
        for k in unroll(reader.batch * A.run):
            values += _pack(A, A.values.stored, line * A.run + k, lane, k == 0 or k * A.pack < left)
        found = tuple(int(columns.decode(code, window)) for code in codes)
        elements = tuple(
            reader.x[found[k // A.run] + k % A.run] if k < left else reader.x.dtype.type(0)
            for k in unroll(len(values))
        )
        for k in unroll(len(values)):
            term = times(A.values.meaning(values[k]), elements[k], kind)
            total += term if k < left else kind(0)
    return total


@func
def _pack(A: Slices, stored: Array, line: int, lane: int, wanted: bool) -> tuple[Scalar, ...]:
    """Return a slot's part of a line in one access, or else zeros."""
    found = tuple(0 if stored is None else stored.dtype.type(0) for _ in unroll(A.pack))
    if stored is not None and wanted:
        found = tuple(stored[A.place(line, lane) + k] for k in unroll(A.pack))
    return found


def reader(A: Slices, x: Buffer, y: Buffer, entries: int) -> Reader:
    """Return what multiplies in the type of `y`, about so many entries at a time."""
    batch = 1 if y.device.tuning.serial_blocks else max(1, entries // (A.pack * A.run))
    return Reader(A, x, None, y.dtype, batch, A.values.are_fleeting(A.columns.stored))

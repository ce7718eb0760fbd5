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
KNOB = {"entries": 4}


class Reader(NamedTuple):
    """Slices times a vector, whose first elements may be `hot`: also in shared memory.

    `table` is None, or a copy there of the block's one line of pages. A thread asks for a
    `batch` of lines before it waits for the first.
    """

    A: Slices
    x: Array
    hot: Array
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
    def element(self, column: Scalar, wanted: bool) -> Scalar:
        """Return ``x[column]`` if it is wanted, and else any number."""
        zero = self.x.dtype.type(0)
        if self.hot is None:
            return self.x[column] if wanted else zero
        near, cold = self.hot[min(column, len(self.hot) - 1)], column >= len(self.hot)
        far = self.x[column] if cold else zero
        return far if cold else near


@func
def _add_together(reader: Reader, number: int, first: int) -> tuple[Scalar, ...]:
    """Add up neighbouring slots with their padding, which costs less than telling it apart."""
    A, kind = reader.A, reader.dtype.type
    totals, start = tuple(kind(0) for _ in unroll(TOGETHER)), int(A.starts[number])
    for line in range(start, int(A.starts[number + 1])):
        prefetch(A.columns.stored, A.place(line, first) + _AHEAD)
        if A.values.stored is not None:
            prefetch(A.values.stored, A.place(line, first) + _AHEAD)
        for k in unroll(A.pack):
            sums: tuple[Any, ...] = ()
            for lane in unroll(TOGETHER):
                place = A.place(line, first + lane) + k
                column = A.columns.decode(A.columns.stored[place], number * A.height // WINDOW)
                term = times(A.values.get(place), reader.x[column], kind)
                if A.values.stored is None:
                    length = A.lengths[number * A.height + first + lane]
                    term = term if (line - start) * A.pack + k < int(length) else kind(0)
                sums += (totals[lane] + term,)
            totals = sums
    return totals


@func
def _add_piece(piece: int, reader: Reader, number: int, lane: int) -> Scalar:
    A, kind = reader.A, reader.dtype.type
    first = int(A.starts[number]) + piece * (PIECE // A.pack)
    columns = A.columns if reader.table is None else A.columns._replace(pages=reader.table)
    window = number * A.height // WINDOW if reader.table is None else 0
    length = np.int32(min(A.lengths[number * A.height + lane] - piece * PIECE, PIECE))
    lines = int(length + A.pack - 1) // A.pack
    total = kind(0)
    for done in range(0, lines, reader.batch):
        codes: tuple[Any, ...] = ()
        values: tuple[Any, ...] = ()
        for line in unroll(reader.batch):
            place = A.place(first + done + line, lane)
            found = tuple(A.columns.stored.dtype.type(0) for _ in unroll(A.pack))
            stored = tuple(A.values.blank() for _ in unroll(A.pack))
            if line == 0 or done + line < lines:
                found = tuple(A.columns.stored[place + k] for k in unroll(A.pack))
                stored = tuple(A.values.load(place + k) for k in unroll(A.pack))
            codes, values = codes + found, values + stored
        wanted = tuple(done * A.pack + k < length for k in unroll(len(codes)))
        elements = tuple(
            reader.element(columns.decode(code, window), there)
            for code, there in zip(codes, wanted, strict=True)
        )
        for value, element, there in zip(values, elements, wanted, strict=True):
            term = times(A.values.meaning(value), element, kind)
            total += term if there else kind(0)
    return total


def reader(A: Slices, x: Buffer, y: Buffer) -> Reader:
    """Return what multiplies in the type of `y`, as suits its device."""
    batch = max(1, KNOB["entries"] // A.pack)
    return Reader(A, x, None, None, y.dtype, batch, A.values.are_fleeting(A.columns.stored))

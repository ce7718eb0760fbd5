"""The interleaved storage under ``ell``, ``hyb``, ``sell`` and ``brcp``.

A slot holds a row or a piece of one, and belongs to one thread. A slice is `height` slots, stored
in lines. A line has the next `pack` entries of each slot, so neighbouring threads read neighbouring
memory, up to 16 bytes each. With a height of 3 and a pack of 2::

    slots:  a0 a1 a2 a3 | b0 b1 b2 | c0        lines:  a0 a1 b0 b1 c0 --    a2 a3 b2 -- -- --

Padding is a zero in a valid column. The formats differ in which slot a row gets, and in how many
lines a slice has.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lanework.lang.function import func
from lanework.lang.intrinsics import grid_shape, index
from lanework.lang.types import WARP, Array, Const
from lanework.primitives.scans import cumsum
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.device import Tuning
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows
from lanework.sparse.formats.columns import NARROW, WINDOW, Columns
from lanework.sparse.formats.lengths import Lengths
from lanework.sparse.formats.order import PIECE
from lanework.sparse.formats.values import Values, Words, as_words, room_for_values

TOGETHER = 8
"""A core has the registers for so many sums at once, which hides the time of an addition."""

# Rounding rows up to whole packs may add one entry in so many.
_SLACK = 6
# In a conversion a thread takes so many neighbouring entries: with whole rows, the threads of a
# multiprocessor would have more in use than its cache holds.
_PART = 8
_MOST_PARTS = 8


class Slices(NamedTuple):
    """`starts` has each slice's first line, and one more. `lengths` has each slot's entries.

    Each stored column is the first of a `run`, so each line of them has so many lines of values.
    """

    starts: Array
    lengths: Array
    columns: Columns
    values: Values
    height: Const[int]
    pack: Const[int]
    run: Const[int] = 1

    @func
    def place(self, line: int, lane: int) -> int:
        """Return where a slot's part of a line begins."""
        return (line * self.height + lane) * self.pack

    @func
    def lines(self, length: int) -> int:
        """Return the lines of columns that a slot of some length takes."""
        return (length + self.pack * self.run - 1) // (self.pack * self.run)

    def refilled(self, source: CompressedRows, origins: Buffer) -> Slices:
        """Return other values in the same pattern. `origins` has each slot's first entry."""
        return _filled(self, source, origins, None, columns=False)

    def extract(self, into: CompressedRows, origins: Buffer, labels: Buffer | None = None) -> None:
        """Write the columns, or their `labels`, and the values."""
        words = as_words(into)
        own = self._replace(values=self.values.view(words.words.dtype))
        _by_parts(_extract, self)(own, words, origins, labels)


def slice_height(tuning: Tuning) -> int:
    """Return the slots of a slice: a warp's, or those that one core adds together."""
    return TOGETHER if tuning.serial_blocks else WARP


def choose_pack(lengths: Lengths, dtype: np.dtype[Any], tuning: Tuning, run: int = 1) -> int:
    """Return the most entries that fit one access, and to which rows round up at little cost."""
    sizes, pack = np.arange(PIECE + 1), min(tuning.neighbours(dtype), 4)
    entries = lengths.counts @ sizes + lengths.long_pieces * PIECE
    while pack > 1 and lengths.counts @ (-sizes % (pack * run)) * _SLACK > entries:
        pack //= 2
    return pack


class _Entry(NamedTuple):
    """An entry's place in the compressed rows or else -1, and in the slices' arrays."""

    origin: int
    value: int
    column: int
    in_run: int
    window: int


@func
def _entries_of_part(A: Slices, origins: Array) -> Any:
    """Yield, for a thread's part of a slot, each `_Entry` and each place of padding."""
    number, part, lane = index()
    slot, first = number * A.height + lane, int(A.starts[number])
    length, room = int(A.lengths[slot]), (int(A.starts[number + 1]) - first) * A.pack * A.run
    origin = int(origins[slot]) if length else 0
    size = _PART if grid_shape()[1] > 1 else room + 1
    for before in range(part * size, room, grid_shape()[1] * size):
        for k in range(before, min(before + size, room)):
            value = A.place(first * A.run + k // A.pack, lane) + k % A.pack
            column = A.place(first + k // A.run // A.pack, lane) + k // A.run % A.pack
            yield _Entry(origin + k if k < length else -1, value, column, k % A.run, slot // WINDOW)


@kernel(checked=False)
def _fill(A: Slices, source: Words, origins: Array, labels: Array, columns: Const[bool]) -> None:
    for entry in _entries_of_part(A, origins):
        there, zero = entry.origin >= 0, source.words.dtype.type(0)
        A.values.put(entry.value, source.words[entry.origin] if there else zero)
        if columns and entry.in_run == 0:
            column = source.columns[max(entry.origin, 0)]
            column = column if labels is None else labels[column]
            A.columns.stored[entry.column] = A.columns.encode(column, entry.window) if there else 0


@kernel(checked=False)
def _extract(A: Slices, into: Words, origins: Array, labels: Array) -> None:
    for entry in _entries_of_part(A, origins):
        if entry.origin >= 0:
            column = A.columns.decode(A.columns.stored[entry.column], entry.window) + entry.in_run
            into.columns[entry.origin] = column if labels is None else labels[column]
            into.words[entry.origin] = A.values.get(entry.value)


def _by_parts(launched: Any, A: Slices) -> Any:
    count, mean = len(A.starts) - 1, len(A.columns.stored) * A.run // max(len(A.lengths), 1)
    if A.starts.device.tuning.serial_blocks:
        return launched.blocks((count, 1, 1), (1, 1, A.height))
    return launched.over((count, min(mean // _PART + 1, _MOST_PARTS), A.height))


def _filled(
    A: Slices, source: CompressedRows, origins: Buffer, labels: Buffer | None, columns: bool
) -> Slices:
    words = as_words(source)
    A = A._replace(values=room_for_values(words.words, len(A.columns.stored) * A.run))
    _by_parts(_fill, A)(A, words, origins, labels, columns)
    return A._replace(values=A.values.view(source.values.dtype))


def outline(lines: Buffer, lengths: Buffer, *shape: int, pages: Buffer | None = None) -> Slices:
    """Return slices of a height, pack and run, for a format to lay out.

    It is to write each slot's length and, in place of `starts`, a 0 and then each slice's lines.
    """
    return Slices(lines, lengths, Columns(None, pages), Values(None, None), *shape)


def build_slices(
    A: Slices, source: CompressedRows, origins: Buffer, labels: Buffer | None = None
) -> Slices:
    """Fill an `outline`, each slot from its origin on. Any `labels` replace the columns."""
    starts = cumsum(A.starts, dtype=A.starts.dtype, device=A.starts.device)
    size = int(transfer.read(starts[-1:])[0]) * A.height * A.pack
    narrow = A.columns.pages is not None or source.width <= NARROW
    stored = Buffer.empty(starts.device, size, np.uint16 if narrow else source.columns.dtype)
    A = A._replace(starts=starts, columns=A.columns._replace(stored=stored))
    return _filled(A, source, origins, labels, columns=True)

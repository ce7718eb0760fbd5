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
    """`starts` has each slice's first line, and one more. `lengths` has each slot's entries."""

    starts: Array
    lengths: Array
    columns: Columns
    values: Values
    height: Const[int]
    pack: Const[int]

    @func
    def place(self, line: int, lane: int) -> int:
        """Return where a slot's part of a line begins."""
        return (line * self.height + lane) * self.pack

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


def choose_pack(lengths: Lengths, dtype: np.dtype[Any], tuning: Tuning) -> int:
    """Return the most entries that fit one access, and to which rows round up at little cost."""
    sizes, pack = np.arange(PIECE + 1), min(tuning.neighbours(dtype), 4)
    entries = lengths.counts @ sizes + lengths.long_pieces * PIECE
    while lengths.counts @ (-sizes % pack) * _SLACK > entries:
        pack //= 2
    return pack


@func
def _entries_of_part(A: Slices, origins: Array) -> Any:
    """Yield the place, the entry and the window, for a thread's part of a slot; -1 for padding."""
    number, part, lane = index()
    slot, first = number * A.height + lane, int(A.starts[number])
    length, room = int(A.lengths[slot]), (int(A.starts[number + 1]) - first) * A.pack
    origin = int(origins[slot]) if length else 0
    size = _PART if grid_shape()[1] > 1 else room + 1
    for before in range(part * size, room, grid_shape()[1] * size):
        for k in range(before, min(before + size, room)):
            place = A.place(first + k // A.pack, lane) + k % A.pack
            yield place, origin + k if k < length else -1, slot // WINDOW


@kernel(checked=False)
def _fill(A: Slices, source: Words, origins: Array, labels: Array, columns: Const[bool]) -> None:
    for place, entry, window in _entries_of_part(A, origins):
        A.values.put(place, source.words[entry] if entry >= 0 else source.words.dtype.type(0))
        if columns:
            column = source.columns[max(entry, 0)]
            column = column if labels is None else labels[column]
            A.columns.stored[place] = A.columns.encode(column, window) if entry >= 0 else 0


@kernel(checked=False)
def _extract(A: Slices, into: Words, origins: Array, labels: Array) -> None:
    for place, entry, window in _entries_of_part(A, origins):
        if entry >= 0:
            column = A.columns.decode(A.columns.stored[place], window)
            into.columns[entry] = column if labels is None else labels[column]
            into.words[entry] = A.values.get(place)


def _by_parts(launched: Any, A: Slices) -> Any:
    count, mean = len(A.starts) - 1, len(A.columns.stored) // max(len(A.lengths), 1)
    if A.starts.device.tuning.serial_blocks:
        return launched.blocks((count, 1, 1), (1, 1, A.height))
    return launched.over((count, min(mean // _PART + 1, _MOST_PARTS), A.height))


def _filled(
    A: Slices, source: CompressedRows, origins: Buffer, labels: Buffer | None, columns: bool
) -> Slices:
    words = as_words(source)
    A = A._replace(values=room_for_values(words.words, len(A.columns.stored)))
    _by_parts(_fill, A)(A, words, origins, labels, columns)
    return A._replace(values=A.values.view(source.values.dtype))


def first_lines(lines: Buffer) -> Buffer:
    """Return the `starts` of slices, given a 0 and then the lines of each."""
    starts: Buffer = cumsum(lines, dtype=lines.dtype, device=lines.device)
    return starts


def build_slices(
    source: CompressedRows,
    origins: Buffer,
    lengths: Buffer,
    starts: Buffer,
    shape: tuple[int, int],
    *,
    pages: Buffer | None = None,
    labels: Buffer | None = None,
) -> Slices:
    """Give each slot so many entries from its origin on, in lines of a height and a pack.

    With `labels`, those are stored in place of the columns.
    """
    size = int(transfer.read(starts[-1:])[0]) * shape[0] * shape[1]
    narrow = pages is not None or source.width <= NARROW
    stored = Buffer.empty(starts.device, size, np.uint16 if narrow else source.columns.dtype)
    empty = Slices(starts, lengths, Columns(stored, pages), Values(None, None), *shape)
    return _filled(empty, source, origins, labels, columns=True)

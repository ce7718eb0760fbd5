"""A square matrix whose rows and columns have new numbers, while each row keeps its own order.

The bits of a product therefore stay. It gathers x into the new order, and the totals back again.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lanework.lang.function import func
from lanework.lang.intrinsics import index, prefetch
from lanework.lang.types import Array, Const, Scalar
from lanework.primitives.scans import cumsum
from lanework.primitives.searching import bisect
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows, gathered
from lanework.sparse.formats import Placed, Storage
from lanework.sparse.formats.lengths import scattering_threads, span
from lanework.sparse.formats.values import Words, as_words
from lanework.sparse.products import multiply

_CORE_SHARE, _ROWS_AHEAD = 4096, 8


class Numbering(NamedTuple):
    """`order` has the old number for each new one, and `places` the new one for each old."""

    order: Array
    places: Array

    @staticmethod
    def of(order: Buffer) -> Numbering:
        """Return the numbering that puts the nodes in an order."""
        places = Buffer.empty(order.device, len(order), order.dtype)
        _invert.over(len(order))(order, places)
        return Numbering(order, places)

    def room(self, source: CompressedRows) -> CompressedRows:
        """Return a matrix with rows of the lengths that they have in the new order."""
        device, kind = self.order.device, source.row_starts.dtype
        lengths = Buffer.empty(device, source.height + 1, kind)
        _measure.over(len(lengths))(source.row_starts, self.order, lengths)
        columns, values = (Buffer.empty(device, source.entries, part.dtype) for part in source[1:3])
        starts = cumsum(lengths, dtype=kind, device=device)
        return CompressedRows(starts, columns, values, source.width)

    def applied(self, source: CompressedRows, into: CompressedRows | None = None) -> CompressedRows:
        """Return a matrix under the new numbers, with which its columns do not ascend."""
        into = into or self.room(source)
        threads = scattering_threads(self.order)
        share = _CORE_SHARE if threads == 1 else 1
        launch = _move.blocks(-(-into.entries // (threads * share)), threads)
        launch(as_words(source), self, as_words(into), share)
        return into


@kernel(checked=False)
def _invert(order: Array, places: Array) -> None:
    places[order[index()]] = index()


@kernel(checked=False)
def _measure(row_starts: Array, order: Array, lengths: Array) -> None:
    lengths[index()] = span(row_starts, int(order[index() - 1]))[1] if index() else 0


@func
def _starts_by(row: int, row_starts: Array, place: int) -> Scalar:
    return row_starts[row] <= place


@func
def _fetch_ahead(source: Words, order: Array, row: int) -> None:
    """Ask for the rows that come soon, which lie anywhere."""
    prefetch(source.row_starts, order[min(row + 2 * _ROWS_AHEAD, len(order) - 1)])
    start, length = span(source.row_starts, int(order[min(row + _ROWS_AHEAD, len(order) - 1)]))
    for entry in (start, start + length // 2, start + length - 1):
        prefetch(source.columns, entry)
        prefetch(source.words, entry)


@kernel(checked=False)
def _move(source: Words, numbering: Numbering, into: Words, share: Const[int]) -> None:
    """Give each thread so many consecutive entries to fill."""
    place, stop = index() * share, min((index() + 1) * share, len(into.columns))
    row = int(bisect(_starts_by, (into.row_starts, place), np.int64(0), len(numbering.order)))
    while place < stop:
        if share > 1:
            _fetch_ahead(source, numbering.order, row)
        start, length = span(into.row_starts, row)
        shift = int(source.row_starts[numbering.order[row]]) - start
        for entry in range(place, min(start + length, stop)):
            into.columns[entry] = numbering.places[source.columns[entry + shift]]
            into.words[entry] = source.words[entry + shift]
        place, row = start + length, row + 1


class Renumbered(NamedTuple):
    """A storage of the matrix to which a numbering was applied."""

    inner: Storage
    numbering: Numbering

    def row_totals(self, x: Buffer, y: Buffer) -> Any:
        """Multiply in the new order, and return what finds each row's total."""
        sums = Buffer.empty(y.device, len(y), y.dtype)
        multiply(self.inner, gathered(x, self.numbering.order), sums)
        return Placed(sums, self.numbering.places)

    def refilled(self, source: CompressedRows) -> Renumbered:
        """Return the same pattern with other values."""
        return self._replace(inner=self.inner.refilled(self.numbering.applied(source)))

    def extract(self, into: CompressedRows) -> None:
        """Write the columns and the values."""
        self.inner.extract(own := self.numbering.room(into))
        Numbering(*self.numbering[::-1]).applied(own, into)

"""The ends of some rows, or the whole of them, that a padded format keeps apart in tiles."""

from __future__ import annotations

from typing import NamedTuple

from lanework.lang.function import func
from lanework.lang.intrinsics import index
from lanework.lang.types import Array, Const, Scalar
from lanework.primitives.scans import cumsum
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows, index_type, row_numbers
from lanework.sparse.formats.csr import Tiles, tiled
from lanework.sparse.formats.tile_sums import TileProduct
from lanework.sparse.formats.values import as_words


class _Rows(NamedTuple):
    """Some rows of the result."""

    y: Array
    rows: Array

    @func
    def get(self, number: int) -> Scalar:
        return self.y[self.rows[number]]


@func
def _put(number: int, total: Scalar, result: _Rows) -> None:
    result.y[result.rows[number]] = total


class Tails(NamedTuple):
    """A matrix of the last entries of `rows`."""

    rows: Array
    row_starts: Array
    tiles: Tiles

    def multiply(self, x: Buffer, y: Buffer, *, continuing: bool) -> None:
        """Write these rows of `y`, which holds the sums of their other entries if `continuing`."""
        result = _Rows(y, self.rows)
        TileProduct(self.tiles, x, y, result if continuing else None).launch(_put, result)

    def refilled(self, source: CompressedRows) -> Tails:
        """Return the same pattern with other values, given the whole matrix."""
        own = _room(source, self.row_starts, len(self.tiles.columns))
        _exchange(source, self.rows, own, inward=True)
        return self._replace(tiles=self.tiles.refilled(own))

    def extract(self, into: CompressedRows) -> None:
        """Write these entries of the whole matrix."""
        own = _room(into, self.row_starts, len(self.tiles.columns))
        self.tiles.extract(own)
        _exchange(into, self.rows, own, inward=False)


def _room(whole: CompressedRows, row_starts: Buffer, entries: int) -> CompressedRows:
    columns, values = (Buffer.empty(row_starts.device, entries, part.dtype) for part in whole[1:3])
    return CompressedRows(row_starts, columns, values, whole.width)


@kernel(checked=False)
def _move(whole: Array, rows: Array, own: Array, numbers: Array, inward: Const[bool]) -> None:
    place, number = index(), numbers[index()]
    entry = int(whole.row_starts[rows[number] + 1]) - int(own.row_starts[number + 1]) + place
    if inward:
        own.columns[place], own.words[place] = whole.columns[entry], whole.words[entry]
    else:
        whole.columns[entry], whole.words[entry] = own.columns[place], own.words[place]


def _exchange(whole: CompressedRows, rows: Buffer, own: CompressedRows, inward: bool) -> None:
    _move.over(own.entries)(as_words(whole), rows, as_words(own), row_numbers(own), inward)


@kernel(checked=False)
def _measure(row_starts: Array, kept: Array, counts: Array) -> None:
    row = index()
    left = row_starts[row + 1] - row_starts[row] - kept[row]
    counts[0, row], counts[1, row] = left > 0, left


@kernel(checked=False)
def _list_rows(counts: Array, running: Array, rows: Array, row_starts: Array) -> None:
    row = index()
    if counts[0, row]:
        rows[running[0, row] - 1], row_starts[running[0, row]] = row, running[1, row]
    if row == 0:
        row_starts[0] = 0


def take_tails(source: CompressedRows, kept: Buffer, *, numbered: bool) -> Tails | None:
    """Return all but the first ``kept[row]`` entries of each row, as ``coo`` if `numbered`."""
    device, height = kept.device, source.height
    counts = Buffer.empty(device, (2, height), index_type(max(height, source.entries)))
    _measure.over(height)(source.row_starts, kept, counts)
    running = cumsum(counts, 1, counts.dtype, device=device)
    count, entries = transfer.read(running[:, -1]).tolist()
    if not count:
        return None
    rows, row_starts = (Buffer.empty(device, size, counts.dtype) for size in (count, count + 1))
    _list_rows.over(height)(counts, running, rows, row_starts)
    own = _room(source, row_starts, entries)
    _exchange(source, rows, own, inward=True)
    return Tails(rows, row_starts, tiled(own, numbered=numbered))

"""``csr`` and ``coo``: the entries row after row, with where each row starts or each entry's row.

For a product they are cut into tiles of whole rows, with about equally many rows and entries
together. On a GPU a block forms a tile's terms side by side, so that its loads are consecutive
however long the rows are, and then a thread adds each piece from shared memory. A CPU adds the
terms as it forms them. Only a giant row is cut across tiles, and joined by a second launch.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lanework.lang import atomic
from lanework.lang.block import pairwise
from lanework.lang.function import func
from lanework.lang.intrinsics import (
    barrier,
    block_index,
    block_threads,
    evict_first,
    index,
    shared,
    thread_index,
    unroll,
)
from lanework.lang.types import WARP, Array, Const, Scalar
from lanework.primitives.searching import bisect
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows, index_type, row_numbers
from lanework.sparse.formats.joins import join
from lanework.sparse.formats.lengths import GROUP, row_lengths, scattering_threads
from lanework.sparse.formats.order import PIECE, add_pieces, times
from lanework.sparse.formats.values import Values, copy_values

TILE = 2 * GROUP
"""The most entries, and the most rows, of a tile."""

# A gap after each 32 terms keeps rows of even lengths out of each other's banks.
_STAGED = TILE + TILE // WARP
_SHARED_BESIDE_TERMS = 4 * TILE + 1024
_NO_PIECE = 255
_CELLS = TILE // PIECE + 1
# With more loads in flight in each thread, fewer tiles would fit a multiprocessor.
_BATCH = 4


class _Tile(NamedTuple):
    """`group` numbers the part of a giant row that the tile is, or is -1."""

    first_row: int
    rows: int
    first_entry: int
    entries: int
    group: int


class Tiles(NamedTuple):
    """A matrix with `row_starts` or with `row_numbers`, and a line of `tiles` for each `_Tile`.

    If there are long rows, `cuts` says where among each `PIECE` entries a full piece starts. If
    there are giants, `giants` has the row, the first group and the count of groups of each.
    """

    row_starts: Array
    row_numbers: Array
    columns: Array
    values: Values
    tiles: Array
    cuts: Array
    giants: Array
    groups: int

    def row_totals(self, x: Buffer, y: Buffer) -> TileProduct:
        """Return the product, not yet launched."""
        return TileProduct(self, x, y, None)

    def refilled(self, source: CompressedRows) -> Tiles:
        """Return the same pattern with other values."""
        return self._replace(values=copy_values(source.values))

    def extract(self, into: CompressedRows) -> None:
        """Write the columns and the values."""
        transfer.copy(self.columns, into.columns)
        self.values.decode(into.values)


class _Formed(NamedTuple):
    """A tile's terms, formed when they are asked for."""

    A: Tiles
    x: Array
    dtype: Any
    first: int

    @func
    def get(self, entry: int) -> Scalar:
        return times(self.A.values.get(entry), self.x[self.A.columns[entry]], self.dtype.type)

    @func
    def chain(self, start: int, stop: int, total: Scalar) -> Scalar:
        for entry in range(self.first + start, self.first + stop):
            total += self.get(entry)
        return total

    @func
    def row(self, start: int, stop: int, head: Scalar) -> Scalar:
        if self.A.cuts is not None and stop - start > PIECE:
            return add_pieces(_piece, -(-(stop - start) // PIECE), self.dtype, self, start, stop)
        return self.chain(start, stop, head)


@func
def _piece(number: int, terms: _Formed, start: int, stop: int) -> Scalar:
    first = start + number * PIECE
    return terms.chain(first, min(first + PIECE, stop), terms.dtype.type(0))


class _Staged(NamedTuple):
    """A tile's terms in shared memory. If `summed`, a piece's sum stands in place of its first."""

    terms: Array
    summed: Const[bool]

    @func
    def get(self, place: int) -> Scalar:
        return self.terms[place + place // WARP]

    @func
    def put(self, place: int, term: Scalar) -> None:
        self.terms[place + place // WARP] = term

    @func
    def chain(self, start: int, stop: int, total: Scalar) -> Scalar:
        for place in range(start, stop):
            total += self.get(place)
        return total

    @func
    def row(self, start: int, stop: int, head: Scalar) -> Scalar:
        if not self.summed:
            return self.chain(start, stop, head)
        if stop - start <= PIECE:
            return self.get(start) if start < stop else head
        places, zero = tuple(start + k for k in unroll(0, GROUP, PIECE)), self.terms.dtype.type(0)
        return pairwise(tuple(self.get(place) if place < stop else zero for place in places))


class _Rows(NamedTuple):
    """A tile's rows. For ``coo``, `found` is what `_find_rows` returns."""

    A: Tiles
    tile: _Tile
    found: Array
    heads: Any

    @func
    def bounds(self, number: int) -> tuple[int, int]:
        """Return where a row starts and stops within the tile."""
        if self.found is not None:
            return int(self.found[number, 0]), int(self.found[number, 1])
        starts, row, first = self.A.row_starts, self.tile.first_row + number, self.tile.first_entry
        start, stop = int(starts[row]) - first, int(starts[row + 1]) - first
        return (
            (start, stop)
            if self.A.giants is None
            else (max(start, 0), min(stop, self.tile.entries))
        )

    @func
    def head(self, number: int, kind: Any) -> Scalar:
        """Return what a row's sum begins with."""
        return kind(0) if self.heads is None else self.heads.get(self.tile.first_row + number)


@func
def _stage(formed: _Formed, rows: _Rows, batch: int) -> _Staged:
    tile, kind, cuts, threads = rows.tile, formed.dtype.type, formed.A.cuts, block_threads()
    staged = _Staged(shared(_STAGED, formed.dtype), cuts is not None)
    for before in range(thread_index(), tile.entries, batch * threads):
        places = tuple(before + k * threads for k in unroll(batch))
        terms = tuple(formed.get(formed.first + k) if k < tile.entries else kind(0) for k in places)
        for place, term in zip(places, terms, strict=True):
            if place < tile.entries:
                staged.put(place, term)
    barrier()
    if cuts is not None:
        # The first threads take the full pieces, and the others what is left of each row.
        for number in range(thread_index() - _CELLS, tile.rows, threads):
            start = stop = 0
            head, cell = kind(0), tile.first_entry // PIECE + number + _CELLS
            if number >= 0:
                start, stop = rows.bounds(number)
                start, head = stop - (stop - start) % PIECE, rows.head(number, kind)
            elif cell < len(cuts):
                start = cell * PIECE + int(cuts[cell]) - tile.first_entry
                inside = cuts[cell] != _NO_PIECE and 0 <= start <= tile.entries - PIECE
                stop = start + PIECE if inside else start
            if start < stop:
                staged.put(start, staged.chain(start, stop, head))
        barrier()
    return staged


@func
def _find_rows(numbers: Array, tile: _Tile) -> Array:
    """Return where in a tile each of its rows starts and stops, given each entry's row."""
    bounds = shared((TILE, 2), np.int16)
    for row in range(thread_index(), tile.rows, block_threads()):
        bounds[row] = 0, 0
    barrier()
    for place in range(thread_index(), tile.entries, block_threads()):
        row = numbers[tile.first_entry + place] - tile.first_row
        previous = numbers[tile.first_entry + max(place - 1, 0)] - tile.first_row
        if row != previous:
            bounds[row, 0] = bounds[previous, 1] = place
        if place == tile.entries - 1:
            bounds[row, 1] = tile.entries
    barrier()
    return bounds


@kernel(checked=False)
def _multiply(
    A: Tiles,
    x: Array,
    dtype: Any,
    heads: Any,
    groups: Array,
    finish: Const[Any],
    arguments: Any,
    batch: Const[int],
    fleeting: Const[bool],
) -> None:
    """With a `batch` of 0, the terms do not go through shared memory."""
    tile = _Tile(*tuple(int(A.tiles[block_index(), k]) for k in unroll(5)))
    if fleeting:
        evict_first(A.columns)
        A.values.evict_first()
    rows = _Rows(A, tile, None if A.row_numbers is None else _find_rows(A.row_numbers, tile), heads)
    formed = _Formed(A, x, dtype, tile.first_entry)
    terms = _stage(formed, rows, batch) if batch else formed
    for number in range(thread_index(), tile.rows, block_threads()):
        total = terms.row(*rows.bounds(number), rows.head(number, dtype.type))
        if groups is not None and tile.group >= 0:
            groups[tile.group] = total
        else:
            finish(tile.first_row + number, total, *arguments)


class TileProduct(NamedTuple):
    """`heads`, unless it is None, has a function ``get(row)`` for what a short row begins with."""

    A: Tiles
    x: Buffer
    y: Buffer
    heads: Any

    def launch(self, finish: Any, *arguments: Any) -> None:
        """Call ``finish(row, total, *arguments)`` for each row."""
        A, device, dtype = self.A, self.y.device, self.y.dtype
        groups = None if A.giants is None else Buffer.empty(device, A.groups, dtype)
        fits = _STAGED * dtype.itemsize + _SHARED_BESIDE_TERMS <= device.limits.shared_bytes
        batch = _BATCH if fits and not device.tuning.serial_blocks else 0
        fleeting = A.values.are_fleeting(A.columns)
        launch = _multiply.blocks(len(A.tiles), scattering_threads(self.y))
        launch(A, self.x, dtype, self.heads, groups, finish, arguments, batch, fleeting)
        if groups is not None:
            join(A.giants, groups, None, finish, *arguments)


@func
def _begins_before(row: int, row_starts: Array, weight: int, limit: int) -> Scalar:
    return int(row_starts[row - 1]) + weight * (row - 1) < limit


@func
def rows_before(row_starts: Array, weight: int, limit: int) -> int:
    """Count the rows that begin before a limit, where each adds its entries and a `weight`."""
    return int(bisect(_begins_before, (row_starts, weight, limit), np.int64(0), len(row_starts)))


@kernel(checked=False)
def _cut_tiles(row_starts: Array, step: int, tiles: Array, giants: Array, taken: Array) -> None:
    """The giants' groups take the last lines of `tiles`. `taken` counts giants and groups."""
    first_row = rows_before(row_starts, 1, index() * step)
    stop_row = rows_before(row_starts, 1, (index() + 1) * step)
    if giants is not None and stop_row > first_row:
        start, stop = int(row_starts[stop_row - 1]), int(row_starts[stop_row])
        if stop - start > GROUP:
            stop_row, count = stop_row - 1, -(-(stop - start) // GROUP)
            first = int(atomic.add(taken, 1, count))
            giants[atomic.add(taken, 0, 1)] = stop_row, first, count
            for k in range(count):
                entry, group = start + k * GROUP, first + k
                tiles[len(tiles) - 1 - group] = stop_row, 1, entry, min(GROUP, stop - entry), group
    start = int(row_starts[first_row])
    tiles[index()] = first_row, stop_row - first_row, start, int(row_starts[stop_row]) - start, -1


@kernel(checked=False)
def _find_cuts(row_starts: Array, cuts: Array) -> None:
    last = (index() + 1) * PIECE - 1
    row = rows_before(row_starts, 0, last + 1) - 1
    start = last - (last - int(row_starts[row])) % PIECE
    cuts[index()] = start % PIECE if start + PIECE <= row_starts[row + 1] else _NO_PIECE


def tile_step(longest: int) -> int:
    """Return the rows and entries of a mean tile. Its last row may reach beyond them."""
    return TILE - min(longest, GROUP)


def tiled(source: CompressedRows, *, numbered: bool, shares_values: bool = False) -> Tiles:
    """Cut a matrix into tiles, which share its indices. If `numbered`, each entry has its row."""
    device, lengths = source.values.device, row_lengths(source)
    step, positions = tile_step(lengths.longest), index_type(max(source.height, source.entries))
    count = -(-(source.height + source.entries) // step)
    tiles = Buffer.empty(device, (count + lengths.groups, len(_Tile._fields)), positions)
    cuts = giants = taken = None
    if lengths.giants:
        giants = Buffer.empty(device, (lengths.giants, 3), positions)
        taken = transfer.zeros(device, 2, positions)
    _cut_tiles.over(count)(source.row_starts, step, tiles, giants, taken)
    if lengths.long_rows:
        cuts = Buffer.empty(device, source.entries // PIECE, np.uint8)
        _find_cuts.over(len(cuts))(source.row_starts, cuts)
    starts, numbers = (None, row_numbers(source)) if numbered else (source.row_starts, None)
    values = Values(source.values, None) if shares_values else copy_values(source.values)
    return Tiles(starts, numbers, source.columns, values, tiles, cuts, giants, lengths.groups)


def build_csr(source: CompressedRows) -> Tiles:
    """Convert a matrix to ``csr``."""
    row_starts, columns = map(transfer.duplicate, source[:2])
    return tiled(source._replace(row_starts=row_starts, columns=columns), numbered=False)


def build_coo(source: CompressedRows) -> Tiles:
    """Convert a matrix to ``coo``."""
    return tiled(source._replace(columns=transfer.duplicate(source.columns)), numbered=True)

"""The product of tiles.

On a GPU a block forms a tile's terms side by side, so that its loads are consecutive however long
the rows are, and then a thread adds each piece from shared memory. A block lasts as long as the
loads that it makes one after another, so it asks for all that it can at once, and counts within the
tile in 32 bits, which leaves it the registers. A CPU adds the terms as it forms them.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lanework.lang.function import func
from lanework.lang.intrinsics import (
    barrier,
    block_index,
    block_threads,
    evict_first,
    shared,
    thread_index,
    unroll,
)
from lanework.lang.types import WARP, Array, Const, Scalar
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.formats.joins import join, put
from lanework.sparse.formats.lengths import scattering_threads
from lanework.sparse.formats.order import PIECE, times

NOWHERE = -1

# With more loads in flight in each thread, fewer tiles would fit a multiprocessor.
_BATCH = 4
_ENTRIES_PER_THREAD = 16
_SHARED_FOR_ROWS, _SHARED_SPARE = 4, 1024


class Tile(NamedTuple):
    """Its first row has entries `before` it. Unless `after` is 0, its last row goes on."""

    first_row: int
    rows: int
    first_entry: int
    entries: int
    before: int
    after: int


class Chain(NamedTuple):
    """Terms that one thread adds up. The `target` is a row, `NOWHERE`, or ``-2 - slot``."""

    start: int
    stop: int
    target: int


@func
def cells(room: int) -> int:
    """Return how many stretches of `PIECE` entries a tile can touch."""
    return room // PIECE + 1


@func
def first_chain(A: Any, tile: int) -> int:
    """Return where a tile's chains are listed. It may share a row with the next tile."""
    return int(A.tiles[tile, 0]) + tile * (cells(A.room) + 1)


@func
def slot_of(row_start: int, entry: int) -> int:
    """Return where a piece's sum goes. A long row has at most a piece for each half of one."""
    return row_start // (PIECE // 2) + (entry - row_start) // PIECE


@func
def _spaced(place: int) -> int:
    """Gaps keep full pieces, and rows of even lengths, out of each other's banks."""
    return place * (PIECE + 5) // PIECE


@func
def _load(array: Array, position: Any, wanted: bool) -> Scalar:
    if array is None:
        return 0
    return array[position] if wanted else array.dtype.type(0)


class Rows(NamedTuple):
    """The rows of the block's tile. For ``coo``, `found` is what `_find_rows` returns."""

    A: Any
    tile: Tile
    found: Array

    @func
    def bounds(self, number: int, wanted: bool = True) -> tuple[int, int]:
        """Return where a row starts and stops, from the tile's start. A long one may reach out."""
        tile = self.tile
        if self.found is None:
            row, first = int(tile.first_row) + number, int(tile.first_entry)
            start, stop = tuple(int(_load(self.A.row_starts, row + k, wanted)) for k in unroll(2))
            return start - first, stop - first
        start, stop = tuple(int(_load(self.found, (number, k), wanted)) for k in unroll(2))
        before = int(tile.before) if number == 0 else 0
        return start - before, stop + (int(tile.after) if number == tile.rows - 1 else 0)

    @func
    def chain(self, number: Scalar) -> Chain:
        """Return a full piece of a long row, or after all those what is left of a row."""
        A, tile = self.A, self.tile
        own = number - (0 if A.cuts is None else cells(A.room))
        wanted = 0 <= own < tile.rows
        start, stop = self.bounds(own, wanted)
        target = int(tile.first_row) + own if wanted else NOWHERE
        if A.cuts is None:
            return Chain(np.int32(start), np.int32(stop), A.tiles.dtype.type(target))
        first = int(tile.first_entry)
        cell = first // PIECE + number
        row_start = int(A.cuts[cell]) if own < 0 and cell < len(A.cuts) else NOWHERE
        if row_start != NOWHERE:
            start = cell * PIECE + row_start % PIECE - first
            stop = start + PIECE
        elif wanted and stop - start > PIECE:
            row_start, start = first + start, stop - (stop - start) % PIECE
        if row_start != NOWHERE:
            inside = 0 <= start < stop <= tile.entries
            target = -2 - slot_of(row_start, first + start) if inside else NOWHERE
        return Chain(np.int32(start), np.int32(stop), A.tiles.dtype.type(target))

    @func
    def listed_chain(self, number: Scalar) -> Any:
        """Return a chain in the order of the matrix's list, if it has one."""
        chains = self.A.chains
        if chains is None:
            return self.chain(number)
        line = first_chain(self.A, block_index()) + number
        ends, target = tuple(_load(chains, (line, k), number < self.chains()) for k in unroll(2))
        return Chain(np.int32(ends >> 16), np.int32(ends & 0xFFFF), target)

    @func
    def chains(self) -> Scalar:
        """Return how many chains the tile has."""
        return self.tile.rows + (0 if self.A.cuts is None else cells(self.A.room))


@func
def _find_rows(A: Any, tile: Tile) -> Array:
    """Return where in a tile each of its rows starts and stops, given each entry's row."""
    numbers, bounds = A.row_numbers[int(tile.first_entry) :], shared((A.room, 2), np.int16)
    for row in range(thread_index(), tile.rows, block_threads()):
        bounds[row] = 0, 0
    barrier()
    for place in range(thread_index(), tile.entries, block_threads()):
        row = numbers[place] - tile.first_row
        previous = numbers[max(place - 1, 0)] - tile.first_row
        if row != previous:
            bounds[row, 0] = bounds[previous, 1] = place
        if place == tile.entries - 1:
            bounds[row, 1] = tile.entries
    barrier()
    return bounds


class _Product(NamedTuple):
    """`sums`, unless it is None, takes those of long rows' pieces."""

    A: Any
    x: Array
    dtype: Any
    heads: Any
    sums: Array

    @func
    def head(self, row: int) -> Scalar:
        return self.dtype.type(0) if self.heads is None else self.heads.get(row)

    @func
    def add(self, start: int, stop: int, total: Scalar) -> Scalar:
        for entry in range(start, stop):
            total += times(self.A.values.get(entry), self.x[self.A.columns[entry]], self.dtype.type)
        return total


@func
def _add_directly(product: _Product, rows: Rows, finish: Any, arguments: Any) -> None:
    tile, first, zero = rows.tile, int(rows.tile.first_entry), product.dtype.type(0)
    for number in range(thread_index(), tile.rows, block_threads()):
        start, stop = tuple(first + end for end in rows.bounds(number))
        if product.sums is None or stop - start <= PIECE:
            row = int(tile.first_row) + number
            finish(row, product.add(start, stop, product.head(row)), *arguments)
        else:
            for entry in range(max(start, first), min(stop, first + int(tile.entries)), PIECE):
                total = product.add(entry, min(entry + PIECE, stop), zero)
                product.sums[slot_of(start, entry)] = total


@func
def _fetch(A: Any, tile: Tile, own: Scalar, batch: int) -> tuple[Any, ...]:
    """Return the column, the stored value and any place of each of a thread's next entries."""
    found: tuple[Any, ...] = ()
    for k in unroll(batch):
        wanted = (k > 0 or own >= 0) and own + k * block_threads() < tile.entries
        entry = int(tile.first_entry) + int(own) + k * block_threads()
        parts = A.columns, A.values.stored, A.places
        found += (tuple(_load(part, entry, wanted) for part in parts),)
    return found


@func
def _stage(product: _Product, rows: Rows, terms: Array, batch: int) -> Any:
    """Form the tile's terms, and return the thread's first chain."""
    A, tile, threads = product.A, rows.tile, block_threads()
    # A block that has a multiprocessor to itself has the registers to fetch a round ahead.
    ahead = A.places is not None
    # A warp's loads begin at a multiple of its size, so that no two warps ask for one sector.
    own = np.int32(thread_index()) - np.int32(tile.first_entry % WARP)
    fetched, chain = _fetch(A, tile, own, batch), rows.listed_chain(np.int32(thread_index()))
    while own < tile.entries:
        elements = tuple(product.x[column] for column, _, _ in fetched)
        if ahead:
            later = _fetch(A, tile, own + batch * threads, batch)
        for k in unroll(batch):
            _, value, place = fetched[k]
            term = times(A.values.meaning(value), elements[k], product.dtype.type)
            if (k > 0 or own >= 0) and own + k * threads < tile.entries:
                terms[_spaced(own + k * threads if A.places is None else np.int32(place))] = term
        own += batch * threads
        fetched = later if ahead else _fetch(A, tile, own, batch)
    barrier()
    return chain


@func
def _add_staged(
    product: _Product, rows: Rows, terms: Array, batch: int, finish: Any, arguments: Any
) -> None:
    chain, zero = _stage(product, rows, terms, batch), product.dtype.type(0)
    for number in range(thread_index(), rows.chains(), block_threads()):
        start, stop, target = chain
        chain = rows.listed_chain(np.int32(number) + block_threads())
        if target != NOWHERE:
            total = product.head(int(target)) if target >= 0 else zero
            for place in range(start, stop):
                total += terms[_spaced(place)]
            if product.sums is None or target >= 0:
                finish(int(target), total, *arguments)
            else:
                product.sums[-2 - target] = total


@kernel(checked=False)
def _multiply(
    product: _Product,
    spilled: Array,
    finish: Const[Any],
    arguments: Any,
    batch: Const[int],
    fleeting: Const[bool],
) -> None:
    """Unless `batch` is 0, the terms go through shared memory, or else a line of `spilled`."""
    A = product.A
    if fleeting:
        evict_first(A.columns)
        A.values.evict_first()
    tile = A.tile(block_index())
    rows = Rows(A, tile, None if A.row_numbers is None else _find_rows(A, tile))
    if batch:
        size = _spaced(A.room)
        terms = shared(size, product.dtype) if spilled is None else spilled[block_index()]
        _add_staged(product, rows, terms, batch, finish, arguments)
    else:
        _add_directly(product, rows, finish, arguments)


def room_on_chip(buffer: Buffer, itemsize: int) -> int:
    """Return how many terms of a size fit a block's shared memory, in whole pieces."""
    usable = buffer.device.limits.shared_bytes - _SHARED_SPARE
    return usable // (_spaced(PIECE) * itemsize) * PIECE


class TileProduct(NamedTuple):
    """`heads`, unless it is None, has a function ``get(row)`` for what a short row begins with."""

    A: Any
    x: Buffer
    y: Buffer
    heads: Any

    def launch(self, finish: Any, *arguments: Any) -> None:
        """Call ``finish(row, total, *arguments)`` for each row."""
        A, device, dtype = self.A, self.y.device, self.y.dtype
        count, threads = len(A.tiles) - 1, scattering_threads(self.y)
        size = dtype.itemsize + _SHARED_FOR_ROWS * (A.row_numbers is not None)
        fits, spilled = A.room <= room_on_chip(self.y, size), None
        batch = _BATCH if fits and threads > 1 else 0
        if A.places is not None:
            spilled = None if fits else Buffer.empty(device, (count, _spaced(A.room)), dtype)
            wanted = max(1 << (A.room // _ENTRIES_PER_THREAD).bit_length(), WARP)
            threads = 1 if threads == 1 else min(wanted, device.limits.block_threads)
            batch = min(threads, _BATCH)
        sums = None if A.segments is None else Buffer.empty(device, A.slots, dtype)
        product = _Product(A, self.x, dtype, self.heads, sums)
        fleeting = A.values.are_fleeting(A.columns)
        _multiply.blocks(count, threads)(product, spilled, finish, arguments, batch, fleeting)
        if sums is not None:
            if A.groups is not None:
                join(A.groups, sums, None, put, sums)
            join(A.segments, sums, None, finish, *arguments)

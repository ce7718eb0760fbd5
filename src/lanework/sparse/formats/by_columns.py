"""Large tiles with their entries sorted by column, so that a warp's reads of x lie close together.

On a graph, many of a tile's entries then share a sector of x. Each entry has its place in the order
of the rows, and its term goes there in shared memory, so the sums are those of ``csr``. A tile
takes a whole multiprocessor, which has nothing else to do while it adds. So its chains are listed
by length, and the threads of a warp finish together.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lanework.lang.function import func
from lanework.lang.intrinsics import block_index, block_threads, thread_index
from lanework.lang.types import Array, Const
from lanework.primitives.radix import sort_pairs
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows
from lanework.sparse.formats.csr import Tiles, cut, tile_stages
from lanework.sparse.formats.lengths import scattering_threads
from lanework.sparse.formats.order import PIECE
from lanework.sparse.formats.stages import Reads, Stage
from lanework.sparse.formats.tile_sums import (
    NOWHERE,
    Rows,
    TileProduct,
    cells,
    first_chain,
    room_on_chip,
)
from lanework.sparse.formats.values import Values, Words, as_words, room_for_values

if TYPE_CHECKING:
    from lanework.sparse.model.statistics import Statistics

# In float64 this is about half of the memory that shared arrays take from the nearest cache.
_MOST_ROOM = 126 * PIECE
_KEY_BITS = 31


class ByColumns(NamedTuple):
    """Tiles with `places`, and with `chains`: both ends in one number, and the target."""

    tiles: Tiles

    def row_totals(self, x: Buffer, y: Buffer) -> TileProduct:
        """Return the product, not yet launched."""
        return self.tiles.row_totals(x, y)

    def refilled(self, source: CompressedRows) -> ByColumns:
        """Return the same pattern with other values."""
        words = as_words(source)
        A = self.tiles._replace(values=room_for_values(words.words, source.entries))
        _by_tiles(_exchange, A)(A, words, True)
        return ByColumns(A._replace(values=A.values.view(source.values.dtype)))

    def extract(self, into: CompressedRows) -> None:
        """Write the columns and the values."""
        A, words = self.tiles, as_words(into)
        _by_tiles(_exchange, A)(A._replace(values=A.values.view(words.words.dtype)), words, False)


def _by_tiles(launched: Any, A: Tiles) -> Any:
    return launched.blocks(len(A.tiles) - 1, scattering_threads(A.tiles))


@func
def _entries(A: Tiles) -> Any:
    """Yield the thread's entries of the block's tile, with the tile's first."""
    tile = A.tile(block_index())
    for place in range(thread_index(), tile.entries, block_threads()):
        yield int(tile.first_entry) + place, int(tile.first_entry)


@func
def _lines(A: Tiles) -> Any:
    """Yield the thread's lines in the list of the block's chains, with the tile's first."""
    first, stop = tuple(first_chain(A, block_index() + k) for k in (0, 1))
    for line in range(first + thread_index(), stop, block_threads()):
        yield line, first


@kernel(checked=False)
def _exchange(A: Tiles, rows: Words, inward: Const[bool]) -> None:
    for entry, first in _entries(A):
        origin = first + int(A.places[entry])
        if inward:
            A.values.put(entry, rows.words[origin])
        else:
            rows.columns[origin], rows.words[origin] = A.columns[entry], A.values.get(entry)


@kernel(checked=False)
def _describe(A: Tiles, bits: int, shift: int, keys: Array, chains: Array, ranks: Array) -> None:
    """Give each entry and each chain a key, which sorts it within its tile."""
    number = block_index()
    for entry, _ in _entries(A):
        keys[entry] = number << bits | int(A.columns[entry]) >> shift
    rows = Rows(A, A.tile(number), None)
    for line, first in _lines(A):
        start, end, target = rows.chain(np.int32(line - first))
        chains[line] = 0 if target == NOWHERE else start << 16 | end, target
        ranks[line] = number * (PIECE + 2) + PIECE - (-1 if target == NOWHERE else end - start)


@kernel(checked=False)
def _arrange(A: Tiles, plain: Tiles, order: Array, ranking: Array) -> None:
    for entry, first in _entries(A):
        A.places[entry], A.columns[entry] = order[entry] - first, plain.columns[order[entry]]
    for line, _ in _lines(A):
        A.chains[line] = plain.chains[ranking[line], 0], plain.chains[ranking[line], 1]


def build_by_columns(source: CompressedRows) -> ByColumns:
    """Convert a matrix."""
    device = source.values.device
    room = min(_MOST_ROOM, room_on_chip(source.values, max(8, source.values.dtype.itemsize)))
    plain = cut(source, room, device.limits.units)._replace(values=Values(None, None))
    count, width_bits = len(plain.tiles) - 1, source.width.bit_length()
    bits = min(width_bits, _KEY_BITS - count.bit_length())
    lines = source.height + count * (cells(room) + 1)
    keys, ranks = (Buffer.empty(device, size, np.int32) for size in (source.entries, lines))
    unsorted, chains = (Buffer.empty(device, (lines, 2), plain.tiles.dtype) for _ in range(2))
    _by_tiles(_describe, plain)(plain, bits, width_bits - bits, keys, unsorted, ranks)
    order = sort_pairs(keys, bits + count.bit_length())[1]
    ranking = sort_pairs(ranks, (count * (PIECE + 2)).bit_length())[1]
    columns = Buffer.empty(device, source.entries, source.columns.dtype)
    places = Buffer.empty(device, source.entries, np.uint16)
    A = plain._replace(row_starts=None, columns=columns, places=places, chains=chains)
    _by_tiles(_arrange, A)(A, plain._replace(chains=unsorted), order, ranking)
    return ByColumns(A).refilled(source)


def by_columns_stages(A: Statistics) -> list[Stage]:
    """Describe a product, in which a tile reads each sector of x about once."""
    tiles, *joins = tile_stages(A, "sorted", A.rows, A.entries, 0)
    sectors = A.entries * A.locality.far
    nbytes, reads = tiles.nbytes + 2 * A.entries + 4 * A.rows, Reads(sectors, sectors)
    return [tiles._replace(nbytes=nbytes, reads=reads), *joins]

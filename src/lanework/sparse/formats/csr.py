"""``csr`` and ``coo``: the entries row after row, with where each row starts or each entry's row.

For a product they are cut into tiles, with about equally many rows and entries together. The fuller
its tiles, the quicker a GPU is, so they end between any two pieces, and a second launch joins the
long rows.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lanework.lang import atomic
from lanework.lang.function import func
from lanework.lang.intrinsics import index
from lanework.lang.types import Array, Const, Scalar
from lanework.primitives.searching import bisect
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows, index_type, row_numbers
from lanework.sparse.formats.joins import join_stages
from lanework.sparse.formats.lengths import GROUP, row_lengths, span
from lanework.sparse.formats.order import PIECE
from lanework.sparse.formats.stages import Stage
from lanework.sparse.formats.tile_sums import NOWHERE, Tile, TileProduct, slot_of
from lanework.sparse.formats.values import Values, copy_values

if TYPE_CHECKING:
    from lanework.sparse.model.statistics import Statistics

TILE = 16 * PIECE
"""The most entries, and the most rows, of a tile of ``csr`` or ``coo``."""

# Tiles are made smaller for the sake of idle multiprocessors, down to so many rows and entries.
_LEAST_STEP = 768


class Tiles(NamedTuple):
    """A matrix with `row_starts` or with `row_numbers`, in tiles of at most `room` entries.

    A line of `tiles` has where one begins: the row, the entry, and how far into the row that is.
    If there are long rows, `cuts` has for each `PIECE` entries the start of the row that begins a
    full piece among them. Their pieces' sums go to some of `slots`.
    A line of `segments` has a row, its first slot and their count. A giant's slots are first
    joined into further ones, by lines of `groups`. For `places` and `chains`, see `by_columns`.
    """

    row_starts: Array
    row_numbers: Array
    columns: Array
    values: Values
    tiles: Array
    room: Const[int]
    cuts: Array = None
    slots: int = 0
    segments: Array = None
    groups: Array = None
    places: Array = None
    chains: Array = None

    @func
    def tile(self, number: int) -> Tile:
        """Return a tile."""
        row, entry, before = self.tiles[number]
        next_row, next_entry, after = self.tiles[number + 1]
        rows, entries = np.int32(next_row - row) + np.int32(after > 0), np.int32(next_entry - entry)
        return Tile(row, rows, entry, entries, before, after)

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


@func
def _begins_before(row: int, row_starts: Array, weight: int, limit: int) -> Scalar:
    return int(row_starts[row - 1]) + weight * (row - 1) < limit


@func
def rows_before(row_starts: Array, weight: int, limit: int) -> int:
    """Count the rows that begin before a limit, where each adds its entries and a `weight`."""
    return int(bisect(_begins_before, (row_starts, weight, limit), np.int64(0), len(row_starts)))


@kernel(checked=False)
def _cut_tiles(row_starts: Array, step: int, tiles: Array) -> None:
    """A tile begins with the next row, or with the next piece of a long one."""
    row = rows_before(row_starts, 1, index() * step)
    start, stop = int(row_starts[max(row - 1, 0)]), int(row_starts[row])
    before = -(-(index() * step - start - (row - 1)) // PIECE) * PIECE
    if row > 0 and start + before < stop:
        tiles[index()] = row - 1, start + before, before
    else:
        tiles[index()] = row, stop, 0


@kernel(checked=False)
def _find_cuts(
    row_starts: Array, cuts: Array, slots: int, segments: Array, groups: Array, taken: Array
) -> None:
    """A row is listed where its first piece is found. `taken` counts segments and groups."""
    last = (index() + 1) * PIECE - 1
    row = rows_before(row_starts, 0, last + 1) - 1
    first, length = span(row_starts, row)
    start = last - (last - first) % PIECE
    cuts[index()] = first if length > PIECE and start + PIECE <= first + length else NOWHERE
    if start == first and length > PIECE:
        slot, count = slot_of(first, first), -(-length // PIECE)
        if groups is not None and length > GROUP:
            each, parts = GROUP // PIECE, -(-length // GROUP)
            line = int(atomic.add(taken, 1, parts))
            joined = slots - len(groups) + line
            for k in range(parts):
                groups[line + k] = joined + k, slot + k * each, min(each, count - k * each)
            slot, count = joined, parts
        segments[atomic.add(taken, 0, 1)] = row, slot, count


def cut(source: CompressedRows, room: int, together: int) -> Tiles:
    """Cut a matrix into tiles that share its arrays, of which so many are to run `together`."""
    device, lengths = source.values.device, row_lengths(source)
    work = source.height + source.entries
    # A tile reaches beyond its step by less than a piece. The last wave of tiles is to be full.
    positions, step = index_type(work), room - min(lengths.longest, PIECE)
    waves = max(1, -(-work // (together * step)))
    step = min(step, max(-(-work // (together * waves)), _LEAST_STEP))
    tiles = Buffer.empty(device, (-(-work // step) + 1, 3), positions)
    _cut_tiles.over(len(tiles))(source.row_starts, step, tiles)
    A = Tiles(source.row_starts, None, source.columns, Values(source.values, None), tiles, room)
    if not lengths.long_rows:
        return A
    cuts = Buffer.empty(device, source.entries // PIECE, positions)
    segments = Buffer.empty(device, (lengths.long_rows, 3), positions)
    groups = Buffer.empty(device, (lengths.groups, 3), positions) if lengths.groups else None
    slots = slot_of(source.entries, source.entries) + lengths.groups
    taken = transfer.zeros(device, 2, positions)
    _find_cuts.over(len(cuts))(source.row_starts, cuts, slots, segments, groups, taken)
    return A._replace(cuts=cuts, slots=slots, segments=segments, groups=groups)


def tiled(source: CompressedRows, *, numbered: bool, shares_values: bool = False) -> Tiles:
    """Cut a matrix into tiles, which share its indices. If `numbered`, each entry has its row."""
    A = cut(source, TILE, source.values.device.tuning.blocks_to_fill)
    if numbered:
        A = A._replace(row_starts=None, row_numbers=row_numbers(source))
    return A if shares_values else A.refilled(source)


def build_csr(source: CompressedRows) -> Tiles:
    """Convert a matrix to ``csr``."""
    row_starts, columns = map(transfer.duplicate, source[:2])
    return tiled(source._replace(row_starts=row_starts, columns=columns), numbered=False)


def build_coo(source: CompressedRows) -> Tiles:
    """Convert a matrix to ``coo``."""
    return tiled(source._replace(columns=transfer.duplicate(source.columns)), numbered=True)


def tile_stages(A: Statistics, kernel: str, rows: int, entries: int, uneven: float) -> list[Stage]:
    """Return the launches for some rows with all the long ones, of which a share is `uneven`."""
    nbytes = entries * (A.value_bytes + A.index_bytes) + rows * A.element_bytes
    nbytes += 4 * (entries if kernel == "coo" else rows) + A.x_bytes(entries)
    chain, tiles = min(A.lengths.longest, PIECE), (rows + entries) / TILE
    # A tile holds its place until its longest chain is added.
    usual = np.average(np.minimum(A.windows.max(axis=1), PIECE), weights=A.windows.sum(axis=1) + 1)
    waves = tiles / A.tuning.blocks_to_fill * max(usual, PIECE * A.long_entries / entries)
    reads = A.short.along.times(entries - A.long_entries).plus(A.long.along.times(A.long_entries))
    stage = Stage(kernel, nbytes, rows, entries, A.long_entries, rows * uneven, chain, waves, reads)
    return [stage, *join_stages(A, GROUP)]


def csr_stages(A: Statistics) -> list[Stage]:
    """Describe a product in ``csr``."""
    return tile_stages(A, "csr", A.rows, A.entries, A.uneven)


def coo_stages(A: Statistics) -> list[Stage]:
    """Describe a product in ``coo``."""
    return tile_stages(A, "coo", A.rows, A.entries, A.uneven)

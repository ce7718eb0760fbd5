"""``brcp``: pieces of rows, sorted and cut into blocks of equal work, for power-law graphs.

Every piece has a slot. The full pieces come first, by the length of their row and then by their
middle column, so that those which run together read the same part of x. The rest follow by length,
within stretches of the matrix. A block is as many slices as make up a fixed amount of work: few
rows by many entries where rows are long, and many rows by few entries where they are short. A
segmented sum then joins each long row.

Where a few columns have many of the entries, the columns are renumbered by popularity, while a row
keeps its order. A product first moves x into that order, whose start then stays in the nearest
cache. A copy of it in shared memory would take that cache's room, and is no faster.

On a GPU, a matrix of about the cache's size has too few pieces to keep every thread busy, and is
done too soon to repay those passes. Its blocks are the tiles of `by_columns`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lanework.lang import atomic
from lanework.lang.intrinsics import (
    block_threads,
    index,
    leading_zeros,
    thread_index,
)
from lanework.lang.types import WARP, Array
from lanework.primitives.radix import sort_pairs
from lanework.primitives.scans import cumsum
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.device import Tuning
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows, index_type, row_numbers
from lanework.sparse.formats import Placed
from lanework.sparse.formats.by_columns import ByColumns, build_by_columns, by_columns_stages
from lanework.sparse.formats.columns import NARROW
from lanework.sparse.formats.csr import rows_before
from lanework.sparse.formats.joins import join, join_stages, put
from lanework.sparse.formats.lengths import row_lengths, scattering_threads, span
from lanework.sparse.formats.order import PIECE
from lanework.sparse.formats.popularity import HOT_SHARE, Popularity, by_popularity, ranked_stages
from lanework.sparse.formats.slice_sums import Reader, reader
from lanework.sparse.formats.slices import (
    Slices,
    build_slices,
    choose_pack,
    outline,
    slice_height,
)
from lanework.sparse.formats.stages import CAPACITIES, Stage

if TYPE_CHECKING:
    from lanework.sparse.model.statistics import Statistics

STRETCH = 1 << 11
"""Pieces are sorted by length among those of so many rows.

A longer stretch has less padding, but a warp's rows are then too far apart to share much of x.
"""

_COLUMN_RANGES, _OCTAVES = 1 << 12, 8
_FULL_KEYS = _OCTAVES * _COLUMN_RANGES
# Beginning a slice costs as much as so many entries of each slot.
_SLICE_COST = 4
_CACHES_BY_COLUMNS = 2


class Blocks(NamedTuple):
    """A product leaves a sum for each slot, and after those one for each long row.

    `bounds` has each block's first slice, `origins` each slot's first entry, and `places` each
    row's sum. A line of `segments` has a long row's sum, and its first and count of `pieces`, which
    are slots.
    """

    slices: Slices
    bounds: Array
    origins: Array
    places: Array
    segments: Array
    pieces: Array
    popularity: Popularity | None

    def row_totals(self, x: Buffer, y: Buffer) -> Any:
        """Add up and join the pieces, and return what finds each row's total."""
        tuning, A, blocks = y.device.tuning, self.slices, len(self.bounds) - 1
        sums = Buffer.empty(y.device, len(A.lengths) + len(self.segments), y.dtype)
        x = self.popularity.reordered(x) if self.popularity else x
        threads = scattering_threads(y)
        launch = _multiply.blocks(-(-blocks // max(1, threads // A.height)), threads)
        launch(reader(A, x, y, tuning.loads_in_flight), self.bounds, sums)
        if len(self.segments):
            join(self.segments, sums, self.pieces, put, sums)
        return Placed(sums, self.places)

    def refilled(self, source: CompressedRows) -> Blocks:
        """Return the same pattern with other values."""
        return self._replace(slices=self.slices.refilled(source, self.origins))

    def extract(self, into: CompressedRows) -> None:
        """Write the columns and the values."""
        self.slices.extract(into, self.origins, self.popularity and self.popularity.columns())


@kernel(checked=False)
def _multiply(product: Reader, bounds: Array, sums: Array) -> None:
    """Give each of the matrix's blocks to a thread for each slot of a slice, or to a core."""
    height, alone = product.A.height, block_threads() == 1
    block, lane = index() if alone else index() // height, thread_index() % height
    if block < len(bounds) - 1:
        for number in range(int(bounds[block]), int(bounds[block + 1])):
            if alone:
                for slot, total in product.slice_totals(number):
                    sums[slot] = total
            else:
                sums[number * height + lane] = product.slot_total(number, lane)


@kernel(checked=False)
def _count_pieces(row_starts: Array, counts: Array) -> None:
    counts[index()] = -(-span(row_starts, index() - 1)[1] // PIECE) if index() else 0


class _Pieces(NamedTuple):
    """The pieces in the order of the rows. `firsts` has each row's first, and one more."""

    firsts: Array
    origins: Array
    lengths: Array


@kernel(checked=False)
def _describe(
    source: CompressedRows, pieces: _Pieces, rows: Array, shift: int, keys: Array
) -> None:
    piece, row = index(), int(rows[index()])
    start, whole = span(source.row_starts, row)
    origin = start + (piece - int(pieces.firsts[row])) * PIECE
    length = min(start + whole - origin, PIECE)
    pieces.origins[piece], pieces.lengths[piece] = origin, length
    if length == PIECE:
        octave = min(63 - leading_zeros(np.int64(whole // PIECE)), _OCTAVES - 1)
        middle = int(source.columns[origin + PIECE // 2]) >> shift
        keys[piece] = (_OCTAVES - 1 - octave) * _COLUMN_RANGES + middle
    else:
        # Stretches fall and rise in turn, so that a slice across two is no more ragged than others.
        stretch = row // STRETCH
        keys[piece] = _FULL_KEYS + stretch * PIECE + (length if stretch % 2 else PIECE - length)


@kernel(checked=False)
def _seat(pieces: _Pieces, order: Array, slices: Slices, origins: Array, seats: Array) -> None:
    """Give each slot its piece, each piece its seat, and each slice its count of lines."""
    slot = index()
    origin = length = 0
    if slot < len(order):
        origin, length = int(pieces.origins[order[slot]]), int(pieces.lengths[order[slot]])
        seats[order[slot]] = slot
    origins[slot], slices.lengths[slot] = origin, length
    # Only where the lengths rise can a slot be the longest of its slice.
    if slot % slices.height == 0 or (length and length > pieces.lengths[order[slot - 1]]):
        atomic.max(slices.starts, slot // slices.height + 1, slices.lines(length))


@kernel(checked=False)
def _place_rows(firsts: Array, slots: Array, A: Blocks, taken: Array) -> None:
    """An empty row takes the last slot, which is empty. `taken` counts long rows and pieces."""
    first, count = span(firsts, index())
    place = int(slots[first]) if count else len(A.origins) - 1
    if count > 1:
        line, start = int(atomic.add(taken, 0, 1)), int(atomic.add(taken, 1, count))
        place = len(A.origins) + line
        A.segments[line] = place, start, count
        for k in range(count):
            A.pieces[start + k] = slots[first + k]
    A.places[index()] = place


@kernel(checked=False)
def _cut_blocks(starts: Array, weight: int, work: int, bounds: Array) -> None:
    bounds[index()] = rows_before(starts, weight, index() * work)


def _bounds(A: Slices) -> Buffer:
    """Cut the slices into blocks of about one full slice's work, equally many for each warp."""
    device, count, weight = A.starts.device, len(A.starts) - 1, max(1, _SLICE_COST // A.pack)
    work = len(A.columns.stored) // (A.height * A.pack) + count * weight
    teams = device.limits.units * device.limits.block_threads // WARP
    blocks = min(count, teams * max(1, round(work / (teams * (PIECE // A.pack + weight)))))
    bounds = Buffer.empty(device, blocks + 1, index_type(count))
    _cut_blocks.over(blocks + 1)(A.starts, weight, -(-work // blocks), bounds)
    return bounds


def _sorted_pieces(source: CompressedRows, count: int, positions: Any) -> tuple[_Pieces, Buffer]:
    """Cut the rows into pieces, and return those with the piece that each slot gets."""
    device = source.values.device
    counts = Buffer.empty(device, source.height + 1, positions)
    _count_pieces.over(len(counts))(source.row_starts, counts)
    origins, keys = (Buffer.empty(device, count, positions) for _ in range(2))
    firsts = cumsum(counts, dtype=positions, device=device)
    pieces = _Pieces(firsts, origins, Buffer.empty(device, count, np.uint8))
    rows = row_numbers(CompressedRows(firsts, origins, None, 0))
    shift = (max(source.width - 1, 0) // _COLUMN_RANGES).bit_length()
    _describe.over(count)(source, pieces, rows, shift, keys)
    bits = (_FULL_KEYS + (source.height // STRETCH + 1) * PIECE).bit_length()
    return pieces, sort_pairs(keys, bits)[1]


def sorts_by_columns(nbytes: int, tuning: Tuning) -> bool:
    """Say whether values and columns of some size take the layout of `by_columns`."""
    return not tuning.serial_blocks and 0 < nbytes <= _CACHES_BY_COLUMNS * tuning.cache_bytes


def build_brcp(source: CompressedRows) -> Blocks | ByColumns:
    """Convert a matrix to ``brcp``."""
    if sorts_by_columns(source.values.nbytes + source.columns.nbytes, source.values.device.tuning):
        return build_by_columns(source)
    device, census = source.values.device, row_lengths(source)
    height, count = slice_height(device.tuning), int(census.counts[1:].sum()) + census.long_pieces
    slots = (count // height + 1) * height
    positions = index_type(max(source.entries, slots + census.long_rows, source.height))
    pieces, order = _sorted_pieces(source, count, positions)
    lines, taken = (transfer.zeros(device, size, positions) for size in (slots // height + 1, 2))
    pack = choose_pack(census, source.values.dtype, device.tuning)
    slices = outline(lines, Buffer.empty(device, slots, np.uint8), height, pack)
    sizes = count, slots, source.height, (census.long_rows, 3), census.long_pieces
    seats, origins, places, segments, joined = (Buffer.empty(device, n, positions) for n in sizes)
    _seat.over(slots)(pieces, order, slices, origins, seats)
    A = Blocks(slices, None, origins, places, segments, joined, by_popularity(source))
    _place_rows.over(source.height)(pieces.firsts, seats, A, taken)
    slices = build_slices(slices, source, origins, A.popularity and A.popularity.labels)
    return A._replace(slices=slices, bounds=_bounds(slices))


def brcp_stages(A: Statistics) -> list[Stage]:
    """Describe a product: perhaps x in a new order, the pieces, their join, and the rows' order."""
    if sorts_by_columns(A.entries * (A.element_bytes + A.index_bytes), A.tuning):
        return by_columns_stages(A)
    lengths, pack = A.lengths, choose_pack(A.lengths, A.dtype, A.tuning)
    pieces = int(lengths.counts[1:].sum()) + lengths.long_pieces
    slots = A.entries + int(lengths.counts @ (-np.arange(PIECE + 1) % pack))
    nbytes = slots * (A.value_bytes + (2 if A.width <= NARROW else A.index_bytes))
    nbytes += pieces * (1 + A.element_bytes) + A.x_bytes(A.entries)
    short = A.short.sorted(A.uneven).times(A.entries - A.long_entries)
    # Pieces of long rows that run together begin at nearly the same column.
    long = A.long.along._replace(sectors=A.long.apart.sectors, lines=A.long.apart.lines)
    reads = short.plus(long._replace(misses=long.misses / 2).times(A.long_entries))
    # Each length makes its own pass over the part of x that a stretch of rows uses.
    passes = 1 / float(np.sum((lengths.counts / A.rows) ** 2) or 1) if A.uneven else 1
    again = (passes - 1) * min(A.width / 4, A.entries / passes)
    within = STRETCH * nbytes / A.rows / 4 > CAPACITIES
    reads = reads._replace(misses=np.minimum(reads.misses + within * again, A.entries))
    chain = min(lengths.longest, PIECE)
    stages = [Stage("brcp", nbytes, pieces, slots, A.long_entries, chain=chain, reads=reads)]
    if A.hot >= HOT_SHARE:
        stages = ranked_stages(A, stages[0])
    stages += join_stages(A)
    nbytes = A.rows * (A.element_bytes + 4) + pieces * A.element_bytes
    return [*stages, Stage("gather", nbytes, A.rows, A.rows * A.uneven)]

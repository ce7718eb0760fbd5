"""``brcp``: pieces of rows, sorted and cut into blocks of equal work, for power-law graphs.

Every piece has a slot. The full pieces come first, by their first column, so that those which run
together read the same part of x. The rest follow by length, within stretches of the matrix. A block
is as many slices as make up a fixed amount of work: few rows by many entries where rows are long,
and many rows by few entries where they are short. A segmented sum then joins each long row.

Where a few columns have many of the entries, the columns are renumbered by popularity, while a row
keeps its order. A product first gathers x in that order, and a GPU keeps its start on the chip.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lanework.lang import atomic
from lanework.lang.function import func
from lanework.lang.intrinsics import (
    barrier,
    block_index,
    block_threads,
    grid_shape,
    index,
    leading_zeros,
    shared,
    thread_index,
)
from lanework.lang.types import WARP, Array, Const, Scalar
from lanework.primitives.radix import sort_pairs
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.device import Device
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows, index_type, row_numbers
from lanework.sparse.formats.csr import rows_before
from lanework.sparse.formats.joins import join
from lanework.sparse.formats.lengths import row_lengths, span
from lanework.sparse.formats.order import PIECE
from lanework.sparse.formats.popularity import Popularity, by_popularity
from lanework.sparse.formats.slice_sums import Reader, reader
from lanework.sparse.formats.slices import (
    Slices,
    build_slices,
    choose_pack,
    first_lines,
    slice_height,
)

STRETCH = 1 << 14
"""Pieces are sorted by length among those of so many rows."""

_COLUMN_RANGES, _OCTAVES = 1 << 12, 8
_FULL_KEYS = _OCTAVES * _COLUMN_RANGES
# Beginning a slice costs as much as so many entries of each slot.
_SLICE_COST = 4
HOT_BYTES = 1 << 17


class _Totals(NamedTuple):
    sums: Array
    places: Array

    @func
    def total(self, row: int) -> Scalar:
        return self.sums[self.places[min(row, len(self.places) - 1)]]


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
        device, A = y.device, self.slices
        sums = Buffer.empty(device, len(A.lengths) + len(self.segments), y.dtype)
        blocks, threads, hot = len(self.bounds) - 1, device.tuning.streaming_threads, 0
        if self.popularity:
            x, hot = self.popularity.reordered(x), hot_elements(device, x.dtype)
        if device.tuning.serial_blocks:
            launch = _multiply_in_turn.blocks(blocks, 1)
        elif hot or KNOBS["threads"] > 1024:
            launch = _multiply.blocks(
                device.limits.units * KNOBS["per"],
                min(KNOBS["threads"], device.limits.block_threads),
            )
        else:
            launch = _multiply.blocks(-(-blocks * A.height // threads), threads)
        launch(reader(A, x, y), self.bounds, sums, hot)
        if len(self.segments):
            join(self.segments, sums, self.pieces, _put, sums)
        return _Totals(sums, self.places)

    def refilled(self, source: CompressedRows) -> Blocks:
        """Return the same pattern with other values."""
        return self._replace(slices=self.slices.refilled(source, self.origins))

    def extract(self, into: CompressedRows) -> None:
        """Write the columns and the values."""
        self.slices.extract(into, self.origins, self.popularity and self.popularity.columns())


KNOBS = {"hot": HOT_BYTES, "per": 1, "span": STRETCH, "threads": 1024}


def hot_elements(device: Device, dtype: np.dtype[Any]) -> int:
    """Return how much of x a block keeps in shared memory, which leaves the cache enough."""
    if device.tuning.serial_blocks or device.limits.shared_bytes < HOT_BYTES:
        return 0
    return KNOBS["hot"] // dtype.itemsize


@func
def _put(place: int, total: Scalar, sums: Array) -> None:
    sums[place] = total


@kernel(checked=False)
def _multiply(given: Reader, bounds: Array, sums: Array, hot: Const[int]) -> None:
    height, x = given.A.height, given.x
    if hot:
        near = shared(hot, x.dtype)
        for column in range(thread_index(), hot, block_threads()):
            near[column] = x[min(column, len(x) - 1)]
        barrier()
    product = given._replace(hot=near) if hot else given
    teams, lane = block_threads() // height, thread_index() % height
    own = block_index() * teams + thread_index() // height
    for block in range(own, len(bounds) - 1, grid_shape() * teams):
        for number in range(int(bounds[block]), int(bounds[block + 1])):
            sums[number * height + lane] = product.slot_total(number, lane)


@kernel(checked=False)
def _multiply_in_turn(product: Reader, bounds: Array, sums: Array, hot: Const[int]) -> None:
    for number in range(int(bounds[block_index()]), int(bounds[block_index() + 1])):
        for slot, total in product.slice_totals(number):
            sums[slot] = total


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
    source: CompressedRows, pieces: _Pieces, rows: Array, shift: int, keys: Array, by_span: int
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
        stretch = row // by_span
        keys[piece] = _FULL_KEYS + stretch * PIECE + (length if stretch % 2 else PIECE - length)


@kernel(checked=False)
def _seat(pieces: _Pieces, order: Array, A: Blocks, lines: Array) -> None:
    slot, slices = index(), A.slices
    origin = length = 0
    if slot < len(order):
        origin, length = int(pieces.origins[order[slot]]), int(pieces.lengths[order[slot]])
        A.pieces[order[slot]] = slot
    A.origins[slot], slices.lengths[slot] = origin, length
    # Only where the lengths rise can a slot be the longest of its slice.
    if slot % slices.height == 0 or (length and length > pieces.lengths[order[slot - 1]]):
        atomic.max(lines, slot // slices.height + 1, -(-length // slices.pack))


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


def build_brcp(source: CompressedRows, relabel: bool | None = None, pack: int = 0) -> Blocks:
    """Convert a matrix to ``brcp``."""
    device, census = source.values.device, row_lengths(source)
    shape = (
        slice_height(device.tuning),
        pack or choose_pack(census, source.values.dtype, device.tuning),
    )
    count = int(census.counts[1:].sum()) + census.long_pieces
    slots = (count // shape[0] + 1) * shape[0]
    positions = index_type(max(source.entries, slots + census.long_rows))

    def empty(size: Any, dtype: Any = positions) -> Buffer:
        return Buffer.empty(device, size, dtype)

    counts, keys = empty(source.height + 1), empty(count)
    _count_pieces.over(len(counts))(source.row_starts, counts)
    pieces = _Pieces(first_lines(counts), empty(count), empty(count, np.uint8))
    shift = (max(source.width - 1, 0) // _COLUMN_RANGES).bit_length()
    rows = row_numbers(CompressedRows(pieces.firsts, keys, None, 0))
    _describe.over(count)(source, pieces, rows, shift, keys, KNOBS["span"])
    bits = (_FULL_KEYS + (source.height // KNOBS["span"] + 1) * PIECE).bit_length()
    order = sort_pairs(keys, bits)[1]

    lines, taken = (transfer.zeros(device, size, positions) for size in (slots // shape[0] + 1, 2))
    popularity = by_popularity(source, relabel)
    labels = popularity.labels if popularity else None
    outline = Slices(None, empty(slots, np.uint8), None, None, *shape)
    tables = empty(slots), empty(source.height), empty((census.long_rows, 3))
    A = Blocks(outline, None, *tables, empty(census.long_pieces), popularity)
    seats = empty(count)
    _seat.over(slots)(pieces, order, A._replace(pieces=seats), lines)
    _place_rows.over(source.height)(pieces.firsts, seats, A, taken)
    starts = first_lines(lines)
    slices = build_slices(source, A.origins, outline.lengths, starts, shape, labels=labels)
    return A._replace(slices=slices, bounds=_bounds(slices))

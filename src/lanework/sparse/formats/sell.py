"""``sell``: ELL in slices, each padded only to its own longest row.

The rows of each window of 256 are sorted by length, so a slice's rows are nearly equal, and a
warp's threads finish together. Sorting no further than that keeps neighbouring rows, which use the
same part of x, in one block. It passes the totals through shared memory back into the rows' order.

Long rows are split among the tiles of ``csr``, and multiplied first. So are the few rows whose
columns do not take the short form that the others' do.

A large mesh whose nodes are in a bad order is first renumbered, cluster by cluster.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lanework.lang import block
from lanework.lang.function import func
from lanework.lang.intrinsics import (
    barrier,
    block_index,
    block_threads,
    index,
    local,
    shared,
    thread_index,
)
from lanework.lang.types import Array
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows
from lanework.sparse.formats.clusters import ORDERED, cluster_order, hides_locality, nearness
from lanework.sparse.formats.columns import WINDOW, find_pages, find_runs, wants_pages
from lanework.sparse.formats.csr import tile_stages
from lanework.sparse.formats.lengths import Lengths, row_lengths, scattering_threads, span
from lanework.sparse.formats.order import PIECE
from lanework.sparse.formats.renumbering import Numbering, Renumbered
from lanework.sparse.formats.slice_sums import SHORT_BATCH, reader
from lanework.sparse.formats.slices import (
    Slices,
    build_slices,
    choose_pack,
    outline,
    slice_height,
)
from lanework.sparse.formats.stages import Reads, Stage, padding
from lanework.sparse.formats.tails import Tails, take_tails
from lanework.sparse.formats.windows import WindowProduct

if TYPE_CHECKING:
    from lanework.sparse.model.statistics import Statistics

# A row is sorted by how many lines it has less than the most, or by this if it is kept apart.
_APART = PIECE + 1


class Sorted(NamedTuple):
    """`owners` has each slot's row within its window.

    If there are `tails`, their rows have each window's slots from its `filled` on.
    """

    slices: Slices
    owners: Array
    filled: Array
    tails: Tails | None

    def row_totals(self, x: Buffer, y: Buffer) -> Any:
        """Multiply the rows that are kept apart, and return what multiplies the others."""
        if self.tails:
            self.tails.multiply(x, y, continuing=False)
        filled = self.filled if self.tails else None
        return WindowProduct(reader(self.slices, x, y, SHORT_BATCH), self.owners, filled, y)

    def refilled(self, source: CompressedRows) -> Sorted:
        """Return the same pattern with other values."""
        slices = self.slices.refilled(source, _origins(source, self.owners))
        return self._replace(slices=slices, tails=self.tails and self.tails.refilled(source))

    def extract(self, into: CompressedRows) -> None:
        """Write the columns and the values."""
        self.slices.extract(into, _origins(into, self.owners))
        if self.tails:
            self.tails.extract(into)


@func
def _ranks(keys: Array) -> Any:
    """Yield each of the block's rows with its place when they are sorted stably by their keys."""
    if block_threads() == 1:
        places, place = local(_APART + 1, np.int32), 0
        places[:] = 0
        for key in keys:
            places[key] += 1
        for k in range(_APART + 1):
            places[k], place = place, place + places[k]
        for own in range(WINDOW):
            yield own, int(places[keys[own]])
            places[keys[own]] += 1
    else:
        for own in range(thread_index(), WINDOW, block_threads()):
            mine = keys[own] * WINDOW + own
            yield own, sum(int(keys[other] * WINDOW + other < mine) for other in range(WINDOW))


@kernel(checked=False)
def _sort_windows(
    row_starts: Array, A: Slices, broken: Array, owners: Array, kept: Array, filled: Array
) -> None:
    """Sort the rows by their lines, of which each slice's count goes to `A.starts`."""
    keys, first, inside = shared(WINDOW, np.int32), block_index() * WINDOW, 0
    for own in range(thread_index(), WINDOW, block_threads()):
        length = span(row_starts, first + own)[1]
        unfit = length > 0 and broken is not None and broken[first + own]
        apart = length > PIECE or unfit or (length > 0 and A.columns.overflows(block_index()))
        kept[first + own] = 0 if apart else length
        keys[own] = _APART if apart else PIECE - A.lines(length)
        inside += int(not apart)
    inside = block.sum(inside)
    barrier()
    for own, rank in _ranks(keys):
        slot = first + rank
        owners[slot], A.lengths[slot] = own, kept[first + own]
        if slot % A.height == 0:
            A.starts[slot // A.height + 1] = max(PIECE - keys[own], 0)
    if thread_index() == 0:
        filled[block_index()] = inside


@kernel(checked=False)
def _find_origins(row_starts: Array, owners: Array, origins: Array) -> None:
    origins[index()] = span(row_starts, index() // WINDOW * WINDOW + int(owners[index()]))[0]


def _origins(source: CompressedRows, owners: Buffer) -> Buffer:
    origins = Buffer.empty(owners.device, len(owners), source.row_starts.dtype)
    _find_origins.over(len(owners))(source.row_starts, owners, origins)
    return origins


def build_sell(source: CompressedRows) -> Sorted | Renumbered:
    """Convert a matrix to ``sell``."""
    census = row_lengths(source)
    if hides_locality(source, census):
        numbering = Numbering.of(cluster_order(source))
        if nearness(clustered := numbering.applied(source)) >= ORDERED:
            return Renumbered(_sorted(clustered, census), numbering)
    return _sorted(source, census)


def _sorted(source: CompressedRows, census: Lengths) -> Sorted:
    device, windows = source.values.device, -(-source.height // WINDOW)
    tuning = device.tuning
    large = source.values.nbytes + source.columns.nbytes > tuning.cache_bytes
    pages, scattered = find_pages(source) if large and wants_pages(source) else (None, False)
    run, broken = find_runs(source, census) if large else (1, None)
    shape = slice_height(tuning), choose_pack(census, source.values.dtype, tuning, run), run
    owners, lengths, kept = (Buffer.empty(device, windows * WINDOW, np.uint8) for _ in range(3))
    filled = Buffer.empty(device, windows, np.int16)
    lines = transfer.zeros(device, windows * WINDOW // shape[0] + 1, source.row_starts.dtype)
    slices = outline(lines, lengths, *shape, pages=pages)
    launch = _sort_windows.blocks(windows, scattering_threads(owners))
    launch(source.row_starts, slices, broken, owners, kept, filled)
    slices = build_slices(slices, source, _origins(source, owners))
    some_apart = census.long_rows or scattered or broken is not None
    tails = take_tails(source, kept, numbered=False) if some_apart else None
    return Sorted(slices, owners, filled, tails)


def sell_stages(A: Statistics) -> list[Stage]:
    """Describe a product: the long rows in tiles, then the others, perhaps between two gathers."""
    serial, entries = A.tuning.serial_blocks, A.entries - A.long_entries
    height, pack = slice_height(A.tuning), choose_pack(A.lengths, A.dtype, A.tuning, A.run) * A.run
    slots = entries * padding(np.sort(A.short_windows), height, pack)
    column_bytes = 2 if A.paged else A.index_bytes
    nbytes = (slots if serial else (slots + entries) / 2) * (A.value_bytes + column_bytes / A.run)
    nbytes += A.rows * (2 + A.element_bytes) + A.x_bytes(entries)
    # Renumbered, a mesh reads x much as one in a generator's order does.
    reads = (Reads(0.5, 0.25) if A.clustered else A.short.sorted(A.uneven)).times(entries)
    chain, waves = (
        int(A.lengths.counts.nonzero()[0].max(initial=0)),
        A.waves(A.short_windows, PIECE),
    )
    guesses = A.rows / height * A.uneven
    stages = [Stage("sell", nbytes, A.rows, slots, slots / A.run, guesses, chain, waves, reads)]
    if A.long_entries or A.misfits:
        stages[:0] = tile_stages(A, "csr", A.lengths.long_rows, A.long_entries or 1, 1)
    if not A.clustered:
        return stages
    reads = A.short.apart.times(A.rows)
    gather = Stage("shuffle", A.rows * (2 * A.element_bytes + 4), A.rows, reads=reads)
    return [gather, *stages, gather]

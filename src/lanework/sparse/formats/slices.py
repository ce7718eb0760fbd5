"""``sell``: sliced ELL without padding, for any matrix.

A slice is 32 rows, one for each lane of a warp, with the longest first. It holds the first entry of
each row, then the second of each that has two, and so on, so a warp's loads are consecutive. A
slice has the place and the size that its rows have in CSR, and its long rows lie at its end::

    rows:  a0 a1 | b0 b1 b2 | c0        slice:  b0 a0 c0  b1 a1  b2
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lanework.lang import warp
from lanework.lang.function import func
from lanework.lang.intrinsics import (
    barrier,
    block_threads,
    index,
    lane,
    popcount,
    shared,
    thread_index,
    unroll,
)
from lanework.lang.types import WARP, Array, Const, Scalar
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.formats import LONGEST_SHORT_ROW
from lanework.sparse.formats.compressed import CompressedRows
from lanework.sparse.formats.long_rows import LongRows, by_warps, copy_segments
from lanework.sparse.formats.survey import COUNTERS, Survey, raise_problem
from lanework.sparse.formats.values import Values, allocate_values, find_dictionary

# Added to the lane of a long row.
_LONG = 128
# Where rows have no more entries than this on average, a longer batch would be mostly idle.
_SHORT_BATCH = 4


class Slices(NamedTuple):
    """`lengths` is in the order of the lanes; `lanes` has each row's lane, and each lane's row."""

    starts: Array
    lengths: Array
    lanes: Array
    columns: Array
    values: Values
    long: LongRows | None
    batch: Const[int]

    @func
    def row_sum(self, row: int, term: Any, x: Any, y: Array) -> Scalar:
        """Add up a row's terms in the type of `y`, which holds the long rows' sums already."""
        kind, first = y.dtype.type, row - lane()
        position, length = int(self.starts[row // WARP]), self.lengths[row]
        taken = first + int(self.lanes[1, row])
        total = kind(0)
        for done in range(0, int(self.lengths[first]), self.batch):
            places: tuple[Any, ...] = ()
            for k in unroll(self.batch):
                there = np.uint8(done + k) < length
                places += ((there, position + lane()),)
                position += popcount(warp.ballot(there))
            # The loads of a batch go out together, before the first is waited for.
            entries: tuple[Any, ...] = ()
            for there, place in places:
                value = kind(self.values.get(place)) if there else kind(0)
                entries += ((there, value, self.columns[place] if there else 0),)
            for addend in tuple(term(e[1], e[2], taken, x) if e[0] else kind(0) for e in entries):
                total += addend
        own = self.lanes[0, row]
        total = warp.shuffle(total, own)
        if self.long is not None and own >= _LONG:
            total = y[row]
        return total


@kernel(checked=False)
def _fill(source: CompressedRows, slices: Slices, taken: Array) -> None:
    row, rows, thread = index(), len(source.row_starts) - 1, thread_index()
    start = int(source.row_starts[min(row, rows)])
    whole = int(source.row_starts[min(row + 1, rows)]) - start
    length = min(whole, LONGEST_SHORT_ROW) if whole <= LONGEST_SHORT_ROW else 0
    # Longer rows come first, and equal ones keep their order.
    key, rank = np.int32(length * WARP - lane()), np.int32(0)
    for other in range(WARP):
        rank += np.int32(warp.shuffle(key, other) > key)
    owners = shared(block_threads(), np.uint8)
    owners[thread - lane() + rank] = lane()
    barrier()
    if row // WARP >= len(slices.starts):
        return
    owner, position = owners[thread], warp.shuffle(start, 0)
    entry, sorted_length = warp.shuffle(start, owner), warp.shuffle(length, owner)
    slices.starts[row // WARP], slices.lengths[row] = position, sorted_length
    slices.lanes[0, row], slices.lanes[1, row] = rank + _LONG * int(whole > length), owner
    for k in range(warp.shuffle(sorted_length, 0)):
        if k < sorted_length:
            slices.columns[position + lane()] = source.columns[entry + k]
            slices.values.stored[position + lane()] = slices.values.encode(source.words[entry + k])
        position += popcount(warp.ballot(k < sorted_length))
    if slices.long is not None:
        position += warp.scan(whole - length) - whole
        if whole > length:
            slices.long.enter(taken, row, position, whole, start)


def build_slices(source: CompressedRows, found: Survey, dtype: np.dtype[Any]) -> Slices:
    """Convert a matrix."""
    device, count = source.words.device, -(-(len(source.row_starts) - 1) // WARP)
    dictionary = find_dictionary(source.words[: found.entries], found.entries)
    long, taken = None, None
    if found.long_rows:
        shapes = (found.long_rows, 3), (found.segments, 4)
        long = LongRows(*(Buffer.empty(device, shape, np.int64) for shape in shapes))
        taken = transfer.zeros(device, 2, np.int64)
    batch, short = device.tuning.loads_in_flight, found.entries <= _SHORT_BATCH * WARP * count
    slices = Slices(
        starts=Buffer.empty(device, count, np.int64),
        lengths=Buffer.empty(device, count * WARP, np.uint8),
        lanes=Buffer.empty(device, (2, count * WARP), np.uint8),
        columns=Buffer.empty(device, found.entries, np.int32 if source.width < 2**31 else np.int64),
        values=allocate_values((found.entries,), source.words, dictionary),
        long=long,
        batch=min(batch, _SHORT_BATCH) if short else batch,
    )
    by_warps(_fill, slices.starts)(source, slices, taken)
    if long is not None:
        counters = transfer.zeros(device, COUNTERS, np.uint64)
        launch = by_warps(copy_segments, long.segments)
        launch(source, long.segments, slices.columns, slices.values, counters)
        raise_problem(source, transfer.read(counters))
    return slices._replace(values=slices.values.view(dtype))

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
    block_index,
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
from lanework.sparse.compressed import CompressedRows
from lanework.sparse.formats import LONGEST_SHORT_ROW, SEGMENT, Finished
from lanework.sparse.formats.long_rows import LongRows, add_long_rows, by_warps, copy_segments
from lanework.sparse.formats.survey import COUNTERS, raise_problem, survey
from lanework.sparse.formats.values import (
    Values,
    Words,
    allocate_values,
    as_words,
    find_dictionary,
    times,
)

# Added to the lane of a long row.
_LONG = 128
# Where rows have no more entries than this on average, a longer batch would be mostly idle.
_SHORT_BATCH = 4
# From this many entries a row on, spreading a small product gains more than a second launch costs.
_WORTH_SPREADING = 10
_TERMS_AT_ONCE = 4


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

    def row_totals(self, x: Buffer, y: Buffer) -> Any:
        """Add up the long rows, and return what gives each row's total."""
        if self.long is not None:
            add_long_rows(self.long, self.columns, self.values, times, x, y)
        if not _needs_spreading(self, y):
            return _Totals(self, x, y)
        _times_by_blocks.blocks(len(self.starts), y.device.tuning.streaming_threads)(self, x, y)
        return Finished(y)

    def refilled(self, source: CompressedRows) -> Slices:
        """Return the same pattern with other values."""
        return build_slices(source)

    def extract(self, into: CompressedRows) -> None:
        """Write the columns and the values."""
        by_warps(_extract, self.starts)(self, into)
        if self.long is not None:
            _extract_long.over((len(self.long.segments), SEGMENT))(self, into)


class _Totals(NamedTuple):
    A: Slices
    x: Array
    y: Array

    @func
    def total(self, row: int) -> Scalar:
        return self.A.row_sum(row, times, self.x, self.y)


@kernel(checked=False)
def _extract(A: Slices, into: CompressedRows) -> None:
    row = index()
    if row // WARP < len(A.starts):
        first, position, length = row - lane(), int(A.starts[row // WARP]), int(A.lengths[row])
        start = into.row_starts[min(first + int(A.lanes[1, row]), len(into.row_starts) - 1)]
        for k in range(int(A.lengths[first])):
            if k < length:
                into.columns[start + k] = A.columns[position + lane()]
                into.values[start + k] = A.values.get(position + lane())
            position += popcount(warp.ballot(k < length))


@kernel(checked=False)
def _extract_long(A: Any, into: CompressedRows) -> None:
    number, k = index()
    _, start, length, origin = A.long.segments[number]
    if k < length:
        into.columns[origin + k] = A.columns[start + k]
        into.values[origin + k] = A.values.get(start + k)


class _Staged(NamedTuple):
    """Stands for a slice's values, and gives their finished terms."""

    terms: Array
    start: int

    @func
    def get(self, position: int) -> Scalar:
        return self.terms[position - self.start]


@func
def _as_it_is(value: Scalar, column: int, row: int, x: None) -> Scalar:
    return value


@kernel(checked=False)
def _times_by_blocks(A: Slices, x: Array, y: Array) -> None:
    """Multiply with a block for each slice: all its threads form terms, and one warp adds them."""
    kind, row = y.dtype.type, block_index() * WARP + lane()
    start, count = int(A.starts[block_index()]), warp.sum(np.int32(A.lengths[row]))
    terms = shared(WARP * LONGEST_SHORT_ROW, y.dtype)
    for before in range(thread_index(), count, _TERMS_AT_ONCE * block_threads()):
        places = tuple(before + k * block_threads() for k in unroll(_TERMS_AT_ONCE))
        formed = tuple(
            times(kind(A.values.get(start + k)), A.columns[start + k], row, x) if k < count else 0
            for k in places
        )
        for k, term in zip(places, formed, strict=True):
            if k < count:
                terms[k] = term
    barrier()
    if thread_index() < WARP:
        values: Any = _Staged(terms, start)
        staged = Slices(A.starts, A.lengths, A.lanes, A.columns, values, A.long, A.batch)
        total = staged.row_sum(row, _as_it_is, None, y)
        if row < len(y):
            y[row] = total


def _needs_spreading(A: Slices, y: Buffer) -> bool:
    """Say whether the rows are so few and long that a thread for each leaves the device idle."""
    tuning, slices = y.device.tuning, A.starts.shape[0]
    few = tuning.streaming_threads > WARP and 2 * slices <= tuning.blocks_to_fill
    # The terms take most of the shared memory, and the warps may need a little to meet.
    fits = (WARP + 8) * LONGEST_SHORT_ROW * y.dtype.itemsize <= y.device.limits.shared_bytes
    return few and fits and A.columns.shape[0] >= _WORTH_SPREADING * y.shape[0] > 0


@kernel(checked=False)
def _fill(source: Words, slices: Slices, taken: Array) -> None:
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


def build_slices(matrix: CompressedRows) -> Slices:
    """Convert a matrix."""
    source, dtype = as_words(matrix), matrix.values.dtype
    found = survey(source)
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

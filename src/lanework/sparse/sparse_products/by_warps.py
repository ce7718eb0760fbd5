"""The product for a device with many threads.

A warp finds a row's columns with a hash set, in whatever order its lanes get there, and sorts them.
Each entry of the result then has a thread, which looks up its own terms and adds them in order. So
no total is shared, and the lookups of neighbouring threads fall in the same cache lines. Rows for
which either step would be slow are left to `by_sorting`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from lanework.lang import atomic, warp
from lanework.lang.function import func
from lanework.lang.intrinsics import (
    barrier,
    block_index,
    index,
    lane,
    popcount,
    shared,
    unroll,
)
from lanework.lang.types import WARP, Array, Scalar
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows, index_type
from lanework.sparse.sparse_products import by_sorting
from lanework.sparse.sparse_products.blocks import BlockRows, add_product, allocate_rows, span
from lanework.sparse.sparse_products.repeats import NEW, find_shifts, shift_of

_SLOT_BITS = 10
_MOST_COLUMNS = 768
_MOST_TERMS = 1 << 18
# A row is sorted instead if its threads would make more lookups than this for each term they find.
_MOST_LOOKUPS = 64
_EMPTY = -1
_GOLDEN = 0x9E3779B1
_WAVES = 16


@func
def _terms_of(A: CompressedRows, B: CompressedRows, left: int, stop: int) -> tuple[int, int]:
    """Return the start and the length of the row of B that an entry of A multiplies."""
    first, last = span(B, A.columns[left]) if left < stop else (0, 0)
    return first, last - first


@func
def _insert(table: Array, bits: int, column: Scalar) -> Scalar:
    """Add a column to a set of ``2**bits`` slots, and say whether it is new."""
    slot = int(np.uint32(column) * np.uint32(_GOLDEN) >> np.uint32(32 - bits))
    while True:
        old = atomic.compare_exchange(table, slot, _EMPTY, column)
        if old == _EMPTY or old == column:  # noqa: SIM109
            return old == _EMPTY
        slot = slot + 1 & (1 << bits) - 1


@func
def _collect(A: CompressedRows, B: CompressedRows, row: int, table: Array) -> tuple[int, int]:
    """Put a row's columns in the set. Return their number, or -1 for a heavy row, and its slots."""
    start, stop = span(A, row)
    terms = 0
    for left in range(start, min(stop, start + _MOST_TERMS), WARP):
        terms += warp.sum(_terms_of(A, B, left + lane(), stop)[1])
    if max(terms, stop - start) > _MOST_TERMS:
        return -1, 0
    bits = 5
    while bits < _SLOT_BITS and 1 << bits < 2 * terms:
        bits += 1
    barrier()
    for slot in range(lane(), 1 << bits, WARP):
        table[slot] = _EMPTY
    barrier()
    count = 0
    for left in range(start, stop, WARP):
        first, length = _terms_of(A, B, left + lane(), stop)
        end = warp.scan(np.int32(length))
        total, origin = int(warp.shuffle(end, WARP - 1)), first + length - int(end)
        # The terms of these 32 entries are dealt evenly to the lanes, however long their rows are.
        for done in range(0, total, WARP):
            term, owner = done + lane(), 0
            for bit in unroll(4, -1, -1):
                owner += int(warp.shuffle(end, owner + (1 << bit) - 1) <= term) << bit
            right = warp.shuffle(origin, owner) + term
            new = _insert(table, bits, np.int32(B.columns[right])) if term < total else False
            count += popcount(warp.ballot(new))
            if count > _MOST_COLUMNS:
                return -1, 0
    return (count if (stop - start) * count <= _MOST_LOOKUPS * terms else -1), 1 << bits


@kernel(checked=False)
def _count(
    A: CompressedRows, B: CompressedRows, shifts: Array, turns: int, lengths: Array, heavy: Array
) -> None:
    """Count each row's entries, or mark it in `heavy`, whose last element notes any such row."""
    table = shared(1 << _SLOT_BITS, np.int32)
    count = 0
    for row in range(block_index() * turns, min((block_index() + 1) * turns, len(lengths))):
        if shift_of(shifts, row) == NEW:
            count, _ = _collect(A, B, row, table)
        if lane() == 0:
            lengths[row] = max(count, 0)
            if count < 0:
                heavy[row] = 1
                atomic.store(heavy, len(lengths), 1)


@kernel(checked=False)
def _list_columns(
    A: CompressedRows,
    B: CompressedRows,
    shifts: Array,
    turns: int,
    heavy: Array,
    C: CompressedRows,
    rows: Array,
) -> None:
    """Write the sorted columns of each new row, and of the rows that repeat it."""
    table = shared(1 << _SLOT_BITS, np.int32)
    for row in range(block_index() * turns, min((block_index() + 1) * turns, len(heavy))):
        if heavy[row] or shift_of(shifts, row) != NEW:
            continue
        _, slots = _collect(A, B, row, table)
        count, start = 0, int(C.row_starts[row])
        barrier()
        for first in range(0, slots, WARP):
            column = table[first + lane()]
            barrier()
            filled = warp.ballot(column != _EMPTY)
            if column != _EMPTY:
                table[count + popcount(filled & (np.uint32(1) << np.uint32(lane())) - 1)] = column
            count += popcount(filled)
        barrier()
        for k in range(lane(), count, WARP):
            column, rank = table[k], np.int32(0)
            for other in range(count):
                rank += np.int32(table[other] < column)
            for own in range(row, len(heavy)):
                if own > row:
                    if shift_of(shifts, own) == NEW:
                        break
                    column += np.int32(shift_of(shifts, own))
                place = start + (own - row) * count
                C.columns[place + rank], rows[place + k] = column, own


@kernel(checked=False)
def _add_up(A: BlockRows, B: BlockRows, C: BlockRows, rows: Array) -> None:
    entry, q = divmod(index(), C.wide)
    if rows[entry] < 0:
        return
    column = C.columns[entry]
    totals: Any = tuple(C.values.dtype.type(0) for _ in unroll(C.tall))
    for left in range(*span(A, rows[entry])):
        right = B.pattern.find(A.columns[left], column)
        if right >= 0:
            totals = add_product(totals, A.block(left), B, right, q)
    for p in unroll(C.tall):
        C.values[C.place(entry, p, q)] = totals[p]


def suits(B: BlockRows) -> bool:
    """Say whether the columns fit the hash set's slots."""
    return B.width < 1 << 31


def multiply(A: BlockRows, B: BlockRows, most: float) -> BlockRows:
    """Return the product."""
    device = A.values.device
    turns = -(-A.height // (_WAVES * device.tuning.blocks_to_fill))
    blocks = -(-A.height // turns)
    lengths = transfer.zeros(device, A.height + 1, np.int64)
    heavy = transfer.zeros(device, A.height + 1, np.int32)
    factors = A.pattern, B.pattern, find_shifts(A, B, turns)
    _count.blocks(blocks, WARP)(*factors, turns, lengths[1:], heavy)
    pieces = by_sorting.pieces(A, B, heavy, lengths, most) if transfer.read(heavy[-1:])[0] else []
    C = allocate_rows(lengths, B.width, A.values.dtype, A.tall, B.wide, most)
    rows = Buffer.empty(device, len(C.columns), index_type(A.height))
    if pieces:
        transfer.fill(rows, -1)
        by_sorting.insert(pieces, C)
    _list_columns.blocks(blocks, WARP)(*factors, turns, heavy[:-1], C.pattern, rows)
    _add_up.over(len(rows) * C.wide)(A, B, C, rows)
    return C

"""Gustavson's product, for a device with a few cores: each has a total for every column.

A first pass counts each row's entries. The second adds the terms while it lists their columns, and
sorts those.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from lanework.lang import atomic
from lanework.lang.function import func
from lanework.lang.intrinsics import block_index, trailing_zeros, unroll
from lanework.lang.types import Array, Scalar
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows, index_type
from lanework.sparse.sparse_products.blocks import BlockRows, add_product, allocate_rows, span
from lanework.sparse.sparse_products.repeats import NEW, find_shifts, shift_of

_ROWS_AT_ONCE = 64
# After each core's scratch: room for a column that is listed in vain, and a gap between the cores.
_SPARE = 16
# Up to this length, plain insertion is the quickest sort.
_SHORT = 24
# Past so many words for each number, looking through the bits is slower than a sort.
_WORDS_FOR_AN_ITEM = 16
_SMALL_SCRATCH = 1 << 20


@func
def _claimed_rows(taken: Array, height: int) -> Iterator[int]:
    """Yield the rows that this core gets to first. Which core takes a row changes nothing in it."""
    while True:
        first = int(atomic.add(taken, 0, 1)) * _ROWS_AT_ONCE
        if first >= height:
            break
        for row in range(first, min(first + _ROWS_AT_ONCE, height)):  # noqa: UP028
            yield row


@kernel(checked=False)
def _count(
    A: CompressedRows,
    B: CompressedRows,
    shifts: Array,
    taken: Array,
    seen: Array,
    room: float,
    lengths: Array,
) -> None:
    """A core stops once it has found more entries than there is `room` for."""
    first, count = block_index() * B.width, 0
    for row in _claimed_rows(taken, len(lengths)):
        if shift_of(shifts, row) == NEW:
            count, mark = 0, seen.dtype.type(row + 1)
            for left in range(*span(A, row)):
                for right in range(*span(B, A.columns[left])):
                    slot = first + int(B.columns[right])
                    count += int(seen[slot] != mark)
                    seen[slot] = mark
        lengths[row], room = count, room - count
        if room < 0:
            return


@func
def _set_bits(word: Scalar) -> Iterator[int]:
    while word:
        yield trailing_zeros(word)
        word &= word - 1


@func
def _sort_by_bits(items: Array, count: int, bits: Array) -> bool:
    """Sort distinct numbers, unless they are few or far apart. `bits` is zero before and after.

    It has a bit for each number and, from its end, one for each word of those.
    """
    if count <= _SHORT:
        return False
    low = high = int(items[0]) >> 12
    for item in items[:count]:
        low, high = min(low, int(item) >> 12), max(high, int(item) >> 12)
    if high - low > _WORDS_FOR_AN_ITEM * count:
        return False
    one, last, place = np.uint64(1), len(bits) - 1, 0
    for item in items[:count]:
        bits[item >> 6] |= one << np.uint64(item & 63)
        bits[last - (item >> 12)] |= one << np.uint64(item >> 6 & 63)
    for top in range(low, high + 1):
        for middle in _set_bits(bits[last - top]):
            word = top * 64 + middle
            for bit in _set_bits(bits[word]):
                items[place], place = word * 64 + bit, place + 1
            bits[word] = 0
        bits[last - top] = 0
    return True


@func
def _sort(items: Array, count: int) -> None:
    """Shell's sort, with Knuth's gaps."""
    gap = 1
    while gap * _SHORT < count:
        gap = 3 * gap + 1
    while gap > 0:
        for k in range(gap, count):
            item, place = items[k], k
            while place >= gap and items[place - gap] > item:
                items[place] = items[place - gap]
                place -= gap
            items[place] = item
        gap //= 3


class _Scratch(NamedTuple):
    """Each core has a part of each. `seen` has the number, from 1, of a column's latest row."""

    seen: Array
    found: Array
    bits: Array
    sums: Array


@func
def _add_row(
    A: BlockRows, B: BlockRows, row: int, dense: BlockRows, first: int, notes: Any
) -> None:
    """Add a row's terms to their columns' totals. Unless `notes` is None, list those columns."""
    end = first
    for left in range(*span(A, row)):
        factor = A.block(left)
        for right in range(*span(B, A.columns[left])):
            column = B.columns[right]
            slot = first + int(column)
            if notes is not None:
                # Whether a column is new cannot be predicted, so it is written in any case.
                notes.found[end], mark = column, notes.seen.dtype.type(row + 1)
                end += int(notes.seen[slot] != mark)
                notes.seen[slot] = mark
            # Unrolled in full, a product of blocks takes twice as long to compile.
            for q in unroll(dense.wide, when=dense.wide == 1):
                totals = tuple(dense.at(slot, p, q) for p in unroll(dense.tall))
                totals = add_product(totals, factor, B, right, q)
                for p in unroll(dense.tall):
                    dense.values[dense.place(slot, p, q)] = totals[p]


@kernel(checked=False)
def _fill(
    A: BlockRows,
    B: BlockRows,
    C: BlockRows,
    shifts: Array,
    taken: Array,
    scratch: _Scratch,
    ascending: bool,
) -> None:
    first = block_index() * (B.width + _SPARE)
    found, dense = scratch.found[first:], C._replace(values=scratch.sums)
    for row in _claimed_rows(taken, len(C.row_starts) - 1):
        (start, stop), shift = span(C, row), shift_of(shifts, row)
        if shift != NEW:
            _add_row(A, B, row, dense, first, None)
        else:
            _add_row(A, B, row, dense, first, scratch)
            if ascending and not _sort_by_bits(found, stop - start, scratch.bits[block_index()]):
                _sort(found, stop - start)
            shift = 0
        for k in range(stop - start):
            column = C.columns[start + k] = found[k] = found[k] + shift
            for q in unroll(C.tall * C.wide, when=C.tall * C.wide == 1):
                C.values[C.place(start + k, 0, q)] = dense.at(first + int(column), 0, q)
                dense.values[dense.place(first + int(column), 0, q)] = 0


def suits(A: BlockRows, B: BlockRows) -> bool:
    """Say whether a total for every column takes memory in proportion to the factors."""
    return B.width <= max(_SMALL_SCRATCH, 2 * (len(A.columns) + len(B.columns)))


def multiply(A: BlockRows, B: BlockRows, most: float, ascending: bool) -> BlockRows:
    """Return the product. Unless `ascending`, a row's columns are in the order of discovery."""
    device, dtype = A.values.device, A.values.dtype
    busy = (len(A.columns) + len(B.columns)) // max(B.width, 1)
    cores = max(1, min(device.limits.units, -(-A.height // _ROWS_AT_ONCE), 2 * busy))
    taken, slots = transfer.zeros(device, 2, np.int32), cores * (B.width + _SPARE)
    seen = transfer.zeros(device, slots, index_type(A.height + 1))
    lengths = transfer.zeros(device, A.height + 1, np.int64)
    shifts = find_shifts(A, B, _ROWS_AT_ONCE)
    _count.blocks(cores, 1)(A.pattern, B.pattern, shifts, taken[:1], seen, float(most), lengths[1:])
    C = allocate_rows(lengths, B.width, dtype, A.tall, B.wide, most)
    scratch = _Scratch(
        transfer.zeros(device, slots, seen.dtype),
        Buffer.empty(device, slots, C.columns.dtype),
        transfer.zeros(device, (cores, (B.width >> 6) + (B.width >> 12) + _SPARE), np.uint64),
        transfer.zeros(device, slots * C.tall * C.wide, dtype),
    )
    _fill.blocks(cores, 1)(A, B, C, shifts, taken[1:], scratch, ascending)
    return C

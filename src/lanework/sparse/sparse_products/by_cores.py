"""Gustavson's product, for a device with a few cores: each has a total for every column."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from lanework.lang import atomic
from lanework.lang.function import func
from lanework.lang.intrinsics import block_index, unroll
from lanework.lang.types import Array
from lanework.runtime import transfer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows, index_type
from lanework.sparse.sparse_products.blocks import BlockRows, add_product, allocate_rows, span

_ROWS_AT_ONCE = 64
# Up to this length, plain insertion is the quickest sort.
_SHORT = 24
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
def _count(A: CompressedRows, B: CompressedRows, taken: Array, seen: Array, lengths: Array) -> None:
    first = block_index() * B.width
    for row in _claimed_rows(taken, len(lengths)):
        count, mark = 0, seen.dtype.type(row + 1)
        for left in range(*span(A, row)):
            for right in range(*span(B, A.columns[left])):
                slot = first + int(B.columns[right])
                count += int(seen[slot] != mark)
                seen[slot] = mark
        lengths[row] = count


@func
def _sort(items: Array, start: int, stop: int) -> None:
    """Shell's sort, with Knuth's gaps."""
    gap = 1
    while gap * _SHORT < stop - start:
        gap = 3 * gap + 1
    while gap > 0:
        for k in range(start + gap, stop):
            item, place = items[k], k
            while place >= start + gap and items[place - gap] > item:
                items[place] = items[place - gap]
                place -= gap
            items[place] = item
        gap //= 3


@kernel(checked=False)
def _fill(
    A: BlockRows,
    B: BlockRows,
    C: BlockRows,
    taken: Array,
    links: Array,
    sums: Array,
    ascending: bool,
) -> None:
    """A row's columns form a list through `links`, which count from 1 and are 0 outside it."""
    first, dense = block_index() * B.width, C._replace(values=sums)
    for row in _claimed_rows(taken, len(C.row_starts) - 1):
        head = links.dtype.type(-1)
        for left in range(*span(A, row)):
            factor = A.block(left)
            for right in range(*span(B, A.columns[left])):
                column = B.columns[right]
                slot = first + int(column)
                if links[slot] == 0:
                    links[slot], head = head, column + 1
                for q in unroll(C.wide):
                    totals = tuple(dense.at(slot, p, q) for p in unroll(C.tall))
                    totals = add_product(totals, factor, B, right, q)
                    for p in unroll(C.tall):
                        sums[dense.place(slot, p, q)] = totals[p]
        start, stop = span(C, row)
        for entry in range(stop - 1, start - 1, -1):
            C.columns[entry] = head - 1
            head = links[first + int(head) - 1]
        if ascending:
            _sort(C.columns, start, stop)
        for entry in range(start, stop):
            slot = first + int(C.columns[entry])
            links[slot] = 0
            for q in unroll(C.tall * C.wide):
                C.values[C.place(entry, 0, q)] = dense.at(slot, 0, q)
                sums[dense.place(slot, 0, q)] = 0


def suits(A: BlockRows, B: BlockRows) -> bool:
    """Say whether a total for every column takes memory in proportion to the factors."""
    return B.width <= max(_SMALL_SCRATCH, 2 * (len(A.columns) + len(B.columns)))


def multiply(A: BlockRows, B: BlockRows, most: float, ascending: bool) -> BlockRows:
    """Return the product. Unless `ascending`, a row's columns are in the order of discovery."""
    device, dtype = A.values.device, A.values.dtype
    busy = (len(A.columns) + len(B.columns)) // max(B.width, 1)
    cores = max(1, min(device.limits.units, -(-A.height // _ROWS_AT_ONCE), 2 * busy))
    taken = transfer.zeros(device, 2, np.int32)
    seen = transfer.zeros(device, cores * B.width, index_type(A.height + 1))
    lengths = transfer.zeros(device, A.height + 1, np.int64)
    _count.blocks(cores, 1)(A.pattern, B.pattern, taken[:1], seen, lengths[1:])
    C = allocate_rows(lengths, B.width, dtype, A.tall, B.wide, most)
    links = transfer.zeros(device, cores * B.width, C.columns.dtype)
    sums = transfer.zeros(device, cores * B.width * C.tall * C.wide, dtype)
    _fill.blocks(cores, 1)(A, B, C, taken[1:], links, sums, ascending)
    return C

"""Gustavson's product, for a device with a few cores: each has a total for every column."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from lanework.lang import atomic
from lanework.lang.function import func
from lanework.lang.intrinsics import block_index, unroll
from lanework.lang.types import Array
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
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
    marks = seen[block_index()]
    for row in _claimed_rows(taken, len(lengths)):
        count, mark = 0, marks.dtype.type(-1 - row)
        for left in range(*span(A, row)):
            for right in range(*span(B, A.columns[left])):
                column = B.columns[right]
                count += int(marks[column] != mark)
                marks[column] = mark
        lengths[row] = count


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


@kernel(checked=False)
def _fill(
    A: BlockRows,
    B: BlockRows,
    C: BlockRows,
    taken: Array,
    seen: Array,
    lists: Array,
    sums: Array,
    ascending: bool,
) -> None:
    marks, found = seen[block_index()], lists[block_index()]
    dense = C._replace(values=sums[block_index()])
    for row in _claimed_rows(taken, len(C.row_starts) - 1):
        count, mark = 0, marks.dtype.type(1 + row)
        for left in range(*span(A, row)):
            for right in range(*span(B, A.columns[left])):
                # Whether a column is new cannot be predicted, so nothing branches on it.
                column = found[count] = B.columns[right]
                count += int(marks[column] != mark)
                marks[column] = mark
                for q in unroll(C.wide):
                    totals = tuple(dense.at(column, p, q) for p in unroll(C.tall))
                    totals = add_product(totals, A, left, B, right, q)
                    for p in unroll(C.tall):
                        dense.values[dense.place(column, p, q)] = totals[p]
        if ascending:
            _sort(found, count)
        start = int(C.row_starts[row])
        for k in range(count):
            column = C.columns[start + k] = found[k]
            for q in range(C.tall * C.wide):
                C.values[C.place(start + k, 0, q)] = dense.at(column, 0, q)
                dense.values[dense.place(column, 0, q)] = 0


def suits(A: BlockRows, B: BlockRows) -> bool:
    """Say whether a total for every column takes memory in proportion to the factors."""
    return B.width <= max(_SMALL_SCRATCH, 2 * (len(A.columns) + len(B.columns)))


def multiply(A: BlockRows, B: BlockRows, most: float, ascending: bool) -> BlockRows:
    """Return the product. Unless `ascending`, a row's columns are in the order of discovery."""
    device, dtype = A.values.device, A.values.dtype
    busy = (len(A.columns) + len(B.columns)) // max(B.width, 1)
    cores = max(1, min(device.limits.units, -(-A.height // _ROWS_AT_ONCE), 2 * busy))
    taken = transfer.zeros(device, 2, np.int32)
    seen = transfer.zeros(device, (cores, B.width), index_type(A.height + 1))
    lengths = transfer.zeros(device, A.height + 1, np.int64)
    _count.blocks(cores, 1)(A.pattern, B.pattern, taken[:1], seen, lengths[1:])
    C = allocate_rows(lengths, B.width, dtype, A.tall, B.wide, most)
    lists = Buffer.empty(device, (cores, B.width + 1), C.columns.dtype)
    sums = transfer.zeros(device, (cores, B.width * C.tall * C.wide), dtype)
    _fill.blocks(cores, 1)(A, B, C, taken[1:], seen, lists, sums, ascending)
    return C

"""The product for rows of any length: list every term, sort by place, and add up each run.

The sort is stable, so a run's terms stay in order. Rows go in batches, which bounds the memory: one
row has no more terms than the right factor has entries.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lanework.lang.function import func
from lanework.lang.intrinsics import index, unroll
from lanework.lang.types import Array, Scalar
from lanework.primitives.compaction import selected
from lanework.primitives.radix.schedule import sort_pairs
from lanework.primitives.scans import cumsum
from lanework.primitives.searching import bisect
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import (
    CompressedRows,
    gathered,
    index_type,
    row_numbers,
    starts_of_rows,
)
from lanework.sparse.sparse_products.blocks import (
    BlockRows,
    FillError,
    add_product,
    allocate_rows,
    span,
)

BATCH = 1 << 24
"""So many terms are sorted at once, unless one row has more."""


class Piece(NamedTuple):
    """The product's rows from `first` on, and the row among them of each entry."""

    first: int
    product: BlockRows
    rows: Array


class _Terms(NamedTuple):
    """Numbers the terms. Those of A's entry `left` begin at ``offsets[left]``."""

    A: BlockRows
    B: BlockRows
    offsets: Array

    @func
    def right(self, term: int, left: int) -> int:
        """Return a term's entry of B."""
        return int(self.B.row_starts[self.A.columns[left]]) + term - int(self.offsets[left])


@kernel(checked=False)
def _count_terms(
    A: CompressedRows, B: CompressedRows, rows: Array, chosen: Array, counts: Array
) -> None:
    start, stop = span(B, A.columns[index()])
    counts[index()] = stop - start if chosen[rows[index()]] else 0


@func
def _has_begun(left: int, offsets: Array, term: int) -> Scalar:
    return offsets[left] <= term


@kernel(checked=False)
def _list_terms(
    terms: _Terms, start: int, rows: Array, first: int, bits: int, keys: Array, lefts: Array
) -> None:
    term = start + index()
    left = lefts[index()] = bisect(_has_begun, (terms.offsets, term), np.int64(0), len(rows))
    column = terms.B.columns[terms.right(term, left)]
    keys[index()] = np.int64(rows[left] - first) << bits | np.int64(column)


@kernel(checked=False)
def _mark_runs(keys: Array, heads: Array) -> None:
    heads[index()] = index() == 0 or keys[index()] != keys[index() - 1]


@kernel(checked=False)
def _add_runs(
    terms: _Terms,
    start: int,
    lefts: Array,
    keys: Array,
    order: Array,
    runs: Array,
    bits: int,
    C: BlockRows,
    rows: Array,
) -> None:
    entry, q = divmod(index(), C.wide)
    totals: Any = tuple(C.values.dtype.type(0) for _ in unroll(C.tall))
    for k in range(int(runs[entry]), int(runs[entry + 1]) if entry + 1 < len(runs) else len(keys)):
        left = lefts[order[k]]
        right = terms.right(start + int(order[k]), left)
        totals = add_product(totals, terms.A.block(left), terms.B, right, q)
    for p in unroll(C.tall):
        C.values[C.place(entry, p, q)] = totals[p]
    if q == 0:
        key = int(keys[runs[entry]])
        rows[entry], C.columns[entry] = key >> bits, key - (key >> bits << bits)


@kernel(checked=False)
def _add_lengths(row_starts: Array, lengths: Array) -> None:
    lengths[index()] += row_starts[index() + 1] - row_starts[index()]


@kernel(checked=False)
def _insert(piece: Piece, C: BlockRows) -> None:
    entry, q = divmod(index(), C.tall * C.wide)
    row, source = int(piece.rows[entry]), piece.product
    target = int(C.row_starts[piece.first + row]) + entry - int(source.row_starts[row])
    C.values[C.place(target, 0, q)] = source.values[index()]
    if q == 0:
        C.columns[target] = source.columns[entry]


def _piece(terms: _Terms, rows: Buffer, first: int, height: int, start: int, count: int) -> Piece:
    A, B, device = terms.A, terms.B, rows.device
    bits = (B.width - 1).bit_length()
    key_bits = max(bits + (height - 1).bit_length(), 1)
    keys = Buffer.empty(device, count, np.uint32 if key_bits <= 32 else np.uint64)
    lefts = Buffer.empty(device, count, A.row_starts.dtype)
    _list_terms.over(count)(terms, start, rows, first, bits, keys, lefts)
    keys, order = sort_pairs(keys, key_bits)
    heads = Buffer.empty(device, count, bool)
    _mark_runs.over(count)(keys, heads)
    runs = selected(None, heads)
    own_rows = Buffer.empty(device, len(runs), rows.dtype)
    columns = Buffer.empty(device, len(runs), index_type(B.width))
    values = Buffer.empty(device, len(runs) * A.tall * B.wide, A.values.dtype)
    C = BlockRows(None, columns, values, B.width, A.tall, B.wide)
    _add_runs.over(len(runs) * C.wide)(terms, start, lefts, keys, order, runs, bits, C, own_rows)
    return Piece(first, C._replace(row_starts=starts_of_rows(own_rows, height)), own_rows)


def pieces(A: BlockRows, B: BlockRows, chosen: Buffer, lengths: Buffer, most: float) -> list[Piece]:
    """Work out the chosen rows, and add the length of each to ``lengths[1:]``."""
    device, rows = chosen.device, row_numbers(A.pattern)
    counts = transfer.zeros(device, len(rows) + 1, np.int64)
    _count_terms.over(len(rows))(A.pattern, B.pattern, rows, chosen, counts[1:])
    terms = _Terms(A, B, cumsum(counts, device=device))
    before = transfer.read(gathered(terms.offsets, A.row_starts))
    most_rows = 1 << 63 - (B.width - 1).bit_length()
    found, start, entries = [], 0, 0
    while start < before[-1]:
        first = int(np.searchsorted(before, start, "right")) - 1
        last = max(first + 1, int(np.searchsorted(before, start + BATCH, "right")) - 1)
        last = min(last, first + most_rows)
        piece = _piece(terms, rows, first, last - first, start, int(before[last]) - start)
        _add_lengths.over(last - first)(piece.product.row_starts, lengths[first + 1 :])
        found.append(piece)
        entries += len(piece.rows)
        if entries > most:
            raise FillError
        start = int(before[last])
    return found


def insert(found: list[Piece], C: BlockRows) -> None:
    """Copy pieces to their places in the product."""
    for piece in found:
        _insert.over(len(piece.product.values))(piece, C)


def multiply(A: BlockRows, B: BlockRows, most: float) -> BlockRows:
    """Return the product."""
    device = A.values.device
    lengths = transfer.zeros(device, A.height + 1, np.int64)
    chosen = Buffer.empty(device, A.height, np.int32)
    transfer.fill(chosen, 1)
    found = pieces(A, B, chosen, lengths, most) if len(A.columns) and len(B.columns) else []
    C = allocate_rows(lengths, B.width, A.values.dtype, A.tall, B.wide, most)
    insert(found, C)
    return C

"""Unknowns that belong together, as a point's displacements do, and the blocks that join them."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanework.lang import atomic
from lanework.lang.intrinsics import index, local, unroll
from lanework.lang.types import WARP, Array, Const, Scalar
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows, index_type
from lanework.sparse.sparse_products.blocks import BlockRows, allocate_rows, by_rows, span

_LARGEST_GUESS = 6
_SAMPLES = 256
_LONGEST_SAMPLE = 1024
_CANCELLED = 0.05
# Shared columns say little in rows that have hardly any others.
_LEAST_NEIGHBOURS = 3


@kernel(checked=False)
def _vote(A: CompressedRows, votes: Array) -> None:
    """Count, for each size, the sampled nodes whose rows look like those of one point.

    Either they have the same columns; or they begin and end at the same nodes, and no force arises
    from moving all points in one direction.
    """
    guess, sample = divmod(index(), _SAMPLES)
    size, sums = guess + 2, local(_LARGEST_GUESS, A.values.dtype)
    if A.width % size:
        return
    # A prime stride keeps the samples out of step with a grid's rows and planes.
    first = sample * 1_000_003 % (A.width // size) * size
    begin, end = span(A, first)
    alike, balanced = end - begin >= _LEAST_NEIGHBOURS * size, True
    for p in range(size):
        start, stop = span(A, first + p)
        if not 0 < stop - start <= _LONGEST_SAMPLE:
            return
        balanced &= A.columns[start] // size == A.columns[begin] // size
        balanced &= A.columns[stop - 1] // size == A.columns[end - 1] // size
        alike &= stop - start == end - begin
        sums[:] = 0
        across = A.values.dtype.type(0)
        for entry in range(start, stop):
            alike = alike and A.columns[entry] == A.columns[begin + entry - start]
            q = A.columns[entry] % size
            sums[q] += A.values[entry]
            across += abs(A.values[entry]) if q != p else 0
        for other in range(size):
            balanced &= abs(sums[other]) < _CANCELLED * across
    if alike or balanced:
        atomic.add(votes, guess, 1)


def guess_block_size(A: CompressedRows) -> int:
    """Return how many consecutive unknowns seem to belong to each point."""
    votes = transfer.zeros(A.values.device, _LARGEST_GUESS - 1, np.int32)
    by_rows(_vote, len(votes) * _SAMPLES, votes.device)(A, votes)
    passed = np.flatnonzero(transfer.read(votes) > _SAMPLES // 2)
    return int(passed[-1]) + 2 if len(passed) else 1


@kernel(checked=False)
def _merge(A: CompressedRows, size: Const[int], lengths: Array, blocks: BlockRows | None) -> None:
    """Go through a node's rows together, to count their blocks or to fill them."""
    node, count = index(), 0
    cursors, stops = local(size, np.int64), local(size, np.int64)
    for p in unroll(size):
        cursors[p], stops[p] = span(A, node * size + p)
    while True:
        least = A.width
        for p in unroll(size):
            if cursors[p] < stops[p]:
                least = min(least, int(A.columns[cursors[p]]))
        if least == A.width:
            break
        first = least - least % size
        if blocks is not None:
            entry = int(blocks.row_starts[node]) + count
            blocks.columns[entry] = least // size
        for p in unroll(size):
            for q in range(size):
                there = cursors[p] < stops[p] and A.columns[cursors[p]] == first + q
                if blocks is not None:
                    blocks.values[blocks.place(entry, p, q)] = A.values[cursors[p]] if there else 0
                cursors[p] += int(there)
        count += 1
    if blocks is None:
        lengths[node] = count


def in_blocks(A: CompressedRows, size: int) -> BlockRows:
    """Return a square matrix in square blocks."""
    if size == 1:
        return BlockRows(*A)
    device, nodes = A.values.device, A.height // size
    lengths = transfer.zeros(device, nodes + 1, np.int64)
    by_rows(_merge, nodes, device)(A, size, lengths[1:], None)
    blocks = allocate_rows(lengths, nodes, A.values.dtype, size, size)
    by_rows(_merge, nodes, device)(A, size, None, blocks)
    return blocks


@kernel(checked=False)
def _spread(blocks: BlockRows, lanes: Const[int], A: CompressedRows) -> None:
    row, own = divmod(index(), lanes)
    node, p = divmod(row, blocks.tall)
    start, stop = span(blocks, node)
    length = (stop - start) * blocks.wide
    first = blocks.place(start, 0, 0) + p * length
    for k in range(own, length, lanes):
        entry, q = divmod(k, blocks.wide)
        A.columns[first + k] = int(blocks.columns[start + entry]) * blocks.wide + q
        A.values[first + k] = blocks.at(start + entry, p, q)
    if own == 0:
        A.row_starts[row + 1] = first + length
        if row == 0:
            A.row_starts[0] = 0


def in_scalars(blocks: BlockRows, dtype: np.dtype[Any]) -> CompressedRows:
    """Return a matrix with an entry for each element of each block."""
    if blocks.tall == blocks.wide == 1:
        return blocks.pattern._replace(values=transfer.converted(blocks.values, dtype))
    device, entries = blocks.values.device, len(blocks.values)
    height, width = blocks.height * blocks.tall, blocks.width * blocks.wide
    A = CompressedRows(
        Buffer.empty(device, height + 1, index_type(entries)),
        Buffer.empty(device, entries, index_type(width)),
        Buffer.empty(device, entries, dtype),
        width,
    )
    lanes = 1 if device.tuning.serial_blocks else WARP
    by_rows(_spread, height * lanes, device)(blocks, lanes, A)
    return A


@kernel(checked=False)
def _split(values: Array, turn: Scalar, blocks: BlockRows) -> None:
    value = turn * values[index()]
    for q, part in enumerate((value.real, -value.imag, value.imag, value.real)):
        blocks.values[blocks.place(index(), 0, q)] = part


def real_form(A: CompressedRows, turn: np.complexfloating[Any, Any]) -> CompressedRows:
    """Return a real matrix that does to a vector's interleaved parts what ``turn * A`` does."""
    dtype = turn.real.dtype
    values = Buffer.empty(A.values.device, 4 * A.entries, dtype)
    blocks = BlockRows(A.row_starts, A.columns, values, A.width, 2, 2)
    _split.over(A.entries)(A.values, turn, blocks)
    return in_scalars(blocks, dtype)

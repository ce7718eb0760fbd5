"""A level's matrices times vectors.

A hierarchy has many matrices, most of them small, and uses each a few dozen times. So they are
multiplied as the set-up left them, in blocks, with no conversion. A row's blocks are dealt in turn
to a number of lanes that follows from the matrix alone. Each lane adds up its own, and lane l is
then added to lane ``l + lanes / 2``, and so on down to 1.
"""

from __future__ import annotations

from typing import Any, NamedTuple, override

import numpy as np

from lanework.lang import warp
from lanework.lang.function import func
from lanework.lang.intrinsics import block_index, index, lane, local, thread_index, unroll
from lanework.lang.types import WARP, Array, Const, Scalar
from lanework.primitives.grids import next_power_of_two
from lanework.primitives.summation import Summation
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.matrix import Matrix
from lanework.sparse.multigrid.nodes import in_scalars
from lanework.sparse.operators import MatrixOperator, Operator
from lanework.sparse.products import multiply, multiply_then
from lanework.sparse.sparse_products.blocks import BlockRows, by_rows, span

# From so many entries on, a matrix without blocks repays its conversion to slices.
_WORTH_CONVERTING = 1 << 18
_BLOCKS_FOR_A_LANE = 3
_ROWS_FOR_A_CORE = 64


@kernel(checked=False)
def _turn_blocks(A: BlockRows, turned: Array) -> None:
    entry, q = divmod(index(), A.wide)
    for p in unroll(A.tall):
        turned[index() * A.tall + p] = A.at(entry, p, q) if entry < len(A.columns) else 0


@func
def _term(A: BlockRows, entry: int, p: int, x: Array) -> Scalar:
    """Return a row of a block times its part of `x`. Blocks are stored by columns here."""
    real, first, place = x.real.dtype.type, int(A.columns[entry]) * A.wide, A.place(entry, 0, p)
    total = real(A.values[place]) * x[first]
    for q in unroll(1, A.wide):
        total += real(A.values[place + q * A.tall]) * x[first + q]
    return total


@kernel(checked=False)
def _by_lanes(A: BlockRows, bits: int, x: Array, finish: Const[Any], arguments: Any) -> None:
    node, own, lanes = index() >> bits, index() & (1 << bits) - 1, 1 << bits
    inside = node < len(A.row_starts) - 1
    start, stop = span(A, node) if inside else (0, 0)
    totals = tuple(x.dtype.type(0) for _ in unroll(A.tall))
    for entry in range(start + own, stop, lanes):
        totals = tuple(totals[p] + _term(A, entry, p, x) for p in unroll(A.tall))
    for bit in range(bits):
        partner = lane() + (lanes >> bit + 1)
        totals = tuple(total + warp.shuffle(total, partner) for total in totals)
    if inside and own == 0:
        for p in unroll(A.tall):
            finish(node * A.tall + p, totals[p], *arguments)


@kernel(checked=False)
def _by_cores(A: BlockRows, bits: int, x: Array, finish: Const[Any], arguments: Any) -> None:
    """The threads are one vector, with a block's rows. Any spare ones read on, and are ignored."""
    totals, first, p = local(WARP, x.dtype), block_index() * _ROWS_FOR_A_CORE, thread_index()
    totals[:] = 0
    for node in range(first, min(first + _ROWS_FOR_A_CORE, len(A.row_starts) - 1)):
        start, stop = span(A, node)
        for entry in range(start, stop):
            totals[entry - start & (1 << bits) - 1] += _term(A, entry, p, x)
        for bit in range(bits):
            half = 1 << bits - bit - 1
            for own in range(half):
                totals[own] += totals[own + half]
                totals[own + half] = 0
        if p < A.tall:
            finish(node * A.tall + p, totals[0], *arguments)
        totals[0] = 0


class _Product(NamedTuple):
    A: BlockRows
    bits: int
    x: Buffer

    def launch(self, finish: Any, *arguments: Any) -> None:
        tuning, rows = self.x.device.tuning, self.A.height
        if tuning.serial_blocks:
            launch = _by_cores.blocks(-(-rows // _ROWS_FOR_A_CORE), next_power_of_two(self.A.tall))
        else:
            threads = tuning.streaming_threads
            launch = _by_lanes.blocks(-(-(rows << self.bits) // threads), threads)
        launch(*self, finish, arguments)


class _Blocks(NamedTuple):
    """As much of a format's `Storage` as products need."""

    A: BlockRows
    bits: int

    def row_totals(self, x: Buffer, y: Buffer) -> _Product:
        return _Product(self.A, self.bits, x)


class BlockOperator(Operator):
    """A matrix in blocks, none of whose rows is very long, with its values rounded to a type."""

    def __init__(self, A: BlockRows, dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype = (A.height * A.tall, A.width * A.wide), dtype
        turned = Buffer.empty(A.values.device, len(A.values) + A.tall, dtype)
        by_rows(_turn_blocks, len(turned) // A.tall, turned.device)(A, turned)
        lanes = min(max(len(A.columns) // (A.height * _BLOCKS_FOR_A_LANE), 1), WARP)
        self._storage: Any = _Blocks(A._replace(values=turned), lanes.bit_length() - 1)

    @override
    def apply(self, x: Buffer, y: Buffer) -> None:
        multiply(self._storage, x, y)

    @override
    def apply_then(
        self, x: Buffer, y: Buffer, finish: Any, *arguments: Any, sums: int = 0
    ) -> Summation:
        return multiply_then(self._storage, x, y, finish, *arguments, sums=sums)


def stored(A: BlockRows, dtype: np.dtype[Any], long_rows: bool) -> Operator:
    """Return a matrix, with values of a type, in the form that suits a cycle's products."""
    if long_rows or (A.tall == A.wide == 1 and len(A.columns) >= _WORTH_CONVERTING):
        sliced = MatrixOperator(Matrix(in_scalars(A, dtype), "sell"))
        sliced.prepare()
        return sliced
    return BlockOperator(A, dtype)

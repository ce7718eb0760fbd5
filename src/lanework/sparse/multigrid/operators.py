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
from lanework.lang.intrinsics import block_index, index, lane, local, unroll
from lanework.lang.types import WARP, Array, Const, Scalar
from lanework.primitives.summation import Summation
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.matrix import Matrix
from lanework.sparse.multigrid.nodes import in_scalars
from lanework.sparse.operators import MatrixOperator, Operator
from lanework.sparse.products import finish_rows
from lanework.sparse.sparse_products.blocks import BlockRows, span

# From so many entries on, a matrix without blocks repays its conversion to slices.
WORTH_CONVERTING = 1 << 18
_BLOCKS_FOR_A_LANE = 3
_ROWS_FOR_A_CORE = 64


@func
def _times(A: BlockRows, entry: int, x: Array) -> tuple[Scalar, ...]:
    """Return a block times its part of `x`."""
    real, first = x.real.dtype.type, int(A.columns[entry]) * A.wide
    part = tuple(x[first + q] for q in unroll(A.wide))
    totals = tuple(real(A.at(entry, p, 0)) * part[0] for p in unroll(A.tall))
    for q in unroll(1, A.wide):
        totals = tuple(totals[p] + real(A.at(entry, p, q)) * part[q] for p in unroll(A.tall))
    return totals


@kernel(checked=False)
def _by_lanes(A: BlockRows, bits: int, x: Array, finish: Const[Any], arguments: Any) -> None:
    node, own, lanes = index() >> bits, index() & (1 << bits) - 1, 1 << bits
    inside = node < len(A.row_starts) - 1
    start, stop = span(A, node) if inside else (0, 0)
    totals = tuple(x.dtype.type(0) for _ in unroll(A.tall))
    for entry in range(start + own, stop, lanes):
        terms = _times(A, entry, x)
        totals = tuple(totals[p] + terms[p] for p in unroll(A.tall))
    for bit in range(bits):
        partner = lane() + (lanes >> bit + 1)
        totals = tuple(total + warp.shuffle(total, partner) for total in totals)
    if inside and own == 0:
        for p in unroll(A.tall):
            finish(node * A.tall + p, totals[p], *arguments)


@kernel(checked=False)
def _by_cores(A: BlockRows, bits: int, x: Array, finish: Const[Any], arguments: Any) -> None:
    totals, first = local((WARP, A.tall), x.dtype), block_index() * _ROWS_FOR_A_CORE
    totals[:] = 0
    for node in range(first, min(first + _ROWS_FOR_A_CORE, len(A.row_starts) - 1)):
        start, stop = span(A, node)
        for entry in range(start, stop):
            terms, own = _times(A, entry, x), entry - start & (1 << bits) - 1
            for p in unroll(A.tall):
                totals[own, p] += terms[p]
        for bit in range(bits):
            half = 1 << bits - bit - 1
            for own in range(half):
                for p in unroll(A.tall):
                    totals[own, p] += totals[own + half, p]
                    totals[own + half, p] = 0
        for p in unroll(A.tall):
            finish(node * A.tall + p, totals[0, p], *arguments)
            totals[0, p] = 0


class _Product(NamedTuple):
    A: BlockRows
    bits: int
    x: Buffer

    def launch(self, finish: Any, *arguments: Any) -> None:
        tuning, rows = self.x.device.tuning, self.A.height
        if tuning.serial_blocks:
            launch = _by_cores.blocks(-(-rows // _ROWS_FOR_A_CORE), 1)
        else:
            threads = tuning.streaming_threads
            launch = _by_lanes.blocks(-(-(rows << self.bits) // threads), threads)
        launch(*self, finish, arguments)


@func
def _keep(row: int, total: Scalar, y: Array) -> None:
    y[row] = total


class BlockOperator(Operator):
    """A matrix in blocks, none of whose rows is very long."""

    def __init__(self, A: BlockRows) -> None:
        self._A, self.dtype = A, A.values.dtype
        self.shape = A.height * A.tall, A.width * A.wide
        lanes = len(A.columns) // (A.height * _BLOCKS_FOR_A_LANE)
        self._bits = min(max(lanes, 1), WARP).bit_length() - 1

    @override
    def apply(self, x: Buffer, y: Buffer) -> None:
        _Product(self._A, self._bits, x).launch(_keep, y)

    @override
    def apply_then(
        self, x: Buffer, y: Buffer, finish: Any, *arguments: Any, sums: int = 0
    ) -> Summation:
        return finish_rows(_Product(self._A, self._bits, x), y, finish, *arguments, sums=sums)


def stored(A: BlockRows, dtype: np.dtype[Any], long_rows: bool) -> Operator:
    """Return a matrix, with values of a type, in the form that suits a cycle's products."""
    if long_rows or (A.tall == A.wide == 1 and len(A.columns) >= WORTH_CONVERTING):
        sliced = MatrixOperator(Matrix(in_scalars(A, dtype), "sell"))
        sliced.prepare()
        return sliced
    return BlockOperator(A._replace(values=transfer.converted(A.values, dtype)))

"""The residual of some ranks in twice the precision of float64.

Rounding in the residual counts ``1 / (1 - alpha)`` times in the error. Where that could exceed the
tolerance, the iteration starts again from this residual, and only the small correction is rounded.
"""

from __future__ import annotations

import numpy as np

from lanework.lang import warp
from lanework.lang.function import func
from lanework.lang.intrinsics import index, lane, unroll
from lanework.lang.math.floats import Pair, exact_product, exact_sum
from lanework.lang.types import WARP, Array, Scalar
from lanework.primitives.summation import sum_of_products
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows
from lanework.sparse.ranking.links import Links


@func
def _plus(a: Pair, b: Pair) -> Pair:
    high, low = exact_sum(a[0], b[0])
    return exact_sum(high, low + (a[1] + b[1]))


@func
def _times(factor: Scalar, a: Pair) -> Pair:
    high, low = exact_product(factor, a[0])
    return high, low + factor * a[1]


@kernel(checked=False)
def _multiply(A: CompressedRows, x: Array, y: Array) -> None:
    """Multiply with a warp for each row. Each row of `x` and of `y` is a pair."""
    row, total = index() // WARP, (np.float64(0), np.float64(0))
    if row < len(y):
        for entry in range(int(A.row_starts[row]) + lane(), int(A.row_starts[row + 1]), WARP):
            high, low = x[A.columns[entry]]
            total = _plus(total, _times(np.float64(A.values[entry]), (high, low)))
    for level in unroll(5):
        total = _plus(total, warp.shuffle(total, lane() ^ 1 << level))
    if row < len(y) and lane() == 0:
        y[row] = total


def _product(A: CompressedRows, x: Buffer) -> Buffer:
    y, threads = Buffer.empty(x.device, x.shape, np.float64), x.device.tuning.streaming_threads
    _multiply.blocks(-(-A.height * WARP // threads), threads)(A, x, y)
    return y


@kernel(checked=False)
def _share(ranks: Array, weights: Array, alpha: float, shares: Array, jumping: Array) -> None:
    i = index()
    rank, (weight, rest) = ranks[i], weights[i]
    share = (np.float64(0), np.float64(0))
    if weight > 0:
        quotient = rank / weight
        remainder = _plus((rank, np.float64(0)), _times(-quotient, (weight, rest)))
        share = _times(np.float64(alpha), (quotient, remainder[0] / weight))
    shares[i], jumping[i] = share, (1 - alpha) * rank if weight > 0 else rank


@kernel(checked=False)
def _subtract(inflow: Array, ranks: Array, jumps: Array, jumping: Array, residual: Array) -> None:
    i = index()
    high, low = inflow[i]
    arriving = _plus((high, low), exact_product(jumping[0], jumps[i]))
    residual[i] = _plus(arriving, (-ranks[i], np.float64(0)))[0]


@kernel(checked=False)
def _balance(jumps: Array, excess: Array, residual: Array) -> None:
    residual[index()] -= excess[0] * jumps[index()]


def precise_residual(links: Links, jumps: Buffer, alpha: float, ranks: Buffer) -> Buffer:
    """Return ``G x - x`` for the ranks x."""
    device, size = ranks.device, len(ranks)
    pairs, residual = (Buffer.empty(device, shape, np.float64) for shape in ((size, 2), size))
    transfer.copy(transfer.write(np.array([1.0, 0.0]), device).broadcast(pairs.shape), pairs)
    _share.over(size)(ranks, _product(links.outgoing, pairs), alpha, pairs, residual)
    jumping = sum_of_products((residual,)).totals()
    _subtract.over(size)(_product(links.incoming, pairs), ranks, jumps, jumping, residual)
    # The mass that jumps was rounded. A residual adds up to zero, which says by how much.
    _balance.over(size)(jumps, sum_of_products((residual,)).totals(), residual)
    return residual

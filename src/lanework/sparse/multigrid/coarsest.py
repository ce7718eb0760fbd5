"""The dense inverse of the last level, which may be singular."""

from __future__ import annotations

import numpy as np

from lanework.lang import warp
from lanework.lang.intrinsics import (
    barrier,
    block_index,
    block_threads,
    index,
    lane,
    shared,
    thread_index,
)
from lanework.lang.types import WARP, Array
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.preconditioners import Breakdown
from lanework.sparse.sparse_products.blocks import BlockRows, by_rows

MOST_ROWS = 160
NOISE = 32
"""An eigenvalue of ``A / D`` within so many rounding errors of zero is taken to be zero."""
NEGATIVE = 1e-5
"""A singular matrix that was rounded to single precision may have eigenvalues this far below."""
INDEFINITE = "multigrid needs x . A x to have one sign, but it has both on this matrix's levels"


@kernel(checked=False)
def _densify(A: BlockRows, scales: Array, dense: Array) -> None:
    row, column = divmod(index(), len(dense))
    entry = A.pattern.find(row // A.tall, column // A.wide)
    value = A.at(entry, row % A.tall, column % A.wide) if entry >= 0 else 0
    dense[row, column] = value * scales[row] * scales[column]


@kernel(checked=False)
def _invert(dense: Array, sign: float, symmetric: bool, indefinite: Array) -> None:
    """Eliminate in place, after Gauss and Jordan. A null vector's last unknown is held at zero.

    Above a pivot stands the vector whose energy that pivot is, which tells noise from a small mode.
    """
    size, kind, thread = len(dense), dense.dtype.type, thread_index()
    across, down = shared(MOST_ROWS, dense.dtype), shared(MOST_ROWS, dense.dtype)
    for k in range(size):
        for j in range(thread, size, block_threads()):
            across[j], down[j] = dense[k, j], dense[j, k]
        barrier()
        squares = kind(0)
        for j in range(lane(), k, WARP):
            squares += np.square(down[j])
        quotient = sign * across[k] / (1 + warp.sum(squares))
        if symmetric and quotient < -NEGATIVE and thread == 0:
            indefinite[0] = 1
        alive = (quotient if symmetric else abs(quotient)) > NOISE * np.finfo(kind).eps
        inverse = 1 / across[k] if alive else 0
        for i in range(thread // WARP, size, block_threads() // WARP):
            left = -1 if i == k else down[i]
            for first in range(0, size, WARP):
                j = first + lane()
                if j < size:
                    old = 0 if i == k or j == k else dense[i, j]
                    dense[i, j] = old - left * (1 if j == k else across[j]) * inverse
        barrier()


@kernel(checked=False)
def _multiply(dense: Array, scales: Array, b: Array, x: Array) -> None:
    row, total = block_index(), dense.dtype.type(0)
    for column in range(lane(), len(x), WARP):
        total += dense[row, column] * (scales[column] * b[column])
    total = warp.sum(total)
    if lane() == 0:
        x[row] = scales[row] * total


class DenseInverse:
    """A generalised inverse of a matrix whose entries, times two `scales`, are at most about 1."""

    def __init__(self, A: BlockRows, scales: Buffer, sign: int, symmetric: bool) -> None:
        device, self._scales = scales.device, scales
        self._dense = Buffer.empty(device, (len(scales), len(scales)), scales.dtype)
        indefinite = transfer.zeros(device, 1, np.int32)
        by_rows(_densify, self._dense.size, device)(A, scales, self._dense)
        threads = WARP if device.tuning.serial_blocks else device.limits.block_threads
        threads = min(threads, 2 * device.tuning.streaming_threads)
        _invert.blocks(1, threads)(self._dense, float(sign), symmetric, indefinite)
        if transfer.read(indefinite)[0]:
            raise Breakdown(INDEFINITE)

    def apply(self, b: Buffer, x: Buffer) -> None:
        """Solve for `x`."""
        _multiply.blocks(len(x), WARP)(self._dense, self._scales, b, x)

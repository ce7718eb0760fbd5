"""Signs that no other method would do better. They are looked for only after a failure."""

from __future__ import annotations

import math

import numpy as np

from lanework.lang.function import func
from lanework.lang.intrinsics import index
from lanework.lang.types import Array, Scalar
from lanework.primitives import reductions
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows
from lanework.sparse.operators import MatrixOperator

_UNIT = float(np.finfo(float).eps)
# A row's sum is within rounding of 0 if it is this share of the sum of its terms' magnitudes.
_ROUNDING = 16 * _UNIT
# The same for a vector that an assembled matrix is meant to annul.
_NULL = 1e-10
_NO_BOUNDARY = (
    "the matrix is singular: each of its rows adds up to zero, and b does not; a boundary "
    "condition may be missing"
)
_FLOATING = (
    "the matrix is singular: it does not resist one of the given modes, and b drives that; a "
    "support may be missing"
)


@func
def _row_sums(A: CompressedRows, row: int, x: Array) -> tuple[Scalar, Scalar]:
    """Return a row of ``A @ x`` and of ``|A| @ |x|``."""
    kind = x.dtype.type
    total, magnitude = kind(0), np.float64(0)
    for entry in range(A.row_starts[row], A.row_starts[row + 1]):
        term = kind(A.values[entry]) * x[A.columns[entry]]
        total, magnitude = total + term, magnitude + abs(term)
    return total, magnitude


@kernel(checked=False)
def _cancel(A: CompressedRows, x: Array, left: Array) -> None:
    """Find what share of each row's terms is left in their sum, or -1 if there are none."""
    total, magnitude = _row_sums(A, index(), x)
    left[index()] = abs(total) / magnitude if magnitude else -1


def inconsistency(
    A: MatrixOperator, hermitian: bool, modes: Buffer | None, b: Buffer, bound: float
) -> str | None:
    """Say why no `x` has a residual within a bound, in the commonest cases."""
    side, vectors = transfer.read(b), [np.ones(len(b))]
    vectors += [] if modes is None or not hermitian else list(transfer.read(modes).T)
    shares = Buffer.empty(b.device, len(b), float)
    for number, vector in enumerate(vectors):
        _cancel.over(len(b))(A.rows, transfer.write(vector.astype(b.dtype), b.device), shares)
        left = transfer.read(shares)
        if number == 0 and (empty := np.flatnonzero((left < 0) & (abs(side) > bound))).size:
            return (
                f"the matrix is singular: row {empty[0]} (counting from 0) is all zeros, and b is "
                "not zero there"
            )
        if hermitian and (share := left.max()) <= _NULL:
            # If the vector is not quite annulled, the rounding of a huge multiple of it is left.
            along = abs((vector.conj() * side).sum()) * _UNIT / max(share, _UNIT)
            if along > 4 * bound * math.sqrt((abs(vector) ** 2).sum()):
                return _FLOATING if number else _NO_BOUNDARY
    return None


@kernel(checked=False)
def _excess(A: CompressedRows, b: Array, x: Array, weights: Scalar, out: Array) -> None:
    row = index()
    total, magnitude = _row_sums(A, row, x)
    weight = abs(weights if isinstance(weights, float) else weights[row])
    out[0, row], out[1, row] = abs(b[row] - total) * weight, (magnitude + abs(b[row])) * weight


def is_within_rounding(A: MatrixOperator, b: Buffer, x: Buffer, weights: Buffer | float) -> bool:
    """Say whether the weighted residual is no more than the rounding of `x` would leave."""
    sizes = Buffer.empty(b.device, (2, len(b)), float)
    _excess.over(len(b))(A.rows, b, x, weights, sizes)
    residual, magnitude = transfer.read(reductions.max(sizes, axis=1))
    return bool(residual <= _ROUNDING * magnitude < math.inf)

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

# A row's sum is within rounding of 0 if it is this share of the sum of its terms' magnitudes.
_ROUNDING = 16 * float(np.finfo(float).eps)
_ONLY_ZEROS, _SUMS_TO_ZERO, _OTHER = 2, 1, 0


@func
def _row_sums(A: CompressedRows, row: int, x: Array, kind: Scalar) -> tuple[Scalar, Scalar]:
    """Return a row of ``A @ x`` and of ``|A| @ |x|``. Without `x`, it is all ones."""
    total, magnitude = kind(0), np.float64(0)
    for entry in range(A.row_starts[row], A.row_starts[row + 1]):
        term = kind(A.values[entry]) * (1 if x is None else x[A.columns[entry]])
        total, magnitude = total + term, magnitude + abs(term)
    return total, magnitude


@kernel(checked=False)
def _classify(A: CompressedRows, b: Array, kinds: Array) -> None:
    row = index()
    total, magnitude = _row_sums(A, row, None, b.dtype.type)
    kind = _SUMS_TO_ZERO if abs(total) <= _ROUNDING * magnitude else _OTHER
    kinds[row] = _ONLY_ZEROS if magnitude == 0 and b[row] != 0 else kind


def inconsistency(A: MatrixOperator, hermitian: bool, b: Buffer, bound: float) -> str | None:
    """Say why no `x` has a residual within a bound, in the two commonest cases."""
    kinds = Buffer.empty(b.device, len(b), np.int8)
    _classify.over(len(b))(A.rows, b, kinds)
    found, side = transfer.read(kinds), transfer.read(b)
    empty = np.flatnonzero((found == _ONLY_ZEROS) & (abs(side) > bound))
    if empty.size:
        return (
            f"the matrix is singular: row {empty[0]} (counting from 0) is all zeros, and b is not "
            "zero there"
        )
    if (
        hermitian
        and found.all()
        and abs(transfer.read(reductions.sum(b))) > bound * math.sqrt(len(b))
    ):
        return (
            "the matrix is singular: each of its rows adds up to zero, and b does not; a boundary "
            "condition may be missing"
        )
    return None


@kernel(checked=False)
def _excess(A: CompressedRows, b: Array, x: Array, weights: Scalar, out: Array) -> None:
    row = index()
    total, magnitude = _row_sums(A, row, x, x.dtype.type)
    weight = abs(weights if isinstance(weights, float) else weights[row])
    out[0, row], out[1, row] = abs(b[row] - total) * weight, (magnitude + abs(b[row])) * weight


def is_within_rounding(A: MatrixOperator, b: Buffer, x: Buffer, weights: Buffer | float) -> bool:
    """Say whether the weighted residual is no more than the rounding of `x` would leave."""
    sizes = Buffer.empty(b.device, (2, len(b)), float)
    _excess.over(len(b))(A.rows, b, x, weights, sizes)
    residual, magnitude = transfer.read(reductions.max(sizes, axis=1))
    return bool(residual <= _ROUNDING * magnitude < math.inf)

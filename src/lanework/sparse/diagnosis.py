"""Why conjugate gradients failed. None of this runs in a solve that goes well."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanework.lang.intrinsics import index
from lanework.lang.types import Array
from lanework.primitives.summation import sum_of_products, widest_float
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.runtime.operation import working_device
from lanework.sparse.operators import MatrixOperator, Operator, reciprocal

# An entry may differ from its mirror image by so many units in the last place.
_ROUNDING = 1000


@kernel(checked=False)
def _draw(seed: int, diagonal: Array, out: Array, wide: Any) -> None:
    """Fill a vector with noise, scaled so that every row of the matrix counts alike."""
    bits = np.uint64(2 * index() + seed)
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        bits *= np.uint64(multiplier)
        bits ^= bits >> 31
    scale = 1.0 if diagonal is None else math.sqrt(abs(reciprocal(diagonal[index()])))
    out[index()] = (wide(bits >> 11) * 2.0**-52 - 1) * scale


def _total(*factors: Buffer) -> float:
    return float(transfer.read(sum_of_products(factors).totals())[0])


def _precision(A: Operator) -> np.dtype[Any]:
    """Return the type of vector to probe with. A float32 operator may refuse a wider one."""
    return A.dtype if A.dtype == np.float32 else widest_float(working_device())


def require_finite(A: Operator, name: str) -> None:
    """Refuse a matrix with NaN or infinity in it, which is what turns zeros into NaN."""
    zeros = transfer.zeros(working_device(), A.shape[0], _precision(A))
    product = Buffer.empty(zeros.device, len(zeros), widest_float(zeros.device))
    if math.isnan(transfer.read(A.apply_and_dot(zeros, product).totals())[0]):
        raise ValueError(f"{name} holds NaN or infinity")


def is_symmetric(A: Operator) -> bool:
    """Say whether ``u . A v`` and ``v . A u`` agree to rounding for two vectors of noise."""
    size, wide = A.shape[0], widest_float(working_device())
    diagonal = A.diagonal(wide) if isinstance(A, MatrixOperator) else None
    u, v = (Buffer.empty(working_device(), size, _precision(A)) for _ in range(2))
    product = Buffer.empty(u.device, size, wide)
    _draw.over(size)(1, diagonal, u, wide.type)
    _draw.over(size)(2, diagonal, v, wide.type)
    A.apply(v, product)
    forward, spread = _total(u, product), math.sqrt(_total(u, product, u, product))
    A.apply(u, product)
    unit = float(np.finfo(u.dtype).eps)
    return not abs(forward - _total(v, product)) > _ROUNDING * unit * spread

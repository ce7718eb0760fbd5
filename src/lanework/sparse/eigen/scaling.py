"""A first look at a matrix's values, and a moderate scale for one that is extreme."""

from __future__ import annotations

import math
from typing import override

import numpy as np

from lanework.lang.function import func
from lanework.lang.intrinsics import index
from lanework.lang.types import Array, Scalar
from lanework.linalg.scalars import largest_part, scaled
from lanework.primitives.mapping import map_reduce
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.operators import Operator

# Within so many powers of two, no square of a product or of its rounding errors leaves the range.
_MODERATE = 100


@func
def _ranked(stored: Scalar) -> tuple[Scalar, Scalar]:
    value = np.complex128(stored) if stored.dtype.kind == "c" else np.float64(stored)
    size = largest_part(value) if value == value else math.inf
    return size, np.float64(value.real < 0 or value.imag != 0)


def survey(values: Buffer) -> tuple[float, bool]:
    """Return the greatest magnitude of a part, and whether all are real and not negative."""
    if not len(values):
        return 0.0, True
    greatest, signed = (
        float(transfer.read(each))
        for each in map_reduce(_ranked, (max, max), values, commutative=True)
    )
    if greatest == math.inf:
        raise ValueError("A holds NaN or infinity")
    return greatest, not signed


@kernel(checked=False)
def _scale(x: Array, factor: float, y: Array) -> None:
    y[index()] = scaled(x[index()], factor)


class Scaled(Operator):
    """An operator times the square of a `factor`, half before and half after its product."""

    def __init__(self, A: Operator, factor: float) -> None:
        self._A, self.factor = A, factor
        self.shape, self.dtype, self.recordable = A.shape, A.dtype, A.recordable

    @override
    def prepare(self) -> None:
        self._A.prepare()

    @override
    def apply(self, x: Buffer, y: Buffer) -> None:
        smaller = Buffer.empty(x.device, len(x), x.dtype)
        _scale.over(len(x))(x, self.factor, smaller)
        self._A.apply(smaller, y)
        _scale.over(len(y))(y, self.factor, y)


def moderating_factor(greatest: float) -> float:
    """Return the factor for `Scaled` that brings a magnitude near 1, or 1 if it is near enough."""
    exponent = math.frexp(greatest)[1]
    return math.ldexp(1.0, -exponent // 2) if abs(exponent) > _MODERATE else 1.0

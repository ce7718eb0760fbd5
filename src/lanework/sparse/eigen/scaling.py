"""A first look at a matrix's values, and a moderate scale for one that is extreme."""

from __future__ import annotations

import math
from typing import NamedTuple, override

import numpy as np

from lanework.lang import atomic
from lanework.lang.function import func
from lanework.lang.intrinsics import grid_shape, index
from lanework.lang.types import Array, Scalar
from lanework.linalg.scalars import largest_part, scaled
from lanework.primitives.mapping import map_reduce
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows
from lanework.sparse.operators import Operator
from lanework.sparse.vectors import in_few_types

# Within so many powers of two, no square of a product or of its rounding errors leaves the range.
_MODERATE = 100
_SAMPLE = 128


class Survey(NamedTuple):
    """The greatest magnitude of a part, and whether all values are at least 0, and all equal."""

    greatest: float
    nonnegative: bool
    equal: bool


@func
def _extremes(stored: Scalar) -> tuple[Scalar, Scalar]:
    """Return a magnitude, and how far below zero the value is. One that is not real is far."""
    value = np.complex128(stored) if stored.dtype.kind == "c" else np.float64(stored)
    size = largest_part(value) if value == value else math.inf
    return size, -value.real if value.imag == 0 else math.inf


def survey(values: Buffer) -> Survey:
    """Look at some values, and refuse any that is not finite."""
    if not len(values):
        return Survey(0.0, True, False)
    found = map_reduce(_extremes, (np.maximum, np.maximum), in_few_types(values))
    greatest, below = (float(transfer.read(each)) for each in found)
    if greatest == math.inf:
        raise ValueError("A holds NaN or infinity")
    return Survey(greatest, below <= 0, greatest == -below)


@kernel(checked=False)
def _compare_mirrors(A: CompressedRows, differs: Array) -> None:
    row = index() * (len(A.row_starts) - 1) // grid_shape()
    start, stop = int(A.row_starts[row]), int(A.row_starts[row + 1])
    if start < stop:
        entry = start + index() % (stop - start)
        mirror, kind = A.find(A.columns[entry], row), np.complex128
        value, image = kind(A.values[entry]), kind(A.values[mirror]) if mirror >= 0 else 0j
        if largest_part(value - image.conjugate()) > largest_part(value) / 1024:
            atomic.add(differs, 0, 1)


def is_plainly_unsymmetric(A: CompressedRows) -> bool:
    """Say whether many of a sample of entries differ from their mirror images."""
    differs = transfer.zeros(A.values.device, 1, np.int32)
    _compare_mirrors.over(_SAMPLE)(A, differs)
    return bool(transfer.read(differs)[0] > _SAMPLE // 8)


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

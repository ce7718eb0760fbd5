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
from lanework.sparse.value_survey import Seen, in_few_types, survey_values

# Within so many powers of two, no square of a product or of its rounding errors leaves the range.
_MODERATE = 100
_SAMPLE = 128


class Survey(NamedTuple):
    """The factor for `Scaled`, or 1; and whether all values are at least 0, and all equal."""

    factor: float
    nonnegative: bool
    equal: bool


@func
def _size(stored: Scalar) -> Scalar:
    return largest_part(np.complex128(stored) if stored.dtype.kind == "c" else np.float64(stored))


def survey(values: Buffer) -> Survey:
    """Look at some values, and refuse any that is not finite."""
    seen, factor = survey_values(values), 1.0
    if seen & Seen.NOT_FINITE:
        raise ValueError("A holds NaN or infinity")
    if seen & Seen.EXTREME:
        greatest = transfer.read(map_reduce(_size, np.maximum, in_few_types(values)))
        exponent = math.frexp(greatest)[1]
        factor = math.ldexp(1.0, -exponent // 2) if abs(exponent) > _MODERATE else 1.0
    equal = len(values) > 0 and not seen & Seen.UNEQUAL
    return Survey(factor, not seen & Seen.NEGATIVE_OR_COMPLEX, equal)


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

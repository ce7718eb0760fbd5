"""One pass over a matrix's values, for PageRank and eigenvectors."""

from __future__ import annotations

import enum
import math

import numpy as np

from lanework.lang import atomic
from lanework.lang.types import Array, Scalar
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.stretches import over_stretches, own_stretch

MODERATE = 2.0**24
"""A value is extreme unless it is 0, or real and within this factor of 1."""


def in_few_types(values: Buffer) -> Buffer:
    """Return booleans and narrow integers as float32, since each type compiles its own kernels."""
    return transfer.converted(values, np.float32) if values.dtype.itemsize < 4 else values


class Seen(enum.IntEnum):
    """The bits of what `survey_values` returns: what some value is."""

    NOT_FINITE = 1
    NEGATIVE_OR_COMPLEX = 2
    UNEQUAL = 4
    NOT_SMALL_AND_WHOLE = 8
    EXTREME = 16
    NOT_ZERO = 32


@kernel(checked=False)
def _survey(values: Array, small: Scalar, seen: Array) -> None:
    least = most = np.float64(values[0].real)
    # An infinity or a NaN makes the sum of the fractions NaN.
    fractions, imaginary, slightest = np.float64(0), np.float64(0), np.float64(1)
    for i in own_stretch(len(values)):
        value = np.float64(values[i].real)
        least, most = min(least, value), max(most, value)
        fractions += value - math.floor(value)
        slightest = min(slightest, abs(value) if value != 0 else np.float64(1))
        if values.dtype.kind == "c":
            imaginary = max(imaginary, abs(values[i].imag))
            fractions += values[i].imag * 0
    size = max(-least, most, imaginary)
    flags = (
        np.int32(fractions != fractions) * Seen.NOT_FINITE
        | np.int32((least < 0) | (imaginary > 0)) * Seen.NEGATIVE_OR_COMPLEX
        | np.int32((least != most) | (imaginary > 0)) * Seen.UNEQUAL
        | np.int32(size > 0) * Seen.NOT_ZERO
        | np.int32((fractions > 0) | (size > small)) * Seen.NOT_SMALL_AND_WHOLE
        | np.int32((size > MODERATE) | (slightest < 1 / MODERATE) | (imaginary > 0)) * Seen.EXTREME
    )
    if flags & ~atomic.load(seen, 0):
        atomic.or_(seen, 0, flags)


def survey_values(values: Buffer, small: float = MODERATE) -> int:
    """Return the bits of `Seen` that hold for some of a vector's values."""
    if not len(values):
        return 0
    seen = transfer.zeros(values.device, 1, np.int32)
    over_stretches(_survey, seen.device, len(values))(in_few_types(values), np.float64(small), seen)
    return int(transfer.read(seen)[0])

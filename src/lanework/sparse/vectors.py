"""What the functions that make a vector from a matrix alone have in common."""

from __future__ import annotations

import enum
import math
from typing import Any

import numpy as np

from lanework.lang.errors import DeviceError
from lanework.lang.function import func
from lanework.lang.types import Array, Scalar
from lanework.runtime import transfer
from lanework.runtime.boundary import Guest
from lanework.runtime.buffer import Buffer
from lanework.runtime.device import Device
from lanework.runtime.kernel import kernel
from lanework.runtime.libraries import library_of
from lanework.runtime.operation import working_device
from lanework.sparse.compressed import CompressedRows
from lanework.sparse.formats import Storage, build_storage
from lanework.sparse.formats.csr import tiled
from lanework.sparse.model.choice import choose_format
from lanework.sparse.stretches import over_stretches, own_stretch, raise_flags

ROUNDING = 2.0**-53
"""The greatest relative error of one operation in float64."""

MODERATE = 2.0**24
"""A value is extreme unless it is 0, or real and within this factor of 1."""


def require_float64(name: str) -> None:
    """Refuse a device that cannot do a function's arithmetic."""
    if not (device := working_device()).limits.float64:
        raise DeviceError(f"{name} needs float64, which {device.name} lacks; use device='cpu'")


def like_matrix(A: Any, vector: Buffer) -> Any:
    """Return a result as the kind of array that a matrix is made of, and where that is."""
    for array in (A, getattr(A, "data", None)):
        if library_of(array):
            return Guest.of(array).alike(vector)
    if isinstance(home := getattr(A, "device", None), Device):
        return home.native(transfer.moved(vector, home))
    return transfer.read(vector)


def as_it_is(source: CompressedRows) -> Storage:
    """Return a ``csr`` that shares the source's arrays, which is best for a few products."""
    return tiled(source, numbered=False, shares_values=source.values.strides != (0,))


def converted(source: CompressedRows, products: int) -> Storage | None:
    """Return another format, if so many more products repay making it."""
    format = choose_format(source, products)
    return None if format == "csr" else build_storage(source, format)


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
        slightest = min(slightest, abs(value) if value != 0 else 1)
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
    raise_flags(seen, 0, flags)


def survey_values(values: Buffer, small: float = MODERATE) -> int:
    """Return the bits of `Seen` that hold for some of a vector's values."""
    if not len(values):
        return 0
    seen = transfer.zeros(values.device, 1, np.int32)
    over_stretches(_survey, seen.device, len(values))(in_few_types(values), np.float64(small), seen)
    return int(transfer.read(seen)[0])


def with_one_value(source: CompressedRows, value: Buffer) -> CompressedRows:
    """Return a pattern whose entries all have one value, so that products read none."""
    return source._replace(values=value.restrided((source.entries,), (0,)))


@func
def noise(i: int) -> Scalar:
    """Return a number from -1 to 1 that follows no pattern in `i`, for the price of a load."""
    bits = np.uint32(np.int64(i)) + np.uint32(1)
    for multiplier in (0x9E3779B1, 0x85EBCA6B):
        bits *= np.uint32(multiplier)
        bits ^= bits >> 15
    return np.float64(np.int32(bits)) * 2.0**-31

"""What PageRank and eigenvectors share: products with CSR as it is, noise, and a result's kind."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanework.lang.errors import DeviceError
from lanework.lang.function import func
from lanework.lang.types import Scalar
from lanework.runtime import transfer
from lanework.runtime.boundary import Guest
from lanework.runtime.buffer import Buffer
from lanework.runtime.device import Device
from lanework.runtime.libraries import library_of
from lanework.runtime.operation import working_device
from lanework.sparse.compressed import CompressedRows
from lanework.sparse.formats import Storage
from lanework.sparse.formats.csr import tiled
from lanework.sparse.model.choice import convert

ROUNDING = 2.0**-53
"""The greatest relative error of one operation in float64."""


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


def converted(source: CompressedRows, products: int, present: Storage) -> Storage:
    """Return another format if so many more products repay making it, and else the `present`."""
    return convert(source, products, lambda _: present)[1]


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

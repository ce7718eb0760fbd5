"""The product of two sparse matrices.

An entry of the result is added up from 0, by ascending inner index, as SciPy does. Three schedules
keep that order, and so give the same bits: `by_cores`, `by_warps` and `by_sorting`.
"""

from __future__ import annotations

import math

import numpy as np

from lanework.runtime import transfer
from lanework.sparse.compressed import CompressedRows, index_type
from lanework.sparse.sparse_products import by_cores, by_sorting, by_warps
from lanework.sparse.sparse_products.blocks import BlockRows, FillError

__all__ = ["BlockRows", "FillError", "block_product", "sparse_product"]


def sparse_product(a: CompressedRows, b: CompressedRows) -> CompressedRows:
    """Return ``a @ b``, in the type to which both promote.

    The pattern follows from the factors' patterns alone: an entry whose terms cancel is kept.
    """
    if a.width != b.height:
        raise ValueError(f"a matrix of shape {a.shape} cannot multiply one of shape {b.shape}")
    dtype = np.promote_types(a.values.dtype, b.values.dtype)
    A, B = (BlockRows(*m._replace(values=transfer.converted(m.values, dtype))) for m in (a, b))
    device = A.values.device
    room = device.limits.memory // (dtype.itemsize + index_type(b.width).itemsize)
    try:
        return CompressedRows(*block_product(A, B, room)[:4])
    except FillError:
        raise MemoryError(
            f"the product has more than the {room:,} entries that would fill {device.name}"
        ) from None


def block_product(
    A: BlockRows, B: BlockRows, most: float = math.inf, *, ascending: bool = True
) -> BlockRows:
    """Return the product of two matrices of one type, or raise `FillError` past `most` entries.

    Unless `ascending`, its rows may be unsorted, and it serves only as another's right factor.
    """
    if len(A.columns) and len(B.columns):
        if not A.values.device.tuning.serial_blocks and by_warps.suits(B):
            return by_warps.multiply(A, B, most)
        if A.values.device.tuning.serial_blocks and by_cores.suits(A, B):
            return by_cores.multiply(A, B, most, ascending)
    return by_sorting.multiply(A, B, most)

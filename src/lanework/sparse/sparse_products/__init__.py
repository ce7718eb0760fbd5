"""The product of two sparse matrices.

An entry of the result is added up from 0, by ascending inner index, as SciPy does. Three schedules
keep that order, and so give the same bits: `by_cores`, `by_warps` and `by_sorting`.
"""

from __future__ import annotations

import numpy as np

from lanework.lang.function import func
from lanework.lang.types import Scalar
from lanework.primitives.summation import Summation, Sweep
from lanework.runtime import transfer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows
from lanework.sparse.sparse_products import by_cores, by_sorting, by_warps
from lanework.sparse.sparse_products.blocks import BlockRows, span

__all__ = ["BlockRows", "block_product", "count_terms", "sparse_product"]


def sparse_product(a: CompressedRows, b: CompressedRows) -> CompressedRows:
    """Return ``a @ b``, in the type to which both promote.

    The pattern follows from the factors' patterns alone: an entry whose terms cancel is kept.
    """
    if a.width != b.height:
        raise ValueError(f"a matrix of shape {a.shape} cannot multiply one of shape {b.shape}")
    dtype = np.promote_types(a.values.dtype, b.values.dtype)
    A, B = (BlockRows(*m._replace(values=transfer.converted(m.values, dtype))) for m in (a, b))
    return CompressedRows(*block_product(A, B)[:4])


def block_product(A: BlockRows, B: BlockRows, *, ascending: bool = True) -> BlockRows:
    """Return the product of two matrices of one type.

    Unless `ascending`, its rows may be unsorted, and it serves only as another's right factor.
    """
    schedule = by_cores if A.values.device.tuning.serial_blocks else by_warps
    if len(A.columns) and len(B.columns) and schedule.suits(A, B):
        return schedule.multiply(A, B, ascending)  # type: ignore[no-any-return]
    return by_sorting.multiply(A, B)


@func
def _terms(entry: int, inside: bool, A: CompressedRows, B: CompressedRows) -> tuple[Scalar]:
    start, stop = span(B, A.columns[entry]) if inside else (0, 0)
    return (np.int64(stop - start),)


@kernel(checked=False)
def _add_terms(sweep: Sweep, A: CompressedRows, B: CompressedRows) -> None:
    sweep.run(_terms, A, B)


def count_terms(A: CompressedRows, B: CompressedRows) -> int:
    """Return the multiplications in a product, which bound its time and its size."""
    counting = Summation(A.columns.device, A.entries, 1, np.int64, heavy=True)
    counting.launch(_add_terms)(counting.sweep, A, B)
    return int(transfer.read(counting.totals())[0])

"""Rows of a product whose columns are those of the row before, or those plus 1.

Most rows are such where the factors are stencils, or have several unknowns at each node. They need
no search for their columns, and no sort.
"""

from __future__ import annotations

import numpy as np

from lanework.lang.function import func
from lanework.lang.intrinsics import index
from lanework.lang.types import Array
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows
from lanework.sparse.sparse_products.blocks import BlockRows, by_rows, span

NEW = -1
"""In place of the shift of a row that repeats no other."""
_LONGEST = 512


@func
def shift_of(shifts: Array, row: int) -> int:
    """Return a row's shift, given what `find_shifts` returned."""
    return NEW if shifts is None else int(shifts[row])


@kernel(checked=False)
def _compare(matrix: CompressedRows, right: Array, period: int, shifts: Array) -> None:
    """Unless `right` is empty, a shift by 1 must also lead to rows of it that have that shift."""
    row, columns, shift = index(), matrix.columns, NEW
    start, stop = span(matrix, row)
    length = stop - start
    if row % period and 0 < length <= _LONGEST and span(matrix, row - 1)[0] == start - length:
        shift = int(columns[start] - columns[start - length])
        for entry in range(start, stop if 0 <= shift <= 1 else start):
            if columns[entry] - columns[entry - length] != shift or (
                shift and len(right) and right[columns[entry]] != 1
            ):
                shift = NEW
                break
    shifts[row] = shift if 0 <= shift <= 1 else NEW


def find_shifts(A: BlockRows, B: BlockRows, period: int) -> Buffer | None:
    """Return each row's shift in ``A @ B``, which is `NEW` at the multiples of a period.

    Where there is little to find, as in multigrid's products with aggregates, this is None.
    """
    if period == 1 or not A.height == B.height == B.width or A.tall * B.wide > 1:
        return None
    device = A.values.device
    shifts, right = (Buffer.empty(device, A.height, np.int8) for _ in range(2))
    compare = by_rows(_compare, A.height, device)
    compare(B.pattern, shifts[:0], B.height, right)
    compare(A.pattern, right, period, shifts)
    return shifts

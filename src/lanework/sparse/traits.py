"""What a solver wants to know of a matrix before it begins."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from lanework.lang.function import func
from lanework.lang.types import Array, Scalar
from lanework.primitives.summation import Summation, Sweep
from lanework.runtime import transfer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows, main_diagonal, row_numbers

# An entry may differ from its mirror image by so many units in the last place.
_ROUNDING = 1000


@dataclass(frozen=True)
class Traits:
    """A square matrix's symmetry, to rounding, and its diagonal.

    `positive` and `negative` count the diagonal's entries by the sign of their real part.
    """

    hermitian: bool
    positive: int
    negative: int
    zeros: int

    @property
    def sign(self) -> int:
        """1 or -1 if the whole diagonal has that sign, as in a definite matrix, and otherwise 0."""
        if self.zeros or (self.positive and self.negative):
            return 0
        return -1 if self.negative else 1


@func
def _notes(
    i: int, inside: bool, A: CompressedRows, rows: Array, diagonal: Array, unit: float
) -> tuple[Scalar, ...]:
    kind, unequal = diagonal.dtype.type, False
    if i < len(rows):
        row, column, value = rows[i], A.columns[i], kind(A.values[i])
        across = A.find(column, row)
        image = kind(A.values[across]).conjugate() if across >= 0 else kind(0)
        scale = math.sqrt(abs(diagonal[row])) * math.sqrt(abs(diagonal[column]))
        unequal = abs(value - image) > unit * max(abs(value), scale)
    own = diagonal[i] if i < len(diagonal) else kind(math.nan)
    return np.int64(unequal), np.int64(own.real > 0), np.int64(own.real < 0), np.int64(own == 0)


@kernel(checked=False)
def _inspect(sweep: Sweep, A: CompressedRows, rows: Array, diagonal: Array, unit: float) -> None:
    sweep.run(_notes, A, rows, diagonal, unit)


def traits_of(A: CompressedRows) -> Traits:
    """Look at a square matrix."""
    dtype = A.values.dtype if A.values.dtype.kind in "fc" else np.dtype(np.float64)
    counting = Summation(A.values.device, max(A.entries, A.height), 4, np.int64)
    unit = _ROUNDING * float(np.finfo(dtype).eps)
    counting.launch(_inspect)(counting.sweep, A, row_numbers(A), main_diagonal(A, dtype), unit)
    unequal, *signs = transfer.read(counting.totals()).tolist()
    return Traits(not unequal, *signs)

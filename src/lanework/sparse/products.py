"""Sums over the rows of a matrix in any format: its product with a vector, and relatives."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from lanework.lang.function import func
from lanework.lang.types import Array, Const, Scalar
from lanework.primitives.summation import Summation, Sweep
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.formats.diagonals import Diagonals
from lanework.sparse.formats.long_rows import add_long_rows
from lanework.sparse.formats.slices import Slices

Storage: TypeAlias = Diagonals | Slices


@func
def times(value: Scalar, column: int, row: int, x: Array) -> Scalar:
    """The term of ``A @ x``."""
    return value * value.dtype.type(x[column])


@func
def on_diagonal(value: Scalar, column: int, row: int, x: None) -> Scalar:
    """The term of the main diagonal."""
    return value if column == row else value.dtype.type(0)


@func
def _row(
    row: int, inside: bool, storage: Storage, term: Any, x: Any, y: Array, dotted: int
) -> tuple[Scalar]:
    total = storage.row_sum(row, term, x, y)
    if inside:
        y[row] = total
    return (np.float64(total) * (x[row] if dotted and inside else 0),)


@kernel(checked=False)
def _row_sums(sweep: Sweep, storage: Storage, term: Const[Any], x: Any, y: Array) -> None:
    sweep.run(_row, storage, term, x, y, sweep.sums)


def row_sums(storage: Storage, term: Any, x: Any, y: Buffer, *, dotted: bool = False) -> Summation:
    """Write each row's sum of a term to `y`. If `dotted`, the result is adding up ``x . y``."""
    if isinstance(storage, Slices) and storage.long is not None:
        add_long_rows(storage.long, storage.columns, storage.values, term, x, y)
    summation = Summation(y.device, y.shape[0], int(dotted), heavy=True)
    summation.launch(_row_sums)(summation.sweep, storage, term, x, y)
    return summation

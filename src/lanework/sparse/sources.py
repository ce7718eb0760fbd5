"""Other libraries' matrices, checked and brought to the working device."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from lanework.lang.function import func
from lanework.lang.types import Scalar
from lanework.primitives.summation import Summation, Sweep
from lanework.runtime import transfer
from lanework.runtime.arrays import to_numpy
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.runtime.libraries import library_of
from lanework.runtime.operation import admit
from lanework.sparse.assembly import Assembly, assemble
from lanework.sparse.compressed import NUMBERS, CompressedRows, index_type, row_numbers


@func
def _flaws(i: int, inside: bool, source: CompressedRows) -> tuple[Scalar, ...]:
    """Count bad rows, bad columns, and steps down in the columns that do not begin a row."""
    starts, columns, rows = source.row_starts, source.columns, len(source.row_starts) - 1
    entries = min(int(starts[rows]), len(columns))
    bad_row = bad_column = False
    descents = 0
    if i < entries:
        bad_column = (columns[i] < 0) | (int(columns[i]) >= source.width)
        if i > 0:
            descents = int(columns[i] <= columns[i - 1])
    if i <= rows:
        start, stop = int(starts[i]), int(starts[min(i + 1, rows)])
        bad_row = not 0 <= start <= stop <= len(columns) or (i == 0 and start != 0)
        if 0 < start < stop <= entries:
            descents -= int(columns[start] <= columns[start - 1])
    last = entries if i == 0 else 0
    return np.int64(bad_row), np.int64(bad_column), np.int64(descents), np.int64(last)


@kernel(checked=False)
def _check(sweep: Sweep, source: CompressedRows) -> None:
    sweep.run(_flaws, source)


def _vector(part: Any) -> Buffer:
    buffer = admit(part)
    return transfer.converted(buffer, buffer.dtype)


def _checked(
    A: Any, shape: tuple[int, int], along: str, across: str
) -> tuple[CompressedRows, bool]:
    """Take a CSR matrix, or a CSC one as its transpose, and say whether its indices ascend."""
    row_starts, columns, values = map(_vector, (A.indptr, A.indices, A.data))
    rows, width = shape
    if row_starts.shape != (rows + 1,) or columns.ndim != 1 or columns.shape != values.shape:
        raise ValueError(
            f"a matrix of {rows} {along}s cannot have indptr, indices and data of the shapes "
            f"{row_starts.shape}, {columns.shape} and {values.shape}"
        )
    if row_starts.dtype.kind not in "iu" or columns.dtype.kind not in "iu":
        raise ValueError("a matrix's indptr and indices must be integers")
    counting = Summation(values.device, max(rows + 1, len(columns)), 4, np.int64)
    counting.launch(_check)(counting.sweep, CompressedRows(row_starts, columns, None, width))
    bad_rows, bad_columns, descents, entries = transfer.read(counting.totals()).tolist()
    if bad_rows:
        raise ValueError(
            "the matrix's indptr must begin at 0, never decrease, and end within its "
            f"{len(columns)} indices"
        )
    if bad_columns:
        found = transfer.read(columns)
        entry = np.argmax((found < 0) | (found >= width))
        row = np.searchsorted(transfer.read(row_starts), entry, "right") - 1
        raise ValueError(
            f"{along} {row} has the {across} index {found[entry]}, out of range for a matrix of "
            f"{width} {across}s"
        )
    row_starts = transfer.converted(row_starts, index_type(entries))
    columns = transfer.converted(columns[:entries], index_type(width))
    return CompressedRows(row_starts, columns, values[:entries], width), not descents


def _as_sparse(A: Any) -> Any:
    """Return a SciPy or CuPy matrix in one of the three formats that a device takes apart."""
    if not hasattr(A, "tocsr"):
        if not (library_of(A) or isinstance(A, list | tuple)):
            raise TypeError(f"expected a SciPy or CuPy sparse matrix, not a {type(A).__name__}")
        A = to_numpy(A)
    if len(A.shape) != 2:
        raise ValueError(f"a matrix has two axes, but this has the shape {A.shape}")
    if A.dtype.char not in NUMBERS:
        raise TypeError(f"a matrix holds numbers of single or double precision, not {A.dtype}")
    if isinstance(A, np.ndarray):
        return scipy.sparse.csr_array(A)
    if A.format == "bsr":
        # SciPy does not check the indices that it converts.
        A = type(A)((A.data, A.indices, A.indptr), shape=A.shape)
        A.check_format(full_check=True)
    return A if A.format in ("csr", "csc", "coo") else A.tocsr()


def take_apart(A: Any) -> tuple[CompressedRows, Assembly | None]:
    """Return a matrix's compressed rows and, unless its ``data`` has their order, the way there."""
    if isinstance(A, CompressedRows):
        return A, None
    A = _as_sparse(A)
    shape = int(A.shape[0]), int(A.shape[1])
    if A.format == "csr":
        source, ascending = _checked(A, shape, "row", "column")
        if ascending:
            return source, None
        return assemble(row_numbers(source), source.columns, source.values, shape)
    if A.format == "csc":
        source, _ = _checked(A, shape[::-1], "column", "row")
        return assemble(source.columns, row_numbers(source), source.values, shape)
    rows, columns, values = map(_vector, (A.row, A.col, A.data))
    if not rows.shape == columns.shape == values.shape or rows.ndim != 1:
        raise ValueError(
            "a matrix cannot have row, col and data of the shapes "
            f"{rows.shape}, {columns.shape} and {values.shape}"
        )
    if rows.dtype.kind not in "iu" or columns.dtype.kind not in "iu":
        raise ValueError("a matrix's row and col must be integers")
    return assemble(rows, columns, values, shape)


def compressed_rows(A: Any) -> CompressedRows:
    """Check a SciPy or CuPy matrix, or a dense one, and bring it to the working device."""
    return take_apart(A)[0]

"""Compressed rows on the device: what formats and preconditioners are built from."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from lanework.lang.function import func
from lanework.lang.intrinsics import index
from lanework.lang.types import Array, Scalar
from lanework.primitives.radix.schedule import sort_pairs
from lanework.primitives.scans import scan
from lanework.primitives.searching import bisect
from lanework.primitives.summation import Summation, Sweep
from lanework.runtime import transfer
from lanework.runtime.arrays import to_numpy
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.runtime.libraries import library_of
from lanework.runtime.operation import admit

NUMBERS = "?bhilqBHILQfdFD"
"""The codes of the types that matrices and vectors may have."""


class CompressedRows(NamedTuple):
    """Contiguous CSR arrays whose indices are in range, and ascend within each row.

    They may be a user's own, so they are not to be written.
    """

    row_starts: Array
    columns: Array
    values: Array
    width: int

    @property
    def height(self) -> int:
        """The number of rows."""
        return len(self.row_starts) - 1

    @property
    def entries(self) -> int:
        """The number of entries."""
        return len(self.columns)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return self.height, self.width

    @func
    def find(self, row: int, column: int) -> int:
        """Return an entry's position, or -1."""
        start, stop = int(self.row_starts[row]), int(self.row_starts[row + 1])
        if start == stop:
            return -1
        place = bisect(_is_at_most, (self.columns, column), np.int64(start), stop - start)
        return int(place) if self.columns[place] == column else -1


@func
def _is_at_most(place: int, columns: Array, column: int) -> Scalar:
    return columns[place] <= column


def index_type(count: int) -> np.dtype[Any]:
    """Return int32 if that holds a count, and else int64."""
    return np.dtype(np.int32 if count < 1 << 31 else np.int64)


def as_csr(A: Any) -> Any:
    """Return a SciPy or CuPy sparse matrix, or a dense one, as a CSR matrix of its own library."""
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
    if A.format == "csr":
        return A
    # CuPy would add duplicates in an order that varies, and neither library checks the indices
    # that it converts.
    host: Any = A.get() if type(A).__module__.startswith("cupyx") else A
    if host.format in ("csc", "bsr"):
        host = type(host)((host.data, host.indices, host.indptr), shape=host.shape)
        host.check_format(full_check=True)
    elif host.format == "coo":
        host = scipy.sparse.coo_array((host.data, host.coords), shape=host.shape)
    return host.tocsr()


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


def _checked(csr: Any) -> tuple[CompressedRows, bool]:
    """Bring a CSR matrix to the working device, and say whether its columns ascend."""
    parts = [admit(part) for part in (csr.indptr, csr.indices, csr.data)]
    row_starts, columns, values = (transfer.converted(part, part.dtype) for part in parts)
    rows, width = map(int, csr.shape)
    if row_starts.shape != (rows + 1,) or columns.ndim != 1 or columns.shape != values.shape:
        raise ValueError(
            f"a CSR matrix of {rows} rows cannot have indptr, indices and data of the shapes "
            f"{row_starts.shape}, {columns.shape} and {values.shape}"
        )
    if row_starts.dtype.kind not in "iu" or columns.dtype.kind not in "iu":
        raise ValueError("a CSR matrix's indptr and indices must be integers")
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
            f"row {row} has the column index {found[entry]}, out of range for a matrix of "
            f"{width} columns"
        )
    row_starts = transfer.converted(row_starts, index_type(entries))
    columns = transfer.converted(columns[:entries], index_type(width))
    return CompressedRows(row_starts, columns, values[:entries], width), not descents


def compressed_rows(A: Any) -> CompressedRows:
    """Check a SciPy or CuPy matrix, or a dense one, and bring it to the working device."""
    if isinstance(A, CompressedRows):
        return A
    source, ascending = _checked(as_csr(A))
    if not ascending:
        copy = to_scipy(source)
        copy.sum_duplicates()
        source, _ = _checked(copy)
    return source


def to_scipy(source: CompressedRows) -> Any:
    """Return a copy as a ``scipy.sparse.csr_array``."""
    parts = tuple(map(transfer.read, (source.values, source.columns, source.row_starts)))
    return scipy.sparse.csr_array(parts, shape=source.shape)


@kernel(checked=False)
def _pick_diagonal(source: CompressedRows, diagonal: Array) -> None:
    entry = source.find(index(), index())
    diagonal[index()] = source.values[entry] if entry >= 0 else source.values.dtype.type(0)


def main_diagonal(source: CompressedRows, dtype: np.dtype[Any] | None = None) -> Buffer:
    """Return the main diagonal, by default in the matrix's type."""
    diagonal = Buffer.empty(source.values.device, min(source.shape), dtype or source.values.dtype)
    _pick_diagonal.over(len(diagonal))(source, diagonal)
    return diagonal


@kernel(checked=False)
def _mark_rows(row_starts: Array, marks: Array) -> None:
    row = index()
    if row_starts[row] < row_starts[row + 1]:
        marks[row_starts[row]] = row


def row_numbers(source: CompressedRows) -> Buffer:
    """Return each entry's row."""
    marks = transfer.zeros(source.columns.device, source.entries, index_type(source.height))
    _mark_rows.over(source.height)(source.row_starts, marks)
    numbers: Buffer = scan(np.maximum, marks, device=marks.device)
    return numbers


@func
def _follows_less(place: int, rows: Array, row: int) -> Scalar:
    return rows[place - 1] < row


@kernel(checked=False)
def _find_starts(rows: Array, row_starts: Array) -> None:
    row_starts[index()] = bisect(_follows_less, (rows, index()), np.int64(0), len(rows) + 1)


def starts_of_rows(rows: Buffer, height: int) -> Buffer:
    """Return where each row starts, given each entry's row in ascending order."""
    row_starts = Buffer.empty(rows.device, height + 1, index_type(len(rows)))
    _find_starts.over(height + 1)(rows, row_starts)
    return row_starts


@kernel(checked=False)
def _gather(source: Array, order: Array, target: Array) -> None:
    target[index()] = source[order[index()]]


def gathered(source: Buffer, order: Buffer) -> Buffer:
    """Return ``source[order]``, whose indices must be in range."""
    target = Buffer.empty(source.device, len(order), source.dtype)
    _gather.over(len(order))(source, order, target)
    return target


def transposition(source: CompressedRows) -> tuple[CompressedRows, Buffer]:
    """Return the transpose, and where each of its entries is in the source."""
    rows, order = sort_pairs(source.columns, max(source.width - 1, 1).bit_length())
    columns, values = gathered(row_numbers(source), order), gathered(source.values, order)
    return CompressedRows(starts_of_rows(rows, source.width), columns, values, source.height), order


def transposed(source: CompressedRows) -> CompressedRows:
    """Return the transpose, not conjugated."""
    return transposition(source)[0]

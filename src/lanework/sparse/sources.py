"""Other libraries' matrices, checked and brought to the working device."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from lanework.lang import atomic
from lanework.lang.function import func
from lanework.lang.types import Array
from lanework.primitives.summation import Summation, Sweep
from lanework.runtime import transfer
from lanework.runtime.arrays import to_numpy
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.runtime.libraries import library_of
from lanework.runtime.operation import admit
from lanework.sparse.assembly import Assembly, assemble, sort_short_rows
from lanework.sparse.compressed import (
    NUMBERS,
    CompressedRows,
    index_type,
    row_numbers,
    transposition,
)

_BAD_ROW, _BAD_COLUMN, _LONG_ROW, _ENTRIES, _DESCENTS = range(5)
_SORTED_BY_INSERTION = 64


@func
def _note(notes: Array, which: int, holds: bool) -> None:
    if holds and not atomic.load(notes, which):
        atomic.store(notes, which, 1)


@func
def _descent_at_start(row: int, inside: bool, source: CompressedRows, notes: Array) -> Any:
    starts, columns, descends = source.row_starts, source.columns, False
    if inside:
        start, stop = int(starts[row]), int(starts[min(row + 1, len(starts) - 1)])
        sound = 0 <= start <= stop <= len(columns) and (row > 0 or start == 0)
        _note(notes, _BAD_ROW, not sound)
        _note(notes, _LONG_ROW, stop - start > _SORTED_BY_INSERTION)
        if sound and 0 < start < stop:
            descends = columns[start] <= columns[start - 1]
    return (notes.dtype.type(descends),)


@kernel(checked=False)
def _check_rows(sweep: Sweep, source: CompressedRows, notes: Array) -> None:
    sweep.run(_descent_at_start, source, notes)


@func
def _descent(i: int, inside: bool, source: CompressedRows, entries: int, notes: Array) -> Any:
    columns, descends = source.columns, False
    if inside:
        column = columns[i]
        _note(notes, _BAD_COLUMN, (i < entries) & ((column < 0) | (int(column) >= source.width)))
        if i + 1 < len(columns):
            descends = (i + 1 < entries) & (columns[i + 1] <= column)
    return (notes.dtype.type(descends),)


@kernel(checked=False)
def _check_columns(sweep: Sweep, source: CompressedRows, notes: Array) -> None:
    sweep.run(_descent, source, int(source.row_starts[-1]), notes)


@kernel(checked=False)
def _conclude(source: CompressedRows, anywhere: Array, at_starts: Array, notes: Array) -> None:
    notes[_ENTRIES], notes[_DESCENTS] = source.row_starts[-1], anywhere[0] - at_starts[0]


def _inspect(source: CompressedRows) -> list[int]:
    """Return the notes on a matrix. Its rows are sorted if columns descend only between them."""
    device, kind = source.columns.device, index_type(source.entries)
    notes = transfer.zeros(device, _DESCENTS + 1, kind)
    rows, columns = (Summation(device, len(part), 1, kind) for part in source[:2])
    rows.launch(_check_rows)(rows.sweep, source, notes)
    columns.launch(_check_columns)(columns.sweep, source, notes)
    _conclude.over(1)(source, columns.totals(), rows.totals(), notes)
    found: list[int] = transfer.read(notes).tolist()
    return found


def _vector(part: Any) -> Buffer:
    buffer = admit(part)
    return transfer.converted(buffer, buffer.dtype)


def _checked(
    A: Any, shape: tuple[int, int], along: str, across: str
) -> tuple[CompressedRows, list[int]]:
    """Take a CSR matrix, or a CSC one as its transpose, and return the notes on it too."""
    row_starts, columns, values = map(_vector, (A.indptr, A.indices, A.data))
    rows, width = shape
    if row_starts.shape != (rows + 1,) or columns.ndim != 1 or columns.shape != values.shape:
        raise ValueError(
            f"a matrix of {rows} {along}s cannot have indptr, indices and data of the shapes "
            f"{row_starts.shape}, {columns.shape} and {values.shape}"
        )
    if row_starts.dtype.kind not in "iu" or columns.dtype.kind not in "iu":
        raise ValueError("a matrix's indptr and indices must be integers")
    notes = _inspect(CompressedRows(row_starts, columns, None, width))
    entries = notes[_ENTRIES]
    if notes[_BAD_ROW]:
        raise ValueError(
            "the matrix's indptr must begin at 0, never decrease, and end within its "
            f"{len(columns)} indices"
        )
    if notes[_BAD_COLUMN]:
        found = transfer.read(columns)
        entry = np.argmax((found < 0) | (found >= width))
        row = np.searchsorted(transfer.read(row_starts), entry, "right") - 1
        raise ValueError(
            f"{along} {row} has the {across} index {found[entry]}, out of range for a matrix of "
            f"{width} {across}s"
        )
    row_starts = transfer.converted(row_starts, index_type(entries))
    columns = transfer.converted(columns[:entries], index_type(width))
    return CompressedRows(row_starts, columns, values[:entries], width), notes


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
        source, notes = _checked(A, shape, "row", "column")
        if not notes[_DESCENTS]:
            return source, None
        if not notes[_LONG_ROW]:
            return sort_short_rows(source)
        return assemble(row_numbers(source), source.columns, source.values, shape)
    if A.format == "csc":
        source, notes = _checked(A, shape[::-1], "column", "row")
        if not notes[_DESCENTS]:
            source, order = transposition(source)
            return source, Assembly(order, None)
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

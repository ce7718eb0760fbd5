"""Other libraries' matrices, checked and brought to the working device."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
import scipy.sparse

from lanework.lang import atomic, block
from lanework.lang.intrinsics import index, thread_index
from lanework.lang.types import Array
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
from lanework.sparse.stretches import over_stretches, own_stretch

if TYPE_CHECKING:
    from lanework.sparse.matrix import Matrix

_FLAGS, _ENTRIES, _DESCENTS = range(3)
# The greatest of all threads' flags has the gravest that any of them has.
_LONG_ROW, _BAD_COLUMN, _BAD_ROW = 1, 2, 4
_SORTED_BY_INSERTION = 64


@kernel(checked=False)
def _inspect(source: CompressedRows, notes: Array) -> None:
    """Count the columns that do not ascend, less those that begin a row."""
    starts, columns, flags = source.row_starts, source.columns, np.int32(0)
    entries, descents = min(max(int(starts[-1]), 0), len(columns)), notes.dtype.type(0)
    for row in own_stretch(len(starts)):
        start, stop = int(starts[row]), int(starts[row + 1]) if row + 1 < len(starts) else entries
        sound = (0 <= start <= stop <= entries) & ((row > 0) | (start == 0))
        flags |= np.int32(not sound) * _BAD_ROW
        flags |= np.int32(stop - start > _SORTED_BY_INSERTION) * _LONG_ROW
        if sound & (0 < start < stop):
            descents -= columns[start] <= columns[start - 1]
    if entries:
        least = most = columns[0]
        for i in own_stretch(entries - 1):
            column = columns[i + 1]
            least, most = min(least, column), max(most, column)
            descents += column <= columns[i]
        flags |= np.int32((least < 0) | (np.uint64(most) >= np.uint64(source.width))) * _BAD_COLUMN
    flags, descents = block.max(flags), block.sum(descents)
    if thread_index() == 0:
        atomic.max(notes, _FLAGS, flags)
        atomic.add(notes, _DESCENTS, descents)
    if index() == 0:
        notes[_ENTRIES] = entries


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
    findings = transfer.zeros(columns.device, _DESCENTS + 1, index_type(len(columns)))
    launch = over_stretches(_inspect, columns.device, max(rows, len(columns)))
    launch(CompressedRows(row_starts, columns, None, width), findings)
    notes = transfer.read(findings).tolist()
    entries = notes[_ENTRIES]
    if notes[_FLAGS] & _BAD_ROW:
        raise ValueError(
            "the matrix's indptr must begin at 0, never decrease, and end within its "
            f"{len(columns)} indices"
        )
    if notes[_FLAGS] & _BAD_COLUMN:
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
        if not notes[_FLAGS] & _LONG_ROW:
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


def is_matrix(A: Any) -> TypeGuard[Matrix]:
    """Tell a `Matrix` without importing its base class, which brings all of SciPy's solvers."""
    module = sys.modules.get("lanework.sparse.matrix")
    return isinstance(A, getattr(module, "Matrix", ()))


def compressed_rows(A: Any) -> CompressedRows:
    """Check a `Matrix` or whatever that takes, and bring it to the working device."""
    return A.compressed() if is_matrix(A) else take_apart(A)[0]

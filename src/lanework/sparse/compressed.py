"""Compressed rows on the device: what formats and preconditioners are built from."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from lanework.lang.function import func
from lanework.lang.intrinsics import index
from lanework.lang.types import Array, Scalar
from lanework.primitives.radix.schedule import position_type, sort_along, sort_pairs
from lanework.primitives.scans import scan
from lanework.primitives.searching import bisect
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.transposing import scatter_by_columns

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


def _transpose(source: CompressedRows, with_order: bool) -> tuple[CompressedRows, Any]:
    device, entries, position = source.columns.device, source.entries, position_type(source.entries)
    # One value that is broadcast to all entries stays so.
    values, order = source.values if source.values.strides == (0,) else None, None
    bits = max(source.width - 1, 1).bit_length()
    if device.tuning.serial_blocks:
        columns = Buffer.empty(device, entries, index_type(source.height))
        moved = Buffer.empty(device, entries, source.values.dtype) if values is None else None
        order = Buffer.empty(device, entries, position) if with_order else None
        row_starts = scatter_by_columns(source, columns, moved, order)
        values = moved if values is None else values
        return CompressedRows(row_starts, columns, values, source.height), order
    columns = row_numbers(source)
    if values is not None and not with_order and entries and columns.dtype == position:
        rows, columns = sort_along(source.columns, bits, columns)
    else:
        rows, order = sort_pairs(source.columns, bits)
        columns = gathered(columns, order)
        values = gathered(source.values, order) if values is None else values
    return CompressedRows(starts_of_rows(rows, source.width), columns, values, source.height), order


def transposition(source: CompressedRows) -> tuple[CompressedRows, Buffer]:
    """Return the transpose, and where each of its entries is in the source."""
    return _transpose(source, with_order=True)


def transposed(source: CompressedRows) -> CompressedRows:
    """Return the transpose, not conjugated."""
    return _transpose(source, with_order=False)[0]

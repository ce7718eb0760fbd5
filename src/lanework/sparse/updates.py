"""New values for a matrix's pattern."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanework.lang import atomic
from lanework.lang.intrinsics import index
from lanework.lang.types import Array
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.assembly import Assembly
from lanework.sparse.compressed import NUMBERS, CompressedRows, row_numbers


@kernel(checked=False)
def _place(new: CompressedRows, rows: Array, pattern: CompressedRows, stray: Array) -> None:
    entry = index()
    row, column, value = rows[entry], new.columns[entry], new.values[entry]
    in_row = pattern.row_starts[row] <= entry < pattern.row_starts[row + 1]
    place = entry if in_row and pattern.columns[entry] == column else pattern.find(row, column)
    if place >= 0:
        pattern.values[place] = value
    elif value != 0:
        atomic.min(stray, 0, entry)


def _updated_type(old: np.dtype[Any], new: np.dtype[Any], widen: bool) -> np.dtype[Any]:
    """Keep the old type, unless told to `widen`, or that would lose more than rounding does."""
    if new.char not in NUMBERS:
        raise TypeError(f"a matrix holds numbers of single or double precision, not {new}")
    if new.kind == "c" and old.kind != "c":
        raise TypeError(f"a matrix of {old} cannot take complex values; make a new Matrix")
    return old if old.kind in "fc" and not widen else np.promote_types(old, new)


def from_matrix(
    new: CompressedRows, pattern: CompressedRows, dtype: np.dtype[Any], widen: bool
) -> Buffer:
    """Return another matrix's values in the order of a pattern, with zeros where it has none."""
    if new.shape != pattern.shape:
        raise ValueError(f"a matrix of shape {pattern.shape} cannot take the shape {new.shape}")
    dtype = _updated_type(dtype, new.values.dtype, widen)
    values = transfer.zeros(new.values.device, pattern.entries, dtype)
    rows = row_numbers(new)
    stray = transfer.write(np.array([new.entries], new.row_starts.dtype), values.device)
    _place.over(new.entries)(new, rows, pattern._replace(values=values), stray)
    if (entry := int(transfer.read(stray)[0])) < new.entries:
        row, column = (transfer.read(part[entry]) for part in (rows, new.columns))
        raise ValueError(f"the entry at ({row}, {column}) is outside the matrix's pattern")
    return values


def from_vector(
    values: Buffer, assembly: Assembly | None, entries: int, dtype: np.dtype[Any], widen: bool
) -> Buffer:
    """Return values that are in the order of a source's ``data``, in the order of its rows."""
    count = entries if assembly is None else len(assembly.order)
    if values.shape != (count,):
        raise ValueError(
            f"expected {count} values, one for each entry of the matrix's source, but the shape "
            f"is {values.shape}"
        )
    values = transfer.converted(values, _updated_type(dtype, values.dtype, widen))
    return values if assembly is None else assembly.apply(values)

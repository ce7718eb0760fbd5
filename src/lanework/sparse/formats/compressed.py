"""Other libraries' matrices as compressed rows on the device, which every format is built from."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from lanework.lang.types import Array
from lanework.runtime import transfer
from lanework.runtime.arrays import to_numpy
from lanework.runtime.libraries import library_of
from lanework.runtime.operation import admit


class CompressedRows(NamedTuple):
    """CSR arrays, not yet checked. `words` holds the values' bits, as unsigned integers."""

    row_starts: Array
    columns: Array
    words: Array
    width: int


class UnsortedError(Exception):
    """Some row's columns repeat, or do not ascend."""


def as_csr(A: Any) -> Any:
    """Return a SciPy or CuPy sparse matrix, or a dense one, as a CSR matrix of its own library."""
    if not hasattr(A, "tocsr"):
        if not (library_of(A) or isinstance(A, list | tuple)):
            raise TypeError(f"expected a SciPy or CuPy sparse matrix, not a {type(A).__name__}")
        A = to_numpy(A)
    if len(A.shape) != 2:
        raise ValueError(f"a matrix has two axes, but this has the shape {A.shape}")
    if A.dtype.char not in "?bhilqBHILQfd":
        raise TypeError(f"a matrix holds booleans, integers, float32 or float64, not {A.dtype}")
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


def sorted_copy(csr: Any) -> Any:
    """Return a CSR matrix with ascending columns, and its duplicates added up."""
    parts = (to_numpy(part).copy() for part in (csr.data, csr.indices, csr.indptr))
    copy = scipy.sparse.csr_array(tuple(parts), shape=csr.shape)
    copy.sum_duplicates()
    return copy


def compressed_rows(csr: Any) -> CompressedRows:
    """Bring a CSR matrix's arrays to the working device."""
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
    return CompressedRows(row_starts, columns, values.view(f"u{values.dtype.itemsize}"), width)

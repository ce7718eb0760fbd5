"""Vectors and dense tables."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanework.sparse.matrix_market import read_matrix_market
from lanework.sparse.text.opening import (
    DAMAGED,
    MATRIX_MARKET,
    NPY,
    ZIP,
    FilePath,
    first_bytes,
    unpacked_start,
)
from lanework.sparse.text.tables import read_text_table, read_text_vector

VECTOR_SUFFIXES = (".npy", ".mtx", ".txt", ".csv")
"""The endings that `write_vector` knows."""


def read_vector(path: FilePath, *, length: int | None = None) -> NDArray[Any]:
    r"""Read a vector from ``.npy``, Matrix Market, or text with one column or one row.

    Text may be compressed with gzip, and have a byte-order mark, any line ending, blank rows, ``#``
    or ``%`` comments, quotes, and title or header rows above the numbers. A row is separated by
    semicolons, tabs, commas or spaces. Decimal commas are refused, because ``1,5`` could also be
    two numbers.

    Parameters
    ----------
    path : str or path-like
        The file. Its format is recognised by content.
    length : int, optional
        The number of values required. Give it where it is known: nothing else can tell a header
        that is a number from a value, or a deleted value from a blank row.

    Returns
    -------
    numpy.ndarray
        One-dimensional; float64, or complex128 if the file is complex.

    Raises
    ------
    ValueError
        If the file is damaged, ambiguous or of another length. The message names the line or the
        cause.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "b.csv").write_text("load\n1.5\n\n-2\n")
    ...     read_vector(f"{folder}/b.csv")
    array([ 1.5, -2. ])
    """
    stored = _read_numbers(path, lambda: read_text_vector(path, length))
    # The shape is checked first, while a sparse vector or a mapped file has taken no memory.
    if len(stored.shape) > 2 or (len(stored.shape) == 2 and 1 not in stored.shape):
        raise ValueError(f"{path}: expected one column or one row, found shape {stored.shape}")
    count = max(stored.shape, default=1) if all(stored.shape) else 0
    if length is not None and count != length:
        hint = " (is the first a header or a count?)" if count == length + 1 else ""
        raise ValueError(f"{path}: expected {length:,} values, found {count:,}{hint}")
    return _dense(stored).reshape(-1)


def read_table(path: FilePath, rows: int | None = None) -> NDArray[Any]:
    r"""Read a dense table, such as nodes' coordinates or several right-hand sides.

    The file is ``.npy``, Matrix Market, or text as for `read_vector` with rows of one length. A
    first column that counts the rows is left out, if the header calls it ``id``, ``node`` or
    ``index``, or leaves it unnamed as a data frame does. Two columns in which each row could be
    one number with a decimal comma need a header.

    Parameters
    ----------
    path : str or path-like
        The file. Its format is recognised by content.
    rows : int, optional
        The number of rows required. A single row of so many values is then taken as a column.

    Returns
    -------
    numpy.ndarray
        Two-dimensional, with one column for a vector; float64, or complex128 if the file is
        complex.

    Raises
    ------
    ValueError
        If the file is damaged, ambiguous or has another number of rows. The message names the line
        or the cause.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "nodes.csv").write_text("node,x,y\n1,0,0.5\n2,1,0.5\n")
    ...     read_table(f"{folder}/nodes.csv", rows=2)
    array([[0. , 0.5],
           [1. , 0.5]])
    """
    stored = _read_numbers(path, lambda: read_text_table(path, rows))
    if len(stored.shape) > 2:
        raise ValueError(f"{path}: expected rows and columns, found shape {stored.shape}")
    height, width = (*stored.shape, 1, 1)[:2]
    if (height, width) == (1, rows):
        height, width = width, height
    if rows is not None and height != rows:
        hint = " (is it transposed?)" if width == rows else ""
        hint = " (is the first a header or a count?)" if height == rows + 1 else hint
        raise ValueError(f"{path}: expected {rows:,} rows, found {height:,}{hint}")
    return _dense(stored).reshape(height, width)


def write_vector(path: FilePath, vector: NDArray[Any]) -> None:
    """Write a vector, or several as columns, so that reading gives the same values back.

    Parameters
    ----------
    path : str or path-like
        The file. Its ending chooses the format: ``.npy``, ``.mtx``, or ``.txt`` or ``.csv`` with
        a line for each row. In text, a complex number looks like ``1.5-2.0j``.
    vector : numpy.ndarray
        Real or complex, of shape (n,) for `read_vector` or (n, k) for `read_table`.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_vector(f"{folder}/x.mtx", np.array([0.1, 2.0]))
    ...     read_vector(f"{folder}/x.mtx")
    array([0.1, 2. ])
    """
    suffix, vector = Path(path).suffix.lower(), np.asarray(vector)
    if suffix not in VECTOR_SUFFIXES:
        raise ValueError(f"{path}: the name must end in one of {', '.join(VECTOR_SUFFIXES)}")
    if vector.ndim not in (1, 2):
        raise ValueError(f"expected the shape (n,) or (n, k), not {vector.shape}")
    with Path(path).open("wb") as file:
        if suffix == ".npy":
            np.save(file, vector)
            return
        table = _dense(vector[:, None] if vector.ndim == 1 else vector)
        if suffix == ".mtx":
            from scipy.io import mmwrite

            mmwrite(file, table, symmetry="general")
            return
        # The "#" keeps the point of a whole number, without which "1,5" would be ambiguous.
        cell = "%.17g" if table.shape[1] == 1 else "%#.17g"
        cell += "%+.17gj" if table.dtype.kind == "c" else ""
        separator = "," if suffix == ".csv" else " "
        np.savetxt(file, table.view(np.float64), separator.join([cell] * table.shape[1]))


def _read_numbers(path: FilePath, read_text: Callable[[], NDArray[Any]]) -> Any:
    """Return what a file holds, in a form that takes no memory for a shape that it only claims."""
    start = first_bytes(path)
    if NPY.match(start):
        return _read_npy(path)
    if ZIP.match(start) and b"\0" in start:
        raise ValueError(f"{path}: this is a .npz or another zip file; save the array as .npy")
    if MATRIX_MARKET.match(start := unpacked_start(path)):
        return read_matrix_market(path)
    if b"\0" in start:
        raise ValueError(f"{path}: the file is binary or UTF-16; save it as .npy or UTF-8 text")
    return read_text()


def _dense(stored: Any) -> NDArray[Any]:
    dense = stored if isinstance(stored, np.ndarray) else stored.toarray()
    return np.array(dense, np.complex128 if dense.dtype.kind == "c" else np.float64, order="C")


def _read_npy(path: FilePath) -> NDArray[Any]:
    try:
        # Mapping checks the header's shape against the file's size, and allocates nothing.
        stored: NDArray[Any] = np.load(path, mmap_mode="r", allow_pickle=False)
    except DAMAGED as error:
        raise ValueError(f"{path}: cut short, damaged or not numbers ({error})") from error
    if stored.dtype.kind not in "biufc":
        raise ValueError(f"{path}: expected numbers, found {stored.dtype}")
    return stored

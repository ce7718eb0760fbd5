"""The files that hold a linear system: its matrix, its right-hand side and its solution."""

import array
import csv
import gzip
import itertools
import os
import re
import tokenize
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse
from numpy.typing import NDArray

from lanework.sparse.matrix_market import naming, read_matrix_market

__all__ = ["VECTOR_SUFFIXES", "read_matrix", "read_vector", "write_vector"]

VECTOR_SUFFIXES = (".npy", ".mtx", ".txt", ".csv")
"""The endings that `write_vector` knows."""

# Formats are told apart by their first bytes, because downloads and editors change names.
_NPY = re.compile(rb"\x93NUMPY")
_ZIP = re.compile(rb"PK")
_GZIP = re.compile(rb"\x1f\x8b")
_MATRIX_MARKET = re.compile(rb"(\xef\xbb\xbf)?\s*%%?MatrixMarket", re.IGNORECASE)

# Neither NumPy nor zipfile has one exception for a damaged file.
_DAMAGED = (
    EOFError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)

# Spreadsheets and data frames write these for a missing value. They resemble titles and comments.
_MISSING = re.compile(r'""$|"?(#?N/?A|<NA>|null|none|missing|#[A-Z/0]+[!?])"?($|[,;\t])', re.I)
_STARTS_WITH_A_WORD = re.compile(r"[\W_]*[^\W\d_]")


def read_matrix(path: str | os.PathLike[str]) -> Any:
    """Read a sparse matrix from Matrix Market (``.mtx``, ``.mtx.gz``) or SciPy's ``.npz``.

    Nothing is unpickled, and the indices are checked against the shape.

    Parameters
    ----------
    path : str or path-like
        The file. Its format is recognised by content.

    Returns
    -------
    scipy.sparse.sparray
        COO from Matrix Market, and the saved format from ``.npz``. It takes memory for its entries
        alone, so look at its shape before converting a matrix from an unknown source.

    Raises
    ------
    ValueError
        If the file is damaged or holds something else. The message names the line or the cause.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     scipy.sparse.save_npz(f"{folder}/A.npz", scipy.sparse.eye_array(3, format="csr"))
    ...     read_matrix(f"{folder}/A.npz").shape
    (3, 3)
    """
    start = _first_bytes(path)
    if _ZIP.match(start):
        return _read_npz(path)
    if _NPY.match(start):
        raise ValueError(f"{path}: this is a dense .npy array; save it with scipy.sparse.save_npz")
    return scipy.sparse.coo_array(read_matrix_market(path))


def read_vector(path: str | os.PathLike[str], *, length: int | None = None) -> NDArray[Any]:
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
    start = _first_bytes(path)
    opener: Any = gzip.open if _GZIP.match(start) else open
    stored: Any
    if _NPY.match(start):
        stored = _read_npy(path)
    elif _ZIP.match(start) and b"\0" in start:
        raise ValueError(f"{path}: this is a .npz or another zip file; save the vector as .npy")
    elif _MATRIX_MARKET.match(start := _unpacked_start(path, opener)):
        stored = read_matrix_market(path)
    elif b"\0" in start:
        raise ValueError(f"{path}: the file is binary or UTF-16; save it as .npy or UTF-8 text")
    else:
        stored = _read_text(path, opener, length)

    # The shape is checked first, while a sparse vector or a mapped file has taken no memory.
    if len(stored.shape) > 2 or (len(stored.shape) == 2 and 1 not in stored.shape):
        raise ValueError(f"{path}: expected one column or one row, found shape {stored.shape}")
    count = max(stored.shape, default=1) if all(stored.shape) else 0
    if length is not None and count != length:
        hint = " (is the first a header or a count?)" if count == length + 1 else ""
        raise ValueError(f"{path}: expected {length:,} values, found {count:,}{hint}")
    dense = stored if isinstance(stored, np.ndarray) else stored.toarray()
    return np.array(dense, np.complex128 if dense.dtype.kind == "c" else np.float64).reshape(-1)


def write_vector(path: str | os.PathLike[str], vector: NDArray[np.floating[Any]]) -> None:
    """Write a real vector so that `read_vector` gives the same values back.

    Parameters
    ----------
    path : str or path-like
        The file. Its ending chooses the format: ``.npy``, ``.mtx``, or ``.txt`` or ``.csv`` for one
        value a line.
    vector : numpy.ndarray
        One-dimensional.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_vector(f"{folder}/x.mtx", np.array([0.1, 2.0]))
    ...     read_vector(f"{folder}/x.mtx")
    array([0.1, 2. ])
    """
    suffix = Path(path).suffix.lower()
    if suffix not in VECTOR_SUFFIXES:
        raise ValueError(f"{path}: the name must end in one of {', '.join(VECTOR_SUFFIXES)}")
    with Path(path).open("wb") as file:
        if suffix == ".npy":
            np.save(file, vector)
        elif suffix == ".mtx":
            scipy.io.mmwrite(file, vector.astype(np.float64)[:, None], symmetry="general")
        else:
            np.savetxt(file, vector, fmt="%.17g")


def _first_bytes(path: str | os.PathLike[str]) -> bytes:
    # The file is opened again to be read, and a pipe would by then have lost its start.
    if Path(path).is_fifo():
        raise ValueError(f"{path}: this is a pipe; save its contents to a file first")
    with Path(path).open("rb") as file:
        return file.read(256)


def _unpacked_start(path: str | os.PathLike[str], opener: Any) -> bytes:
    with naming(path), opener(path, "rb") as file:
        return bytes(file.read(256))


def _read_npz(path: str | os.PathLike[str]) -> Any:
    try:
        with Path(path).open("rb") as file:
            matrix: Any = scipy.sparse.load_npz(file)  # It sets allow_pickle=False.
        # SciPy's constructors trust compressed indices, and its products then read out of bounds.
        if matrix.format in ("csr", "csc", "bsr"):
            if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
                raise ValueError("indptr must not decrease")
            matrix.check_format(full_check=True)
    except (*_DAMAGED, AttributeError, KeyError) as error:
        raise ValueError(
            f"{path}: damaged, or not written by scipy.sparse.save_npz ({error})"
        ) from error
    if matrix.ndim != 2 or matrix.dtype.kind not in "biufc":
        raise ValueError(f"{path}: expected a matrix, found {matrix.dtype} of shape {matrix.shape}")
    return getattr(scipy.sparse, f"{matrix.format}_array")(matrix)


def _read_npy(path: str | os.PathLike[str]) -> NDArray[Any]:
    try:
        # Mapping checks the header's shape against the file's size, and allocates nothing.
        stored: NDArray[Any] = np.load(path, mmap_mode="r", allow_pickle=False)
    except _DAMAGED as error:
        raise ValueError(f"{path}: cut short, damaged or not numbers ({error})") from error
    if stored.dtype.kind not in "biufc":
        raise ValueError(f"{path}: expected numbers, found {stored.dtype}")
    return stored


def _read_text(
    path: str | os.PathLike[str], opener: Any, length: int | None
) -> NDArray[np.float64]:
    # Titles come in any encoding. A bad byte anywhere else fails as a number.
    with naming(path), opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
        lines = enumerate(file, start=1)
        title, first = _skip_titles(lines)
        values = _parse_column_or_row(itertools.chain([first], lines), length)
    if length is None and re.search(r"\b\d", title):
        warnings.warn(
            f"{path}: {title[:60]!r} was skipped as a title, although it holds a number",
            stacklevel=3,
        )
    return values


def _skip_titles(lines: Iterator[tuple[int, str]]) -> tuple[str, tuple[int, str]]:
    """Return the last title, if any, and the first line of values with its number."""
    title, empty_cell = "", None
    for number, line in lines:
        line = line.strip()
        if line == '""':  # A blank row if a title follows, and otherwise a missing value.
            empty_cell = empty_cell or (number, line)
            continue
        try:
            if not _parse_row(line):
                continue
        except ValueError:
            if _STARTS_WITH_A_WORD.match(line) and not _MISSING.match(line):
                title, empty_cell = line, None
                continue
        return title, empty_cell or (number, line)
    raise ValueError("no line holds numbers alone")


def _parse_column_or_row(
    lines: Iterable[tuple[int, str]], length: int | None
) -> NDArray[np.float64]:
    values = array.array("d")
    rows = 0
    wide_row = ""
    for number, line in lines:
        try:
            row = _parse_row(line)
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
        values.extend(row)
        rows += bool(row)
        if len(row) > 1 and not wide_row:
            line = line.strip()
            wide_row = f"line {number}: {line[:60]!r} has {len(row)} columns"
            if length != 2 and re.fullmatch(r"[-+]?\d+,\d+", line):
                raise ValueError(f"{wide_row} or a decimal comma; use one column, with points")
        if wide_row and rows > 1:
            hint = "; if these are decimal commas, use points" if "," in wide_row else ""
            raise ValueError(f"{wide_row}, but a vector is one column or one row{hint}")
    return np.frombuffer(values)


def _parse_row(line: str) -> list[float]:
    """Return the numbers on a line: none if it is blank or a comment."""
    try:
        return [float(line)]  # Nearly every line of a long file.
    except ValueError:
        line = line.strip()
    if _MISSING.match(line):
        raise ValueError(f"a value is missing: {line[:60]!r}")
    if line.startswith(("#", "%")):
        return []
    # Spreadsheets pad rows with empty cells, to the width of the widest.
    line = line.partition(" #")[0].rstrip(",; \t")
    return [_parse_cell(cell) for cell in _split(line)]


def _split(line: str) -> list[str]:
    # A bare comma separates only if nothing else does, so that a decimal comma stays in its cell.
    for separator in (";", "\t", ", "):
        if separator in line:
            return line.split(separator)
    if "," not in line or " " in line:
        return line.split()
    try:
        return next(csv.reader([line], strict=True))
    except csv.Error as error:
        raise ValueError(f"not valid CSV: {error}") from None


def _parse_cell(cell: str) -> float:
    cell = cell.strip(' "')
    if not cell:
        raise ValueError("a value is missing")
    if "," in cell:
        raise ValueError(f"{cell[:60]!r} has a comma; use decimal points, and no digit grouping")
    try:
        return float(cell.lower().replace("d", "e").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        raise ValueError(f"{cell[:60]!r} is not a number") from None

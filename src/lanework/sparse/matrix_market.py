"""A strict reader of Matrix Market files.

A damaged file is an error that names its line, never some other matrix. The entries are parsed a
piece at a time, straight into arrays of their final size, so reading takes little more memory than
the result. NumPy's parser defines what is valid; plain pieces of a large file take a short cut.
"""

import functools
import gzip
import itertools
import os
import re
import stat
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array

from lanework.sparse.text.opening import FilePath, naming, quote, unpacked
from lanework.sparse.text.pieces import in_parallel, lines_of, pieces_of

__all__ = ["read_matrix_market"]

# With fewer entries, NumPy is done before the short cut has been loaded.
_LARGE = 200_000
_GZIP_MAGIC = b"\x1f\x8b"
# DEFLATE spends at least two bits on a match, and a match is at most 258 bytes.
_GZIP_BEST_RATIO = 1032

_FORMATS = ("coordinate", "array")
_SYMMETRIES = ("general", "symmetric", "skew-symmetric", "hermitian")
_FIELDS: dict[str, type[np.generic]] = {
    "real": np.float64,
    "double": np.float64,
    "complex": np.complex128,
    "integer": np.int64,
    "unsigned-integer": np.uint64,
    "pattern": np.float64,
}
_MEANINGLESS = (
    {"array", "pattern"},
    {"pattern", "skew-symmetric"},
    {"unsigned-integer", "skew-symmetric"},
)


def read_matrix_market(path: str | os.PathLike[str]) -> "coo_array[Any] | NDArray[Any]":
    r"""Read a Matrix Market file, plain or compressed with gzip.

    Parameters
    ----------
    path : str or path-like
        The file. Compression is recognised by content, not by name.

    Returns
    -------
    scipy.sparse.coo_array or numpy.ndarray
        Sparse for the ``coordinate`` format and two-dimensional for ``array``, with both triangles
        of a symmetric, skew-symmetric or Hermitian matrix filled in. Values are float64,
        complex128, int64 or uint64; those of a ``pattern`` are 1.0. Repeated entries are kept, so
        they add up, as everywhere in SciPy.

    Raises
    ------
    ValueError
        If the file is cut short or malformed, or contradicts its header. The message names the
        line or the cause.

    Warns
    -----
    UserWarning
        If the file ends in a number with no newline after it, and nothing shows whether that
        number is whole. Where the other values all have one width, a shorter one is an error.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "A.mtx")
    ...     _ = path.write_text(
    ...         "%%MatrixMarket matrix coordinate real symmetric\n2 2 2\n1 1 1.5D+02\n2 1 -1\n"
    ...     )
    ...     read_matrix_market(path).toarray()
    array([[150.,  -1.],
           [ -1.,   0.]])
    """
    with Path(path).open("rb") as file:
        compressed = file.peek(2).startswith(_GZIP_MAGIC)
        stream: Any = gzip.GzipFile(fileobj=file) if compressed else file
        with naming(path):
            header, body = _split_header(pieces_of(stream))
            _require_room(header, os.fstat(file.fileno()), compressed)
            read = _read_coordinate if header.format == "coordinate" else _read_array
            return read(_read_pieces(body, header), header)


def declared_symmetry(path: FilePath) -> str:
    """Return the last word of a file's banner, such as "general"."""
    with naming(path), unpacked(path) as stream:
        return _split_header(pieces_of(stream))[0].symmetry


@dataclass(frozen=True)
class _Header:
    """What the banner and the size line say, and how many lines they and the comments take."""

    format: str
    field: str
    symmetry: str
    shape: tuple[int, int]
    entries: int
    lines: int

    @property
    def columns(self) -> list[tuple[str, type[np.generic]]]:
        """The name and type of each number on an entry's line."""
        columns: list[tuple[str, type[np.generic]]] = []
        if self.format == "coordinate":
            columns += [("row", np.int64), ("column", np.int64)]
        if self.field == "complex":
            columns += [("real", np.float64), ("imaginary", np.float64)]
        elif self.field != "pattern":
            columns += [("value", _FIELDS[self.field])]
        return columns


@dataclass(frozen=True)
class _Piece:
    """Consecutive lines of the file, and their entries, which start at number `offset`."""

    text: bytes
    first_line: int
    entries: NDArray[np.void]
    offset: int

    @property
    def span(self) -> slice:
        return slice(self.offset, self.offset + len(self.entries))

    def refuse(self, wrong: NDArray[np.bool_], cause: str) -> None:
        """Raise, naming the line of the first entry that is marked as wrong, if there is one."""
        if wrong.any():
            lines = lines_of(self.text)
            index = [index for index, line in enumerate(lines) if _words(line)][wrong.argmax()]
            raise ValueError(f"line {self.first_line + index}: {quote(lines[index])} {cause}")


def _words(line: str) -> list[str]:
    return line.partition("%")[0].split()


def _split_header(pieces: Iterator[bytes]) -> tuple[_Header, Iterator[bytes]]:
    """Return the header, and the pieces that follow it."""
    unread: Iterator[bytes] = iter(())

    def lines() -> Iterator[str]:
        nonlocal unread
        for piece in pieces:
            unread = iter(piece.splitlines(keepends=True))
            yield from (line.decode("utf-8-sig", "replace") for line in unread)

    header = _read_header(enumerate(lines(), start=1))
    return header, filter(None, itertools.chain([b"".join(unread)], pieces))


def _read_header(lines: Iterator[tuple[int, str]]) -> _Header:
    number, banner = next(((number, line) for number, line in lines if line.strip()), (0, ""))
    if not banner:
        raise ValueError("the file is empty")
    format, field, symmetry = _parse_banner(banner, number)

    number, line = next(((number, line) for number, line in lines if _words(line)), (0, ""))
    if not line:
        raise ValueError("the file ends before the line that gives the matrix's size")
    names = ["rows", "columns", "entries"] if format == "coordinate" else ["rows", "columns"]
    words = _words(line)
    # 18 digits always fit in an int64.
    if len(words) != len(names) or not all(re.fullmatch(r"\+?[0-9]{1,18}", w) for w in words):
        raise ValueError(
            f"line {number}: expected the sizes ({', '.join(names)}) as whole numbers of up to "
            f"18 digits, found {quote(line)}"
        )
    rows, columns = int(words[0]), int(words[1])
    if symmetry != "general" and rows != columns:
        raise ValueError(f"line {number}: a {symmetry} matrix is square, not {rows} x {columns}")

    if format == "coordinate":
        entries = int(words[2])
    elif symmetry == "general":
        entries = rows * columns
    else:
        entries = rows * (rows - 1) // 2 + (0 if symmetry == "skew-symmetric" else rows)
    return _Header(format, field, symmetry, (rows, columns), entries, number)


def _parse_banner(banner: str, number: int) -> tuple[str, str, str]:
    if "\0" in banner:
        raise ValueError(
            "the file is binary or UTF-16; Matrix Market is ASCII or UTF-8 text, so unpack a "
            ".tar.gz or .bz2 first, and export a .mat"
        )
    words = banner.lower().split()
    if len(words) != 5 or words[0] not in ("%%matrixmarket", "%matrixmarket"):
        raise ValueError(
            f"line {number}: expected a banner such as '%%MatrixMarket matrix coordinate real "
            f"general', found {quote(banner)}"
        )
    for word, known in zip(words[1:], (["matrix"], _FORMATS, _FIELDS, _SYMMETRIES), strict=True):
        if word not in known:
            raise ValueError(f"line {number}: {quote(word)} should be {' or '.join(known)}")
    for pair in _MEANINGLESS:
        if pair <= set(words):
            raise ValueError(f"line {number}: a matrix cannot be {' and '.join(sorted(pair))}")
    return words[2], words[3], words[4]


def _require_room(header: _Header, status: os.stat_result, compressed: bool) -> None:
    """Refuse a count of entries that the file is too small to hold, before allocating for it."""
    if not stat.S_ISREG(status.st_mode):
        return
    characters = status.st_size * (_GZIP_BEST_RATIO if compressed else 1)
    # A number takes at least a digit and a separator.
    if 2 * len(header.columns) * header.entries > characters:
        raise ValueError(
            f"line {header.lines} claims {header.entries:,} entries, which cannot fit in a file "
            f"of {status.st_size:,} bytes: the file is cut short or its header is wrong"
        )


def _parse_plain(header: _Header, text: bytes) -> tuple[bytes, tuple[NDArray[Any], int] | None]:
    from lanework.sparse.text.decimals import parse_plain

    reals = sum(dtype is np.float64 for _, dtype in header.columns)
    return text, parse_plain(text, len(header.columns) - reals, reals)


def _parse_or_explain(text: bytes, first_line: int, header: _Header) -> tuple[NDArray[Any], int]:
    """Return the entries, and the count of lines."""
    lines = lines_of(text)
    try:
        return _parse(lines, header.columns), len(lines)
    except ValueError:
        index = _first_bad_line(lines, header)
        cause = _diagnose(lines[index], header)
        if index == len(lines) - 1 and not text.endswith((b"\n", b"\r")):
            cause += "; the file seems to be cut short"
        raise ValueError(f"line {first_line + index}: {cause}") from None


def _read_pieces(texts: Iterator[bytes], header: _Header) -> Iterator[_Piece]:
    """Parse what follows the header, and require exactly as many entries as it claims."""
    first_line, count, earlier = header.lines + 1, 0, b""
    if header.entries >= _LARGE and header.field != "unsigned-integer":
        attempts = in_parallel(functools.partial(_parse_plain, header), texts)
    else:
        attempts = ((text, None) for text in texts)
    for text, plain in attempts:
        if plain:
            entries, lines = plain[0].view(header.columns)[:, 0], plain[1]
        else:
            entries, lines = _parse_or_explain(text, first_line, header)
        piece = _Piece(text, first_line, entries, count)
        count += len(entries)
        if count > header.entries:
            surplus = np.arange(piece.offset, count) >= header.entries
            piece.refuse(surplus, f"is beyond the {header.entries:,} entries the header claims")
        if count == header.entries and not text[-1:].isspace() and "%" not in lines_of(text)[-1]:
            _check_unterminated(lines_of(earlier + text), first_line + lines - 1)
        yield piece
        first_line, earlier = first_line + lines, text
    if count < header.entries:
        raise ValueError(
            f"the file is cut short: it ends at line {first_line - 1}, after {count:,} of the "
            f"{header.entries:,} entries that its header claims"
        )


def _parse(lines: list[str], columns: list[tuple[str, type[np.generic]]]) -> NDArray[np.void]:
    """Parse some lines into one record for each entry."""
    characters = "\n".join(lines)
    if "D" in characters or "d" in characters:
        lines = characters.replace("D", "e").replace("d", "e").split("\n")  # Fortran's exponents
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # A piece may hold comments alone.
        # Unless this warning is an error, NumPy before 2.3 reads the integer "1.5" as 1.
        warnings.simplefilter("error", DeprecationWarning)
        return np.loadtxt(lines, dtype=np.dtype(columns), comments="%", ndmin=1)


def _parses(lines: list[str], columns: list[tuple[str, type[np.generic]]]) -> bool:
    try:
        _parse(lines, columns)
    except ValueError:
        return False
    return True


def _first_bad_line(lines: list[str], header: _Header) -> int:
    """Bisect with the parser itself, so that there is no second definition of a valid line."""
    low, high = 0, len(lines)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if _parses(lines[low:middle], header.columns) else (low, middle)
    return low


def _diagnose(line: str, header: _Header) -> str:
    words, columns = _words(line), header.columns
    if len(words) == len(columns):
        for word, (name, dtype) in zip(words, columns, strict=True):
            if _parses([word], [(name, dtype)]):
                continue
            if "," in word:
                return f"{quote(word)} has a comma; use decimal points, and spaces between numbers"
            kind = "a number" if dtype is np.float64 else f"an integer that fits {dtype.__name__}"
            return f"{quote(word)} is not {kind}"
    return f"expected '{' '.join(name for name, _ in columns)}', found {quote(line)}"


def _check_unterminated(lines: list[str], number: int) -> None:
    """Judge a last line with no newline, which is also what a cut inside the last number leaves.

    The format has no end mark. But most programs print every value with as many characters after
    the point as any other, and in such a file a shorter value has been cut.
    """
    *others, last = (words[-1] for words in map(_words, lines) if words)
    widths = {len(word.partition(".")[2]) for word in others}
    # A few short values of one width, such as 4.0 and 2.5, could be chance.
    if len(widths) == 1 and min(widths) >= 4:
        if len(last.partition(".")[2]) < min(widths):
            raise ValueError(
                f"line {number}: the file seems to be cut short: {quote(last)} is shorter than "
                "the other values and has no newline after it (add one if the value is whole)"
            )
        return
    warnings.warn(
        f"line {number} of the Matrix Market file has no newline: if the file was cut short, its "
        f"last number, {last}, has lost digits",
        stacklevel=5,
    )


def _values(entries: NDArray[np.void], header: _Header) -> NDArray[Any]:
    if header.field == "pattern":
        return np.ones(len(entries))
    if header.field != "complex":
        return entries["value"]
    # Assigned by part, because `real + 1j * imaginary` turns an infinity into NaN.
    values = np.empty(len(entries), np.complex128)
    values.real, values.imag = entries["real"], entries["imaginary"]
    return values


def _mirrored(values: NDArray[Any], symmetry: str) -> NDArray[Any]:
    if symmetry == "skew-symmetric":
        return -values
    return values.conj() if symmetry == "hermitian" else values


def _check_diagonal(piece: _Piece, on_diagonal: NDArray[np.bool_], header: _Header) -> None:
    if header.symmetry == "skew-symmetric":
        wrong = on_diagonal & (_values(piece.entries, header) != 0)
        piece.refuse(wrong, "is on the diagonal, which is zero in a skew-symmetric matrix")
    elif header.symmetry == "hermitian" and header.field == "complex":
        wrong = on_diagonal & (piece.entries["imaginary"] != 0)
        piece.refuse(wrong, "is on the diagonal, which is real in a Hermitian matrix")


def _read_coordinate(pieces: Iterator[_Piece], header: _Header) -> "coo_array[Any]":
    height, width = header.shape
    mirror = header.symmetry != "general"
    capacity = header.entries * (2 if mirror else 1)
    index_type: type[np.signedinteger[Any]] = (
        np.int32 if max(height, width, capacity) < 2**31 else np.int64
    )
    rows, columns = np.empty(capacity, index_type), np.empty(capacity, index_type)
    values: NDArray[Any] = np.empty(capacity, _FIELDS[header.field])

    end = header.entries  # Mirror images go after the stored entries.
    stored_side = 0  # 1 for the lower triangle and -1 for the upper, once an entry shows which
    for piece in pieces:
        row, column = piece.entries["row"] - 1, piece.entries["column"] - 1
        value = _values(piece.entries, header)
        piece.refuse(
            (row < 0) | (row >= height) | (column < 0) | (column >= width),
            f"is outside the {height} x {width} matrix (rows and columns count from 1)",
        )
        rows[piece.span], columns[piece.span], values[piece.span] = row, column, value
        if not mirror:
            continue

        side = np.sign(row - column)
        _check_diagonal(piece, side == 0, header)
        off_diagonal = np.flatnonzero(side)
        if off_diagonal.size:
            stored_side = stored_side or side[off_diagonal[0]]
            piece.refuse(
                side == -stored_side,
                f"is across the diagonal from earlier entries: a {header.symmetry} file stores "
                "one triangle; if this one stores both triangles, its banner should say 'general'",
            )
            images = slice(end, end + off_diagonal.size)
            rows[images], columns[images] = column[off_diagonal], row[off_diagonal]
            values[images] = _mirrored(value[off_diagonal], header.symmetry)
            end = images.stop
    return coo_array((values[:end], (rows[:end], columns[:end])), shape=header.shape)


def _read_array(pieces: Iterator[_Piece], header: _Header) -> NDArray[Any]:
    dtype = _FIELDS[header.field]
    if header.symmetry == "general":
        by_columns = np.empty(header.entries, dtype)
        for piece in pieces:
            by_columns[piece.span] = _values(piece.entries, header)
        return by_columns.reshape(header.shape, order="F")

    # The file holds the lower triangle by columns, without the diagonal if that must be zero.
    matrix = np.zeros(header.shape, dtype)
    top_rows = np.arange(len(matrix)) + (header.symmetry == "skew-symmetric")
    heights = len(matrix) - top_rows
    column_starts = np.cumsum(heights) - heights
    for piece in pieces:
        position = np.arange(piece.span.start, piece.span.stop)
        column = np.searchsorted(column_starts, position, side="right") - 1
        row = top_rows[column] + position - column_starts[column]
        _check_diagonal(piece, row == column, header)
        value = _values(piece.entries, header)
        matrix[column, row] = _mirrored(value, header.symmetry)
        matrix[row, column] = value
    return matrix

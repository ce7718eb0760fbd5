"""Vectors and tables of numbers, as people and spreadsheets write them."""

import array
import csv
import itertools
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from lanework.sparse.text.opening import FilePath, naming, quote, unpacked

type _Lines = Iterable[tuple[int, str]]

# Spreadsheets and data frames write these for a missing value. They resemble titles and comments.
_MISSING = re.compile(r'""$|"?(#?N/?A|<NA>|null|none|missing|#[A-Z/0]+[!?])"?($|[,;\t])', re.I)
_STARTS_WITH_A_WORD = re.compile(r"[\W_]*[^\W\d_]")
# One number with a decimal comma or with grouped digits, or else two numbers.
_ONE_NUMBER_OR_TWO = re.compile(r"\s*[-+]?(\d+,\d+([eE][-+]?\d+)?|\d{1,3},\d{3}\.\d+)\s*")
_NAMES_THE_ROWS = re.compile(r'[#%]?\s*("?(|id|index|node|node[ _]?id)"?[,;\t]|(id|node) )', re.I)


def read_text_vector(path: FilePath, length: int | None) -> NDArray[Any]:
    """Read one column or one row."""
    with naming(path), _open(path) as file:
        title, lines = _skip_titles(enumerate(file, start=1))
        values = _parse_column_or_row(lines, length)
    if length is None:
        _warn_of_number_in(title, path)
    return values


def read_text_table(path: FilePath, rows: int | None) -> NDArray[Any]:
    """Read rows of one length, without a first column that only numbers them."""
    with naming(path), _open(path) as file:
        title, lines = _skip_titles(enumerate(file, start=1))
        number, line = first = next(lines)
        table = _parse_plain_rows(path, number, line)
        if table is None:
            table = _parse_rows(itertools.chain([first], lines))
        if table.shape[1] == 2 and "," not in title and (rows, len(table)) != (2, 1):
            _require_two_numbers(path, number, line)
    if rows is None:
        _warn_of_number_in(title, path)
    if table.shape[1] > 1 and _NAMES_THE_ROWS.match(title):
        if not np.array_equal(table[:, 0] - table[0, 0], np.arange(len(table))):
            raise ValueError(
                f"{path}: the header {quote(title)} makes the first column a row's number, but "
                "these do not count up by one; sort the rows, or remove that column"
            )
        return table[:, 1:]
    return table


def _open(path: FilePath) -> IO[str]:
    # Titles come in any encoding. A bad byte anywhere else fails as a number.
    return unpacked(path, "rt", encoding="utf-8-sig", errors="replace")


def _warn_of_number_in(title: str, path: FilePath) -> None:
    if re.search(r"\b\d", title):
        warnings.warn(
            f"{path}: {quote(title)} was skipped as a title, although it holds a number",
            stacklevel=4,
        )


def _skip_titles(lines: Iterator[tuple[int, str]]) -> tuple[str, Iterator[tuple[int, str]]]:
    """Return the last title, if any, and the numbered lines from the first values on."""
    title, empty_cell = "", None
    for number, line in lines:
        line = line.rstrip()
        if line.strip() == '""':  # A blank row if a title follows, and otherwise a missing value.
            empty_cell = empty_cell or (number, line)
            continue
        try:
            if not _parse_row(line):
                continue
        except ValueError:
            if _STARTS_WITH_A_WORD.match(line) and not _MISSING.match(line.strip()):
                title, empty_cell = line, None
                continue
        return title, itertools.chain([empty_cell or (number, line)], lines)
    raise ValueError("no line holds numbers alone")


class _Numbers:
    """A growing vector, which takes room for imaginary parts only once there is one."""

    def __init__(self) -> None:
        self._real, self._imaginary = array.array("d"), array.array("d")

    def extend(self, row: list[Any]) -> None:
        try:
            self._real.fromlist(row)
        except TypeError:
            self._pad()
            self._real.fromlist([value.real for value in row])
            self._imaginary.fromlist([value.imag for value in row])

    def _pad(self) -> None:
        self._imaginary.frombytes(bytes(8 * (len(self._real) - len(self._imaginary))))

    def finish(self) -> NDArray[Any]:
        if not self._imaginary:
            return np.frombuffer(self._real)
        self._pad()
        return np.column_stack([self._real, self._imaginary]).view(np.complex128)[:, 0]


def _filled_rows(lines: _Lines) -> Iterator[tuple[int, str, list[complex]]]:
    for number, line in lines:
        try:
            if row := _parse_row(line):
                yield number, line, row
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None


def _parse_column_or_row(lines: _Lines, length: int | None) -> NDArray[Any]:
    values, wide_row = _Numbers(), ""
    for earlier_rows, (number, line, row) in enumerate(_filled_rows(lines)):
        values.extend(row)
        if len(row) > 1 and not wide_row:
            wide_row = f"line {number}: {quote(line)} has {len(row)} columns"
            if length != 2 and re.fullmatch(r"[-+]?\d+,\d+", line.strip()):
                raise ValueError(f"{wide_row} or a decimal comma; use one column, with points")
        if wide_row and earlier_rows:
            hint = "; if these are decimal commas, use points" if "," in wide_row else ""
            raise ValueError(f"{wide_row}, but a vector is one column or one row{hint}")
    return values.finish()


def _parse_plain_rows(path: FilePath, number: int, line: str) -> NDArray[Any] | None:
    """Read from a line on with NumPy, which is quick, or return None if there is more to it."""
    separator = next((each for each in ";\t," if each in line), None)
    with _open(path) as file:
        try:
            return np.loadtxt(
                file, delimiter=separator, comments=None, skiprows=number - 1, ndmin=2
            )
        except ValueError:
            return None


def _parse_rows(lines: _Lines) -> NDArray[Any]:
    values, width, first = _Numbers(), 0, 0
    for number, line, row in _filled_rows(lines):
        width, first = width or len(row), first or number
        if len(row) != width:
            hint = "; if there are decimal commas, use points" if "," in line or width > 1 else ""
            raise ValueError(
                f"line {number}: {quote(line)} has {len(row)} columns, and line {first} has "
                f"{width}{hint}"
            )
        values.extend(row)
    return values.finish().reshape(-1, width)


def _require_two_numbers(path: FilePath, number: int, line: str) -> None:
    """Refuse two columns under no header, if each row could as well be one number."""
    with _open(path) as file:
        rest = itertools.islice(file, number - 1, None)
        if all(_ONE_NUMBER_OR_TWO.fullmatch(each) for each in rest if _parse_row(each)):
            raise ValueError(
                f"line {number}: {quote(line)} has 2 columns or a decimal comma; use decimal "
                "points, or add a header that names both columns"
            )


def _parse_row(line: str) -> list[complex]:
    """Return the numbers on a line: none if it is blank or a comment."""
    try:
        return [float(line)]  # Nearly every line of a long file.
    except ValueError:
        line = line.strip()
    if _MISSING.match(line):
        raise ValueError(f"a value is missing: {quote(line)}")
    if line.startswith(("#", "%")):
        return []
    # Spreadsheets pad rows with empty cells, to the width of the widest.
    line = line.partition(" #")[0].rstrip(",; \t")
    return [parse_cell(cell) for cell in _split(line)]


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


def parse_cell(cell: str) -> complex:
    """Return a real or complex number, or say what is wrong with it."""
    cell = cell.strip(' "')
    if not cell:
        raise ValueError("a value is missing")
    if "," in cell:
        raise ValueError(f"{quote(cell)} has a comma; use decimal points, and no digit grouping")
    spelled = cell.lower().replace("d", "e").replace("\N{MINUS SIGN}", "-")
    try:
        # A digit comes before the unit, so that a header such as "i" or "j" is no number.
        if re.search(r"(\d\.?|inf|nan)[ij]\)?$", spelled):
            return complex(re.sub(r"i(?=\)?$)", "j", spelled))
        return float(spelled)
    except ValueError:
        raise ValueError(f"{quote(cell)} is not a number") from None

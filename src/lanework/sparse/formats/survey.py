"""One pass over a CSR matrix that checks it, and finds out which format suits it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanework.lang import atomic
from lanework.lang.function import func
from lanework.lang.intrinsics import index
from lanework.lang.types import Array, Scalar
from lanework.runtime import transfer
from lanework.runtime.kernel import kernel
from lanework.sparse.formats import LONGEST_SHORT_ROW, SEGMENT
from lanework.sparse.formats.compressed import CompressedRows, UnsortedError
from lanework.sparse.formats.small_set import SLOTS, find_or_add

# The census has a row of counters, then for each diagonal its key, and the bits that were seen set
# and seen clear in its values.
_COUNTERS, _KEYS, _SET, _CLEAR = range(4)
_BAD_ROW, _BAD_COLUMN, _UNSORTED, _SCATTERED, _LONG_ROWS, _SEGMENTS, _ENTRIES = range(COUNTERS := 7)
# So many rows go first, to fill the census. The rest then seldom have to write to it.
_SAMPLE = 256


@dataclass(frozen=True)
class Survey:
    """What a matrix holds. `offsets` is None if its entries are not on a few diagonals.

    For each diagonal, `words` has the bits of its value, where `constant` says that it has but one.
    """

    entries: int
    long_rows: int
    segments: int
    offsets: NDArray[np.int64] | None
    constant: NDArray[np.bool_]
    words: NDArray[Any]


@func
def check_column(source: CompressedRows, column: int, previous: int, counters: Array) -> None:
    """Note a column that is out of range, or that does not follow the one before it."""
    if column < 0 or column >= source.width:
        counters[_BAD_COLUMN] = 1
    elif column <= previous:
        counters[_UNSORTED] = 1


@func
def _note_entry(census: Array, key: int, word: Scalar) -> bool:
    slot = find_or_add(census[_KEYS], np.uint64(key))
    if slot >= 0:
        seen_set, seen_clear = census[_SET, slot], census[_CLEAR, slot]
        varies, known = seen_set & seen_clear != 0, word == seen_set and ~word == seen_clear
        if not (varies or known):
            atomic.or_(census[_SET], slot, word)
            atomic.or_(census[_CLEAR], slot, ~word)
    return bool(slot >= 0)


@kernel(checked=False)
def _survey(source: CompressedRows, step: int, census: Array) -> None:
    row, rows, counters = index() * step, len(source.row_starts) - 1, census[_COUNTERS]
    start, stop = int(source.row_starts[row]), int(source.row_starts[row + 1])
    if not 0 <= start <= stop <= len(source.columns) or (row == 0 and start != 0):
        counters[_BAD_ROW] = 1
        return
    if row == rows - 1:
        counters[_ENTRIES] = stop
    if stop - start > LONGEST_SHORT_ROW:
        counters[_SCATTERED] = 1
        if step == 1:
            atomic.add(counters, _LONG_ROWS, 1)
            atomic.add(counters, _SEGMENTS, -(-(stop - start) // SEGMENT))
        return
    previous, banded = -1, counters[_SCATTERED] == 0
    for entry in range(start, stop):
        column = int(source.columns[entry])
        check_column(source, column, previous, counters)
        previous = column
        if banded and not _note_entry(census, column - row + rows, np.uint64(source.words[entry])):
            counters[_SCATTERED], banded = 1, False


def survey(source: CompressedRows) -> Survey:
    """Check a matrix, but for the columns of its long rows, and describe it."""
    rows = len(source.row_starts) - 1
    census = transfer.zeros(source.columns.device, (4, SLOTS), np.uint64)
    if rows >= 2 * _SAMPLE:
        _survey.over(_SAMPLE)(source, rows // _SAMPLE, census)
    _survey.over(rows)(source, 1, census)
    counters, keys, seen_set, seen_clear = transfer.read(census)
    raise_problem(source, counters)
    slots = keys.argsort()[SLOTS - np.count_nonzero(keys) :]
    return Survey(
        entries=int(counters[_ENTRIES]),
        long_rows=int(counters[_LONG_ROWS]),
        segments=int(counters[_SEGMENTS]),
        offsets=None if counters[_SCATTERED] else keys[slots].astype(np.int64) - rows,
        constant=(seen_set & seen_clear)[slots] == 0,
        words=seen_set[slots].astype(source.words.dtype),
    )


def raise_problem(source: CompressedRows, counters: NDArray[np.uint64]) -> None:
    """Raise what `check_column` or the survey noted."""
    if counters[_BAD_ROW]:
        raise ValueError(
            "the matrix's indptr must begin at 0, never decrease, and end within its "
            f"{len(source.columns)} indices"
        )
    if counters[_BAD_COLUMN]:
        columns = transfer.read(source.columns)
        entry = np.argmax((columns < 0) | (columns >= source.width))
        row = np.searchsorted(transfer.read(source.row_starts), entry, "right") - 1
        raise ValueError(
            f"row {row} has the column index {columns[entry]}, out of range for a matrix of "
            f"{source.width} columns"
        )
    if counters[_UNSORTED]:
        raise UnsortedError

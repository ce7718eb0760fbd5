"""One pass over a CSR matrix that checks it, and finds out which format suits it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lanework.lang import atomic
from lanework.lang.function import func
from lanework.lang.intrinsics import index
from lanework.lang.types import WARP, Array, Scalar
from lanework.runtime import transfer
from lanework.runtime.arguments import map_arrays
from lanework.runtime.kernel import kernel
from lanework.runtime.registry import device
from lanework.runtime.settings import use
from lanework.sparse.formats import LONGEST_SHORT_ROW, MOST_DIAGONALS, PART, SEGMENT
from lanework.sparse.formats.small_set import SLOTS, find_or_add
from lanework.sparse.formats.values import Words

# The census has a row of counters, then for each diagonal its key, and the bits that were seen set
# and seen clear in its values.
_COUNTERS, _KEYS, _SET, _CLEAR = range(4)
_BAD_ROW, _BAD_COLUMN, _UNSORTED, _SCATTERED, _LONG_ROWS, _SEGMENTS, _ENTRIES, _GAP = range(8)
COUNTERS = 8
# So many rows go first, to fill the census. The rest then seldom have to write to it.
_SAMPLE, _SAMPLED_FROM = 256, 4096


@dataclass(frozen=True)
class Survey:
    """What a matrix holds.

    If its entries are on a few diagonals, `diagonals` maps their offsets, in ascending order, to
    the bits of the one value that each has, or to None where it has several. The main diagonal
    counts a gap as a value, so that one number can stand for all of it.
    """

    entries: int
    long_rows: int
    segments: int
    diagonals: dict[int, int | None] | None


@func
def check_column(source: Words, column: int, previous: int, counters: Array) -> None:
    """Note a column that is out of range, or that does not follow the one before it."""
    if column < 0 or column >= source.width:
        counters[_BAD_COLUMN] = 1
    elif column <= previous:
        counters[_UNSORTED] = 1


@func
def _note_entry(census: Array, key: int, word: Scalar) -> bool:
    slot = find_or_add(census[_KEYS], np.uint64(key), MOST_DIAGONALS)
    if slot >= 0:
        seen_set, seen_clear = atomic.load(census[_SET], slot), atomic.load(census[_CLEAR], slot)
        varies, known = seen_set & seen_clear != 0, word == seen_set and ~word == seen_clear
        if not (varies or known):
            atomic.or_(census[_SET], slot, word)
            atomic.or_(census[_CLEAR], slot, ~word)
    return bool(slot >= 0)


@kernel(checked=False)
def _survey(source: Words, step: int, parts: int, census: Array) -> None:
    warp, part, lane = index()
    row, rows = (warp * WARP + lane) * step, len(source.row_starts) - 1
    counters = census[_COUNTERS]
    if row >= rows:
        return
    start, stop = int(source.row_starts[row]), int(source.row_starts[row + 1])
    if not 0 <= start <= stop <= len(source.columns) or (row == 0 and start != 0):
        counters[_BAD_ROW] = 1
        return
    if start == stop:
        counters[_GAP] = 1
    if row == rows - 1:
        counters[_ENTRIES] = stop
    if stop - start > LONGEST_SHORT_ROW:
        atomic.store(counters, _SCATTERED, 1)
        if step == 1 and part == 0:
            atomic.add(counters, _LONG_ROWS, 1)
            atomic.add(counters, _SEGMENTS, -(-(stop - start) // SEGMENT))
        return
    first, banded = min(start + part * PART, stop), atomic.load(counters, _SCATTERED) == 0
    previous = int(source.columns[first - 1]) if first > start else -1
    for entry in range(first, stop if part == parts - 1 else min(first + PART, stop)):
        column = int(source.columns[entry])
        check_column(source, column, previous, counters)
        if previous < row < column or (entry == stop - 1 and column < row):
            counters[_GAP] = 1
        previous = column
        if banded and not _note_entry(
            census, column - row + rows, np.uint64(source.words[entry].real)
        ):
            atomic.store(counters, _SCATTERED, 1)
            banded = False


def survey(source: Words) -> Survey:
    """Check a matrix, but for the columns of its long rows, and describe it."""
    rows = len(source.row_starts) - 1
    if not source.words.device.limits.wide_atomics:
        host = device("cpu")
        source = map_arrays(lambda buffer: transfer.moved(buffer, host), source)
        with use(host):
            return survey(source)
    census = transfer.zeros(source.columns.device, (4, SLOTS + 1), np.uint64)
    parts = min(len(source.columns) // max(rows, 1), LONGEST_SHORT_ROW) // PART + 1
    if rows >= _SAMPLED_FROM:
        _survey.over((_SAMPLE // WARP, parts, WARP))(source, rows // _SAMPLE, parts, census)
    _survey.over((-(-rows // WARP), parts, WARP))(source, 1, parts, census)
    found = transfer.read(census)
    counters, diagonals = found[_COUNTERS, :COUNTERS].tolist(), None
    raise_problem(source, counters)
    if not counters[_SCATTERED]:
        used = sorted(found[_KEYS:].take(found[_KEYS, :SLOTS].nonzero()[0], axis=1).T.tolist())
        diagonals = {key - rows: None if ones & zeros else ones for key, ones, zeros in used}
        if counters[_GAP] and 0 in diagonals:
            diagonals[0] = None
    return Survey(counters[_ENTRIES], counters[_LONG_ROWS], counters[_SEGMENTS], diagonals)


def raise_problem(source: Words, counters: NDArray[np.uint64] | list[int]) -> None:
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

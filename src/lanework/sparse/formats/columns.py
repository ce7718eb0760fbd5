"""Column indices in fewer bytes: in 16 bits, and one for each run of neighbouring columns.

16 bits do where the matrix is narrow, or neighbouring rows use few parts of x. The rows of a window
then share a table of `PAGES` pages, each of 1,024 consecutive columns, and an entry has its page's
place in the table and its own place in the page. That holds a mesh in nearly any order but a random
one, however far apart the pages are.

A mesh with 2 or 3 unknowns at each node has rows that consist of runs of so many columns.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lanework.lang import atomic
from lanework.lang.function import func
from lanework.lang.intrinsics import (
    barrier,
    block_index,
    block_threads,
    index,
    shared,
    thread_index,
)
from lanework.lang.types import Array, Scalar
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows
from lanework.sparse.formats.lengths import Lengths, scattering_threads, span
from lanework.sparse.formats.order import PIECE

WINDOW = 256
NARROW = 1 << 16
"""A matrix of up to so many columns needs no table."""

PAGE_BITS = 10
PAGES = NARROW >> PAGE_BITS
_IN_PAGE = (1 << PAGE_BITS) - 1
_FREE = -1
# The rows that do not fit such a form, and are kept apart, may hold one in so many of the entries.
_RARE = 32

MANY_CORES = 8
"""So many wait for memory. Fewer take longer to look up a page than to load two more bytes."""


class Columns(NamedTuple):
    """`stored` holds the columns themselves, or codes, to which each window's `pages` add."""

    stored: Array
    pages: Array

    @func
    def decode(self, code: Scalar, window: int) -> Scalar:
        """Return the column that a stored number stands for. 0 always stands for a valid one."""
        if self.pages is None:
            return code
        return self.pages[window, np.int32(code) >> PAGE_BITS] + np.int32(code)

    @func
    def encode(self, column: Scalar, window: int) -> Scalar:
        """Return what to store for a column."""
        if self.pages is None:
            return column
        place = column >> PAGE_BITS & PAGES - 1
        while self.pages[window, place] + (place << PAGE_BITS) != column & ~_IN_PAGE:
            place = place + 1 & PAGES - 1
        return place << PAGE_BITS | column & _IN_PAGE

    @func
    def overflows(self, window: int) -> bool:
        """Say whether a window needs more pages than its table holds."""
        return self.pages is not None and bool(self.pages[window, 0] == _FREE)


@func
def _enter(table: Array, page: Scalar) -> bool:
    for distance in range(PAGES):
        place = (page >> PAGE_BITS) + distance & PAGES - 1
        found = atomic.load(table, place)
        if found == _FREE:
            found = atomic.compare_exchange(table, place, _FREE, page)
        if (found == _FREE) | (found == page):
            return True
    return False


@kernel(checked=False)
def _find_pages(row_starts: Array, columns: Array, pages: Array, lost: Array) -> None:
    """Fill each window's table from its short rows, and count the entries that miss theirs."""
    table, first = shared(PAGES + 1, pages.dtype), block_index() * WINDOW
    for place in range(thread_index(), PAGES + 1, block_threads()):
        table[place] = _FREE
    barrier()
    for row in range(first + thread_index(), first + WINDOW, block_threads()):
        start, length = span(row_starts, row)
        previous = pages.dtype.type(_FREE)
        for entry in range(start, start + length if length <= PIECE else start):
            page = columns[entry] & ~_IN_PAGE
            if page != previous and (atomic.load(table, PAGES) == 0 or not _enter(table, page)):
                atomic.store(table, PAGES, 0)
                break
            previous = page
    barrier()
    for place in range(thread_index(), PAGES, block_threads()):
        offset = max(table[place], 0) - (place << PAGE_BITS)
        pages[block_index(), place] = offset if table[PAGES] else _FREE
    if thread_index() == 0 and not table[PAGES]:
        atomic.add(lost, 0, span(row_starts, first + WINDOW)[0] - int(row_starts[first]))


def wants_pages(source: CompressedRows) -> bool:
    """Say whether a large matrix gains by tables."""
    device = source.columns.device
    few_cores = device.tuning.serial_blocks and device.limits.units < MANY_CORES
    return source.width > NARROW and not few_cores


def find_pages(source: CompressedRows) -> tuple[Buffer | None, bool]:
    """Return each window's table if nearly all have one, and whether some have none."""
    device, windows = source.columns.device, -(-source.height // WINDOW)
    pages = Buffer.empty(device, (windows, PAGES), source.columns.dtype)
    counter = transfer.zeros(device, 1, source.row_starts.dtype)
    launch = _find_pages.blocks(windows, scattering_threads(pages))
    launch(source.row_starts, source.columns, pages, counter)
    lost = int(transfer.read(counter)[0])
    return (pages, lost > 0) if lost * _RARE <= source.entries else (None, False)


@kernel(checked=False)
def _check_runs(row_starts: Array, columns: Array, run: int, broken: Array, lost: Array) -> None:
    start, length = span(row_starts, index())
    whole = length % run == 0
    for entry in range(start, start + length if whole and length <= PIECE else start, run):
        # Renumbered columns need not ascend, so a run's two ends would not tell.
        first, second, last = columns[entry], columns[entry + 1], columns[entry + run - 1]
        whole &= (second - first == 1) & (last - first == run - 1)
    broken[index()] = not whole
    if not whole and length <= PIECE:
        atomic.add(lost, 0, length)


def find_runs(source: CompressedRows, lengths: Lengths) -> tuple[int, Buffer | None]:
    """Return the length of the runs that nearly all short rows have, and which rows do not."""
    device, sizes = source.columns.device, np.arange(PIECE + 1)
    entries = lengths.counts * sizes
    for run in (3, 2):
        if entries[sizes % run > 0].sum() * _RARE < entries.sum():
            broken = Buffer.empty(device, source.height, bool)
            counter = transfer.zeros(device, 1, source.row_starts.dtype)
            _check_runs.over(source.height)(source.row_starts, source.columns, run, broken, counter)
            lost = int(transfer.read(counter)[0])
            if lost * _RARE < entries.sum():
                return run, broken if lost else None
    return 1, None

"""The distribution of a matrix's row lengths, from which the general formats take their shapes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lanework.lang import atomic
from lanework.lang.function import func
from lanework.lang.intrinsics import barrier, block_index, block_threads, shared, thread_index
from lanework.lang.types import Array
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows, index_type
from lanework.sparse.formats.order import PIECE

GROUP = 1024 * PIECE
"""A row of more entries is a giant, whose pieces several warps join, in groups of so many."""

_LONG_ROWS, _LONG_PIECES, _GIANTS, _GROUPS, _LONGEST, _BINS = range(PIECE + 1, PIECE + 7)
_ROWS_PER_BLOCK = 4096


@dataclass(frozen=True)
class Lengths:
    """`counts[k]` rows have k entries, up to `PIECE`. The others are long, and some are giants."""

    counts: NDArray[np.int64]
    long_rows: int
    long_pieces: int
    giants: int
    groups: int
    longest: int

    @property
    def rows(self) -> int:
        """The number of rows."""
        return int(self.counts.sum()) + self.long_rows


@func
def span(row_starts: Array, row: int) -> tuple[int, int]:
    """Return a row's first entry and its length, which is 0 past the last row."""
    rows = len(row_starts) - 1
    start = int(row_starts[min(row, rows)])
    return start, int(row_starts[min(row + 1, rows)]) - start


@kernel(checked=False)
def _count(row_starts: Array, census: Array) -> None:
    own, first = shared(_BINS, census.dtype), block_index() * _ROWS_PER_BLOCK
    for k in range(thread_index(), _BINS, block_threads()):
        own[k] = 0
    barrier()
    stop = min(first + _ROWS_PER_BLOCK, len(row_starts) - 1)
    for row in range(first + thread_index(), stop, block_threads()):
        length = int(row_starts[row + 1] - row_starts[row])
        atomic.add(own, min(length, _LONG_ROWS), 1)
        if length > PIECE:
            atomic.add(own, _LONG_PIECES, -(-length // PIECE))
            atomic.max(own, _LONGEST, length)
        if length > GROUP:
            atomic.add(own, _GIANTS, 1)
            atomic.add(own, _GROUPS, -(-length // GROUP))
    barrier()
    for k in range(thread_index(), _BINS, block_threads()):
        if k == _LONGEST:
            atomic.max(census, k, own[k])
        elif own[k]:
            atomic.add(census, k, own[k])


def scattering_threads(buffer: Buffer) -> int:
    """Return the size of a block whose work is all branches and scattered accesses."""
    tuning = buffer.device.tuning
    return 1 if tuning.serial_blocks else tuning.streaming_threads


def row_lengths(source: CompressedRows) -> Lengths:
    """Count the rows of each length."""
    starts = source.row_starts
    census = transfer.zeros(starts.device, _BINS, index_type(max(source.height, source.entries)))
    _count.blocks(-(-source.height // _ROWS_PER_BLOCK), scattering_threads(starts))(starts, census)
    found = transfer.read(census).astype(np.int64)
    counts = found[:_LONG_ROWS]
    found[_LONGEST] = counts.nonzero()[0].max(initial=found[_LONGEST])
    return Lengths(counts, *found[_LONG_ROWS:].tolist())

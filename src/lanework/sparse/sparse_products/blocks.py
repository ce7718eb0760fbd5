"""Compressed rows whose entries are small dense blocks, and what their products share."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lanework.lang.function import func
from lanework.lang.intrinsics import unroll
from lanework.lang.types import Array, Const, Scalar
from lanework.primitives.scans import cumsum
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.device import Device
from lanework.runtime.kernel import Kernel
from lanework.sparse.compressed import CompressedRows, index_type


class BlockRows(NamedTuple):
    """As `CompressedRows`, with `tall` x `wide` values in row-major order for each entry."""

    row_starts: Array
    columns: Array
    values: Array
    width: int
    tall: Const[int] = 1
    wide: Const[int] = 1

    @property
    def height(self) -> int:
        """The number of rows of blocks."""
        return len(self.row_starts) - 1

    @property
    def pattern(self) -> CompressedRows:
        """The blocks' places. A kernel that takes only these serves every shape and type."""
        return CompressedRows(self.row_starts, self.columns, None, self.width)

    @func
    def place(self, entry: int, p: int, q: int) -> int:
        """Return where a block's element is in `values`."""
        return (int(entry) * self.tall + p) * self.wide + q

    @func
    def at(self, entry: int, p: int, q: int) -> Scalar:
        """Return a block's element."""
        return self.values[self.place(entry, p, q)]

    @func
    def block(self, entry: int) -> tuple[tuple[Scalar, ...], ...]:
        """Return a block's rows."""
        return tuple(
            tuple(self.at(entry, p, q) for q in unroll(self.wide)) for p in unroll(self.tall)
        )


@func
def span(matrix: Any, row: int) -> tuple[int, int]:
    """Return where a row's entries start and stop."""
    return int(matrix.row_starts[row]), int(matrix.row_starts[row + 1])


@func
def add_product(totals: Any, factor: Any, B: BlockRows, right: int, q: int) -> Any:
    """Add a column of the product of two blocks to a tuple, term by term."""
    for m in unroll(B.tall):
        value = B.at(right, m, q)
        totals = tuple(totals[p] + factor[p][m] * value for p in unroll(len(totals)))
    return totals


def by_rows[**P](walker: Kernel[P], rows: int, device: Device) -> Callable[P, None]:
    """Return the launcher of a kernel whose threads each follow a row's branches and indices."""
    if device.tuning.serial_blocks:
        return walker.blocks(rows, 1, device=device)
    return walker.over(rows, device=device)


class FillError(Exception):
    """A product would have more entries than its caller allows."""


def allocate_rows(
    lengths: Buffer, width: int, dtype: np.dtype[Any], tall: int, wide: int, most: float = math.inf
) -> BlockRows:
    """Return a matrix with undefined entries, given 0 and then each row's length, as int64."""
    device = lengths.device
    starts = cumsum(lengths, device=device)
    entries = int(transfer.read(starts[-1:])[0])
    if entries > most:
        raise FillError
    values = Buffer.empty(device, entries * tall * wide, dtype)
    columns = Buffer.empty(device, entries, index_type(width))
    row_starts = transfer.converted(starts, index_type(entries))
    return BlockRows(row_starts, columns, values, width, tall, wide)

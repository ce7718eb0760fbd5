"""Entries in any order, some in one place, made into compressed rows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lanework.lang import atomic
from lanework.lang.function import func
from lanework.lang.intrinsics import index
from lanework.lang.types import Array, Scalar
from lanework.primitives.compaction import selected
from lanework.primitives.radix.schedule import sort_pairs
from lanework.primitives.summation import Summation, Sweep
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import (
    CompressedRows,
    gathered,
    index_type,
    row_numbers,
    starts_of_rows,
)

_ROWS_OF_A_CORE = 256


class Assembly(NamedTuple):
    """How a source's values become those of its compressed rows.

    `order` sorts them. If some share a place, `firsts` says where each run of those begins.
    """

    order: Array
    firsts: Array

    def apply(self, values: Buffer) -> Buffer:
        """Return the values in the order of the rows. Duplicates add up in the source's order."""
        if self.firsts is None:
            return gathered(values, self.order)
        sums = Buffer.empty(values.device, len(self.firsts), values.dtype)
        _add_runs.over(len(sums))(self, values, sums)
        return sums


@kernel(checked=False)
def _add_runs(assembly: Assembly, values: Array, sums: Array) -> None:
    i, (order, firsts) = index(), assembly
    first, stop = int(firsts[i]), int(firsts[i + 1]) if i + 1 < len(firsts) else len(order)
    total = values[order[first]]
    for place in range(first + 1, stop):
        total += values[order[place]]
    sums[i] = total


@func
def _disorder(
    i: int, inside: bool, rows: Array, columns: Array, shape: tuple[int, int]
) -> tuple[Scalar, ...]:
    """Count entries outside the matrix, out of the rows' order, and out of the columns'."""
    outside = unsorted = descending = False
    if inside:
        row, column = int(rows[i]), int(columns[i])
        outside = (row < 0) | (row >= shape[0]) | (column < 0) | (column >= shape[1])
        if i > 0:
            before, left = int(rows[i - 1]), int(columns[i - 1])
            unsorted = (row < before) | ((row == before) & (column <= left))
            descending = column < left
    return np.int64(outside), np.int64(unsorted), np.int64(descending)


@kernel(checked=False)
def _survey(sweep: Sweep, rows: Array, columns: Array, shape: tuple[int, int]) -> None:
    sweep.run(_disorder, rows, columns, shape)


@kernel(checked=False)
def _join(rows: Array, columns: Array, shift: int, keys: Array) -> None:
    keys[index()] = int(rows[index()]) << shift | int(columns[index()])


@kernel(checked=False)
def _part(keys: Array, shift: int, rows: Array, columns: Array) -> None:
    key = int(keys[index()])
    rows[index()], columns[index()] = key >> shift, key & (1 << shift) - 1


@kernel(checked=False)
def _mark_firsts(rows: Array, columns: Array, marks: Array) -> None:
    i = index()
    marks[i] = i == 0 or rows[i] != rows[i - 1] or columns[i] != columns[i - 1]


def _sorted(
    rows: Buffer, columns: Buffer, shape: tuple[int, int], by_columns: bool
) -> tuple[Buffer, Buffer, Buffer]:
    """Return rows and columns sorted stably, and their order. They may be sorted `by_columns`."""
    high, low = (max(size - 1, 1).bit_length() for size in shape)
    if by_columns:
        rows, order = sort_pairs(rows, high)
        return rows, gathered(columns, order), order
    if high + low > 63:
        columns, first = sort_pairs(columns, low)
        rows, columns, second = _sorted(gathered(rows, first), columns, shape, True)
        return rows, columns, gathered(first, second)
    device, count = rows.device, len(rows)
    keys = Buffer.empty(device, count, np.uint32 if high + low <= 32 else np.uint64)
    _join.over(count)(rows, columns, low, keys)
    keys, order = sort_pairs(keys, high + low)
    rows, columns = (Buffer.empty(device, count, index_type(size)) for size in shape)
    _part.over(count)(keys, low, rows, columns)
    return rows, columns, order


def assemble(
    rows: Buffer, columns: Buffer, values: Buffer, shape: tuple[int, int]
) -> tuple[CompressedRows, Assembly | None]:
    """Check and compress some entries. There is no `Assembly` if they were in order already."""
    counting = Summation(rows.device, len(rows), 3, np.int64)
    counting.launch(_survey)(counting.sweep, rows, columns, shape)
    outside, unsorted, descending = transfer.read(counting.totals()).tolist()
    if outside:
        for name, indices, size in zip(("row", "column"), (rows, columns), shape, strict=True):
            found = transfer.read(indices)
            for entry in np.flatnonzero((found < 0) | (found >= size))[:1]:
                raise ValueError(
                    f"entry {entry} has the {name} index {found[entry]}, out of range for a "
                    f"matrix of {size} {name}s"
                )
    rows = transfer.converted(rows, index_type(shape[0]))
    columns = transfer.converted(columns, index_type(shape[1]))
    if not unsorted:
        return CompressedRows(starts_of_rows(rows, shape[0]), columns, values, shape[1]), None
    return _merged(*_sorted(rows, columns, shape, not descending), values, shape)


def _merged(
    rows: Buffer, columns: Buffer, order: Buffer, values: Buffer, shape: tuple[int, int]
) -> tuple[CompressedRows, Assembly]:
    """Finish an assembly whose rows and columns are in order, but may repeat."""
    marks, assembly = Buffer.empty(rows.device, len(rows), bool), Assembly(order, None)
    _mark_firsts.over(len(rows))(rows, columns, marks)
    if len(firsts := selected(None, marks)) < len(order):
        assembly = Assembly(order, transfer.converted(firsts, order.dtype))
        rows, columns = gathered(rows, assembly.firsts), gathered(columns, assembly.firsts)
    row_starts = starts_of_rows(rows, shape[0])
    return CompressedRows(row_starts, columns, assembly.apply(values), shape[1]), assembly


@kernel(checked=False)
def _insert(
    source: CompressedRows, each: int, columns: Array, order: Array, repeats: Array
) -> None:
    first = index() * each
    for row in range(first, min(first + each, len(source.row_starts) - 1)):
        start = int(source.row_starts[row])
        for entry in range(start, int(source.row_starts[row + 1])):
            column, place = source.columns[entry], entry
            while place > start and columns[place - 1] > column:
                columns[place], order[place] = columns[place - 1], order[place - 1]
                place -= 1
            columns[place], order[place] = column, entry
            if place > start and columns[place - 1] == column:
                atomic.store(repeats, 0, 1)


def sort_short_rows(source: CompressedRows) -> tuple[CompressedRows, Assembly]:
    """Assemble compressed rows that are short and not sorted, as a product in SciPy leaves them."""
    device, tuning = source.values.device, source.values.device.tuning
    columns = Buffer.empty(device, source.entries, source.columns.dtype)
    order = Buffer.empty(device, source.entries, source.row_starts.dtype)
    repeats = transfer.zeros(device, 1, np.int32)
    threads, each = (1, _ROWS_OF_A_CORE) if tuning.serial_blocks else (tuning.streaming_threads, 1)
    launch = _insert.blocks(-(-source.height // (threads * each)), threads)
    launch(source, each, columns, order, repeats)
    if transfer.read(repeats)[0]:
        return _merged(row_numbers(source), columns, order, source.values, source.shape)
    values = gathered(source.values, order)
    return source._replace(columns=columns, values=values), Assembly(order, None)

"""``dia``: a matrix whose entries lie on a few diagonals, stored without column indices.

One bit for each row and diagonal says whether the entry is there. A diagonal's values are

- ``c``, constant: one number;
- ``s``, stored: a plane with a value for each row;
- ``m``, mirrored: in a symmetric matrix, the plane of the diagonal across from it, which a
  neighbouring row has just brought into the cache.

So a row of a 27-point stencil takes 4 bytes with constant coefficients and 116 with varying ones,
where CSR takes 328.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lanework.lang.function import func
from lanework.lang.intrinsics import index, local, unroll
from lanework.lang.types import WARP, Array, Const, Scalar
from lanework.primitives.distinct import unique
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows, index_type, row_numbers
from lanework.sparse.formats import MOST_DIAGONALS, PART
from lanework.sparse.formats.block_diagonals import BlockDiagonals, explodes, refusal
from lanework.sparse.formats.lines import build_lines, plan_lines
from lanework.sparse.formats.survey import Survey, survey
from lanework.sparse.formats.values import (
    Values,
    Words,
    allocate_values,
    as_words,
    find_dictionary,
    times,
)

# An absent entry costs a product nearly as much time as one that is there.
_MOST_PADDING = 3
FEW_SLOTS = 1 << 27
_INDEX_BYTES = 4
_CONSTANT, _STORED, _MIRRORED = "csm"


class Diagonals(NamedTuple):
    """`sources` has a letter for each diagonal. Rows are padded to a whole warp."""

    present: Array
    values: Values
    offsets: tuple[int, ...]
    constants: tuple[Scalar, ...]
    sources: Const[str]

    @func
    def row_sum(self, row: int, term: Any, x: Any, kind: Any) -> Scalar:
        """Add up a row's terms in a scalar type."""
        total, count = kind(0), len(self.offsets)
        masks = tuple(self.present[part, row] for part in unroll(-(-count // PART)))
        for d in unroll(count):
            column, there = row + self.offsets[d], masks[d // PART] & 1 << d % PART != 0
            if self.sources.startswith(_CONSTANT, d):
                value = kind(self.constants[self.sources.count(_CONSTANT, 0, d)])
            elif self.sources.startswith(_STORED, d):
                value = kind(self.values.get((self.sources.count(_STORED, 0, d), row)))
            else:
                plane = self.sources.count(_STORED, 0, count - 1 - d)
                value = kind(self.values.get((plane, column))) if there else kind(0)
            if there:
                total += term(value, column, row, x)
        return total

    def row_totals(self, x: Buffer, y: Buffer) -> Any:
        """Return what gives each row's total."""
        return _Totals(self, x, y.dtype.type)

    def refilled(self, source: CompressedRows) -> Diagonals | BlockDiagonals:
        """Return the same pattern with other values."""
        return build_diagonals(source)

    def extract(self, into: CompressedRows) -> None:
        """Write the columns and the values."""
        _extract.over(into.height)(self, into)


class _Totals(NamedTuple):
    A: Diagonals
    x: Array
    kind: Any

    @func
    def total(self, row: int) -> Scalar:
        return self.A.row_sum(row, times, self.x, self.kind)


@func
def _write_entry(value: Scalar, column: int, row: int, x: Any) -> Scalar:
    into, entry = x
    into.columns[entry[0]], into.values[entry[0]] = column, value
    entry[0] += 1
    return value


@kernel(checked=False)
def _extract(A: Diagonals, into: CompressedRows) -> None:
    entry = local(1, np.int64)
    entry[0] = into.row_starts[index()]
    A.row_sum(index(), _write_entry, (into, entry), into.values.dtype.type)


@kernel(checked=False)
def _fill(source: Words, table: Array, present: Array, values: Values, unequal: Array) -> None:
    """Fill the planes; or, given a flag, set it if a mirrored value differs from its plane's.

    The table holds each diagonal's offset, the plane that it fills, and the plane that it mirrors.
    """
    warp, part, lane = index()
    row, rows, first = warp * WARP + lane, len(source.row_starts) - 1, part * PART
    start, stop = int(source.row_starts[min(row, rows)]), int(source.row_starts[min(row + 1, rows)])
    entry, mask = min(start + first, stop), 0
    while entry > start and source.columns[entry - 1] >= row + table[first, 0]:
        entry -= 1
    for d in range(first, min(first + PART, len(table))):
        column, own, mirrored = row + table[d, 0], table[d, 1], table[d, 2]
        there = entry < stop and source.columns[entry] == column
        if unequal is not None:
            if mirrored >= 0 and there:  # noqa: SIM102
                if values.stored[mirrored, column] != values.encode(source.words[entry]):
                    unequal[0] = True
        elif own >= 0:
            values.stored[own, row] = values.encode(source.words[entry]) if there else 0
        mask |= int(there) << d % PART
        entry += int(there)
    if unequal is None:
        present[part, row] = np.uint8(mask)


def objection(source: Words, found: Survey, compact: bool) -> str | None:
    """Say why a matrix cannot be stored by diagonals or, with `compact`, should not be."""
    if source.words.dtype.kind == "c":
        return "its values are complex128"
    if found.diagonals is None:
        return f"its entries lie on more than {MOST_DIAGONALS} diagonals"
    rows, size = len(source.row_starts) - 1, source.words.dtype.itemsize
    planes = list(found.diagonals.values()).count(None)
    larger = planes * rows * size > found.entries * (size + _INDEX_BYTES)
    padded = len(found.diagonals) * rows
    if compact and (larger or not 0 < padded <= _MOST_PADDING * found.entries):
        return "its diagonals are mostly empty"
    return None


@kernel(checked=False)
def _offsets(columns: Array, rows: Array, offsets: Array) -> None:
    offsets[index()] = columns[index()] - rows[index()]


def count_diagonals(source: CompressedRows) -> int:
    """Return the number of diagonals that have entries, however many they are."""
    offsets = Buffer.empty(source.columns.device, source.entries, index_type(max(source.shape)))
    _offsets.over(source.entries)(source.columns, row_numbers(source), offsets)
    return len(unique(offsets, device=offsets.device))


def _in_blocks(source: CompressedRows) -> BlockDiagonals:
    """Store many diagonals as ``bdia`` does, which leaves out their empty stretches."""
    most = min(source.entries, sum(source.shape))
    if explodes(most * source.height, source.entries, FEW_SLOTS):
        count = count_diagonals(source)
        if explodes(count * source.height, source.entries, FEW_SLOTS):
            layout = f"it has {count:,} diagonals"
            raise refusal("dia", layout, count * source.height, source.entries)
    return BlockDiagonals(build_lines(source, *plan_lines(source, WARP, depth=1, slope=1)))


def build_diagonals(matrix: CompressedRows) -> Diagonals | BlockDiagonals:
    """Convert a matrix."""
    source, dtype = as_words(matrix), matrix.values.dtype
    found = survey(source)
    if objection(source, found, compact=False):
        return _in_blocks(matrix)
    assert found.diagonals is not None
    device, rows = source.words.device, len(source.row_starts) - 1
    offsets = tuple(found.diagonals)
    varying = [offset for offset, word in found.diagonals.items() if word is None]
    words = [word for word in found.diagonals.values() if word is not None]
    constants = tuple(np.array(words, source.words.dtype).view(dtype))
    warps, parts, stored = -(-rows // WARP), -(-len(offsets) // PART), len(varying) * rows
    dictionary = find_dictionary(source.words[: found.entries], stored)
    present = Buffer.empty(device, (parts, warps * WARP), np.uint8)
    launch = _fill.over((warps, parts, WARP))

    def fill(mirrored: set[int]) -> Diagonals | None:
        planes = {o: plane for plane, o in enumerate(o for o in varying if o not in mirrored)}
        lines = [(o, planes.get(o, -1), planes[-o] if o in mirrored else -1) for o in offsets]
        table = transfer.write(np.array(lines, np.int64).reshape(-1, 3), device)
        values = allocate_values((len(planes), warps * WARP), source.words, dictionary)
        launch(source, table, present, values, None)
        if mirrored:
            unequal = transfer.zeros(device, 1, bool)
            launch(source, table, present, values, unequal)
            if transfer.read(unequal)[0]:
                return None
        kinds = [
            _STORED if o in planes else _MIRRORED if o in mirrored else _CONSTANT for o in offsets
        ]
        return Diagonals(present, values.view(dtype), offsets, constants, "".join(kinds))

    large = stored * dtype.itemsize > device.tuning.cache_bytes
    symmetric = large and rows == source.width and offsets == tuple(-o for o in reversed(offsets))
    built = symmetric and fill({o for o in varying if o < 0 and -o in varying})
    built = built or fill(set())
    assert built
    return built

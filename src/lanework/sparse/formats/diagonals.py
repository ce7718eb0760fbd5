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
from lanework.lang.intrinsics import index, unroll
from lanework.lang.types import WARP, Array, Const, Scalar
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.formats.compressed import CompressedRows
from lanework.sparse.formats.survey import Survey
from lanework.sparse.formats.values import Values, allocate_values, find_dictionary

MOST_DIAGONALS = 128
# An absent entry costs a product nearly as much time as one that is there.
_MOST_PADDING = 3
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
    def row_sum(self, row: int, term: Any, x: Any, y: Array) -> Scalar:
        """Add up a row's terms in the type of `y`."""
        kind, width = y.dtype.type, 8 * self.present.dtype.itemsize
        total, count = kind(0), len(self.offsets)
        masks = tuple(self.present[word, row] for word in unroll(-(-count // width)))
        for d in unroll(count):
            column, there = row + self.offsets[d], masks[d // width] & 1 << d % width != 0
            if self.sources.startswith(_CONSTANT, d):
                value = kind(self.constants[self.sources.count(_CONSTANT, 0, d)])
            elif self.sources.startswith(_STORED, d):
                value = kind(self.values.get((self.sources.count(_STORED, 0, d), row)))
            else:
                plane = self.sources.count(_STORED, 0, count - 1 - d)
                value = kind(self.values.get((plane, column))) if there else kind(0)
            total += term(value, column, row, x) if there else kind(0)
        return total

    def constant_diagonal(self) -> float | None:
        """Return the one value on the main diagonal's entries, if they have but one."""
        if 0 not in self.offsets or self.sources[main := self.offsets.index(0)] != _CONSTANT:
            return None
        return float(self.constants[self.sources.count(_CONSTANT, 0, main)])


@kernel(checked=False)
def _fill(
    source: CompressedRows, table: Array, present: Array, values: Values, unequal: Array
) -> None:
    """Fill the planes; or, given a flag, set it if a mirrored value differs from its plane's.

    The table holds each diagonal's offset, the plane that it fills, and the plane that it mirrors.
    """
    row, rows, width = index(), len(source.row_starts) - 1, 8 * present.dtype.itemsize
    entry, stop = 0, 0
    if row < rows:
        entry, stop = int(source.row_starts[row]), int(source.row_starts[row + 1])
    mask = np.uint32(0)
    for d in range(table.shape[1]):
        column, own, mirrored = row + table[0, d], table[1, d], table[2, d]
        there = entry < stop and source.columns[entry] == column
        if unequal is not None:
            if mirrored >= 0 and there:  # noqa: SIM102
                if values.stored[mirrored, column] != values.encode(source.words[entry]):
                    unequal[0] = True
        else:
            if own >= 0:
                values.stored[own, row] = values.encode(source.words[entry]) if there else 0
            mask |= np.uint32(there) << np.uint32(d % width)
            if d % width == width - 1 or d == table.shape[1] - 1:
                present[d // width, row], mask = mask, np.uint32(0)
        entry += int(there)


def objection(source: CompressedRows, found: Survey, compact: bool) -> str | None:
    """Say why a matrix cannot be stored by diagonals or, with `compact`, should not be."""
    if found.offsets is None or len(found.offsets) > MOST_DIAGONALS:
        return f"its entries lie on more than {MOST_DIAGONALS} diagonals"
    rows, size = len(source.row_starts) - 1, source.words.dtype.itemsize
    planes = np.count_nonzero(~found.constant)
    larger = planes * rows * size > found.entries * (size + _INDEX_BYTES)
    if compact and (larger or not 0 < len(found.offsets) * rows <= _MOST_PADDING * found.entries):
        return "its diagonals are mostly empty"
    return None


def build_diagonals(source: CompressedRows, found: Survey, dtype: np.dtype[Any]) -> Diagonals:
    """Convert a matrix to which there is no `objection`."""
    assert found.offsets is not None
    device, rows = source.words.device, len(source.row_starts) - 1
    offsets, varying = found.offsets, ~found.constant
    padded, stored = -(-rows // WARP) * WARP, np.count_nonzero(varying) * rows
    dictionary = find_dictionary(source.words[: found.entries], int(stored))
    mask = np.dtype(np.uint8 if len(offsets) <= 8 else np.uint32)
    present = Buffer.empty(device, (-(-len(offsets) // (8 * mask.itemsize)), padded), mask)

    def fill(mirrored: Any) -> Diagonals | None:
        own = varying & ~mirrored
        planes = np.where(own, np.cumsum(own) - 1, -1)
        table = transfer.write(
            np.array([offsets, planes, np.where(mirrored, planes[::-1], -1)]), device
        )
        values = allocate_values((int(own.sum()), padded), source.words, dictionary)
        _fill.over(padded)(source, table, present, values, None)
        if mirrored.any():
            unequal = transfer.zeros(device, 1, bool)
            _fill.over(padded)(source, table, present, values, unequal)
            if transfer.read(unequal)[0]:
                return None
        sources = "".join(np.where(own, _STORED, np.where(mirrored, _MIRRORED, _CONSTANT)).tolist())
        constants = tuple(found.words[found.constant].view(dtype))
        return Diagonals(present, values.view(dtype), tuple(offsets.tolist()), constants, sources)

    large = stored * dtype.itemsize > device.tuning.cache_bytes
    symmetric = large and rows == source.width and np.array_equal(offsets, -offsets[::-1])
    built = symmetric and fill(varying & varying[::-1] & (offsets < 0))
    built = built or fill(np.zeros_like(varying))
    assert built
    return built

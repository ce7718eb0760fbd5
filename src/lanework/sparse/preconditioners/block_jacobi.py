"""Multiplication by the inverses of the blocks on the diagonal."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, override

import numpy as np

from lanework.lang import atomic
from lanework.lang.function import func
from lanework.lang.intrinsics import index, unroll
from lanework.lang.types import WARP, Array, Const, Scalar
from lanework.linalg.scalars import divided, largest_part, multiply_add
from lanework.primitives.summation import Summation
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows
from lanework.sparse.operators import MatrixOperator, reciprocal
from lanework.sparse.preconditioners import Preconditioner, floating_type, require_count
from lanework.sparse.preconditioners.patterns import first_from
from lanework.sparse.products import finish_rows
from lanework.sparse.traits import Traits

_LARGEST = 256
_LARGEST_GUESS = 8
_CANDIDATES = np.arange(2, _LARGEST_GUESS + 1)
_SAMPLES = 2048
# A size suits a matrix if its blocks are so full, and best if so many of their rows are alike.
_FULL, _ALIKE = 0.55, 0.75
# In a block whose rows and columns are scaled to 1, a pivot of so many roundings counts as zero.
_ROUNDING = 16


@func
def _within(A: CompressedRows, row: int, first: int, size: int) -> tuple[int, int]:
    """Return the range of a row's entries that lie in so many columns from `first` on."""
    start, stop = A.row_starts[row], A.row_starts[row + 1]
    return first_from(A.columns, start, stop, first), first_from(
        A.columns, start, stop, first + size
    )


@kernel(checked=False)
def _sample(A: CompressedRows, rows: Array, notes: Array) -> None:
    """Note how full a row is in its block, and whether it spans what the block's first row does."""
    candidate, sample = index()
    row, size, starts = rows[sample], candidate + 2, A.row_starts
    first = row - row % size
    start, stop = _within(A, row, first, size)
    alike = starts[row] < starts[row + 1] and starts[first] < starts[first + 1]
    for end in range(2 if alike else 0):
        mine, theirs = A.columns[starts[row + end] - end], A.columns[starts[first + end] - end]
        alike = alike and mine // size == theirs // size
    notes[0, candidate, sample], notes[1, candidate, sample] = stop - start, alike


def _natural_size(A: CompressedRows) -> int:
    """Guess the unknowns of a node, or of a few nodes, from the pattern."""
    if not A.height:
        return 1
    # Steps of a large prime meet every remainder alike.
    rows = transfer.write(
        np.arange(min(_SAMPLES, A.height)) * 2654435761 % A.height, A.columns.device
    )
    notes = Buffer.empty(rows.device, (2, len(_CANDIDATES), len(rows)), np.int32)
    _sample.over(notes.shape[1:])(A._replace(values=None), rows, notes)
    entries, alike = transfer.read(notes).sum(axis=2) / len(rows)
    full = entries > _FULL * _CANDIDATES
    best = full & (alike - 1 / _CANDIDATES > _ALIKE * (1 - 1 / _CANDIDATES))
    return int(_CANDIDATES[best if best.any() else full].max(initial=1))


@func
def _equilibrate(lines: Array, scales: Array) -> None:
    for i in range(len(lines)):
        largest = 0.0
        for value in lines[i]:
            largest = max(largest, largest_part(value))
        scales[i] = largest if largest > 0 else 1
        for j in range(len(lines)):
            lines[i, j] = divided(lines[i, j], scales[i])


@func
def _exchange(lines: Array, first: int, second: int) -> None:
    for j in range(len(lines) if first != second else 0):
        lines[first, j], lines[second, j] = lines[second, j], lines[first, j]


@func
def _gauss_jordan(block: Array, pivots: Array, sign: float) -> bool:
    """Invert in place, or fail. With a `sign`, the pivots are on the diagonal and must have it."""
    size, kind = len(block), block.dtype.type
    for k in range(size):
        best = k
        for i in range(k + 1, k if sign else size):
            best = i if largest_part(block[i, k]) > largest_part(block[best, k]) else best
        pivots[k] = best
        _exchange(block, k, best)
        margin = sign * block[k, k].real if sign else largest_part(block[k, k])
        if not margin > _ROUNDING * np.finfo(kind).eps:
            return False
        inverse, block[k, k] = 1 / block[k, k], 1
        for j in range(size):
            block[k, j] *= inverse
        for i in range(size):
            factor = block[i, k]
            if i != k and factor != 0:
                block[i, k] = 0
                for j in range(size):
                    block[i, j] = multiply_add(-factor, block[k, j], block[i, j])
    for k in range(size - 1, -1, -1):
        _exchange(block.T, k, pivots[k])
    return True


@kernel(checked=False)
def _invert_blocks(
    A: CompressedRows, sign: float, inverses: Array, scales: Array, pivots: Array, singular: Array
) -> None:
    first, kind = index() * len(inverses), inverses.dtype.type
    size = min(len(inverses), len(pivots) - first)
    if size <= 0:
        return
    block = inverses[:size, first : first + size].T
    row_scales, column_scales = scales[0, first:], scales[1, first:]
    for i in range(size):
        inverses[:, first + i] = 0
        for entry in range(*_within(A, first + i, first, size)):
            block[i, A.columns[entry] - first] = A.values[entry]
    _equilibrate(block, row_scales)
    _equilibrate(block.T, column_scales)
    sound = _gauss_jordan(block, pivots[first:], sign)
    for i in range(size if sound else 0):
        for j in range(size):
            block[i, j] = divided(divided(block[i, j], column_scales[i]), row_scales[j])
            sound = sound and math.isfinite(largest_part(block[i, j]))
    if not sound:
        atomic.add(singular, 0, 1)
        for i in range(size):
            entry, block[i] = A.find(first + i, first + i), 0
            block[i, i] = reciprocal(kind(A.values[entry]) if entry >= 0 else kind(0))


class _Product(NamedTuple):
    """``inverses[k, row]`` is the k-th element of a row of its block's inverse."""

    inverses: Array
    r: Array
    size: Const[int]

    @func
    def total(self, row: int) -> Scalar:
        kind, last = self.r.dtype.type, len(self.r) - 1
        first, total = row - row % self.size, kind(0)
        if row <= last:
            for k in unroll(self.size, when=self.size <= _LARGEST_GUESS):
                element = self.r[min(first + k, last)]
                total = multiply_add(kind(self.inverses[k, row]), element, total)
        return total


@kernel(checked=False)
def _multiply(product: _Product, z: Array) -> None:
    z[index()] = product.total(index())


class BlockJacobi(Preconditioner):
    """The inverse of the diagonal blocks of `block_size` rows, of which the last may have fewer.

    Attributes
    ----------
    block_size
    singular
        So many blocks gave way to their diagonals, being singular or, where the preconditioner is
        to be definite, indefinite.
    """

    name = "block-jacobi"

    def __init__(self, A: MatrixOperator, traits: Traits, *, block_size: int | None = None) -> None:
        size, device = A.shape[0], A.rows.columns.device
        if block_size is None:
            block_size = _natural_size(A.rows)
        self.block_size = min(require_count("block_size", block_size, _LARGEST), max(size, 1))
        self.shape, self.dtype = A.shape, floating_type(A)
        self.symmetric = traits.hermitian and traits.sign != 0
        self._inverses = Buffer.empty(device, (self.block_size, size), self.dtype)
        scales = Buffer.empty(device, (2, size), np.finfo(self.dtype).dtype)
        pivots, singular = Buffer.empty(device, size, np.int32), transfer.zeros(device, 1, np.int32)
        sign, blocks = float(traits.sign * self.symmetric), -(-size // self.block_size)
        threads = 1 if device.tuning.serial_blocks else WARP
        launch = _invert_blocks.blocks(-(-blocks // threads), threads)
        launch(A.rows, sign, self._inverses, scales, pivots, singular)
        self.singular = int(transfer.read(singular)[0])

    @override
    def apply(self, x: Buffer, y: Buffer) -> None:
        _multiply.over(len(y))(_Product(self._inverses, x, self.block_size), y)

    @override
    def apply_then(
        self, x: Buffer, y: Buffer, finish: Any, *arguments: Any, sums: int = 0
    ) -> Summation:
        product = _Product(self._inverses, x, self.block_size)
        return finish_rows(product, y, finish, *arguments, sums=sums)

    def __repr__(self) -> str:
        singular = f", {self.singular} of them replaced by their diagonals" if self.singular else ""
        return f"<block-jacobi: blocks of {self.block_size}{singular}>"

"""From one level's matrix to the next, down to one that can be inverted."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from lanework.lang import atomic
from lanework.lang.intrinsics import index
from lanework.lang.types import Array
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows
from lanework.sparse.matrix import Matrix
from lanework.sparse.multigrid import coarsest
from lanework.sparse.multigrid.aggregation import aggregate
from lanework.sparse.multigrid.levels import Coarse, Level, Smoother
from lanework.sparse.multigrid.modes import constant_modes
from lanework.sparse.multigrid.nodes import guess_block_size, in_blocks, in_scalars
from lanework.sparse.multigrid.prolongation import Transfers, interpolate
from lanework.sparse.multigrid.strength import find_strength
from lanework.sparse.operators import MatrixOperator, Operator
from lanework.sparse.preconditioners import Breakdown
from lanework.sparse.sparse_products import BlockRows, FillError, block_product
from lanework.sparse.sparse_products.blocks import by_rows, span

# The weight of the Jacobi step that smooths a prolongator, times the largest eigenvalue.
_DAMPING = 1.4
# Coarsening has stalled if it keeps this share of the nodes.
_STALLED = 0.8
# In meshes, A P and the coarse matrix stay within these multiples of a level's blocks.
_PRODUCT_FILL, _COARSE_FILL, _SMALL_FILL = 3, 1.5, 4096
# Past these multiples of the finest level's blocks in all levels, smoothing and coarsening stop.
_SMOOTHED_TOTAL, _MOST_TOTAL = 4, 8
# Outside this range of the diagonal, a prolongator's entries might leave that of float32.
_MODERATE = 2.0**100
# What a format's conversion is weighed against.
_PRODUCTS = 50
_FLOAT32 = np.dtype(np.float32)
_WRONG_SIGN, _HOLLOW, _EXTREME = range(3)


class _Diagonal(NamedTuple):
    """The inverse diagonal and the roots of its size, both 0 in a row that is all rounding."""

    inverse: Array
    scales: Array


@kernel(checked=False)
def _invert(A: CompressedRows, sign: float, noise: float, found: _Diagonal, notes: Array) -> None:
    row = index()
    entry = A.find(row, row)
    value = sign * A.values[entry] if entry >= 0 else 0
    alive = value > noise
    found.inverse[row], found.scales[row] = (
        (sign / value, 1 / math.sqrt(value)) if alive else (0, 0)
    )
    if value < -coarsest.NEGATIVE:
        atomic.store(notes, _WRONG_SIGN, 1)
    if alive and not 1 / _MODERATE < value < _MODERATE:
        atomic.store(notes, _EXTREME, 1)
    if not alive and not noise:
        for other in range(*span(A, row)):
            if A.values[other] != 0:
                atomic.store(notes, _HOLLOW, 1)


def stored(rows: CompressedRows) -> Operator:
    """Return a matrix in the format that suits a cycle's products, without its compressed rows."""
    A = MatrixOperator(Matrix(rows, products=_PRODUCTS))
    A.prepare()
    return A


class Coarsening:
    """Builds the levels of a real matrix whose diagonal has one `sign`.

    The set-up works in the matrix's type, and a cycle in its vectors'. Between them the coarse
    matrices and the transfers are kept in float32: a V-cycle uses them only to smooth and to
    interpolate, so their rounding costs the root of the condition number and not that number.
    """

    def __init__(self, sign: int, hermitian: bool, degree: int) -> None:
        self._sign, self._hermitian, self._degree = sign, hermitian, degree
        self._smoothed, self._finest_blocks, self._all_blocks = True, 0, 0
        self.block_size = 1

    def finest(
        self, A: Operator, rows: CompressedRows, size: int | None, modes: Buffer | None
    ) -> Level:
        """Return the whole hierarchy."""
        diagonal, extreme = self._diagonal(rows, 0.0)
        if rows.height <= coarsest.MOST_ROWS:
            return self._inverted(rows, diagonal.scales)
        smoother = Smoother(A, diagonal.inverse, self._degree, self._hermitian)
        self.block_size = size or guess_block_size(rows)
        if modes is None:
            modes = constant_modes(A, diagonal.scales, self.block_size)
            smoother.improve(modes)
        blocks = in_blocks(rows, self.block_size)
        self._finest_blocks = len(blocks.columns)
        kept = rows.values.dtype if extreme else _FLOAT32
        coarse = self._coarse(blocks, smoother, diagonal, modes, diagonal.scales, kept)
        return Level(rows.height, rows.entries, smoother, coarse)

    def _level(self, blocks: BlockRows, modes: Buffer) -> Level:
        dtype = modes.dtype
        rows = in_scalars(blocks, dtype)
        units = Buffer.empty(modes.device, rows.height, dtype)
        transfer.fill(units, 1)
        if rows.height <= coarsest.MOST_ROWS:
            return self._inverted(rows, units)
        diagonal, _ = self._diagonal(rows, coarsest.NOISE * float(np.finfo(dtype).eps))
        rows = rows._replace(values=transfer.converted(rows.values, _FLOAT32))
        smoother = Smoother(stored(rows), diagonal.inverse, self._degree, self._hermitian)
        coarse = self._coarse(blocks, smoother, diagonal, modes, units, _FLOAT32)
        return Level(rows.height, rows.entries, smoother, coarse)

    def _inverted(self, rows: CompressedRows, scales: Buffer) -> Level:
        inverse = coarsest.DenseInverse(rows, scales, self._sign, self._hermitian)
        return Level(rows.height, rows.entries, inverse)

    def _diagonal(self, rows: CompressedRows, noise: float) -> tuple[_Diagonal, bool]:
        """Also say whether the diagonal has extreme values."""
        device, size = rows.values.device, rows.height
        found = _Diagonal(*(Buffer.empty(device, size, rows.values.dtype) for _ in range(2)))
        notes = transfer.zeros(device, 3, np.int32)
        by_rows(_invert, size, device)(rows, float(self._sign), noise, found, notes)
        wrong_sign, hollow, extreme = transfer.read(notes)
        if hollow:
            raise Breakdown("multigrid needs a diagonal, but a row that has entries has none")
        if wrong_sign:
            raise Breakdown(coarsest.INDEFINITE)
        return found, bool(extreme)

    def _coarse(
        self,
        A: BlockRows,
        smoother: Smoother,
        diagonal: _Diagonal,
        modes: Buffer,
        units: Buffer,
        kept: np.dtype[Any],
    ) -> Coarse | None:
        self._all_blocks += len(A.columns)
        self._smoothed &= self._all_blocks <= _SMOOTHED_TOTAL * self._finest_blocks
        if self._all_blocks > _MOST_TOTAL * self._finest_blocks:
            return None
        found = self._galerkin(A, smoother, diagonal, modes, units)
        if found is None:
            return None
        (P, R, modes), A = found
        restrict, prolong = stored(in_scalars(R, kept)), stored(in_scalars(P, kept))
        del found, P, R
        return Coarse(restrict, self._level(A, modes), prolong)

    def _galerkin(
        self, A: BlockRows, smoother: Smoother, diagonal: _Diagonal, modes: Buffer, units: Buffer
    ) -> tuple[Transfers, BlockRows] | None:
        """Return the transfers and the coarse matrix, or None if there is no use in them."""
        strength = find_strength(A, diagonal.scales, modes, self._sign)
        owners, count = aggregate(A.pattern, strength)
        if not 0 < count < _STALLED * A.height:
            return None
        blocks = max(len(A.columns), _SMALL_FILL)
        while True:
            weight = _DAMPING / smoother.top if self._smoothed else 0.0
            transfers = interpolate(
                A, strength, owners, count, modes, units, diagonal.inverse, weight
            )
            try:
                product = block_product(A, transfers.P, _PRODUCT_FILL * blocks, ascending=False)
                return transfers, block_product(transfers.R, product, _COARSE_FILL * blocks)
            except FillError:
                # As in a graph with hubs. Plain aggregation never adds entries.
                self._smoothed = False

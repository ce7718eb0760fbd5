"""From one level's matrix to the next, down to one that can be inverted."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lanework.lang import atomic
from lanework.lang.intrinsics import index
from lanework.lang.types import Array, Scalar
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.multigrid import coarsest
from lanework.sparse.multigrid.aggregation import aggregate
from lanework.sparse.multigrid.levels import Coarse, Level, Smoother
from lanework.sparse.multigrid.modes import constant_modes
from lanework.sparse.multigrid.operators import stored
from lanework.sparse.multigrid.prolongation import Transfers, interpolate
from lanework.sparse.multigrid.strength import find_strength
from lanework.sparse.operators import Operator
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
_LONG_ROW = 1024
_FLOAT32 = np.dtype(np.float32)


class _Survey(NamedTuple):
    """A matrix's inverse diagonal and the roots of its size, both 0 in a row that is all rounding.

    The diagonal may have `extreme` values, and there may be `long_rows`.
    """

    inverse: Buffer
    scales: Buffer
    extreme: bool
    long_rows: bool


@kernel(checked=False)
def _look_at_rows(
    A: BlockRows, sign: Scalar, noise: Scalar, inverse: Array, scales: Array, notes: Array
) -> None:
    row = index()
    node, p = divmod(row, A.tall)
    (start, stop), entry = span(A, node), A.pattern.find(node, node)
    value = sign * A.at(entry, p, p) if entry >= 0 else 0
    alive, hollow = value > noise, False
    inverse[row], scales[row] = (sign / value, 1 / math.sqrt(value)) if alive else (0, 0)
    if not alive and not noise:
        for other in range(start, stop):
            for q in range(A.wide):
                hollow |= A.at(other, p, q) != 0
    extreme = alive and not 1 / _MODERATE < value < _MODERATE
    found = value < -coarsest.NEGATIVE, hollow, extreme, stop - start > _LONG_ROW
    for note, holds in enumerate(found):
        if holds and not atomic.load(notes, note):
            atomic.store(notes, note, 1)


def _survey(A: BlockRows, sign: int, noise: float) -> _Survey:
    device, size, kind = A.values.device, A.height * A.tall, A.values.dtype.type
    inverse, scales = (Buffer.empty(device, size, A.values.dtype) for _ in range(2))
    notes = transfer.zeros(device, 4, np.int32)
    by_rows(_look_at_rows, size, device)(A, kind(sign), kind(noise), inverse, scales, notes)
    wrong_sign, hollow, extreme, long_rows = map(bool, transfer.read(notes))
    if hollow:
        raise Breakdown("multigrid needs a diagonal, but a row that has entries has none")
    if wrong_sign:
        raise Breakdown(coarsest.INDEFINITE)
    return _Survey(inverse, scales, extreme, long_rows)


class Coarsening:
    """Builds the levels of a real matrix whose diagonal has one `sign`.

    The set-up works in the matrix's type, and a cycle in its vectors'. Between them the matrices
    are kept in float32: a V-cycle uses them only to smooth and to interpolate, so their rounding
    grows by the root of the condition number at most, and not by that number.
    """

    def __init__(self, sign: int, hermitian: bool, degree: int) -> None:
        self._sign, self._hermitian, self._degree = sign, hermitian, degree
        self._smoothed, self._finest_blocks, self._all_blocks = True, 0, 0

    def finest(self, A: BlockRows, operator: Operator, modes: Buffer | None) -> Level:
        """Return the whole hierarchy. A matrix without blocks is multiplied by its `operator`."""
        survey, self._finest_blocks = _survey(A, self._sign, 0.0), len(A.columns)
        if len(survey.scales) <= coarsest.MOST_ROWS:
            return self._inverted(A, survey.scales)
        kept = A.values.dtype if survey.extreme else _FLOAT32
        operator = operator if A.tall == 1 else stored(A, kept, survey.long_rows)
        smoother = Smoother(operator, survey.inverse, self._degree, self._hermitian)
        if modes is None:
            modes = constant_modes(operator, survey.scales, A.tall)
            smoother.improve(modes)
        return self._smoothed_level(A, smoother, survey, modes, survey.scales, kept)

    def _coarse_level(self, A: BlockRows, modes: Buffer) -> Level:
        units = Buffer.empty(modes.device, modes.shape[1], modes.dtype)
        transfer.fill(units, 1)
        if len(units) <= coarsest.MOST_ROWS:
            return self._inverted(A, units)
        survey = _survey(A, self._sign, coarsest.NOISE * float(np.finfo(modes.dtype).eps))
        operator = stored(A, _FLOAT32, survey.long_rows)
        smoother = Smoother(operator, survey.inverse, self._degree, self._hermitian)
        return self._smoothed_level(A, smoother, survey, modes, units, _FLOAT32)

    def _inverted(self, A: BlockRows, scales: Buffer) -> Level:
        inverse = coarsest.DenseInverse(A, scales, self._sign, self._hermitian)
        return Level(len(scales), len(A.values), inverse)

    def _smoothed_level(
        self,
        A: BlockRows,
        smoother: Smoother,
        survey: _Survey,
        modes: Buffer,
        units: Buffer,
        kept: np.dtype[Any],
    ) -> Level:
        level = Level(len(units), len(A.values), smoother)
        self._all_blocks += len(A.columns)
        self._smoothed &= self._all_blocks <= _SMOOTHED_TOTAL * self._finest_blocks
        if self._all_blocks > _MOST_TOTAL * self._finest_blocks:
            return level
        if not (found := self._galerkin(A, smoother.top, survey, modes, units)):
            return level
        (P, R, modes), A = found
        restrict, prolong = stored(R, kept, survey.long_rows), stored(P, kept, long_rows=False)
        del found, P, R
        return replace(level, coarse=Coarse(restrict, self._coarse_level(A, modes), prolong))

    def _galerkin(
        self, A: BlockRows, top: float, survey: _Survey, modes: Buffer, units: Buffer
    ) -> tuple[Transfers, BlockRows] | None:
        """Return the transfers and the coarse matrix, or None if there is no use in them."""
        strength = find_strength(A, survey.scales, modes, self._sign, self._hermitian)
        owners, count = aggregate(A.pattern, strength)
        if not 0 < count < _STALLED * A.height:
            return None
        blocks = max(len(A.columns), _SMALL_FILL)
        while True:
            weight = _DAMPING / top if self._smoothed else 0.0
            found = interpolate(A, strength, owners, count, modes, units, survey.inverse, weight)
            try:
                product = block_product(A, found.P, _PRODUCT_FILL * blocks, ascending=False)
                return found, block_product(found.R, product, _COARSE_FILL * blocks)
            except FillError:
                # As in a graph with hubs. Plain aggregation never adds entries.
                self._smoothed = False

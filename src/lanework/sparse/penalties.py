"""Rows whose diagonal dwarfs the rest, as where a constraint was imposed by writing 1e30 there.

Rounding in such a row's residual would swamp every norm, and hide the free unknowns. So these rows
get the weight 0 and stay out of the iteration; each is solved for by itself.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanework.lang import atomic
from lanework.lang.function import func
from lanework.lang.intrinsics import index
from lanework.lang.types import Array
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows
from lanework.sparse.operators import MatrixOperator, reciprocal

# The most that a row's other entries add up to, once the matrix is scaled to a unit diagonal: a
# penalty about 1e10 times the stiffness. Unlike plain dominance, no change of units alters this.
_COUPLING = 1e-5
# Each sweep over the penalty rows gains that factor, so these many span the range of a float64.
_MOST_SWEEPS = 128
_SETTLED = 2.0**-50
_FLOAT64 = np.dtype(np.float64)
_PENALTIES, _ZEROS, _POSITIVE, _NEGATIVE, _VARIES = range(5)


@func
def _is_penalty(A: CompressedRows, row: int, roots: Array) -> bool:
    coupling = np.float64(0)
    for entry in range(A.row_starts[row], A.row_starts[row + 1]):
        if A.columns[entry] != row:
            coupling += abs(np.float64(A.values[entry])) * roots[A.columns[entry]]
            if not coupling * roots[row] <= _COUPLING:
                return False
    return True


@kernel(checked=False)
def _inverse_roots(diagonal: Array, roots: Array) -> None:
    roots[index()] = math.sqrt(abs(reciprocal(diagonal[index()])))


@kernel(checked=False)
def _weigh(A: CompressedRows, diagonal: Array, roots: Array, weights: Array, seen: Array) -> None:
    """Turn each row's coupling into its weight, and note what the diagonal holds."""
    i = index()
    value = diagonal[i]
    penalty = value != 0 and _is_penalty(A, i, roots)
    weights[i] = 0 if penalty else reciprocal(value)
    for note, holds in enumerate((penalty, value == 0, value > 0, value < 0, value != diagonal[0])):
        if holds and not atomic.load(seen, note):
            atomic.store(seen, note, 1)


@kernel(checked=False)
def _add_others(A: CompressedRows, weights: Array, x: Array, others: Array) -> None:
    row, total = index(), np.float64(0)
    if weights[row] == 0:
        for entry in range(A.row_starts[row], A.row_starts[row + 1]):
            if A.columns[entry] != row:
                total += np.float64(A.values[entry]) * x[A.columns[entry]]
        others[row] = total


@kernel(checked=False)
def _settle(
    diagonal: Array, weights: Array, b: Array, others: Array, x: Array, moved: Array
) -> None:
    i = index()
    if weights[i] == 0:
        value = (b[i] - others[i]) / diagonal[i]
        if abs(value - x[i]) > _SETTLED * abs(value):
            moved[0] = True
        x[i] = value


class Penalties:
    """The weights of a matrix's rows: 0 for a penalty row, and otherwise the inverse diagonal."""

    def __init__(self, A: MatrixOperator) -> None:
        size, diagonal = A.shape[0], A.diagonal(_FLOAT64)
        roots, weights = (Buffer.empty(diagonal.device, size, _FLOAT64) for _ in range(2))
        seen = transfer.zeros(diagonal.device, 5, np.int32)
        _inverse_roots.over(size)(diagonal, roots)
        _weigh.over(size)(A.rows, diagonal, roots, weights, seen)
        notes = transfer.read(seen)
        self._A = A
        self._diagonal = diagonal if notes[_PENALTIES] else None
        self.weights: Any = weights
        if size and not notes[_PENALTIES] and not notes[_VARIES]:
            self.weights = float(transfer.read(weights[0]))
        self.flaw = None
        if notes[_ZEROS]:
            self.flaw = "the matrix has a zero on its diagonal, so it is indefinite or singular"
        elif notes[_POSITIVE] and notes[_NEGATIVE]:
            self.flaw = "the matrix's diagonal has both signs, so it is indefinite"

    def __bool__(self) -> bool:
        return self._diagonal is not None

    def settle(self, b: Buffer, x: Buffer) -> None:
        """Solve the penalty rows for their unknowns, with the others as they are.

        One sweep is not enough: a free unknown with only constrained neighbours counts as a penalty
        row too, and no norm would show that it lags behind them.
        """
        if self._diagonal is None:
            return
        others = Buffer.empty(x.device, len(x), _FLOAT64)
        for _ in range(_MOST_SWEEPS):
            moved = transfer.zeros(x.device, 1, bool)
            _add_others.over(len(x))(self._A.rows, self.weights, x, others)
            _settle.over(len(x))(self._diagonal, self.weights, b, others, x, moved)
            if not transfer.read(moved)[0]:
                break

"""The scale of each row, and the rows whose diagonal dwarfs the rest.

Such penalty rows are how finite element codes impose constraints. Rounding in their residuals would
swamp every norm, and hide the free unknowns. So they get the weight 0 and stay out of the
iteration; each is solved for by itself.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanework.lang import atomic
from lanework.lang.function import func
from lanework.lang.intrinsics import bitcast, index
from lanework.lang.types import Array, Const, Scalar
from lanework.primitives.summation import Summation, Sweep
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.runtime.operation import working_device
from lanework.sparse.compressed import CompressedRows, row_numbers
from lanework.sparse.krylov.residual import squared
from lanework.sparse.operators import MatrixOperator, Operator, reciprocal, widened

# The most that a row's other entries add up to, once the matrix is scaled to a unit diagonal: a
# penalty about 1e10 times the stiffness. Unlike plain dominance, no change of units alters this.
_COUPLING = 1e-5
# Each sweep over the penalty rows gains that factor, so these many span the range of a float64.
_MOST_SWEEPS = 128
_SETTLED = 2.0**-50
_SAMPLED_ENTRIES = 256
_PENALTIES, _VARIES = range(2)


@func
def _root(diagonal: Array, row: int) -> Scalar:
    return math.sqrt(reciprocal(abs(diagonal[row])))


@func
def _is_penalty(A: CompressedRows, row: int, diagonal: Array) -> bool:
    coupling, root = np.float64(0), _root(diagonal, row)
    for entry in range(A.row_starts[row], A.row_starts[row + 1]):
        if A.columns[entry] != row:
            coupling += abs(diagonal.dtype.type(A.values[entry])) * _root(
                diagonal, A.columns[entry]
            )
            if not coupling * root <= _COUPLING:
                return False
    return True


@kernel(checked=False)
def _weigh(A: Any, diagonal: Array, by_diagonal: Const[bool], weights: Array, seen: Array) -> None:
    row = index()
    size = diagonal[row].real if by_diagonal else abs(diagonal[row])
    if not by_diagonal and A is not None:
        start, stop = int(A.row_starts[row]), int(A.row_starts[row + 1])
        for entry in range(start, stop, (stop - start) // _SAMPLED_ENTRIES + 1):
            size = max(size, abs(diagonal.dtype.type(A.values[entry])))
    penalty = A is not None and diagonal[row] != 0 and _is_penalty(A, row, diagonal)
    weights[row] = 0 if penalty else reciprocal(size)
    for note, holds in enumerate((penalty, size != diagonal[0].real)):
        if holds and not atomic.load(seen, note):
            atomic.store(seen, note, 1)


@kernel(checked=False)
def _solve_rows(
    A: CompressedRows, diagonal: Array, weights: Array, b: Array, x: Array, solved: Array
) -> None:
    row, others = index(), x.dtype.type(0)
    if weights[row] == 0:
        for entry in range(A.row_starts[row], A.row_starts[row + 1]):
            if A.columns[entry] != row:
                others += diagonal.dtype.type(A.values[entry]) * x[A.columns[entry]]
        solved[row] = (b[row] - others) / diagonal[row]


@kernel(checked=False)
def _settle(weights: Array, solved: Array, x: Array, moved: Array) -> None:
    row = index()
    if weights[row] == 0:
        if abs(solved[row] - x[row]) > _SETTLED * abs(solved[row]):
            atomic.store(moved, 0, 1)
        x[row] = solved[row]


@kernel(checked=False)
def _uncouple(A: CompressedRows, rows: Array, weights: Array, values: Array) -> None:
    entry = index()
    row, column = rows[entry], A.columns[entry]
    kept = row == column or (weights[row] != 0 and weights[column] != 0)
    values[entry] = A.values[entry] if kept else values.dtype.type(0)


@func
def _terms(i: int, inside: bool, weights: Array, x: Array, size: float) -> tuple[Scalar, ...]:
    terms = (np.float64(0),) * 3
    if inside and weights[i] != 0:
        exponent = (bitcast(weights[i], np.int64) >> 52 & 0x7FF) - 1023
        terms = squared(x[i] / size), np.float64(exponent), np.float64(1)
    return terms


@kernel(checked=False)
def _add_up(sweep: Sweep, weights: Array, x: Array, size: float) -> None:
    sweep.run(_terms, weights, x, size)


class Weights:
    """What a residual's rows are multiplied by, so that all count alike.

    Attributes
    ----------
    values
        A vector or one number: 0 for a penalty row; else the inverse of the diagonal if the matrix
        looks `definite`, and of the row's largest entry if not. An operator shows only its
        diagonal, so has no penalty rows.
    """

    def __init__(self, A: Operator, definite: bool) -> None:
        device, size = working_device(), A.shape[0]
        self._rows: Any = A.rows if isinstance(A, MatrixOperator) else None
        diagonal = A.diagonal(widened(A.dtype, device))
        weights, seen = Buffer.empty(device, size, float), transfer.zeros(device, 2, np.int32)
        _weigh.over(size)(self._rows, diagonal, definite, weights, seen)
        notes = transfer.read(seen)
        self._diagonal = diagonal if notes[_PENALTIES] else None
        self.values: Buffer | float = weights
        if size and not notes.any():
            self.values = float(transfer.read(weights[0]))

    @property
    def has_penalties(self) -> bool:
        """Whether any row has the weight 0."""
        return self._diagonal is not None

    @property
    def may_hide_ties(self) -> bool:
        """Whether rows differ in scale, though the penalty rows have been looked for."""
        return self._rows is not None and isinstance(self.values, Buffer)

    def typical_load(self, x: Buffer, size: float) -> float:
        """Return the norm of `x` times the scale of a typical row: their geometric mean.

        `size` is of the order of that norm, to keep the squares in range.
        """
        summation = Summation(x.device, len(x), 3)
        summation.launch(_add_up)(summation.sweep, self.values, x, size)
        squares, exponents, rows = transfer.read(summation.totals()).tolist()
        return float(math.sqrt(squares) * size * 2.0 ** -(exponents // max(rows, 1)))

    def uncoupled(self) -> MatrixOperator:
        """Return the matrix without what joins the penalty rows' unknowns to any others."""
        A = self._rows
        values = Buffer.empty(A.values.device, A.entries, A.values.dtype)
        _uncouple.over(A.entries)(A, row_numbers(A), self.values, values)
        return MatrixOperator(A._replace(values=values))

    def settle(self, b: Buffer, x: Buffer) -> None:
        """Solve the penalty rows for their unknowns, with the others as they are.

        One sweep is not enough: a free unknown with only constrained neighbours counts as a penalty
        row too, and no norm would show that it lags behind them.
        """
        if self._diagonal is None:
            return
        solved = Buffer.empty(x.device, len(x), x.dtype)
        for _ in range(_MOST_SWEEPS):
            moved = transfer.zeros(x.device, 1, np.int32)
            _solve_rows.over(len(x))(self._rows, self._diagonal, self.values, b, x, solved)
            _settle.over(len(x))(self.values, solved, x, moved)
            if not transfer.read(moved)[0]:
                break

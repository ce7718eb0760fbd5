"""Lanczos's method for a Hermitian matrix, with neither restarts nor reorthogonalisation.

The vectors lose their orthogonality only as an eigenvalue converges, which harms neither that nor
the ends of the spectrum (Paige, 1980). So a step is one product and one sweep, however long the
run. The first vectors are kept. If the eigenvector needs more, the same steps are made again.
"""

from __future__ import annotations

import math
from typing import NamedTuple, override

import numpy as np

from lanework.lang.function import func
from lanework.lang.intrinsics import index, thread_index
from lanework.lang.types import Array, Scalar
from lanework.linalg.scalars import conjugate, plus_square, scaled
from lanework.primitives.summation import Partials, Summation, Sweep
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.eigen.search import (
    EXHAUSTED,
    LONGEST_RUN,
    Estimate,
    Problem,
    Ritz,
    Search,
    dominant,
)
from lanework.sparse.eigen.tridiagonal import greatest_eigenpair

# So many vectors are kept, or so many elements if that is more.
_KEPT_VECTORS, _KEPT_ELEMENTS = 32, 1 << 24
# The length of the newest vector, the greatest entry so far, the steps in all and in this run, and
# whether they are made again. A pair for each step follows: its diagonal entry and the one beside
# that, or the second time its vector's coefficient.
_LENGTH, _GREATEST, _STEPS, _IN_RUN, _AGAIN, _PAIRS = range(6)


class _Vectors(NamedTuple):
    """`newest` is not yet divided by its length. The second time, `kept[0]` gathers the result."""

    newest: Array
    previous: Array
    product: Array
    kept: Array


@func
def _multiplied(i: int, total: Scalar, v: _Vectors, state: Array) -> tuple[Scalar]:
    shrink = 1 / state[_LENGTH]
    v.product[i] = w = scaled(total, shrink) - scaled(v.previous[i], state[_LENGTH])
    return ((conjugate(scaled(v.newest[i], shrink)) * w).real,)


@func
def _next_vector(i: int, inside: bool, v: _Vectors, along: Scalar, state: Array) -> tuple[Scalar]:
    square = np.float64(0)
    if inside:
        v.previous[i] = unit = scaled(v.newest[i], 1 / state[_LENGTH])
        v.newest[i] = following = v.product[i] - scaled(unit, along)
        square = plus_square(following, square)
        if state[_AGAIN]:
            v.kept[0, i] += scaled(unit, state[_PAIRS + 2 * int(state[_IN_RUN])])
        elif state[_STEPS] < len(v.kept):
            v.kept[int(state[_STEPS]), i] = unit
    return (square,)


@kernel(checked=False)
def _extend(sweep: Sweep, v: _Vectors, dots: Partials, state: Array) -> None:
    sweep.run(_next_vector, v, dots.total(0), state)


@kernel(checked=False)
def _note(dots: Partials, squares: Partials, state: Array, flag: Array) -> None:
    along, length = dots.total(0), math.sqrt(squares.total(0))
    if thread_index() == 0:
        place = _PAIRS + 2 * int(state[_IN_RUN])
        state[place], state[place + 1], state[_LENGTH] = along, length, length
        state[_GREATEST] = greatest = max(state[_GREATEST], abs(along), length)
        state[_STEPS], state[_IN_RUN] = state[_STEPS] + 1, state[_IN_RUN] + 1
        flag[0] = not length > EXHAUSTED * greatest


@kernel(checked=False)
def _combine(kept: Array, coefficients: Array, x: Array) -> None:
    total = x.dtype.type(0)
    for k, coefficient in enumerate(coefficients):
        total += scaled(kept[k, index()], coefficient)
    x[index()] = total


class Lanczos(Search):
    """The space of a unit vector, which is left as it is."""

    def __init__(self, problem: Problem, start: Buffer) -> None:
        super().__init__(problem)
        device, size, self._start = self.device, len(start), start
        kept = max(_KEPT_VECTORS, min(_KEPT_ELEMENTS // size, 4 * size, LONGEST_RUN))
        shapes = size, size, size, (kept, size)
        self._vectors = _Vectors(*(Buffer.empty(device, shape, start.dtype) for shape in shapes))
        self._state = Buffer.empty(device, _PAIRS + 2 * LONGEST_RUN, np.float64)
        self._extending = Summation(device, size, 1)
        self._entries = np.empty((2, 0))
        self._ends: dict[int, Ritz] = {}
        self._begin(again=False)

    def _begin(self, again: bool) -> None:
        transfer.copy(self._start, self._vectors.newest)
        transfer.fill(self._vectors.previous, 0)
        self.device.upload(self._state.address, np.array([1.0, 0, 0, 0, again]))

    @override
    def _step(self) -> None:
        v, state, extending = self._vectors, self._state, self._extending
        threads = self.device.tuning.streaming_threads
        dots = self.problem.A.apply_then(v.newest, v.product, _multiplied, v, state, sums=1)
        along = dots.partials()
        extending.launch(_extend)(extending.sweep, v, along, state)
        _note.blocks(1, threads)(along, extending.partials(4 * threads), state, self._flag)

    def _run_from_zero(self, steps: int) -> int:
        transfer.fill(self._state[_IN_RUN : _IN_RUN + 1], 0)
        return self._repeat(steps)

    def _end(self, sign: int) -> Ritz:
        """Return the greatest Ritz value, or with -1 the least. Once converged, it is kept."""
        known = self._ends.get(sign)
        if known and known.residual <= self.problem.tol / 4 * abs(known.value.real):
            return known
        (diagonal, beside), (pivots, vector) = sign * self._entries, np.ones(self._entries.shape)
        value = greatest_eigenpair(diagonal, beside, pivots, vector) if self._entries.any() else 0
        self._ends[sign] = Ritz(sign * float(value), float(abs(beside[-1] * vector[-1])), vector)
        return self._ends[sign]

    @override
    def _advance(self, steps: int) -> Estimate:
        done = self._run_from_zero(steps)
        state = transfer.read(self._state[: _PAIRS + 2 * done])
        if not np.isfinite(state).all():
            raise ValueError("a product with A holds NaN or infinity")
        self.problem.products += done
        self.exhausted = not state[_LENGTH] > EXHAUSTED * state[_GREATEST]
        self._entries = np.ascontiguousarray(
            np.hstack([self._entries, state[_PAIRS:].reshape(-1, 2).T])
        )
        signs = (1,) if self.problem.nonnegative else (1, -1)
        return dominant([self._end(sign) for sign in signs], self.problem.tol)

    @override
    def vector(self, ritz: Ritz) -> Buffer:
        kept: Buffer = self._vectors.kept
        coefficients = ritz.coefficients
        if len(coefficients) <= len(kept):
            x: Buffer = self._vectors.product
            _combine.over(len(x))(kept, transfer.write(coefficients, self.device), x)
            return x
        self._begin(again=True)
        transfer.fill(kept[0], 0)
        transfer.fill(self._flag, 0)
        for first in range(0, len(coefficients), LONGEST_RUN):
            pairs = np.repeat(coefficients[first : first + LONGEST_RUN], 2)
            self.device.upload(self._state[_PAIRS:].address, pairs)
            self._run_from_zero(len(pairs) // 2)
        return kept[0]

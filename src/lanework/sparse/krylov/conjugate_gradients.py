"""Conjugate gradients, for a Hermitian, definite matrix.

An iteration is three launches, and moves the matrix and 12 vectors (10 with a constant diagonal)::

    q = A p, with p.q                           reads p; writes q
    r -= alpha q, with r.z and r.r              reads r, q, 1/d; writes r
    x += alpha p;  p = z + beta p               reads x, p, r, 1/d; writes x, p

`z` is ``r / d``, which is cheaper to work out twice than to store.
"""

from __future__ import annotations

import math
from typing import Any, override

import numpy as np

from lanework.lang.function import func
from lanework.lang.intrinsics import block_index, thread_index, unroll
from lanework.lang.types import Array, Const, Scalar
from lanework.primitives.summation import Partials, Summation, Sweep
from lanework.runtime.kernel import kernel
from lanework.sparse.krylov.recurrence import (
    NOTES,
    OWN,
    UNSCALE,
    Indefinite,
    Recurrence,
    Stop,
    conclude,
    factors_of,
    is_leader,
)
from lanework.sparse.krylov.residual import Residual, masked, usable

_RHO, _OLD_RHO, _LEAST_RHO, _ALPHA = range(OWN, OWN + 4)
# For a definite matrix, r.z can rise over its least value by no more than the condition number.
_RUNAWAY = 1e17
_SEEN_POSITIVE, _SEEN_NEGATIVE = 1, 2


@func
def _next_residual(
    i: int, inside: bool, residual: Residual, q: Array, alpha: Scalar, factors: Any, sums: int
) -> tuple[Scalar, ...]:
    terms = (alpha.dtype.type(0),) * sums
    if inside:
        value = residual.r[i] - alpha * q[i]
        terms = (residual.energy(i, value), *residual.keep(i, value, factors))
    return terms


@kernel(checked=False)
def _descend(
    sweep: Sweep, residual: Residual, q: Array, curvatures: Partials, state: Array
) -> None:
    rho, curvature = state[_RHO], curvatures.total(0)
    alpha = rho / curvature if usable(rho / curvature) else 0
    if is_leader():
        state[_OLD_RHO], state[_ALPHA] = rho, alpha
        sign = _SEEN_POSITIVE if curvature > 0 else _SEEN_NEGATIVE if curvature < 0 else 0
        state[NOTES] = np.int32(state[NOTES]) | sign
    sweep.run(_next_residual, residual, q, alpha, factors_of(state), sweep.sums)


@func
def _next_direction(
    i: int, inside: bool, residual: Residual, vectors: Any, steps: Any, fresh: bool
) -> None:
    (x, p, z), (stride, beta) = vectors, steps
    if inside:
        direction = residual.wide.type(
            residual.preconditioned(i, residual.r[i])
            if z is None
            else masked(z[i], residual.weights, i)
        )
        if not fresh:
            old = p[i]
            x[i] += stride * old
            direction += beta * old
        p[i] = direction


@kernel(checked=False)
def _turn(
    sweep: Sweep,
    residual: Residual,
    vectors: Any,
    rhos: Partials,
    squares: Partials,
    norms: Const[int],
    fresh: bool,
    state: Array,
    flag: Array,
) -> None:
    rho, alpha = rhos.total(0), state[_ALPHA]
    steps = alpha * state[UNSCALE], rho / state[_OLD_RHO]
    sweep.run(_next_direction, residual, vectors, steps, fresh)
    if block_index() == 0:
        totals = tuple(squares.total(1 + k) for k in unroll(norms))
        if thread_index() == 0:
            least = abs(rho) if fresh else min(abs(rho), state[_LEAST_RHO])
            state[_RHO], state[_LEAST_RHO] = rho, least
            trouble = Stop.NOT_YET
            if alpha == 0 or not math.isfinite(rho):
                trouble = Stop.BREAKDOWN
            elif abs(rho) > _RUNAWAY * least:
                trouble = Stop.RUNAWAY
            if not fresh:
                conclude(state, flag, totals, trouble)


class ConjugateGradients(Recurrence):
    """The recurrence of `cg`."""

    name = "cg"
    needs_symmetry = True
    suspicion = "the matrix is singular or indefinite"

    @override
    def _allocate(self) -> None:
        self._p = self._vector()
        self._descending = self._summation(1 + self._norm_count)
        self._turning = self._summation(0)

    @property
    @override
    def indefinite(self) -> Indefinite | None:
        both = self._scalars[NOTES] == _SEEN_POSITIVE | _SEEN_NEGATIVE
        return Indefinite.MATRIX if both else None

    @override
    def _begin(self) -> None:
        self._turn(self._gauge.summation, fresh=True)

    @override
    def _iterate(self) -> None:
        p, q, descending = self._p, self._product, self._descending
        curvatures = self.A.apply_and_dot(p, q).partials()
        descending.launch(_descend)(descending.sweep, self._residual, q, curvatures, self._state)
        self._turn(descending, fresh=False)

    def _turn(self, norms: Summation, fresh: bool) -> None:
        z, turning = self._product if self._M else None, self._turning
        rhos = squares = norms.partials()
        if self._M:
            rhos = self._M.apply_and_dot(self._residual.r, self._product).partials()
        turning.launch(_turn)(
            turning.sweep,
            self._residual,
            (self.x, self._p, z),
            rhos,
            squares,
            self._norm_count,
            fresh,
            self._state,
            self._flag,
        )

"""BiCGStab (van der Vorst, 1992), preconditioned on the right.

An iteration is four passes, and moves the matrix twice and 21 vectors (17 unpreconditioned)::

    v = A y, with h.v                           reads y, h; writes v
    r -= alpha v;  z = r / d                    reads r, v, 1/d; writes r, z
    t = A z, with t.r, h.t, h.r, t.t and r.r    reads z, r, h; writes t
    x += alpha y + omega z;  r -= omega t;      reads x, y, r, t, v, 1/d; writes x, y, r
        y = (r - beta omega v) / d + beta y

`h` is the shadow residual. The next ``h.r`` follows from the third pass's sums, which spares a
fifth pass. With a diagonal preconditioner only the preconditioned direction `y` is kept.

The first attempt is the textbook's, with ``h = r``. After a breakdown or a runaway, attempts are
cautious: `h` is noise, and `omega` is kept from 0 (Sleijpen and van der Vorst, 1995).
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple, override

import numpy as np

from lanework.lang import random
from lanework.lang.function import func
from lanework.lang.types import Array, Scalar
from lanework.linalg.scalars import divided
from lanework.primitives.summation import Partials, Sweep
from lanework.runtime import transfer
from lanework.runtime.kernel import kernel
from lanework.sparse.krylov.recurrence import (
    NOTES,
    OWN,
    TROUBLE,
    UNSCALE,
    Recurrence,
    Stop,
    factors_of,
    is_leader,
)
from lanework.sparse.krylov.residual import (
    Residual,
    load,
    magnitude,
    masked,
    power_of_two,
    save,
    squared,
    total,
    usable,
)
from lanework.sparse.operators import inner

_RHO, _SIGMA, _ALPHA, _GAIN = range(OWN, OWN + 8, 2)
# NOTES counts the attempts that went wrong.
_LEAST_COSINE = 0.7


class _Vectors(NamedTuple):
    """`p` is the direction. `y` and `z` are `p` and `r` preconditioned, where they are separate."""

    x: Array
    shadow: Array
    p: Array
    v: Array
    t: Array
    y: Array
    z: Array


@func
def _first_direction(
    i: int, inside: bool, residual: Residual, vectors: _Vectors, start: Array, seed: Scalar
) -> tuple[Scalar, ...]:
    terms = inner(0, 0, residual.wide)
    if inside:
        r = shadow = residual.r[i]
        if seed:
            noise = random.uniform(np.int64(seed), i, 0) - 0.5
            shadow = masked(r.dtype.type(noise), residual.weights, i)
        vectors.shadow[i], vectors.p[i] = shadow, residual.preconditioned(i, r)
        start[i] = vectors.x[i]
        terms = inner(shadow, r, residual.wide)
    return terms


@kernel(checked=False)
def _begin(sweep: Sweep, residual: Residual, vectors: _Vectors, start: Array, state: Array) -> None:
    sweep.run(_first_direction, residual, vectors, start, state[NOTES])


@kernel(checked=False)
def _note_rho(rhos: Partials, wide: Any, state: Array) -> None:
    rho = total(rhos, 0, wide)
    if is_leader():
        save(state, _RHO, rho)


@func
def _half_residual(
    i: int, inside: bool, residual: Residual, v: Array, z: Array, alpha: Scalar
) -> None:
    if inside:
        s = residual.store(i, residual.r[i] - alpha * v[i])
        if residual.inverse is not None:
            z[i] = residual.preconditioned(i, z.dtype.type(s))


@kernel(checked=False)
def _half_step(
    sweep: Sweep, residual: Residual, v: Array, z: Array, sigmas: Partials, state: Array
) -> None:
    sigma = total(sigmas, 0, residual.wide)
    alpha = load(state, _RHO, residual.wide) / sigma
    alpha = alpha if usable(alpha) else 0
    if is_leader():
        save(state, _SIGMA, sigma)
        save(state, _ALPHA, alpha)
        # It has the units of the inverse matrix, so it keeps t.t in range.
        state[_GAIN] = power_of_two(magnitude(alpha))
    sweep.run(_half_residual, residual, v, z, alpha)


@func
def _second_product(
    row: int, value: Scalar, r: Array, shadow: Array, t: Array, weights: Any, wide: Any, gain: Array
) -> tuple[Scalar, ...]:
    kept = masked(value, weights, row)
    t[row] = kept
    s, h, scaled = wide.type(r[row]), shadow[row], wide.type(kept) * gain[0]
    products = *inner(scaled, s, wide), *inner(h, scaled, wide), *inner(h, s, wide)
    return (*products, squared(scaled), squared(s))


@func
def _next_vectors(
    i: int, inside: bool, residual: Residual, vectors: _Vectors, steps: Any, factors: Any, sums: int
) -> tuple[Scalar, ...]:
    alpha, omega, beta, unscale = steps
    terms = (unscale.dtype.type(0),) * sums
    if inside:
        s, p = residual.r[i], vectors.p[i]
        y = p if vectors.y is None else vectors.y[i]
        z = s.dtype.type(residual.preconditioned(i, s)) if vectors.y is None else vectors.z[i]
        vectors.x[i] += (alpha * y + omega * z) * unscale
        r = s - omega * vectors.t[i]
        v = masked(vectors.v[i], residual.weights, i)
        vectors.p[i] = residual.preconditioned(i, r - beta * (omega * v)) + beta * p
        terms = residual.keep(i, r, factors)
    return terms


@func
def _omega(t_s: Scalar, t_t: Scalar, s_s: Scalar, cautious: Scalar) -> Scalar:
    """Return the multiple of `t` that is nearest to `s`, or a longer one that is safer."""
    omega = divided(t_s, t_t)
    least = _LEAST_COSINE * math.sqrt(s_s / t_t)
    if cautious and abs(omega) < least:
        omega = divided(omega, abs(omega)) * least if omega != 0 else least
    return omega if usable(omega) else 0


@kernel(checked=False)
def _full_step(
    sweep: Sweep, residual: Residual, vectors: _Vectors, sums: Partials, state: Array
) -> None:
    wide = residual.wide
    t_s, h_t, h_s = total(sums, 0, wide), total(sums, 1, wide), total(sums, 2, wide)
    squares = 6 if wide.kind == "c" else 3
    omega = _omega(t_s, sums.total(squares), sums.total(squares + 1), state[NOTES])
    rho = h_s - omega * h_t
    omega *= state[_GAIN]
    alpha, beta = load(state, _ALPHA, wide), rho / (load(state, _SIGMA, wide) * omega)
    broken = alpha == 0 or not usable(beta)
    if is_leader():
        save(state, _RHO, rho)
        state[TROUBLE] = Stop.BREAKDOWN if broken else Stop.NOT_YET
    steps = alpha, omega, 0 if broken else beta, state[UNSCALE]
    sweep.run(_next_vectors, residual, vectors, steps, factors_of(state), sweep.sums)


class BiconjugateGradients(Recurrence):
    """The recurrence of `bicgstab`."""

    name = "bicgstab"
    needs_symmetry = False
    suspicion = "the matrix is singular, or too far from definite for bicgstab; gmres may solve it"

    @override
    def _allocate(self) -> None:
        shadow, p, v, self._start = (self._vector() for _ in range(4))
        y = self._vector() if self._M else None
        z = self._vector() if self._M or self._residual.inverse is not None else None
        self._vectors = _Vectors(self.x, shadow, p, v, self._product, y, z)
        self._beginning, self._halving = self._summation(self._parts), self._summation(0)
        self._stepping = self._summation(self._norm_count)
        # Rounding at such a peak would leave an error as large as the residual at the start.
        self._growth = float(self._unit) ** -2
        self._start_norm = math.inf

    @override
    def _begin(self) -> None:
        beginning, self._start_norm = self._beginning, self._measured[0]
        beginning.launch(_begin)(
            beginning.sweep, self._residual, self._vectors, self._start, self._state
        )
        self._launch_alone(_note_rho)(self._for_one_block(beginning), self._wide, self._state)

    @override
    def _iterate(self) -> None:
        residual, vectors, state = self._residual, self._vectors, self._state
        _, shadow, p, v, t, y, z = vectors
        halving, stepping, r = self._halving, self._stepping, residual.r
        if self._M:
            self._M.apply(p, y)
        sigmas = self.A.apply_and_dot(p if y is None else y, v, shadow).partials()
        halving.launch(_half_step)(halving.sweep, residual, v, z, sigmas, state)
        if self._M:
            self._M.apply(r, z)
        arguments = r, shadow, t, residual.weights, self._wide, state[_GAIN:]
        sums = self.A.apply_then(
            r if z is None else z, t, _second_product, *arguments, sums=3 * self._parts + 2
        )
        stepping.launch(_full_step)(stepping.sweep, residual, vectors, sums.partials(), state)
        self._judge(stepping)

    @override
    def retreat(self, norm: float) -> bool:
        astray = not math.isfinite(norm) or (self._stop != Stop.NOT_YET and norm > self._start_norm)
        if astray or self._stop in (Stop.BREAKDOWN, Stop.RUNAWAY):
            self._scalars[NOTES] += 1
        if astray:
            transfer.copy(self._start, self.x)
        return astray

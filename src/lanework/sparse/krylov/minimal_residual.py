"""MINRES (Paige and Saunders, 1975), for a Hermitian matrix and a definite preconditioner.

An iteration is three passes, and moves the matrix and 19 vectors (17 unpreconditioned)::

    y = A v - beta q, with v.y                  reads v, q; writes y
    q = u / |u|;  u = y - alpha q, with u.Mu    reads u, y, 1/d; writes q, u
    w = (v - delta w1 - epsilon w2) / gamma;    reads v, w1, w2, x, r, u, 1/d; writes w2, x, r, v
        x += phi w;  r = s^2 r - k u;  v = M u / |u|

A launch of one block finds the rotation before the third. The method minimises ``r . M r``, so it
carries `r` along for the norms that the caller asks about.

On a singular system without a solution, `x` nears a least-squares solution and then blows up. Up to
there it looks like an ill-conditioned system that will converge. So the iteration goes on, and
keeps the `x` at which ``|A r| / |r|`` was least.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple, override

import numpy as np

from lanework.lang.function import func
from lanework.lang.intrinsics import index
from lanework.lang.types import WARP, Array, Scalar
from lanework.primitives.summation import Partials, Sweep
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.krylov.diagnosis import NOT_IN_RANGE
from lanework.sparse.krylov.recurrence import (
    COUNT,
    MEMORY,
    NOTES,
    OWN,
    TROUBLE,
    UNSCALE,
    Indefinite,
    Recurrence,
    Stop,
    factors_of,
    is_leader,
    latest_norm,
)
from lanework.sparse.krylov.residual import Residual, magnitude, masked, power_of_two, usable
from lanework.sparse.operators import inner

# Of Lanczos's process. SIGN is the preconditioner's, and `u` is stored times GAIN.
_ALPHA, _BETA, _SHRINK, _GAIN, _SIGN = range(OWN, OWN + 5)
# Of the rotations, under the paper's names.
_COSINE, _SINE, _DELTA_BAR, _NEXT_EPSILON, _PHI_BAR = range(_SIGN + 1, _SIGN + 6)
_DELTA, _EPSILON, _INVERSE_GAMMA, _PHI = range(_PHI_BAR + 1, _PHI_BAR + 5)
# The length of the latest `w`, and the parts of the one before it along and across that.
_LENGTH, _ALONG, _ACROSS = range(_PHI + 1, _PHI + 4)
_KEEPING, _KEPT_SLOPE, _KEPT_NORM = range(_ACROSS + 1, _ACROSS + 4)
# MEMORY is the estimate of |A|, and NOTES says that the preconditioner is indefinite.


class _Vectors(NamedTuple):
    """`w` has two rows, which take turns. `y` also holds ``M u``, if that is no diagonal."""

    x: Array
    v: Array
    u: Array
    q: Array
    y: Array
    w: Array
    kept: Array


@kernel(checked=False)
def _magnitudes(values: Array, out: Array) -> None:
    out[index()] = abs(values[index()])


@func
def _preconditioned(i: int, residual: Residual, u: Scalar, z: Array) -> Scalar:
    return residual.preconditioned(i, u) if z is None else masked(z[i], residual.weights, i)


@func
def _first_vectors(
    i: int, inside: bool, residual: Residual, vectors: _Vectors, z: Array, shrink: Scalar
) -> None:
    if inside:
        u = residual.r[i]
        vectors.u[i], vectors.v[i] = u, _preconditioned(i, residual, u, z) * shrink
        vectors.q[i] = vectors.w[0, i] = vectors.w[1, i] = 0


@kernel(checked=False)
def _begin(
    sweep: Sweep, residual: Residual, vectors: _Vectors, z: Array, energies: Partials, state: Array
) -> None:
    energy = energies.total(0)
    sign, length = -1 if energy < 0 else 1, math.sqrt(abs(energy))
    shrink = 1 / length if usable(length) else 0
    if is_leader():
        state[_SIGN], state[_SHRINK], state[_PHI_BAR], state[_COSINE] = sign, shrink, length, -1
        state[NOTES] = state[NOTES] != 0 or length == 0
        state[_KEPT_SLOPE] = state[_KEPT_NORM] = math.inf
    sweep.run(_first_vectors, residual, vectors, z, sign * shrink)


@func
def _lanczos_product(
    row: int, value: Scalar, v: Array, q: Array, y: Array, weights: Any, wide: Any, beta: Array
) -> tuple[Scalar, Scalar]:
    kept = y.dtype.type(masked(value - beta[0] * q[row], weights, row))
    y[row] = kept
    return inner(v[row], kept, wide)[0], magnitude(kept)


@func
def _next_lanczos(
    i: int, inside: bool, residual: Residual, vectors: _Vectors, steps: Any
) -> tuple[Scalar]:
    shrink, alpha, gain = steps
    term = gain.dtype.type(0)
    if inside:
        q = vectors.q.dtype.type(vectors.u[i] * shrink)
        u = (vectors.y[i] - alpha * q) * gain
        vectors.q[i], vectors.u[i] = q, u
        term = residual.energy(i, u)
    return (term,)


@kernel(checked=False)
def _orthogonalize(
    sweep: Sweep, residual: Residual, vectors: _Vectors, sums: Partials, state: Array
) -> None:
    alpha, gain = sums.total(0), power_of_two(sweep.size / sums.total(1))
    if is_leader():
        state[_ALPHA], state[_GAIN] = alpha, gain
    sweep.run(_next_lanczos, residual, vectors, (state[_SHRINK], alpha, gain))


@func
def _lengthen(state: Array) -> Scalar:
    """Return the length of the new `w`, which follows from the scalars since the `v` are normal."""
    delta, epsilon, old = state[_DELTA], state[_EPSILON], state[_LENGTH]
    along = -delta * old - epsilon * state[_ALONG]
    across = math.hypot(epsilon * state[_ACROSS], 1)
    whole = math.hypot(along, across)
    state[_ALONG], state[_ACROSS] = old * (along / whole), old * (across / whole)
    state[_LENGTH] = whole * state[_INVERSE_GAMMA]
    return state[_LENGTH]


@kernel(checked=False)
def _rotate(energies: Partials, unit: Scalar, state: Array) -> None:
    energy = energies.total(0) * state[_SIGN]
    if not is_leader():
        return
    alpha, cosine, sine, delta_bar = state[_ALPHA], state[_COSINE], state[_SINE], state[_DELTA_BAR]
    length = math.sqrt(energy)
    beta, gamma_bar = length / state[_GAIN], sine * delta_bar - cosine * alpha
    gamma = math.hypot(gamma_bar, beta)
    if not usable(gamma):
        state[NOTES] = state[NOTES] != 0 or energy < 0
        state[TROUBLE] = Stop.STALLED if gamma == 0 else Stop.BREAKDOWN
        # No step is taken.
        state[_PHI] = state[_INVERSE_GAMMA] = state[_COSINE] = state[_KEEPING] = 0
        state[_SINE] = 1
        return
    size = max(state[MEMORY], math.hypot(math.hypot(alpha, beta), state[_BETA]))
    state[MEMORY], state[_BETA], state[_SHRINK] = size, beta, 1 / length if length else 0
    state[_DELTA], state[_EPSILON] = cosine * delta_bar + sine * alpha, state[_NEXT_EPSILON]
    state[_DELTA_BAR], state[_NEXT_EPSILON] = -cosine * beta, sine * beta
    state[_COSINE], state[_SINE], state[_INVERSE_GAMMA] = gamma_bar / gamma, beta / gamma, 1 / gamma
    state[_PHI] = state[_COSINE] * state[_PHI_BAR]
    state[_PHI_BAR] *= state[_SINE]

    slope = math.hypot(gamma_bar, cosine * beta) / size
    state[_KEEPING] = keeping = slope < min(state[_KEPT_SLOPE], math.sqrt(math.sqrt(unit)))
    if keeping:
        state[_KEPT_SLOPE], state[_KEPT_NORM] = slope, latest_norm(state)
    if _lengthen(state) * size * unit > 0.1:
        state[TROUBLE] = Stop.STALLED


@func
def _next_vectors(
    i: int, inside: bool, residual: Residual, vectors: _Vectors, z: Array, steps: Any, sums: int
) -> tuple[Scalar, ...]:
    (delta, epsilon, inverse_gamma, stride), (decay, share, shrink), factors, older, keeping = steps
    terms = (stride.dtype.type(0),) * sums
    if inside:
        x, u, w = vectors.x[i], vectors.u[i], vectors.w
        direction = (vectors.v[i] - epsilon * w[older, i] - delta * w[1 - older, i]) * inverse_gamma
        if keeping:
            vectors.kept[i] = x
        w[older, i], vectors.x[i] = direction, x + stride * direction
        vectors.v[i] = _preconditioned(i, residual, u, z) * shrink
        terms = residual.keep(i, decay * residual.r[i] - share * u, factors)
    return terms


@kernel(checked=False)
def _advance(sweep: Sweep, residual: Residual, vectors: _Vectors, z: Array, state: Array) -> None:
    sine, shrink = state[_SINE], state[_SHRINK]
    steps = (
        (state[_DELTA], state[_EPSILON], state[_INVERSE_GAMMA], state[_PHI] * state[UNSCALE]),
        (sine * sine, state[_PHI_BAR] * state[_COSINE] * shrink, shrink * state[_SIGN]),
        factors_of(state),
        int(np.int64(state[COUNT]) & 1),
        state[_KEEPING] != 0,
    )
    sweep.run(_next_vectors, residual, vectors, z, steps, sweep.sums)


class MinimalResidual(Recurrence):
    """The recurrence of `minres`. It takes the magnitudes of a diagonal preconditioner."""

    name = "minres"
    needs_symmetry = True
    suspicion = NOT_IN_RANGE

    @override
    def _fitted(self, inverse: Any) -> Any:
        if not isinstance(inverse, Buffer):
            return inverse and abs(inverse)
        magnitudes = Buffer.empty(inverse.device, len(inverse), np.finfo(inverse.dtype).dtype)
        _magnitudes.over(len(inverse))(inverse, magnitudes)
        return magnitudes

    @override
    def _allocate(self) -> None:
        x, (v, u, q, kept) = self.x, (self._vector() for _ in range(4))
        aligned = -(-len(x) // WARP) * WARP
        w = Buffer.empty(x.device, (2, aligned), x.dtype)[:, : len(x)]
        self._z = self._vector() if self._M else None
        self._vectors = _Vectors(x, v, u, q, self._product, w, kept)
        self._beginning, self._orthogonalizing = self._summation(0), self._summation(1)
        self._advancing = self._summation(self._norm_count)

    @property
    @override
    def indefinite(self) -> Indefinite | None:
        return Indefinite.PRECONDITIONER if self._scalars[NOTES] else None

    @override
    def _begin(self) -> None:
        beginning, residual, energies = self._beginning, self._residual, self._gauge.summation
        if self._M and self._z is not None:
            energies = self._M.apply_and_dot(residual.r, self._z)
        beginning.launch(_begin)(
            beginning.sweep, residual, self._vectors, self._z, energies.partials(), self._state
        )

    @override
    def _iterate(self) -> None:
        residual, vectors, state = self._residual, self._vectors, self._state
        v, y, energies, advancing = vectors.v, vectors.y, self._orthogonalizing, self._advancing
        arguments = v, vectors.q, y, residual.weights, self._wide, state[_BETA:]
        sums = self.A.apply_then(v, y, _lanczos_product, *arguments, sums=2).partials()
        energies.launch(_orthogonalize)(energies.sweep, residual, vectors, sums, state)
        if self._M and self._z is not None:
            energies = self._M.apply_and_dot(vectors.u, self._z)
        self._launch_alone(_rotate)(self._for_one_block(energies), self._unit, state)
        advancing.launch(_advance)(advancing.sweep, residual, vectors, self._z, state)
        self._judge(advancing)

    @override
    def retreat(self, norm: float) -> bool:
        # After a stall, what little seems to have been gained is rounding.
        allowed = self._scalars[_KEPT_NORM] * (0.9 if self._stop == Stop.STALLED else 1.001)
        astray = self._count > 0 and math.isfinite(allowed) and not norm <= allowed
        if astray:
            transfer.copy(self._vectors.kept, self.x)
        return astray

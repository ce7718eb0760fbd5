"""The recurrence of conjugate gradients, with its scalars on the device.

An iteration is three launches, and moves the matrix and 12 vectors (10 with a constant diagonal)::

    q = A p, with p.q                           reads p; writes q
    r -= alpha q, with r.z and r.r              reads r, q, 1/d; writes r
    x += alpha p;  p = z + beta p               reads x, p, r, 1/d; writes x, p

`z` is ``r / d``, which is cheaper to work out twice than to store. Scalars and sums are of the
device's widest float. `r`, `p` and `q` are kept times a power of two, so that no sum leaves its
range.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanework.lang.function import func
from lanework.lang.intrinsics import block_index, thread_index, unroll
from lanework.lang.types import Array, Const, Scalar
from lanework.primitives.summation import Partials, Summation, Sweep, widest_float
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.runtime.step import Step, record
from lanework.sparse.operators import Operator

LONGEST_RUN = 4096
"""The most iterations whose residuals the device remembers."""

# The scalars. No launch writes one that its other blocks read. From _FACTORS on there is a scale
# for each norm, and from _GOALS on a bound on its square.
_RHO, _OLD_RHO, _LEAST_RHO, _ALPHA, _STOP, _SIGNS, _COUNT, _UNSCALE, _FACTORS = range(9)
_GOALS = _FACTORS + 3
_HISTORY = _GOALS + 3
# For a definite matrix, r.z can rise over its least value by no more than the condition number.
_RUNAWAY = 1e17
_SEEN_POSITIVE, _SEEN_NEGATIVE = 1, 2


class Stop(enum.IntEnum):
    """Why the device ended a run."""

    NOT_YET = 0
    AT_GOAL = 1
    BREAKDOWN = 2
    RUNAWAY = 3


class Vectors(NamedTuple):
    """`inverse` is the diagonal preconditioner, and `weights` scales the residual's other norms.

    Each is a vector, one number or None. A row whose weight is 0 takes no part. Sums are of the
    scalar type `wide`.
    """

    x: Array
    r: Array
    p: Array
    q: Array
    inverse: Any
    weights: Any
    wide: Any

    @func
    def keep_residual(self, i: int, value: Scalar, factors: Any) -> tuple[Scalar, ...]:
        """Store an element of `r`. Return its terms of r.z, and of the square of each norm."""
        weight = _at(self.weights, i)
        r = self.r.dtype.type(value if weight != 0 else 0)
        self.r[i] = r
        u = self.wide(r)
        terms = (u * _at(self.inverse, i) * u, u * u)
        if self.weights is None:
            return terms
        half, full = u * factors[0], u * weight * factors[1]
        return (*terms, half * abs(weight) * half, full * full)


@func
def _at(diagonal: Any, i: int) -> Scalar:
    if diagonal is None:
        return 1.0
    return diagonal if isinstance(diagonal, float) else diagonal[i]


@func
def _true_residual(
    i: int, inside: bool, v: Vectors, b: Array, product: Array, scales: Any, sums: int
) -> tuple[Scalar, ...]:
    terms = (v.wide(0),) * sums
    if inside:
        value = v.wide(b[i]) if product is None else v.wide(b[i]) - product[i]
        kept = v.keep_residual(i, value * scales[0], scales[1:])
        terms = kept if v.weights is None else (*kept, (value * scales[3]) ** 2)
    return terms


@kernel(checked=False)
def _measure(sweep: Sweep, v: Vectors, b: Array, product: Array, scales: Any) -> None:
    sweep.run(_true_residual, v, b, product, scales, sweep.sums)


@func
def _next_residual(
    i: int, inside: bool, v: Vectors, alpha: Scalar, factors: Any, sums: int
) -> tuple[Scalar, ...]:
    terms = (v.wide(0),) * sums
    if inside:
        terms = v.keep_residual(i, v.r[i] - alpha * v.q[i], factors)
    return terms


@kernel(checked=False)
def _descend(sweep: Sweep, v: Vectors, curvatures: Partials, state: Array) -> None:
    rho, curvature = state[_RHO], curvatures.total(0)
    alpha = rho / curvature
    broken = not math.isfinite(alpha) or alpha == 0
    if block_index() == 0 and thread_index() == 0:
        state[_OLD_RHO], state[_ALPHA] = rho, 0 if broken else alpha
        sign = _SEEN_POSITIVE if curvature > 0 else _SEEN_NEGATIVE if curvature < 0 else 0
        state[_SIGNS] = np.int32(state[_SIGNS]) | sign
    factors = state[_FACTORS + 1], state[_FACTORS + 2]
    sweep.run(_next_residual, v, 0 if broken else alpha, factors, sweep.sums)


@func
def _next_direction(
    i: int, inside: bool, v: Vectors, z: Array, stride: Scalar, beta: Scalar, fresh: bool
) -> None:
    if inside:
        direction = v.wide(v.r[i] * _at(v.inverse, i) if z is None else z[i])
        if not fresh:
            p = v.p[i]
            v.x[i] += stride * p
            direction += beta * p
        v.p[i] = direction


@kernel(checked=False)
def _turn(
    sweep: Sweep,
    v: Vectors,
    z: Array,
    rhos: Partials,
    squares: Partials,
    norms: Const[int],
    fresh: bool,
    state: Array,
    flag: Array,
) -> None:
    rho, alpha = rhos.total(0), state[_ALPHA]
    sweep.run(_next_direction, v, z, alpha * state[_UNSCALE], rho / state[_OLD_RHO], fresh)
    if block_index() == 0:
        totals = tuple(squares.total(1 + k) for k in unroll(norms))
        if thread_index() == 0:
            stop = Stop.NOT_YET
            if not fresh:
                count = np.int64(state[_COUNT])
                state[_COUNT], state[_HISTORY + count % LONGEST_RUN] = count + 1, totals[0]
                if sum(int(totals[k] <= state[_GOALS + k]) for k in unroll(norms)) == norms:
                    stop = Stop.AT_GOAL
                elif alpha == 0 or not math.isfinite(rho):
                    stop = Stop.BREAKDOWN
                elif abs(rho) > _RUNAWAY * state[_LEAST_RHO]:
                    stop = Stop.RUNAWAY
            state[_RHO], state[_LEAST_RHO] = rho, min(abs(rho), state[_LEAST_RHO])
            state[_STOP], flag[0] = stop, stop != Stop.NOT_YET


class Recurrence:
    """The vectors of one solve, and the steps that change them.

    The residual has one norm, ``|r|``. With `weights` w it has four: ``|r|``, ``|sqrt(w) r|`` and
    ``|w r|`` over the rows that take part, and ``|r|`` over all. The first three steer the runs.
    """

    def __init__(
        self,
        A: Operator,
        b: Buffer,
        x: Buffer,
        preconditioner: Operator | Buffer | float | None,
        weights: Buffer | float | None = None,
    ) -> None:
        device, size = x.device, len(x)
        self.A, self.b, self.x = A, b, x
        self._M = preconditioner if isinstance(preconditioner, Operator) else None
        r, p, q = (Buffer.empty(device, size, x.dtype) for _ in range(3))
        self._wide = wide = widest_float(device)
        inverse = None if isinstance(preconditioner, Operator) else preconditioner
        self._vectors = Vectors(x, r, p, q, inverse, weights, wide.type)
        self._norms = 1 if weights is None else 3
        self._scales = [1.0] * (1 if weights is None else 4)
        self._measuring = Summation(device, size, 1 + len(self._scales))
        self._descending = Summation(device, size, 1 + self._norms)
        self._turning = Summation(device, size, 0)
        self._state = Buffer.empty(device, _HISTORY + LONGEST_RUN, wide)
        self._flag = Buffer.empty(device, 1, np.int32)
        self._step: Step | None = None
        self._signs = self._count = 0

    @property
    def indefinite(self) -> bool:
        """Whether ``p . A p`` has had both signs."""
        return self._signs == _SEEN_POSITIVE | _SEEN_NEGATIVE

    def measure(self, at_zero: bool = False) -> list[float]:
        """Set `r` to ``b - A x``, or to `b`, worked out in the widest float. Return its norms."""
        vectors, scales, product = self._vectors, self._scales, None
        if not at_zero:
            wide = self.x.dtype == self._wide
            product = vectors.q if wide else Buffer.empty(self.x.device, len(self.x), self._wide)
            self.A.apply(self.x, product)
        # Well inside the range of the vectors' type, even once the residual has shrunk.
        safe = 2.0 ** (np.finfo(self.x.dtype).maxexp // 4)
        most = 2.0 ** (np.finfo(self._wide).maxexp - 4)
        for attempt in range(8):
            self._measuring.launch(_measure)(
                self._measuring.sweep, vectors, self.b, product, tuple(scales)
            )
            squares = transfer.read(self._measuring.totals())[1:].tolist()
            norms = [math.sqrt(sum_) / scale for sum_, scale in zip(squares, scales, strict=True)]
            norms[1:3] = [norm / scales[0] for norm in norms[1:3]]
            better = [
                _rescaled(scale, square, safe, most)
                for scale, square in zip(scales, squares, strict=True)
            ]
            if better == scales or attempt == 7:
                break
            # The second and third norms are those of the scaled residual, so that settles first.
            scales[:] = better if better[0] == scales[0] else [better[0], *scales[1:]]
        return norms

    def restart(self, goals: list[float]) -> None:
        """Begin again from the residual that `measure` left, aiming at a bound on each norm."""
        state, scales = np.zeros(_HISTORY, self._wide), self._scales[: self._norms]
        state[_LEAST_RHO], state[_UNSCALE], state[_SIGNS] = math.inf, 1 / scales[0], self._signs
        for k, scale in enumerate(scales):
            goal = goals[k] * scales[0] * (scale if k else 1)
            state[_FACTORS + k], state[_GOALS + k] = scale, goal * goal
        self._state.device.upload(self._state.address, state)
        self._count = 0
        self._finish_iteration(self._measuring, fresh=True)

    def _iterate(self) -> None:
        curvatures = self.A.apply_and_dot(self._vectors.p, self._vectors.q).partials()
        descending = self._descending
        descending.launch(_descend)(descending.sweep, self._vectors, curvatures, self._state)
        self._finish_iteration(descending, fresh=False)

    def _finish_iteration(self, residual: Summation, fresh: bool) -> None:
        vectors, turning, squares = self._vectors, self._turning, residual.partials()
        z, rhos = (
            (vectors.q, self._M.apply_and_dot(vectors.r, vectors.q).partials())
            if self._M
            else (None, squares)
        )
        turning.launch(_turn)(
            turning.sweep, vectors, z, rhos, squares, self._norms, fresh, self._state, self._flag
        )

    def run(
        self,
        most: int,
        callback: Callable[[], None] | None = None,
        progress: Callable[[int, float], None] | None = None,
    ) -> tuple[int, Stop]:
        """Iterate up to `most` times. Return how often, and whether there is a reason to stop."""
        _ = getattr(self.A, "storage", None)
        if callback or not self.A.recordable or (self._M and not self._M.recordable):
            for _ in range(most):
                self._iterate()
                if callback:
                    callback()
                if transfer.read(self._flag)[0]:
                    break
        else:
            if self._step is None:
                with record(self.x.device) as self._step:
                    self._iterate()

            def report(done: int) -> None:
                if progress and done:
                    progress(done, float(self.history(done, self._count + done)[-1]))

            self._step.run(most, until=self._flag, progress=report if progress else None)
        state = transfer.read(self._state[:_HISTORY])
        before, self._count, self._signs = self._count, int(state[_COUNT]), int(state[_SIGNS])
        return self._count - before, Stop(int(state[_STOP]))

    def history(self, length: int, end: int | None = None) -> NDArray[np.float64]:
        """Return the recurrence's ``|r|`` after each of the last iterations."""
        end = self._count if end is None else end
        ring = transfer.read(self._state[_HISTORY : _HISTORY + min(end, LONGEST_RUN)])
        norms: NDArray[np.float64] = np.sqrt(ring[np.arange(end - length, end) % LONGEST_RUN])
        return norms / self._scales[0]


def _rescaled(scale: float, square: float, safe: float, most: float) -> float:
    """Return the power of two by which to scale a norm whose scaled square came out so."""
    if 1 / safe <= square <= safe or math.isnan(square):
        return scale
    if 0 < square < math.inf:
        factor = 2.0 ** -(math.frexp(square)[1] // 2)
    else:
        factor = safe**2 if square == 0 else safe**-2
    return min(max(scale * factor, 1 / most), most)

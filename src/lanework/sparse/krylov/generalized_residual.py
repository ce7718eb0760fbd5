"""Restarted GMRES (Saad and Schultz, 1986), preconditioned on the right.

With a basis of j vectors, an iteration is three passes, and moves the matrix and 2 j + 7 vectors::

    w = A z                                     reads z; writes w
    V.H w, and V.H times the newest vector      reads V, w
    v = w - V h, with v.v;  z = v / d           reads V, w, 1/d; writes v, z

Launches of one block find `h` before the third pass, and the Givens rotation after it. `x` is
formed when a run ends. Where rows have weights, a fourth pass carries `r` along for its norms.

The basis is most of that traffic. A cycle that gains only a digit or two needs no more than single
precision in it, so after such a cycle a large system's basis is stored that way (Aliaga and others,
2022). The arithmetic stays as it is. If a true residual then parts from its estimate, full
precision returns.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, override

import numpy as np

from lanework.lang.function import func
from lanework.lang.intrinsics import barrier, block_threads, thread_index
from lanework.lang.types import Array, Const, Scalar
from lanework.linalg.scalars import conjugate, divided
from lanework.primitives.summation import Partials, Sweep
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.runtime.step import Step
from lanework.sparse.krylov.arnoldi import Arnoldi, Basis
from lanework.sparse.krylov.recurrence import (
    FIRST_NORM,
    OWN,
    TROUBLE,
    UNSCALE,
    Diagonal,
    Progress,
    Recurrence,
    Stop,
    conclude,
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
    usable,
)
from lanework.sparse.operators import Operator

DEFAULT_RESTART = 20

# The new vector is stored times GAIN. The next residual is DECAY times the last, and SHARE of that.
_GAIN, _ESTIMATE, _DECAY, _SHARE = range(OWN, OWN + 4)
# A cycle that gains less would be repeated almost as it was.
_LEAST_GAIN = 1e-9
# Orthogonalising a column leaves errors of a few units in the last place of its largest entry.
_NOISE = 8
# The basis is narrowed from this size on, after a cycle that leaves this share of the residual.
_LARGE, _SLOW = 1 << 14, 1e-2
# The share of a cycle's gain, or of what it leaves, that a narrow basis may spoil.
_SPOILED = 0.05
_SINGLE = str.maketrans("dD", "fF")


class _Rotations(NamedTuple):
    """The least-squares problem, made triangular. ``triangle[j]`` is column j."""

    triangle: Array
    cosines: Array
    sines: Array
    right: Array


@func
def _append(i: int, residual: Residual, basis: Basis, row: int, value: Scalar, z: Array) -> Scalar:
    v = basis.vectors.dtype.type(value)
    basis.vectors[row, i], z[i] = v, residual.preconditioned(i, z.dtype.type(v))
    return residual.wide.type(v)


@func
def _first_vector(
    i: int, inside: bool, residual: Residual, basis: Basis, vectors: Any, gain: Scalar
) -> None:
    z, x, start = vectors
    if inside:
        _append(i, residual, basis, 0, residual.r[i] * gain, z)
        start[i] = x[i]


@kernel(checked=False)
def _begin(
    sweep: Sweep, residual: Residual, basis: Basis, z: Array, x: Array, start: Array, state: Array
) -> None:
    length = state[FIRST_NORM]
    gain = power_of_two(1 / length)
    if is_leader():
        basis.newest[0], state[_ESTIMATE] = 0, length
        basis.shrinks[0] = 1 / (length * gain) if length else 0
    sweep.run(_first_vector, residual, basis, (z, x, start), gain)


@func
def _arnoldi_product(row: int, value: Scalar, w: Array, weights: Any) -> tuple[Scalar]:
    kept = masked(value, weights, row)
    w[row] = kept
    return (magnitude(kept),)


@kernel(checked=False)
def _weigh(basis: Basis, dots: Array, triangle: Array, sizes: Partials, state: Array) -> None:
    gain = power_of_two(basis.vectors.shape[1] / sizes.total(0))
    basis.find_coefficients(dots, triangle[int(basis.newest[0])])
    if is_leader():
        state[_GAIN] = gain


@func
def _next_vector(
    i: int, inside: bool, residual: Residual, basis: Basis, vectors: Any, count: int, gain: Scalar
) -> tuple[Scalar]:
    (w, z), term = vectors, gain.dtype.type(0)
    known = basis.combination(i, count)
    if inside:
        value = (w[i] - known) * gain
        term = squared(_append(i, residual, basis, count, value, z))
    return (term,)


@kernel(checked=False)
def _extend(sweep: Sweep, residual: Residual, basis: Basis, vectors: Any, state: Array) -> None:
    sweep.run(_next_vector, residual, basis, vectors, int(basis.newest[0]) + 1, state[_GAIN])


@func
def _earlier_rotations(rotations: _Rotations, j: int) -> tuple[Scalar, Scalar]:
    """Rotate column j as those before it were. Return its diagonal entry, and its largest."""
    column = rotations.triangle[j]
    top = column[0]
    largest = magnitude(top)
    for k in range(j):
        cosine, sine, bottom = rotations.cosines[k], rotations.sines[k], column[k + 1]
        column[k], top = conjugate(cosine) * top + sine * bottom, cosine * bottom - sine * top
        largest = max(largest, magnitude(bottom))
    return top, largest


@kernel(checked=False)
def _rotate(
    squares: Partials,
    basis: Basis,
    rotations: _Rotations,
    unit: Scalar,
    last: Const[bool],
    state: Array,
    flag: Array,
) -> None:
    length = math.sqrt(squares.total(0))
    if not is_leader():
        return
    j, estimate = int(basis.newest[0]), state[_ESTIMATE]
    top, largest = _earlier_rotations(rotations, j)
    bottom = length / state[_GAIN] * basis.shrinks[j]
    diagonal = math.hypot(abs(top), bottom)
    # A column that is lost in rounding is left out.
    sound = usable(diagonal) and diagonal > _NOISE * unit * largest
    cosine, sine = divided(top, diagonal) if sound else 0, bottom / diagonal if sound else 1
    shrink = 1 / length if usable(length) else 0
    if sound:
        rotations.triangle[j, j], rotations.right[j] = diagonal, conjugate(cosine) * estimate
        rotations.cosines[j], rotations.sines[j] = cosine, sine
        basis.newest[0], basis.shrinks[j + 1] = j + 1, shrink
        estimate *= -sine
    state[_ESTIMATE], state[_DECAY] = estimate, sine * sine
    save(state, _SHARE, conjugate(cosine) * (estimate * shrink))
    goes_on = sound and bottom > unit * largest and j + 1 < len(rotations.sines)
    state[TROUBLE] = trouble = Stop.NOT_YET if goes_on else Stop.CYCLE_OVER
    if last:
        conclude(state, flag, (estimate * estimate,), trouble)


@func
def _next_residual(
    i: int, inside: bool, residual: Residual, v: Array, steps: Any, factors: Any, sums: int
) -> tuple[Scalar, ...]:
    decay, share = steps
    terms = (decay.dtype.type(0),) * sums
    if inside:
        terms = residual.keep(i, decay * residual.r[i] + share * v[i], factors)
    return terms


@kernel(checked=False)
def _follow(sweep: Sweep, residual: Residual, basis: Basis, state: Array) -> None:
    v, steps = basis.vectors[basis.newest[0]], (state[_DECAY], load(state, _SHARE, residual.wide))
    sweep.run(_next_residual, residual, v, steps, factors_of(state), sweep.sums)


@kernel(checked=False)
def _back_substitute(basis: Basis, rotations: _Rotations, rest: Array) -> None:
    count = int(basis.newest[0])
    for k in range(thread_index(), count, block_threads()):
        rest[k] = rotations.right[k]
    for j in range(count - 1, -1, -1):
        barrier()
        amount = divided(rest[j], rotations.triangle[j, j].real)
        for k in range(thread_index(), j, block_threads()):
            rest[k] -= rotations.triangle[j, k] * amount
        if thread_index() == 0:
            basis.coefficients[j] = amount * basis.shrinks[j]
    basis.end_coefficients(count)


@func
def _correct(
    i: int, inside: bool, residual: Residual, source: Any, start: Array, x: Array, state: Array
) -> None:
    if isinstance(source, Basis):
        combined = source.combination(i, int(source.newest[0]))
    if inside:
        step = residual.preconditioned(i, combined) if isinstance(source, Basis) else source[i]
        x[i] = step if start is None else start[i] + step * state[UNSCALE]


@kernel(checked=False)
def _add_correction(
    sweep: Sweep, residual: Residual, source: Any, start: Array, x: Array, state: Array
) -> None:
    sweep.run(_correct, residual, source, start, x, state)


class GeneralizedResidual(Recurrence):
    """The recurrence of `gmres`. A run takes as many cycles of `restart` iterations as it needs.

    Attributes
    ----------
    after_cycle
        If set, it is called whenever `x` has been formed.
    """

    name = "gmres"
    needs_symmetry = False

    def __init__(
        self,
        A: Operator,
        b: Buffer,
        x: Buffer,
        preconditioner: Operator | Diagonal,
        weights: Diagonal = None,
        restart: int = DEFAULT_RESTART,
    ) -> None:
        self._length = max(1, min(restart, len(x)))
        self.after_cycle: Callable[[], None] | None = None
        self.suspicion = "the matrix is singular or nearly so"
        if restart < len(x):
            self.suspicion += f", or cycles of {restart} iterations are too short for it"
        super().__init__(A, b, x, preconditioner, weights)

    @override
    def _allocate(self) -> None:
        length, device, wide, real = self._length, self.x.device, self._wide, self._state.dtype
        triangle = Buffer.empty(device, (length, length), wide)
        cosines, right, self._rest = (Buffer.empty(device, length, wide) for _ in range(3))
        self._rotations = _Rotations(triangle, cosines, Buffer.empty(device, length, real), right)
        self._arnoldi = Arnoldi(device, len(self.x), self.x.dtype, length)
        self._product = self._arnoldi.w
        self._other_step: Step | None = None
        self._may_narrow = False
        self._start, self._z = self._vector(), self._vector()
        self._preconditioned = self._vector() if self._M else self._z
        self._plain, self._extending = self._summation(0), self._summation(1)
        weighted = isinstance(self._residual.weights, Buffer)
        self._following = self._summation(self._norm_count) if weighted else None
        self._goals: list[float] = []
        self._start_norm = math.inf

    @property
    def _basis(self) -> Basis:
        return self._arnoldi.basis

    @property
    def _narrow(self) -> bool:
        return bool(self._basis.vectors.dtype != self.x.dtype)

    def _set_narrow(self, narrow: bool) -> None:
        if narrow != self._narrow:
            dtype = np.dtype(self.x.dtype.char.translate(_SINGLE)) if narrow else self.x.dtype
            self._arnoldi.store_as(dtype)
            self._step, self._other_step = self._other_step, self._step
            self._unit = self._state.dtype.type(np.finfo(dtype).eps)

    @override
    def restart(self, goals: list[float]) -> None:
        self._set_narrow(False)
        self._may_narrow = self.x.dtype.char in "dD" and len(self.x) >= _LARGE and not self._M
        self._goals = list(goals)
        if not self._following:
            # The norms are multiples of each other.
            pairs = zip(goals[: self._norm_count], self._measured, strict=False)
            shares = [goal / norm for goal, norm in pairs if norm]
            self._goals[0] = min(shares, default=0.0) * self._measured[0]
        self._aim(self._goals, 0)

    @override
    def _begin(self) -> None:
        plain, self._start_norm = self._plain, self._measured[0]
        plain.launch(_begin)(
            plain.sweep, self._residual, self._basis, self._z, self.x, self._start, self._state
        )

    @override
    def _iterate(self) -> None:
        residual, basis, state, w = self._residual, self._basis, self._state, self._product
        extending, following, rotations = self._extending, self._following, self._rotations
        if self._M:
            self._M.apply(self._z, self._preconditioned)
        sizes = self.A.apply_then(
            self._preconditioned, w, _arnoldi_product, w, residual.weights, sums=1
        )
        dots = self._arnoldi.project()
        self._launch_alone(_weigh)(
            basis, dots, rotations.triangle, self._for_one_block(sizes), state
        )
        extending.launch(_extend)(extending.sweep, residual, basis, (w, self._z), state)
        squares = self._for_one_block(extending)
        self._launch_alone(_rotate)(
            squares, basis, rotations, self._unit, following is None, state, self._flag
        )
        if following:
            following.launch(_follow)(following.sweep, residual, basis, state)
            self._judge(following)

    def _form_solution(self) -> None:
        self._launch_alone(_back_substitute)(self._basis, self._rotations, self._rest)
        launch, sweep = self._plain.launch(_add_correction), self._plain.sweep
        source: Basis | Buffer = self._basis
        if self._M:
            launch(sweep, self._residual, source, None, self._product, self._state)
            self._M.apply(self._product, source := self._preconditioned)
        launch(sweep, self._residual, source, self._start, self.x, self._state)

    @override
    def run(
        self,
        most: int,
        callback: Callable[[], None] | None = None,
        progress: Progress | None = None,
    ) -> tuple[int, Stop]:
        done, stop = 0, Stop.NOT_YET

        def report(more: int, norm: float) -> None:
            if progress:
                progress(done + more, norm)

        while done < most and stop == Stop.NOT_YET:
            more, stop = super().run(most - done, callback, progress and report)
            done += more
            self._form_solution()
            if stop == Stop.CYCLE_OVER:
                stop = self._next_cycle()
            if self.after_cycle is not None:
                self.after_cycle()
        return done, stop

    def _next_cycle(self) -> Stop:
        start, narrow = self._start_norm, self._narrow
        estimate, norm = abs(self._scalars[_ESTIMATE]) * self._scalars[UNSCALE], self.measure()[0]
        gained = norm < (1 - _LEAST_GAIN) * start
        if not (gained or narrow):
            # If the cycle saw a gain that is not there, rounding is to blame.
            if estimate < 0.999 * start:
                return Stop.AT_GOAL
            transfer.copy(self._start, self.x)
            return Stop.STALLED
        if not gained:
            transfer.copy(self._start, self.x)
            self.measure()
        if narrow and not (
            gained and norm - estimate <= _SPOILED * min(start - estimate, estimate)
        ):
            self._may_narrow = False
        self._set_narrow(self._may_narrow and norm > _SLOW * start)
        self._aim(self._goals, self._count)
        return Stop.NOT_YET

    @override
    def retreat(self, norm: float) -> bool:
        if astray := not norm <= 2 * self._start_norm:
            transfer.copy(self._start, self.x)
        return astray

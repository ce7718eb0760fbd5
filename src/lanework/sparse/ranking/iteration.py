"""The iteration of PageRank, with its scalars on the device.

Let G take the walk one step, so that the ranks solve ``G x = x``. Whatever vector p is pushed,
``x += p`` and ``r -= p - G p`` keep ``r = G x - x``. Since G shrinks a vector that adds up to zero
by `alpha`, the error of ``x + r`` is at most ``alpha |r| / (1 - alpha)`` in the 1-norm. The bound
thus holds for any p, and that freedom is used twice:

- BiCGStab chooses p. Where it falls behind plain steps, ``p = r``, those take over for a while.
- What a node sends along each edge, its share, is rounded to float32, which halves the memory
  that edges read at random. With whole weights it is also rounded to a grid on which every sum is
  exact, so the order of a node's edges changes nothing, and symmetric nodes tie. What is rounded
  off stays in r.

A pass is one product, which reads the edges, and one sweep over the nodes.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lanework.lang.function import func
from lanework.lang.intrinsics import thread_index, unroll
from lanework.lang.math.scaling import exponent, ldexp
from lanework.lang.types import Array, Scalar
from lanework.primitives.summation import Partials, Summation, Sweep
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.runtime.step import record
from lanework.sparse.formats import Storage
from lanework.sparse.products import multiply_then
from lanework.sparse.ranking.links import Links
from lanework.sparse.vectors import ROUNDING, as_it_is, converted, noise

# What scaling the jumps and the result can add to the error.
_LAST_ROUNDINGS = 8 * ROUNDING
LEAST_TOLERANCE = 1e-15
# The roundings that a term meets in a pass: in the sums into and out of a node, of 128 terms and a
# tree each, and in the sweep.
_ROUNDINGS = 400
# BiCGStab's residual is erratic, and may exceed what plain steps promise by so much.
_LEEWAY = 1000.0
_FIRST_STRETCH = 16
# After so many passes, a graph of so many edges may be worth converting to another format.
_FIRST_PASSES, _MANY_EDGES = 8, 1 << 18

# What the sweep does: x += STEP p, and the next p is r + TURN (direction - STEP its image), on the
# grid that adding ROUNDER makes. With KEEP, this p becomes the direction.
_STEP, _TURN, _KEEP, _ROUNDER = range(4)
# What it found: the part of p that jumps, and the 1-norms of p, of r and of the direction.
_JUMPING, _PUSHED, _NORM, _KEPT = range(4, 8)
# The stage of the next pass, and BiCGStab's scalars.
_STAGE, _RHO, _FIRST_STEP, _PROMISE, _PLAIN_STEPS, _STRETCH = range(8, 14)
# For the bound: the sum of the norms of all that was added up, and the passes that took.
_ALPHA, _TOLERANCE, _WHOLE, _BASE, _MOVED, _PASSES, _BOUND, _STOP, _SCALARS = range(14, 23)
_PLAIN, _FIRST_HALF, _SECOND_HALF = range(3)


class Stop(enum.IntEnum):
    """Why the device ended a run."""

    NOT_YET = 0
    PROVEN = 1
    AT_ROUNDING = 2


class _Nodes(NamedTuple):
    """The vectors. `image` is ``p - G p``; `direction` and its image only steer, so are float32."""

    out_weights: Array
    jumps: Array
    x: Array
    residual: Array
    image: Array
    shares: Array
    direction: Array
    direction_image: Array

    @func
    def ways(self, i: int) -> Scalar:
        """Return how many shares make a node's push. A dangling node has one, which jumps."""
        return self.out_weights[i] if self.out_weights[i] > 0 else 1.0


@func
def _receive(i: int, inflow: Scalar, nodes: _Nodes, state: Array) -> tuple[Scalar, ...]:
    pushed = nodes.shares[i] * nodes.ways(i)
    image = pushed - state[_ALPHA] * inflow - state[_JUMPING] * nodes.jumps[i]
    nodes.image[i], residual, shadow = image, nodes.residual[i], noise(i)
    return shadow * image, shadow * residual, image * residual, image * image


@kernel(checked=False)
def _steer(sums: Partials, state: Array) -> None:
    """Choose the length of this step, and the next push."""
    shadow_image, shadow_residual, along, square = tuple(sums.total(k) for k in unroll(4))
    if thread_index() > 0:
        return
    stage, norm, pushed, step, turn = state[_STAGE], state[_NORM], state[_PUSHED], 1.0, 0.0
    following = _FIRST_HALF
    if stage == _FIRST_HALF:
        step, following = shadow_residual / shadow_image, _SECOND_HALF
        state[_RHO], state[_FIRST_STEP], state[_KEPT] = shadow_residual, step, pushed
    elif stage == _SECOND_HALF:
        step = along / square
        turn = (shadow_residual - step * shadow_image) / state[_RHO] * (state[_FIRST_STEP] / step)
    else:
        state[_PLAIN_STEPS] -= 1
        following = _PLAIN if state[_PLAIN_STEPS] > 0 else _FIRST_HALF
    if stage != _PLAIN:
        # No useful step is much longer than the bound on the error.
        longest = _LEEWAY * norm / (1 - state[_ALPHA])
        sound = abs(step) * pushed <= longest and abs(turn) * state[_KEPT] <= longest
        if not sound or norm > _LEEWAY * state[_PROMISE]:
            step, turn, following = 0.0, 0.0, _PLAIN
            state[_PLAIN_STEPS], state[_STRETCH] = state[_STRETCH], 2 * state[_STRETCH]
    state[_STEP], state[_TURN], state[_KEEP] = step, turn, stage == _FIRST_HALF
    state[_STAGE] = following
    state[_MOVED] += abs(step) * pushed + norm
    state[_PASSES] += 1
    # An image is at most twice as long as its vector, so this bounds the next push.
    most = norm + 2 * abs(step) * pushed + abs(turn) * (1 + 2 * abs(step)) * state[_KEPT]
    state[_ROUNDER] = ldexp(np.float64(3), exponent(most)) * state[_WHOLE]


@func
def _advance(i: int, inside: bool, nodes: _Nodes, state: Array) -> tuple[Scalar, ...]:
    terms = (np.float64(0),) * 4
    if inside:
        step, ways, image = state[_STEP], nodes.ways(i), nodes.image[i]
        pushed = nodes.shares[i] * ways
        nodes.x[i] = x = nodes.x[i] + step * pushed
        nodes.residual[i] = wanted = residual = nodes.residual[i] - step * image
        if state[_KEEP]:
            nodes.direction[i], nodes.direction_image[i] = pushed, image
        elif state[_TURN]:
            wanted += state[_TURN] * (nodes.direction[i] - step * nodes.direction_image[i])
        nodes.shares[i] = share = np.float32((wanted / ways + state[_ROUNDER]) - state[_ROUNDER])
        pushed = share * ways
        jumping = (1 - state[_ALPHA]) * pushed if nodes.out_weights[i] > 0 else pushed
        terms = jumping, abs(pushed), abs(residual), x
    return terms


@kernel(checked=False)
def _push(sweep: Sweep, nodes: _Nodes, state: Array) -> None:
    sweep.run(_advance, nodes, state)


@kernel(checked=False)
def _judge(sums: Partials, state: Array, flag: Array) -> None:
    """Bound the error, and stop if that is small enough, or if rounding makes up most of it."""
    jumping, pushed, norm, total = tuple(sums.total(k) for k in unroll(4))
    if thread_index() > 0:
        return
    alpha, passes, scale = state[_ALPHA], state[_PASSES], state[_BASE] + total
    state[_JUMPING], state[_PUSHED], state[_NORM] = jumping, pushed, norm
    promised = min(norm, alpha * state[_PROMISE])
    state[_PROMISE] = norm if state[_STAGE] == _PLAIN or passes <= 1 else promised
    left = alpha * norm / (1 - alpha) * (1 + _ROUNDINGS * ROUNDING)
    # Errors in r count as a residual does, and those in x as they are. Scaling can double both.
    rounded = 2 * ROUNDING * state[_MOVED] * (_ROUNDINGS / (1 - alpha) + passes)
    bound, stop = (left + rounded) / scale + _LAST_ROUNDINGS, Stop.NOT_YET
    if passes > 0:
        if 0 < bound < state[_TOLERANCE] and scale > 0:
            stop = Stop.PROVEN
        elif 4 * left <= rounded:
            stop = Stop.AT_ROUNDING
    state[_BOUND], state[_STOP], flag[0] = bound, stop, stop != Stop.NOT_YET


class Iteration:
    """The vectors of one graph, and the recorded pass over them.

    Attributes
    ----------
    x, residual
        The iterate, or after a restart its correction, and the residual.
    passes, bound
        The passes so far, and the bound on the error.
    """

    def __init__(self, links: Links, jumps: Buffer, alpha: float, tol: float) -> None:
        device, size = jumps.device, len(jumps)
        self.links, self.jumps, self.alpha, self._tol = links, jumps, alpha, tol
        self.passes, self.bound = 0, math.inf
        wide, narrow = (transfer.zeros(device, (3, size), kind) for kind in ("f8", "f4"))
        self.x, self.residual = wide[0], wide[1]
        self._nodes = _Nodes(
            links.out_weights, jumps, *(block[k] for block in (wide, narrow) for k in range(3))
        )
        self._state = Buffer.empty(device, _SCALARS, np.float64)
        self._flag = Buffer.empty(device, 1, np.int32)
        self._pushing = Summation(device, size, 4, unrolled=device.tuning.serial_blocks)
        self._threads = device.tuning.streaming_threads
        self._record(as_it_is(links.incoming))
        # From x = 0 and r = 0, a plain step pushes the jumps.
        transfer.copy(jumps, self._nodes.direction)
        self._begin({_TURN: 1, _STAGE: _PLAIN, _ROUNDER: 6 * links.whole})

    def _record(self, storage: Storage) -> None:
        self._storage, nodes, state = storage, self._nodes, self._state
        with record(state.device) as self._pass:
            sums = multiply_then(storage, nodes.shares, nodes.image, _receive, nodes, state, sums=4)
            _steer.blocks(1, self._threads)(sums.partials(4 * self._threads), state)
            self._sweep()

    def _sweep(self) -> None:
        pushing, state = self._pushing, self._state
        pushing.launch(_push)(pushing.sweep, self._nodes, state)
        _judge.blocks(1, self._threads)(pushing.partials(4 * self._threads), state, self._flag)

    def _begin(self, scalars: dict[int, float]) -> None:
        fixed = {_ALPHA: self.alpha, _TOLERANCE: self._tol, _WHOLE: self.links.whole}
        state = np.zeros(_SCALARS)
        for place, value in (fixed | {_STRETCH: _FIRST_STRETCH} | scalars).items():
            state[place] = value
        self._state.device.upload(self._state.address, state)
        self._sweep()

    def restart(self, residual: Buffer) -> None:
        """Begin to correct ranks that add up to 1, and have this residual."""
        transfer.fill(self.x, 0)
        transfer.fill(self._nodes.shares, 0)
        transfer.copy(residual, self.residual)
        # A pass that pushes nothing finds the norm on which the grid depends.
        self._begin({_BASE: 1, _STAGE: _PLAIN, _ROUNDER: 2.0**200})

    def run(self, most: int, progress: Callable[[int, float], None] | None) -> Stop:
        """Make up to so many passes, and say why they ended."""
        if self.passes or most <= _FIRST_PASSES or self.links.incoming.entries < _MANY_EDGES:
            return self._run(most, progress)
        if stop := self._run(_FIRST_PASSES, progress):
            return stop
        # This guess decides only the format, which changes no bit.
        rate = min(abs(self.bound * (1 - self.alpha)) ** (1 / _FIRST_PASSES), self.alpha)
        expected = math.log(self._tol / abs(self.bound)) / math.log(rate) if 0 < rate < 1 else 1
        left = int(min(expected, most))
        if left > 2 * _FIRST_PASSES:
            storage = converted(self.links.incoming, left, self._storage)
            if storage is not self._storage:
                self._record(storage)
        return self._run(most - _FIRST_PASSES, progress)

    def _run(self, most: int, progress: Callable[[int, float], None] | None) -> Stop:
        def report(done: int) -> None:
            if progress and done:
                progress(self.passes + done, min(float(transfer.read(self._state[_BOUND])), 2.0))

        self.passes += self._pass.run(most, until=self._flag, progress=report)
        state = transfer.read(self._state)
        self.bound = float(state[_BOUND])
        return Stop(int(state[_STOP]))

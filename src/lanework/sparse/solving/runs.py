"""One attempt at one right-hand side."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import override

from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.sparse.krylov.convergence import Driver, next_checkpoint
from lanework.sparse.krylov.diagnosis import require_finite
from lanework.sparse.krylov.recurrence import Recurrence, Stop
from lanework.sparse.solving.strategy import Patience, is_too_slow
from lanework.sparse.solving.weights import Weights

# An unfit matrix may still converge. It gets at least so long, and as long as it makes progress.
_BENEFIT_OF_DOUBT = 1000
# By so much a sound right-hand side may exceed what typical rows make of the solution.
_HEADROOM = 1000


class Run(Driver):
    """Adds the penalty rows, the history, patience, and a copy of the best `x` at checkpoints.

    Attributes
    ----------
    history
        The relative residual at the start and after each iteration, without the penalty rows.
    known_flaw
        What is known to be wrong with the system before the first iteration.
    too_slow
        Whether patience ran out.
    """

    def __init__(
        self,
        recurrence: Recurrence,
        weights: Weights | None,
        maxiter: int,
        patience: Patience,
        progress: Callable[[int, float], None] | None,
    ) -> None:
        super().__init__(recurrence, maxiter)
        self._weights, self._patience, self._progress = weights, patience, progress
        self._guess: Buffer | None = None
        self._best: Buffer | None = None
        self._first = self._least = self._milestone = math.inf
        self._milestone_at, self._rtol = 0, 0.0
        self.bounds: list[float] = []
        self.history: list[float] = []
        self.known_flaw: str | None = None
        self.too_slow = False

    @property
    def residual(self) -> float:
        """The true relative residual, as last measured."""
        return self.norms[-1] / (self._whole or 1.0)

    @property
    def meets_plain_bounds(self) -> bool:
        """Whether only the scaled norms, if any, fall short."""
        return self.norms[0] <= self.bounds[0] and self.norms[-1] <= self.bounds[-1]

    @property
    def stalled_near_goal(self) -> bool:
        """Whether restarts ceased to gain, with no flaw to blame and each norm near its bound."""
        pairs = zip(self.norms, self.bounds, strict=True)
        near = all(norm <= _HEADROOM * bound for norm, bound in pairs)
        return near and not (self.flaw or self.too_slow) and self.iterations < self.maxiter

    def solve(self, rtol: float, guess: Buffer | None) -> str | None:
        """Leave a solution in the recurrence's `x`, or say why there is none."""
        transfer.fill(self.recurrence.x, 0)
        self.measure_right_hand_side()
        if self._weights and self._weights.has_penalties:
            self.measure()
        self.bounds = [*(rtol * norm for norm in self.norms[:-1]), rtol * self._whole]
        self._first, self._rtol, start = self.norms[0] or 1.0, rtol, self.norms
        if guess is not None and self.norms[0]:
            self._guess = self._best = guess
            transfer.copy(guess, self.recurrence.x)
            if not math.isfinite(self.measure()[0]):
                require_finite(self.recurrence.A, "A")
                raise ValueError("x0 holds NaN or infinity, or is too large")
        self._least = self.norms[0]
        self.history.append(self._least / self._first)
        failure = self.converge(self.bounds)
        if not failure and self._weights and self._weights.may_hide_ties and start[2]:
            # A penalty that ties two unknowns fills every norm of b, and hides their common motion.
            bound = _HEADROOM * rtol * self._weights.typical_load(self.recurrence.x, start[2])
            if self.norms[0] > bound:
                self._rtol = bound / self._first
                failure = self.converge([bound, *self.bounds[1:]])
        if self.iterations and math.isfinite(self.norms[0]):
            self.history[-1] = self.norms[0] / self._first
        if failure and self.too_slow and not self.flaw:
            return "it converges too slowly"
        return failure

    def go_to_best(self) -> None:
        """After a failure, leave in `x` the best that was seen."""
        if not self.norms[0] <= self._least:
            self._go_back(self._best)
        # An unfit matrix can take `x` from its best to nonsense between two checkpoints.
        least = min(self.history)
        if self.flaw and least < self.norms[0] / self._first / 2:
            self._go_back(self._guess, self.history.index(least))

    def _go_back(self, start: Buffer | None, iterations: int = 0) -> None:
        """Repeat some iterations from an earlier `x`, or from 0, unless that turns out worse."""
        recurrence, norms = self.recurrence, self.norms
        latest = transfer.duplicate(recurrence.x)
        if start is None:
            transfer.fill(recurrence.x, 0)
        else:
            transfer.copy(start, recurrence.x)
        self.measure()
        if iterations:
            recurrence.restart([0.0] * len(norms))
            recurrence.run(iterations)
            self.measure()
        if math.isfinite(norms[0]) and not self.norms[0] < norms[0]:
            transfer.copy(latest, recurrence.x)
            self.norms = norms

    @override
    def measure(self, at_zero: bool = False) -> list[float]:
        if self._weights and not at_zero:
            self._weights.settle(self.recurrence.b, self.recurrence.x)
        return super().measure(at_zero)

    @override
    def iterate(self) -> Stop:
        while self.iterations < self.maxiter:
            most = min(next_checkpoint(self.iterations), self.maxiter - self.iterations)
            most = int(min(most, max(self._patience.least, self.iterations)))
            done, stop = self.recurrence.run(most, progress=self._progress and self._report)
            norms = self.recurrence.history(done)
            self._report(done, float(norms[-1]))
            self.iterations += done
            self.history += (norms / self._first).tolist()
            if stop == Stop.NOT_YET:
                self._keep_if_best(float(norms[-1]))
            if stop != Stop.AT_GOAL and self._is_hopeless():
                break
            if stop != Stop.NOT_YET:
                return stop
        return Stop.NOT_YET

    def _keep_if_best(self, norm: float) -> None:
        if norm < self._least:
            self._least, self._best = norm, None
            self._best = transfer.duplicate(self.recurrence.x)
        if self._least < self._milestone / 2:
            self._milestone, self._milestone_at = self._least, self.iterations

    def _is_hopeless(self) -> bool:
        self.too_slow = is_too_slow(self._patience, self.history, self._rtol)
        if self.too_slow or (self._patience != Patience() and self.recurrence.indefinite):
            return True
        stalled = self.iterations > max(_BENEFIT_OF_DOUBT, 3 * self._milestone_at)
        return stalled and self.find_flaw() is not None

    def _report(self, done: int, norm: float) -> None:
        if self._progress:
            self._progress(self.iterations + done, norm / self._first)

    @override
    def find_flaw(self) -> str | None:
        return self.known_flaw or self.recurrence.indefinite

"""The search for one solution, from plan to plan."""

from __future__ import annotations

import dataclasses
import enum
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.sparse.krylov.recurrence import Indefinite, Recurrence
from lanework.sparse.preconditioners import Breakdown
from lanework.sparse.solving import obstacles
from lanework.sparse.solving.results import Attempt, Solution
from lanework.sparse.solving.runs import Run
from lanework.sparse.solving.strategy import LARGE, Plan, without_limit
from lanework.sparse.solving.system import System

# Rounding makes a small, ill-conditioned system take many times n iterations.
_LEAST_MAXITER = 10_000
# Rounding leaves more than this of the residual only if the matrix is as good as singular.
_FAR_OFF = 1e-4


class Goal(NamedTuple):
    """What a caller asks of one solve."""

    rtol: float
    maxiter: int | None
    progress: Callable[[int, float], None] | None


class _End(enum.Enum):
    """Why an attempt was given up."""

    OUT_OF_ITERATIONS = enum.auto()
    ROUNDING = enum.auto()
    INDEFINITE = enum.auto()
    SLOW = enum.auto()
    OTHER = enum.auto()


class Climb:
    """Writes a solution to `x`, or the best that was found."""

    def __init__(
        self, system: System, b: Buffer, guess: Buffer | None, x: Buffer, goal: Goal
    ) -> None:
        self._system, self._b, self._guess, self._x, self._goal = system, b, guess, x, goal
        self._attempts: list[Attempt] = []
        self._ends: dict[Plan, _End] = {}
        self._unbuilt: set[Plan] = set()
        self._best: tuple[float, Solution] | None = None
        self._spent = 0
        # The most telling failure so far, and what a factorisation found.
        self._cause: str | None = None
        self._singularity: str | None = None

    def run(self) -> tuple[Solution, str | None]:
        """Return the solution; or the best that there is, and why it is none."""
        verdict = None
        for plan in filter(self._is_worth_trying, self._plans()):
            try:
                recurrence = self._system.recurrence_for(plan, self._b)
            except Breakdown as error:
                self._attempts.append(Attempt(plan.method, plan.preconditioner, 0, str(error)))
                self._unbuilt.add(without_limit(plan))
                continue
            run, failure = self._attempt(plan, recurrence)
            if failure is None:
                self._system.proven = plan
                return self._solution(plan, run), None
            if verdict := self._give_up(plan, run, failure):
                break
        if self._best is None:
            return self._start()
        best = dataclasses.replace(self._best[1], attempts=tuple(self._attempts))
        return best, verdict or self._singularity or self._cause

    def _plans(self) -> Iterator[Plan]:
        """What worked last goes first. What was only slow gets all the time it wants, last."""
        if self._system.proven:
            yield self._system.proven
        yield from self._system.plans
        slow = [plan for plan, end in self._ends.items() if end is _End.SLOW]
        yield from (without_limit(plan) for plan in slow if plan.preconditioner != "ilut")

    def _is_worth_trying(self, plan: Plan) -> bool:
        ends = self._ends.items()
        earlier = [end for each, end in ends if without_limit(each) == without_limit(plan)]
        if plan in self._ends or without_limit(plan) in self._unbuilt or {*earlier} - {_End.SLOW}:
            return False
        return plan.method != "cg" or _End.INDEFINITE not in self._ends.values()

    def _report(self, iterations: int, residual: float) -> None:
        if self._goal.progress:
            self._goal.progress(self._spent + iterations, residual)

    def _attempt(self, plan: Plan, recurrence: Recurrence) -> tuple[Run, str | None]:
        system, (rtol, maxiter, progress) = self._system, self._goal
        most = max(10 * len(self._b), _LEAST_MAXITER) if maxiter is None else maxiter - self._spent
        report = self._report if progress else None
        run = Run(recurrence, system.findings.weights, most, plan.patience, report)
        self._singularity = getattr(system.preconditioner, "flaw", None) or self._singularity
        run.known_flaw = self._singularity or system.flaw_for(plan.method)
        failure = run.solve(rtol, self._guess)
        self._spent += run.iterations
        # Our further bounds may be beyond float64 where the caller's is not.
        if failure and run.meets_plain_bounds:
            waived = (
                self._is_within_rounding(recurrence) if system.matrix else run.stalled_near_goal
            )
            failure = None if waived else failure
        return run, failure

    def _is_within_rounding(self, recurrence: Recurrence) -> bool:
        matrix, weights = self._system.matrix, self._system.findings.weights
        if matrix is None or weights is None:
            return False
        return obstacles.is_within_rounding(matrix, recurrence.b, recurrence.x, weights.values)

    def _end_of(self, run: Run) -> _End:
        if self._spent == self._goal.maxiter:
            return _End.OUT_OF_ITERATIONS
        if self._is_within_rounding(run.recurrence):
            return _End.ROUNDING
        if self._system.method == "auto" and run.recurrence.indefinite is Indefinite.MATRIX:
            return _End.INDEFINITE
        return _End.SLOW if run.too_slow else _End.OTHER

    def _give_up(self, plan: Plan, run: Run, failure: str) -> str | None:
        """Note a failure. Return the reason to try nothing else, if there is one."""
        system, first = self._system, not self._ends
        end = self._ends[plan] = self._end_of(run)
        sound = end is _End.ROUNDING and run.residual <= _FAR_OFF
        if end is _End.ROUNDING:
            failure = self._singularity or _blame_rounding(run.residual)
        elif end is _End.OUT_OF_ITERATIONS:
            failure = f"the limit of {self._spent:,} iterations was reached"
            failure += f", because {run.flaw}" if run.flaw else ""
        self._attempts.append(Attempt(plan.method, plan.preconditioner, run.iterations, failure))
        run.go_to_best()
        if self._best is None or run.norms[0] < self._best[0]:
            self._best = run.norms[0], self._solution(plan, run)
            self._cause = failure if end is not _End.SLOW else self._cause or failure
        if first and system.matrix is not None:
            hermitian, modes = system.findings.traits.hermitian, system.hints.get("near_null_space")
            b, bound = run.recurrence.b, run.bounds[-1]
            if obstacle := obstacles.inconsistency(system.matrix, hermitian, modes, b, bound):
                return obstacle
        # Another method may end a little nearer, which is worth a look only if that is cheap.
        hopeless = sound and (len(self._b) >= LARGE or run.residual > 100 * self._goal.rtol)
        exact = end is _End.ROUNDING and plan.is_direct and not self._singularity
        return failure if hopeless or exact or end is _End.OUT_OF_ITERATIONS else None

    def _start(self) -> tuple[Solution, str | None]:
        """Return the first guess, when no preconditioner could be built."""
        self._goal, plan = self._goal._replace(maxiter=0), self._system.plans[0]
        bare = plan._replace(preconditioner="none", options=())
        run, failure = self._attempt(bare, self._system.recurrence_for(bare, self._b))
        reason = f"{plan.preconditioner} cannot be set up: {self._attempts[-1].failure}"
        return self._solution(plan, run), reason if failure else None

    def _solution(self, plan: Plan, run: Run) -> Solution:
        """Take a run's `x` as the result."""
        transfer.copy(run.recurrence.x, self._x)
        return Solution(
            self._x,
            run.iterations,
            run.residual,
            np.array(run.history),
            plan.method,
            plan.preconditioner,
            tuple(self._attempts),
        )


def _blame_rounding(residual: float) -> str:
    symptom = "rounding in float64 keeps the residual above the tolerance"
    if not 0 < residual <= _FAR_OFF:
        return f"{symptom}, because the matrix is singular or nearly so"
    enough = 10.0 ** math.ceil(math.log10(2 * residual))
    return f"{symptom}, as it would for any solver; rtol={enough:g} can be met"

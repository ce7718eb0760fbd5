"""A matrix with all that was set up for it, and the climb through the plans."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.operation import working_device
from lanework.sparse.krylov import METHODS
from lanework.sparse.krylov.diagnosis import require_finite
from lanework.sparse.krylov.recurrence import Diagonal, Recurrence
from lanework.sparse.operators import MatrixOperator, Operator, as_operator, widened
from lanework.sparse.preconditioners import Breakdown, build_preconditioner
from lanework.sparse.preconditioners.jacobi import Jacobi
from lanework.sparse.solving import obstacles
from lanework.sparse.solving.results import Attempt, Solution
from lanework.sparse.solving.runs import Run
from lanework.sparse.solving.strategy import LARGE, NEEDS_SYMMETRY, Plan, make_plans, without_limit
from lanework.sparse.solving.weights import Weights
from lanework.sparse.traits import Traits, is_hermitian, traits_of

# Rounding makes a small, ill-conditioned system take many times n iterations.
_LEAST_MAXITER = 10_000
_HINTS = {"amg": ("near_null_space", "block_size"), "block-jacobi": ("block_size",)}


class Goal(NamedTuple):
    """What a caller asks of one solve."""

    rtol: float
    maxiter: int | None
    progress: Callable[[int, float], None] | None


class System:
    """A square matrix or operator, and the preconditioner and recurrence that were last used.

    `hints` are what the caller knows of the problem, for the preconditioners that can use it.
    """

    def __init__(
        self, A: Operator, method: str, preconditioner: Any, hints: dict[str, Any]
    ) -> None:
        self.A, self.method, self._hints = A, method, hints
        self.matrix = A if isinstance(A, MatrixOperator) else None
        self._model = self.matrix
        """What preconditioners are built from."""
        self.weights: Weights | None = None
        """A matrix's, once its `traits` are known."""
        self._given: Operator | None = None
        if not isinstance(preconditioner, str):
            self._given = as_operator(preconditioner, "the preconditioner", A.shape[0])
            preconditioner = getattr(preconditioner, "name", "given")
        elif not self.matrix and preconditioner == "auto":
            preconditioner = "jacobi" if A.has_diagonal else "none"
        elif not self.matrix and preconditioner not in ("none", A.has_diagonal and "jacobi"):
            raise ValueError(
                f"the preconditioner {preconditioner} needs entries of A, which this operator does "
                "not give"
            )
        self._preconditioner: str = preconditioner
        self._built: tuple[Any, Operator | Diagonal] | None = None
        self._recurrence: tuple[Any, Recurrence] | None = None
        self.proven: Plan | None = None
        """The plan that gave the latest solution."""

    @functools.cached_property
    def traits(self) -> Traits:
        """The symmetry, and the signs of the diagonal. An operator's are taken to be positive."""
        if not self.matrix:
            return Traits(is_hermitian(self.A), self.A.shape[0], 0, 0)
        traits = traits_of(self.matrix)
        self.weights = Weights(self.matrix, traits.looks_definite)
        if self.weights.has_penalties and not traits.hermitian:
            # A constraint that replaces a row and leaves its column spoils no symmetry that counts.
            free = self.weights.uncoupled()
            if (of_free := traits_of(free)).hermitian:
                self._model, traits = free, of_free
                self.weights = Weights(self.matrix, traits.looks_definite)
        return traits

    @functools.cached_property
    def plans(self) -> list[Plan]:
        """What to try, in order."""
        size = self.A.shape[0], self.matrix.rows.entries if self.matrix else 0
        has_modes = "near_null_space" in self._hints
        return make_plans(self.method, self._preconditioner, self.traits, size, has_modes)

    @property
    def preconditioner(self) -> Operator | Diagonal:
        """What was set up last."""
        return self._built and self._built[1]

    def prepare(self) -> None:
        """Set up the first plan. If that breaks down, a solve will report it."""
        try:
            self._set_up(self.proven or self.plans[0])
        except Breakdown:
            self._built = None

    def _set_up(self, plan: Plan) -> Operator | Diagonal:
        key = plan.preconditioner, plan.options
        if self._built is None or self._built[0] != key:
            self._built = self._recurrence = None
            self._built = key, self._build(*key)
        return self._built[1]

    def _build(self, name: str, options: Any) -> Operator | Diagonal:
        if self._given is not None:
            return self._given.inverse if isinstance(self._given, Jacobi) else self._given
        if name == "none":
            return None
        if name == "jacobi" and self.weights and self.traits.looks_definite:
            return self.weights.values
        if name == "jacobi":
            return self.A.inverse_diagonal(widened(self.A.dtype, working_device()))
        assert self._model
        require_finite(self.A, "A")
        hints = {key: self._hints[key] for key in _HINTS.get(name, ()) if key in self._hints}
        return build_preconditioner(name, self._model, self.traits, **hints, **dict(options))

    def recurrence_for(self, plan: Plan, b: Buffer) -> Recurrence:
        """Return a recurrence with `b` in it. It is kept, and so is the step that it records."""
        M = self._set_up(plan)
        unfit = plan.method in NEEDS_SYMMETRY and not getattr(M, "symmetric", True)
        if unfit and self.method == "auto":
            raise Breakdown("the preconditioner is not symmetric and definite")
        key = plan.method, self.solution_type(b)
        if self._recurrence is None or self._recurrence[0] != key:
            self._recurrence = None
            side, x = (Buffer.empty(b.device, len(b), key[1]) for _ in range(2))
            weights = self.weights and self.weights.values
            self._recurrence = key, METHODS[plan.method](self.A, side, x, M, weights)
        transfer.copy(b, self._recurrence[1].b)
        return self._recurrence[1]

    def solution_type(self, b: Buffer) -> np.dtype[Any]:
        """Return float64, or complex128 if anything is complex."""
        kinds = [self.A.dtype, b.dtype, *([self._given.dtype] if self._given else [])]
        return widened(np.result_type(*kinds), b.device)

    def flaw_for(self, method: str) -> str | None:
        """Say what the traits hold against a method."""
        traits = self.traits
        if method in NEEDS_SYMMETRY and not traits.hermitian:
            return f"the matrix is not {'Hermitian' if self.A.dtype.kind == 'c' else 'symmetric'}"
        if method == "cg" and traits.zeros:
            return "the matrix has a zero on its diagonal, so it is indefinite or singular"
        if method == "cg" and not traits.sign:
            return "the matrix's diagonal has both signs, so it is indefinite"
        return None

    def solve(
        self, b: Buffer, guess: Buffer | None, x: Buffer, goal: Goal
    ) -> tuple[Solution, str | None]:
        """Write a solution to `x`; or the best that was found, and say why it is none."""
        return _Climb(self, b, guess, x, goal).climb()


class _Climb:
    """The search for one solution. A plan that was only slow gets all the time it wants, last."""

    def __init__(
        self, system: System, b: Buffer, guess: Buffer | None, x: Buffer, goal: Goal
    ) -> None:
        self._system, self._b, self._guess, self._x, self._goal = system, b, guess, x, goal
        self._attempts: list[Attempt] = []
        self._slow: list[Plan] = []
        self._best: tuple[tuple[bool, float], Solution, str] | None = None
        self._spent, self._indefinite = 0, False
        self._singular: str | None = None

    def _plans(self) -> Iterator[Plan]:
        proven, plans = self._system.proven, self._system.plans
        if proven:
            yield proven
        yield from (plan for plan in plans if plan != proven)
        yield from map(without_limit, list(self._slow))

    def _report(self, iterations: int, residual: float) -> None:
        if self._goal.progress:
            self._goal.progress(self._spent + iterations, residual)

    def climb(self) -> tuple[Solution, str | None]:
        system, verdict = self._system, None
        for plan in self._plans():
            if self._indefinite and plan.method == "cg":
                continue
            try:
                recurrence = system.recurrence_for(plan, self._b)
            except Breakdown as error:
                self._attempts.append(Attempt(plan.method, plan.preconditioner, 0, str(error)))
                continue
            run, failure = self._run(plan, recurrence)
            if not failure:
                system.proven = plan
                return self._solution(plan, run), None
            if verdict := self._judge(plan, run, failure):
                break
        if self._best is None:
            # No preconditioner could be built, so all there is to show is the start.
            self._goal, plan = self._goal._replace(maxiter=0), system.plans[0]
            bare = plan._replace(preconditioner="none", options=())
            run, failure = self._run(bare, system.recurrence_for(bare, self._b))
            reason = f"{plan.preconditioner} cannot be set up: {self._attempts[-1].failure}"
            return self._solution(plan, run), failure and reason
        _, best, failure = self._best
        best = dataclasses.replace(best, attempts=tuple(self._attempts))
        return best, verdict or self._singular or failure

    def _run(self, plan: Plan, recurrence: Recurrence) -> tuple[Run, str | None]:
        system, (rtol, maxiter, progress) = self._system, self._goal
        most = max(10 * len(self._b), _LEAST_MAXITER) if maxiter is None else maxiter - self._spent
        run = Run(recurrence, system.weights, most, plan.patience, progress and self._report)
        self._singular = getattr(system.preconditioner, "flaw", None) or self._singular
        run.known_flaw = self._singular or system.flaw_for(plan.method)
        failure = run.solve(rtol, self._guess)
        self._spent += run.iterations
        # Scaled norms may be beyond float64 where the plain ones are not.
        if failure and run.meets_plain_bounds and self._is_within_rounding(recurrence):
            return run, None
        return run, failure

    def _is_within_rounding(self, recurrence: Recurrence) -> bool:
        matrix, weights = self._system.matrix, self._system.weights
        if not (matrix and weights):
            return False
        return obstacles.is_within_rounding(matrix, recurrence.b, recurrence.x, weights.values)

    def _judge(self, plan: Plan, run: Run, failure: str) -> str | None:
        """Note a failure. Return the reason to try nothing else, if there is one."""
        system, recurrence, verdict = self._system, run.recurrence, None
        if self._best is None and system.matrix:
            hermitian = system.traits.hermitian
            verdict = obstacles.inconsistency(
                system.matrix, hermitian, recurrence.b, run.bounds[-1]
            )
        if self._spent == self._goal.maxiter:
            limit = f"the limit of {self._spent:,} iterations was reached"
            verdict = verdict or (f"{limit}, because {run.flaw}" if run.flaw else limit)
        elif len(self._b) >= LARGE and not run.too_slow and self._is_within_rounding(recurrence):
            verdict = verdict or failure
        self._attempts.append(Attempt(plan.method, plan.preconditioner, run.iterations, failure))
        if plan.method == "cg" and system.method == "auto" and recurrence.flaw:
            self._indefinite = True
        elif run.too_slow and plan.preconditioner != "ilut":
            self._slow.append(plan)
        run.go_to_best()
        rank = run.too_slow and not verdict, run.norms[0]
        if self._best is None or rank < self._best[0]:
            self._best = rank, self._solution(plan, run), failure
        return verdict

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

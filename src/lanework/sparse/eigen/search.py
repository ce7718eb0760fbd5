"""What Lanczos's and Arnoldi's methods share: the problem, the recorded step, and when to look."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.operation import working_device
from lanework.runtime.step import Step, record
from lanework.sparse.operators import Operator

EXHAUSTED = 2.0**-45
"""A new vector this much shorter than the product that it came from is rounding."""

LONGEST_RUN = 4096
"""The most steps between two looks."""

_FIRST_LOOK = 8
# Magnitudes within so many tolerances are equal.
_TIE = 8


def magnitude(value: complex) -> float:
    """Return ``abs(value)`` without the host's ``hypot``. The scale must be moderate."""
    return math.sqrt(value.real * value.real + value.imag * value.imag)


def parts_of_vector(x: Buffer) -> tuple[Buffer, Buffer]:
    """Return views of a complex vector's real and imaginary parts."""
    reals = x.view(np.float64)
    return reals[::2], reals[1::2]


@dataclass
class Problem:
    """An operator, and the products made so far.

    If it is `nonnegative`, the dominant eigenvalue is the one of greatest real part, which sets it
    apart from others of its magnitude. `faster` returns the operator in a format for a long run.
    """

    A: Operator
    nonnegative: bool
    tol: float
    maxiter: int
    faster: Callable[[int], Operator] | None = None
    products: int = 0


class Ritz(NamedTuple):
    """An approximate eigenvalue, its residual's norm, and its vector in terms of the basis."""

    value: complex
    residual: float
    coefficients: Any


class Estimate(NamedTuple):
    """The best Ritz pair, its relative residual, and by how much a rival might still pass it."""

    ritz: Ritz
    residual: float
    doubt: float


def preferred(values: Sequence[complex], tol: float) -> complex:
    """Choose the greatest magnitude, and among equal ones the greatest real part."""
    least = max(map(magnitude, values)) * (1 - _TIE * tol)
    return max((v for v in values if magnitude(v) >= least), key=lambda v: (v.real, v.imag))


def dominant(pairs: Sequence[Ritz], tol: float) -> Estimate:
    """Choose the preferred pair, and see how far the others' residuals let them reach."""
    values = [pair.value for pair in pairs]
    best, most = pairs[values.index(preferred(values, tol))], max(map(magnitude, values))
    rivals = (pair for pair in pairs if pair is not best)
    reach = max((magnitude(pair.value) + pair.residual for pair in rivals), default=0.0)
    return Estimate(best, relative(best.residual, most), max(relative(reach, most) - 1, 0) / _TIE)


def relative(residual: float, size: float) -> float:
    """Return a residual over an eigenvalue's magnitude, which may be zero."""
    return residual / size if size else math.inf if residual else 0.0


def _logarithm(value: float) -> float:
    """Return roughly the binary logarithm, with the same bits on every machine."""
    mantissa, exponent = math.frexp(min(max(value, 1e-300), 1e300))
    return exponent + 2 * mantissa - 2


class Search:
    """A Krylov space that grows by recorded steps. Looks at it depend on no clock.

    Attributes
    ----------
    looks
        The products made before each look, and what it found.
    exhausted
        Whether the space is invariant, so can grow no more.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self.device = problem, working_device()
        self.looks: list[tuple[int, Estimate]] = []
        self.exhausted = False
        self._flag = transfer.zeros(self.device, 1, np.int32)
        self._recorded: tuple[Operator, Step] | None = None

    def _step(self) -> None:
        """Launch a product, and add a vector. Set the flag if there is none to add."""
        raise NotImplementedError

    def _advance(self, steps: int) -> Estimate:
        """Take up to so many steps, and look."""
        raise NotImplementedError

    def vector(self, ritz: Ritz) -> Buffer:
        """Return a Ritz vector of the latest look. The search cannot go on after that."""
        raise NotImplementedError

    def _repeat(self, steps: int) -> int:
        A = self.problem.A
        if not A.recordable:
            for done in range(steps):
                if transfer.read(self._flag)[0]:
                    return done
                self._step()
            return steps
        if self._recorded is None or self._recorded[0] is not A:
            A.prepare()
            with record(self.device) as step:
                self._step()
            self._recorded = A, step
        return self._recorded[1].run(steps, until=self._flag)

    def _steps_to_next_look(self, goal: float) -> int:
        """Expect the residual to go on falling as it has, but do not run far on that guess."""
        if not self.looks:
            return _FIRST_LOOK
        (then, earlier), (now, latest) = (
            (count, _logarithm(max(each.residual, each.doubt)))
            for count, each in (self.looks[max(len(self.looks) - 2, 0)], self.looks[-1])
        )
        then, earlier = (then, earlier) if then < now else (now - _FIRST_LOOK, 0.0)
        most = min(max(_FIRST_LOOK, now // 4), LONGEST_RUN)
        needed = (latest - _logarithm(goal)) * (now - then) / max(earlier - latest, 1e-3)
        return max(1, now // 32, min(math.ceil(needed), most)) if now < 32 * most else most

    def run(self, goal: float, until: int) -> Estimate:
        """Go on until the estimate meets a goal, the space ends, or so many products are made."""
        problem = self.problem
        while True:
            steps = self._steps_to_next_look(goal)
            if problem.faster and problem.products >= 4 * _FIRST_LOOK and steps >= _FIRST_LOOK:
                problem.A, problem.faster = problem.faster(16 * problem.products), None
            estimate = self._advance(max(1, min(steps, until - problem.products)))
            self.looks.append((problem.products, estimate))
            met = max(estimate.residual, estimate.doubt) <= goal
            if met or self.exhausted or problem.products >= until:
                return estimate

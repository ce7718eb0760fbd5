"""Drives a recurrence until the true residual meets its bounds, or says why it cannot."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from lanework.lang.errors import DeviceError
from lanework.runtime.device import Device
from lanework.sparse.krylov.diagnosis import NOT_IN_RANGE, asymmetry, require_finite
from lanework.sparse.krylov.recurrence import LONGEST_RUN, Recurrence, Stop
from lanework.sparse.operators import MatrixOperator

# A restart that leaves this share of the residual has gained nothing. A few such end the solve.
_NO_GAIN = 0.9
_FRUITLESS_RESTARTS = 3
_FIRST_CHECKPOINT = 64
_SYMPTOMS = {
    Stop.BREAKDOWN: "the iteration broke down",
    Stop.RUNAWAY: "the residual grows without bound",
    Stop.STALLED: "the residual stopped falling",
}


def require_limits(maxiter: int | None, **tolerances: float) -> None:
    """Refuse a negative or undefined tolerance or count."""
    for name, value in tolerances.items():
        if not hasattr(value, "__float__"):
            raise TypeError(f"{name} must be a number, not {value!r}")
        if not 0 <= value < math.inf:
            raise ValueError(f"{name} must be finite and not negative, but is {value}")
    if maxiter is not None and operator.index(maxiter) < 0:
        raise ValueError(f"maxiter must not be negative, but is {maxiter}")


def require_float64(device: Device) -> None:
    """Refuse to solve in float64 on a device without it."""
    if not device.limits.float64:
        raise DeviceError(
            f"{device.name} has no float64; call cg, bicgstab, gmres or minres with A and b in "
            "single precision, or use device='cpu'"
        )


class Driver:
    """One solve. The residual that the recurrence carries drifts, so only a recomputed one counts.

    Attributes
    ----------
    norms
        Those of the true residual, as last measured.
    flaw
        What is wrong with the matrix, if a failure is due to that.
    stop
        Why the latest run ended.
    """

    def __init__(self, recurrence: Recurrence, maxiter: int) -> None:
        self.recurrence = recurrence
        self.maxiter = maxiter
        self.callback: Callable[[], None] | None = None
        self.iterations = 0
        self.norms: list[float] = []
        self.flaw: str | None = None
        self.stop = Stop.NOT_YET
        self._whole = math.inf

    def measure(self, at_zero: bool = False) -> list[float]:
        """Recompute the residual."""
        self.norms = self.recurrence.measure(at_zero)
        return self.norms

    def measure_right_hand_side(self) -> list[float]:
        """Take the residual of ``x = 0``."""
        if not math.isfinite(self.measure(at_zero=True)[-1]):
            # In case `b` was made from it.
            require_finite(self.recurrence.A, "A")
            raise ValueError("b holds NaN or infinity, or is too large")
        self._whole = self.norms[-1]
        if not self._whole:
            require_finite(self.recurrence.A, "A")
        return self.norms

    def converge(self, bounds: list[float]) -> str | None:
        """Go on from the last measurement until each norm is within its bound, or say why not."""
        recurrence, least, fruitless, margin = self.recurrence, math.inf, 0, 1.0
        floor = float(np.finfo(recurrence.x.dtype).eps) ** 2
        self.stop, retreated = Stop.NOT_YET, False
        while True:
            pairs = list(zip(self.norms, bounds, strict=True))
            if all(norm <= bound for norm, bound in pairs):
                return None
            if not math.isfinite(sum(self.norms)):
                return self._explain(
                    "the iteration overflowed",
                    f"the solution is too large for {recurrence.x.dtype}, "
                    "or the matrix is singular",
                )
            if self.stop == Stop.RUNAWAY and not retreated:
                return self._explain(_SYMPTOMS[self.stop], NOT_IN_RANGE)
            excess = max(norm / (bound or 1) for norm, bound in pairs if not norm <= bound)
            fruitless = 0 if excess < _NO_GAIN * least else fruitless + 1
            if self.iterations >= self.maxiter:
                return self._explain_limit()
            if fruitless == _FRUITLESS_RESTARTS:
                return self._give_up()
            if margin < 1 and self.stop == Stop.NOT_YET:
                return self._explain(_SYMPTOMS[Stop.STALLED])
            least = min(least, excess)
            recurrence.restart([max(margin * bound, floor * norm) for norm, bound in pairs])
            self.stop, margin = self.iterate(), 0.25
            norm = self.measure()[0]
            overflowed = self.stop == Stop.AT_GOAL and not math.isfinite(norm)
            if retreated := not overflowed and recurrence.retreat(norm):
                self.measure()

    def iterate(self) -> Stop:
        """Run the recurrence until it stops, or the iterations are used up."""
        done, stop = self.recurrence.run(self.maxiter - self.iterations, self.callback)
        self.iterations += done
        return stop

    @functools.cached_property
    def asymmetry(self) -> str | None:
        """Says so, if the method needs a Hermitian matrix and this is none."""
        return asymmetry(self.recurrence.A) if self.recurrence.needs_symmetry else None

    def find_flaw(self) -> str | None:
        """Say how the system is known to be unfit for the method."""
        return self.asymmetry or self.recurrence.indefinite

    @property
    def _precision(self) -> np.dtype[Any]:
        """The type of `x`, or that of another library's operator if it is narrower."""
        A, dtype = self.recurrence.A, self.recurrence.x.dtype
        return A.dtype if not A.recordable and A.dtype.char in "fF" else dtype

    @property
    def _other_suspect(self) -> str:
        stored = isinstance(
            getattr(self.recurrence.A, "unshifted", self.recurrence.A), MatrixOperator
        )
        return "" if stored else "; or else the operator is not linear, or changes"

    @property
    def _far_off(self) -> bool:
        """Whether more of the residual is left than rounding leaves in a sound system."""
        unit = float(np.finfo(self._precision).eps)
        return bool(self.norms[-1] > unit**0.25 * self._whole)

    def _explain_limit(self) -> str:
        recurrence = self.recurrence
        # Without rounding or restarts, n iterations are enough.
        overdue = self.iterations >= len(recurrence.x) > 0 and not recurrence.needs_symmetry
        suspect = self._far_off and (overdue or self.stop in _SYMPTOMS)
        symptom = f"the limit of {self.maxiter:,} iterations was reached"
        return self._explain(symptom, recurrence.suspicion if suspect else None)

    def _give_up(self) -> str:
        """Explain why restarts gain nothing."""
        far = self._far_off
        if self.stop in _SYMPTOMS and (far or self.stop != Stop.STALLED):
            return self._explain(_SYMPTOMS[self.stop], self.recurrence.suspicion)
        if far:
            return self._explain(_SYMPTOMS[Stop.STALLED], NOT_IN_RANGE + self._other_suspect)
        symptom = f"rounding in {self._precision} keeps the residual above the tolerance"
        return self._explain(f"{symptom}, at {self.norms[-1] / self._whole:.1e} of b")

    def _explain(self, symptom: str, suspicion: str | None = None) -> str:
        require_finite(self.recurrence.A, "A")
        self.flaw = self.find_flaw() or suspicion
        return f"{symptom}, because {self.flaw}" if self.flaw else symptom


def next_checkpoint(iterations: int) -> int:
    """Return how long to run before looking. It depends on no clock, so neither does the result."""
    return min(max(_FIRST_CHECKPOINT, iterations // 2), LONGEST_RUN)

"""What a solve reports."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from lanework.lang.types import Array


@dataclass(frozen=True)
class Attempt:
    """A method and a preconditioner that were tried, and why they were given up."""

    method: str
    preconditioner: str
    iterations: int
    failure: str

    def __str__(self) -> str:
        return (
            f"{self.method} with {self.preconditioner} ({self.iterations:,} iterations): "
            f"{self.failure}"
        )


@dataclass(frozen=True)
class Solution:
    """What `solve` found.

    With several right-hand sides, `residual` is the largest, and the rest describes the column that
    took the most iterations.

    Attributes
    ----------
    x
        The solution, in float64 or complex128, of the kind of `b`.
    iterations
        Those of the method that gave `x`.
    residual
        ``norm(b - A @ x) / norm(b)``, worked out afresh from `x`.
    history
        The relative residual at the start and after each iteration, as a NumPy array. Penalty rows
        are left out of it.
    method, preconditioner
        What gave `x`.
    attempts
        What was tried and given up, in order.
    """

    x: Array = field(repr=False)
    iterations: int
    residual: float
    history: NDArray[np.float64] = field(repr=False)
    method: str
    preconditioner: str
    attempts: tuple[Attempt, ...] = field(default=(), repr=False)

"""`solve`: a sparse system's verified solution, or the reason that there is none."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanework.lang.errors import ConvergenceError
from lanework.lang.types import Array
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.device import Device
from lanework.runtime.operation import operation
from lanework.sparse.krylov import METHODS
from lanework.sparse.krylov.convergence import (
    Driver,
    next_checkpoint,
    require_float64,
    require_limits,
)
from lanework.sparse.krylov.recurrence import Stop
from lanework.sparse.operators import MatrixOperator, as_operator, as_vector
from lanework.sparse.penalties import Penalties

_METHODS = ("auto", "cg")
_PRECONDITIONERS = ("auto", "jacobi", "none")
# Rounding makes a small, ill-conditioned system take many times n iterations.
_LEAST_MAXITER = 10_000
# An unfit matrix may still converge. It gets at least so long, and as long as it makes progress.
_PATIENCE = 1000


@dataclass(frozen=True)
class Solution:
    """What `solve` found.

    Attributes
    ----------
    x
        The solution, in float64, of the kind of `b`.
    iterations
    residual
        ``norm(b - A @ x) / norm(b)``, worked out afresh from `x`.
    history
        The relative residual at the start and after each iteration, as a NumPy array. Penalty rows
        are left out of it.
    method, preconditioner
        What was used.
    """

    x: Array = field(repr=False)
    iterations: int
    residual: float
    history: NDArray[np.float64] = field(repr=False)
    method: str
    preconditioner: str


@operation
def solve(
    A: Any,
    b: Array,
    *,
    method: str = "auto",
    preconditioner: str | None = "auto",
    rtol: float = 1e-8,
    maxiter: int | None = None,
    device: str | Device | None = None,
    progress: Callable[[int, float], None] | None = None,
) -> Solution:
    """Solve a sparse, symmetric, definite system ``A x = b`` in float64.

    A small residual can hide a wrong answer where rows differ much in scale. So penalty rows, whose
    diagonal dwarfs their other entries, are solved for separately, and the residual of the others
    must meet `rtol` as it is, divided by the diagonal, and divided by the diagonal's square root.

    Parameters
    ----------
    A
        A `Matrix`, or whatever `Matrix` takes.
    b
        The right-hand side, of shape (n,) or (n, 1).
    method
        ``"cg"``, which is also what ``"auto"`` chooses.
    preconditioner
        ``"jacobi"``, which is also what ``"auto"`` chooses, or ``"none"``.
    rtol
        The bound on the relative residual.
    maxiter
        By default 10 n, and at least 10,000.
    device
        Where to compute. By default, where `A` and `b` are.
    progress
        Called now and then with the iterations so far and the relative residual.

    Returns
    -------
    Solution

    Raises
    ------
    lanework.ConvergenceError
        If `rtol` is not met. It says why, and its ``solution`` is the best that was seen.
    ValueError
        If the shapes do not fit, or the input holds NaN or infinity.

    Examples
    --------
    >>> import numpy as np
    >>> from lanework.sparse import gallery, solve
    >>> A = gallery.poisson(16)
    >>> solution = solve(A, A @ np.ones(16**3))
    >>> solution.residual < 1e-8, bool(np.allclose(solution.x, 1))
    (True, True)
    """
    preconditioner = "none" if preconditioner is None else preconditioner
    for name, choice, known in (
        ("method", method, _METHODS),
        ("preconditioner", preconditioner, _PRECONDITIONERS),
    ):
        if not isinstance(choice, str) or choice not in known:
            raise ValueError(f"the {name} is one of {', '.join(known)}, not {choice!r}")
    require_limits(maxiter, rtol=rtol)
    require_float64(b.device)
    operator = as_operator(A, "A")
    if not isinstance(operator, MatrixOperator):
        raise TypeError("solve needs the entries of A; give a LinearOperator to cg")
    size, jacobi = operator.shape[0], preconditioner != "none"
    maxiter = max(10 * size, _LEAST_MAXITER) if maxiter is None else maxiter

    driver = _Solver(operator, as_vector(b, "b", size), jacobi, maxiter, progress)
    failure = driver.solve(rtol)
    solution = Solution(
        driver.recurrence.x,
        driver.iterations,
        driver.residual,
        np.concatenate(driver.history),
        "cg",
        "jacobi" if jacobi else "none",
    )
    if failure:
        raise ConvergenceError(
            f"no solution to rtol={rtol:g} after {solution.iterations:,} iterations: {failure}; "
            f"the best residual is {solution.residual:.2e}",
            solution,
        )
    return solution


class _Solver(Driver):
    """Adds the penalty rows, the history, and a copy of the best `x` at the checkpoints."""

    def __init__(
        self,
        A: MatrixOperator,
        b: Buffer,
        jacobi: bool,
        maxiter: int,
        progress: Callable[[int, float], None] | None,
    ) -> None:
        self._penalties = Penalties(A)
        weights, x = self._penalties.weights, transfer.zeros(b.device, len(b), np.float64)
        super().__init__(METHODS["cg"](A, b, x, weights if jacobi else None, weights), maxiter)
        self._progress = progress
        self._best: Buffer | None = None
        self._first = self._least = self._milestone = math.inf
        self._milestone_at = 0
        self.history: list[NDArray[np.float64]] = []
        self.residual = 0.0

    def solve(self, rtol: float) -> str | None:
        whole = self.measure_right_hand_side()[-1]
        start = self.measure() if self._penalties else self.norms
        self._first, self._least = start[0] or 1.0, start[0]
        self.history.append(np.array([start[0] / self._first]))
        failure = self.converge([*(rtol * norm for norm in start[:3]), rtol * whole])
        if self.iterations and math.isfinite(self.norms[0]):
            self.history[-1][-1] = self.norms[0] / self._first
        if failure:
            self._find_best()
        self.residual = self.norms[-1] / (whole or 1.0)
        return failure

    def _find_best(self) -> None:
        if not self.norms[0] <= self._least:
            self._go_back(self._best)
        # An unfit matrix can take `x` from its best to nonsense between two checkpoints.
        history = np.concatenate(self.history)
        if self.flaw and (history < self.norms[0] / self._first / 2).any():
            self._go_back(None, int(np.nanargmin(history)))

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

    def measure(self, at_zero: bool = False) -> list[float]:
        if not at_zero:
            self._penalties.settle(self.recurrence.b, self.recurrence.x)
        return super().measure(at_zero)

    def iterate(self) -> Stop:
        while self.iterations < self.maxiter:
            most = min(next_checkpoint(self.iterations), self.maxiter - self.iterations)
            done, stop = self.recurrence.run(most, progress=self._progress and self._report)
            norms = self.recurrence.history(done)
            self._report(done, float(norms[-1]))
            self.iterations += done
            self.history.append(norms / self._first)
            if stop != Stop.NOT_YET:
                return stop
            if norms[-1] < self._least:
                self._least, self._best = float(norms[-1]), None
                self._best = transfer.duplicate(self.recurrence.x)
            if self._least < self._milestone / 2:
                self._milestone, self._milestone_at = self._least, self.iterations
            if self.iterations > max(_PATIENCE, 3 * self._milestone_at) and self.find_flaw():
                break
        return Stop.NOT_YET

    def _report(self, done: int, norm: float) -> None:
        if self._progress:
            self._progress(self.iterations + done, norm / self._first)

    def find_flaw(self) -> str | None:
        found = super().find_flaw()
        return (not self.asymmetry and self._penalties.flaw) or found

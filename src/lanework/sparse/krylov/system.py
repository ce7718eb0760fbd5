"""What `cg`, `bicgstab`, `gmres` and `minres` do with their arguments, and with each column."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.operation import admit, call_back
from lanework.sparse.krylov.convergence import Driver, require_float64
from lanework.sparse.krylov.diagnosis import require_finite
from lanework.sparse.krylov.recurrence import Diagonal, Recurrence, Stop
from lanework.sparse.operators import (
    Operator,
    ShiftedOperator,
    as_columns,
    as_operator,
)
from lanework.sparse.preconditioners import (
    PRECONDITIONERS,
    Breakdown,
    build_preconditioner,
    builder,
    require_entries,
)
from lanework.sparse.preconditioners.jacobi import Jacobi
from lanework.sparse.traits import traits_of

# The warning passes this module, the public function and its decorator.
_CALLER = 4


class Outcome(NamedTuple):
    """How one column's solve went. `residual` is the true one, relative to `b`.

    A failure is `unexpected` if it came before the limit of iterations, and the goal was not 0.
    """

    failure: str | None
    flaw: str | None
    iterations: int
    residual: float
    stop: Stop
    unexpected: bool = False

    @property
    def info(self) -> int:
        """0 for a solution, and otherwise the iterations, but at least 1."""
        return max(self.iterations, 1) if self.failure else 0


class Call[R: Recurrence]:
    """The checked arguments of one call, with one recurrence for all its right-hand sides.

    Attributes
    ----------
    x
        Where `solve` leaves the solution. It is a vector unless `b` has several columns.
    callback
        If set, it is called after each iteration.
    """

    def __init__(
        self,
        method: Callable[..., R],
        A: Any,
        b: Buffer,
        x0: Any,
        M: Any,
        shift: float = 0.0,
    ) -> None:
        operator = as_operator(A, "A")
        self.A = ShiftedOperator(operator, shift) if shift else operator
        self.size = size = operator.shape[0]
        self._sides = as_columns(b, "b", size)
        kinds = (each.dtype if each.dtype.kind in "fc" else float for each in (operator, b))
        dtype, count = np.result_type(*kinds), self._sides.shape[1]
        if dtype.char in "dD":
            require_float64(b.device)
        if isinstance(x0, str) and x0 != "Mb":
            raise ValueError(f"x0 is an array or 'Mb', not {x0!r}")
        given = x0 is not None and not isinstance(x0, str)
        self._guesses = checked_guesses(admit(x0), self._sides, dtype) if given else x0
        self.M = _preconditioner(M, self.A, dtype)
        x = Buffer.empty(b.device, size, dtype)
        # The copy of one right-hand side is spared.
        side = transfer.converted(self._sides[:, 0], dtype) if count == 1 else _like(x)
        self.recurrence = method(self.A, side, x, self.M)
        self.x = x if count == 1 else Buffer.empty(b.device, (count, size), dtype).T
        self.callback: Callable[[], None] | None = None
        self._norm, self._shown = math.nan, 0

    def with_iterate(self, callback: Callable[[Any], object] | None) -> Callable[[], None] | None:
        """Return what calls a user's function with a copy of the current `x`."""
        if callback is None:
            return None
        return functools.partial(call_back, callback, self.recurrence.x)

    def estimate(self) -> float:
        """Return the relative residual after the latest iteration, as the method sees it."""
        return float(self.recurrence.history(1)[0]) / self._norm

    def show_progress(self) -> None:
        """Print the residual of each column's first ten iterations, and then of every tenth."""
        callback = self.callback

        def show() -> None:
            self._shown += 1
            if self._shown <= 10 or self._shown % 10 == 0:
                print(f"{self._shown:8} {self.estimate():12.3e}")
            if callback is not None:
                callback()

        self.callback = show

    def solve(self, rtol: float, atol: float, maxiter: int) -> list[Outcome]:
        """Solve for each column."""
        outcomes, recurrence = [], self.recurrence
        several = self.x is not recurrence.x
        for column in range(self._sides.shape[1]):
            if several:
                transfer.copy(self._sides[:, column], recurrence.b)
            outcomes.append(self._solve_column(column, rtol, atol, maxiter))
            if several:
                transfer.copy(recurrence.x, self.x[:, column])
        return outcomes

    def warn(self, outcomes: list[Outcome]) -> None:
        """Warn of the first failure that is due to a flaw, or is unexpected."""
        for column, outcome in enumerate(outcomes):
            if outcome.flaw or outcome.unexpected:
                where = f" in column {column}" if len(outcomes) > 1 else ""
                message = f"{self.recurrence.name} failed{where}: {outcome.failure}"
                warnings.warn(message, RuntimeWarning, stacklevel=_CALLER)
                return

    def _solve_column(self, column: int, rtol: float, atol: float, maxiter: int) -> Outcome:
        driver = Driver(self.recurrence, maxiter)
        driver.callback, self._shown = self.callback, 0
        transfer.fill(self.recurrence.x, 0)
        (self._norm,) = driver.measure_right_hand_side()
        if self._norm == 0:
            return Outcome(None, None, 0, 0.0, Stop.AT_GOAL)
        if self._guesses is not None:
            self._guess(column)
            if not math.isfinite(driver.measure()[0]):
                require_finite(self.A, "A")
                self._require_finite_preconditioner()
                raise ValueError("x0 holds NaN or infinity, or is too large")
        failure = driver.converge([max(rtol * self._norm, atol)])
        if failure and driver.flaw and isinstance(self.M, Operator):
            self._require_finite_preconditioner()
            if not driver.find_flaw():
                fit = "symmetric and definite" if self.recurrence.needs_symmetry else "fit for it"
                failure += f"; or else the preconditioner is not {fit}"
        residual = driver.norms[0] / self._norm
        unexpected = bool(failure and driver.iterations < maxiter and (rtol or atol))
        return Outcome(failure, driver.flaw, driver.iterations, residual, driver.stop, unexpected)

    def _require_finite_preconditioner(self) -> None:
        if isinstance(self.M, Operator):
            require_finite(self.M, "M")

    def _guess(self, column: int) -> None:
        b, x = self.recurrence.b, self.recurrence.x
        if isinstance(self._guesses, Buffer):
            transfer.copy(self._guesses[:, column], x)
        else:
            self.recurrence.precondition(b, x)


def checked_guesses(x0: Buffer, sides: Buffer, dtype: np.dtype[Any]) -> Buffer:
    """Return a first guess for each column of right-hand sides."""
    guesses = as_columns(x0, "x0", len(sides))
    if guesses.shape[1] not in (1, sides.shape[1]):
        raise ValueError(f"x0 must have the shape of b, or one column, not {x0.shape}")
    _require_kind(guesses.dtype, "x0", dtype)
    return guesses.broadcast(sides.shape)


def fusable(M: Operator) -> Operator | Diagonal:
    """Return a preconditioner as a recurrence takes it, which applies a diagonal by itself."""
    return M.inverse if isinstance(M, Jacobi) else M


def first_failure(infos: list[int]) -> int:
    """Return the status of the first column that failed, or 0."""
    return next(filter(None, infos), 0)


def _like(vector: Buffer) -> Buffer:
    return Buffer.empty(vector.device, len(vector), vector.dtype)


def _require_kind(given: np.dtype[Any], name: str, dtype: np.dtype[Any]) -> None:
    if given.kind == "c" and dtype.kind != "c":
        raise TypeError(f"{name} is complex, and A and b are real")


def _preconditioner(M: Any, A: Operator, dtype: np.dtype[Any]) -> Operator | Diagonal:
    if M is None or (isinstance(M, str) and M == "none"):
        return None
    if not isinstance(M, str):
        operator = as_operator(M, "M", A.shape[0])
        _require_kind(operator.dtype, "M", dtype)
        return fusable(operator)
    matrix = A.unshifted if isinstance(A, ShiftedOperator) else A
    if M in PRECONDITIONERS:
        require_entries(M, matrix)
    if M == "jacobi":
        return A.inverse_diagonal(dtype if A.dtype.kind == "c" else np.finfo(dtype).dtype)
    builder(M, {})  # It refuses an unknown name before the matrix is looked at.
    try:
        return build_preconditioner(M, matrix, traits_of(matrix))
    except Breakdown:
        require_finite(matrix, "A")
        raise

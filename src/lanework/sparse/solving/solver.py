"""`solve` and `Solver`: a sparse system's verified solution, or the reason that there is none."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from lanework.lang.errors import ConvergenceError
from lanework.lang.types import Array
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.device import Device
from lanework.runtime.operation import admit, operation, working_device
from lanework.sparse.kernel_operator import KernelOperator
from lanework.sparse.krylov import METHODS
from lanework.sparse.krylov.convergence import require_float64, require_limits
from lanework.sparse.krylov.system import checked_guesses
from lanework.sparse.operators import PRODUCTS, Operator, as_columns, as_operator
from lanework.sparse.preconditioners import PRECONDITIONERS, require_count
from lanework.sparse.solving.climb import Climb, Goal
from lanework.sparse.solving.results import Attempt, Solution
from lanework.sparse.solving.strategy import Plan
from lanework.sparse.solving.system import System
from lanework.sparse.sources import is_matrix


@operation
def solve(
    A: Any,
    b: Array,
    x0: Array | None = None,
    *,
    method: str = "auto",
    preconditioner: Any = "auto",
    rtol: float = 1e-8,
    maxiter: int | None = None,
    near_null_space: Any = None,
    coordinates: Any = None,
    block_size: int | None = None,
    device: str | Device | None = None,
    progress: Callable[[int, float], None] | None = None,
) -> Solution:
    """Solve a sparse system ``A x = b`` in double precision.

    By default it looks at the matrix, begins with the cheapest method that suits it, and goes on to
    stronger ones if that breaks down or is slow. The result says what was used.

    A small residual can hide a wrong answer where rows differ much in scale. So penalty rows, whose
    diagonal dwarfs their other entries, are solved for separately, and the residual of the others
    must meet `rtol` both as it is and with the rows scaled.

    Parameters
    ----------
    A
        A `Matrix`, whatever `Matrix` takes, a `KernelOperator` or a ``LinearOperator``.
    b
        The right-hand side, of shape (n,), or (n, k) for several.
    x0
        A first guess, of the shape of `b`, or one for all its columns.
    method
        ``"cg"``, ``"minres"``, ``"bicgstab"``, ``"gmres"`` or ``"auto"``.
    preconditioner
        ``"jacobi"``, ``"block-jacobi"``, ``"chebyshev"``, ``"ilu"``, ``"ilut"``, ``"amg"``,
        ``"none"`` or ``"auto"``. Or an approximate inverse: the result of `preconditioner`, a
        matrix or an operator.
    rtol
        The bound on the relative residual.
    maxiter
        The most iterations for a right-hand side, over all methods tried. By default each method
        may take 10 n, and at least 10,000.
    near_null_space
        For multigrid, vectors that `A` nearly annuls, as the columns of an (n, k) array.
    coordinates
        In place of those, the positions of an elastic body's nodes, as a (nodes, 2) or (nodes, 3)
        array. They give its rigid-body modes.
    block_size
        The number of consecutive unknowns that belong to one node.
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
    >>> solution.method, solution.residual < 1e-8, bool(np.allclose(solution.x, 1))
    ('cg', True, True)
    """
    preconditioner = _checked_choices(method, preconditioner)
    require_limits(maxiter, rtol=rtol)
    # Given modes, multigrid smooths with blocks of its own, and A is multiplied only a few times.
    has_modes = near_null_space is not None or coordinates is not None
    few = has_modes and isinstance(preconditioner, str) and b.ndim == 1
    operator = as_operator(A, "A", products=30 if few else PRODUCTS)
    hints = _hints(operator.shape[0], near_null_space, coordinates, block_size)
    system = System(operator, method, preconditioner, hints)
    return _solve_columns(system, b, x0, Goal(rtol, maxiter, progress))


class Solver:
    """A matrix that is set up once, to be solved for many right-hand sides.

    It keeps the converted matrix, the preconditioner and the recorded iteration. With ``"auto"``,
    each solve begins with what worked last time. A solver serves one thread at a time.

    Parameters
    ----------
    A
        As for `solve`. A `Matrix` is followed through its updates; any other matrix is copied,
        and is widened if an update needs that. An operator is set up anew for each solve.
    method, preconditioner, near_null_space, coordinates, block_size, device
        As for `solve`.
    rtol, maxiter
        The defaults of each solve.

    Attributes
    ----------
    A
        The `Matrix`, or the operator.
    shape, device

    Examples
    --------
    >>> import numpy as np
    >>> from lanework.sparse import Solver, gallery
    >>> A = gallery.poisson(16)
    >>> solver = Solver(A)
    >>> x = solver.solve(np.ones(16**3)).x
    >>> solver.update(2 * A)
    >>> bool(np.allclose(solver.solve(np.ones(16**3)).x, x / 2))
    True
    """

    @operation
    def __init__(
        self,
        A: Any,
        *,
        method: str = "auto",
        preconditioner: Any = "auto",
        rtol: float = 1e-8,
        maxiter: int | None = None,
        near_null_space: Any = None,
        coordinates: Any = None,
        block_size: int | None = None,
        device: str | Device | None = None,
    ) -> None:
        preconditioner = _checked_choices(method, preconditioner)
        require_limits(maxiter, rtol=rtol)
        self.rtol, self.maxiter, self.device = rtol, maxiter, working_device()
        self.A = _owned(A)
        self._choices = (
            method,
            preconditioner if isinstance(preconditioner, str) else _owned(preconditioner),
        )
        self._widens = self.A is not A
        operator = as_operator(self.A, "A")
        self.shape = operator.shape
        self._hints = _hints(self.shape[0], near_null_space, coordinates, block_size)
        self._set_up(operator, None)

    def _set_up(self, operator: Operator, proven: Plan | None) -> None:
        self._system = system = System(operator, *self._choices, self._hints)
        # Nothing tells of a change in an operator's arrays or numbers, so nothing of it is kept.
        stored = is_matrix(self.A) and not isinstance(self._choices[1], KernelOperator)
        self._lease = self.A.lease if stored else None
        # New values may have no need of a factorisation, and the quick tries cost less than one.
        if proven and proven.preconditioner != "ilut" and proven in system.plans:
            system.proven = proven
        if stored:
            system.prepare()

    def solve(
        self,
        b: Array,
        x0: Array | None = None,
        *,
        rtol: float | None = None,
        maxiter: int | None = None,
        progress: Callable[[int, float], None] | None = None,
    ) -> Solution:
        """Solve for one right-hand side or several, as `solve` does."""
        rtol = self.rtol if rtol is None else rtol
        maxiter = self.maxiter if maxiter is None else maxiter
        require_limits(maxiter, rtol=rtol)
        return self._solve(b, x0, Goal(rtol, maxiter, progress), self.device)

    __call__ = solve

    @operation
    def _solve(self, b: Array, x0: Array | None, goal: Goal, device: Device) -> Solution:
        if self._lease is None or self._lease.expired:
            self._set_up(as_operator(self.A, "A"), self._system.proven)
        return _solve_columns(self._system, b, x0, goal)

    def update(self, values: Any) -> None:
        """Give the matrix new values, as `Matrix.update` does. The next solve sets up again."""
        if not is_matrix(self.A):
            raise TypeError("this solver has an operator, whose arrays each solve reads anew")
        self.A.update(values, widen=self._widens)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Solver cannot be pickled or copied; make another from its attribute A")

    def __repr__(self) -> str:
        plan, built = self._system.proven, self._system.preconditioner
        method, name = plan[:2] if plan else self._choices
        rows, shown = self.shape[0], f"\n{built!r}" if isinstance(built, Operator) else ""
        name = name if isinstance(name, str) else "given"
        return f"<Solver of {rows} unknowns on {self.device.name}: {method} with {name}>{shown}"


def _owned(A: Any) -> Any:
    """Return an operator as it is, and a copy of another library's matrix."""
    from lanework.sparse.matrix import Matrix

    return A if hasattr(A, "matvec") or callable(A) else Matrix(A)


def _checked_choices(method: str, preconditioner: Any) -> Any:
    """Return the preconditioner's name, or the object that stands for one."""
    preconditioner = "none" if preconditioner is None else preconditioner
    if not isinstance(method, str) or method not in ("auto", *METHODS):
        raise ValueError(f"the method is one of auto, {', '.join(METHODS)}, not {method!r}")
    known = ("auto", *PRECONDITIONERS, "none")
    if isinstance(preconditioner, str) and preconditioner not in known:
        raise ValueError(f"the preconditioner is one of {', '.join(known)}, not {preconditioner!r}")
    require_float64(working_device())
    return preconditioner


def _hints(size: int, modes: Any, coordinates: Any, block_size: int | None) -> dict[str, Any]:
    """Check what the caller knows of the problem, and return it as preconditioners' options."""
    if block_size is not None and size % require_count("block_size", block_size, max(size, 1)):
        raise ValueError(f"{size:,} unknowns cannot be nodes of {block_size} each")
    if coordinates is not None:
        from lanework.sparse.multigrid.modes import rigid_body_modes

        if modes is not None:
            raise ValueError("give coordinates or near_null_space, not both")
        points = admit(coordinates)
        nodes = len(points) if points.ndim == 2 else 0
        if not nodes or size % nodes or block_size not in (None, size // nodes):
            raise ValueError(
                f"coordinates must have a row for each node, but their shape is {points.shape} and "
                f"A has {size:,} unknowns" + (f", {block_size} a node" if block_size else "")
            )
        block_size = size // nodes
        if block_size == 1:
            raise ValueError("coordinates are for elasticity; with one unknown a node, give none")
        if block_size == 2 and points.shape[1] == 3:
            # Mesh files give a plane model a third coordinate, which does not vary.
            host = transfer.read(points)
            points = admit(host[:, np.ptp(host, axis=0) != 0])
        modes = rigid_body_modes(points, block_size)
    elif modes is not None:
        modes = transfer.duplicate(as_columns(admit(modes), "near_null_space", size))
    hints = {"near_null_space": modes, "block_size": block_size}
    return {name: hint for name, hint in hints.items() if hint is not None}


def _solve_columns(system: System, b: Buffer, x0: Buffer | None, goal: Goal) -> Solution:
    size = system.A.shape[0]
    sides = as_columns(b, "b", size)
    count, dtype = sides.shape[1], system.solution_type(b)
    guesses = None if x0 is None else checked_guesses(x0, sides, dtype)
    x = Buffer.empty(b.device, (count, size), dtype)
    report = Solution(None, 0, 0.0, np.zeros(1), *system.plans[0][:2])
    attempts: list[Attempt] = []
    residual, failure = 0.0, None
    for column in range(count):
        guess = None if guesses is None else guesses[:, column]
        found, cause = Climb(system, sides[:, column], guess, x[column], goal).run()
        attempts += found.attempts
        residual = max(residual, found.residual)
        if not failure and (cause or found.iterations >= report.iterations):
            report, failure = (
                found,
                _complaint(found, cause, goal, column, count) if cause else None,
            )
    solution = dataclasses.replace(
        report, x=x[0] if count == 1 else x.T, residual=residual, attempts=tuple(attempts)
    )
    if failure:
        raise ConvergenceError(failure, solution)
    return solution


def _complaint(best: Solution, cause: str, goal: Goal, column: int, columns: int) -> str:
    spent = sum(attempt.iterations for attempt in best.attempts)
    tried = dict.fromkeys(f"{each.method} with {each.preconditioner}" for each in best.attempts)
    return (
        f"no solution to rtol={goal.rtol:g}{f' for column {column}' if columns > 1 else ''} after "
        f"{spent:,} iterations of {', '.join(tried)}: {cause}; the best residual is "
        f"{best.residual:.2e}"
    )

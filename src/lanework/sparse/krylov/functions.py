"""`cg`, `bicgstab`, `gmres` and `minres`, called as SciPy's are."""

from __future__ import annotations

import functools
import math
import numbers
import operator
import warnings
from collections.abc import Callable
from typing import Any

from lanework.lang.types import Array
from lanework.runtime.device import Device
from lanework.runtime.operation import as_caller, operation
from lanework.sparse.krylov.biconjugate_gradients import BiconjugateGradients
from lanework.sparse.krylov.conjugate_gradients import ConjugateGradients
from lanework.sparse.krylov.convergence import require_limits
from lanework.sparse.krylov.diagnosis import asymmetry
from lanework.sparse.krylov.generalized_residual import DEFAULT_RESTART, GeneralizedResidual
from lanework.sparse.krylov.minimal_residual import MinimalResidual
from lanework.sparse.krylov.recurrence import Indefinite, Stop
from lanework.sparse.krylov.system import Call, first_failure
from lanework.sparse.operators import Operator

# SciPy's status for a breakdown of BiCGStab.
_BROKE_DOWN = -10
_CALLBACK_TYPES = ("x", "pr_norm", "legacy")


@operation
def cg(
    A: Any,
    b: Array,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[[Any], object] | None = None,
    device: str | Device | None = None,
) -> tuple[Array, int]:
    """Solve ``A x = b`` for a symmetric or Hermitian, definite `A` by conjugate gradients.

    It takes what `scipy.sparse.linalg.cg` takes, and works in the type to which `A` and `b`
    promote. For a badly scaled system, and for an error in place of a status, use `solve`.

    Parameters
    ----------
    A
        A `Matrix`, whatever `Matrix` takes, a `KernelOperator` or a ``LinearOperator``.
    b
        The right-hand side, of shape (n,) or (n, 1); or several, of shape (n, k). They share one
        set-up, and each gets the bits of a solve of its own.
    x0
        The first guess: a vector, an array of the shape of `b`, or ``"Mb"`` for ``M @ b``. By
        default, zeros.
    rtol, atol
        The goal is ``norm(b - A @ x) <= max(rtol * norm(b), atol)``.
    maxiter
        By default, 10 n.
    M
        An approximate inverse of `A`: the name of a preconditioner, such as ``"jacobi"``, ``"ilu"``
        or ``"amg"``; what `preconditioner` returns; or anything that `A` may be.
    callback
        Called with a copy of `x` after each iteration. With a callback or a ``LinearOperator``,
        Python runs between iterations, which slows small systems down.
    device
        Where to compute. By default, where `A` and `b` are.

    Returns
    -------
    x : array
        Of the kind of `b`. Its shape is (n,), or (n, k) for several right-hand sides.
    info : int
        0 only if the residual of `x`, worked out afresh in double precision, meets the goal; a
        ``LinearOperator`` gives its product in its own precision, and a device without float64
        works in single precision throughout. Otherwise the number of iterations, and at least 1,
        of the first column that failed. A ``RuntimeWarning`` names any cause
        but the limit of iterations.

    Raises
    ------
    ValueError
        If the shapes do not fit, or the input holds NaN or infinity.
    Breakdown
        If the preconditioner that `M` names cannot be built for `A`.

    Examples
    --------
    >>> import numpy as np
    >>> from lanework.sparse import cg, gallery
    >>> A = gallery.poisson(16)
    >>> x, info = cg(A, A @ np.ones(16**3), rtol=1e-10, M="jacobi")
    >>> info, bool(np.allclose(x, 1))
    (0, True)
    """
    require_limits(maxiter, rtol=rtol, atol=atol)
    call = Call(ConjugateGradients, A, b, x0, M)
    call.callback = call.with_iterate(callback)
    outcomes = call.solve(rtol, atol, 10 * call.size if maxiter is None else maxiter)
    call.warn(outcomes)
    return call.x, first_failure([outcome.info for outcome in outcomes])


@operation
def bicgstab(
    A: Any,
    b: Array,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[[Any], object] | None = None,
    device: str | Device | None = None,
) -> tuple[Array, int]:
    """Solve ``A x = b`` for a square `A` by stabilised biconjugate gradients.

    It takes what `scipy.sparse.linalg.bicgstab` takes. An iteration has two products with `A`, and
    the memory does not grow. After a breakdown it starts again in a more cautious form.

    Parameters
    ----------
    A, b, x0, rtol, atol, maxiter, M, callback, device
        As for `cg`. Neither `A` nor `M` need be symmetric.

    Returns
    -------
    x : array
    info : int
        As for `cg`, but -10 if the method breaks down again and again.

    Examples
    --------
    >>> import numpy as np
    >>> from lanework.sparse import bicgstab, gallery
    >>> A = gallery.convection_diffusion(12)
    >>> x, info = bicgstab(A, A @ np.ones(12**3), rtol=1e-10, M="jacobi")
    >>> info, bool(np.allclose(x, 1))
    (0, True)
    """
    require_limits(maxiter, rtol=rtol, atol=atol)
    call = Call(BiconjugateGradients, A, b, x0, M)
    call.callback = call.with_iterate(callback)
    outcomes = call.solve(rtol, atol, 10 * call.size if maxiter is None else maxiter)
    call.warn(outcomes)
    infos = [_BROKE_DOWN if o.flaw and o.stop == Stop.BREAKDOWN else o.info for o in outcomes]
    return call.x, first_failure(infos)


@operation
def gmres(
    A: Any,
    b: Array,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    restart: int | None = None,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[[Any], object] | None = None,
    callback_type: str | None = None,
    device: str | Device | None = None,
) -> tuple[Array, int]:
    """Solve ``A x = b`` for a square `A` by the restarted, generalised minimal residual method.

    It takes what `scipy.sparse.linalg.gmres` takes. `M` is applied on the right, where SciPy
    applies it on the left, so the residual that is minimised is ``b - A @ x`` itself.

    Parameters
    ----------
    A, b, x0, rtol, atol, M, device
        As for `cg`. Neither `A` nor `M` need be symmetric.
    restart
        The iterations in a cycle, each of which keeps a vector. By default 20, and at most n.
    maxiter
        The most cycles. By default, 10 n.
    callback
        Called as `callback_type` says.
    callback_type
        ``"x"`` for a copy of `x` after each cycle, or ``"pr_norm"`` for the relative residual after
        each iteration. ``"legacy"`` is the latter, and makes `maxiter` and `info` count iterations.
        As in SciPy, it is the default, with a ``DeprecationWarning``.

    Returns
    -------
    x : array
    info : int
        As for `cg`, but it counts what `maxiter` does.

    Examples
    --------
    >>> import numpy as np
    >>> from lanework.sparse import gallery, gmres
    >>> A = gallery.convection_diffusion(12)
    >>> x, info = gmres(A, A @ np.ones(12**3), rtol=1e-10, restart=30)
    >>> info, bool(np.allclose(x, 1))
    (0, True)
    """
    require_limits(maxiter, rtol=rtol, atol=atol)
    restart = DEFAULT_RESTART if restart is None else operator.index(restart)
    if restart < 1:
        raise ValueError(f"restart must be at least 1, but is {restart}")
    if callback_type not in (None, *_CALLBACK_TYPES):
        known = ", ".join(_CALLBACK_TYPES)
        raise ValueError(f"callback_type is one of {known}, not {callback_type!r}")
    if callback is not None and callback_type is None:
        callback_type = "legacy"
        message = "gmres was given a callback and no callback_type, and takes 'legacy' for now"
        warnings.warn(message, DeprecationWarning, stacklevel=3)
    call = Call(functools.partial(GeneralizedResidual, restart=restart), A, b, x0, M)
    if callback_type == "x":
        call.recurrence.after_cycle = call.with_iterate(callback)
    elif callback is not None:
        call.callback = lambda: as_caller(callback, call.estimate())
    legacy = callback is not None and callback_type == "legacy"
    unit = 1 if legacy else max(1, min(restart, call.size))
    most = 10 * call.size if maxiter is None else operator.index(maxiter)
    outcomes = call.solve(rtol, atol, unit * most)
    call.warn(outcomes)
    return call.x, first_failure([-(-outcome.info // unit) for outcome in outcomes])


@operation
def minres(
    A: Any,
    b: Array,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    shift: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[[Any], object] | None = None,
    show: bool = False,
    check: bool = False,
    device: str | Device | None = None,
) -> tuple[Array, int]:
    """Solve ``(A - shift I) x = b`` for a symmetric or Hermitian `A`, which may be indefinite.

    It takes what `scipy.sparse.linalg.minres` takes. The goal is that of the other solvers,
    ``norm(b - A @ x) <= rtol * norm(b)``, which is stricter than SciPy's. If a singular system has
    no solution, `x` is a least-squares solution, `info` is positive, and a warning says so.

    Parameters
    ----------
    A, b, x0, rtol, callback, device
        As for `cg`.
    shift
        A real number.
    maxiter
        By default, 5 n.
    M
        As for `cg`. It must be definite, so ``"jacobi"`` takes the magnitudes of the shifted
        diagonal. Other names stand for a preconditioner of `A` itself.
    show
        Whether to print the residual now and then, and a summary.
    check
        Whether to test first that `A` and `M` are symmetric.

    Returns
    -------
    x : array
    info : int
        As for `cg`.

    Raises
    ------
    ValueError
        As `cg` does; if `M` turns out to be indefinite; and if the test of `check` fails.

    Examples
    --------
    >>> import numpy as np
    >>> from lanework.sparse import gallery, minres
    >>> A, b = gallery.poisson(8), np.ones(8**3)
    >>> x, info = minres(A, b, shift=1.0, rtol=1e-10)
    >>> info, bool(np.allclose(A @ x - x, b))
    (0, True)
    """
    require_limits(maxiter, rtol=rtol)
    if not isinstance(shift, numbers.Real):
        raise TypeError(f"shift must be a real number, not {shift!r}")
    if not math.isfinite(shift):
        raise ValueError(f"shift must be finite, but is {shift}")
    call = Call(MinimalResidual, A, b, x0, M, float(shift))
    if check:
        for part, noun in (call.A, "matrix"), (call.M, "preconditioner"):
            if isinstance(part, Operator) and (flaw := asymmetry(part, noun)):
                raise ValueError(f"non-symmetric {noun}: {flaw}, so use gmres or bicgstab")
    maxiter = 5 * call.size if maxiter is None else maxiter
    call.callback = call.with_iterate(callback)
    if show:
        print(f"minres: n = {call.size}, shift = {shift:g}, rtol = {rtol:g}, maxiter = {maxiter}")
        call.show_progress()
    outcomes = call.solve(rtol, 0.0, maxiter)
    if any(outcome.flaw is Indefinite.PRECONDITIONER for outcome in outcomes):
        raise ValueError("indefinite preconditioner: minres needs a definite M; gmres takes any")
    for outcome in outcomes if show else ():
        print(
            f"minres: relative residual {outcome.residual:.3e} after {outcome.iterations} "
            f"iterations: {outcome.failure or 'converged'}"
        )
    call.warn(outcomes)
    return call.x, first_failure([outcome.info for outcome in outcomes])

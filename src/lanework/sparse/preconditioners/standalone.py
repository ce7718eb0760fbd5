"""A preconditioner that is built once, for any solver to use."""

from __future__ import annotations

from typing import Any

from lanework.runtime.device import Device
from lanework.runtime.operation import operation
from lanework.sparse.krylov.diagnosis import require_finite
from lanework.sparse.operators import PRODUCTS, MatrixOperator, Operator
from lanework.sparse.preconditioners import (
    Preconditioner,
    build_preconditioner,
    builder,
    require_entries,
)
from lanework.sparse.traits import traits_of

# The others multiply by the matrix only to look at it, which repays no conversion.
_MULTIPLYING = ("chebyshev", "amg")
_LOOKS = 3


@operation
def preconditioner(
    A: Any, name: str, device: str | Device | None = None, **options: Any
) -> Preconditioner:
    """Build an approximate inverse of a matrix, to be the `M` of our solvers, SciPy's or CuPy's.

    Parameters
    ----------
    A
        A square `Matrix`, or anything that `Matrix` takes. For jacobi and chebyshev, also a
        `KernelOperator` with a diagonal.
    name
        ``"jacobi"``, ``"block-jacobi"``, ``"chebyshev"``, ``"ilu"``, ``"ilut"`` or ``"amg"``.
    device
        Where to keep and apply it. By default, where `A` is.
    **options
        ``block_size`` for block-jacobi; ``degree`` for chebyshev; ``ordering`` for ilu;
        ``drop_tolerance``, ``fill_factor``, ``pivot_threshold`` and ``most_operations`` for ilut.
        The manual describes them, and those of amg.

    Returns
    -------
    Preconditioner
        It has ``shape``, ``dtype``, ``matvec`` and ``@``. Printing it shows what was built.

    Raises
    ------
    Breakdown
        If this kind cannot be built for this matrix.
    ValueError, TypeError
        If `A` is not square or not finite, or the name or an option is unknown or out of range.

    Examples
    --------
    >>> import numpy as np, scipy.sparse.linalg
    >>> from lanework.sparse import gallery, preconditioner
    >>> A = gallery.poisson(8)
    >>> M = preconditioner(A, "ilu")
    >>> M
    <ilu: IC(0), natural ordering>
    >>> x, info = scipy.sparse.linalg.cg(A, A @ np.ones(512), rtol=1e-10, M=M)
    >>> info, np.allclose(x, 1)
    (0, True)
    """
    builder(name, options)
    if isinstance(A, Operator):
        require_entries(name, operator := A.placed())
    else:
        operator = MatrixOperator(A, PRODUCTS if name in _MULTIPLYING else _LOOKS)
    if operator.shape[0] != operator.shape[1]:
        raise ValueError(f"A must be square, but its shape is {operator.shape}")
    if name == "ilut":  # It reads every entry on the host anyway.
        return build_preconditioner(name, operator, None, **options)
    require_finite(operator, "A")
    return build_preconditioner(name, operator, traits_of(operator), **options)

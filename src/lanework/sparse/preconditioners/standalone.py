"""A preconditioner that is built once, for any solver to use."""

from __future__ import annotations

from typing import Any

from lanework.runtime.device import Device
from lanework.runtime.operation import operation
from lanework.sparse.operators import MatrixOperator
from lanework.sparse.preconditioners import Preconditioner, build_preconditioner, builder
from lanework.sparse.traits import traits_of


@operation
def preconditioner(
    A: Any, name: str, device: str | Device | None = None, **options: Any
) -> Preconditioner:
    """Build an approximate inverse of a matrix, to use as `M` here or in SciPy's or CuPy's solvers."""
    builder(name, options)
    operator = MatrixOperator(A)
    if operator.shape[0] != operator.shape[1]:
        raise ValueError(f"A must be square, but its shape is {operator.shape}")
    return build_preconditioner(name, operator, traits_of(operator), **options)

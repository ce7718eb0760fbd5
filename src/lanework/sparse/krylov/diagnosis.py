"""Why a method failed. None of this runs in a solve that goes well."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.operation import working_device
from lanework.sparse.operators import Operator, widened
from lanework.sparse.traits import is_hermitian

NOT_IN_RANGE = "the matrix is too ill-conditioned, or singular with b not in its range"


def _precision(A: Operator) -> np.dtype[Any]:
    """Return the type of vector to probe with. One in single precision may refuse a wider one."""
    return A.dtype if A.dtype.char in "fF" else widened(A.dtype, working_device())


def require_finite(A: Operator, name: str) -> None:
    """Refuse a matrix with NaN or infinity in it, which is what turns zeros into NaN."""
    zeros = transfer.zeros(working_device(), A.shape[0], _precision(A))
    product = Buffer.empty(zeros.device, len(zeros), widened(A.dtype, zeros.device))
    if math.isnan(transfer.read(A.apply_and_dot(zeros, product).totals())[0]):
        raise ValueError(f"{name} holds NaN or infinity")


def asymmetry(A: Operator, noun: str = "matrix") -> str | None:
    """Say that an operator is not Hermitian, unless it is to rounding."""
    diagonal = A.diagonal(widened(A.dtype, working_device())) if A.has_diagonal else None
    return None if is_hermitian(A, diagonal) else not_hermitian(A, noun)


def not_hermitian(A: Operator, noun: str = "matrix") -> str:
    """Say that an operator is not Hermitian, in the word that suits its type."""
    return f"the {noun} is not {'Hermitian' if A.dtype.kind == 'c' else 'symmetric'}"

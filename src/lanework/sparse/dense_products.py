"""A sparse matrix times a dense one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.sparse.products import multiply

if TYPE_CHECKING:
    from lanework.sparse.matrix import Matrix


def multiply_dense(matrix: Matrix, X: Buffer, dtype: np.dtype[Any]) -> Buffer:
    """Return ``matrix @ X``, worked out in a type."""
    storage, Y = matrix.storage(), Buffer.empty(X.device, (X.shape[1], matrix.shape[0]), dtype)
    for column in range(X.shape[1]):
        multiply(storage, transfer.converted(X[:, column], X.dtype), Y[column])
    return transfer.converted(Y.T, dtype)

"""A sparse matrix in any format times a dense one, by way of a copy as ``brcv``."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.operation import room_for, working_device
from lanework.runtime.settings import CURRENT
from lanework.sparse.formats.bands import Bands, build_bands
from lanework.sparse.formats.tiles import multiply_by_tiles
from lanework.sparse.products import multiply

if TYPE_CHECKING:
    from lanework.sparse.matrix import Matrix


def _as_bands(matrix: Matrix) -> Bands | None:
    """Return a matrix as ``brcv``, unless that would have to be made inside a recording."""
    if matrix.format == "brcv":
        own = matrix.storage()
        assert isinstance(own, Bands)
        return own
    key = Bands, working_device()
    if key not in matrix.derived and CURRENT.get().step is None:
        matrix.derived[key] = build_bands(matrix.compressed())
    copy: Bands | None = matrix.derived.get(key)
    return copy


def multiply_dense(matrix: Matrix, X: Buffer, dtype: np.dtype[Any], out: Buffer | None) -> Buffer:
    """Return ``matrix @ X``, worked out in a type, and in `out` where that is no extra work."""
    rows, columns = matrix.shape[0], X.shape[1]
    if columns > 1 and rows and (bands := _as_bands(matrix)):
        Y = room_for((rows, columns), dtype, out)
        multiply_by_tiles(bands.lines, transfer.converted(X, dtype), Y)
        return Y
    storage, Y = matrix.storage(), Buffer.empty(X.device, (columns, rows), dtype)
    for column in range(columns):
        multiply(storage, transfer.converted(X[:, column], X.dtype), Y[column])
    return transfer.converted(Y.T, dtype)

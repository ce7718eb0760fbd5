"""A sparse matrix on a device."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanework.lang.types import Array
from lanework.runtime import transfer
from lanework.runtime.arguments import map_arrays
from lanework.runtime.buffer import Buffer
from lanework.runtime.device import Device
from lanework.runtime.operation import operation, working_device
from lanework.runtime.plan import planned
from lanework.sparse.compressed import (
    NUMBERS,
    CompressedRows,
    compressed_rows,
    index_type,
    main_diagonal,
)
from lanework.sparse.dense_products import multiply_dense
from lanework.sparse.formats import FORMATS, Storage, build_storage, storage_bytes
from lanework.sparse.model import choose_format
from lanework.sparse.products import multiply


class Matrix:
    """A sparse matrix, converted on a device to the form in which it multiplies fastest.

    ``M @ x`` takes any kind of array and returns that kind. It gives the same bits in every format
    and on every device; where no row has more than 128 entries, they are those of SciPy's CSR.

    Parameters
    ----------
    A
        A SciPy or CuPy sparse matrix or array of any format, or a dense one. It is copied, and left
        as it was. Duplicate entries are added up.
    format
        ``"dia"`` for entries on at most 128 diagonals, ``"sell"`` for any matrix, or ``"auto"``.
    device
        Where to keep the matrix. By default, where `A` is.

    Attributes
    ----------
    shape, dtype, device
    nnz
        The number of entries, explicit zeros included.
    format
        The format that was chosen.

    Raises
    ------
    ValueError
        If an index is out of range, or the matrix does not fit the format.

    Examples
    --------
    >>> import numpy as np, scipy.sparse
    >>> from lanework.sparse import Matrix
    >>> A = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(4, 4))
    >>> M = Matrix(A)
    >>> M.format, M @ np.arange(4.0)
    ('dia', array([-1.,  0.,  0.,  4.]))
    """

    # So that NumPy refuses `x @ M`, and does not treat the matrix as one object.
    __array_ufunc__ = None

    @operation
    def __init__(
        self,
        A: Any,
        format: str = "auto",
        device: str | Device | None = None,
        *,
        products: int = 1000,
    ) -> None:
        if format != "auto" and format not in FORMATS:
            raise ValueError(f"the format is one of auto, {', '.join(FORMATS)}, not {format!r}")
        self.device: Device = working_device()
        self.derived: dict[Any, Any] = {}
        """What other modules have made from the values. `update` drops it."""
        if isinstance(A, Matrix) and format in ("auto", A.format):
            moved = {"_storage": A.storage(), "_row_starts": self._here(A._row_starts)}
            vars(self).update(vars(A) | vars(self) | moved)
            return
        source = A.compressed() if isinstance(A, Matrix) else compressed_rows(A)
        self.shape: tuple[int, int] = source.shape
        self.dtype: np.dtype[Any] = source.values.dtype
        self.nnz: int = source.entries
        self.format: str = choose_format(source, products) if format == "auto" else format
        self._storage = build_storage(source, self.format)
        self._row_starts = transfer.duplicate(source.row_starts)

    @property
    def nbytes(self) -> int:
        """The memory that the matrix takes on its device."""
        return storage_bytes(self._storage)

    @staticmethod
    def _here(buffer: Buffer) -> Buffer:
        return transfer.moved(buffer, working_device())

    def compressed(self) -> CompressedRows:
        """Return, inside an operation, the matrix as compressed rows."""
        kinds = index_type(self.shape[1]), self.dtype
        columns, values = (Buffer.empty(working_device(), self.nnz, kind) for kind in kinds)
        rows = CompressedRows(self._here(self._row_starts), columns, values, self.shape[1])
        self.storage().extract(rows)
        return rows

    def storage(self) -> Storage:
        """Return, inside an operation, what its kernels take."""
        device = working_device()
        if device is self.device:
            return self._storage
        moved: Storage = map_arrays(lambda buffer: transfer.moved(buffer, device), self._storage)
        return moved

    @planned
    @operation
    def __matmul__(self, x: Array) -> Array:
        rows, columns = self.shape
        if x.ndim not in (1, 2) or x.shape[0] != columns:
            raise ValueError(f"a matrix of shape {self.shape} cannot multiply the shape {x.shape}")
        dtype = np.promote_types(self.dtype, x.dtype)
        if x.dtype.char not in NUMBERS:
            raise TypeError(f"a Matrix multiplies single or double precision, not {x.dtype}")
        if x.ndim == 2:
            return multiply_dense(self, x, dtype)
        y = Buffer.empty(x.device, rows, dtype)
        multiply(self.storage(), transfer.converted(x, x.dtype), y)
        return y

    matvec = dot = __matmul__

    @operation
    def diagonal(self) -> Array:
        """Return the main diagonal, as an array of the kind that `lanework.empty` gives."""
        return working_device().native(main_diagonal(self.compressed()))

    def __repr__(self) -> str:
        rows, columns = self.shape
        return (
            f"<{rows} x {columns} Matrix of {self.dtype} with {self.nnz} entries, "
            f"as {self.format} in {self.nbytes} bytes on {self.device.name}>"
        )

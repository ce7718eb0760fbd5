"""A sparse matrix on a device."""

from __future__ import annotations

import numbers
import operator
import weakref
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.sparse.linalg import LinearOperator

from lanework.lang.intrinsics import index
from lanework.lang.types import Array
from lanework.runtime import transfer
from lanework.runtime.arguments import map_arrays
from lanework.runtime.buffer import Buffer
from lanework.runtime.device import Device
from lanework.runtime.kernel import kernel
from lanework.runtime.lease import Lease
from lanework.runtime.operation import admit, operation, room_for, working_device
from lanework.runtime.plan import forget_plans, planned
from lanework.runtime.settings import CURRENT, use
from lanework.sparse import updates
from lanework.sparse.assembly import Assembly
from lanework.sparse.compressed import (
    NUMBERS,
    CompressedRows,
    index_type,
    main_diagonal,
    to_scipy,
    transposed,
)
from lanework.sparse.dense_products import multiply_dense
from lanework.sparse.formats import FORMATS, Storage, build_storage, storage_bytes
from lanework.sparse.model.choice import convert
from lanework.sparse.products import multiply
from lanework.sparse.sources import compressed_rows, take_apart
from lanework.sparse.sparse_products import sparse_product
from lanework.sparse.vectors import as_it_is

_UPDATED = "a Matrix in this step has been updated since it was recorded; record the step again"


class _Pattern(NamedTuple):
    """What a matrix keeps beside its storage. `columns` is None until an update needs them.

    `padded` says that the source's ``data`` had more than the entries, or another order.
    """

    row_starts: Array
    columns: Array
    assembly: Assembly | None
    padded: bool


class _Unshared(CompressedRows):
    """Rows that nothing else holds, and that a ``csr`` therefore need not copy."""


class Matrix(LinearOperator):
    """A sparse matrix, converted on a device to the form in which it multiplies fastest.

    ``M @ x`` takes any kind of array and returns that kind. It gives the same bits in every format
    and on every device; where no row has more than 128 entries, they are those of SciPy's CSR.
    A `Matrix` is a ``scipy.sparse.linalg.LinearOperator``.

    Parameters
    ----------
    A
        A SciPy or CuPy sparse matrix or array of any format, a dense one, or a `Matrix`. It is
        copied, and left as it was. Duplicate entries are added up.
    format
        ``"csr"``, ``"coo"``, ``"ell"``, ``"hyb"``, ``"dia"``, ``"sell"``, ``"bdia"``, ``"brcp"`` or
        ``"brcv"``. ``"auto"`` takes the one that `predict` finds quickest, conversion included.
    device
        Where to keep the matrix. By default, where `A` is.
    products
        How many products ``"auto"`` should expect.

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
        If an index is out of range, or the format would need too much padding.

    Examples
    --------
    >>> import numpy as np, scipy.sparse
    >>> from lanework.sparse import Matrix
    >>> A = scipy.sparse.csr_array([[2.0, 1, 0], [0, 2, 1]])
    >>> M = Matrix(A)
    >>> M @ np.arange(3.0), M.T @ np.ones(2)
    (array([1., 4.]), array([2., 3., 1.]))
    >>> M.update(10 * A.data)
    >>> M @ np.arange(3.0)
    array([10., 40.])
    """

    shape: tuple[int, int]
    dtype: np.dtype[Any]

    @operation
    def __init__(
        self,
        A: Any,
        format: str = "auto",
        device: str | Device | None = None,
        *,
        products: int = 1000,
    ) -> None:
        if format not in ("auto", *FORMATS):
            raise ValueError(f"the format is one of auto, {', '.join(FORMATS)}, not {format!r}")
        if operator.index(products) < 1:
            raise ValueError(f"products must be at least 1, not {products}")
        self.device: Device = working_device()
        self._wanted, self._products = format, products
        # The transpose and the adjoint, by whether they are conjugated; and a transpose's origin.
        self._mirrors: dict[bool, Matrix] = {}
        self._origin: tuple[weakref.ref[Matrix], bool] | None = None
        if isinstance(A, Matrix) and format in ("auto", A.format):
            self.format: str = A.format
            self._pattern: _Pattern = A._here(A._pattern)
            self._hold(A.storage(), A.dtype)
            shape, entries = A.shape, A.nnz
        else:
            if isinstance(A, Matrix):
                source, assembly = A.compressed(), A._here(A._pattern.assembly)
                padded = A._pattern.padded
            else:
                source, assembly = take_apart(A)
                padded = getattr(A, "format", None) in ("bsr", "dia")
            if format == "auto":
                self.format, storage = convert(source, products)
            elif isinstance(source, _Unshared):
                self.format, storage = format, as_it_is(source)
            else:
                self.format, storage = format, build_storage(source, format)
            self._pattern = _Pattern(transfer.duplicate(source.row_starts), None, assembly, padded)
            self._hold(storage, source.values.dtype)
            shape, entries = source.shape, source.entries
        self.nnz: int = entries
        super().__init__(self.dtype, shape)

    def _hold(self, storage: Storage, dtype: np.dtype[Any]) -> None:
        self._storage, self.dtype = storage, dtype
        # What other modules have made from these values, and what tells them of new ones.
        self.derived: dict[Any, Any] = {}
        self.lease = Lease(_UPDATED)

    def _here[T](self, parts: T) -> T:
        if (device := working_device()) is self.device:
            return parts
        moved: T = map_arrays(lambda buffer: transfer.moved(buffer, device), parts)
        return moved

    @property
    def nbytes(self) -> int:
        """The memory that the format takes on its device."""
        return storage_bytes(self._storage)

    def storage(self) -> Storage:
        """Return, inside an operation, what its kernels take."""
        return self._here(self._storage)

    def compressed(self) -> CompressedRows:
        """Return, inside an operation, the matrix as compressed rows."""
        kinds = index_type(self.shape[1]), self.dtype
        columns, values = (Buffer.empty(working_device(), self.nnz, kind) for kind in kinds)
        rows = CompressedRows(self._here(self._pattern.row_starts), columns, values, self.shape[1])
        self.storage().extract(rows)
        return rows

    @operation
    def _times(self, x: Array, *, out: Array | None = None) -> Array:
        rows, columns = self.shape
        if x.ndim not in (1, 2) or x.shape[0] != columns:
            raise ValueError(f"a matrix of shape {self.shape} cannot multiply the shape {x.shape}")
        if x.dtype.char not in NUMBERS:
            raise TypeError(f"a Matrix multiplies single or double precision, not {x.dtype}")
        if (step := CURRENT.get().step) is not None:
            step.rely_on(self.lease)
        dtype = np.promote_types(self.dtype, x.dtype)
        if x.ndim == 2:
            return multiply_dense(self, x, dtype, out)
        y = room_for((rows,), dtype, out)
        multiply(self.storage(), transfer.converted(x, x.dtype), y)
        return y

    @planned
    def matvec(self, x: Array, *, out: Array | None = None) -> Any:
        """Return ``M @ x``, for a vector, a dense matrix, a sparse one or an operator.

        A dense result goes to `out`, if that is given. It must have the result's shape and type.
        """
        if not (hasattr(x, "nnz") or isinstance(x, LinearOperator)):
            return self._times(x, out=out)
        if out is not None:
            raise TypeError("out is for a product with a dense array")
        return self._times_sparse(x) if hasattr(x, "nnz") else super().dot(x)

    __matmul__ = matmat = _matvec = _matmat = matvec  # type: ignore[assignment]

    def dot(self, x: Any) -> Any:
        """Return ``M @ x``, or for a number, the scaled operator."""
        return super().dot(cast(float, x)) if isinstance(x, numbers.Number) else self @ x

    @operation
    def _times_sparse(self, other: Any) -> Matrix:
        left = self.compressed()
        right = left if other is self else _rows_of(other)
        if right.height != self.shape[1]:
            raise ValueError(
                f"a matrix of shape {self.shape} cannot multiply the shape {right.shape}"
            )
        return Matrix(_Unshared(*sparse_product(left, right)), "csr")

    def __rmatmul__(self, x: Any) -> Any:
        return Matrix(x, device=self.device) @ self if hasattr(x, "nnz") else self._after(x)

    @operation
    def _after(self, x: Array) -> Array:
        if x.ndim not in (1, 2) or x.shape[-1] != self.shape[0]:
            raise ValueError(f"the shape {x.shape} cannot multiply a matrix of shape {self.shape}")
        return self._transpose()._times(x.T).T

    def rmatvec(self, x: Any, *, out: Array | None = None) -> Any:
        """Return ``M.H @ x``, as `matvec` does."""
        return self._adjoint().matvec(x) if out is None else self._adjoint().matvec(x, out=out)

    rmatmat = _rmatvec = _rmatmat = rmatvec  # type: ignore[assignment]

    def _transpose(self) -> Matrix:
        return self._mirror(False)

    def _adjoint(self) -> Matrix:
        return self._mirror(True)

    def _mirror(self, conjugated: bool) -> Matrix:
        """Return the transpose or the adjoint, which is converted once and follows updates."""
        if self._origin and self._origin[1] == conjugated and (origin := self._origin[0]()):
            return origin
        conjugated = conjugated and self.dtype.kind == "c"
        if conjugated not in self._mirrors:
            transfer.refuse_while_recording()
            with use(self.device):
                mirror = self._converted_mirror(conjugated)
            mirror._origin = weakref.ref(self), conjugated
            self._mirrors[conjugated] = mirror
        return self._mirrors[conjugated]

    @operation
    def _converted_mirror(self, conjugated: bool) -> Matrix:
        source = _mirrored(self.compressed(), conjugated)
        try:
            return Matrix(source, self._wanted, products=self._products)
        except ValueError:  # A column can be as long as no row is.
            return Matrix(source, products=self._products)

    def update(self, values: Any, *, widen: bool = False) -> None:
        """Give the matrix new values in the same pattern, which is quicker than a new `Matrix`.

        `T`, `H` and a `Solver` of this matrix follow. A step that was recorded with it refuses to
        run. A floating-point matrix keeps its type; one of integers is widened as needed.

        Parameters
        ----------
        values
            A vector in the order of the source's ``data``, unless that was BSR or DIA.
            Or a matrix of the same shape with no nonzero entry outside the
            pattern; those that it lacks become zeros.
        widen
            Whether a floating-point matrix too takes a wider type, rather than round the values.
        """
        if self._origin and self._origin[0]() is not None:
            raise ValueError("a transpose follows the matrix that it came from; update that")
        with use(self.device):
            self._update(values, widen)

    @operation
    def _update(self, given: Any, widen: bool) -> None:
        if self._pattern.columns is None:
            self._pattern = self._pattern._replace(columns=self.compressed().columns)
        row_starts, columns, assembly, padded = self._pattern
        if padded and not hasattr(given, "nnz"):
            raise TypeError("this Matrix was made from BSR or DIA; update it with a sparse matrix")
        pattern = CompressedRows(row_starts, columns, None, self.shape[1])
        if hasattr(given, "nnz") or np.ndim(given) == 2:
            new = _rows_of(given)
            values = updates.from_matrix(new, pattern, self.dtype, widen)
        else:
            values = updates.from_vector(admit(given), assembly, self.nnz, self.dtype, widen)
        self._refill(pattern._replace(values=values))

    def _refill(self, source: CompressedRows) -> None:
        dtype = source.values.dtype
        try:
            if dtype == self.dtype:
                storage = self._storage.refilled(source)
            else:
                storage = build_storage(source, self.format)
        except ValueError:  # Whether a format fits can depend on the values.
            if self._wanted != "auto" and not self._origin:
                raise
            self.format, storage = convert(source, self._products)
        self.lease.expired = True
        forget_plans(self)
        self._hold(storage, dtype)
        for conjugated, mirror in self._mirrors.items():
            mirror._refill(_mirrored(source, conjugated))

    @operation
    def diagonal(self) -> Array:
        """Return the main diagonal, as an array of the kind that `lanework.empty` gives."""
        return working_device().native(main_diagonal(self.compressed()))

    @operation
    def to_scipy(self) -> Any:
        """Return the matrix as a ``scipy.sparse.csr_array``, with the bits that it was given."""
        return to_scipy(self.compressed())

    def toarray(self) -> Any:
        """Return the matrix as a dense NumPy array."""
        return self.to_scipy().toarray()

    def __reduce__(self) -> tuple[Any, ...]:
        order = map_arrays(transfer.read, self._pattern[2:])
        return _restored, (
            self.to_scipy(),
            self._wanted,
            self._products,
            order,
            self.device.name,
        )

    def __repr__(self) -> str:
        rows, columns = self.shape
        return (
            f"<{rows} x {columns} Matrix of {self.dtype} with {self.nnz} entries, "
            f"as {self.format} in {self.nbytes} bytes on {self.device.name}>"
        )


def _rows_of(A: Any) -> CompressedRows:
    return A.compressed() if isinstance(A, Matrix) else compressed_rows(A)


@kernel(checked=False)
def _conjugate(values: Array) -> None:
    values[index()] = values[index()].conjugate()


def _mirrored(source: CompressedRows, conjugated: bool) -> CompressedRows:
    mirror = transposed(source)
    if conjugated:
        _conjugate.over(mirror.entries)(mirror.values)
    return mirror


def _restored(A: Any, format: str, products: int, order: tuple[Any, bool], device: str) -> Matrix:
    matrix = Matrix(A, format, device, products=products)
    assembly, padded = map_arrays(lambda part: transfer.write(part, matrix.device), order)
    matrix._pattern = matrix._pattern._replace(assembly=assembly, padded=padded)
    return matrix

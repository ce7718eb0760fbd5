"""What a solver multiplies by: one of our matrices, or another library's ``LinearOperator``."""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np

from lanework.lang import atomic
from lanework.lang.function import func
from lanework.lang.intrinsics import index
from lanework.lang.types import Array, Scalar
from lanework.primitives.summation import Summation, widest_float
from lanework.runtime import transfer
from lanework.runtime.arrays import empty
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.runtime.operation import admit, call_back, working_device
from lanework.sparse.compressed import CompressedRows, compressed_rows, main_diagonal
from lanework.sparse.formats import Finished
from lanework.sparse.matrix import Matrix
from lanework.sparse.products import finish_rows, multiply, multiply_then


@func
def _dot(row: int, total: Scalar, x: Array, y: Array, wide: Any) -> tuple[Scalar]:
    y[row] = total
    return (wide(total) * x[row],)


class Operator:
    """A linear map of vectors on the working device."""

    shape: tuple[int, int]
    dtype: np.dtype[Any]
    recordable = True

    def apply(self, x: Buffer, y: Buffer) -> None:
        """Write ``A @ x`` to `y`."""
        raise NotImplementedError

    def apply_then(
        self, x: Buffer, y: Buffer, finish: Any, *arguments: Any, sums: int = 0
    ) -> Summation:
        """Call a function with each element of ``A @ x``, as `multiply_then` does."""
        self.apply(x, y)
        return finish_rows(Finished(y), y, finish, *arguments, sums=sums)

    def apply_and_dot(self, x: Buffer, y: Buffer) -> Summation:
        """Write ``A @ x`` to `y`, and start adding up ``x . y``."""
        return self.apply_then(x, y, _dot, x, y, widest_float(y.device).type, sums=1)


class MatrixOperator(Operator):
    """A matrix on the working device, from a `Matrix` or whatever that takes.

    Each of its forms is made when it is first used.
    """

    def __init__(self, A: Any, products: int = 1000) -> None:
        self._source = A if isinstance(A, Matrix) else compressed_rows(A)
        self._products = products
        self.shape = self._source.shape
        self.dtype = A.dtype if isinstance(A, Matrix) else self._source.values.dtype

    @functools.cached_property
    def storage(self) -> Any:
        """The matrix in the format that multiplies it."""
        return Matrix(self._source, products=self._products).storage()

    @functools.cached_property
    def rows(self) -> CompressedRows:
        """The matrix as compressed rows."""
        return self._source.compressed() if isinstance(self._source, Matrix) else self._source

    def apply(self, x: Buffer, y: Buffer) -> None:
        multiply(self.storage, x, y)

    def apply_then(
        self, x: Buffer, y: Buffer, finish: Any, *arguments: Any, sums: int = 0
    ) -> Summation:
        return multiply_then(self.storage, x, y, finish, *arguments, sums=sums)

    def diagonal(self, dtype: np.dtype[Any] | None = None) -> Buffer:
        """Return the main diagonal."""
        return main_diagonal(self.rows, dtype)

    def inverse_diagonal(self, dtype: np.dtype[Any]) -> Buffer | float:
        """Return the Jacobi preconditioner: one number if the diagonal has but one real value."""
        diagonal = self.diagonal(dtype)
        inverse, varies = (
            Buffer.empty(diagonal.device, len(diagonal), dtype),
            transfer.zeros(diagonal.device, 1, np.int32),
        )
        _invert.over(len(diagonal))(diagonal, inverse, varies)
        if len(diagonal) and dtype.kind == "f" and not transfer.read(varies)[0]:
            return float(transfer.read(inverse[0]))
        return inverse


@func
def reciprocal(value: Scalar) -> Scalar:
    """Return ``1 / value``, and 1 for 0: a row without a diagonal is left unscaled."""
    return 1 / value if value != 0 else value.dtype.type(1)


@kernel(checked=False)
def _invert(diagonal: Array, inverse: Array, varies: Array) -> None:
    inverse[index()] = reciprocal(diagonal[index()])
    if diagonal[index()] != diagonal[0] and not atomic.load(varies, 0):
        atomic.store(varies, 0, 1)


class ForeignOperator(Operator):
    """An object with ``shape`` and ``matvec``, which is called from Python."""

    recordable = False

    def __init__(self, operator: Any) -> None:
        self._operator = operator
        self.shape = tuple(map(int, operator.shape))
        self.dtype = np.dtype(getattr(operator, "dtype", None))

    @functools.cached_property
    def _example(self) -> Any:
        """An array of the kind that the operator takes, or None for the caller's kind."""
        packages = {kind.__module__.partition(".")[0] for kind in type(self._operator).__mro__}
        if "cupyx" in packages:
            cupy, own = sys.modules["cupy"], empty(1, device=working_device())
            return own if isinstance(own, cupy.ndarray) else cupy.empty(1)
        return np.empty(1) if "scipy" in packages else None

    def apply(self, x: Buffer, y: Buffer) -> None:
        result = admit(call_back(self._operator.matvec, x, self._example))
        if result.shape not in (y.shape, (*y.shape, 1)) or result.dtype.kind == "c":
            raise ValueError(f"the operator gave {result.dtype} {result.shape} for a real vector")
        transfer.copy(result if result.ndim == 1 else result[:, 0], y)


def as_operator(A: Any, name: str, size: int | None = None) -> Operator:
    """Return a square matrix or operator, which must have `size` rows if that is given."""
    foreign = hasattr(A, "matvec") and not isinstance(A, Matrix)
    operator = ForeignOperator(A) if foreign else MatrixOperator(A)
    rows = operator.shape[0] if size is None else size
    if operator.shape != (rows, rows):
        wanted = "square" if size is None else f"{size} x {size}"
        raise ValueError(f"{name} must be {wanted}, but its shape is {operator.shape}")
    if operator.dtype.kind == "c":
        raise TypeError(f"{name} must be real, not {operator.dtype}")
    return operator


def as_vector(vector: Buffer, name: str, size: int) -> Buffer:
    """Return a real vector or a single column of a length, as a contiguous vector."""
    if vector.shape not in ((size,), (size, 1)):
        raise ValueError(f"{name} must have the shape ({size},) to fit A, not {vector.shape}")
    if vector.dtype.char not in "?bhilqBHILQfd":
        raise TypeError(f"{name} must hold real numbers up to float64, not {vector.dtype}")
    return transfer.converted(vector if vector.ndim == 1 else vector[:, 0], vector.dtype)

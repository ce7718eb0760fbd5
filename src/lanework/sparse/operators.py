"""What a solver multiplies by: a matrix, a user's kernel, or another library's operator."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, cast, override

import numpy as np

from lanework.lang import atomic
from lanework.lang.function import func
from lanework.lang.intrinsics import index
from lanework.lang.types import Array, Scalar
from lanework.linalg.scalars import conjugate
from lanework.primitives.summation import Summation, widest_float
from lanework.runtime import transfer
from lanework.runtime.arrays import empty
from lanework.runtime.buffer import Buffer
from lanework.runtime.device import Device
from lanework.runtime.dispatch import issue
from lanework.runtime.kernel import kernel
from lanework.runtime.operation import admit, call_back, working_device
from lanework.runtime.settings import CURRENT
from lanework.runtime.step import record
from lanework.sparse.compressed import NUMBERS, CompressedRows, main_diagonal
from lanework.sparse.formats import Finished
from lanework.sparse.model.choice import convert
from lanework.sparse.products import finish_rows, multiply, multiply_then
from lanework.sparse.sources import compressed_rows, is_matrix
from lanework.sparse.vectors import as_it_is

PRODUCTS = 300
"""What a typical solve takes, and so what a conversion for it must repay."""

# In a rehearsal, each foreign product with the count of the launches before it.
_PAUSES: ContextVar[list[tuple[int, Callable[[], None]]] | None] = ContextVar(
    "pauses", default=None
)


def widened(dtype: np.dtype[Any], device: Device) -> np.dtype[Any]:
    """Return a device's widest type of real numbers, or of complex ones if `dtype` is complex."""
    real = widest_float(device)
    return np.promote_types(real, np.complex64) if dtype.kind == "c" else real


def parts_of(dtype: np.dtype[Any]) -> int:
    """Return how many real numbers make up one of a type."""
    return 2 if dtype.kind == "c" else 1


@func
def inner(a: Scalar, b: Scalar, wide: Any) -> tuple[Scalar, ...]:
    """Return the real parts of a term of ``a . b``, in which `a` is conjugated."""
    term = conjugate(wide.type(a)) * wide.type(b)
    return (term.real, term.imag) if wide.kind == "c" else (term,)


@func
def _dotted(row: int, total: Scalar, other: Array, y: Array, wide: Any) -> tuple[Scalar, ...]:
    y[row] = total
    return inner(other[row], total, wide)


class Operator:
    """A linear map of vectors on the working device.

    Attributes
    ----------
    recordable
        Whether a product is launches alone.
    has_diagonal
        Whether `diagonal` may be called.
    """

    shape: tuple[int, int]
    dtype: np.dtype[Any]
    recordable = True
    has_diagonal = False

    def apply(self, x: Buffer, y: Buffer) -> None:
        """Write ``A @ x`` to `y`."""
        raise NotImplementedError

    def apply_then(
        self, x: Buffer, y: Buffer, finish: Any, *arguments: Any, sums: int = 0
    ) -> Summation:
        """Call a function with each element of ``A @ x``, as `multiply_then` does."""
        self.apply(x, y)
        return finish_rows(Finished(y), y, finish, *arguments, sums=sums)

    def apply_and_dot(self, x: Buffer, y: Buffer, other: Buffer | None = None) -> Summation:
        """Write ``A @ x`` to `y`, and start adding up the real parts of ``other . y``.

        `other` is `x` by default, and is conjugated.
        """
        wide, other = widened(y.dtype, y.device), x if other is None else other
        return self.apply_then(x, y, _dotted, other, y, wide, sums=parts_of(wide))

    def apply_to_columns(self, x: Buffer) -> Buffer:
        """Return the product with a user's vector, or with each column of a 2-D array."""
        if x.ndim not in (1, 2) or x.shape[0] != self.shape[1]:
            raise ValueError(
                f"an operator of shape {self.shape} cannot be applied to the shape {x.shape}"
            )
        if x.dtype.char not in NUMBERS:
            raise TypeError(f"an operator takes single or double precision, not {x.dtype}")
        columns, dtype = x.T if x.ndim == 2 else x[None], np.promote_types(self.dtype, x.dtype)
        products = Buffer.empty(x.device, (len(columns), self.shape[0]), dtype)
        for k in range(len(columns) if products.size else 0):
            self.apply(transfer.converted(columns[k], dtype), products[k])
        return products.T if x.ndim == 2 else products[0]

    def prepare(self) -> None:
        """Do whatever a first product would do that cannot be recorded."""

    def placed(self) -> Operator:
        """Return what multiplies on the working device, for an object that a user has kept."""
        here = getattr(self, "device", working_device()) is working_device()
        return self if here else ForeignOperator(self)

    def diagonal(self, dtype: np.dtype[Any] | None = None) -> Buffer:
        """Return the main diagonal, which the caller must not change."""
        raise NotImplementedError

    def inverse_diagonal(self, dtype: np.dtype[Any]) -> Buffer | float:
        """Return the Jacobi preconditioner: one number if the diagonal has but one real value."""
        diagonal = self.diagonal(dtype)
        inverse = Buffer.empty(diagonal.device, len(diagonal), dtype)
        varies = transfer.zeros(diagonal.device, 1, np.int32)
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


class MatrixOperator(Operator):
    """A matrix on the working device, from a `Matrix` or whatever that takes.

    Each of its forms is made when it is first used. One that `borrows` may multiply by a user's own
    arrays, so must not outlive the call.
    """

    has_diagonal = True

    def __init__(self, A: Any, products: int = PRODUCTS, *, borrows: bool = False) -> None:
        self._matrix = A if is_matrix(A) else None
        if self._matrix is None:
            self.rows = compressed_rows(A)
            self.shape, self.dtype = self.rows.shape, self.rows.values.dtype
        else:
            self.shape, self.dtype = A.shape, A.dtype
        self._products, self._borrows = products, borrows
        self._derived = {} if self._matrix is None else A.derived

    @functools.cached_property
    def storage(self) -> Any:
        """The matrix in the format that multiplies it."""
        if self._matrix is not None:
            return self._matrix.storage()
        return convert(self.rows, self._products, as_it_is if self._borrows else None)[1]

    @functools.cached_property
    def rows(self) -> CompressedRows:
        """The matrix as compressed rows."""
        return compressed_rows(self._matrix)

    @override
    def prepare(self) -> None:
        _ = self.storage

    @override
    def apply(self, x: Buffer, y: Buffer) -> None:
        multiply(self.storage, x, y)

    @override
    def apply_then(
        self, x: Buffer, y: Buffer, finish: Any, *arguments: Any, sums: int = 0
    ) -> Summation:
        return multiply_then(self.storage, x, y, finish, *arguments, sums=sums)

    @override
    def diagonal(self, dtype: np.dtype[Any] | None = None) -> Buffer:
        return main_diagonal(self.rows, dtype)

    @override
    def inverse_diagonal(self, dtype: np.dtype[Any]) -> Buffer | float:
        # A Matrix would have to be turned back into rows for every solve.
        key = "inverse diagonal", working_device(), dtype
        if key not in self._derived:
            self._derived[key] = super().inverse_diagonal(dtype)
        inverse: Buffer | float = self._derived[key]
        return inverse


@func
def _shifted(
    row: int, total: Scalar, x: Array, shift: Scalar, finish: Any, arguments: Any
) -> tuple[Scalar, ...]:
    terms: tuple[Scalar, ...] = finish(row, total - shift * total.dtype.type(x[row]), *arguments)
    return terms


@kernel(checked=False)
def _subtract(y: Array, shift: Scalar, x: Array, out: Array) -> None:
    i = index()
    out[i] = y[i] - shift * (1 if x is None else y.dtype.type(x[i]))


class ShiftedOperator(Operator):
    """An operator less a real multiple of the identity."""

    def __init__(self, A: Operator, shift: float) -> None:
        self.unshifted, self._shift = A, shift
        self.shape, self.dtype = A.shape, A.dtype
        self.recordable, self.has_diagonal = A.recordable, A.has_diagonal

    @override
    def prepare(self) -> None:
        self.unshifted.prepare()

    @override
    def apply(self, x: Buffer, y: Buffer) -> None:
        self.unshifted.apply(x, y)
        _subtract.over(len(y))(y, self._shift, x, y)

    @override
    def apply_then(
        self, x: Buffer, y: Buffer, finish: Any, *arguments: Any, sums: int = 0
    ) -> Summation:
        further = x, self._shift, finish, arguments
        return self.unshifted.apply_then(x, y, _shifted, *further, sums=sums)

    @override
    def diagonal(self, dtype: np.dtype[Any] | None = None) -> Buffer:
        unshifted = self.unshifted.diagonal(dtype)
        diagonal = Buffer.empty(unshifted.device, len(unshifted), unshifted.dtype)
        _subtract.over(len(diagonal))(unshifted, self._shift, None, diagonal)
        return diagonal


class ForeignOperator(Operator):
    """An object with ``shape`` and ``matvec``, which is called from Python."""

    recordable = False

    def __init__(self, operator: Any) -> None:
        self._operator = operator
        self.shape = cast(tuple[int, int], tuple(map(int, operator.shape)))
        self.dtype = np.dtype(getattr(operator, "dtype", None))

    @functools.cached_property
    def _example(self) -> Any:
        """An array of the kind that the operator takes, or None for the caller's kind."""
        packages = {kind.__module__.partition(".")[0] for kind in type(self._operator).__mro__}
        if "cupyx" in packages:
            cupy, own = sys.modules["cupy"], empty(1, device=working_device())
            return own if isinstance(own, cupy.ndarray) else cupy.empty(1)
        return np.empty(1) if "scipy" in packages else None

    @override
    def apply(self, x: Buffer, y: Buffer) -> None:
        if (step := CURRENT.get().step) is not None and (pauses := _PAUSES.get()) is not None:
            pauses.append((len(step.calls()), functools.partial(self.apply, x, y)))
            return
        result = admit(call_back(self._operator.matvec, x, self._example))
        fits = result.shape in (y.shape, (*y.shape, 1))
        if not fits or parts_of(result.dtype) > parts_of(y.dtype):
            raise ValueError(
                f"the operator gave {result.dtype} {result.shape} for {x.dtype} {x.shape}"
            )
        transfer.copy(result if result.ndim == 1 else result[:, 0], y)


def rehearsed(launches: Callable[[], None], device: Device) -> Callable[[], None]:
    """Return what repeats a function's launches, and other libraries' products between them.

    That spares working out each launch's arguments again, where no `Step` can run by itself.
    """
    pauses: list[tuple[int, Callable[[], None]]] = []
    token = _PAUSES.set(pauses)
    try:
        with record(device) as step:
            launches()
    finally:
        _PAUSES.reset(token)
    turns: list[Callable[[], None]] = [functools.partial(issue, *call) for call in step.calls()]
    for place, product in reversed(pauses):
        turns.insert(place, product)

    def repeat() -> None:
        for turn in turns:
            turn()

    return repeat


def as_operator(A: Any, name: str, size: int | None = None, products: int = PRODUCTS) -> Operator:
    """Return a square matrix or operator for one call. It must have `size` rows, if given."""
    if isinstance(A, Operator):
        operator = A.placed()
    elif hasattr(A, "matvec") and not is_matrix(A):
        operator = ForeignOperator(A)
    elif callable(A) and not is_matrix(A):
        what = "function or a kernel" if hasattr(A, "__name__") else type(A).__name__
        raise TypeError(
            f"{name} is a {what}; wrap it in a lanework.sparse.KernelOperator or a "
            "scipy.sparse.linalg.LinearOperator"
        )
    elif getattr(A, "ndim", 2) == 1:
        raise ValueError(f"{name} needs two axes; scipy.sparse.diags_array makes a diagonal matrix")
    else:
        operator = MatrixOperator(A, products, borrows=True)
    rows = operator.shape[0] if size is None else size
    if operator.shape != (rows, rows):
        wanted = "square" if size is None else f"{size} x {size}"
        raise ValueError(f"{name} must be {wanted}, but its shape is {operator.shape}")
    return operator


def as_columns(array: Buffer, name: str, size: int) -> Buffer:
    """Return a vector or some columns of a length, as a 2-D view."""
    if array.ndim not in (1, 2) or array.shape[0] != size:
        raise ValueError(
            f"{name} must have the shape ({size},) or ({size}, k) to fit A, not {array.shape}"
        )
    if array.dtype.char not in NUMBERS:
        raise TypeError(f"{name} must hold single or double precision, not {array.dtype}")
    return array if array.ndim == 2 else array[:, None]


def as_vector(vector: Buffer, name: str, size: int) -> Buffer:
    """Return a vector or a single column of a length, as a contiguous vector."""
    if vector.shape not in ((size,), (size, 1)):
        raise ValueError(f"{name} must have the shape ({size},) to fit A, not {vector.shape}")
    return transfer.converted(as_columns(vector, name, size)[:, 0], vector.dtype)

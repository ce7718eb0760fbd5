"""A matrix that is never stored: a user's kernel works out its product."""

from __future__ import annotations

import contextlib
import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, override

import numpy as np
from numpy.typing import DTypeLike

from lanework.lang.errors import CompileError
from lanework.lang.types import Array
from lanework.primitives.summation import sum_of_products
from lanework.runtime import transfer
from lanework.runtime.arguments import leaves, map_arrays
from lanework.runtime.boundary import Guest, device_of_data, in_order_with, stage
from lanework.runtime.buffer import Buffer, as_shape
from lanework.runtime.device import Device
from lanework.runtime.dispatch import Dispatcher
from lanework.runtime.libraries import library_of
from lanework.runtime.operation import operation, working_device
from lanework.runtime.settings import CURRENT
from lanework.sparse.compressed import NUMBERS
from lanework.sparse.operators import Operator, parts_of


def _is_zero(*vectors: Buffer) -> bool:
    """Say whether some vectors' real and imaginary parts have products that add up to 0."""
    parts = tuple(each.view(np.finfo(each.dtype).dtype) for each in vectors)
    return not transfer.read(sum_of_products(parts).totals())[0]


class KernelOperator(Operator):
    """A linear operator whose product is a kernel, for solving without a stored matrix.

    The solvers and `principal_eigenvector` take it in place of a matrix, and the solvers as a
    preconditioner too. It becomes part of their recorded iteration, so no Python runs between the
    steps, and it keeps its index checks. ``op @ x`` multiplies a vector, or each of some columns.

    Parameters
    ----------
    kernel
        A `lanework.kernel`, called as ``kernel(x, y, *args)`` with a thread for each element of
        `y`. It writes all of ``y = A @ x``, and leaves `x` alone. Or else a function with those
        parameters that only launches kernels; its arrays are each a `lanework.Buffer`.
    shape
        The rows and the columns, or one number for both.
    dtype
        That of the matrix's entries. `x` and `y` have the type of the solve, or a wider one when a
        result in single precision is verified.
    args
        Further arguments. Arrays are not copied, unless the work is on another device; then they
        travel once for each call of a solver.
    diagonal
        The main diagonal, as a vector or one number. The preconditioner ``"jacobi"`` needs it.
    grid
        The shape in which a square operator's kernel sees `x` and `y`, and is launched.
    accumulates
        Whether the kernel adds to `y`, which is then cleared first.

    Attributes
    ----------
    shape, dtype
    device
        Where the arrays among the arguments are.

    Examples
    --------
    >>> import numpy as np
    >>> import lanework as lw
    >>> from lanework.sparse import KernelOperator, cg
    >>> @lw.kernel
    ... def second_difference(x, y, centre):
    ...     i = lw.index()
    ...     left = x[i - 1] if i > 0 else 0
    ...     right = x[i + 1] if i + 1 < len(x) else 0
    ...     y[i] = centre * x[i] - left - right
    >>> A = KernelOperator(second_difference, 4, args=(2.0,), diagonal=2.0)
    >>> A @ np.ones(4)
    array([1., 0., 0., 1.])
    >>> cg(A, np.ones(4), M="jacobi")[0].round(6)
    array([2., 3., 3., 2.])
    """

    # So that NumPy refuses `x @ A`, and does not treat the operator as one object.
    __array_ufunc__ = None

    def __init__(
        self,
        kernel: Callable[..., None],
        shape: int | tuple[int, int],
        dtype: DTypeLike = np.float64,
        *,
        args: tuple[Any, ...] = (),
        diagonal: Any = None,
        grid: int | Sequence[int] | None = None,
        accumulates: bool = False,
    ) -> None:
        if not callable(kernel):
            raise TypeError(f"kernel is an lw.kernel or a function, not {type(kernel).__name__}")
        if not isinstance(args, tuple):
            raise TypeError(f"args is a tuple, not {type(args).__name__}; write args=(value,)")
        sizes = as_shape(shape)
        if len(sizes) not in (1, 2):
            raise ValueError(f"an operator's shape has two sizes, but is {shape}")
        self.shape, self.dtype = (sizes[0], sizes[-1]), np.dtype(dtype)
        if self.dtype.char not in "fdFD":
            raise TypeError(f"dtype is single or double precision, not {self.dtype}")
        self._grid = None if grid is None else as_shape(grid, "a grid")
        if self._grid is not None and (math.prod(self._grid),) * 2 != self.shape:
            raise ValueError(f"the grid {grid} does not fit an operator of shape {self.shape}")
        self._kernel, self._args, self._accumulates = kernel, args, accumulates
        self._probed = False
        self.has_diagonal = diagonal is not None
        self._diagonal = self._checked_diagonal(diagonal) if self.has_diagonal else None
        self.device: Device = device_of_data(guest.buffer.device for guest in self._guests())

    def _checked_diagonal(self, diagonal: Any) -> Any:
        diagonal = diagonal if library_of(diagonal) else np.asarray(diagonal)
        given, size = Guest.of(diagonal).buffer, min(self.shape)
        if given.shape not in ((), (size,)):
            raise ValueError(f"the diagonal must have the shape ({size},), not {given.shape}")
        if given.dtype.char not in NUMBERS or parts_of(given.dtype) > parts_of(self.dtype):
            raise TypeError(f"the diagonal of an operator of {self.dtype} cannot be {given.dtype}")
        return diagonal

    def _guests(self) -> list[Guest]:
        parts = leaves((self._args, self._diagonal))
        return [Guest.of(item) for _, item in parts if library_of(item)]

    @override
    def placed(self) -> KernelOperator:
        guests, placed = self._guests(), copy.copy(self)
        with in_order_with(guests):
            buffers = iter(stage([guest.buffer for guest in guests], working_device()))
        parts = map_arrays(lambda _: next(buffers), (self._args, self._diagonal))
        (placed._args, placed._diagonal), placed.device = parts, working_device()
        if not self._probed and CURRENT.get().step is None:
            # A kernel may fit only the solve's type. Any other error comes again in a product.
            with contextlib.suppress(CompileError):
                placed._probe()
            self._probed = placed._probed = True
        return placed

    def _probe(self) -> None:
        """Look for the common mistakes in a kernel, which would else pass for flaws of a matrix."""
        x, y = (transfer.zeros(self.device, size, self.dtype) for size in self.shape[::-1])
        if self.has_diagonal and not _is_zero(self.diagonal(), x[: min(self.shape)]):
            raise ValueError("the operator's diagonal holds NaN or infinity")
        transfer.fill(y, math.nan)
        self.apply(x, y)
        if _is_zero(y, y):
            return
        before = transfer.read(y)
        transfer.fill(y, 0)
        self.apply(x, y)
        after = transfer.read(y)
        for i in np.flatnonzero(np.isnan(before) & ~np.isnan(after))[:1]:
            raise ValueError(
                f"the operator's kernel leaves y[{i}] unwritten, or reads it; write all of y, or "
                "pass accumulates=True"
            )
        for i in np.flatnonzero(np.isfinite(after) & (after != 0))[:1]:
            raise ValueError(
                f"the operator is not linear: for x = 0 its kernel gives y[{i}] = {after[i]}; a "
                "constant term belongs in b"
            )

    @override
    def apply(self, x: Buffer, y: Buffer) -> None:
        x = transfer.converted(x, y.dtype)
        x, y = (vector.reshape(*self._grid or vector.shape) for vector in (x, y))
        x.writable = False
        if self._accumulates:
            transfer.fill(y, 0)
        if isinstance(self._kernel, Dispatcher):
            self._kernel.over(y.shape, device=y.device)(x, y, *self._args)
            return
        try:
            result = self._kernel(x, y, *self._args)
        except transfer.HostTransferError:
            raise ValueError(
                f"an operator's function may only launch kernels on arrays that are on "
                f"{y.device.name}; pass its arrays in args, and give a Matrix that device"
            ) from None
        if result is not None:
            raise TypeError("an operator's function writes its product to y, and returns nothing")

    @override
    def diagonal(self, dtype: np.dtype[Any] | None = None) -> Buffer:
        if self._diagonal is None:
            raise ValueError("this KernelOperator was given no diagonal")
        given = Guest.of(self._diagonal).buffer
        return transfer.converted(given.broadcast((min(self.shape),)), dtype or self.dtype)

    @operation
    def __matmul__(self, x: Array) -> Array:
        return self.placed().apply_to_columns(x)

    matvec = dot = __matmul__

    def __repr__(self) -> str:
        name = getattr(self._kernel, "__name__", type(self._kernel).__name__)
        return f"<{self.shape[0]} x {self.shape[1]} KernelOperator of {self.dtype}: {name}>"

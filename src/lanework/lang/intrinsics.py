"""Positions, on-chip memory, barriers, locks and the bit operations."""

# mypy: disable-error-code="empty-body"

from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lanework.lang.function import intrinsic
from lanework.lang.math.fused import fused_multiply_add
from lanework.lang.types import Array, Scalar


@intrinsic
def index() -> Any:
    """Return the thread's position in the launch: a tuple if that has several dimensions."""


@intrinsic
def thread_index() -> Any:
    """Return the thread's position in its block."""


@intrinsic
def block_index() -> Any:
    """Return the block's position in the grid."""


@intrinsic
def block_shape() -> Any:
    """Return the threads along each axis of a block, which are compile-time constants."""


@intrinsic
def grid_shape() -> Any:
    """Return the blocks along each axis of the grid, or the sizes that were given to ``over``."""


@intrinsic
def lane() -> Any:
    """Return the thread's position in its warp, from 0 to 31."""


@intrinsic
def shared(shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
    """Declare an array that the threads of a block share. It starts undefined."""


@intrinsic
def local(shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
    """Declare an array that each thread has to itself. It starts undefined."""


@intrinsic
def barrier() -> None:
    """Wait for the block's other threads, and see what they wrote before it."""


@intrinsic
def grid_barrier() -> None:
    """Wait for every thread of the launch, and see what they wrote before it.

    The kernel is split here into launches, so the grid may be of any size.
    """


@intrinsic
def critical(locks: Array, index: Any, *more: Any) -> AbstractContextManager[None]:
    """Hold the lock ``locks[index]``, and any `more`, inside a ``with`` block.

    `locks` is an int32 array of zeros, and is left so. A thread that takes a lock sees what its
    earlier holders wrote.
    """


@intrinsic
def prefetch(array: Array, index: Any) -> None:
    """Say that an element will soon be needed, so that it can be fetched from memory meanwhile.

    It changes no result, and `index` may be out of range. CUDA brings its line into the second
    cache, which pays only where a kernel has too few warps or loads in flight to hide the wait.
    """


@intrinsic
def evict_first(array: Array) -> None:
    """Say that what this kernel reads or writes through an argument will not be needed again soon.

    It changes no result. A GPU may then keep other data in its cache for longer.
    """


def fma(a: Scalar, b: Scalar, c: Scalar) -> Scalar:
    """Return ``a * b + c``, rounded once."""
    return fused_multiply_add(a, b, c)


@intrinsic
def popcount(value: Scalar) -> Scalar:
    """Count the set bits of an integer, at the width of its type."""


@intrinsic
def leading_zeros(value: Scalar) -> Scalar:
    """Count the zero bits above the highest set bit, at the width of the value's type."""


@intrinsic
def trailing_zeros(value: Scalar) -> Scalar:
    """Count the zero bits below the lowest set bit; 0 gives the width of its type."""


def bitcast(value: Scalar, dtype: DTypeLike) -> Scalar:
    """Read a number's bits as another type of the same size."""
    return np.asarray(value).view(dtype)[()]


def unroll(*bounds: int, when: bool = True) -> range:
    """Count as ``range`` does, with one copy of the loop's body for each constant value.

    If the constant `when` is false, this is a plain ``range``.
    """
    return range(*bounds)


# The rest serve the collectives and the math functions, and are not public.


@intrinsic
def thread_number() -> Any:
    """Return the thread's row-major position in its block."""


@intrinsic
def block_threads() -> int:
    """Return the number of threads in a block."""


@intrinsic
def identity(combine: str, example: Scalar) -> Scalar:
    """Return the value of the example's type that changes no "sum", "min" or "max"."""


@intrinsic
def like(value: Scalar, example: Scalar) -> Scalar:
    """Convert a value to the example's type, weak or not."""


@intrinsic
def pair(real: Scalar, imag: Scalar) -> Scalar:
    """Return the complex number with these parts, as precise as they are."""


@intrinsic
def shared_slots(count: int, fill: Scalar) -> Array:
    """Declare a shared array that starts as `fill` if threads may return before writing it."""


@intrinsic
def in_loop() -> bool:
    """Say whether the call is inside a loop that is not unrolled."""


@intrinsic
def returns_early() -> bool:
    """Say whether the kernel may return or raise, so that threads may be missing."""


def approximates(value: Scalar) -> bool:
    """Say whether this is a float32 in a fast kernel, on a device with native approximations."""
    return False


def demand(condition: bool, message: str) -> None:
    """Refuse a call whose constant arguments are wrong. In a kernel that is a `CompileError`."""
    if not condition:
        raise ValueError(message)


@intrinsic
def approximate(name: str, value: Scalar) -> Scalar:
    """Return the device's own "exp2", "log2", "sin" or "cos", where `approximates` allows it."""

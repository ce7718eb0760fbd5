"""The array type of library code."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from types import EllipsisType, NoneType
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from lanework.runtime.device import Device

Shape = tuple[int, ...]

_INDEX_TYPES = (slice, int, np.integer, EllipsisType, NoneType)


def as_shape(shape: int | Sequence[int], what: str = "a shape") -> Shape:
    """Return one size or several as a tuple of Python integers."""
    try:
        sizes = tuple(map(operator.index, shape if isinstance(shape, Sequence) else (shape,)))
    except TypeError:
        raise TypeError(f"{what} is an integer or a tuple of integers, not {shape!r}") from None
    if sizes and min(sizes) < 0:
        raise ValueError(f"{what} cannot be negative, but is {shape}")
    return sizes


def as_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """Return a type that a device's arrays can have."""
    kind = np.dtype(dtype)
    if kind.kind not in "biufc" or not kind.isnative:
        raise TypeError(f"a device's arrays hold numbers in its own byte order, not {kind}")
    return kind


def require_room(device: Device, shape: Shape, dtype: np.dtype[Any]) -> None:
    """Refuse an array that is larger than a device's memory."""
    if (nbytes := math.prod(shape) * dtype.itemsize) > device.limits.memory:
        raise MemoryError(
            f"an array of shape {shape} and type {dtype} needs {nbytes / 2**30:,.1f} GiB, "
            f"and {device.name} has {device.limits.memory / 2**30:,.1f}"
        )


def dense_strides(shape: Shape) -> Shape:
    """Return the strides of a row-major array without gaps."""
    if len(shape) <= 2:
        return (*shape[1:], 1) if shape else ()
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Buffer:
    """An array on a device. It has views and no arithmetic, so only kernels can compute on it.

    Attributes
    ----------
    handle
        What keeps the memory alive.
    address
        Where the first element is, in bytes.
    strides
        In elements.

    Examples
    --------
    >>> import lanework as lw
    >>> lw.Buffer.empty(lw.device("cpu"), (4, 6), "float32")[1:, ::2].T
    Buffer(shape=(3, 3), dtype=float32, device=cpu)
    """

    __slots__ = ("address", "device", "dtype", "handle", "shape", "strides", "writable")

    def __init__(
        self,
        device: Device,
        handle: Any,
        address: int,
        shape: Shape,
        strides: Shape,
        dtype: np.dtype[Any],
        writable: bool = True,
    ) -> None:
        self.device = device
        self.handle = handle
        self.address = address
        self.shape = shape
        self.strides = strides
        self.dtype = dtype
        self.writable = writable

    @classmethod
    def empty(cls, device: Device, shape: int | Shape, dtype: DTypeLike) -> Buffer:
        """Allocate a row-major array whose elements are undefined."""
        dtype = np.dtype(dtype)
        strides: Shape
        if isinstance(shape, int):
            nbytes = shape * dtype.itemsize
            shape, strides = (shape,), (1,)
        else:
            strides, nbytes = dense_strides(shape), math.prod(shape) * dtype.itemsize
        if nbytes > device.limits.memory:
            require_room(device, shape, dtype)
        handle, address = device.allocate(nbytes)
        return cls(device, handle, address, shape, strides, dtype)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The room that the elements take."""
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def contiguous(self) -> bool:
        """Whether the elements lie in row-major order without gaps."""
        if self.strides == (1,) or self.strides == (dense := dense_strides(self.shape)):
            return True
        axes = zip(self.shape, self.strides, dense, strict=True)
        return not self.size or all(n == 1 or s == d for n, s, d in axes)

    @property
    def span(self) -> tuple[int, int]:
        """The address of the lowest byte, and the one after the highest."""
        return byte_span(self.address, self.shape, self.strides, self.dtype.itemsize)

    def overlaps(self, other: Buffer) -> bool:
        """Say whether two buffers may share memory."""
        (low, high), (other_low, other_high) = self.span, other.span
        return self.device is other.device and low < other_high and other_low < high

    def restrided(self, shape: Shape, strides: Shape, offset: int = 0) -> Buffer:
        """Return any view of the same memory, starting `offset` elements on. Nothing is checked."""
        address = self.address + offset * self.dtype.itemsize
        return Buffer(self.device, self.handle, address, shape, strides, self.dtype, self.writable)

    def reshape(self, *shape: int) -> Buffer:
        """Return a contiguous buffer's elements in another shape."""
        if math.prod(shape) != self.size or min(shape, default=0) < 0 or not self.contiguous:
            raise ValueError(f"{self} cannot be viewed in the shape {shape}")
        return self.restrided(shape, dense_strides(shape))

    def regrouped(self, shape: Shape) -> Buffer | None:
        """Return a view of the elements in another shape, or None if the strides allow none."""
        if self.contiguous:
            return self.reshape(*shape)
        axes = [(n, stride) for n, stride in zip(self.shape, self.strides, strict=True) if n > 1]
        strides, left, step = [], 1, 1
        for extent in reversed(shape):
            while left % extent:
                n, stride = axes.pop()
                if left == 1:
                    step = stride
                elif stride != left * step:
                    return None
                left *= n
            strides.append(step)
            left, step = left // extent, step * extent
        return self.restrided(shape, tuple(strides[::-1]))

    def broadcast(self, shape: Shape) -> Buffer:
        """Return the view that repeats the elements to fill a shape, which must allow that."""
        added = len(shape) - self.ndim
        axes = zip(self.shape, shape[added:], self.strides, strict=True)
        return self.restrided(shape, (*[0] * added, *(s * (m == n) for m, n, s in axes)))

    def transpose(self, *axes: int) -> Buffer:
        """Return the view with the axes in this order."""
        shape, strides = (tuple(each[n] for n in axes) for each in (self.shape, self.strides))
        return self.restrided(shape, strides)

    def view(self, dtype: DTypeLike) -> Buffer:
        """Return the same bytes as another type. With another size, the last axis changes."""
        result = self.restrided(self.shape, self.strides)
        result.dtype = np.dtype(dtype)
        old, new = self.dtype.itemsize, result.dtype.itemsize
        if old != new:
            counts = (*self.strides[:-1], *self.shape[-1:])
            if (
                self.strides[-1:] != (1,)
                or any(n * old % new for n in counts)
                or self.address % new
            ):
                raise ValueError(f"{self} cannot be viewed as {result.dtype}")
            *strides, length = (n * old // new for n in counts)
            result.shape, result.strides = (*self.shape[:-1], length), (*strides, 1)
        return result

    @property
    def T(self) -> Buffer:
        """The view with the axes reversed."""
        return self.restrided(self.shape[::-1], self.strides[::-1])

    def __getitem__(self, key: Any) -> Buffer:
        if type(key) is slice and key.step is None and self.shape:
            rows = range(self.shape[0])[key]
            offset = rows.start * self.strides[0] if rows else 0
            return self.restrided((len(rows), *self.shape[1:]), self.strides, offset)
        if type(key) is int and self.shape and 0 <= key < self.shape[0]:
            return self.restrided(self.shape[1:], self.strides[1:], key * self.strides[0])
        keys = list(key) if isinstance(key, tuple) else [key]
        for k in keys:
            if isinstance(k, bool) or not isinstance(k, _INDEX_TYPES):
                raise IndexError(f"a Buffer is indexed by integers and slices, not by {k!r}")
        spare = self.ndim - sum(k is not None and k is not ... for k in keys)
        if spare < 0 or keys.count(...) > 1:
            raise IndexError(f"too many indices for {self}")
        place = next((n for n, k in enumerate(keys) if k is ...), len(keys))
        keys[place : place + 1] = [slice(None)] * spare
        axes, offset, kept = zip(self.shape, self.strides, strict=True), 0, []
        for k in keys:
            extent, stride = (1, 1) if k is None else next(axes)
            try:
                picked: Any = range(extent)[slice(None) if k is None else k]
            except IndexError:
                raise IndexError(f"index {k} is out of bounds for {self}") from None
            if isinstance(picked, range):
                kept.append((len(picked), stride * picked.step))
                picked = picked.start if picked else 0
            offset += picked * stride
        return self.restrided(tuple(n for n, _ in kept), tuple(s for _, s in kept), offset)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-D buffer has no length")
        return self.shape[0]

    def __bool__(self) -> NoReturn:
        raise TypeError("a Buffer is neither true nor false; read it with lw.to_numpy")

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("a Buffer is not a NumPy array; copy it with lw.to_numpy")

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Buffer cannot be pickled or copied; use lw.to_numpy or lw.copy")

    def __repr__(self) -> str:
        return f"Buffer(shape={self.shape}, dtype={self.dtype}, device={self.device.name})"


def byte_span(address: int, shape: Shape, strides: Shape, itemsize: int) -> tuple[int, int]:
    """Return the range of addresses that an array covers."""
    low, high = address, address + itemsize
    for extent, stride in zip(shape, strides, strict=True):
        if not extent:
            return address, address
        if stride < 0:
            low += (extent - 1) * stride * itemsize
        else:
            high += (extent - 1) * stride * itemsize
    return low, high

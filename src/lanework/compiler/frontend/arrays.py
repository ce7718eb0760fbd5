"""Indexing: from subscripts to checked element offsets."""

from __future__ import annotations

import functools
import math
from typing import Any

from lanework.compiler.frontend.arithmetic import Arithmetic
from lanework.compiler.frontend.values import ArrayView, describe, unwrap, wrap
from lanework.compiler.ir import TRUE, Check, Memory, constant
from lanework.compiler.signature import ScalarType
from lanework.lang.errors import CompileError


def dense_view(memory: Memory, shape: tuple[int, ...]) -> ArrayView:
    """Return the whole of a shared or local array."""
    strides = (math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return ArrayView(
        memory, tuple(map(constant, shape)), tuple(map(constant, strides)), constant(0), TRUE
    )


def subscript(arithmetic: Arithmetic, array: ArrayView, key: Any) -> ArrayView:
    """Return the view that is left when the leading axes are indexed."""
    indices = key if isinstance(key, tuple) else (key,)
    if any(isinstance(index, slice) or index is None or index is ... for index in indices):
        raise CompileError("arrays cannot be sliced in a kernel; pass the slice as an argument")
    if len(indices) > len(array.shape):
        raise CompileError(f"{len(indices)} indices are too many for {describe(array)}")
    build, offset, guard = arithmetic.build, array.offset, array.guard
    for axis, item in enumerate(indices):
        extent, index = array.shape[axis], arithmetic.integer(item, "an index")
        check = Check("index", array.memory.name, axis)
        if isinstance(item, FromEnd):
            passed = arithmetic.check(check, index, build("sub", 0, extent), 0, *array.shape)
            index = build("add", extent, index)
        else:
            passed = arithmetic.check(check, index, 0, extent, *array.shape)
        guard = build("and", guard, passed)
        offset = build("add", offset, build("mul", index, array.strides[axis]))
    rest = slice(len(indices), None)
    return ArrayView(array.memory, array.shape[rest], array.strides[rest], offset, guard)


class FromEnd(int):
    """A negative index written as a literal, the only kind that counts from the end."""


def element(arithmetic: Arithmetic, array: Any, key: Any) -> ArrayView:
    """Return the view of the one element that a store or an atomic update names."""
    if not isinstance(array, ArrayView):
        raise CompileError(
            f"only an array's elements can be assigned, and this is {describe(array)}"
        )
    view = subscript(arithmetic, array, key)
    if view.shape:
        raise CompileError(f"{describe(array)} needs an index for each axis; write a loop")
    return view


def load(arithmetic: Arithmetic, view: ArrayView) -> Any:
    """Read a view of one element."""
    memory = view.memory
    return wrap(arithmetic.build.value("load", [view.offset, view.guard], memory.dtype, memory))


def read(arithmetic: Arithmetic, array: ArrayView, key: Any) -> Any:
    """Return ``array[key]``: an element, or a view if axes are left."""
    view = subscript(arithmetic, array, key)
    return view if view.shape else load(arithmetic, view)


def store(arithmetic: Arithmetic, view: ArrayView, item: Any) -> None:
    """Write a view of one element."""
    value = arithmetic.value(item, ScalarType(view.memory.dtype))
    arithmetic.build.emit("store", [view.offset, view.guard, value], view.memory)


def attribute(arithmetic: Arithmetic, array: ArrayView, name: str) -> Any:
    """Return an array's shape, size, rank or dtype."""
    shape = tuple(wrap(extent, weak=True) for extent in array.shape)
    if name == "size":
        size = functools.reduce(functools.partial(arithmetic.build, "mul"), array.shape, unwrap(1))
        return wrap(size, weak=True)
    known = {"shape": shape, "ndim": len(shape), "dtype": array.memory.dtype}
    if name not in known:
        raise CompileError(f"an array in a kernel has shape, size, ndim and dtype, not '{name}'")
    return known[name]

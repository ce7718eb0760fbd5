"""What a name can hold while a kernel is translated, and NumPy's rules for mixing types."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from lanework.compiler.ir import BOOL, FLOAT64, INT64, SCALAR_TYPES, Memory, Value, constant
from lanework.compiler.signature import ScalarType
from lanework.lang.errors import CompileError

WEAK_BOOL = ScalarType(BOOL, weak=True)
WEAK_INT = ScalarType(INT64, weak=True)
WEAK_FLOAT = ScalarType(FLOAT64, weak=True)


@dataclass(frozen=True, slots=True)
class Scalar:
    """A number that is known only at run time. It is `weak` if Python's own would stand here."""

    value: Value
    weak: bool = False

    def __bool__(self) -> NoReturn:
        raise TypeError("plain Python cannot test a number that is known only at run time")


@dataclass(frozen=True, slots=True)
class ArrayView:
    """An array, or a part of one. `guard` is false where the index that made it was bad."""

    memory: Memory
    shape: tuple[Value, ...]
    strides: tuple[Value, ...]
    offset: Value
    guard: Value


def is_number(item: Any) -> bool:
    """Say whether this is a number, known now or at run time."""
    return isinstance(item, Scalar | int | float | np.bool_ | np.number)


def wrap(value: Value, weak: bool = False) -> Any:
    """Return what a name holds for an IR value. A constant becomes a number again."""
    if value.constant is None:
        return Scalar(value, weak)
    return value.constant if weak else value.dtype.type(value.constant)


def unwrap(item: Any) -> Value:
    """Return the IR value of a number."""
    return item.value if isinstance(item, Scalar) else constant(item, type_of(item).dtype)


def supported(dtype: Any) -> np.dtype[Any]:
    """Return a dtype that kernels have, or explain that they lack it."""
    try:
        found = np.dtype(dtype)
    except TypeError:
        raise CompileError(f"expected a dtype such as np.float32, not {describe(dtype)}") from None
    if found not in SCALAR_TYPES:
        raise CompileError(f"kernels have no {found}; use bool, an integer, float32 or float64")
    return SCALAR_TYPES[SCALAR_TYPES.index(found)]


def type_of(item: Any) -> ScalarType:
    """Return the type of a number."""
    if isinstance(item, Scalar):
        return ScalarType(item.value.dtype, item.weak)
    if isinstance(item, np.bool_ | np.number):
        return ScalarType(supported(item.dtype))
    if isinstance(item, int):
        return WEAK_BOOL if isinstance(item, bool) else WEAK_INT
    if isinstance(item, float):
        return WEAK_FLOAT
    index = "()" if isinstance(item, ArrayView) and not item.shape else "i"
    hint = f"; take one element, as in x[{index}]" if isinstance(item, ArrayView | tuple) else ""
    raise CompileError(f"expected a number, not {describe(item)}{hint}")


@functools.cache
def join(*types: ScalarType) -> ScalarType:
    """Return the type that NumPy gives to a mix of these."""
    examples = (kind.dtype.type(0).item() if kind.weak else kind.dtype for kind in types)
    return ScalarType(supported(np.result_type(*examples)), all(kind.weak for kind in types))


def is_narrower(kind: ScalarType, weak: ScalarType) -> bool:
    """Say whether a type holds fewer of the same sort of number than a Python number does."""
    kinds = {WEAK_INT: "iu", WEAK_FLOAT: "f"}.get(weak, "")
    return kind.dtype.kind in kinds and kind.dtype.itemsize < weak.dtype.itemsize


def wraps_soon(dtype: np.dtype[Any]) -> bool:
    """Say whether a type is an integer of 8 or 16 bits."""
    return dtype.kind in "iu" and dtype.itemsize <= 2


def rebuild(example: tuple[Any, ...], items: Iterable[Any]) -> tuple[Any, ...]:
    """Return a tuple of the same class as the example."""
    return tuple.__new__(type(example), items)


def describe(item: Any) -> str:
    """Name a thing in an error message."""
    if isinstance(item, Scalar):
        return f"a run-time {item.value.dtype}"
    if isinstance(item, ArrayView):
        return f"the {len(item.shape)}-D array '{item.memory.name}'"
    if isinstance(item, tuple):
        return f"a tuple of {len(item)}"
    return getattr(item, "__name__", None) or repr(item)


def is_known(item: Any) -> bool:
    """Say whether a thing is known in full at compile time."""
    if isinstance(item, tuple):
        return all(map(is_known, item))
    return not isinstance(item, Scalar | ArrayView)


def known_integer(item: Any, what: str) -> int:
    """Return an integer that must be known at compile time."""
    if not isinstance(item, int | np.integer):
        raise CompileError(
            f"{what} must be a constant integer, not {describe(item)}; "
            "annotate the parameter that it comes from as lw.Const"
        )
    return int(item)

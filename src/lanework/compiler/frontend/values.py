"""What a name can hold while a kernel is translated, and NumPy's rules for mixing types."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from lanework.compiler.ir import (
    BOOL,
    COMPLEX128,
    ELEMENT_TYPES,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT64,
    DType,
    Memory,
    Value,
    constant,
)
from lanework.compiler.signature import ScalarType
from lanework.lang.errors import CompileError

WEAK_BOOL = ScalarType(BOOL, weak=True)
WEAK_INT = ScalarType(INT64, weak=True)
WEAK_FLOAT = ScalarType(FLOAT64, weak=True)
WEAK_COMPLEX = ScalarType(COMPLEX128, weak=True)


@dataclass(frozen=True, slots=True)
class Scalar:
    """A number that is known only at run time. It is `weak` if Python's own would stand here."""

    value: Value
    weak: bool = False

    def __bool__(self) -> NoReturn:
        raise TypeError("plain Python cannot test a number that is known only at run time")


_NUMBERS = (Scalar, int, float, complex, np.bool_, np.number)
_scalar_type = functools.cache(ScalarType)


class Store(NamedTuple):
    """An array's memory, and a number that is alike in every translation of the kernel."""

    number: int
    memory: Memory


@dataclass(frozen=True, slots=True)
class ArrayView:
    """An array, or a part of one. `guard` is false where the index that made it was bad.

    It lies in the one of `stores` whose number is `choice`; there are several after ``a, b = b, a``
    in a loop. Offsets count what the memory holds, of which a complex element takes two.
    """

    stores: tuple[Store, ...]
    dtype: DType
    choice: Value
    offset: Value
    guard: Value
    shape: tuple[Value, ...]
    strides: tuple[Value, ...]

    @property
    def name(self) -> str:
        """What to call it in a message."""
        return "' or '".join(store.memory.name for store in self.stores)

    @property
    def values(self) -> tuple[Value, ...]:
        """All that may differ from thread to thread."""
        return self.offset, self.guard, self.choice, *self.shape, *self.strides

    def with_values(self, values: Sequence[Value], stores: Iterable[Store]) -> ArrayView:
        """Return a view of this type and rank."""
        offset, guard, choice, *layout = values
        rank = len(self.shape)
        return replace(
            self,
            stores=tuple(sorted(set(stores))),
            choice=choice,
            offset=offset,
            guard=guard,
            shape=tuple(layout[:rank]),
            strides=tuple(layout[rank:]),
        )


class Transient:
    """Something that is used where it is made, such as a ``range``. It cannot leave a region."""

    description = ""


class NoResult(Transient):
    """What a call gives if its function raises on every path."""

    description = "the result of a function that always raises with these arguments"


class Text(tuple[tuple[Any, str], ...]):
    """An f-string: things, each with its format."""


def is_number(item: Any) -> bool:
    """Say whether this is a number, known now or at run time."""
    return isinstance(item, _NUMBERS)


def is_complex(item: Any) -> bool:
    """Say whether this is a complex number."""
    return is_number(item) and type_of(item).dtype.kind == "c"


def wrap(value: Value, weak: bool = False) -> Any:
    """Return what a name holds for an IR value. A constant becomes a number again."""
    if value.constant is None:
        return Scalar(value, weak)
    return value.constant if weak else value.dtype.type(value.constant)


def unwrap(item: Any) -> Value:
    """Return the IR value of a number."""
    return item.value if isinstance(item, Scalar) else constant(item, type_of(item).dtype)


def weakened(item: Any) -> Any:
    """Return doubles, or a tuple of them, as Python's own numbers."""
    return tuple(map(weakened, item)) if isinstance(item, tuple) else wrap(unwrap(item), weak=True)


def supported(dtype: Any) -> np.dtype[Any]:
    """Return a dtype that kernels have, or explain that they lack it."""
    try:
        found = np.dtype(dtype)
    except TypeError:
        raise CompileError(
            f"expected a dtype, not {describe(dtype)}; write one such as np.float32 or x.dtype"
        ) from None
    if found not in ELEMENT_TYPES:
        raise CompileError(
            f"kernels have no {found}; use bool, or an integer, float or complex type up to "
            "np.int64, np.float64 and np.complex128"
        )
    return ELEMENT_TYPES[ELEMENT_TYPES.index(found)]


def loaded_type(dtype: DType) -> DType:
    """Return the type that an array's elements have in a kernel."""
    return FLOAT32 if dtype == FLOAT16 else dtype


def type_of(item: Any) -> ScalarType:
    """Return the type of a number."""
    if isinstance(item, Scalar):
        return _scalar_type(item.value.dtype, item.weak)
    if isinstance(item, int):
        return WEAK_BOOL if isinstance(item, bool) else WEAK_INT
    if isinstance(item, np.bool_ | np.number):
        return ScalarType(loaded_type(supported(item.dtype)))
    if isinstance(item, float | complex):
        return WEAK_FLOAT if isinstance(item, float) else WEAK_COMPLEX
    advice = "use a number here"
    if isinstance(item, ArrayView):
        index = ", ".join("ijklmnop"[: len(item.shape)]) or "()"
        advice = f"take one element, as in x[{index}], and loop for more"
    elif isinstance(item, tuple):
        advice = "take one item, as in t[0], or unpack it, as in row, column = lw.index()"
    elif isinstance(item, NoResult):
        advice = "pass what its assert or raise asks for"
    elif item is None:
        advice = "if it comes from a function, make that return its result"
    elif isinstance(item, str):
        advice = "use a number here, and an f-string to build text"
    elif callable(item):
        advice = "call it, as in lw.index()"
    raise CompileError(f"expected a number, not {describe(item)}; {advice}")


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
        return f"the {len(item.shape)}-D array '{item.name}'"
    if isinstance(item, Transient):
        return item.description
    if isinstance(item, bytes):
        return "a bytes object"
    if isinstance(item, Text):
        return "an f-string"
    if isinstance(item, tuple):
        return f"a tuple of {len(item)}"
    return getattr(item, "__name__", None) or repr(item)


def is_known(item: Any) -> bool:
    """Say whether a thing is known in full at compile time."""
    if isinstance(item, tuple):
        return all(map(is_known, item))
    return not isinstance(item, Scalar | ArrayView | Transient)


def views_in(item: Any) -> Iterator[ArrayView]:
    """Yield the arrays in nested tuples."""
    if isinstance(item, ArrayView):
        yield item
    elif isinstance(item, tuple):
        for part in item:
            yield from views_in(part)


def own_method(item: Any, name: str) -> Any:
    """Return the method by which a tuple's class gives an operator a meaning of its own, if any."""
    special = f"__{name}__"
    if isinstance(item, tuple):
        found = getattr(type(item), special, None)
        if found is not getattr(tuple, special, None):
            return getattr(item, special)
    return None


def known_integer(item: Any, what: str) -> int:
    """Return an integer that must be known at compile time."""
    if not isinstance(item, int | np.integer):
        raise CompileError(
            f"{what} must be a constant integer, not {describe(item)}; "
            "annotate the parameter that it comes from as lw.Const"
        )
    return int(item)

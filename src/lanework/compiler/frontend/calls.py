"""Calls: from the thing that is called to what translates it."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lanework.compiler.frontend import standard
from lanework.compiler.frontend.atomics import ATOMICS
from lanework.compiler.frontend.context import Context
from lanework.compiler.frontend.intrinsics import INTRINSICS
from lanework.compiler.frontend.mathematics import FUNCTIONS
from lanework.compiler.frontend.refusals import refusal
from lanework.compiler.frontend.source import bind
from lanework.compiler.frontend.values import (
    describe,
    is_complex,
    is_known,
    supported,
)
from lanework.compiler.signature import ScalarType
from lanework.lang.errors import CompileError
from lanework.lang.function import Func

_COMPILE_TIME = (ord, np.dtype, np.finfo, np.iinfo, np.result_type, np.promote_types)


def call(context: Context, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Translate a call, and return its result."""
    if isinstance(function, functools.partial):
        return call(context, function.func, (*function.args, *args), function.keywords | kwargs)
    if isinstance(function, types.MethodType) and isinstance(function.__func__, Func):
        function, args = function.__func__, (function.__self__, *args)
    if isinstance(function, Func):
        return context.inline(function, *args, **kwargs)
    if isinstance(function, Conjugation):
        function, args = np.conjugate, (function.number, *args)
    handler = _handler(function, args, known=is_known((*args, *kwargs.values())))
    try:
        return handler(context, *args, **kwargs)
    except TypeError:
        # If the arguments are to blame, this says how.
        bind(handler, (context, *args), kwargs, describe(function))
        raise


class Conjugation(NamedTuple):
    """The one method of a number: its ``conjugate``."""

    number: Any


def _handler(function: Any, args: tuple[Any, ...], known: bool) -> Callable[..., Any]:
    if not callable(function):
        raise CompileError(f"{describe(function)} cannot be called; to index it, write x[i]")
    if type(function).__hash__ is None:
        raise CompileError(f"a kernel cannot call {describe(function)}; write an @lw.func")
    module = getattr(function, "__module__", None) or ""
    if function in standard.OF_COMPLEX and (module == "cmath" or any(map(is_complex, args))):
        return functools.partial(standard.of_complex, function)
    found = INTRINSICS.get(function) or standard.STANDARD.get(function) or ATOMICS.get(function)
    if found:
        return found
    if function in FUNCTIONS:
        return functools.partial(standard.mathematical, function)
    if isinstance(function, type) and issubclass(function, np.generic):
        dtype = supported(function)
        return functools.partial(
            standard.make_complex if dtype.kind == "c" else standard.cast, ScalarType(dtype)
        )
    named_tuple = isinstance(function, type) and issubclass(function, tuple)
    of_constant = isinstance(getattr(function, "__self__", None), int | float | str)
    pure = function in _COMPILE_TIME or module in ("math", "math.integer", "cmath")
    of_tuple = isinstance(getattr(function, "__self__", None), tuple)
    if (
        named_tuple
        or (of_tuple and function.__name__ == "_replace")
        or (known and (pure or of_constant))
    ):
        return functools.partial(standard.run_now, function)
    raise refusal(function, module)

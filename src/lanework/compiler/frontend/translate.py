"""A kernel and a signature to a program."""

from __future__ import annotations

import ast
from typing import Any

from lanework.compiler.frontend.context import Context, Frame
from lanework.compiler.frontend.source import Capture, syntax_tree
from lanework.compiler.frontend.statements import inline, run_function
from lanework.compiler.frontend.values import ArrayView, Scalar
from lanework.compiler.frontend.variables import Knowledge, RestartError
from lanework.compiler.ir import TRUE, Memory, Parameter, Program, constant
from lanework.compiler.signature import (
    INTEGER_CLASSES,
    NARROW,
    WIDE,
    ArgumentType,
    ArrayType,
    ConstType,
    Signature,
    TupleType,
)
from lanework.lang.errors import CompileError
from lanework.lang.function import Func


def translate(kernel: Func[..., Any], signature: Signature) -> tuple[Program, list[Capture]]:
    """Return a kernel's IR, and the outside values that were compiled into it."""
    knowledge = Knowledge()
    while True:
        context = Context(kernel.function.__name__, signature, knowledge, inline)
        try:
            _translate_once(context, kernel)
        except RestartError:
            continue
        except (CompileError, OverflowError) as error:
            # The cause may be a variable whose type was not yet known.
            if not context.variables.settle():
                continue
            if isinstance(error, CompileError):
                error.location = error.location or context.build.location
            raise error.with_traceback(None) from None
        if context.variables.settle():
            context.variables.refuse_small_sums()
            return context.program, list(context.captures.values())


def _translate_once(context: Context, kernel: Func[..., Any]) -> None:
    tree, code = syntax_tree(kernel), kernel.function.__code__
    context.returns_early = any(isinstance(node, ast.Return) for node in ast.walk(tree))
    named = zip(code.co_varnames, context.signature.arguments, strict=False)
    arguments = {name: _argument(context, kind, (n,), name) for n, (name, kind) in enumerate(named)}
    if run_function(context, Frame(kernel, 0, None), arguments):
        context.build.emit("return")
    context.program.body[:0] = context.inputs.values()


def _argument(context: Context, kind: ArgumentType, path: tuple[int, ...], name: str) -> Any:
    if isinstance(kind, ConstType):
        return kind.value
    if isinstance(kind, TupleType):
        fields = getattr(kind.kind, "_fields", None)
        items = (
            _argument(
                context, item, (*path, n), f"{name}.{fields[n]}" if fields else f"{name}[{n}]"
            )
            for n, item in enumerate(kind.items)
        )
        return tuple.__new__(kind.kind, items)
    if isinstance(kind, ArrayType):
        most, axes = WIDE if kind.wide else NARROW, range(kind.ndim)
        shape = [context.input(Parameter("shape", path, axis, (0, most))) for axis in axes]
        strides = [context.input(Parameter("stride", path, axis, (-most, most))) for axis in axes]
        if kind.unit_stride and strides:
            strides[-1] = constant(1)
        memory = Memory("global", kind.dtype, name, path, kind.wide)
        return ArrayView(memory, tuple(shape), tuple(strides), constant(0), TRUE)
    bounds = INTEGER_CLASSES[kind.size] if kind.size else None
    return Scalar(context.input(Parameter("value", path, bounds=bounds), kind.dtype), kind.weak)

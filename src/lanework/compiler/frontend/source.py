"""A function's syntax tree, and the names that it takes from outside."""

from __future__ import annotations

import ast
import builtins
import contextlib
import inspect
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from lanework.compiler.signature import constant_key
from lanework.lang.errors import CompileError
from lanework.lang.function import Func

MISSING = object()

_TREES: weakref.WeakKeyDictionary[Func[..., Any], ast.FunctionDef] = weakref.WeakKeyDictionary()
_SIGNATURES: weakref.WeakKeyDictionary[object, inspect.Signature] = weakref.WeakKeyDictionary()


def syntax_tree(func: Func[..., Any]) -> ast.FunctionDef:
    """Parse a function, keeping the line and column numbers of its file."""
    if func not in _TREES:
        code = func.function.__code__
        first = code.co_firstlineno
        if code.co_name == "<lambda>":
            raise CompileError("a lambda cannot be compiled; write the function with def")
        if len(func.file_lines) < first:
            raise CompileError(
                f"Python kept no source for {code.co_name}(); define it in a file or a notebook"
            )
        text = "".join(inspect.getblock(func.file_lines[first - 1 :]))
        indented = text[0].isspace()
        above = "\n" * (first - 1 - indented) + "if True:\n" * indented
        node = ast.parse(above + text).body[0]
        node = node.body[0] if isinstance(node, ast.If) else node
        if not isinstance(node, ast.FunctionDef) or node.name != code.co_name:
            raise CompileError(f"the source of {code.co_name}() is not where Python says it is")
        _TREES[func] = node
    return _TREES[func]


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Return a function's signature, which is slow to work out at each of its calls."""
    if function not in _SIGNATURES:
        _SIGNATURES[function] = inspect.signature(function)
    return _SIGNATURES[function]


def assigned_names(statements: list[ast.stmt]) -> list[str]:
    """List the names that these statements assign to."""
    nodes = (node for statement in statements for node in ast.walk(statement))
    stores = (n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
    return list(dict.fromkeys(stores))


@dataclass(frozen=True, slots=True, eq=False)
class Capture:
    """A value from outside the kernel that was compiled in: a global, or an attribute."""

    how: Literal["item", "attribute"]
    holder: Any
    name: str
    value: Any

    def current(self) -> Any:
        """Look the value up again."""
        if self.how == "item":
            return self.holder.get(self.name, MISSING)
        with contextlib.suppress(ValueError):  # An empty closure cell.
            return getattr(self.holder, self.name, MISSING)
        return MISSING

    def holds(self) -> bool:
        """Say whether the code that was compiled from the old value is still right."""
        now = self.current()
        same_type = type(now) is type(self.value)
        return now is self.value or (same_type and constant_key(now) == constant_key(self.value))


def look_up(func: Func[..., Any], name: str) -> tuple[Any, Capture]:
    """Find a name in a function's closure, its globals or the builtins."""
    function = func.function
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    place = (
        Capture("attribute", cells[name], "cell_contents", None)
        if name in cells
        else Capture("item", function.__globals__, name, None)
    )
    found = place.current()
    value = getattr(builtins, name, MISSING) if found is MISSING and name not in cells else found
    if value is MISSING:
        raise CompileError(f"the name '{name}' is not defined")
    return value, Capture(place.how, place.holder, place.name, found)

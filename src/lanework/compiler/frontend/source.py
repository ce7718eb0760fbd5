"""A function's syntax tree, and the names that it takes from outside."""

from __future__ import annotations

import ast
import builtins
import contextlib
import difflib
import inspect
import re
import types
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from lanework.compiler.signature import constant_key
from lanework.lang.errors import CompileError, Location
from lanework.lang.function import Func

MISSING = object()

# What a `lazy import` leaves among the globals until plain Python uses the name.
_LAZY_IMPORT: Any = getattr(types, "LazyImportType", ())

_TREES: weakref.WeakKeyDictionary[Func[..., Any], ast.FunctionDef] = weakref.WeakKeyDictionary()
_SIGNATURES: weakref.WeakKeyDictionary[object, inspect.Signature] = weakref.WeakKeyDictionary()
_ASSIGNED: weakref.WeakKeyDictionary[ast.stmt, tuple[str, ...]] = weakref.WeakKeyDictionary()
_BY_PLACE = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def syntax_tree(func: Func[..., Any]) -> ast.FunctionDef:
    """Parse a function, keeping the line and column numbers of its file."""
    if func not in _TREES:
        code = func.function.__code__
        first = code.co_firstlineno
        if code.co_name == "<lambda>":
            message = "a lambda cannot be compiled; write the function with def"
            raise CompileError(message, definition(func))
        if len(func.file_lines) < first:
            raise CompileError(
                f"Python kept no source for {code.co_name}(); define it in a file, in a notebook "
                "or at the prompt, not by exec"
            )
        text = "".join(inspect.getblock(func.file_lines[first - 1 :]))
        indented = text[0].isspace()
        above = "\n" * (first - 1 - indented) + "if True:\n" * indented
        node = ast.parse(above + text).body[0]
        node = node.body[0] if isinstance(node, ast.If) else node
        if not isinstance(node, ast.FunctionDef) or node.name != code.co_name:
            advice = "reload its module, which has changed on disk"
            if isinstance(node, ast.AsyncFunctionDef):
                advice = "write it with def, without async"
            message = f"{code.co_name}() is no plain function of this source; {advice}"
            raise CompileError(message, definition(func))
        _TREES[func] = node
    return _TREES[func]


def locate(func: Func[..., Any], node: ast.stmt | ast.expr, caller: Location | None) -> Location:
    """Return where a node of a function stands."""
    code, text = func.function.__code__, func.file_lines[node.lineno - 1].rstrip()
    # Python counts the bytes of UTF-8.
    column = len(text.encode()[: node.col_offset].decode())
    return Location(code.co_filename, code.co_name, node.lineno, column, text, caller)


def definition(func: Func[..., Any]) -> Location | None:
    """Return the line that defines a function, to blame for what no other line causes."""
    code = func.function.__code__
    lines = enumerate(func.file_lines[code.co_firstlineno - 1 :], code.co_firstlineno)
    for number, text in lines:
        if found := re.search(r"\b(def|lambda)\b", text):
            return Location(code.co_filename, code.co_name, number, found.start(), text.rstrip())
    return None


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Return a function's signature, which is slow to work out at each of its calls."""
    if function not in _SIGNATURES:
        bare = function
        if isinstance(function, types.FunctionType) and not hasattr(function, "__wrapped__"):
            # Without annotations, which would be evaluated, and may name what is not there.
            bare = types.FunctionType(
                function.__code__, {}, None, function.__defaults__, function.__closure__
            )
            bare.__kwdefaults__ = function.__kwdefaults__
        _SIGNATURES[function] = inspect.signature(bare)
    return _SIGNATURES[function]


def bind(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], name: str = ""
) -> dict[str, Any]:
    """Return the value of each parameter in a call."""
    signature = signature_of(function)
    slots = signature.parameters
    if len(args) == len(slots) and not kwargs and all(p.kind in _BY_PLACE for p in slots.values()):
        return dict(zip(slots, args, strict=True))
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        # A handler of the compiler's own takes the context first.
        parameters = list(signature.parameters.values())[bool(name) :]
        usage = ", ".join(str(p.replace(annotation=p.empty)) for p in parameters)
        name = name or function.__name__
        raise CompileError(f"{name}(): {error}; call it as {name}({usage})") from None
    bound.apply_defaults()
    return bound.arguments


def assigned_names(statement: ast.stmt) -> tuple[str, ...]:
    """Return the names that a statement assigns to."""
    if statement not in _ASSIGNED:
        nodes = ast.walk(statement)
        stores = (n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
        _ASSIGNED[statement] = tuple(dict.fromkeys(stores))
    return _ASSIGNED[statement]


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


def closest(name: str, known: Iterable[str]) -> str:
    """Return advice on a misspelt name, if another is much like it."""
    matches = difflib.get_close_matches(name, list(known), 1, cutoff=0.75)
    return f"write '{matches[0]}' if you meant that" if matches else ""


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
    if isinstance(value, _LAZY_IMPORT):
        value = value.resolve()
    if value is MISSING:
        code = function.__code__
        known = (*code.co_varnames, *cells, *function.__globals__, *vars(builtins))
        advice = closest(name, known) or "import or define it, or pass it as an argument"
        raise CompileError(f"the name '{name}' is not defined; {advice}")
    return value, Capture(place.how, place.holder, place.name, found)

"""Expressions."""

from __future__ import annotations

import ast
import dataclasses
import enum
import functools
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from lanework.compiler.frontend import arrays, calls, views
from lanework.compiler.frontend.arithmetic import PARTS
from lanework.compiler.frontend.atomics import ATOMICS
from lanework.compiler.frontend.context import Context
from lanework.compiler.frontend.iteration import Walk, as_walk, has_fixed_length, items_of, unrolled
from lanework.compiler.frontend.operators import apply_unary, operate
from lanework.compiler.frontend.reports import formatted
from lanework.compiler.frontend.source import MISSING, Capture, closest, look_up
from lanework.compiler.frontend.values import (
    ArrayView,
    Scalar,
    Text,
    describe,
    is_known,
    is_number,
    own_method,
    unwrap,
    wrap,
)
from lanework.compiler.frontend.variables import Conflict, Join, merge
from lanework.compiler.ir import FALSE, TRUE, Check, Op, Value
from lanework.lang.errors import CompileError
from lanework.lang.function import Func

OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.MatMult: "matmul",
}
# The method of each operand, as seen from that operand.
_COMPARISON_METHODS: dict[type, tuple[str, str]] = {
    ast.Eq: ("eq", "eq"),
    ast.NotEq: ("ne", "ne"),
    ast.Lt: ("lt", "gt"),
    ast.LtE: ("le", "ge"),
    ast.Gt: ("gt", "lt"),
    ast.GtE: ("ge", "le"),
    ast.In: ("", "contains"),
}
_UNARY: dict[type, str] = {ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"}
_ORDERINGS: dict[type, str] = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "lt", ast.GtE: "le"}
_FIXED_PACKAGES = frozenset({"lanework", "numpy", "math", "builtins"})
_INSTEAD: dict[type, str] = {
    ast.List: "a list; use a tuple, or lw.local for one that changes",
    ast.ListComp: "a list; use tuple(... for ... in lw.unroll(n))",
    ast.Dict: "a dict; use a NamedTuple",
    ast.Set: "a set; use a tuple",
    ast.Lambda: "a lambda; define an @lw.func outside the kernel",
    ast.DictComp: "a dict; use a NamedTuple",
    ast.SetComp: "a set; use a tuple",
    ast.GeneratorExp: "a generator with a filter or a second for; write the loops",
    ast.Yield: "yield here; make it a statement of an @lw.func that a for loop calls",
    ast.YieldFrom: "yield from; write a loop that yields each item",
    ast.Starred: "* here; name each item",
    ast.NamedExpr: "the := operator; assign on a line of its own",
}
_OTHER = "this expression; work it out before the launch"


def evaluate(context: Context, node: ast.expr) -> Any:
    """Translate an expression, and return what it stands for."""
    # Half of all nodes are these, which neither fail nor emit, and so need no location.
    if type(node) is ast.Constant:
        return node.value
    if type(node) is ast.Name:
        item = context.frame.names.get(node.id)
        if item is not None and not isinstance(item, Conflict):
            return item
    build = context.build
    outer, build.location = build.location, context.frame.locate(node)
    result = _evaluate(context, node)
    # An error leaves the location at the innermost node, which is the one to show.
    build.location = outer
    return result


def _evaluate(context: Context, node: ast.expr) -> Any:
    match node:
        case ast.Name(name):
            return _name(context, name)
        case ast.Tuple(items):
            return _spread(context, items)
        case ast.Slice(start, stop, step):
            return slice(*(part and evaluate(context, part) for part in (start, stop, step)))
        case ast.Attribute(holder, name):
            return _attribute(context, evaluate(context, holder), name)
        case ast.Subscript(holder, key):
            return _subscript(context, evaluate(context, holder), subscript_key(context, key))
        case ast.UnaryOp(ast.Not(), operand):
            return wrap(context.build.negate(condition(context, operand)), weak=True)
        case ast.UnaryOp(op, operand):
            return apply_unary(_UNARY[type(op)], context, evaluate(context, operand))
        case ast.BinOp(left, op, right):
            sides = evaluate(context, left), evaluate(context, right)
            return operate(context, OPERATORS[type(op)], *sides)
        case ast.BoolOp(op, operands):
            return _chain(context, op, [functools.partial(evaluate, context, o) for o in operands])
        case ast.Compare(left, ops, operands):
            return _comparisons(context, evaluate(context, left), ops, operands)
        case ast.IfExp(test, yes, no):
            arms = (functools.partial(evaluate, context, arm) for arm in (yes, no))
            return _choose(context, condition(context, test), *arms)
        case ast.GeneratorExp(item, [ast.comprehension(target, source, [])]):
            return _generate(context, item, target, evaluate(context, source))
        case ast.JoinedStr(fields):
            text = Text(_field(context, field) for field in fields)
            return "".join(formatted(*field) for field in text) if is_known(text) else text
        case ast.Call(callee, positional, keywords):
            if any(word.arg is None for word in keywords):
                raise CompileError("a kernel cannot pass **keywords; name each one")
            function = evaluate(context, callee)
            # The length of a row is known only at run time, but that of a NamedTuple is now.
            count = len(function._fields) if hasattr(function, "_fields") else None
            count = count and count - len(positional + keywords) + 1
            # The index of an atomic counts from the end where one in square brackets would.
            indexes = any(function is each for each in ATOMICS)
            args = _spread(context, positional, count, subscript_key if indexes else evaluate)
            kwargs = {str(word.arg): evaluate(context, word.value) for word in keywords}
            return calls.call(context, function, args, kwargs)
    raise CompileError(f"a kernel cannot use {_INSTEAD.get(type(node), _OTHER)}")


def condition(context: Context, node: ast.expr) -> Value:
    """Translate an expression of which only the truth matters."""
    if isinstance(node, ast.BoolOp):

        def test(operand: ast.expr) -> Any:
            return wrap(condition(context, operand))

        tests: list[Callable[[], Any]] = [functools.partial(test, o) for o in node.values]
        return unwrap(_chain(context, node.op, tests))
    return context.arithmetic.truth(evaluate(context, node))


def in_place(context: Context, op: ast.operator, left: Any, right: Any) -> Any:
    """Apply the operator of an augmented assignment."""
    name = OPERATORS[type(op)]
    own = own_method(left, "itruediv" if name == "div" else f"i{name}")
    if own is None and isinstance(left, ArrayView):
        raise CompileError(f"a kernel does not update {describe(left)} in one step; write a loop")
    return calls.call(context, own, (right,), {}) if own else operate(context, name, left, right)


def subscript_key(context: Context, node: ast.expr) -> Any:
    """Translate what stands between square brackets."""
    match node:
        case ast.UnaryOp(ast.USub(), ast.Constant(int(count))) if count:
            return views.FromEnd(-count)
        case ast.Tuple(items) if not any(isinstance(item, ast.Starred) for item in items):
            return tuple(subscript_key(context, item) for item in items)
    return evaluate(context, node)


def _field(context: Context, node: ast.expr) -> tuple[Any, str]:
    """Return one piece of an f-string, and its format."""
    if not isinstance(node, ast.FormattedValue):
        return evaluate(context, node), ""
    item = evaluate(context, node.value)
    spec = evaluate(context, node.format_spec) if node.format_spec else ""
    if not isinstance(spec, str):
        raise CompileError("a format cannot depend on a run-time number; use a constant")
    return repr(item) if isinstance(item, str) and node.conversion == ord("r") else item, spec


def _spread(
    context: Context,
    nodes: list[ast.expr],
    count: int | None = None,
    second: Callable[[Context, ast.expr], Any] = evaluate,
) -> tuple[Any, ...]:
    items: list[Any] = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            items += items_of(context, evaluate(context, node.value), count)
        else:
            items.append((second if len(items) == 1 else evaluate)(context, node))
    return tuple(items)


def _name(context: Context, name: str) -> Any:
    frame = context.frame
    if name in frame.names:
        item = frame.names[name]
        if isinstance(item, Conflict):
            raise CompileError(item.explain(name))
        return item
    code = frame.func.function.__code__
    if name in code.co_varnames or name in code.co_cellvars:
        raise context.variables.start_as_zero((frame.key, name))
    value, capture = look_up(frame.func, name)
    context.capture(capture)
    return _unchanging(value, name)


def _unchanging(value: Any, name: str) -> Any:
    """Refuse an outside value that could change without the kernel noticing."""
    if isinstance(value, tuple):
        for item in value:
            _unchanging(item, name)
    elif isinstance(value, list | dict | set | bytearray):
        raise CompileError(f"'{name}' is a {type(value).__name__}; make it a tuple")
    elif hasattr(type(value), "__dlpack__") and not isinstance(value, np.generic):
        raise CompileError(f"'{name}' is an array from outside the kernel; pass it as an argument")
    return int(value) if isinstance(value, enum.IntEnum) else value


def _attribute(context: Context, holder: Any, name: str) -> Any:
    if isinstance(holder, ArrayView):
        return views.attribute(context.arithmetic, holder, name)
    if isinstance(holder, Scalar):
        return _of_number(context, holder, name)
    if isinstance(holder, tuple) and name in getattr(holder, "_fields", ()):
        return getattr(holder, name)
    if (
        isinstance(holder, tuple)
        and (member := getattr(type(holder), name, MISSING)) is not MISSING
    ):
        context.capture(Capture("attribute", type(holder), name, member))
        if isinstance(member, property) and is_known(holder):
            context.capture(Capture("attribute", holder, name, getattr(holder, name)))
        elif isinstance(member, property):
            getter: Any = member.fget
            return context.inline(getter if isinstance(getter, Func) else _marked(getter), holder)
    if is_number(holder) and name == "conjugate":
        return calls.Conjugation(holder)
    value = getattr(holder, name, MISSING)
    if value is MISSING:
        public = [each for each in dir(holder) if not each.startswith("_")]
        advice = closest(name, public) or f"use one that it has, such as {', '.join(public[:4])}"
        raise CompileError(f"{describe(holder)} has no attribute '{name}'; {advice}")
    if isinstance(holder, types.ModuleType):
        fixed = holder.__name__.partition(".")[0] in _FIXED_PACKAGES
    else:
        fixed = is_number(holder) or isinstance(
            holder, tuple | str | np.dtype | np.finfo | np.iinfo
        )
    if not fixed:
        context.capture(Capture("attribute", holder, name, value))
    return _unchanging(value, name)


_marked = functools.lru_cache(Func)


def _of_number(context: Context, number: Scalar, name: str) -> Any:
    if name in PARTS:
        return context.arithmetic.parts(number)[PARTS.index(name)]
    if name in ("conjugate", "conj"):
        return calls.Conjugation(number)
    if name == "dtype":
        return number.value.dtype
    advice = "use real, imag, conjugate() or dtype"
    if name in ("x", "y", "z"):
        advice = "use a position as it is: an integer, or a tuple with axes in NumPy's order"
    elif name == "astype":
        advice = "call the type, as in np.float32(v)"
    raise CompileError(f"{describe(number)} has no attribute '{name}'; {advice}")


def _subscript(context: Context, holder: Any, key: Any) -> Any:
    arithmetic, build = context.arithmetic, context.build
    if isinstance(holder, ArrayView):
        return arrays.read(arithmetic, holder, key)
    if isinstance(holder, bytes):
        raise CompileError("bytes cannot be indexed; pass np.frombuffer(data, np.uint8) instead")
    if not isinstance(holder, tuple):
        raise CompileError(
            f"{describe(holder)} cannot be indexed; index an array or a tuple, and use the "
            "position of a launch with one axis as it is"
        )
    if own := own_method(holder, "getitem"):
        return calls.call(context, own, (key,), {})
    if not isinstance(key, Scalar):
        try:
            return holder[key]
        except (IndexError, TypeError) as error:
            raise CompileError(
                f"bad index into {describe(holder)}: {error}; use a constant below {len(holder)}"
            ) from None
    index = arithmetic.integer(key, "an index")
    arithmetic.check(Check("index", "tuple"), index, 0, len(holder), len(holder))

    def pick(values: list[Value]) -> Value:
        chosen = values[0]
        for position, value in enumerate(values[1:], 1):
            chosen = build("select", build("eq", index, position), value, chosen)
        return chosen

    item = holder and merge(holder, pick, lambda _, number, kind: arithmetic.convert(number, kind))
    if not holder or isinstance(item, Conflict):
        raise CompileError("this tuple needs a constant index; loop over it, or use lw.unroll")
    return item


def _choose(context: Context, test: Value, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
    """Evaluate one of two expressions."""
    if test.constant is not None:
        return yes() if test.constant else no()
    join = Join(context.build.emit("if", [test]), {})
    for arm in (yes, no):
        body: list[Op] = []
        join.region.bodies.append(body)
        with context.build.inside(body):
            join.leave(body, {"": arm()})
    item = join.finish(context.arithmetic)[""]
    if isinstance(item, Conflict):
        raise CompileError(
            f"this gives {item.first} or {item.second}, which have no common type; write an if "
            "statement, and use each in its own branch"
        )
    return item


def _chain(context: Context, op: ast.boolop, operands: list[Callable[[], Any]]) -> Any:
    """Apply `and` or `or`, evaluating an operand only where those before it do not decide."""
    first = operands[0]()
    if len(operands) == 1:
        return first
    test = context.arithmetic.truth(first)
    conjunction = isinstance(op, ast.And)
    if isinstance(first, Scalar) and first.value is test:
        first = wrap(FALSE if conjunction else TRUE, first.weak)
    arms = (lambda: _chain(context, op, operands[1:]), lambda: first)
    return _choose(context, test, *(arms if conjunction else arms[::-1]))


def _comparisons(context: Context, left: Any, ops: list[ast.cmpop], rest: list[ast.expr]) -> Any:
    right = evaluate(context, rest[0])
    tests = [lambda: _compare(context, ops[0], left, right)]
    if len(ops) > 1:
        tests.append(lambda: _comparisons(context, right, ops[1:], rest[1:]))
    return _chain(context, ast.And(), tests)


def _compare(context: Context, op: ast.cmpop, left: Any, right: Any) -> Any:
    arithmetic = context.arithmetic
    if isinstance(op, ast.Is | ast.IsNot):
        if not (is_known(left) or is_known(right)) or (is_number(left) and is_number(right)):
            raise CompileError("'is' compares with None or a type; use == for numbers")
        return (left is right) == isinstance(op, ast.Is)
    if isinstance(op, ast.NotIn) and own_method(right, "contains"):
        return arithmetic.binary("xor", _compare(context, ast.In(), left, right), True)
    methods = _COMPARISON_METHODS.get(type(op), ())
    for item, other, method in zip((left, right), (right, left), methods, strict=False):
        if own := own_method(item, method):
            return calls.call(context, own, (other,), {})
        if isinstance(item, tuple) and method:
            break
    if type(op) in _ORDERINGS:
        operands = (right, left) if isinstance(op, ast.Gt | ast.GtE) else (left, right)
        return arithmetic.compare(_ORDERINGS[type(op)], *operands)
    if isinstance(op, ast.NotEq) and is_number(left) and is_number(right):
        return arithmetic.compare("ne", left, right)
    if isinstance(op, ast.In | ast.NotIn):
        options = tuple(right) if isinstance(right, str) else unrolled(right)
        answer = _fold(context, "or", [_equal(context, left, option) for option in options])
    else:
        answer = _equal(context, left, right)
    return answer if isinstance(op, ast.Eq | ast.In) else arithmetic.binary("xor", answer, True)


def _equal(context: Context, left: Any, right: Any) -> Any:
    if own := own_method(left, "eq"):
        return wrap(context.arithmetic.truth(calls.call(context, own, (right,), {})), weak=True)
    if isinstance(left, tuple) and isinstance(right, tuple):
        pairs = [_equal(context, *pair) for pair in zip(left, right, strict=False)]
        return len(left) == len(right) and _fold(context, "and", pairs)
    if is_known((left, right)) and not (is_number(left) and is_number(right)):
        return bool(operator.eq(left, right))
    return context.arithmetic.compare("eq", left, right)


def _fold(context: Context, name: str, answers: list[Any]) -> Any:
    start = TRUE if name == "and" else FALSE
    combine = functools.partial(context.build, name)
    return wrap(functools.reduce(combine, map(unwrap, answers), start), weak=True)


def unpack(context: Context, target: ast.expr, item: Any) -> Iterator[tuple[ast.expr, Any]]:
    """Yield each single target of an assignment, with what it is given."""
    if not isinstance(target, ast.Tuple | ast.List):
        yield target, item
        return
    parts = target.elts
    if isinstance(item, ArrayView) and item.shape:
        item = items_of(context, item, len(parts))
    stars = [number for number, part in enumerate(parts) if isinstance(part, ast.Starred)]
    if stars and isinstance(item, tuple) and len(item) >= len(parts) - 1:
        start, stop = stars[0], len(item) - len(parts) + stars[0] + 1
        item = (*item[:start], item[start:stop], *item[stop:])
    if not isinstance(item, tuple) or len(item) != len(parts):
        raise CompileError(
            f"cannot unpack {describe(item)} into {len(parts)} names; write one name for each "
            "item, or for each axis of the launch"
        )
    for part, value in zip(parts, item, strict=True):
        yield from unpack(context, part.value if isinstance(part, ast.Starred) else part, value)


def _generate(context: Context, item: ast.expr, target: ast.expr, source: Any) -> Any:
    """Translate a generator: to a tuple if its length is a constant, or else to a `Walk`."""
    outer, names = context.frame, dict(context.frame.names)

    def item_for(value: Any) -> Any:
        context.spend()
        given = {ast.unparse(name): part for name, part in unpack(context, target, value)}
        context.frames.append(dataclasses.replace(outer, names=names | given))
        result = evaluate(context, item)
        context.frames.pop()
        return result

    if has_fixed_length(source):
        return tuple(map(item_for, items_of(context, source)))
    walk = as_walk(context, source)
    return Walk(walk.length, lambda k: item_for(walk.item_at(k)))

"""Expressions."""

from __future__ import annotations

import ast
import dataclasses
import enum
import functools
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from lanework.compiler.frontend import arrays, calls
from lanework.compiler.frontend.context import Context
from lanework.compiler.frontend.source import MISSING, Capture, look_up
from lanework.compiler.frontend.values import (
    ArrayView,
    Scalar,
    describe,
    is_known,
    is_number,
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
}
_METHODS: dict[type, str] = {ast.Div: "truediv", ast.MatMult: "matmul"}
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
    ast.JoinedStr: "an f-string",
    ast.NamedExpr: "the := operator; assign on a line of its own",
}


def evaluate(context: Context, node: ast.expr) -> Any:
    """Translate an expression, and return what it stands for."""
    build = context.build
    outer, build.location = build.location, context.frame.locate(node)
    result = _evaluate(context, node)
    # An error leaves the location at the innermost node, which is the one to show.
    build.location = outer
    return result


def _evaluate(context: Context, node: ast.expr) -> Any:
    arithmetic = context.arithmetic
    match node:
        case ast.Constant(value):
            return value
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
            item, name = evaluate(context, operand), _UNARY[type(op)]
            own = _own_method(item, name)
            return calls.call(context, own, (), {}) if own else arithmetic.unary(name, item)
        case ast.BinOp(left, op, right):
            return binary(context, op, evaluate(context, left), evaluate(context, right))
        case ast.BoolOp(op, operands):
            return _chain(context, op, [functools.partial(evaluate, context, o) for o in operands])
        case ast.Compare(left, ops, operands):
            return _comparisons(context, evaluate(context, left), ops, operands)
        case ast.IfExp(test, yes, no):
            arms = (functools.partial(evaluate, context, arm) for arm in (yes, no))
            return _choose(context, condition(context, test), *arms)
        case ast.GeneratorExp(item, [ast.comprehension(ast.Name(name), source, [])]):
            return _generate(context, item, name, evaluate(context, source))
        case ast.Call(callee, positional, keywords):
            function, args = evaluate(context, callee), _spread(context, positional)
            kwargs = {str(word.arg): evaluate(context, word.value) for word in keywords}
            return calls.call(context, function, args, kwargs)
    raise CompileError(f"a kernel cannot use {_INSTEAD.get(type(node), 'this expression')}")


def condition(context: Context, node: ast.expr) -> Value:
    """Translate an expression of which only the truth matters."""
    if isinstance(node, ast.BoolOp):

        def test(operand: ast.expr) -> Any:
            return wrap(condition(context, operand))

        tests: list[Callable[[], Any]] = [functools.partial(test, o) for o in node.values]
        return unwrap(_chain(context, node.op, tests))
    return context.arithmetic.truth(evaluate(context, node))


def _own_method(item: Any, name: str) -> Any:
    """Return the method by which a tuple's class gives an operator a meaning of its own, if any."""
    special = f"__{name}__"
    if isinstance(item, tuple):
        found = getattr(type(item), special, None)
        if found is not getattr(tuple, special, None):
            return getattr(item, special)
    return None


def in_place(context: Context, op: ast.operator, left: Any, right: Any) -> Any:
    """Apply the operator of an augmented assignment."""
    own = _own_method(left, f"i{_METHODS.get(type(op)) or OPERATORS[type(op)]}")
    return calls.call(context, own, (right,), {}) if own else binary(context, op, left, right)


def binary(context: Context, op: ast.operator, left: Any, right: Any) -> Any:
    """Apply a binary operator."""
    name = _METHODS.get(type(op)) or OPERATORS[type(op)]
    for item, other, method in ((left, right, name), (right, left, f"r{name}")):
        if own := _own_method(item, method):
            return calls.call(context, own, (other,), {})
    if isinstance(op, ast.Add) and isinstance(left, tuple) and isinstance(right, tuple):
        return (*left, *right)
    if isinstance(op, ast.Mult) and isinstance(left, tuple) and isinstance(right, int):
        return tuple(item for _ in calls.unrolled(range(right)) for item in left)
    if type(op) not in OPERATORS:
        raise CompileError("a kernel has no @ operator; write the loop")
    return context.arithmetic.binary(OPERATORS[type(op)], left, right)


def subscript_key(context: Context, node: ast.expr) -> Any:
    """Translate what stands between square brackets."""
    match node:
        case ast.UnaryOp(ast.USub(), ast.Constant(int(count))) if count:
            return arrays.FromEnd(-count)
        case ast.Tuple(items) if not any(isinstance(item, ast.Starred) for item in items):
            return tuple(subscript_key(context, item) for item in items)
    return evaluate(context, node)


def _spread(context: Context, nodes: list[ast.expr]) -> tuple[Any, ...]:
    items: list[Any] = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            items += calls.unrolled(evaluate(context, node.value))
        else:
            items.append(evaluate(context, node))
    return tuple(items)


def _name(context: Context, name: str) -> Any:
    frame = context.frame
    if name in frame.names:
        item = frame.names[name]
        if isinstance(item, Conflict):
            raise CompileError(
                f"'{name}' is {item.first} on one path and {item.second} on another; "
                "a variable has one type, so use it inside each branch"
            )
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
        return arrays.attribute(context.arithmetic, holder, name)
    if isinstance(holder, Scalar) and name == "dtype":
        return holder.value.dtype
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
    value = MISSING if isinstance(holder, Scalar) else getattr(holder, name, MISSING)
    if value is MISSING:
        raise CompileError(f"{describe(holder)} has no attribute '{name}'")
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


def _subscript(context: Context, holder: Any, key: Any) -> Any:
    arithmetic, build = context.arithmetic, context.build
    if isinstance(holder, ArrayView):
        return arrays.read(arithmetic, holder, key)
    if not isinstance(holder, tuple):
        raise CompileError(f"{describe(holder)} cannot be indexed; only arrays and tuples can")
    if own := _own_method(holder, "getitem"):
        return calls.call(context, own, (key,), {})
    if not isinstance(key, Scalar):
        try:
            return holder[key]
        except (IndexError, TypeError) as error:
            raise CompileError(f"bad index into {describe(holder)}: {error}") from None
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
        raise CompileError(f"this gives {item.first} or {item.second}, which have no common type")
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
    if isinstance(op, ast.NotIn) and _own_method(right, "contains"):
        return arithmetic.binary("xor", _compare(context, ast.In(), left, right), True)
    methods = _COMPARISON_METHODS.get(type(op), ())
    for item, other, method in zip((left, right), (right, left), methods, strict=False):
        if own := _own_method(item, method):
            return calls.call(context, own, (other,), {})
        if isinstance(item, tuple) and method:
            break
    if type(op) in _ORDERINGS:
        operands = (right, left) if isinstance(op, ast.Gt | ast.GtE) else (left, right)
        return arithmetic.compare(_ORDERINGS[type(op)], *operands)
    if isinstance(op, ast.NotEq) and is_number(left) and is_number(right):
        return arithmetic.compare("ne", left, right)
    if isinstance(op, ast.In | ast.NotIn):
        options = tuple(right) if isinstance(right, str) else calls.unrolled(right)
        answer = _fold(context, "or", [_equal(context, left, option) for option in options])
    else:
        answer = _equal(context, left, right)
    return answer if isinstance(op, ast.Eq | ast.In) else arithmetic.binary("xor", answer, True)


def _equal(context: Context, left: Any, right: Any) -> Any:
    if own := _own_method(left, "eq"):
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


def _generate(context: Context, item: ast.expr, name: str, source: Any) -> tuple[Any, ...]:
    outer, items = context.frame, []
    for value in calls.unrolled(source):
        context.spend()
        context.frames[-1] = dataclasses.replace(outer, names={**outer.names, name: value})
        items.append(evaluate(context, item))
    context.frames[-1] = outer
    return tuple(items)

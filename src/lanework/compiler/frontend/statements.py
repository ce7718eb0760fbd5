"""Statements and function calls.

Each function that translates statements returns whether control can reach what follows them.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable
from typing import Any

from lanework.compiler.frontend import arrays, calls
from lanework.compiler.frontend.context import Context, Frame
from lanework.compiler.frontend.expressions import (
    binary,
    condition,
    evaluate,
    in_place,
    subscript_key,
)
from lanework.compiler.frontend.source import assigned_names, signature_of, syntax_tree
from lanework.compiler.frontend.values import ArrayView, describe, is_number, type_of, wrap
from lanework.compiler.frontend.variables import Conflict, Join, RestartError, carry, carry_again
from lanework.compiler.ir import BOOL, Op, Value, constant
from lanework.lang.errors import CompileError
from lanework.lang.function import Func

_DEEPEST_CALL = 24
_RESULT = "return"
_INSTEAD: dict[type, str] = {
    ast.Try: "try",
    ast.Raise: "raise; write a flag to an array and return",
    ast.Assert: "assert; write a flag to an array and return",
    ast.With: "with",
    ast.FunctionDef: "a nested def; define an @lw.func outside the kernel",
    ast.Import: "import; import at the top of the module",
    ast.ImportFrom: "import; import at the top of the module",
    ast.Global: "global; write the result to an array",
    ast.Nonlocal: "nonlocal; write the result to an array",
    ast.Match: "match; use if and elif",
}


def run_function(context: Context, frame: Frame, arguments: dict[str, Any]) -> bool:
    """Translate a function's body in a new frame."""
    context.frames.append(frame)
    tree = syntax_tree(frame.func)
    for name, item in arguments.items():
        _bind(context, name, item)
    for key, zero in context.variables.knowledge.zeros.items():
        if key[0] == frame.key:
            _bind(context, key[1], zero)
    falls_through = _block(context, tree.body)
    context.frames.pop()
    return falls_through


def inline(
    context: Context, func: Func[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Translate a call of an ``@lw.func``, and return its result."""
    build, caller = context.build, context.build.location
    if len(context.frames) > _DEEPEST_CALL:
        raise CompileError("this recursion does not end at compile time; write a loop")
    try:
        bound = signature_of(func.function).bind(*args, **kwargs)
    except TypeError as error:
        raise CompileError(f"{func.function.__name__}(): {error}") from None
    bound.apply_defaults()
    # One call in an unrolled loop may see arguments of several types.
    key = (func, _kind(tuple(bound.arguments.values())), context.frame.key, caller)
    returns = Join(Op("scope", location=caller), {})
    frame = Frame(func, context.intern(key), caller, returns=returns)

    def body() -> bool:
        if run_function(context, frame, bound.arguments):
            returns.leave(build.body, {_RESULT: None})
        return False

    names = _scope(context, returns, body)
    build.location = caller
    if names is None:
        raise CompileError(f"{func.function.__name__}() never returns")
    result = names[_RESULT]
    if isinstance(result, Conflict):
        raise CompileError(
            f"{func.function.__name__}() returns {result.first} on one path and {result.second} "
            "on another; return the same kind of thing on every path"
        )
    return result


def _kind(item: Any) -> Hashable:
    if isinstance(item, tuple):
        return tuple(map(_kind, item))
    if isinstance(item, ArrayView):
        return item.memory.dtype, len(item.shape)
    return type_of(item) if is_number(item) else describe(item)


def _block(context: Context, statements: list[ast.stmt]) -> bool:
    for statement in statements:
        context.build.location = context.frame.locate(statement)
        context.spend()
        if not _statement(context, statement):
            return False
    return True


def _statement(context: Context, node: ast.stmt) -> bool:
    frame = context.frame
    match node:
        case ast.Pass() | ast.AnnAssign(value=None):
            pass
        case ast.Expr(value):
            evaluate(context, value)
        case ast.Assign(targets, value):
            _assign(context, targets, value)
        case ast.AnnAssign(target, _, ast.expr() as value):
            _assign(context, [target], value)
        case ast.AugAssign(target, op, value):
            _update(context, target, op, value)
        case ast.If(test, yes, no):
            return _if(context, condition(context, test), yes, no)
        case ast.While(orelse=[_, *_]) | ast.For(orelse=[_, *_]):
            raise CompileError("a loop in a kernel has no else; set a flag before the break")
        case ast.While(test):
            return _loop(context, node, [], lambda _: condition(context, test), lambda _: [])
        case ast.For():
            return _for(context, node)
        case ast.Break() | ast.Continue():
            frame.loops[-1][isinstance(node, ast.Continue)].leave(context.build.body, frame.names)
            return False
        case ast.Return(value):
            _return(context, value and evaluate(context, value))
            return False
        case _:
            raise CompileError(f"a kernel cannot use {_INSTEAD.get(type(node), 'this statement')}")
    return True


def _return(context: Context, item: Any) -> None:
    if context.frame.returns is not None:
        context.frame.returns.leave(context.build.body, {_RESULT: item})
    elif item is None:
        context.build.emit("return")
    else:
        raise CompileError("a kernel returns nothing; write the result to an array argument")


def _bind(context: Context, name: str, item: Any) -> None:
    frame = context.frame
    frame.names[name] = context.variables.assign((frame.key, name), item, frame.names.get(name))


def _assign(context: Context, targets: list[ast.expr], node: ast.expr) -> None:
    if isinstance(targets[0], ast.Name):
        context.target_name = targets[0].id
    item = evaluate(context, node)
    for target in targets:
        _store(context, target, item)


def _store(context: Context, target: ast.expr, item: Any) -> None:
    match target:
        case ast.Name(name):
            _bind(context, name, item)
        case ast.Tuple(parts) | ast.List(parts):
            if not isinstance(item, tuple) or len(item) != len(parts):
                advice = "; index it, as in x, y = p[0], p[1]" * isinstance(item, ArrayView)
                raise CompileError(
                    f"cannot unpack {describe(item)} into {len(parts)} names{advice}"
                )
            for part, value in zip(parts, item, strict=True):
                _store(context, part, value)
        case ast.Subscript():
            arrays.store(context.arithmetic, _element(context, target), item)
        case _:
            raise CompileError("a kernel can assign only to names and array elements")


def _element(context: Context, target: ast.Subscript) -> ArrayView:
    array, key = evaluate(context, target.value), subscript_key(context, target.slice)
    return arrays.element(context.arithmetic, array, key)


def _update(context: Context, target: ast.expr, op: ast.operator, node: ast.expr) -> None:
    if isinstance(target, ast.Subscript):
        view = _element(context, target)
        old = arrays.load(context.arithmetic, view)
        arrays.store(context.arithmetic, view, binary(context, op, old, evaluate(context, node)))
    else:
        old = evaluate(context, target)
        _store(context, target, in_place(context, op, old, evaluate(context, node)))


def _close(context: Context, join: Join) -> dict[str, Any] | None:
    """Finish a region that is in place. Without exits, nothing after it is ever reached."""
    if join.exits:
        return join.finish(context.arithmetic)
    context.build.emit("return")
    return None


def _continue_with(context: Context, names: dict[str, Any] | None) -> bool:
    if names is not None:
        context.frame.names = names
    return names is not None


def _scope(context: Context, join: Join, run: Callable[[], bool]) -> dict[str, Any] | None:
    """Translate code that may jump to its own end, and return the names there."""
    build = context.build
    body: list[Op] = []
    with build.inside(body):
        if run():
            join.leave(body, context.frame.names)
    if len(join.exits) == 1 and join.exits[0][0] is body:
        build.body += body
        return join.exits[0][1]
    join.region.bodies.append(body)
    build.body.append(join.region)
    return _close(context, join)


def _if(context: Context, test: Value, yes: list[ast.stmt], no: list[ast.stmt]) -> bool:
    if test.constant is not None:
        return _block(context, yes if test.constant else no)
    build, frame = context.build, context.frame
    join = Join(build.emit("if", [test]), frame.names)
    for statements in (yes, no):
        frame.names = dict(join.before)
        body: list[Op] = []
        join.region.bodies.append(body)
        with build.inside(body):
            if _block(context, statements):
                join.leave(body, frame.names)
    if len(join.exits) == 1:
        # The other arm jumps away, so this one can follow the `if`: flatter, and still uniform.
        body, frame.names = join.exits[0]
        build.body += body
        body[:] = [Op("exit", attr=join.region)]
        return True
    return _continue_with(context, _close(context, join))


def _iteration(context: Context, node: ast.For | ast.While, breaks: Join) -> bool:
    frame = context.frame
    continues = Join(Op("scope", location=context.build.location), dict(frame.names))
    frame.loops.append((breaks, continues))
    names = _scope(context, continues, lambda: _block(context, node.body))
    frame.loops.pop()
    return _continue_with(context, names)


def _for(context: Context, node: ast.For) -> bool:
    source = evaluate(context, node.iter)
    if isinstance(source, ArrayView) and source.shape:
        array = source

        def row(index: Value) -> Any:
            return arrays.read(context.arithmetic, array, wrap(index))

        return _count(context, node, constant(0), source.shape[0], constant(1), row)
    if isinstance(source, calls.Range):
        bounds = (context.arithmetic.integer(b, "a bound of range") for b in source.bounds)
        start, stop, step = bounds
        return _count(context, node, start, stop, step, lambda index: wrap(index, weak=True))
    breaks = Join(Op("scope", location=context.build.location), dict(context.frame.names))

    def copies() -> bool:
        for item in calls.unrolled(source):
            _store(context, node.target, item)
            if not _iteration(context, node, breaks):
                return False
        return True

    return _continue_with(context, _scope(context, breaks, copies))


def _count(
    context: Context,
    node: ast.For,
    start: Value,
    stop: Value,
    step: Value,
    item_at: Callable[[Value], Any],
) -> bool:
    build = context.build
    context.arithmetic.require("zero step", build("ne", step, 0))

    def going(counters: list[Value]) -> Value:
        up, down = build("lt", counters[0], stop), build("lt", stop, counters[0])
        return build("select", build("lt", 0, step), up, build("and", build("lt", step, 0), down))

    def begin(counters: list[Value]) -> list[Value]:
        _store(context, node.target, item_at(counters[0]))
        return [build("add", counters[0], step)]

    return _loop(context, node, [start], going, begin)


def _loop(
    context: Context,
    node: ast.For | ast.While,
    starts: list[Value],
    going: Callable[[list[Value]], Value],
    begin: Callable[[list[Value]], list[Value]],
) -> bool:
    """Translate a loop with hidden counters. `begin` opens a round and gives their next values."""
    build, frame = context.build, context.frame
    conflicts = context.variables.knowledge.conflicts
    loop = build.emit("loop", attr="counted" if starts else None)
    breaks = Join(loop, dict(frame.names))
    counters = [loop.add_variable(start) for start in starts]
    carried = {
        name: conflicts.get((frame.key, node, name)) or carry(loop, frame.names[name])
        for name in assigned_names([node])
        if name in frame.names
    }
    frame.names = {**frame.names, **carried}

    def leave_if(test: Value) -> None:
        branch = build.emit("if", [test])
        branch.bodies = [[], [Op("exit", attr=branch)]]
        breaks.leave(branch.bodies[0], frame.names)

    context.loop_depth += 1
    body: list[Op] = []
    loop.bodies.append(body)
    with build.inside(body):
        if context.signature.checked:
            leave_if(build.value("halted", [], BOOL, "thread"))
        finished = build.negate(going(counters))
        if finished.constant:
            breaks.leave(body, frame.names)
        else:
            if finished.constant is None:
                leave_if(finished)
            following = begin(counters)
            if _iteration(context, node, breaks):
                for name, item in carried.items():
                    values = carry_again(context.arithmetic, item, frame.names.get(name))
                    if isinstance(values, Conflict):
                        conflicts[frame.key, node, name] = values
                        raise RestartError
                    following += values
                build.emit("repeat", following, loop)
    context.loop_depth -= 1
    return _continue_with(context, _close(context, breaks))

"""Statements and function calls.

Each function that translates statements returns whether control can reach what follows them.
"""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable, Hashable
from typing import Any

from lanework.compiler.frontend import arrays, atomics, iteration, reports, views
from lanework.compiler.frontend.context import Context, Frame
from lanework.compiler.frontend.expressions import (
    condition,
    evaluate,
    in_place,
    subscript_key,
    unpack,
)
from lanework.compiler.frontend.source import assigned_names, bind, syntax_tree
from lanework.compiler.frontend.values import (
    ArrayView,
    NoResult,
    describe,
    is_known,
    is_number,
    type_of,
    wrap,
)
from lanework.compiler.frontend.variables import (
    Conflict,
    Join,
    RestartError,
    carry,
    carry_again,
    zero_like,
)
from lanework.compiler.ir import BOOL, FALSE, Op, Value, constant
from lanework.lang.errors import CompileError
from lanework.lang.function import Func

_DEEPEST_CALL = 24
_RESULT = "return"
_INSTEAD: dict[type, str] = {
    ast.Try: "try; test the condition with if",
    ast.Delete: "del; leave the name as it is",
    ast.ClassDef: "a nested class; define a NamedTuple outside the kernel",
    ast.FunctionDef: "a nested def; define an @lw.func outside the kernel",
    ast.Import: "import; import at the top of the module",
    ast.ImportFrom: "import; import at the top of the module",
    ast.Global: "global; write the result to an array",
    ast.Nonlocal: "nonlocal; write the result to an array",
    ast.Match: "match; use if and elif",
}
_OTHER = "this statement; do it before the launch"
# These count on each rounding, in a fast kernel too.
_EXACT_MODULES = ("lanework.lang.math", "lanework.lang.random", "lanework.lang.arithmetic")


def run_function(context: Context, frame: Frame, arguments: dict[str, Any]) -> bool:
    """Translate a function's body in a new frame."""
    context.frames.append(frame)
    tree, arithmetic = syntax_tree(frame.func), context.arithmetic
    outer = arithmetic.relaxed
    arithmetic.relaxed = context.signature.fast and not frame.module.startswith(_EXACT_MODULES)
    # A parameter that is never assigned has the one type that is part of the frame's key.
    assigned = assigned_names(tree)
    for name, item in arguments.items():
        if name in assigned:
            _bind(context, name, item)
        else:
            frame.names[name] = item
    for key, zero in context.variables.knowledge.zeros.items():
        if key[0] == frame.key:
            _bind(context, key[1], zero)
    falls_through = _block(context, tree.body)
    context.frames.pop()
    arithmetic.relaxed = outer
    return falls_through


def inline(
    context: Context, func: Func[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Translate a call of an ``@lw.func``, and return its result."""
    caller = context.build.location
    if len(context.frames) > _DEEPEST_CALL:
        raise CompileError(
            "this recursion does not end at compile time; write a loop, with a stack in lw.local",
            next((frame.caller for frame in _reentries(context)), caller),
        )
    arguments, failures = bind(func.function, args, kwargs), context.failures
    # One call in an unrolled loop may see arguments of several types.
    kinds = tuple(_kind(context, item) for item in arguments.values())
    key = func, kinds, context.frame.key, caller and (caller.line, caller.column)
    frame = Frame(func, context.intern(key), caller)
    if inspect.isgeneratorfunction(func.function):
        return iteration.Yielding(frame, arguments)
    names = _call(context, frame, arguments)
    if names is None:
        if context.failures > failures:
            return NoResult()
        raise CompileError(f"{func.function.__name__}() never returns; give its loop a break")
    result = names[_RESULT]
    if isinstance(result, Conflict):
        raise CompileError(
            f"{func.function.__name__}() returns {result.first} on one path and {result.second} "
            "on another; return the same kind of thing on every path"
        )
    return result


def _call(context: Context, frame: Frame, arguments: dict[str, Any]) -> dict[str, Any] | None:
    """Translate a function's body, and return its result and the names that it borrowed."""
    returns = frame.returns = Join(Op("scope", location=frame.caller), {})

    def body() -> bool:
        if run_function(context, frame, arguments):
            returns.leave(context.build.body, _outcome(frame, None))
        return False

    names = _scope(context, returns, body)
    context.build.location = frame.caller
    return names


def _outcome(frame: Frame, item: Any) -> dict[str, Any]:
    return {name: frame.names[name] for name in frame.borrowed} | {_RESULT: item}


def _reentries(context: Context) -> list[Frame]:
    """List the open calls of functions that were open already, outermost first."""
    functions = [frame.func.function for frame in context.frames]
    return [f for n, f in enumerate(context.frames) if f.caller and functions[n] in functions[:n]]


def _kind(context: Context, item: Any) -> Hashable:
    if isinstance(item, tuple):
        if id(item) not in context.tuples:
            kinds = tuple(_kind(context, part) for part in item)
            context.tuples[id(item)] = context.intern(kinds), item
        return context.tuples[id(item)][0]
    if isinstance(item, ArrayView):
        return item.dtype, len(item.shape)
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
        case ast.Expr(ast.Yield(value)) if frame.consume:
            return frame.consume(value and evaluate(context, value))
        case ast.Expr(value):
            if isinstance(evaluate(context, value), atomics.Locks):
                raise CompileError("this takes no lock; write with lw.critical(locks, k):")
        case ast.Assign(targets, value):
            _assign(context, targets, value)
        case ast.AnnAssign(target, _, ast.expr() as value):
            _assign(context, [target], value)
        case ast.AugAssign(target, op, value):
            _update(context, target, op, value)
        case ast.If(test, yes, no):
            arms = (functools.partial(_block, context, arm) for arm in (yes, no))
            return _branch(context, condition(context, test), *arms)
        case ast.While(orelse=[_, *_]) | ast.For(orelse=[_, *_]):
            raise CompileError("a loop in a kernel has no else; set a flag before the break")
        case ast.While(test):
            return _loop(context, node, [], lambda _: condition(context, test), lambda _: [])
        case ast.For():
            return _for(context, node)
        case ast.Break() | ast.Continue():
            target_loop = frame.loops[-1][isinstance(node, ast.Continue)]
            context.jump(target_loop, frame.names, (len(context.frames), len(frame.loops)))
            return False
        case ast.With():
            return _with(context, node)
        case ast.Assert(test, message):
            return _assert(context, test, message)
        case ast.Raise(exception):
            _raise(context, exception)
            return False
        case ast.Return(value):
            _return(context, value and evaluate(context, value))
            return False
        case _:
            raise CompileError(f"a kernel cannot use {_INSTEAD.get(type(node), _OTHER)}")
    return True


def _return(context: Context, item: Any) -> None:
    if isinstance(item, NoResult):
        context.jump(None, {}, (0, 0))
    elif context.frame.returns is None and item is not None:
        raise CompileError("a kernel returns nothing; write the result to an array argument")
    else:
        context.jump(context.frame.returns, _outcome(context.frame, item), (len(context.frames), 0))


def _raise(context: Context, node: ast.expr | None) -> None:
    if isinstance(node, ast.Call):
        arguments = tuple(evaluate(context, each) for each in node.args)
        reports.fail(context, evaluate(context, node.func), arguments)
    else:
        reports.fail(context, node and evaluate(context, node), ())


def _assert(context: Context, test: ast.expr, message: ast.expr | None) -> bool:
    def fail() -> bool:
        text = evaluate(context, message) if message else ast.unparse(test)
        reports.fail(context, AssertionError, (text,))
        return False

    if not context.signature.checked:
        return True
    return _branch(context, condition(context, test), lambda: True, fail)


def _with(context: Context, node: ast.With) -> bool:
    locks = evaluate(context, node.items[0].context_expr)
    if not isinstance(locks, atomics.Locks) or node.items[1:] or node.items[0].optional_vars:
        raise CompileError(
            "a kernel's with takes one lw.critical and nothing else; write it as in "
            "with lw.critical(locks, a, b):"
        )
    after = atomics.hold(context, locks, lambda: _block(context, node.body))
    return _continue_with(context, _close(context, after))


def _bind(context: Context, name: str, item: Any) -> None:
    frame = context.frame
    frame.names[name] = context.variables.assign((frame.key, name), item, frame.names.get(name))


def _assign(context: Context, targets: list[ast.expr], node: ast.expr) -> None:
    item = _evaluate_for(context, targets[0], node)
    for target in targets:
        _store(context, target, item)


def _evaluate_for(context: Context, target: ast.expr, node: ast.expr) -> Any:
    """Translate an expression, naming the arrays that it declares after their target."""
    match target, node:
        case ast.Name(name), _:
            context.target_name = name
        case ast.Tuple(names), ast.Tuple(items) if len(names) == len(items) and not any(
            isinstance(each, ast.Starred) for each in items
        ):
            return tuple(_evaluate_for(context, *pair) for pair in zip(names, items, strict=True))
    return evaluate(context, node)


def _store(context: Context, target: ast.expr, item: Any) -> None:
    for part, value in unpack(context, target, item):
        if isinstance(part, ast.Name):
            _bind(context, part.id, value)
        elif isinstance(part, ast.Subscript):
            arrays.store(context.arithmetic, _element(context, part), value)
        else:
            raise CompileError(
                "a kernel assigns only to names and array elements; make a new value, as in "
                "p = p._replace(x=v) or z = complex(v, z.imag)"
            )


def _element(context: Context, target: ast.Subscript) -> ArrayView:
    array, key = evaluate(context, target.value), subscript_key(context, target.slice)
    if not isinstance(array, ArrayView):
        raise CompileError(
            f"the items of {describe(array)} cannot be assigned; use an array, such as lw.local"
        )
    return views.subscript(context.arithmetic, array, key)


def _update(context: Context, target: ast.expr, op: ast.operator, node: ast.expr) -> None:
    if isinstance(target, ast.Subscript):
        view = _element(context, target)
        old = view if view.shape else arrays.load(context.arithmetic, view)
        arrays.store(context.arithmetic, view, in_place(context, op, old, evaluate(context, node)))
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


def _branch(context: Context, test: Value, yes: Callable[[], bool], no: Callable[[], bool]) -> bool:
    if test.constant is not None:
        return yes() if test.constant else no()
    build, frame = context.build, context.frame
    join = Join(build.emit("if", [test]), frame.names)
    for arm in (yes, no):
        frame.names = dict(join.before)
        body: list[Op] = []
        join.region.bodies.append(body)
        with build.inside(body):
            if arm():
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
    if isinstance(source, iteration.Range):
        return _count(context, node, *source.values(context), lambda k: wrap(k, weak=True))
    if iteration.is_walked(source):
        walk = iteration.as_walk(context, source)
        return _count(context, node, constant(0), walk.length, constant(1), walk.item_at)
    breaks = Join(Op("scope", location=context.build.location), dict(context.frame.names))

    def copies() -> bool:
        if isinstance(source, iteration.Yielding):
            return _consume(context, node, source, breaks)
        for item in iteration.unrolled(source):
            _store(context, node.target, item)
            if not _iteration(context, node, breaks):
                return False
        return True

    return _continue_with(context, _scope(context, breaks, copies))


def _consume(context: Context, node: ast.For, source: iteration.Yielding, breaks: Join) -> bool:
    """Translate a generator, with a loop's body in the place of each ``yield``."""
    if not isinstance(node.iter, ast.Call):
        # Each loop would start it afresh, where Python goes on from the last item.
        raise CompileError("a function that yields cannot be kept; call it in the `for` statement")
    caller, section, arithmetic = context.frame, context.section, context.arithmetic
    before, relaxed = dict(caller.names), arithmetic.relaxed
    lent = {f"caller's {name}": name for name in caller.assigned_in(node)}

    def borrow() -> dict[str, Any]:
        return {alias: caller.names[name] for alias, name in lent.items()}

    def restore(names: dict[str, Any]) -> dict[str, Any]:
        return before | {name: names[alias] for alias, name in lent.items()}

    def consume(item: Any) -> bool:
        if context.section is not section:
            raise CompileError("a yield cannot hold a lock; take it in the loop that gets the item")
        frame, inner = context.frames.pop(), arithmetic.relaxed
        caller.names, arithmetic.relaxed = restore(frame.names), relaxed
        _store(context, node.target, item)
        if goes_on := _iteration(context, node, breaks):
            frame.names |= borrow()
        context.frames.append(frame)
        arithmetic.relaxed = inner
        return goes_on

    names = _call(context, source.start(borrow(), consume), source.arguments)
    return _continue_with(context, names and restore(names))


def _count(
    context: Context,
    node: ast.For,
    start: Value,
    stop: Value,
    step: Value,
    item_at: Callable[[Value], Any],
) -> bool:
    build = context.build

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
    knowledge = context.variables.knowledge
    conflicts, older = knowledge.conflicts, len(context.declared)
    loop = build.emit("loop", attr="counted" if starts else None)
    breaks = Join(loop, dict(frame.names))
    counters = [loop.add_variable(start) for start in starts]
    carried = {
        name: conflicts.get(key := (frame.key, node, name))
        or carry(knowledge, loop, key, frame.names[name])
        for name in frame.assigned_in(node)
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
                    key, new = (frame.key, node, name), context.declared[older:]
                    values = carry_again(context.variables, key, item, frame.names.get(name), new)
                    if isinstance(values, Conflict):
                        conflicts[key] = values
                        raise RestartError
                    following += values
                build.emit("repeat", following, loop)
    context.loop_depth -= 1
    falls_through = _continue_with(context, _close(context, breaks))
    only_on_a_fault = context.signature.checked and len(breaks.exits) == 1 and finished is FALSE
    if only_on_a_fault and frame.returns and frame.returns.exits:
        # A function that returns from inside `while True` must return something here too.
        usual = frame.returns.exits[-1][1][_RESULT]
        result = usual if is_known(usual) else zero_like(usual)
        if result is None and usual is not None:
            context.jump(None, {}, (0, 0))
        else:
            _return(context, result)
        return False
    return falls_through

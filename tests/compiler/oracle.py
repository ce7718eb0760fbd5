"""Run a kernel's source as plain Python on NumPy scalars, one thread after another.

Python and NumPy supply the meaning. This module adds only what the language documents as different:
weak ints wrap at 64 bits, floats saturate when cast, an integer division by zero raises, and a
computed negative index is an error. Each thread is a generator that yields at barriers and
collectives.

A variable here has the type of its latest value, not the join of all of them, so a kernel given to
the oracle must keep each variable to one type.
"""

import ast
import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from types import GeneratorType, SimpleNamespace

import numpy as np

WARP = 32
SIGNED = (np.int8, np.int16, np.int32, np.int64)
UNSIGNED = (np.uint8, np.uint16, np.uint32, np.uint64)
INTEGERS = SIGNED + UNSIGNED
FLOATS = (np.float32, np.float64)
DTYPES = (np.bool_, *INTEGERS, *FLOATS)
LIMITS = {kind: (int(np.iinfo(kind).min), int(np.iinfo(kind).max)) for kind in INTEGERS}
LIMITS[int] = LIMITS[np.int64]


@dataclass(frozen=True)
class Launch:
    """`kernel.over(size)`, or with a block shape, `kernel.blocks(size, block)`."""

    size: int | tuple[int, ...]
    block: int | tuple[int, ...] | None = None


def run(source, launch, arguments):
    """Run the last function of `source`, which may use `lw`, `np` and `math` without imports."""
    tree = ast.fix_missing_locations(_Rewriter().visit(ast.parse(source)))
    machine = _Machine(launch)
    names = {**_NAMES, "lw": machine.language()}
    exec(compile(tree, "<oracle>", "exec"), names)
    arguments = [_Array(a) if isinstance(a, np.ndarray) else a for a in arguments]
    with np.errstate(all="ignore"):
        machine.run(functools.partial(names[tree.body[-1].name], *arguments))


def as_tuple(shape):
    return shape if isinstance(shape, tuple) else (shape,)


# Scalars

_STRONG = {int: np.int64, float: np.float64, bool: np.int64}
_OPERATORS = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": operator.mul,
    "Div": operator.truediv,
    "FloorDiv": operator.floordiv,
    "Mod": operator.mod,
    "Pow": operator.pow,
    "LShift": operator.lshift,
    "RShift": operator.rshift,
    "BitAnd": operator.and_,
    "BitOr": operator.or_,
    "BitXor": operator.xor,
}


def convert(kind, value):
    """Cast or store: floats saturate, strong ints wrap, and weak ints must fit."""
    if type(value) is kind:
        return value
    if kind not in LIMITS:
        return kind(value)
    low, high = LIMITS[kind]
    if isinstance(value, float | np.floating):
        return kind(0 if value != value else int(min(max(float(value), low), high)))
    if isinstance(value, int):
        return kind(value)
    return kind((int(value) - low) % (high - low + 1) + low)


def _binary(name, left, right):
    if type(left) in _STRONG and type(right) in _STRONG:
        if name.startswith("Bit"):
            return _OPERATORS[name](left, right)
        return _binary(name, _STRONG[type(left)](left), _STRONG[type(right)](right)).item()
    result = _OPERATORS[name](left, right)
    if name in ("FloorDiv", "Mod") and right == 0 and isinstance(result, np.integer):
        raise ZeroDivisionError
    if name == "Pow" and isinstance(result, np.floating) and right == 2:
        return type(result)(left * left)  # The C library's pow need not round correctly.
    return result


def _wrapping(function):
    return lambda v: int(function(np.int64(v))) if type(v) is int else function(v)


def _round(value):
    return convert(int, np.rint(value) if isinstance(value, float | np.floating) else value)


def _sqrt(value):
    return np.sqrt(np.float64(value) if isinstance(value, np.integer) else value)


def _fma(a, b, c):
    twice_rounded = a * b + c
    if not (math.isfinite(a) and math.isfinite(b)):
        return twice_rounded
    if not math.isfinite(c):
        return c
    exact = Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c))
    if exact == 0:
        return twice_rounded
    try:
        double = np.float64(float(exact))
    except OverflowError:
        double = np.float64(math.inf if exact > 0 else -math.inf)
    if type(twice_rounded) is np.float32:
        # Rounding to an odd double first makes the second rounding the correct one.
        error = exact - Fraction(float(double))
        if error and double.view(np.int64) % 2 == 0:
            double = np.nextafter(double, math.inf if error > 0 else -math.inf)
    return type(twice_rounded)(double)


def _bits(value):
    width = 64 if type(value) is int else 8 * value.itemsize
    return format(int(value) % 2**width, f"0{width}b")


class _Dtype:
    """Stands for both `np.int8` and `x.dtype`."""

    def __init__(self, kind):
        self.kind = kind
        self.type = self

    def __call__(self, value):
        return convert(self.kind, value)


# Arrays


class _FromEnd(int):
    """A negative index that was written as a literal."""


class _Array:
    def __init__(self, data):
        self.data = data
        self.shape = data.shape
        self.size = data.size
        self.dtype = _Dtype(data.dtype.type)

    def __len__(self):
        return len(self.data)

    def __getitem__(self, index):
        item = self.data[self._checked(index)]
        return _Array(item) if isinstance(item, np.ndarray) else item

    def __setitem__(self, index, value):
        self.data[self._checked(index)] = self.dtype(value)

    def _checked(self, index):
        for part, length in zip(as_tuple(index), self.shape, strict=False):
            if not (0 <= part < length or type(part) is _FromEnd):
                raise IndexError(f"index {index} is outside shape {self.shape}")
        return index


def _allocate(shape, dtype):
    # Not zeros, so that a kernel that wrongly counts on them is likely to be found out.
    return _Array(np.full(shape, 77, dtype.kind))


def _atomic(combine):
    def update(array, index, value):
        old = array[index]
        array[index] = combine(old, array.dtype(value))
        return old

    return update


def _compare_exchange(array, index, expected, value):
    return _atomic(lambda old, new: new if old == expected else old)(array, index, value)


# Collectives. Each takes a list with a value for each thread, or None where the thread has returned
# or does not exist, and gives a list of results.

_add = functools.partial(_binary, "Add")
_SUM_TYPES = {bool: int, np.bool_: int}
_SUM_TYPES |= dict.fromkeys((np.int8, np.int16), np.int64)
_SUM_TYPES |= dict.fromkeys((np.uint8, np.uint16), np.uint64)


def _fill(values, combine):
    """Convert to the result's type, and put the identity of `combine` in the gaps."""
    kind = next(type(value) for value in values if value is not None)
    if combine is _add:
        kind = _SUM_TYPES.get(kind, kind)
        identity = -0.0
    else:
        identity = math.inf if combine is min else -math.inf
    return [convert(kind, identity if value is None else value) for value in values]


def _warps(threads):
    return [threads[start : start + WARP] for start in range(0, len(threads), WARP)]


def _reduce(combine, values):
    partials = []
    for lanes in _warps(_fill(values, combine)):
        while half := len(lanes) // 2:
            lanes = list(map(combine, lanes[:half], lanes[half:]))
        partials += lanes
    while len(partials) > 1:
        carried = partials[-1:] if len(partials) % 2 else []
        partials = [*map(combine, partials[::2], partials[1::2]), *carried]
    return partials * len(values)


def _scan(values):
    results, earlier = [], None
    for lanes in _warps(_fill(values, _add)):
        for distance in (1, 2, 4, 8, 16):
            for lane in range(WARP):
                if lane & distance:
                    lanes[lane] = _add(lanes[lane // distance * distance - 1], lanes[lane])
        results += lanes if earlier is None else [_add(earlier, value) for value in lanes]
        earlier = results[-1]
    return results


def _vote(decide, values):
    return [np.bool_(decide(value for value in values if value is not None))] * len(values)


def _ballot(values):
    return [np.uint32(sum(1 << lane for lane, value in enumerate(values) if value))] * WARP


def _shuffle(pairs):
    zero = next(type(pair[0])(0) for pair in pairs if pair)
    offered = [pair[0] if pair else zero for pair in pairs]
    return [pair and offered[int(pair[1]) % WARP] for pair in pairs]


_COLLECTIVES = {
    "sum": functools.partial(_reduce, _add),
    "min": functools.partial(_reduce, min),
    "max": functools.partial(_reduce, max),
    "scan": _scan,
    "any": functools.partial(_vote, any),
    "all": functools.partial(_vote, all),
}


# Threads


@dataclass(frozen=True)
class _Meeting:
    """What a thread yields when it needs the rest of its warp or block."""

    group: str
    collective: Callable
    value: object


def _meet(group, collective, value):
    return (yield _Meeting(group, collective, value))


def _collectives(group, **others):
    table = _COLLECTIVES.items()
    return SimpleNamespace(**{n: functools.partial(_meet, group, c) for n, c in table}, **others)


def _finish(result):
    """The value of a call, which may have to wait for other threads first."""
    return (yield from result) if isinstance(result, GeneratorType) else result


class _Machine:
    """Runs the threads of one launch, and tells the running one where it is."""

    def __init__(self, launch):
        self.launch = launch
        self.grid = as_tuple(launch.size)
        self.block_shape = as_tuple(launch.block or (1,) * len(self.grid))
        self.positions = list(np.ndindex(self.block_shape))
        self.block = None
        self.thread = 0
        self.shared_arrays = {}

    def language(self):
        def position(parts):
            return parts if len(parts) > 1 else parts[0]

        def index():
            axes = zip(self.block, self.block_shape, self.positions[self.thread], strict=True)
            return position(tuple(block * length + thread for block, length, thread in axes))

        def shared(shape, dtype, site):
            return self.shared_arrays.setdefault(site, _allocate(shape, dtype))

        return SimpleNamespace(
            kernel=lambda function: function,
            func=lambda function: function,
            unroll=range,
            index=index,
            thread_index=lambda: position(self.positions[self.thread]),
            block_index=lambda: position(self.block),
            block_shape=lambda: position(self.block_shape),
            grid_shape=lambda: position(self.grid),
            lane=lambda: self.thread % WARP,
            shared=shared,
            local=_allocate,
            barrier=lambda: _meet("block", list, None),
            block=_collectives("block"),
            warp=_collectives(
                "warp",
                ballot=lambda value: _meet("warp", _ballot, value),
                shuffle=lambda value, lane: _meet("warp", _shuffle, (value, lane)),
            ),
            atomic=SimpleNamespace(
                add=_atomic(operator.add),
                min=_atomic(min),
                max=_atomic(max),
                and_=_atomic(operator.and_),
                or_=_atomic(operator.or_),
                xor=_atomic(operator.xor),
                exchange=_atomic(lambda old, new: new),
                compare_exchange=_compare_exchange,
            ),
            fma=_fma,
            popcount=lambda value: _bits(value).count("1"),
            leading_zeros=lambda value: (_bits(value) + "1").index("1"),
            trailing_zeros=lambda value: (_bits(value)[::-1] + "1").index("1"),
            bitcast=lambda value, dtype: value.view(dtype.kind),
        )

    def run(self, kernel):
        for block in np.ndindex(self.grid):
            self.block = block
            self.shared_arrays = {}
            self._run_block(kernel)

    def _run_block(self, kernel):
        def start():
            yield from _finish(kernel())

        threads = [start() for _ in self.positions]
        waiting = {}

        def resume(number, value):
            self.thread = number
            try:
                waiting[number] = threads[number].send(value)
            except StopIteration:
                waiting.pop(number, None)

        for number in range(len(threads)):
            resume(number, None)
        everyone = range(math.ceil(len(threads) / WARP) * WARP)
        while waiting:
            # Warps go first: the block can meet only when no warp has anything else to do.
            first = next((n for n, meeting in waiting.items() if meeting.group == "warp"), None)
            members = everyone if first is None else _warps(everyone)[first // WARP]
            present = [number for number in members if number in waiting]
            kinds = {(waiting[number].group, waiting[number].collective) for number in present}
            assert len(kinds) == 1, "the threads wait at different barriers or collectives"
            values = [waiting[n].value if n in waiting else None for n in members]
            results = waiting[present[0]].collective(values)
            for number in present:
                resume(number, results[number - members.start])


# Source


def _call(name, *arguments):
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


class _Rewriter(ast.NodeTransformer):
    """Send operators through `_binary`, and let the calls that may wait for other threads yield."""

    def visit_BinOp(self, node):
        name = ast.Constant(type(node.op).__name__)
        return _call("_binary", name, self.visit(node.left), self.visit(node.right))

    def visit_AugAssign(self, node):
        current = ast.parse(ast.unparse(node.target), mode="eval").body
        return self.visit(ast.Assign([node.target], ast.BinOp(current, node.op, node.value)))

    def visit_UnaryOp(self, node):
        if not isinstance(node.op, ast.USub):
            return self.generic_visit(node)
        if isinstance(node.operand, ast.Constant) and type(node.operand.value) is int:
            return node
        return _call("_negative", self.visit(node.operand))

    def visit_Subscript(self, node):
        def mark(index):
            literal = isinstance(index, ast.UnaryOp) and isinstance(index.operand, ast.Constant)
            return _call("_FromEnd", index) if literal else index

        self.generic_visit(node)
        if isinstance(node.slice, ast.Tuple):
            node.slice.elts = [mark(index) for index in node.slice.elts]
        else:
            node.slice = mark(node.slice)
        return node

    def visit_Call(self, node):
        name = ast.unparse(node.func)
        self.generic_visit(node)
        if name == "lw.shared":
            node.args.append(ast.Constant((node.lineno, node.col_offset)))
        if name.startswith(("lw.barrier", "lw.warp.", "lw.block.")):
            return ast.YieldFrom(node)
        if name.isidentifier() and name not in _NAMES:
            return ast.YieldFrom(_call("_finish", node))
        return node


_NUMPY_MATH = ("floor", "ceil", "trunc", "fabs", "copysign", "isnan", "isinf", "isfinite", "fmod")
_NAMES = {
    "_binary": _binary,
    "_negative": _wrapping(operator.neg),
    "_finish": _finish,
    "_FromEnd": _FromEnd,
    "abs": _wrapping(abs),
    "int": functools.partial(convert, int),
    "round": _round,
    **{function.__name__: function for function in (bool, float, len, max, min, range)},
    "np": SimpleNamespace(bool_=_Dtype(np.bool_), **{k.__name__: _Dtype(k) for k in DTYPES}),
    "math": SimpleNamespace(
        inf=math.inf, nan=math.nan, sqrt=_sqrt, **{name: getattr(np, name) for name in _NUMPY_MATH}
    ),
}

"""Seeded random kernels, with their launches and arguments.

Every variable keeps one type, every loop ends, and no two threads race, so plain Python gives the
one right answer. `python -m tests.compiler.random_kernels over 7` prints a kernel.
"""

import ast
import math
import sys
from dataclasses import dataclass, replace

import numpy as np

from tests.compiler.oracle import DTYPES, LIMITS, Launch, as_tuple
from tests.compiler.random_expressions import (
    BLOCK,
    BOOL,
    LANE,
    LARGE_INTS,
    NUMBERS,
    WARP,
    WEAK_FLOATS,
    Array,
    Expressions,
    Function,
    Scope,
    Value,
    constant,
    spelling,
    weak,
)
from tests.compiler.samples import laid_out, random_values

SIZES = (1, 7, 31, 32, 33, 64, 77, 100, 129, 257, 300)
SIZES += ((1, 45), (37, 1), (5, 16), (9, 13), (3, 70), (4, 32), (2, 3, 5), (3, 2, 33), (5, 4, 8))
BLOCK_SHAPES = (32, 48, 64, 100, 256, 7, (16, 16), (4, 8), (3, 5), (2, 48), (2, 4, 8))
ATOMIC_KINDS = (np.int32, np.uint32, np.int64, np.uint64)
COMMUTATIVE_ATOMICS = ("add", "add", "min", "max", "and_", "or_", "xor")
SUM_KINDS = {BOOL: int, np.int8: np.int64, np.int16: np.int64}
SUM_KINDS |= {np.uint8: np.uint64, np.uint16: np.uint64}
DEEPEST = 3
STATEMENTS = 22
FAULT_PERIOD = 6


@dataclass(frozen=True)
class Case:
    """A kernel to run. `risky_line` is the only line, if any, whose index may be out of range."""

    source: str
    launch: Launch
    scalars: dict
    arrays: dict
    risky_line: str | None

    def arguments(self):
        """Fresh arguments by name, in the kernel's order."""
        return self.scalars | {name: laid_out(*array) for name, array in self.arrays.items()}

    def __str__(self):
        lines = [self.source, f"# {self.launch}"]
        lines += [f"# {name} = {value!r}" for name, value in self.scalars.items()]
        for name, (values, layout) in self.arrays.items():
            lines.append(f"# {name}: {values.dtype} {values.shape}, {layout}")
        return "\n".join(lines)


def generate(style, seed):
    """The case for a seed. `style` is "over" or "blocks"."""
    return Kernels(style, seed).case()


def indented(lines):
    return [f"    {line}" for line in lines]


def listed(items):
    return ", ".join(map(str, items))


def tidied(source):
    """Without the parentheses that precedence makes needless."""
    return ast.unparse(ast.parse(source))


class Kernels(Expressions):
    """Writes statements, each as a list of lines, and from them a whole kernel."""

    def __init__(self, style, seed):
        super().__init__(f"{style} {seed}")
        self.launch = self.block_launch() if style == "blocks" else Launch(self.pick(*SIZES))
        self.risky = seed % FAULT_PERIOD == FAULT_PERIOD - 1
        self.budget = 0
        self.indices = []  # the parts of lw.index()
        self.threads = []  # the parts of lw.thread_index()
        self.outputs = {}  # for each dtype: its array, this thread's place, and the rows in use
        self.counters = []

    def block_launch(self):
        block = self.pick(*BLOCK_SHAPES)
        most = 2 if math.prod(as_tuple(block)) > 64 else 4
        if isinstance(block, int):
            return Launch(self.random.randint(1, most), block)
        grid = [1] * len(block)
        for _ in range(most // 2):
            grid[self.random.randrange(len(grid))] += 1
        return Launch(tuple(grid), block)

    def case(self):
        table = self.new_input(self.any_kind(DTYPES), (self.pick(1, 5, 40),))
        lines = []
        for _ in range(self.pick(0, 1, 2, 2)):
            lines += self.function(table)
        scope = Scope([])
        body = self.positions(scope) + self.declarations(scope)
        self.budget = STATEMENTS
        risky_line = None
        while self.budget > 0:
            body += self.statement(scope)
            if self.risky and risky_line is None and self.budget < STATEMENTS * 0.8:
                risky_line = tidied(self.risky_access(scope))
                guard = self.pick("True", "True", self.condition(scope))
                body += [f"if {guard}:", *indented([risky_line])]
        body += self.report(scope, [v for v in scope.variables if v.text.startswith(("v", "k"))])
        for array, _, rows in self.outputs.values():
            values = random_values(self.rng, array.kind, (len(rows), *array.shape))
            self.arrays[array.name] = (values, self.arrays[array.name][1])
        lines += ["@lw.kernel", f"def kernel({listed([*self.scalars, *self.arrays])}):"]
        source = tidied("\n".join(lines + indented(body))) + "\n"
        return Case(source, self.launch, self.scalars, self.arrays, risky_line)

    # The opening of a kernel, and the functions before it

    def function(self, table):
        parameters = [Value(self.name("p"), self.any_kind(), mutable=True) for _ in range(2)]
        results = tuple(self.any_kind() for _ in range(self.pick(1, 1, 2, 3)))
        function = Function(self.name("f"), table, tuple(p.kind for p in parameters), results)
        scope = Scope(list(parameters), [replace(table, name="table")], function, LANE, nesting=1)
        self.budget = 4
        body = self.statement(scope) + self.escape(scope) + self.statement(scope)
        body.append(self.return_statement(scope))
        self.functions.append(function)
        return ["@lw.func", f"def {function.name}(table, {listed(parameters)}):", *indented(body)]

    def positions(self, scope):
        lines = []

        def unpack(prefix, function, bounds, **traits):
            parts = [Value(self.name(prefix), int, *ends, **traits) for ends in bounds]
            lines.append(f"{listed(parts)} = lw.{function}()")
            scope.variables.extend(parts)
            return parts

        shape = as_tuple(self.launch.size)
        if self.launch.block:
            grid, block = shape, as_tuple(self.launch.block)
            shape = tuple(count * length for count, length in zip(grid, block, strict=True))
            self.threads = unpack("t", "thread_index", [(0, n - 1) for n in block], affine=True)
            unpack("b", "block_index", [(0, n - 1) for n in grid], affine=True, uniform=True)
            unpack("width", "block_shape", [(n, n) for n in block], uniform=True)
            unpack("blocks", "grid_shape", [(n, n) for n in grid], uniform=True)
            unpack("lane", "lane", [(0, 31)], affine=True)
        self.indices = unpack("i", "index", [(0, n - 1) for n in shape], affine=True)
        scope.variables.extend(self.scalar_argument(length, "n") for length in shape)
        return lines

    def declarations(self, scope):
        strong = random_values(self.rng, self.any_kind(DTYPES), (1,))[0]
        large = self.pick(*LARGE_INTS) * self.pick(1, -1)
        for value in (self.random.randint(-2, 5), large, self.pick(*WEAK_FLOATS), strong):
            scope.variables.append(self.scalar_argument(value))
        lines = []
        for _ in range(3):
            lines += self.definition(scope, mutable=True)
        if self.chance(0.4):
            lines += self.local_array(scope)
        for _ in range(self.pick(0, 1, 1, 2) if self.threads else 0):
            lines += self.shared_array(scope)
        return lines

    def local_array(self, scope):
        shape = self.pick((1,), (4,), (7,), (2, 3))
        array = Array(self.name("local"), self.any_kind(DTYPES), shape, "local")
        counters = [Value(self.name("k"), int, 0, n - 1, affine=True) for n in shape]
        value = self.storable(scope.inner(*counters), array.kind)
        lines = [f"{self.subscript(array, counters)} = {value}"]
        for counter in counters:
            loop = self.pick("range", "lw.unroll")
            lines = [f"for {counter} in {loop}({counter.high + 1}):", *indented(lines)]
        scope.arrays.append(array)
        return [self.allocation(array), *lines]

    def shared_array(self, scope):
        kind = self.any_kind(self.pick(DTYPES, ATOMIC_KINDS))
        shape = as_tuple(self.launch.block)
        array = Array(self.name("tile"), kind, self.pick(shape, (math.prod(shape),)), "shared")
        store = f"{self.own_element(array)} = {self.storable(scope, kind)}"
        scope.arrays.append(array)
        return [self.allocation(array), store, "lw.barrier()"]

    def allocation(self, array):
        shape = array.shape if len(array.shape) > 1 else array.shape[0]
        return f"{array.name} = lw.{array.space}({shape}, {spelling(array.kind)})"

    # Places that belong to one thread

    def flattened(self, parts):
        flat = parts[0]
        for part in parts[1:]:
            flat = weak(weak(flat, "*", part.high + 1), "+", part)
        return flat

    def permuted(self, part):
        """A one-to-one map of `range(part.high + 1)` onto itself."""
        rotated = weak(weak(part, "+", self.pick(1, 5)), "%", part.high + 1)
        swapped = weak(part, "^", 1) if part.high % 2 else part
        return self.pick(part, part, part, weak(part.high, "-", part), rotated, swapped)

    def own_element(self, tile):
        parts = self.threads if len(tile.shape) > 1 else [self.flattened(self.threads)]
        return self.subscript(tile, map(self.permuted, parts))

    def output(self, kind):
        """This thread's element in a new row of the output for `kind`."""
        kind = {int: np.int64, float: np.float64}.get(kind, kind)
        if kind not in self.outputs:
            order = self.pick(self.indices, self.indices, self.indices[::-1])
            *place, last = self.pick(order, order, [self.flattened(order)])
            place.append(
                self.pick(self.permuted(last), last, weak(2, "*", last), weak(last, "+", 3))
            )
            array = self.array_argument("out", kind, tuple(part.high + 1 for part in place))
            self.outputs[kind] = (array, place, [])
        array, place, rows = self.outputs[kind]
        rows.append(self.subscript(array, [len(rows), *place]))
        return rows[-1]

    def report(self, scope, variables):
        """Store variables whose scope ends, so that a wrong value cannot go unseen."""
        if scope.function:
            return []
        return [f"{self.output(variable.kind)} = {variable}" for variable in variables]

    # Simple statements

    def statement(self, scope):
        self.budget -= 1
        forms = {self.definition: 3, self.assignment: 4, self.unpacking: 1}
        if not scope.function:
            forms |= {self.store: 3, self.atomic: 0.6}
        if scope.nesting < DEEPEST and self.budget > 0:
            forms |= {self.branch: 3, self.guard: 1, self.range_loop: 2}
            forms |= {self.while_loop: 1, self.unrolled_loop: 0.8}
        if scope.nesting or self.budget < STATEMENTS / 2 or self.threads:
            forms |= {self.escape: 4 if scope.loop_reach is not None else 0.6}
        if self.threads and scope.reach < LANE:
            forms |= {self.collective: 5}
        if scope.reach == BLOCK and any(array.space == "shared" for array in scope.arrays):
            forms |= {self.exchange: 4}
        return self.weighted(forms)(scope)

    def suite(self, scope):
        known = len(scope.variables)
        lines = self.statement(scope)
        while self.budget > 0 and self.chance(0.6):
            lines += self.statement(scope)
        return indented(lines + self.report(scope, scope.variables[known:]))

    def sometimes_uniform(self, scope):
        return scope.uniform() if not scope.function and self.chance(0.3) else scope

    def storable(self, scope, kind):
        source = kind if self.chance(0.7) else self.any_kind()
        return self.beside(self.expression(self.sometimes_uniform(scope), source), kind)

    def definition(self, scope, mutable=False):
        source = self.sometimes_uniform(scope)
        affine = not mutable and self.chance(0.25)
        value = self.position(source) if affine else self.expression(source, self.any_kind(), 3)
        name, uniform = self.name("v"), source.uniform_only
        if mutable or (not affine and self.chance(0.5)):
            # Half of those that begin uniform are free to be given a value that is not.
            variable = Value(name, value.kind, uniform=uniform and self.chance(0.5), mutable=True)
        else:
            variable = Value(name, value.kind, value.low, value.high, uniform, affine=affine)
        scope.variables.append(variable)
        return [f"{variable} = {value}"]

    def assignment(self, scope):
        targets = [
            v for v in scope.variables if v.mutable and (scope.reach == BLOCK or not v.uniform)
        ]
        if not targets:
            return self.definition(scope, mutable=True)
        target = self.pick(*targets)
        source = scope.uniform() if target.uniform else self.sometimes_uniform(scope)
        return [self.update(source, target.text, target.kind)]

    def update(self, scope, target, kind):
        if kind is BOOL:
            return f"{target} {self.pick('=', '^=', '|=', '&=')} {self.expression(scope, kind)}"
        symbol = self.pick("=", "=", "+=", "+=", "-=", "*=", "^=" if kind in LIMITS else "/=")
        source = kind if symbol == "=" else self.pick(kind, kind, int)
        return f"{target} {symbol} {self.beside(self.expression(scope, source), kind)}"

    def unpacking(self, scope):
        free = [v for v in scope.variables if v.mutable and not v.uniform]
        pairs = [(a, b) for a in free for b in free if a is not b and a.kind is b.kind]
        if pairs and self.chance(0.4):
            first, second = self.pick(*pairs)
            return [f"{first}, {second} = {self.expression(scope, first.kind, 1)}, {first}"]
        if not self.functions:
            return self.definition(scope)
        function = self.pick(*self.functions)
        call = self.call_text(scope, function, 1)
        results = [Value(self.name("v"), kind, mutable=True) for kind in function.results]
        scope.variables.extend(results)
        return [f"{listed(results)} = {call}"]

    def store(self, scope):
        private = [array for array in scope.arrays if array.space == "local"]
        if private and self.chance(0.5):
            array = self.pick(*private)
            return [self.update(scope, self.element(scope, array), array.kind)]
        kind = self.any_kind(DTYPES)
        if self.chance(0.5):
            return [self.update(scope, self.output(kind), kind)]
        return [f"{self.output(kind)} = {self.storable(scope, kind)}"]

    def atomic(self, scope):
        """Each array of counters has one operation and is never read, so order cannot matter."""
        if not self.counters or self.chance(0.3):
            shape = self.pick((1,), (5,), (40,), (3, 4))
            array = self.array_argument("counts", self.any_kind(ATOMIC_KINDS), shape)
            self.counters.append((array, self.pick(*COMMUTATIVE_ATOMICS)))
        return [self.atomic_update(scope, *self.pick(*self.counters))]

    def atomic_update(self, scope, array, operation):
        index = listed(self.fit(self.position(scope), 0, length - 1) for length in array.shape)
        value = self.beside(self.expression(scope, self.pick(array.kind, int), 1), array.kind)
        return f"lw.atomic.{operation}({array.name}, ({index}), {value})"

    def risky_access(self, scope):
        """A line whose index passes one end of its array in a few threads, if they get there."""
        part = self.pick(*self.indices)
        index = self.pick(part, weak(2, "*", part), weak(part, "//", 3), weak(part, "^", 1))
        index, length = self.pick(
            (weak(index, "+", 1), index.high + 1),
            (weak(index, "-", 1), index.high + 1),
            (weak(index.high + 1, "-", index), index.high + 1),
            (weak(index, "+", weak(weak(part, "&", 1), "<<", 32)), index.high + 1),
            (index, max(index.high, 1)),
        )
        kind = self.any_kind(DTYPES)
        # In two dimensions, a bad last index is still inside the array's memory.
        shape, place = self.pick(((length,), [index]), ((3, length), [1, index]))
        element = self.subscript(self.array_argument("short", kind, shape), place)
        if self.chance(0.3):
            return f"{element} = {self.literal(kind)}"
        return f"{self.output(kind)} = {element}"

    # Control flow

    def condition(self, scope):
        if self.chance(0.1):
            return self.expression(scope, self.any_kind(), 1)
        return self.weighted({self.comparison: 3, self.logic: 1})(scope, BOOL, self.pick(0, 1))

    def condition_and_reach(self, scope):
        if not scope.function and self.chance(0.5 if self.threads else 0.3):
            return self.condition(scope.uniform()), scope.reach
        if len(self.threads) == 1 and not scope.function and self.chance(0.4):
            form = self.pick("{} < 32", "{} < 64", "{} >= 32", "{} // 32 == 1", "{} // 32 % 2 == 0")
            return form.format(self.threads[0]), max(scope.reach, WARP)
        return self.condition(scope), LANE

    def branch(self, scope):
        lines, reach = [], scope.reach
        for keyword in ["if"] + ["elif"] * self.pick(0, 0, 0, 1, 2):
            condition, reach = self.condition_and_reach(replace(scope, reach=reach))
            lines += [f"{keyword} {condition}:", *self.suite(scope.inner(reach=reach))]
        if self.chance(0.5):
            lines += ["else:", *self.suite(scope.inner(reach=reach))]
        return lines

    def guard(self, scope):
        """An index that is in range only because of the test around its use."""
        if scope.function:
            return self.branch(scope)
        array = self.pick(*self.inputs)
        value, name = self.position(scope), self.name("j")
        indices = [Value(name, int, 0, array.shape[0] - 1, affine=True)]
        indices += [self.index(scope, length) for length in array.shape[1:]]
        access = f"{self.output(array.kind)} = {self.subscript(array, indices)}"
        test = self.pick("0 <= {0} < len({1})", "not ({0} < 0 or {0} >= {1}.shape[0])")
        body = self.suite(scope.inner(indices[0], reach=LANE))
        return [f"{name} = {value}", f"if {test.format(name, array.name)}:", f"    {access}", *body]

    def return_statement(self, scope):
        kinds = scope.function.results if scope.function else ()
        return f"return {listed(self.expression(scope, kind) for kind in kinds)}"

    def escape(self, scope):
        """A conditional break, continue or return."""
        in_loop = scope.loop_reach is not None and scope.loop_reach >= scope.reach
        if in_loop and self.chance(0.85):
            # Threads must not leave, one by one, a loop that may hold a barrier.
            condition = self.condition(scope if scope.loop_reach == LANE else scope.uniform())
            return [f"if {condition}:", f"    {self.pick('break', 'continue')}"]
        condition = self.condition(scope)
        if not scope.function:
            # Most threads should live to test the rest of the kernel.
            part = self.pick(*self.indices)
            few = self.pick(f"{part} % 3 == 1", f"{part} > {part.high * 2 // 3}", f"{part} & 34")
            condition = self.pick(few, f"({few}) and {condition}")
        return [f"if {condition}:", f"    {self.return_statement(scope)}"]

    def loop_scopes(self, scope):
        """The scope for a loop's bounds, and the reach of its body."""
        if scope.function or self.chance(0.4):
            return scope, LANE
        return scope.uniform(), scope.reach if self.chance(0.8 if self.threads else 0.4) else LANE

    def trip_count(self, scope):
        if self.chance(0.2):
            return constant(self.pick(0, 1, 2, 3, 3))
        return weak(self.expression(scope, int, 1), "%", self.pick(3, 4, 5))

    def range_loop(self, scope):
        bounds, reach = self.loop_scopes(scope)
        count = self.trip_count(bounds)
        if self.chance(0.3):
            arguments, ends = [count], (constant(0), count)
        else:
            start = self.pick(self.position, self.position, self.large)(bounds, int, 1)
            start = self.fit(start, -(2**40), 2**40)
            step = constant(self.pick(1, 1, 2, 3, 32, 2**30, -1, -1, -2, -7))
            if self.chance(0.25):
                step = weak(weak(weak(self.leaf(bounds, int), "%", 4), "*", 2), "-", 3)
            stop = weak(weak(start, "+", weak(count, "*", step)), "+", self.pick(0, 0, 1, -1))
            arguments, ends = [start, stop, step][: 2 if step.text == "1" else 3], (start, stop)
        low, high = min(end.low for end in ends), max(end.high for end in ends)
        counter = Value(self.name("k"), int, low, high, uniform=bounds.uniform_only, affine=True)
        body = self.suite(scope.inner(counter, reach=reach, loop_reach=reach))
        return [f"for {counter} in range({listed(arguments)}):", *body]

    def while_loop(self, scope):
        bounds, reach = self.loop_scopes(scope)
        count = self.trip_count(bounds)
        uniform = reach == BLOCK
        counter = Value(self.name("k"), int, 0, count.high + 1, uniform=uniform, affine=True)
        test, opening = f"{counter} < {count}", [f"{counter} += 1"]
        if self.chance(0.3):
            test = f"{test} and {self.condition(bounds)}"
        elif self.chance(0.3):
            test, opening = "True", [f"if {counter} >= {count}:", "    break", *opening]
        body = self.suite(scope.inner(counter, reach=reach, loop_reach=reach))
        scope.variables.append(counter)
        return [f"{counter} = 0", f"while {test}:", *indented(opening), *body]

    def unrolled_loop(self, scope):
        reach = self.pick(scope.reach, LANE)
        count = self.pick(1, 2, 2, 3)
        if self.chance(0.5):
            item = Value(self.name("k"), int, 0, count - 1, uniform=True, affine=True)
            items = f"lw.unroll({count})"
        else:
            item = Value(self.name("v"), self.any_kind())
            items = f"({listed(self.expression(scope, item.kind, 1) for _ in range(count))},)"
        body = self.suite(scope.inner(item, reach=reach, loop_reach=reach))
        return [f"for {item} in {items}:", *body]

    # Threads together

    def collective(self, scope):
        group = self.pick("warp", "block") if scope.reach == BLOCK else "warp"
        names = ["sum", "sum", "min", "max", "scan", "scan", "any", "all"]
        name = self.pick(*names, *(["shuffle", "shuffle", "ballot"] if group == "warp" else []))
        if name in ("any", "all", "ballot"):
            arguments, kind = (
                [self.comparison(scope, BOOL, 1)],
                np.uint32 if name == "ballot" else BOOL,
            )
        else:
            kind = self.any_kind(NUMBERS) if name in ("min", "max") else self.any_kind()
            arguments = [self.expression(self.sometimes_uniform(scope), kind, 1)]
        if name in ("sum", "scan"):
            kind = SUM_KINDS.get(kind, kind)
        if name == "shuffle":
            arguments.append(self.pick(self.position(scope), self.leaf(scope, int)))
        result = Value(self.name("v"), kind, mutable=True)
        scope.variables.append(result)
        return [f"{result} = lw.{group}.{name}({listed(arguments)})"]

    def exchange(self, scope):
        """Change a shared array between two barriers, so that it can be read anywhere else."""
        tile = self.pick(*(array for array in scope.arrays if array.space == "shared"))
        others = replace(scope, arrays=[array for array in scope.arrays if array is not tile])
        read = Value(self.name("v"), tile.kind, mutable=True)
        lines = [f"{read} = {self.element(scope, tile)}", "lw.barrier()"]
        scope.variables.append(read)
        if tile.kind in ATOMIC_KINDS and self.chance(0.5):
            write = [self.atomic_update(others, tile, self.pick(*COMMUTATIVE_ATOMICS))]
        else:
            write = [self.update(others, self.own_element(tile), tile.kind)]
        if self.chance(0.4):
            write = [f"if {self.condition(others)}:", *indented(write)]
        seen = f"{self.output(tile.kind)} = {self.element(scope, tile)}"
        return [*lines, *write, "lw.barrier()", seen]


if __name__ == "__main__":
    print(generate(sys.argv[1], int(sys.argv[2])))

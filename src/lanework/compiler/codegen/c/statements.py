"""Regions, jumps, accesses and checks, as each thread runs them by itself."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Set

from lanework.compiler.analysis.offsets import Offsets
from lanework.compiler.analysis.packets import Packet
from lanework.compiler.codegen.abi import SHAPE_WORDS
from lanework.compiler.codegen.c.dialect import Dialect
from lanework.compiler.codegen.c.expressions import Expressions, unsigned
from lanework.compiler.codegen.c.packets import packet_lines, unpacked
from lanework.compiler.ir import OPERATIONS, Memory, Op, Value
from lanework.compiler.ir.operations import ACQUIRING, LOCK_HELD, RELEASING
from lanework.compiler.passes import Lowered


class Statements(Expressions):
    """Appends a program's code to `lines`."""

    def __init__(self, lowered: Lowered, dialect: Dialect, constant_arrays: Set[Memory]) -> None:
        super().__init__(lowered, dialect)
        self.constant_arrays = constant_arrays
        self.packets: dict[Op, Packet] = {}
        self.offsets = Offsets()
        self.lines: list[str] = []
        self.depth = 1
        self.declared: set[Value] = set()

    def line(self, text: str) -> None:
        """Append a line, unless it is empty."""
        if text:
            self.lines.append("  " * self.depth + text)

    @contextlib.contextmanager
    def indented(self, opening: str) -> Iterator[None]:
        """Append a line, and indent what follows for a while."""
        self.line(opening)
        self.depth += 1
        yield
        self.depth -= 1

    def declare(self, values: list[Value]) -> None:
        """Declare variables that are assigned later."""
        for value in values:
            if value not in self.declared:
                self.declared.add(value)
                self.line(f"{self.type(self.stored(value))} {self.name(value)};")

    def define(self, value: Value, expression: str) -> None:
        """Give a value its expression."""
        kind = "" if value in self.declared else f"const {self.type(self.stored(value))} "
        self.line(f"{kind}{self.name(value)} = {expression};")

    def begin(self) -> None:
        """Write what comes before all else."""
        self.line(f"if ({self.dialect.skipped}) return;")

    def whole_program(self) -> None:
        """Write the kernel's body."""
        self.body(self.program.body)

    def body(self, ops: list[Op]) -> None:
        """Write some operations."""
        loaded: list[Value] = []
        accesses = (op for op in ops if op.opcode in ("load", "store"))
        self.anchors |= self.offsets.anchors(op for op in accesses if op.memory.space == "shared")
        for op in ops:
            if op.opcode == "load" and op.result.dtype.kind == "f" and ops is self.program.body:
                loaded.append(op.result)
            while loaded and op.opcode in ("div", "sqrt") and "loaded" in self.dialect.operations:
                self.line(self.spell("loaded", self.use(loaded.pop(0))) + ";")
            if op.bodies:
                self.region(op)
            elif OPERATIONS[op.opcode].form == "jump":
                self.jump(op)
            elif op.opcode in ("load", "store", "atomic"):
                self.access(op)
            elif op.opcode == "check":
                self.check(op)
            elif op.opcode == "barrier":
                self.line(self.spell("barrier") + ";")
            elif op.opcode == "prefetch" and "prefetch" in self.dialect.operations:
                self.line(self.spell("prefetch", self.place(op)) + ";")
            elif op.opcode not in ("parameter", "prefetch"):
                self.define(op.result, self.expression(op))

    def start_variables(self, loop: Op) -> None:
        """Give a loop's variables their first values."""
        self.declare(loop.variables)
        for value, start in zip(loop.variables, loop.operands, strict=False):
            self.define(value, self.use(start, self.stored(value)))

    def region(self, op: Op) -> None:
        """Write an `if`, a scope or a loop."""
        self.declare(op.results)
        self.line("{")
        self.start_variables(op)
        if op.attr == "critical":
            self.critical(op)
            return
        if op.opcode == "if":
            openings = [f"if ({self.use(op.operands[0])}) {{", "} else {"]
        else:
            openings = ["for (;;) {" if op.opcode == "loop" else "{"]
        for opening, body in zip(openings, op.bodies, strict=True):
            with self.indented(opening):
                self.body(body)
        self.line("}}" + (f" {self.name(op)}:;" if op in self.names else ""))

    def critical(self, loop: Op) -> None:
        """Write the wait for a lock, whose one way out is a flag that no compiler sees through.

        Otherwise the critical section would move behind the loop, where a lane in lock step waits
        with the lock for the lanes that are still spinning.
        """
        done = f"at_{self.name(loop)}"
        self.line(f"volatile bool {done} = false;")
        with self.indented("do {{"):
            self.body(loop.bodies[0])
        self.line(f"}} {self.name(loop)}:; }} while ({self.spell('try_again', done)}); }}")

    def jump(self, op: Op) -> None:
        """Hand over a jump's values, and go to its target."""
        receivers = op.receivers()
        values = [self.use(v, self.stored(r)) for v, r in zip(op.operands, receivers, strict=True)]
        if op.opcode == "repeat":
            # One variable may be the next value of another.
            for receiver, value in zip(receivers, values, strict=True):
                kind = self.type(self.stored(receiver))
                self.line(f"const {kind} next_{self.name(receiver)} = {value};")
            values = [f"next_{self.name(receiver)}" for receiver in receivers]
        for receiver, value in zip(receivers, values, strict=True):
            self.define(receiver, value)
        if op.opcode != "repeat":
            self.leave(op.attr)

    def leave(self, region: Op | None) -> None:
        """Go to the end of a region, or of the kernel."""
        if region is None:
            self.line("return;")
        elif region.opcode != "if":
            end = self.name(region)
            self.line(f"at_{end} = true; " * (region.attr == "critical") + f"goto {end};")

    def access(self, op: Op) -> None:
        """Write a load, a store or an atomic update."""
        memory, place, (_, guard, *values) = op.memory, self.place(op), op.operands
        operands, wanted = [self.use(value) for value in values], self.use(guard)
        if packet := self.packets.get(op):
            for line in packet_lines(self, op, packet):
                self.line(line)
            if op.opcode == "load":
                self.define(op.result, unpacked(self, op, packet))
        elif op.opcode == "store":
            self.line(f"if ({wanted}) " * (not guard.constant) + f"{place} = {operands[0]};")
        elif memory in self.constant_arrays and self.is_fleeting(memory):
            self.define(op.result, self.spell("guarded_fleeting_load", wanted, place))
        elif memory in self.constant_arrays and not guard.constant:
            self.define(op.result, self.spell("guarded_load", wanted, place, dtype=memory.dtype))
        else:
            needed = [] if guard.constant else [wanted]
            self.fence(op, RELEASING, needed)
            found = self.atomic(op, place, operands) if op.opcode == "atomic" else place
            self.define(op.result, found if guard.constant else f"{wanted} ? {found} : 0")
            if values and values[-1].constant == LOCK_HELD and op.attr[1] == "exchange":
                # A try that fails needs no fence, and those of waiting threads delay the holder's.
                needed.append(f"{self.name(op.result)} != {operands[-1]}")
            self.fence(op, ACQUIRING, needed)

    def atomic(self, op: Op, place: str, operands: list[str]) -> str:
        """Return an atomic update. Only arithmetic on floats and comparisons care for the type."""
        memory, update, bitcast = op.memory, op.attr[1], self.dialect.bitcast.format
        if update == "add" and memory.dtype.kind == "f":
            update = "float_add"
        dtype = memory.dtype if update in ("min", "max", "float_add") else unsigned(memory.dtype)
        own, kind = self.type(memory.dtype), self.type(dtype)
        pointer = f"({self.dialect.atomic_pointers[memory.space].format(type=kind)})&{place}"
        values = (bitcast(f"({own}){operand}", type=kind) for operand in operands)
        text = self.spell(f"atomic_{update}", pointer, *values, dtype=dtype, space=memory.space)
        return bitcast(text, type=own)

    def fence(self, op: Op, orders: tuple[str, ...], conditions: list[str]) -> None:
        """Write a fence under some conditions, if this is an atomic with one of these orders."""
        if op.opcode == "atomic" and op.attr[2] in orders:
            test = f"if ({' && '.join(conditions)}) " if conditions else ""
            self.line(test + self.spell(f"{op.memory.space}_fence") + ";")

    def check(self, op: Op) -> None:
        """Write a test, and the report of its failure."""
        kind = self.lowered.narrowing.operand(op, op.operands[0])
        value, start, stop = (self.use(operand, kind) for operand in op.operands[:3])
        if op.attr.kind == "index" and op.operands[1].constant == 0:
            natural = self.type(unsigned(kind))
            self.define(op.result, f"({natural}){value} < ({natural}){stop}")
        else:
            self.define(op.result, f"{start} <= {value} && {value} < {stop}")
        shape = map(self.use, op.operands[3:][:SHAPE_WORDS])
        report = [str(self.lowered.checks.index(op)), value, *shape]
        words = " ".join(f"fault[{n}] = {word};" for n, word in enumerate(report, 1))
        claim = self.spell("claim_fault")
        self.line(f"if (!{self.name(op.result)}) {{ faulted = true; if ({claim}) {{ {words} }} }}")

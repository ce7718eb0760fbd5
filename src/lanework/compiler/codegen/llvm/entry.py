"""The function that the runtime calls: it reads the arguments and loops over units of work."""

from __future__ import annotations

from lanework.compiler.analysis.uniformity import lanes_of
from lanework.compiler.codegen.abi import argument_format, field_offsets, parameter_types
from lanework.compiler.codegen.llvm.access import element_in_memory
from lanework.compiler.codegen.llvm.arithmetic import emit_pure
from lanework.compiler.codegen.llvm.control import Control
from lanework.compiler.codegen.llvm.memory import MARGIN
from lanework.compiler.codegen.llvm.phases import Phases, find_lock_steps, is_cut
from lanework.compiler.codegen.llvm.prefetch import order_of_axes, plan_prefetches, plan_streams
from lanework.compiler.codegen.llvm.processor import Processor
from lanework.compiler.codegen.llvm.strips import Stretch, divide, in_strips
from lanework.compiler.codegen.llvm.tallies import close_tallies, grain_of, open_tallies
from lanework.compiler.codegen.llvm.text import Ref, element_of, literal, sequence
from lanework.compiler.codegen.llvm.warp import Held, Warp
from lanework.compiler.ir import BOOL, OPERATIONS, Op, Value, walk
from lanework.compiler.passes import Lowered
from lanework.compiler.passes.simplify import is_cheap
from lanework.lang.types import WARP

# The least work, in ns, that is worth a call.
_GRAIN = 2000.0

PACKABLE = "; packable\n"
"""Begins a module of scalar code that keeps several sums at once, which LLVM may make vectors."""
_LEAST_SUMS = 8

_FIRST, _STOP = Ref("i64", 0, "%first"), Ref("i64", 0, "%stop")


def emit_llvm(lowered: Lowered, processor: Processor) -> str:
    """Return a program as an LLVM module."""
    warp = Warp(lowered, processor)
    if (lanes := lanes_of(lowered.program)) < WARP:
        # A narrow block is a vector of its own width, with no mask. One thread is scalar code.
        warp = warp.strip(literal(0), lanes)
        warp.interleaved = lanes
    entry = _Entry(warp)
    open_tallies(entry.warp, entry.code.op("sub", _STOP, _FIRST))
    if lowered.program.block is None:
        entry.rows()
    else:
        entry.blocks()
    close_tallies(entry.warp, _FIRST)
    grain = grain_of(entry.warp) if entry.warp.tallies else _GRAIN
    code = entry.code.finish("void @run(ptr noalias %arguments, i64 %first, i64 %stop)")
    heading = PACKABLE if lanes == 1 and any(map(_has_sums, lowered.program.find("loop"))) else ""
    return f"{heading}@cost = global [2 x double] [double 0.0, double {grain}]\n{code}"


def _has_sums(loop: Op) -> bool:
    return sum(value.dtype.kind == "f" for value in loop.variables) >= _LEAST_SUMS


class _Entry:
    def __init__(self, warp: Warp) -> None:
        self.warp, self.code, self.program = warp, warp.code, warp.lowered.program
        code, lowered = self.code, warp.lowered
        offsets = iter(field_offsets(argument_format(lowered)))

        def field(element: str) -> Ref:
            place = code.offset(Ref("ptr", 0, "%arguments"), "i8", literal(next(offsets)))
            return code.load(place, element)

        warp.fault_record, warp.program_number = field("ptr"), field("i64")
        self.grid = [field("i64") for _ in range(self.program.rank)]
        warp.arrays = {memory: field("ptr") for memory in lowered.arrays}
        self.parameters = {}
        for value, dtype in zip(lowered.parameters, parameter_types(lowered), strict=True):
            if dtype == BOOL:
                self.parameters[value] = [code.op("icmp ne", field("i8"), 0)]
            else:
                self.parameters[value] = [warp.resize(field(element_of(dtype)), value.dtype)]
        # The mask-free copy of a launch by `over` takes so many lanes at a time.
        self.width = WARP
        self.lock_steps = find_lock_steps(warp)
        self.barriers = bool(self.program.find("barrier") or self.lock_steps)
        warp.warps = -(-self.program.threads // WARP) if self.barriers else 1
        warp.faulted = code.variable("i32", count=warp.warps)
        for memory in self.program.memories():
            element = element_in_memory(memory)
            if memory.space == "local":
                count = memory.size * warp.interleaved * warp.warps
                warp.arrays[memory] = code.variable(element, count=count)
            elif memory.space == "shared":
                start = code.variable(element, count=memory.size + 2 * MARGIN)
                code.expose(start)
                warp.arrays[memory] = code.offset(start, element, literal(MARGIN))

    def unravel(self, number: Ref, extents: list[Ref]) -> list[Ref]:
        """Return the row-major position that a number stands for."""
        position = []
        for extent in extents[:0:-1]:
            position.append(self.code.op("urem", number, extent))
            number = self.code.op("udiv", number, extent)
        return [number, *position[::-1]][: len(extents)]

    def enter(self, position: list[Ref], thread: Ref | None = None) -> None:
        """Begin a warp's code."""
        warp = self.warp
        warp.held = {**self.parameters}
        for op in self.program.find("position"):
            warp.held[op.result] = [
                thread if thread and op.attr[0] == "thread" else position[op.attr[1]]
            ]
        if not self.barriers:
            self.code.store(warp.faulted, literal(0, "i32"))

    def blocks(self) -> None:
        """Write the loop over blocks."""
        warp, code = self.warp, self.code
        warp.held, axes = {**self.parameters}, order_of_axes(warp)
        plan_prefetches(
            warp, [op for op in self.program.find("loop") if is_cut(op, self.lock_steps)]
        )
        with code.count(_FIRST, _STOP) as block:
            found = self.unravel(block, [self.grid[axis] for axis in axes])
            position = [found[axes.index(axis)] for axis in range(len(axes))]
            code.store(warp.faulted, literal(0, "i32", warp.warps))
            for memory, address in warp.arrays.items():
                if memory.fill:
                    code.store(
                        address,
                        literal(memory.fill.constant, element_in_memory(memory), memory.size),
                    )

            def enter(number: Ref) -> None:
                warp.number = number if self.barriers else literal(0)
                self.enter(position, code.op("mul", number, WARP))

            Phases(warp, enter, self.lock_steps).emit()

    def rows(self) -> None:
        """Write the loop over the rows of a launch by ``over``, and over the warps of each."""
        code, length = self.code, self.grid[-1]
        per_row = code.op("lshr", code.op("add", length, WARP - 1), 5)
        plan_streams(self.warp)
        for_row = self.row_invariants()
        self.warp.given.update(for_row)
        # Full warps get a mask-free copy. Code that runs lane by lane has no masks to be freed of.
        *before_last, last = parts = list(divide(self.warp, self.program.body))
        two_copies = self.warp.small and not any(
            isinstance(p, Stretch) and p.lanes == 1 for p in parts
        )
        # Where all the work is in strips, so do the full strips of a row's last warp.
        scalars = all(
            isinstance(part, list) and all(map(self.is_scalar, part)) for part in before_last
        )
        self.width = last.lanes if two_copies and scalars and isinstance(last, Stretch) else WARP
        covered = code.op("and", length, -self.width)
        stop_row = code.op("udiv", code.op("sub", code.op("add", _STOP, per_row), 1), per_row)
        with code.count(code.op("udiv", _FIRST, per_row), stop_row) as row:
            position, before = self.unravel(row, self.grid[:-1]), code.op("mul", row, per_row)
            self.enter([*position, literal(0)])
            for op in for_row:
                emit_pure(self.warp, op)
            known = {op.result: self.warp.held[op.result] for op in for_row}
            first = code.intrinsic("smax", code.op("sub", _FIRST, before), literal(0))
            stop = code.intrinsic("smin", code.op("sub", _STOP, before), per_row)
            if two_copies:
                full = code.op("lshr", code.op("add", covered, WARP - 1), 5)
                self.warps(position, known, first, code.intrinsic("smin", stop, full), masked=False)
                left = code.op("icmp ne", covered, length)
                first = code.intrinsic(
                    "smax", first, code.select(left, code.op("lshr", length, 5), stop)
                )
            self.warps(position, known, first, stop, masked=True, hopeful=not two_copies)

    def is_scalar(self, op: Op) -> bool:
        """Say whether an operation does the same whichever of a warp's lanes are running."""
        reads = op.opcode == "load" and self.warp.is_uniform(op.operands[0])
        return OPERATIONS[op.opcode].pure or (reads and op.operands[1].constant is not None)

    def row_invariants(self) -> list[Op]:
        """List the index arithmetic that is the same for all the warps of a row."""
        program, last = self.program, ("index", self.program.rank - 1)
        same = {op for op in self.warp.given if op.attr != last}
        found = []
        for op in walk(program.body) if program.rank > 1 and self.warp.small else ():
            ready = op.operands and all(v.op is None or v.op in same for v in op.operands)
            if ready and is_cheap(op) and op.result.dtype.kind != "f":
                same.add(op)
                found.append(op)
        return found

    def warps(
        self,
        position: list[Ref],
        known: dict[Value, Held],
        first: Ref,
        stop: Ref,
        masked: bool,
        hopeful: bool = True,
    ) -> None:
        """Write a loop over some warps of one row. Unless `hopeful`, none of them is full."""
        warp, code = self.warp, self.code
        with code.count(first, stop) as number:
            start, done = code.op("mul", number, WARP), code.fresh("done")
            self.enter([*position, start])
            warp.mask, warp.held = warp.full, warp.held | known
            left = code.intrinsic("smin", code.op("sub", self.grid[-1], start), literal(WARP))
            if self.width < WARP:
                whole = code.op("udiv", left, self.width)
                warp.strips = (whole, code.op("add", whole, 1)) if masked else (literal(0), whole)
            if masked:
                count = code.splat(code.cast("trunc", left, "i8"), WARP)
                warp.mask = code.op("icmp ult", sequence(range(WARP), "i8"), count)
            control = Control(warp, done, depart=lambda jump: None)
            control.hopeful = hopeful
            if hopeful or not warp.processor.wide or self.width < WARP:
                control.body(self.program.body)
            else:
                # Often half of a row's last warp is idle, and need not run.
                control.stretch(in_strips(warp, self.program.body, WARP // 2))
            code.begin(done)

"""How each value varies across the lanes of a warp, and where threads part ways.

The CPU keeps uniform values in scalar registers and loads consecutive addresses as vectors. Every
back end relies on barriers and collectives standing only where threads are together.
"""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass, field
from typing import NamedTuple

from lanework.compiler.ir import INT64, OPERATIONS, Op, Program, Value
from lanework.compiler.ir.operations import WARP_OPERATIONS
from lanework.lang.types import WARP

_ALIGNED = 1 << 20
_LONGEST_STRIDE = 1 << 20


class Split(enum.IntEnum):
    """How far the threads of a block may disagree."""

    NONE = 0
    WARPS = 1
    LANES = 2


class Pattern(NamedTuple):
    """In each aligned run of `run` lanes, a value is ``first + stride * lane``.

    `first` is a multiple of `align`, a power of two. `block` says that the whole block has one
    value. The pattern holds for idle lanes too, so a run's first lane always gives the others.
    """

    run: int
    stride: int = 0
    align: int = 1
    block: bool = False

    @property
    def uniform(self) -> bool:
        """Whether the whole warp has one value."""
        return self.run == WARP and self.stride == 0

    @property
    def split(self) -> Split:
        """How a branch on this value divides the block."""
        return Split.NONE if self.block else Split.WARPS if self.uniform else Split.LANES

    def in_runs(self, run: int) -> Pattern:
        """Return the same facts for runs of at most this length."""
        if run >= self.run:
            return self
        return Pattern(run, self.stride if run > 1 else 0, math.gcd(self.align, self.stride * run))

    def __str__(self) -> str:
        if self.run == 1 or self.uniform:
            return ("uniform in the block", "uniform in the warp", "varying")[self.split]
        kind = f"stride {self.stride}" if self.stride else "uniform"
        return kind if self.run == WARP else f"{kind} in runs of {self.run}"


VARYING = Pattern(1)
IN_WARP = Pattern(WARP)
IN_BLOCK = Pattern(WARP, block=True)


@dataclass
class Uniformity:
    """The result of the analysis."""

    patterns: dict[Value, Pattern] = field(default_factory=dict)
    # How the threads that entered a region may differ in when and how they leave it. For a jump:
    # how they may differ in taking it.
    leaving: dict[Op, Split] = field(default_factory=dict)
    # How the threads that have not returned may differ in reaching an operation.
    reaching: dict[Op, Split] = field(default_factory=dict)

    def of(self, value: Value) -> Pattern:
        """Return a value's pattern."""
        if value.constant is None:
            return self.patterns[value]
        align = math.gcd(value.constant, _ALIGNED) if value.dtype.kind in "iu" else 1
        return Pattern(WARP, 0, align, block=True)


def find_uniformity(program: Program, whole_grid: bool = False) -> Uniformity:
    """Analyse a program. With `whole_grid`, what is said of a block holds for the launch."""
    analysis = _Analysis(program, whole_grid)
    while analysis.changed:
        analysis.changed = False
        analysis.body(program.body)
    return analysis.result


def lanes_of(program: Program) -> int:
    """Return how many lanes matter: fewer than a warp's, if they are all the threads of a block."""
    narrow = program.block and WARP % program.threads == 0 and not program.find(*WARP_OPERATIONS)
    return program.threads if narrow else WARP


def _differs_by_block(op: Op) -> bool:
    return op.opcode == "position" or (op.opcode == "load" and op.memory.space != "global")


def _meet(a: Pattern, b: Pattern) -> Pattern:
    run = min(a.run, b.run) if a.stride == b.stride else 1
    a, b = a.in_runs(run), b.in_runs(run)
    return Pattern(run, a.stride, min(a.align, b.align), a.block and b.block)


def _after(pattern: Pattern, split: Split) -> Pattern:
    """Return the pattern of a value that threads brought along different paths."""
    if split == Split.LANES:
        return pattern.in_runs(1)._replace(block=False)
    return pattern._replace(block=False) if split == Split.WARPS else pattern


class _Analysis:
    def __init__(self, program: Program, whole_grid: bool) -> None:
        self.program, self.whole_grid = program, whole_grid
        self.lanes = lanes_of(program)
        self.one_warp = bool(program.block) and program.threads == WARP and not whole_grid
        self.result = Uniformity()
        self.changed = True
        # The open regions, each with how the threads that entered it are divided at this point.
        self.open: dict[Op, Split] = {}
        # How the threads may differ in leaving a loop, for its end or for that of an outer region.
        self.thinning: dict[Op, Split] = {}

    def body(self, ops: list[Op]) -> None:
        result = self.result
        for op in ops:
            result.reaching[op] = max(self.open.values(), default=Split.NONE)
            if op.bodies:
                self.region(op)
            elif OPERATIONS[op.opcode].form == "jump":
                self.jump(op)
            elif self.whole_grid and _differs_by_block(op):
                result.patterns[op.result] = VARYING
            elif op.opcode == "position":
                result.patterns[op.result] = self.position(*op.attr)
            elif op.results:
                pattern = _transfer(op, [*map(result.of, op.operands)])
                if self.one_warp and op.opcode in WARP_OPERATIONS and pattern.uniform:
                    pattern = IN_BLOCK
                whole = pattern.run >= self.lanes > 1
                result.patterns[op.result] = pattern._replace(run=WARP) if whole else pattern

    def position(self, kind: str, axis: int) -> Pattern:
        if kind == "block":
            return IN_BLOCK
        counts = kind == "thread" or axis == self.program.rank - 1
        return Pattern(WARP, 1, WARP) if counts else IN_WARP

    def region(self, op: Op) -> None:
        result = self.result
        for variable, start in zip(op.variables, op.operands, strict=False):
            self.merge(variable, result.of(start))
        result.leaving.setdefault(op, Split.NONE)
        if op.opcode == "if":
            self.open[op] = result.leaving[op] = result.of(op.operands[0]).split
        else:
            # Threads that left a loop in one round are missing from the start of the next.
            self.open[op] = self.thinning.get(op, Split.NONE)
        for body in op.bodies:
            self.body(body)
        del self.open[op]
        for value in op.results:
            result.patterns[value] = _after(result.patterns[value], result.leaving[op])

    def jump(self, op: Op) -> None:
        result, target, regions = self.result, op.attr, list(self.open)
        crossed = regions[regions.index(target) + 1 :] if target else regions
        split = result.leaving[op] = max((self.open[r] for r in crossed), default=Split.NONE)
        for receiver, value in zip(op.receivers(), op.operands, strict=True):
            self.merge(receiver, result.of(value))
        if op.opcode == "exit":
            self.open[target] = max(self.open[target], split)
            result.leaving[target] = max(result.leaving[target], split)
            for region in (target, *crossed):
                if region.opcode == "loop" and split > self.thinning.get(region, Split.NONE):
                    self.thinning[region], self.changed = split, True

    def merge(self, value: Value, pattern: Pattern) -> None:
        old = self.result.patterns.get(value)
        new = self.result.patterns[value] = _meet(old or pattern, pattern)
        self.changed |= old is not None and new != old


def _transfer(op: Op, operands: list[Pattern]) -> Pattern:
    match op.opcode:
        case "halted":
            # Only a fault sets it, and each back end sees to it that those who must, agree.
            return IN_BLOCK
        case "warp_reduce" | "warp_ballot":
            return IN_WARP
        case "warp_shuffle":
            return IN_WARP if operands[1].uniform else VARYING
        case "warp_scan" | "atomic":
            return VARYING
        case "load" if op.memory.space == "local":
            return VARYING
        case "load":
            return _pointwise(operands[:1])
    integers = all(value.dtype.kind in "iu" for value in (*op.operands[-2:], op.result))
    known = _linear(op, operands) if integers else None
    if known and abs(known.stride) <= _LONGEST_STRIDE:
        return known
    if len(operands) == 2 and op.operands[0].dtype == INT64:
        return _within_runs(op, *operands) or _pointwise(operands)
    return _pointwise(operands)


def _pointwise(operands: list[Pattern]) -> Pattern:
    run = min((1 if p.stride else p.run for p in operands), default=WARP)
    return Pattern(run, block=all(p.block for p in operands))


def _linear(op: Op, operands: list[Pattern]) -> Pattern | None:
    """Return the pattern of an integer operation that keeps strides, modulo its type's range."""
    run = min((p.run for p in operands), default=WARP)
    parts, block = [p.in_runs(run) for p in operands], all(p.block for p in operands)
    factor = op.operands[-1].constant if op.operands else None
    match op.opcode, parts:
        case "add" | "sub", [a, b]:
            stride = a.stride + b.stride if op.opcode == "add" else a.stride - b.stride
            return Pattern(run, stride, min(a.align, b.align), block)
        case "mul", [a, b] if factor is not None or a.stride == b.stride == 0:
            return Pattern(run, a.stride * (factor or 0), min(a.align * b.align, _ALIGNED), block)
        case "shl" | "lshift", [a, _] if factor is not None and 0 <= factor < 32:
            return Pattern(run, a.stride << factor, min(a.align << factor, _ALIGNED), block)
        case "min" | "max", [a, b] if a.stride == b.stride == 0:
            return _meet(a, b)
        case "select", [choice, a, b] if choice.stride == 0:
            return _meet(a, b)._replace(block=block)
        case "cast", [a] if (
            not a.stride or op.result.dtype.itemsize <= op.operands[0].dtype.itemsize
        ):
            # Widening is left out: the narrow value may have wrapped between two lanes.
            return a
    return None


def _within_runs(op: Op, a: Pattern, b: Pattern) -> Pattern | None:
    """Return the pattern where a count is divided or compared, as in ``t // 16`` and ``t < 64``."""
    if op.opcode in ("lt", "le") and {a.stride, b.stride} == {0, 1}:
        counter, bound, value = (a, b, op.operands[1]) if a.stride else (b, a, op.operands[0])
        align = bound.align
        if (op.opcode == "le") == bool(a.stride):
            # The answer changes after the bound, not at it.
            align = 1 if value.constant is None else math.gcd(value.constant + 1, _ALIGNED)
        return Pattern(min(counter.run, counter.align, bound.run, align))
    number = op.operands[1].constant
    if a.stride != 1 or number is None:
        return None
    run = min(a.run, a.align)
    if op.opcode in ("shr", "rshift") and number >= 0:
        return Pattern(min(run, 1 << min(number, 5)))
    if op.opcode == "and" and not number & 1:
        return Pattern(math.gcd(run, number), 0, math.gcd(number, _ALIGNED))
    floors = number > 0 and (op.opcode in ("floordiv", "mod") or op.attr is True)
    if op.opcode in ("floordiv", "quot") and floors:
        return Pattern(math.gcd(run, number))
    if op.opcode == "and" or (op.opcode in ("mod", "rem") and floors):
        run = math.gcd(run, number + 1 if op.opcode == "and" else number)
        return Pattern(run, 1, run) if run > 1 else VARYING
    return None

"""How a warp's values are held.

A value that is uniform or of constant stride in long enough runs of lanes is a list of scalars: its
first lane in each run, at full width. Any other is one vector, narrowed where it can be.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from lanework.compiler.codegen.llvm.text import Function, Ref, element_of, literal, sequence
from lanework.compiler.ir import DType, Memory, Value, walk
from lanework.compiler.passes import Lowered
from lanework.lang.types import WARP

# With shorter runs, a scalar for each costs more than one vector.
_SHORTEST_RUN = 8

FULL = literal(1, "i1", WARP)
EMPTY = literal(0, "i1", WARP)

Held: TypeAlias = Ref | list[Ref]


@dataclass(frozen=True)
class Slot:
    """Memory for one value: the address of each of its parts, for one warp or for all."""

    addresses: list[Ref]
    element: str
    lanes: int
    per_warp: bool


class Warp:
    """The state of the warp whose code is being written."""

    def __init__(self, lowered: Lowered, scalar_gathers: bool) -> None:
        self.lowered = lowered
        self.scalar_gathers = scalar_gathers
        self.code = Function()
        self.pattern = lowered.uniformity.of
        self.used = {value for op in walk(lowered.program.body) for value in op.operands}
        self.held: dict[Value, Held] = {}
        # Values that live across a barrier, or that a region with one in it receives.
        self.spilled: dict[Value, Slot] = {}
        self.arrays: dict[Memory, Ref] = {}
        self.mask = FULL
        # Which warp of its block this is, where all of them are in flight at once.
        self.number = literal(0)
        self.warps = 1
        self.fault_record = self.program_number = self.faulted = self.block_faulted = literal(0)

    def run_length(self, value: Value) -> int:
        """Return how many lanes one scalar stands for, or 0 if the value is a vector."""
        run = self.pattern(value).run
        return run if run >= _SHORTEST_RUN else 0

    def define(self, value: Value, held: Held) -> None:
        """Record the result of an operation."""
        if isinstance(held, Ref):
            held = self.resize(held, self.lowered.narrowing.stored(value))
        self.held[value] = held
        if value in self.spilled:
            self.write(self.spilled[value], held)

    def get(self, value: Value) -> Held:
        """Return a value as it is held."""
        if value.constant is not None:
            return [literal(value.constant, element_of(value.dtype))]
        return self.held[value] if value in self.held else self.read(self.spilled[value])

    def resize(self, ref: Ref, dtype: DType) -> Ref:
        """Move an integer between its narrow and its full width."""
        return self.code.cast("sext" if ref.element == "i32" else "trunc", ref, element_of(dtype))

    def scalar(self, value: Value, lane: int = 0) -> Ref:
        """Return one lane of a value."""
        held = self.get(value)
        if isinstance(held, Ref):
            return self.resize(self.code.extract(held, lane), value.dtype)
        run = WARP // len(held)
        first, distance = held[lane // run], self.pattern(value).stride * (lane % run)
        return self.code.op("add", first, distance) if distance else first

    def vector(self, value: Value, dtype: DType | None = None) -> Ref:
        """Return all lanes of a value, in its own type or a narrowed one."""
        dtype = dtype or value.dtype
        if value.constant is not None:
            return literal(value.constant, element_of(dtype), WARP)
        held = self.get(value)
        if isinstance(held, Ref):
            return self.resize(held, dtype)
        run, stride = WARP // len(held), self.pattern(value).stride
        firsts = self.code.pack([self.resize(first, dtype) for first in held])
        vector = self.code.shuffle(firsts, (lane // run for lane in range(WARP)))
        if not stride:
            return vector
        steps = sequence((stride * (lane % run) for lane in range(WARP)), vector.element)
        return self.code.op("add", vector, steps)

    def shaped_like(self, receiver: Value, value: Value) -> Held:
        """Return a value in the form in which another is held."""
        if run := self.run_length(receiver):
            return [self.scalar(value, lane) for lane in range(0, WARP, run)]
        return self.vector(value, self.lowered.narrowing.stored(receiver))

    def within(self, condition: Ref) -> Ref:
        """Return the running lanes in which a condition holds."""
        if FULL in (condition, self.mask):
            return self.mask if condition == FULL else condition
        return self.code.op("and", self.mask, condition)

    def slot(self, value: Value, per_warp: bool = False) -> Slot:
        """Reserve memory for a value."""
        run = self.run_length(value)
        element = element_of(value.dtype if run else self.lowered.narrowing.stored(value))
        lanes, count = 0 if run else WARP, self.warps if per_warp else 1
        parts = range(WARP // run if run else 1)
        addresses = [self.code.variable(element, lanes, count) for _ in parts]
        return Slot(addresses, element, lanes, per_warp)

    def _addresses(self, slot: Slot) -> list[Ref]:
        kind = Ref(slot.element, slot.lanes, "").type
        return [
            self.code.offset(a, kind, self.number) if slot.per_warp else a for a in slot.addresses
        ]

    def read(self, slot: Slot) -> Held:
        """Load a value from its slot."""
        parts = [self.code.load(a, slot.element, slot.lanes) for a in self._addresses(slot)]
        return parts[0] if slot.lanes else parts

    def write(self, slot: Slot, held: Held, blend: bool = False) -> None:
        """Store a value in its slot: in all lanes or, to `blend`, in the running ones."""
        parts = [held] if isinstance(held, Ref) else held
        for address, part in zip(self._addresses(slot), parts, strict=True):
            old = self.code.load(address, slot.element, slot.lanes) if blend else None
            self.code.store(address, self.code.select(self.mask, part, old) if old else part)

"""Values, and the operations that are one C expression."""

from __future__ import annotations

import math
from string import Template

import numpy as np

from lanework.compiler.analysis.magnitudes import is_moderate
from lanework.compiler.codegen.c.dialect import Dialect, Spelling
from lanework.compiler.ir import (
    BOOL,
    FLOAT32,
    INT32,
    INT64,
    OPERATIONS,
    UINT32,
    DType,
    Memory,
    Op,
    Value,
    constant,
    identity,
)
from lanework.compiler.ir.operations import WARP_OPERATIONS
from lanework.compiler.passes import Lowered
from lanework.lang.types import WARP

_WRAPPING = frozenset({"add", "sub", "mul", "shl"})


def unsigned(dtype: DType, least: int = 1) -> DType:
    """Return the unsigned type of the same size, or of at least so many bytes."""
    return np.dtype(f"u{max(dtype.itemsize, least)}")


class Expressions:
    """Names a program's values. `helpers` collects the definitions that its calls need."""

    def __init__(self, lowered: Lowered, dialect: Dialect) -> None:
        self.lowered = lowered
        self.program = lowered.program
        self.dialect = dialect
        self.stored = lowered.narrowing.stored
        self.names: dict[Value | Op | Memory, str] = {}
        self.helpers: dict[str, str] = {}
        self.anchors: dict[Op, tuple[Op, int]] = {}
        self.whole = len(self.program.find("return")) <= 1 and self.program.threads % WARP == 0

    def name(self, node: Value | Op | Memory) -> str:
        """Return the name of a variable, of the label after a region, or of an array."""
        prefix = "v" if isinstance(node, Value) else "end" if isinstance(node, Op) else "a"
        return self.names.setdefault(node, f"{prefix}{len(self.names)}")

    def type(self, dtype: DType) -> str:
        """Return the type of a variable."""
        return self.dialect.types[dtype.name]

    def element(self, dtype: DType) -> str:
        """Return the type of an array's element or a parameter."""
        return self.dialect.stored_bool if dtype == BOOL else self.type(dtype)

    def use(self, value: Value, dtype: DType | None = None) -> str:
        """Return a value in a type, by default its own."""
        dtype = dtype or value.dtype
        if value.constant is not None:
            return self.literal(constant(value.constant, dtype))
        name = self.name(value)
        return name if self.stored(value) == dtype else f"({self.type(dtype)}){name}"

    def place(self, access: Op) -> str:
        """Return the element that a load, a store or an atomic update is about."""
        if access in self.anchors:
            # As an instruction's constant, the distance takes no arithmetic and no register.
            first, distance = self.anchors[access]
            return f"(&{self.place(first)})[{distance}]"
        offset = self.use(access.operands[0], INT64 if access.memory.wide else INT32)
        return f"{self.name(access.memory)}[{offset}]"

    def is_fleeting(self, memory: Memory) -> bool:
        """Say whether an array should leave the cache first, and the dialect can ask for that."""
        return memory in self.lowered.fleeting and "fleeting_load" in self.dialect.operations

    def literal(self, value: Value) -> str:
        """Return a constant, exactly."""
        number, dtype = value.constant, value.dtype
        if dtype == BOOL:
            return "true" if number else "false"
        if dtype.kind == "f" and math.isfinite(number):
            return f"({number.hex()}{'f' * (dtype == FLOAT32)})"
        bits = int.from_bytes(dtype.type(number).tobytes(), "little")
        if dtype.kind == "f":
            return self.dialect.float_from_bits[dtype.name].format(bits=hex(bits))
        if dtype == INT32 and number >= 0:
            return str(number)
        return f"({self.type(dtype)}){number if abs(number) < 2**31 else hex(bits)}"

    def spell(self, key: str, *operands: str, dtype: DType = UINT32, **fields: str) -> str:
        """Return one of the dialect's operations. `fields` also tell its helpers apart."""
        spelling = self.dialect.operations[key]
        call, definition = Spelling(spelling) if isinstance(spelling, str) else spelling
        helper = "_".join(["lw", key, *fields.values(), dtype.name])
        fields |= {
            "helper": helper,
            "type": self.element(dtype),
            "bits": self.type(unsigned(dtype)),
            "width": str(8 * dtype.itemsize),
            "wrapping": self.type(dtype if dtype.kind == "f" else unsigned(dtype, 4)),
            "whole": "true" if self.whole else "false",
        }
        if definition:
            self.helpers[helper] = Template(definition).substitute(fields).strip()
        return call.format(*operands, **fields)

    def thread_number(self) -> str:
        """Return the number of the thread in its block."""
        return self.dialect.thread_index[0].format(type=self.type(UINT32))

    def expression(self, op: Op) -> str:
        """Return the value of an operation that has no effect."""
        narrowing, dialect = self.lowered.narrowing, self.dialect
        dtype = narrowing.operand(op, op.result)
        operands = [self.use(value, narrowing.operand(op, value)) for value in op.operands]
        match op.opcode:
            case "position":
                return self.thread_number() if op.attr[0] == "thread" else f"p{op.attr[1]}"
            case "halted":
                return self.halted(op.attr)
            case "cast":
                promoted = INT32 if _is_short(dtype) else dtype
                return self.cut(f"({self.type(promoted)}){operands[0]}", dtype)
            case "bitcast":
                return dialect.bitcast.format(operands[0], type=self.type(op.result.dtype))
            case "mul" if op in narrowing.wide_products and "wide_product" in dialect.operations:
                return self.spell("wide_product", *operands)
            case "div" if "reciprocal" in dialect.operations and _is_plain_reciprocal(op):
                return self.spell("reciprocal", operands[1])
            case opcode if opcode in WARP_OPERATIONS:
                return self.collective(op, dtype, operands)
        small = dtype.kind in "iu" and dtype.itemsize <= 4
        if small and "unseen_zero" in dialect.operations and _ends_a_clamp(op):
            # NVIDIA's assembler, up to 13.2 at least, fuses `max(min(a, n), 0) != n` wrongly for
            # Hopper. It does not know that this is a zero.
            zero = self.spell("unseen_zero", dtype=dtype)
            pairs = zip(op.operands, operands, strict=True)
            operands = [zero if value.constant == 0 else text for value, text in pairs]
        # C leaves signed overflow undefined, and promotes short integers to a signed one.
        wraps = op.opcode in _WRAPPING and (op not in narrowing.exact or op.opcode == "shl")
        if dtype.kind != "f" and (wraps or (op.opcode in ("quot", "rem") and op.attr)):
            operands = [f"({self.type(unsigned(dtype, 4))}){operand}" for operand in operands]
        suffix = dialect.float_suffix * (dtype == FLOAT32)
        text = OPERATIONS[op.opcode].c.format(*operands, f=suffix)
        return self.cut(text, dtype) if op.opcode in _WRAPPING else text

    def halted(self, group: str) -> str:
        """Return whether a group of threads should leave its loop."""
        if group == "thread":
            return "faulted"
        return self.spell(f"halted_{group.replace(' ', '_')}", "faulted")

    def collective(self, op: Op, dtype: DType, operands: list[str]) -> str:
        """Return a warp's collective. One that combines values is also given their identity."""
        if op.opcode == "warp_ballot" and (bits := _tested_bits(op.operands[0])):
            # NVIDIA's compiler would make three instructions of each test, where its assembler can
            # test eight bits in one.
            operands = [f"{self.dialect.before_halving.format(self.use(bits))} != 0"]
        if op.opcode in ("warp_shuffle", "warp_ballot"):
            return self.spell(op.opcode, *operands, dtype=dtype)
        nothing = self.literal(identity(op.attr, dtype))
        return self.spell(op.opcode, *operands, nothing, dtype=dtype, combine=op.attr)

    def cut(self, expression: str, dtype: DType) -> str:
        """Prepare a 32-bit expression for being kept in a type."""
        return self.dialect.before_halving.format(expression) if _is_short(dtype) else expression


def _tested_bits(condition: Value) -> Value | None:
    """Return ``x & mask``, if a condition says that this 32-bit integer is not 0."""
    test = condition.made_by("ne")
    bits = test.operands[0] if test and test.operands[1].constant == 0 else None
    return bits if bits and bits.dtype == INT32 and bits.made_by("and") else None


def _ends_a_clamp(op: Op) -> bool:
    """Say whether an operation may raise to 0 what another has lowered to some limit."""
    if op.opcode not in ("max", "select"):
        return False
    options = op.operands[-2:]
    inner = [cast.operands[0] if (cast := v.made_by("cast")) else v for v in options]
    return any(v.constant == 0 for v in options) and any(v.made_by("min", "select") for v in inner)


def _is_plain_reciprocal(op: Op) -> bool:
    return op.operands[0] is constant(1, FLOAT32) and is_moderate(op.operands[1])


def _is_short(dtype: DType) -> bool:
    return dtype.kind in "iu" and dtype.itemsize == 2

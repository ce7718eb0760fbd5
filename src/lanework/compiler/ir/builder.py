"""Appends operations to a body, folding those whose result is already known."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lanework.compiler.ir.nodes import BOOL, FALSE, TRUE, DType, Op, Value, constant, limits
from lanework.compiler.ir.operations import OPERATIONS, result_type
from lanework.lang.errors import Location

_COMMUTATIVE = frozenset({"add", "mul", "and", "or", "xor", "min", "max", "eq", "ne"})
_KEPT_BY_ZERO = frozenset({"add", "sub", "or", "xor", "lshift", "rshift", "shl", "shr"})


class Builder:
    """The place where the next operation goes."""

    def __init__(self, body: list[Op]) -> None:
        self.body = body
        self.location: Location | None = None
        self.count = 0

    @contextlib.contextmanager
    def inside(self, body: list[Op]) -> Iterator[None]:
        """Append to another body for a while."""
        outer, self.body = self.body, body
        try:
            yield
        finally:
            self.body = outer

    def emit(self, opcode: str, operands: Sequence[Value] = (), attr: Any = None) -> Op:
        """Append an operation as it is, so far without results."""
        op = Op(opcode, operands, attr, self.location)
        self.body.append(op)
        self.count += 1
        return op

    def value(
        self, opcode: str, operands: Sequence[Value], dtype: DType, attr: Any = None
    ) -> Value:
        """Append an operation with one result."""
        return self.emit(opcode, operands, attr).add_result(dtype)

    def __call__(self, opcode: str, *operands: Value | int, attr: Any = None) -> Value:
        """Compute an arithmetic operation, a comparison or a selection.

        A plain number takes the type of the other operands.
        """
        typed = operands[1:] if opcode == "select" else operands
        dtype = next(v.dtype for v in typed if isinstance(v, Value))
        values = [v if isinstance(v, Value) else constant(v, dtype) for v in operands]
        dtype = result_type(opcode, values)
        return fold(opcode, values, dtype) or self.value(opcode, values, dtype, attr)

    def negate(self, condition: Value) -> Value:
        """Compute ``not condition``."""
        return self("xor", condition, TRUE)

    def cast(self, value: Value, dtype: DType) -> Value:
        """Convert as a kernel's casts do: integers wrap, and floats saturate."""
        if dtype == BOOL and value.dtype != BOOL:
            return self("ne", value, 0)
        opcode = "saturate" if value.dtype.kind == "f" and dtype.kind != "f" else "cast"
        return fold(opcode, [value], dtype) or self.value(opcode, [value], dtype)


def fold(opcode: str, operands: list[Value], dtype: DType) -> Value | None:
    """Return an existing value that equals a pure operation's result, if there is one.

    The constant among the operands of a commutative operation is moved to the right.
    """
    if opcode == "select":
        condition, yes, no = operands
        if condition.constant is not None or yes is no:
            return yes if condition.constant else no
        return condition if yes is TRUE and no is FALSE else None
    if opcode == "cast" and operands[0].dtype == dtype:
        return operands[0]
    if opcode in _COMMUTATIVE and operands[0].constant is not None:
        operands.reverse()
    if not operands or operands[-1].constant is None:
        return None
    if all(v.constant is not None for v in operands):
        return _evaluate(opcode, dtype, *operands)
    if len(operands) == 2 and operands[0].dtype.kind != "f":
        return _with_constant(opcode, *operands)
    return None


@functools.lru_cache(maxsize=4096)
def _evaluate(opcode: str, dtype: DType, *operands: Value) -> Value | None:
    numbers = [v.dtype.type(v.constant) for v in operands]
    with np.errstate(all="ignore"):
        if opcode == "saturate":
            number, (least, greatest) = operands[0].constant, limits(dtype)
            return constant(0 if math.isnan(number) else min(max(number, least), greatest), dtype)
        if opcode == "cast":
            return constant(numbers[0].astype(dtype), dtype)
        if opcode == "bitcast" and not np.isnan(numbers[0].view(dtype)):
            return constant(numbers[0].view(dtype), dtype)
        meaning = OPERATIONS[opcode].fold
        return None if meaning is None else constant(meaning(*numbers), dtype)


def _with_constant(opcode: str, left: Value, right: Value) -> Value | None:
    number = right.constant
    if number == 0 and opcode in _KEPT_BY_ZERO:
        return left
    if number == 0 and opcode in ("mul", "and"):
        return right
    if number == 1 and opcode in ("mul", "floordiv"):
        return left
    if right is TRUE and opcode in ("and", "or"):
        return left if opcode == "and" else TRUE
    if right is TRUE and opcode == "xor" and (op := left.made_by("xor")) and op.operands[1] is TRUE:
        return op.operands[0]
    return None

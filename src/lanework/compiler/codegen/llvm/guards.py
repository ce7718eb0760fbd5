"""A second, mask-free copy of the accesses that one condition guards.

Most such conditions fail only at an edge of the data, and without mask registers a masked access
costs several plain ones::

    a = x[i] if inside else 0            if all(inside): a = x[i]; y[i] = a
    if inside: y[i] = a                  else: (as on the left)
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from lanework.compiler.codegen.llvm.strips import is_closed
from lanework.compiler.codegen.llvm.warp import Warp
from lanework.compiler.ir import Op, Value, walk

# The most operations that are written twice for one condition.
_LONGEST = 64


@dataclass(frozen=True)
class Guarded:
    """Operations from an `if` on a condition to the last nearby use of that condition."""

    ops: list[Op]
    condition: Value


def find_guarded(warp: Warp, ops: list[Op]) -> Iterator[Op | Guarded]:
    """Yield some operations, with those that deserve a second copy put together."""
    start = 0
    while start < len(ops):
        count = _count_guarded(warp, ops[start : start + _LONGEST])
        yield Guarded(ops[start : start + count], ops[start].operands[0]) if count else ops[start]
        start += count or 1


def _count_guarded(warp: Warp, ops: list[Op]) -> int:
    head = ops[0]
    if head.opcode != "if" or warp.run_length(head.operands[0]):
        return 0
    accesses = (op for op in walk([head]) if op.opcode in ("load", "store"))
    if not any(warp.pattern(op.operands[0]).stride == 1 for op in accesses):
        return 0
    count = size = 0
    for number, op in enumerate(ops, 1):
        inside = list(walk([op]))
        size += len(inside)
        if size > _LONGEST or not is_closed(op) or any(each.opcode == "loop" for each in inside):
            break
        if head.operands[0] in op.operands:
            count = number
    return count


def emit_guarded(warp: Warp, guarded: Guarded, write: Callable[[Op], None]) -> None:
    """Write both copies, and the choice between them."""
    code, entered, condition = warp.code, warp.mask, warp.vector(guarded.condition)
    outputs = {value: warp.slot(value) for value in warp.outputs(guarded.ops)}
    plain, masked, end = code.fresh("plain"), code.fresh("masked"), code.fresh("end")
    code.branch(code.all(warp.within(condition)), plain, masked)
    before = warp.held
    for label, mask, known in ((plain, warp.full, warp.full), (masked, entered, condition)):
        code.begin(label)
        warp.mask, warp.held = mask, {**before, guarded.condition: known}
        for op in guarded.ops:
            write(op)
        for value, slot in outputs.items():
            warp.write(slot, warp.get(value))
        code.goto(end)
    code.begin(end)
    warp.held = before | {value: warp.read(slot) for value, slot in outputs.items()}

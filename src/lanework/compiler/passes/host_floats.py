"""Pass a Python float as a float32 where the kernel uses it as nothing else.

::

    a: float64 = parameter          a: float32 = parameter
    b: float32 = cast a
"""

from __future__ import annotations

from lanework.compiler.ir import FLOAT32, FLOAT64, Op, Program, Value, walk
from lanework.compiler.passes.rewrite import rewrite


def convert_floats_on_host(program: Program) -> None:
    """Run the pass."""
    doubles = {op.result for op in program.find("parameter") if op.result.dtype == FLOAT64}
    for op in walk(program.body):
        if op.opcode != "cast" or op.result.dtype != FLOAT32:
            doubles.difference_update(op.operands)
    for value in doubles:
        value.dtype = FLOAT32

    def replace(op: Op, _: object) -> Value | None:
        narrows = op.opcode == "cast" and op.result.dtype == FLOAT32
        return op.operands[0] if narrows and op.operands[0] in doubles else None

    rewrite(program, replace)

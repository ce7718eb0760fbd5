"""Remove the exit that a loop takes after a fault, where the loop ends soon enough without it.

A ``while`` loop keeps it if any check is left, since the 0 of a bad load may keep it going forever.
A counted loop keeps it only if it is long and holds a check itself.
"""

from __future__ import annotations

from lanework.compiler.analysis.ranges import Ranges
from lanework.compiler.ir import FALSE, Op, Program, walk
from lanework.compiler.passes.rewrite import rewrite

_SHORT_LOOP = 4096


def remove_fault_exits(program: Program, ranges: Ranges) -> None:
    """Run the pass."""
    may_fault = bool(program.find("check"))

    def needs_exit(loop: Op) -> bool:
        if loop.attr != "counted" or not may_fault:
            return may_fault
        tests = (op for op in loop.bodies[0] if op.opcode == "lt")
        test = next((op for op in tests if set(op.operands) & set(loop.variables[:1])), None)
        short = test and ranges.used[test][1][1] - ranges.used[test][0][0] <= _SHORT_LOOP
        return not short and any(op.opcode == "check" for op in walk(loop.bodies[0]))

    kept = {op for loop in program.find("loop") if needs_exit(loop) for op in loop.bodies[0]}
    rewrite(program, lambda op, _: FALSE if op.opcode == "halted" and op not in kept else None)

"""Remove each check that cannot fail, or that the host can make once for the whole launch.

::

    i = lw.index()                        i = lw.index()
    ok = check 0 <= i < x.shape[0]        y = load x[i]
    y = load x[i] if ok                   assumed: x.shape[0] - grid[0] >= 0

Where an assumption fails, the runtime compiles a variant that keeps that check, so the error is
still raised only if a thread really gets there.
"""

from __future__ import annotations

from collections.abc import Callable

from lanework.compiler.analysis.bounds import Bounds, add, number, spell
from lanework.compiler.analysis.ranges import Ranges
from lanework.compiler.ir import TRUE, Op, Program, Value
from lanework.compiler.passes.rewrite import rewrite


def prove_checks(program: Program, ranges: Ranges, assume: Callable[[str], bool]) -> None:
    """Run the pass."""

    def condition(op: Op, lesser: int, greater: int, gap: int) -> str | None:
        """Return when ``lesser + gap <= greater``: "" if always, and None if that is unknown."""
        if ranges.used[op][lesser][1] + gap <= ranges.used[op][greater][0]:
            return ""
        low, high, relations = op.operands[lesser], op.operands[greater], ranges.relations[op]
        if any(r.lesser is low and r.greater is high and r.gap >= gap for r in relations):
            return ""
        bounds = Bounds(ranges, relations)
        margins = [
            add(add(ceiling, floor, -1), number(gap), -1)
            for floor in bounds.find(low, upper=True)
            for ceiling in bounds.find(high, upper=False)
        ]
        if any(set(margin) <= {()} and margin.get((), 0) >= 0 for margin in margins):
            return ""
        options = {f"{spell(margin)} >= 0" for margin in margins if set(margin) - {()}}
        return " or ".join(sorted(options)) or None

    def is_proved(op: Op) -> bool:
        sides = condition(op, 1, 0, 0), condition(op, 0, 2, 1)
        open_sides = [f"({side})" for side in sides if side]
        return None not in sides and (not open_sides or assume(" and ".join(open_sides)))

    proved = {op for op in program.find("check") if is_proved(op)}

    def replace(op: Op, _: object) -> Value | None:
        return TRUE if op in proved else None

    rewrite(program, replace)

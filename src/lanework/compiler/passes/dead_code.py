"""Remove what no store, check or barrier depends on, with unused results and loop variables."""

from __future__ import annotations

from collections import defaultdict
from itertools import compress

from lanework.compiler.ir import OPERATIONS, Op, Program, Value, walk


def remove_dead_code(program: Program) -> None:
    """Run the pass."""
    live = _find_live(program)
    for op in walk(program.body):
        if op.opcode in ("exit", "repeat"):
            op.operands = list(compress(op.operands, (v in live for v in op.receivers())))
    _sweep(program.body, live)


def _find_live(program: Program) -> set[Value | Op]:
    needs: defaultdict[Value | Op, list[Value | Op]] = defaultdict(list)
    pending: list[Value | Op] = []

    def survey(body: list[Op], parent: Op | None) -> None:
        for op in body:
            form = OPERATIONS[op.opcode].form
            if parent:
                needs[op].append(parent)
            for result in (*op.results, *op.variables):
                needs[result].append(op)
            if form == "jump":
                for receiver, value in zip(op.receivers(), op.operands, strict=True):
                    needs[receiver].append(value)
                # A jump matters if the region that it leaves does.
                (needs[op.attr] if op.attr else pending).append(op)
            elif op.opcode == "loop":
                for variable, start in zip(op.variables, op.operands, strict=True):
                    needs[variable].append(start)
            else:
                needs[op] += op.operands
            if form == "effect":
                pending.append(op)
            for inner in op.bodies:
                survey(inner, op)

    survey(program.body, None)
    live: set[Value | Op] = set()
    while pending:
        if (node := pending.pop()) not in live:
            live.add(node)
            pending += needs[node]
    return live


def _sweep(body: list[Op], live: set[Value | Op]) -> None:
    body[:] = [op for op in body if op in live or op is body[-1]]
    for op in body:
        if op.bodies:
            op.results = [value for value in op.results if value in live]
        if op.opcode == "loop":
            op.operands = list(compress(op.operands, (v in live for v in op.variables)))
            op.variables = [value for value in op.variables if value in live]
        for inner in op.bodies:
            _sweep(inner, live)

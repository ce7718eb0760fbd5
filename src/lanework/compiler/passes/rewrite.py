"""The walk that passes share: replace single operations, and their results wherever used."""

from __future__ import annotations

from collections.abc import Callable

from lanework.compiler.ir import Builder, Op, Program, Value


def rewrite(program: Program, replace: Callable[[Op, Builder], Value | None]) -> None:
    """Offer each operation to `replace`, which builds its result anew or returns None."""
    replaced: dict[Value, Value] = {}

    def visit(body: list[Op]) -> None:
        old, body[:] = list(body), []
        build = Builder(body)
        for op in old:
            op.operands = [replaced.get(value, value) for value in op.operands]
            build.location = op.location
            if (result := replace(op, build)) is not None:
                replaced[op.result] = result
                continue
            body.append(op)
            for inner in op.bodies:
                visit(inner)

    visit(program.body)

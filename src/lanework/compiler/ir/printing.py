"""The IR as text."""

from __future__ import annotations

from collections.abc import Iterator

from lanework.compiler.ir.nodes import Check, Memory, Op, Parameter, Program, Value


def format_program(program: Program) -> str:
    """Return a program's operations, one a line, each with its source line's number."""
    numbers: dict[Value | Op, int] = {}

    def number(node: Value | Op) -> int:
        return numbers.setdefault(node, len(numbers))

    def use(value: Value) -> str:
        return f"%{number(value)}" if value.constant is None else repr(value.constant)

    def define(value: Value) -> str:
        return f"{use(value)}: {value.dtype}"

    def describe(attr: object) -> str:
        match attr:
            case Op():
                return f"@{number(attr)}"
            case Memory() | Parameter():
                return attr.name
            case Check():
                return attr.kind
            case tuple():
                return " ".join(map(describe, attr))
        return "" if attr is None else str(attr)

    def lines(body: list[Op], indent: str) -> Iterator[str]:
        for op in body:
            operands = [use(value) for value in op.operands]
            if op.variables:
                pairs = zip(op.variables, operands, strict=True)
                operands = [f"{define(variable)} = {start}" for variable, start in pairs]
            results = ", ".join(map(define, op.results))
            words = [results and f"{results} =", op.opcode, describe(op if op.bodies else op.attr)]
            text = indent + " ".join(filter(None, [*words, ", ".join(operands)]))
            yield f"{text:72} # {op.location.line}" if op.location else text
            for arm, inner in enumerate(op.bodies):
                if arm:
                    yield f"{indent}else"
                yield from lines(inner, indent + "  ")

    launch = f"blocks of {program.block}" if program.block else f"over {program.rank} axes"
    return "\n".join([f"kernel {program.name}, {launch}", *lines(program.body, "  ")])

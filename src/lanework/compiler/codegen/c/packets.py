"""One access in place of several to neighbouring elements. They travel as whole words."""

from __future__ import annotations

from collections.abc import Iterator

from lanework.compiler.analysis.packets import Packet
from lanework.compiler.codegen.c.expressions import Expressions, unsigned
from lanework.compiler.ir import BOOL, Op


def packet_lines(code: Expressions, op: Op, packet: Packet) -> Iterator[str]:
    """Yield the statements that stand in place of one of a packet's accesses, but a load's own."""
    accesses, memory = list(packet.places), op.memory
    if op is not accesses[0 if op.opcode == "load" else -1]:
        return
    size, word, name = memory.dtype.itemsize, unsigned(memory.dtype, 4), _name(code, accesses[0])
    words = packet.length * size // word.itemsize
    kind = code.spell("packet", dtype=word, count=str(words), size=str(packet.length * size))
    pointer = code.dialect.packet_pointers[memory.space].format(type=kind)
    place = f"*({pointer})(&{code.place(op)} - {packet.places[op]})"
    guard = "" if op.operands[1].constant else f"if ({code.use(op.operands[1])}) "
    fleeting = code.is_fleeting(memory)
    if op.opcode == "load":
        found = code.spell("fleeting_load", place) if fleeting else place
        yield f"{kind} {name} = {{{{0}}}}; {guard}{name} = {found};"
        return
    parts: list[list[str]] = [[] for _ in range(words)]
    for store, number in packet.places.items():
        bits = f"({code.element(memory.dtype)}){code.use(store.operands[2])}"
        bits = code.dialect.bitcast.format(bits, type=code.type(unsigned(memory.dtype)))
        index, byte = divmod(number * size, word.itemsize)
        parts[index].append(f"({code.type(word)}){bits} << {8 * byte}")
    yield f"const {kind} {name} = {{{{{', '.join(map(' | '.join, parts))}}}}};"
    fleeting = fleeting and packet.length * size == 16
    written = code.spell("fleeting_store", place, name) if fleeting else f"{place} = {name}"
    yield f"{guard}{written};"


def unpacked(code: Expressions, load: Op, packet: Packet) -> str:
    """Return a load's part of its packet."""
    dtype = load.memory.dtype
    index, byte = divmod(packet.places[load] * dtype.itemsize, unsigned(dtype, 4).itemsize)
    word = f"{_name(code, next(iter(packet.places)))}.words[{index}]"
    bits = f"({code.type(unsigned(dtype))})({word} >> {8 * byte})"
    return (
        f"{bits} != 0"
        if dtype == BOOL
        else code.dialect.bitcast.format(bits, type=code.type(dtype))
    )


def _name(code: Expressions, first: Op) -> str:
    return f"packet_{code.name(first)}"

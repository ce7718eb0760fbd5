"""What the code for an addressed device and its runtime agree on.

A launch passes one packed struct, with C's alignment::

    fault record's address, program's number, grid extents..., array addresses..., parameters...

A fault record is `FAULT_WORDS` int64 values, all zero until the first fault::

    program's number, check's index, the value, the array's shape...

One more word follows it, with the address of the device's `Alarm` if it has one.
"""

from __future__ import annotations

import struct
from typing import NamedTuple

from lanework.compiler.analysis.coverage import find_filled
from lanework.compiler.ir import Check, DType, Memory, walk
from lanework.compiler.messages import MESSAGE_WORDS, Template
from lanework.compiler.passes import Lowered
from lanework.compiler.signature import ArgumentType
from lanework.lang.errors import Location

SHAPE_WORDS = MESSAGE_WORDS
FAULT_WORDS = 3 + SHAPE_WORDS


def shared_layout(lowered: Lowered) -> tuple[dict[Memory, int], int]:
    """Return the byte offset of each shared array, and their total size."""
    offsets, size = {}, 0
    for memory in lowered.program.memories():
        if memory.space == "shared":
            offsets[memory] = size
            size += -(-memory.nbytes // 16) * 16
    return offsets, size


def parameter_types(lowered: Lowered) -> list[DType]:
    """Return the types in which the parameters are passed."""
    return [lowered.narrowing.stored(value) for value in lowered.parameters]


def argument_format(lowered: Lowered) -> str:
    """Return the struct's format, one character a field."""
    words = 2 + lowered.program.rank + len(lowered.arrays)
    return "q" * words + "".join(dtype.char for dtype in parameter_types(lowered))


class Site(NamedTuple):
    """A check, where it stands, and how many words of shape it reports."""

    check: Check
    location: Location | None
    rank: int


class Interface(NamedTuple):
    """All that a runtime needs to know of a program, besides its source.

    `threads` is 0 in a launch by ``over``. `arrays` and `parameters` are in the order of `layout`,
    the struct's format. `operations` counts those of one thread, and is None if it has a loop.
    `filled` are the arrays of which each thread writes its own element, and none reads any. The
    last three are as in `Program`.
    """

    name: str
    rank: int
    threads: int
    layout: str
    arrays: list[Memory]
    written: list[Memory]
    filled: list[Memory]
    parameters: list[str]
    checks: list[Site]
    shared_bytes: int
    local_bytes: int
    operations: int | None
    printed: tuple[Template, ...] = ()
    launches: int | None = 1
    result: ArgumentType | None = None

    @property
    def scratch(self) -> list[Memory]:
        """The last of `arrays`, which the runtime provides."""
        return [memory for memory in self.arrays if memory.scratch]


def interface_of(lowered: Lowered) -> Interface:
    """Describe a program."""
    program = lowered.program
    return Interface(
        name=program.name,
        rank=program.rank,
        threads=program.threads if program.block else 0,
        layout=argument_format(lowered),
        arrays=lowered.arrays,
        written=lowered.written,
        printed=program.printed,
        launches=program.launches,
        result=program.result,
        filled=find_filled(program),
        parameters=[value.op.attr.name for value in lowered.parameters if value.op],
        checks=[Site(op.attr, op.location, len(op.operands) - 3) for op in lowered.checks],
        shared_bytes=shared_layout(lowered)[1],
        local_bytes=sum(memory.nbytes for memory in program.memories() if memory.space == "local"),
        operations=None if program.find("loop") else sum(1 for _ in walk(program.body)),
    )


def field_offsets(layout: str) -> list[int]:
    """Return where each field of a struct begins."""
    return [struct.calcsize(f"{layout[:n]}0{code}") for n, code in enumerate(layout)]

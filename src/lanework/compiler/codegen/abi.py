"""What the code for an addressed device and its runtime agree on.

A launch passes one packed struct, with C's alignment::

    fault record's address, program's number, grid extents..., array addresses..., parameters...

A fault record is `FAULT_WORDS` int64 values, all zero until the first fault::

    program's number, check's index, the value, the array's shape...
"""

from __future__ import annotations

import struct

from lanework.compiler.ir import DType, Memory
from lanework.compiler.passes import Lowered

FAULT_WORDS = 16
SHAPE_WORDS = FAULT_WORDS - 3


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


def field_offsets(layout: str) -> list[int]:
    """Return where each field of a struct begins."""
    return [struct.calcsize(f"{layout[:n]}0{code}") for n, code in enumerate(layout)]

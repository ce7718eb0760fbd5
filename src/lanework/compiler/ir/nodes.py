"""The IR's data structures.

A program is the code of one thread. Control flow is three kinds of region and three jumps::

    r = if c { ... exit r(a) } else { ... exit r(b) }
    r = scope { ... if c { exit r(a) } ... exit r(b) }
    r = loop p = start { ... if c { exit r(p) } ... repeat(p + 1) }
    return

Every body ends in a jump. `exit` leaves an enclosing region and gives it its results; `repeat`
stands only at the end of a loop's own body. A value is used only inside the body that defines it.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from lanework.compiler.messages import Template
from lanework.compiler.signature import ArgumentType
from lanework.lang.errors import Location

type DType = np.dtype[Any]

SCALAR_TYPES: tuple[DType, ...] = tuple(
    map(np.dtype, ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"])
)
BOOL, _, _, INT32, INT64, _, UINT16, UINT32, UINT64, FLOAT32, FLOAT64 = SCALAR_TYPES
FLOAT16, COMPLEX64, COMPLEX128 = map(np.dtype, ["f2", "c8", "c16"])
ELEMENT_TYPES: tuple[DType, ...] = (*SCALAR_TYPES, FLOAT16, COMPLEX64, COMPLEX128)
"""What an array may hold. No back end sees the last three."""


def part_type(dtype: DType) -> DType:
    """Return the type of a complex number's parts, and any other type itself."""
    return {COMPLEX64: FLOAT32, COMPLEX128: FLOAT64}.get(dtype, dtype)


@functools.cache
def limits(dtype: DType) -> tuple[int, int]:
    """Return the least and the greatest value of an integer or boolean type."""
    return (0, 1) if dtype == BOOL else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


class Value:
    """One scalar in each thread: a constant, or a result or loop variable of `op`."""

    __slots__ = ("constant", "dtype", "op")

    def __init__(self, dtype: DType, op: Op | None = None, constant: Any = None) -> None:
        self.dtype = dtype
        self.op = op
        self.constant = constant

    def made_by(self, *opcodes: str) -> Op | None:
        """Return the defining operation if it is one of these."""
        return self.op if self.op is not None and self.op.opcode in opcodes else None


@functools.cache
def _interned(dtype: DType, data: bytes) -> Value:
    return Value(dtype, constant=np.frombuffer(data, dtype)[0].item())


def constant(number: Any, dtype: DType = INT64) -> Value:
    """Return the constant with these bits, always the same object. Integers wrap."""
    if dtype.kind in "iu":
        size = dtype.itemsize
        return _interned(dtype, (int(number) % (1 << 8 * size)).to_bytes(size, "little"))
    with np.errstate(over="ignore"):
        return _interned(dtype, dtype.type(number).tobytes())


TRUE, FALSE = constant(True, BOOL), constant(False, BOOL)


class Op:
    """One operation. `operations.OPERATIONS` says what each opcode's fields hold."""

    __slots__ = ("attr", "bodies", "location", "opcode", "operands", "results", "variables")

    def __init__(
        self,
        opcode: str,
        operands: Sequence[Value] = (),
        attr: Any = None,
        location: Location | None = None,
    ) -> None:
        self.opcode = opcode
        self.operands = list(operands)
        self.attr = attr
        self.location = location
        self.results: list[Value] = []
        self.variables: list[Value] = []
        self.bodies: list[list[Op]] = []

    @property
    def result(self) -> Value:
        """The only result."""
        return self.results[0]

    def add_result(self, dtype: DType) -> Value:
        """Give the operation one more result."""
        self.results.append(Value(dtype, self))
        return self.results[-1]

    def add_variable(self, start: Value) -> Value:
        """Give a loop one more variable."""
        self.operands.append(start)
        self.variables.append(Value(start.dtype, self))
        return self.variables[-1]

    @property
    def memory(self) -> Memory:
        """The array of a load, a store or an atomic update."""
        memory: Memory = self.attr[0] if self.opcode == "atomic" else self.attr
        return memory

    def receivers(self) -> list[Value]:
        """Return the values that a jump's operands become."""
        if self.opcode == "return":
            return []
        target: Op = self.attr
        return target.variables if self.opcode == "repeat" else target.results


def walk(body: Sequence[Op]) -> Iterator[Op]:
    """Yield a body's operations in order, each region before what it holds."""
    # Nested generators would hand each operation up through every region round it.
    stack = [iter(body)]
    while stack:
        for op in stack[-1]:
            yield op
            if op.bodies:
                stack.append(itertools.chain.from_iterable(op.bodies))
                break
        else:
            stack.pop()


@dataclass(frozen=True, slots=True)
class Parameter:
    """A number that the host passes at each launch.

    `path` leads through the arguments and their tuples. `bounds` holds for every launch. The
    "value" of a complex number is its real part. "launch" counts the launches into which grid
    barriers split a kernel.
    """

    part: Literal["value", "imag", "address", "shape", "stride", "grid", "launch"]
    path: tuple[int, ...] = ()
    axis: int = 0
    bounds: tuple[int, int] | None = None

    @property
    def name(self) -> str:
        """An identifier that no other parameter has."""
        return f"{self.part}{self.axis}" + "".join(f"_{step}" for step in self.path)


LOG_PATH, RESULT_PATH, PHASE_PATH = (-1,), (-2,), (-3,)
"""The scratch arrays that the runtime reads. Those that it only provides come before them."""


@dataclass(frozen=True, slots=True, eq=False)
class Memory:
    """An array, addressed by element offset. A global one is the argument at `path`.

    A shared or local one has `size` elements, which start as `fill` or undefined. A global one
    with a `scratch` is no argument: the runtime provides it, with `size` elements for each thread,
    for each block, or for the whole launch, and its path counts back from the arguments' end.

    `shape` is the one that the user declared, or a 0 for each axis of an argument. Each of the
    user's elements takes so many `parts`.
    """

    space: Literal["global", "shared", "local"]
    dtype: DType
    name: str
    path: tuple[int, ...] = ()
    wide: bool = False
    size: int = 0
    fill: Value | None = None
    scratch: Literal["thread", "block", "launch"] | None = None
    shape: tuple[int, ...] = ()
    parts: int = 1

    @property
    def address(self) -> Parameter:
        """The parameter that points to a global array."""
        return Parameter("address", self.path)

    @property
    def nbytes(self) -> int:
        """The room that a shared or local array takes."""
        return self.size * self.dtype.itemsize


@dataclass(frozen=True, slots=True)
class Check:
    """What a failed check reports.

    `subject` names the array, the type that overflowed, or the exception that the kernel raises
    with this `message`.
    """

    kind: Literal[
        "index",
        "overflow",
        "zero division",
        "zero step",
        "empty",
        "slice step",
        "negative power",
        "length",
        "lengths",
        "raise",
    ]
    subject: str = ""
    axis: int = 0
    message: Template = ()


@dataclass(slots=True, eq=False)
class Program:
    """A kernel for one signature. `block` is None in a launch by ``over``.

    `printed` lists what it may print. It takes so many `launches`, or with None as many as it asks
    for. Serial code has the rank 0, and may have a `result`.
    """

    name: str
    rank: int
    block: tuple[int, ...] | None
    wide: bool
    body: list[Op] = field(default_factory=list)
    printed: tuple[Template, ...] = ()
    launches: int | None = 1
    result: ArgumentType | None = None

    @property
    def threads(self) -> int:
        """The number of threads in a block."""
        return math.prod(self.block or ())

    def find(self, *opcodes: str) -> list[Op]:
        """List the operations with these opcodes."""
        return [op for op in walk(self.body) if op.opcode in opcodes]

    def memories(self, *opcodes: str) -> list[Memory]:
        """List the arrays that the program touches, or touches by these opcodes."""
        accesses = self.find(*(opcodes or ("load", "store", "atomic", "prefetch")))
        return list(dict.fromkeys(op.memory for op in accesses))

"""One compiled form of a kernel, and how it is made."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from lanework.compiler.codegen.abi import shared_layout
from lanework.compiler.frontend import translate
from lanework.compiler.passes import Lowered, lower
from lanework.compiler.signature import Signature
from lanework.lang.errors import CompileError
from lanework.lang.function import Func
from lanework.runtime import faults
from lanework.runtime.arguments import Path, follow, parameter_values
from lanework.runtime.binder import Binder, BinderWriter
from lanework.runtime.device import Device, Executable


@dataclass(frozen=True, slots=True, eq=False)
class Variant:
    """`checked` says that checks are left in the code.

    `arrays` leads to the arguments whose addresses are the fields from `first_address` on, and
    `written` to those that it writes.
    """

    device: Device
    bind: Binder
    executable: Executable
    checked: bool
    arrays: tuple[Path, ...]
    first_address: int
    written: tuple[Path, ...]


def compile_variant(
    kernel: Func[..., Any],
    signature: Signature,
    device: Device,
    grid: tuple[int, ...],
    arguments: tuple[Any, ...],
    buffers: tuple[Any, ...],
) -> Variant:
    """Compile a kernel for a launch. `buffers` is `arguments` with each array borrowed."""
    program, captures = translate(kernel, signature)
    values, verdicts = parameter_values(buffers, grid), {}

    def assume(condition: str) -> bool:
        verdicts[condition] = bool(eval(condition, {}, values))
        return verdicts[condition]

    lowered = lower(program, assume)
    _require_room(lowered, device)
    arrays = {memory: follow(buffers, memory.path) for memory in lowered.arrays}
    written = lowered.written
    for memory in written:
        if not arrays[memory].writable:
            raise ValueError(f"{program.name}() writes to '{memory.name}', which is read-only")

    writer = BinderWriter(signature, lowered, device, arguments)
    writer.require_captures(captures)
    for condition, verdict in verdicts.items():
        writer.require(condition, verdict)
    aliased = True
    if device.exploits_disjoint_arrays:
        pairs = ((a, b) for a in written for b in arrays if a is not b)
        aliased = any(arrays[a].overlaps(arrays[b]) for a, b in pairs)
        writer.require_aliasing(aliased)
    bind = writer.finish(faults.register(lowered.checks))
    return Variant(
        device,
        bind,
        device.compile(lowered, aliased),
        checked=bool(lowered.checks),
        arrays=tuple(memory.path for memory in arrays),
        first_address=1 + signature.rank,
        written=tuple(memory.path for memory in written),
    )


def _require_room(lowered: Lowered, device: Device) -> None:
    local = sum(memory.nbytes for memory in lowered.program.memories() if memory.space == "local")
    for space, owner, needed, limit in (
        ("shared", "block", shared_layout(lowered)[1], device.limits.shared_bytes),
        ("local", "thread", local, device.limits.local_bytes),
    ):
        if needed > limit:
            raise CompileError(
                f"{lowered.program.name}() needs {needed:,} bytes of {space} memory, and a {owner} "
                f"on {device.name} has {limit:,}"
            )

"""One compiled form of a kernel, and how it is made."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from lanework.compiler.codegen.abi import Interface, interface_of
from lanework.compiler.frontend import Capture, definition, translate
from lanework.compiler.ir import FLOAT64, Memory, walk
from lanework.compiler.passes import Lowered, lower
from lanework.compiler.signature import Signature
from lanework.lang.errors import CompileError
from lanework.lang.function import Func
from lanework.runtime import faults
from lanework.runtime.arguments import Path, follow, leaves, parameter_values
from lanework.runtime.binder import Binder, BinderWriter
from lanework.runtime.device import Device, Executable
from lanework.runtime.lease import Lease
from lanework.runtime.listing import Listing, remembered


@dataclass(frozen=True, slots=True, eq=False)
class Variant:
    """`checked` says that it needs a fault record, and `simple` that it needs only its fields.

    `arrays` leads to the arguments whose addresses are the fields from `first_address` on, and
    `written` to those that it writes. `leases` leads to each `Lease` among the arguments.
    """

    label: str
    device: Device
    interface: Interface
    bind: Binder
    executable: Executable
    checked: bool
    needs_scratch: bool
    simple: bool
    arrays: tuple[Path, ...]
    first_address: int
    written: tuple[Path, ...]
    leases: tuple[Path, ...]
    captures: list[Capture]
    listing: Listing
    lowered: Callable[[], Lowered]


def label_of(kernel: Func[..., Any]) -> str:
    """Name a kernel in a profile. The library's are told apart by their modules."""
    module, name = kernel.function.__module__ or "", kernel.function.__name__
    return f"{module.rpartition('.')[2]}.{name}" if module.startswith("lanework.") else name


def compile_variant(
    kernel: Func[..., Any],
    signature: Signature,
    device: Device,
    grid: tuple[int, ...],
    arguments: tuple[Any, ...],
    buffers: tuple[Any, ...],
    modes: Sequence[Callable[[], object]] = (),
) -> Variant:
    """Compile a kernel for a launch. `buffers` is `arguments` with each array borrowed.

    The variant holds while each of `modes` returns what it does now.
    """
    values = parameter_values(buffers, grid)
    captures: list[Capture] = []
    made: list[Lowered] = []

    def holds(condition: str) -> bool:
        return bool(eval(condition, {}, values))

    def aliased(interface: Interface) -> bool:
        if not device.exploits_disjoint_arrays:
            return True
        arrays = {memory: follow(buffers, memory.path) for memory in _given(interface.arrays)}
        pairs = ((a, b) for a in _given(interface.written) for b in arrays if a is not b)
        return any(arrays[a].overlaps(arrays[b]) for a, b in pairs)

    def fits(listing: Listing) -> bool:
        same = all(holds(condition) == verdict for condition, verdict in listing.verdicts.items())
        return same and listing.aliased == aliased(listing.interface)

    def write() -> Listing:
        program, captures[:] = translate(kernel, signature)
        verdicts: dict[str, bool] = {}
        lowered = lower(
            program,
            lambda condition: verdicts.setdefault(condition, holds(condition)),
            device.masks_lanes,
            device.packs_accesses,
        )
        made.append(lowered)
        interface = interface_of(lowered)
        _require_room(kernel, lowered, interface, device)
        if not device.limits.float64:
            _refuse_doubles(kernel, lowered, device)
        overlap = aliased(interface)
        return Listing(interface, verdicts, overlap, device.generate(lowered, overlap))

    def program() -> Lowered:
        if not made:
            made.append(
                lower(
                    translate(kernel, signature)[0],
                    listing.verdicts.__getitem__,
                    device.masks_lanes,
                    device.packs_accesses,
                )
            )
        return made[0]

    listing = remembered(kernel, signature, device, fits, write)
    interface = listing.interface
    for memory in _given(interface.written):
        if not follow(buffers, memory.path).writable:
            raise ValueError(f"{interface.name}() writes to '{memory.name}', which is read-only")

    writer = BinderWriter(signature, interface, device, arguments)
    writer.require_captures(captures)
    for mode in modes:
        writer.require(f"{writer.known(mode)}() == {writer.known(mode())}")
    for condition, verdict in listing.verdicts.items():
        writer.require(condition, verdict)
    if device.exploits_disjoint_arrays:
        writer.require_aliasing(listing.aliased)
    needs_scratch = bool(interface.scratch) or interface.launches != 1
    return Variant(
        label_of(kernel),
        device,
        interface,
        writer.finish(faults.register(interface.checks)),
        device.compile(interface, listing.source),
        checked=bool(interface.checks),
        needs_scratch=needs_scratch,
        simple=not (interface.checks or needs_scratch),
        arrays=tuple(memory.path for memory in _given(interface.arrays)),
        first_address=1 + signature.rank,
        written=tuple(memory.path for memory in _given(interface.written)),
        leases=tuple(path for path, item in leaves(arguments) if type(item) is Lease),
        captures=captures,
        listing=listing,
        lowered=program,
    )


def _given(memories: list[Memory]) -> list[Memory]:
    return [memory for memory in memories if not memory.scratch]


def _refuse_doubles(kernel: Func[..., Any], lowered: Lowered, device: Device) -> None:
    for op in walk(lowered.program.body):
        doubles = any(value.dtype == FLOAT64 for value in (*op.operands, *op.results))
        if doubles and op.opcode != "parameter":
            raise CompileError(
                f"this needs float64, which {device.name} lacks; use float32 arrays, and write "
                "np.float32(...) round Python numbers that meet no such array, as in "
                "np.float32(i) * 0.5",
                op.location or definition(kernel),
            )


def _require_room(
    kernel: Func[..., Any], lowered: Lowered, interface: Interface, device: Device
) -> None:
    for space, owner, needed, limit in (
        ("shared", "block", interface.shared_bytes, device.limits.shared_bytes),
        ("local", "thread", interface.local_bytes, device.limits.local_bytes),
    ):
        if needed > limit:
            accesses = lowered.program.find("load", "store", "atomic")
            uses = (op for op in accesses if op.memory.space == space)
            largest = max(uses, key=lambda op: op.memory.nbytes)
            raise CompileError(
                f"{interface.name}() needs {needed:,} bytes of {space} memory, and a {owner} on "
                f"{device.name} has {limit:,}; make '{largest.memory.name}' smaller, or pass it "
                "as an argument",
                largest.location or definition(kernel),
            )

"""A recorded call with its addresses left open: what it allocates, launches and returns."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lanework.runtime.arguments import follow, map_arrays
from lanework.runtime.boundary import map_buffers
from lanework.runtime.buffer import Buffer
from lanework.runtime.device import Launch
from lanework.runtime.dispatch import issue
from lanework.runtime.libraries import NUMPY, OWN, Library, library_of
from lanework.runtime.settings import Call
from lanework.runtime.variant import Variant

_ALIGNMENT = 64
# Scratch arrays begin as far apart as a GPU's allocations do.
_SCRATCH_STEP = 512

type _Assemble = Callable[[Sequence[Any], Sequence[int]], Any]
"""Makes a result, or a part of it, from the memories' handles and addresses."""


class _Launch(NamedTuple):
    """Each of `places` is a field's number, the number of the memory it points into, and where.

    `arguments` show a profile the arrays' layouts, and keep no memory alive.
    """

    variant: Variant
    fields: tuple[Any, ...]
    places: list[tuple[int, int, int]]
    arguments: tuple[Any, ...]

    def fields_at(self, addresses: Sequence[int]) -> tuple[Any, ...]:
        fields = list(self.fields)
        for number, memory, offset in self.places:
            fields[number] = addresses[memory] + offset
        return tuple(fields)


@dataclasses.dataclass(slots=True)
class _Part:
    assemble: _Assemble


class Template:
    """Memories are numbered: the arrays given, those of the result, and one for all the scratch.

    Attributes
    ----------
    allocators
        For each memory that is not given, what returns its handle and its address.
    whole
        The number of the memory whose handle is the result itself, if there is one.
    """

    def __init__(
        self, calls: list[Call], given: list[Buffer], result: Any, library: Library
    ) -> None:
        results = buffers_in(result)
        self.device = device = results[0].device
        used = [follow(args, path) for each, _, args in calls for path in each.arrays]
        written = {id(follow(args, p).handle) for each, _, args in calls for p in each.written}
        returned = {id(buffer.handle) for buffer in results}
        # The number of the memory that stands for each handle, and where that memory began.
        homes = {id(buffer.handle): (n, buffer.address) for n, buffer in enumerate(given)}
        spans: dict[int, list[int]] = {}
        for buffer in (*results, *used):
            handle = id(buffer.handle)
            if handle not in homes and (handle in written or handle in returned):
                spans.setdefault(handle, []).extend(buffer.span)

        self.allocators: list[Callable[[], tuple[Any, int]]] = []
        arrays = set(homes)
        for buffer in results:
            if (handle := id(buffer.handle)) in homes:
                continue
            low, high = min(span := spans.pop(handle)) & -_ALIGNMENT, max(span)
            homes[handle] = len(given) + len(self.allocators), low
            alone = sum(other.handle is buffer.handle for other in results) == 1
            fills = alone and (low, high) == buffer.span and buffer.contiguous and buffer.ndim
            if fills and (empty := library.allocator(_hollow(buffer))):
                arrays.add(handle)
                self.allocators.append(empty)
            else:
                self.allocators.append(functools.partial(device.allocate, high - low))
        scratch = 0
        for handle, span in spans.items():
            low = min(span) & -_ALIGNMENT
            homes[handle] = len(given) + len(self.allocators), low - scratch
            scratch += max(span) - low + _SCRATCH_STEP - 1 & -_SCRATCH_STEP
        if spans:
            self.allocators.append(functools.partial(device.allocate, scratch))

        def place(buffer: Buffer) -> tuple[int, int]:
            memory, start = homes[id(buffer.handle)]
            return memory, buffer.address - start

        def part(buffer: Buffer) -> _Part:
            memory, offset = place(buffer)
            if id(buffer.handle) in arrays:
                return _Part(lambda handles, _: handles[memory])
            return _Part(_viewer(library, _hollow(buffer), memory, offset))

        self._launches = []
        for variant, fields, args in calls:
            each = enumerate((follow(args, p) for p in variant.arrays), variant.first_address)
            places = [(n, *place(array)) for n, array in each if id(array.handle) in homes]
            self._launches.append(_Launch(variant, fields, places, map_arrays(_hollow, args)))
        self._constants = [buffer.handle for buffer in used if id(buffer.handle) not in homes]
        self.assemble = _assembler(map_buffers(part, result))
        is_array = isinstance(result, Buffer) and id(result.handle) in arrays
        self.whole = place(result)[0] if is_array else None
        self.simple = all(launch.variant.simple for launch in self._launches)

    def run(self, arrays: list[Any], addresses: list[int]) -> Any:
        """Repeat the call on some arrays. Both lists are used up."""
        for allocate in self.allocators:
            handle, address = allocate()
            arrays.append(handle)
            addresses.append(address)
        for launch in self._launches:
            issue(launch.variant, launch.fields_at(addresses), launch.arguments)
        return self.assemble(arrays, addresses)

    def start(self, addresses: Sequence[int]) -> None:
        """Start `simple` launches, given the addresses of all the memories."""
        for launch in self._launches:
            launch.variant.executable.launch(0, launch.fields_at(addresses))

    def prepare(self, addresses: Sequence[int]) -> Callable[[], object]:
        """Return what does as `start` does."""
        return self.device.prepare(
            [Launch(one.variant.executable, 0, one.fields_at(addresses)) for one in self._launches]
        )


def _viewer(library: Library, like: Buffer, memory: int, offset: int) -> _Assemble:
    """Return what makes an array that is a view of one of the memories."""
    device, layout = like.device, (like.shape, like.strides, like.dtype)
    native = library.plain and library is not OWN
    wrap = device.quick_native(like) if native and like.size else None
    scalar = library is NUMPY and not like.shape

    def view(handles: Sequence[Any], addresses: Sequence[int]) -> Any:
        handle, address = handles[memory], addresses[memory] + offset
        if wrap is None or (array := wrap(handle, address)) is None:
            array = library.hand_over(Buffer(device, handle, address, *layout))
        return array[()] if scalar else array

    return view


def _assembler(outline: Any) -> _Assemble:
    """Return what makes a result, given one with a `_Part` in place of each array."""
    if isinstance(outline, _Part):
        return outline.assemble
    if isinstance(outline, tuple | list):
        parts = [*map(_assembler, outline)]
        make = (
            list if isinstance(outline, list) else functools.partial(tuple.__new__, type(outline))
        )
        return lambda handles, addresses: make([part(handles, addresses) for part in parts])
    if dataclasses.is_dataclass(outline) and not isinstance(outline, type):
        fields = {f.name: _assembler(getattr(outline, f.name)) for f in dataclasses.fields(outline)}
        return lambda *run: dataclasses.replace(outline, **{n: f(*run) for n, f in fields.items()})
    return lambda *_: outline


def buffers_in(result: Any) -> list[Buffer]:
    """Return the buffers in a result, and in its tuples, lists and dataclasses."""
    found: list[Buffer] = []
    map_buffers(found.append, result)
    return found


def _hollow(array: Any) -> Buffer:
    full = (library_of(array) or NUMPY).borrow(array)
    return Buffer(full.device, None, full.address, full.shape, full.strides, full.dtype)

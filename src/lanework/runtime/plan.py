"""Plans: a repeated call of a library function skips the function, and makes its launches.

On small arrays, the Python that checks arguments, chooses a launch's shape and finds its variant
takes several times as long as the launch. Yet all that comes of it, for arrays of one layout, is
the same allocations and the same launches at other addresses. A recording shows which they are.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import weakref
from collections.abc import Callable, Hashable
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from lanework.compiler.frontend import Capture
from lanework.compiler.signature import constant_key
from lanework.lang.function import Func
from lanework.runtime.annotations import annotated
from lanework.runtime.arguments import follow, leaves, map_arrays
from lanework.runtime.boundary import Guest, map_buffers
from lanework.runtime.buffer import Buffer
from lanework.runtime.device import Device
from lanework.runtime.dispatch import check_variable, issue
from lanework.runtime.libraries import NUMPY, OWN, Library, library_of
from lanework.runtime.settings import CURRENT, device_variable
from lanework.runtime.shortcut import Shortcut, write_shortcut
from lanework.runtime.step import Step, record
from lanework.runtime.transfer import HostTransferError
from lanework.runtime.variant import Variant

_NUMBERS = (int, float, np.number, np.bool_)
_CONSTANTS = (NoneType, *_NUMBERS, str, bytes, type, np.dtype, np.ufunc, Device)
# Values of one such type are equal only if they are the same, unlike 0.0 and -0.0.
_EXACT = frozenset({NoneType, bool, int, str, bytes})
_MOST_PLANS = 256
# A plan holds all its scratch memory at once, so its inputs may take only this part of a device's.
_SHARE_OF_MEMORY = 128
_FREQUENT_RUNS = 16
_ALIGNMENT = 64
# A plan that has run so often repays the writing of a shortcut.
RUNS_BEFORE_SHORTCUT = 32
# The plans of each method, by their object's `id`, which is found sooner than a weak reference.
_OF_METHODS: list[dict[int, dict[Hashable, Any]]] = []
_SEEN_ONCE, _UNPLANNABLE = "seen once", "unplannable"


class _Launch(NamedTuple):
    """Each of `places` is a field's number, the number of the memory it points into, and where.

    `arguments` show a profile the arrays' layouts, and keep no memory alive.
    """

    variant: Variant
    fields: tuple[Any, ...]
    places: list[tuple[int, int, int]]
    arguments: tuple[Any, ...]


@dataclasses.dataclass(slots=True)
class _Deliver:
    array: Callable[[list[Any], list[int]], Any]


class _Plan:
    """The launches of one call. Memories are numbered: the inputs, then those that it writes."""

    def __init__(self, step: Step, inputs: list[Buffer], result: Any, model: Guest) -> None:
        calls, results = step.calls(), _buffers_in(result)
        written = {id(follow(args, p).handle) for each, _, args in calls for p in each.written}
        used = [follow(args, path) for each, _, args in calls for path in each.arrays]
        spans: dict[int, list[int]] = {}
        written |= {id(buffer.handle) for buffer in results}
        for buffer in (*used, *results):
            if id(buffer.handle) in written:
                spans.setdefault(id(buffer.handle), []).extend(buffer.span)
        starts = {id(buffer.handle): buffer.address for buffer in inputs}
        starts |= {handle: min(span) & -_ALIGNMENT for handle, span in spans.items()}
        numbers = {handle: number for number, handle in enumerate(starts)}

        def place(buffer: Buffer) -> tuple[int, int]:
            return numbers[id(buffer.handle)], buffer.address - starts[id(buffer.handle)]

        # At 0 the plan is made again, as that of a frequent call.
        self.runs_left = _FREQUENT_RUNS if step.asked_if_frequent and not step.frequent else -1
        self._launches = []
        for variant, fields, args in calls:
            arrays = enumerate((follow(args, p) for p in variant.arrays), variant.first_address)
            places = [(n, *place(array)) for n, array in arrays if id(array.handle) in starts]
            self._launches.append(_Launch(variant, fields, places, map_arrays(_hollow, args)))
        self._sizes = [max(span) - starts[handle] for handle, span in spans.items()]
        self._constants = [buffer.handle for buffer in used if id(buffer.handle) not in starts]
        self._device = results[0].device

        def deliverer(buffer: Buffer) -> _Deliver:
            return _deliverer(model.library, _hollow(buffer), *place(buffer))

        self._deliver = _assembler(map_buffers(deliverer, result))
        self._shortcut: Shortcut | None = None
        self.captures = [capture for each, _, _ in calls for capture in each.captures]

    def run(self, addresses: list[int]) -> Any:
        self.runs_left -= 1
        handles: list[Any] = [None] * len(addresses)
        for size in self._sizes:
            handle, address = self._device.allocate(size)
            handles.append(handle)
            addresses.append(address)
        for variant, recorded, places, arguments in self._launches:
            fields = list(recorded)
            for number, memory, offset in places:
                fields[number] = addresses[memory] + offset
            issue(variant, tuple(fields), arguments)
        return self._deliver(handles, addresses)

    def shortcut(self, array: Any) -> Shortcut | None:
        """Return a quicker way to repeat a call whose only argument is an array like this one."""
        if self._shortcut is None and self.runs_left < -RUNS_BEFORE_SHORTCUT:
            launches = [launch[:3] for launch in self._launches]
            self._shortcut = write_shortcut(
                array, self._device, self._sizes, launches, self._deliver
            )
        return self._shortcut


def _deliverer(library: Library, like: Buffer, memory: int, offset: int) -> _Deliver:
    """Return what makes one of a result's arrays, given the memories of a run."""
    device, layout = like.device, (like.shape, like.strides, like.dtype)
    wrap = device.quick_native(like) if library is not OWN and like.size else None
    scalar = library is NUMPY and not like.shape

    def deliver(handles: list[Any], addresses: list[int]) -> Any:
        handle, address = handles[memory], addresses[memory] + offset
        if wrap is None or (array := wrap(handle, address)) is None:
            array = library.hand_over(Buffer(device, handle, address, *layout))
        return array[()] if scalar else array

    return _Deliver(deliver)


def _assembler(outline: Any) -> Callable[[list[Any], list[int]], Any]:
    """Return what makes a result, given one with a `_Deliver` in place of each array."""
    if isinstance(outline, _Deliver):
        return outline.array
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


def _buffers_in(result: Any) -> list[Buffer]:
    found: list[Buffer] = []
    map_buffers(found.append, result)
    return found


def _hollow(array: Any) -> Buffer:
    full = (library_of(array) or NUMPY).borrow(array)
    return Buffer(full.device, None, full.address, full.shape, full.strides, full.dtype)


def _is_constant(item: Any) -> bool:
    if isinstance(item, tuple):
        return all(map(_is_constant, item))
    return isinstance(item, _CONSTANTS) or type(item) is Func


def is_frequent() -> bool:
    """Say whether this call is repeated so often that kernels for its very sizes would pay."""
    if (step := CURRENT.get().step) is None:
        return False
    step.asked_if_frequent = True
    return step.frequent


def _make_plan(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: Any, frequent: bool
) -> _Plan | str:
    given: dict[Any, Any] = dict(enumerate(args)) | kwargs
    guests = {key: Guest.of(item) for key, item in given.items() if library_of(item)}
    # Results are of the kind of the first array, which keywords alone do not tell.
    if not any(isinstance(key, int) for key in guests):
        return _UNPLANNABLE
    # An array that stands for an option, such as an axis, is read by the function itself.
    names, arrays = list(inspect.signature(function).parameters), annotated(function, "Array")
    if (code := inspect.unwrap(function).__code__).co_flags & inspect.CO_VARARGS:
        names[code.co_argcount :] = [names[code.co_argcount]] * len(args)
    if any((names[key] if isinstance(key, int) else key) not in arrays for key in guests):
        return _UNPLANNABLE
    if any(guest.library.copied(guest.array, guest.buffer) for guest in guests.values()):
        return _UNPLANNABLE
    room = min(guest.buffer.device.limits.memory for guest in guests.values())
    if sum(guest.buffer.nbytes for guest in guests.values()) > room // _SHARE_OF_MEMORY:
        return _UNPLANNABLE
    inputs = {}
    for number, guest in guests.items():
        # A handle of its own tells each input from the others, even if this call has one twice.
        inputs[number] = guest.buffer.restrided(guest.buffer.shape, guest.buffer.strides)
        inputs[number].handle = [guest.buffer.handle]
    try:
        with record() as step:
            # The call's own `device` may differ from the one in use, so its first launch decides.
            step.device, step.for_plan, step.frequent = None, True, frequent
            given |= inputs
            result = function(
                *(given[n] for n in range(len(args))), **{k: given[k] for k in kwargs}
            )
    except HostTransferError:
        return _UNPLANNABLE
    if not _buffers_in(result):
        return _UNPLANNABLE
    plan = _Plan(step, list(inputs.values()), result, next(iter(guests.values())))
    # Only a user's function can have captured what may change.
    calls_back = any(isinstance(item, Func) for _, item in leaves((*args, *kwargs.values())))
    plan.captures = [each for each in plan.captures if calls_back and not _is_ours(each)]
    return plan


def _is_ours(capture: Capture) -> bool:
    names = capture.holder if capture.how == "item" else getattr(capture.holder, "__dict__", {})
    return str(names.get("__name__")).partition(".")[0] in ("lanework", "builtins")


def forget_plans(owner: object) -> None:
    """Drop the plans of an object's methods."""
    for of_objects in _OF_METHODS:
        of_objects.get(id(owner), {}).clear()


def planned[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Let an `operation` that is called again with arrays of the same layout run from a plan.

    What it launches must follow from its arrays' layouts and its other arguments alone. It must
    write only to buffers that it allocates, and return some. If it is a method, its object must
    call `forget_plans` when it changes.
    """
    is_method = "." in function.__qualname__.rpartition("<locals>.")[2]
    of_objects: dict[int, dict[Hashable, Any]] = {}
    of_function: dict[Hashable, Any] = {}
    if is_method:
        _OF_METHODS.append(of_objects)

    @functools.wraps(function)
    def by_plan(*args: Any, **kwargs: Any) -> Any:
        plans = of_objects.get(id(args[0])) if is_method else of_function
        alone = len(args) == is_method + 1 and not kwargs
        if alone and plans and (shortcut := plans.get(None)):  # noqa: SIM102
            if (result := shortcut(args[-1])) is not None:
                return result
        device, _, reproducible, step, _ = CURRENT.get()
        if step is not None:
            return function(*args, **kwargs)
        parts: list[Any] = [device, reproducible, device_variable(), check_variable()]
        addresses = []
        for item in (*args[is_method:], *kwargs.values()) if kwargs else args[is_method:]:
            if (kind := type(item)) in _EXACT:
                parts += kind, item
            elif kind is tuple and _EXACT.issuperset(kinds := (*map(type, item),)):
                parts += kinds, item
            elif (library := library_of(item)) and library.plain:
                layout, address = library.locate(item)
                parts += kind, layout, address % 16
                addresses.append(address)
            elif _is_constant(item):
                parts.append(constant_key(item))
            else:
                return function(*args, **kwargs)
        parts += kwargs
        if plans is None:
            plans = of_objects[id(args[0])] = {}
            weakref.finalize(args[0], of_objects.pop, id(args[0]), None).atexit = False
        plan = plans.get(key := tuple(parts))
        if type(plan) is _Plan and plan.runs_left and not plan.captures:
            if alone and addresses:
                plans[None] = plan.shortcut(args[-1])
            return plan.run(addresses)
        if plan is None:
            result = function(*args, **kwargs)
            if len(plans) >= _MOST_PLANS:
                plans.clear()
            plans[key] = _SEEN_ONCE
            return result
        stale = type(plan) is _Plan and plan.captures and not all(map(Capture.holds, plan.captures))
        frequent = type(plan) is _Plan and not plan.runs_left
        if stale or frequent or plan is _SEEN_ONCE:
            plan = plans[key] = _make_plan(function, args, kwargs, frequent)
        return plan.run(addresses) if type(plan) is _Plan else function(*args, **kwargs)

    return by_plan

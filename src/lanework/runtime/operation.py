"""The decorator of every library function."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from lanework.lang.errors import ConvergenceError
from lanework.runtime import transfer
from lanework.runtime.annotations import annotated
from lanework.runtime.boundary import Guest, device_of_data, in_order_with
from lanework.runtime.buffer import Buffer, Shape
from lanework.runtime.device import Device
from lanework.runtime.libraries import CUPY, library_of
from lanework.runtime.settings import CURRENT, Settings, applied, requested_device

# The running operation: its device, whose kind its results take, and the caller's settings.
_CALL: ContextVar[tuple[Device, Guest | None, Settings]] = ContextVar("lanework.operation")


def operation[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Let a function that is written on buffers take and return users' arrays.

    The work runs on the device that a ``device`` argument, `use` or ``LANEWORK_DEVICE`` names, or
    else where the data is; `working_device` returns it. Each parameter that is annotated `Array`
    arrives as a read-only `Buffer` there, as does each of ``*arrays: Array`` that is not a number.
    Buffers in the result, and in its tuples, lists and dataclasses, go back as the kind of the
    first of them.

    A function with one result may have a keyword ``out``, for the user's array that is to hold it.
    It gets that as a buffer, for `room_for`, or None where the result must be copied to it.
    """
    parameters = inspect.signature(function).parameters
    # What can be given only by keyword has a position that no call reaches.
    positions = {
        name: sys.maxsize if parameter.kind is parameter.KEYWORD_ONLY else number
        for number, (name, parameter) in enumerate(parameters.items())
    }
    arrays = [(n, name) for name, n in positions.items() if name in annotated(function, "Array")]
    if has_out := ((sys.maxsize, "out") in arrays):
        arrays.remove((sys.maxsize, "out"))
    starred = [n for n, name in arrays if parameters[name].kind is inspect.Parameter.VAR_POSITIONAL]
    optional = {name for name, each in parameters.items() if "None" in str(each)} | {""}
    device_position = positions.get("device", sys.maxsize)

    @functools.wraps(function)
    def across_boundary(*args: Any, **kwargs: Any) -> Any:
        positional, count, outer = list(args), len(args), CURRENT.get()
        guests: list[Guest] = []
        slots: list[tuple[Any, int | str]] = []
        further = [(n, "") for n in range(starred[0] + 1, count)] if starred else None
        for position, name in arrays + further if further else arrays:
            array = args[position] if position < count else kwargs.get(name)
            if array is not None and not (starred and position >= starred[0] and _is_number(array)):
                guests.append(Guest.of(array))
                slots.append((positional, position) if position < count else (kwargs, name))
            elif array is None and position < count and name not in optional and not starred:
                raise TypeError(f"{name} must be an array, not None")
        named = args[device_position] if device_position < count else kwargs.get("device")
        target = _target(kwargs.pop("out", None)) if has_out else None
        involved = [*guests, target] if target else guests
        device = requested_device(named) or device_of_data(_places(involved, args, kwargs))
        model = guests[0] if guests else None
        call = _CALL.set((device, model, outer))
        settings = CURRENT.set(outer.on(device))
        try:
            with in_order_with(involved):
                for number, (holder, key) in enumerate(slots):
                    holder[key] = _read_only(guests[number], device)
                if target:
                    inputs = [holder[key] for holder, key in slots]
                    return _into(target, inputs, functools.partial(function, *positional, **kwargs))
                try:
                    result = function(*positional, **kwargs)
                except ConvergenceError as error:
                    error.solution = model.alike(error.solution) if model else error.solution
                    raise
                return model.alike(result) if model else result
        finally:
            _CALL.reset(call)
            CURRENT.reset(settings)

    return across_boundary


def _target(out: Any) -> Guest | None:
    if out is None:
        return None
    if not library_of(out):
        raise TypeError(f"out must be an array, not a {type(out).__name__}")
    if not (target := Guest.of(out)).buffer.writable:
        raise ValueError("out is read-only")
    return target


def _into(target: Guest, inputs: list[Buffer], function: Callable[..., Any]) -> Any:
    """Call a function, and return the user's array with the result in it."""
    out = target.buffer
    usable = (
        out.device is working_device() and out.contiguous and not any(map(out.overlaps, inputs))
    )
    if (result := function(out=out if usable else None)) is not out:
        transfer.copy(result, room_for(result.shape, result.dtype, out))
    if (step := CURRENT.get().step) is not None:
        step.involve([], [target])
    else:
        target.wrote()
    return target.array


def room_for(shape: Shape, dtype: np.dtype[Any], out: Buffer | None) -> Buffer:
    """Return where an operation's result goes: its `out`, if it has one."""
    if out is None:
        return Buffer.empty(working_device(), shape, dtype)
    if (out.shape, out.dtype) != (shape, dtype):
        raise ValueError(
            f"the result is {dtype} of shape {shape}, but out is {out.dtype} of shape {out.shape}"
        )
    return out


def _is_number(item: Any) -> bool:
    return isinstance(item, int | float | complex | np.generic)


def _places(guests: list[Guest], args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Device]:
    """Return where the arrays are, the library's own objects, and others' sparse matrices."""
    places = [guest.buffer.device for guest in guests]
    for item in (*args, *kwargs.values()) if kwargs else args:
        kind: type = type(item)
        if _is_sparse(kind):
            if library_of(data := getattr(item, "data", None)) is CUPY:
                places.append(CUPY.borrow(data).device)
        elif not library_of(item) and isinstance(place := getattr(item, "device", None), Device):
            places.append(place)
    return places


@functools.cache
def _is_sparse(kind: type) -> bool:
    return hasattr(kind, "tocsr")


def _read_only(guest: Guest, device: Device) -> Buffer:
    buffer = guest.buffer
    if buffer.device is not device:
        buffer = transfer.duplicate(buffer, device)
    elif buffer is guest.array:
        buffer = buffer.restrided(buffer.shape, buffer.strides)
    buffer.writable = False
    return buffer


def working_device() -> Device:
    """Return the device of the running operation."""
    return _CALL.get()[0]


def as_caller(function: Callable[[Any], Any], argument: Any) -> Any:
    """Call a user's function under the user's settings, and not on the operation's device."""
    with applied(_CALL.get()[2]):
        return function(argument)


def call_back(function: Callable[[Any], Any], buffer: Buffer, like: Any = None) -> Any:
    """Call a user's function, under the user's settings, with a copy of a buffer.

    The copy is of the kind of the array `like`, by default that of the operation's results.
    """
    model = _CALL.get()[1] if like is None else Guest.of(like)
    copy = transfer.duplicate(buffer, model.buffer.device if model else None)
    return as_caller(lambda x: function(model.alike(x) if model else x), copy)


def admit(array: Any) -> Buffer:
    """Return a user's array that is no `Array` argument as a read-only buffer on the device."""
    guest = Guest.of(array)
    with in_order_with([guest]):
        return _read_only(guest, working_device())

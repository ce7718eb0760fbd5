"""The decorator of every library function."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from lanework.lang.errors import ConvergenceError
from lanework.runtime import transfer
from lanework.runtime.boundary import Guest, device_of_data, in_order_with
from lanework.runtime.buffer import Buffer
from lanework.runtime.device import Device
from lanework.runtime.libraries import CUPY, library_of
from lanework.runtime.settings import CURRENT, Settings, applied, requested_device

P = ParamSpec("P")
R = TypeVar("R")


class _Call(NamedTuple):
    """The running operation: its device, whose kind its results take, and the caller's settings."""

    device: Device
    model: Guest | None
    outer: Settings


_CALL: ContextVar[_Call] = ContextVar("lanework.operation")


def operation(function: Callable[P, R]) -> Callable[P, R]:
    """Let a function that is written on buffers take and return users' arrays.

    The work runs on the device that a ``device`` argument, `use` or ``LANEWORK_DEVICE`` names, or
    else where the data is; `working_device` returns it. Each parameter that is annotated `Array`
    arrives as a read-only `Buffer` there. Buffers in the result, and in its tuples and dataclasses,
    go back as the kind of the first such argument.
    """
    parameters = list(inspect.signature(function).parameters.values())
    names = [parameter.name for parameter in parameters]
    arrays = [
        (n, p.name) for n, p in enumerate(parameters) if re.search(r"\bArray\b", str(p.annotation))
    ]
    device_position = names.index("device") if "device" in names else len(names)

    @functools.wraps(function)
    def across_boundary(*args: Any, **kwargs: Any) -> Any:
        positional = list(args)
        guests: list[tuple[Any, int | str, Guest]] = []
        for position, name in arrays:
            holder, key = (positional, position) if position < len(args) else (kwargs, name)
            if (array := args[position] if holder is positional else kwargs.get(name)) is not None:
                guests.append((holder, key, Guest.of(array)))
        named = args[device_position] if device_position < len(args) else kwargs.get("device")
        device = requested_device(named) or device_of_data(
            [guest.buffer.device for _, _, guest in guests] + _places(*args, *kwargs.values())
        )
        call = _Call(device, guests[0][2] if guests else None, CURRENT.get())
        tokens = _CALL.set(call), CURRENT.set(Settings(device, *call.outer[1:]))
        try:
            with in_order_with([guest for _, _, guest in guests]):
                for holder, key, guest in guests:
                    holder[key] = _read_only(transfer.moved(guest.buffer, device))
                try:
                    return _hand_back(call, function(*positional, **kwargs))
                except ConvergenceError as error:
                    error.solution = _hand_back(call, error.solution)
                    raise
        finally:
            _CALL.reset(tokens[0])
            CURRENT.reset(tokens[1])

    return across_boundary


def _places(*arguments: Any) -> list[Device]:
    """Return the devices of the library's own objects, and of other libraries' sparse matrices."""
    places = []
    for item in arguments:
        if item is None or library_of(item):
            continue
        if hasattr(type(item), "tocsr"):
            if library_of(data := getattr(item, "data", None)) is CUPY:
                places.append(CUPY.borrow(data).device)
        elif isinstance(place := getattr(item, "device", None), Device):
            places.append(place)
    return places


def _read_only(buffer: Buffer) -> Buffer:
    view = buffer.restrided(buffer.shape, buffer.strides)
    view.writable = False
    return view


def _hand_back(call: _Call, result: Any) -> Any:
    result = call.model.alike(result) if call.model else result
    # NumPy's functions give scalars. A recorded result has no value yet, and stays an array.
    scalar = isinstance(result, np.ndarray) and not result.ndim and call.outer.step is None
    return result[()] if scalar else result


def working_device() -> Device:
    """Return the device of the running operation."""
    return _CALL.get().device


def call_back(function: Callable[[Any], Any], buffer: Buffer, like: Any = None) -> Any:
    """Call a user's function, under the user's settings, with a copy of a buffer.

    The copy is of the kind of the array `like`, by default that of the operation's results.
    """
    call = _CALL.get()
    model = call.model if like is None else Guest.of(like)
    copy = transfer.duplicate(buffer, model.buffer.device if model else None)
    with applied(call.outer):
        return function(model.alike(copy) if model else copy)


def admit(array: Any) -> Buffer:
    """Return a user's array that is no `Array` argument as a read-only buffer on the device."""
    guest = Guest.of(array)
    with in_order_with([guest]):
        return _read_only(transfer.moved(guest.buffer, working_device()))

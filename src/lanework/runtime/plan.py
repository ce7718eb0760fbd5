"""Plans: a repeated call of a library function skips the function, and makes its launches.

On small arrays, the Python that checks arguments, chooses a launch's shape and finds its variant
takes several times as long as the launch. Yet all that comes of it, for arrays of one layout, is
the same allocations and the same launches at other addresses. A recording shows which they are.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import weakref
from collections.abc import Callable, Hashable, Sequence
from types import NoneType
from typing import Any

import numpy as np

from lanework.compiler.frontend import Capture
from lanework.compiler.signature import constant_key
from lanework.lang.function import Func
from lanework.runtime.annotations import annotated
from lanework.runtime.arguments import leaves
from lanework.runtime.boundary import Guest, in_order_with
from lanework.runtime.buffer import Buffer
from lanework.runtime.device import Device
from lanework.runtime.dispatch import check_variable
from lanework.runtime.libraries import Library, library_of
from lanework.runtime.settings import CURRENT, device_variable
from lanework.runtime.shortcut import Shortcut, write_shortcut
from lanework.runtime.step import Step, record
from lanework.runtime.template import Template, buffers_in
from lanework.runtime.transfer import HostTransferError

_NUMBERS = (int, float, np.number, np.bool_)
_CONSTANTS = (NoneType, *_NUMBERS, str, bytes, type, np.dtype, np.ufunc, Device)
# Values of one such type are equal only if they are the same, unlike 0.0 and -0.0.
_EXACT = frozenset({NoneType, bool, int, str, bytes})
_MOST_PLANS = 256
# A plan holds all its scratch memory at once, so its inputs may take only this part of a device's.
_SHARE_OF_MEMORY = 128
_FREQUENT_RUNS = 16
# A plan that has run so often repays the writing of a shortcut.
RUNS_BEFORE_SHORTCUT = 32
# The plans of each method, by their object's `id`, which is found sooner than a weak reference.
_OF_METHODS: list[dict[int, dict[Hashable, Any]]] = []
_SEEN_ONCE, _UNPLANNABLE = "seen once", "unplannable"


class _Plan:
    """A call's template, and for how long it holds."""

    def __init__(self, step: Step, given: list[Buffer], result: Any, library: Library) -> None:
        self._template = template = Template(step.calls(), given, result, library)
        # At 0 the plan is made again, as that of a frequent call.
        self.runs_left = _FREQUENT_RUNS if step.asked_if_frequent and not step.frequent else -1
        self.captures = [capture for each, _, _ in step.calls() for capture in each.captures]
        self._shortcut: Shortcut | None = None
        self._may_have_shortcut = template.simple and library.plain
        self._library = library

    def run(self, arrays: list[Any], addresses: list[int]) -> Any:
        self.runs_left -= 1
        if self._library.plain:
            return self._template.run(arrays, addresses)
        with self._library.ordered(self._template.device, True) or contextlib.nullcontext():
            return self._template.run(arrays, addresses)

    def shortcut(self, args: Sequence[Any], kwargs: Any, is_method: bool) -> Shortcut | None:
        """Return a quicker way to repeat a call with arguments like these, once that pays."""
        due = self._may_have_shortcut and self.runs_left < -RUNS_BEFORE_SHORTCUT
        if due and self._shortcut is None and CURRENT.get().observer is None:
            self._shortcut = write_shortcut(self._template, args, kwargs, is_method)
        return self._shortcut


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
    libraries = {guest.library for guest in guests.values()}
    if len(libraries) > 1 and not all(library.plain for library in libraries):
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
        with in_order_with(guests.values()), record() as step:
            # The call's own `device` may differ from the one in use, so its first launch decides.
            step.device, step.for_plan, step.frequent = None, True, frequent
            given |= inputs
            result = function(
                *(given[n] for n in range(len(args))), **{k: given[k] for k in kwargs}
            )
    except HostTransferError:
        return _UNPLANNABLE
    library, results = next(iter(guests.values())).library, buffers_in(result)
    # PyTorch does not adopt all strides.
    if not results or not (library.plain or all(buffer.contiguous for buffer in results)):
        return _UNPLANNABLE
    plan = _Plan(step, list(inputs.values()), result, library)
    # Only a user's function can have captured what may change.
    calls_back = any(isinstance(item, Func) for _, item in leaves((*args, *kwargs.values())))
    plan.captures = [each for each in plan.captures if calls_back and not _is_ours(each)]
    return plan


def _is_ours(capture: Capture) -> bool:
    names = capture.holder if capture.how == "item" else getattr(capture.holder, "__dict__", {})
    return str(names.get("__name__")).partition(".")[0] in ("lanework", "builtins")


def _takes_results(out: Any, arrays: list[Any]) -> bool:
    """Say whether a plan may write to an array, although it was made for another of that layout."""
    if not (library := library_of(out)) or not library.plain:
        return False
    inputs = [Guest.of(array).buffer for array in arrays]
    # The array is among them, and so overlaps one.
    target = library.borrow(out)
    return target.writable and sum(map(target.overlaps, inputs)) == 1


def forget_plans(owner: object) -> None:
    """Drop the plans of an object's methods."""
    for of_objects in _OF_METHODS:
        of_objects.get(id(owner), {}).clear()


def planned[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Let an `operation` that is called again with arrays of the same layout run from a plan.

    What it launches must follow from its arrays' layouts and its other arguments alone. It must
    write only to `out` and to buffers that it allocates, and return some. If it is a method, its
    object must call `forget_plans` when it changes.
    """
    is_method = "." in function.__qualname__.rpartition("<locals>.")[2]
    of_objects: dict[int, dict[Hashable, Any]] = {}
    of_function: dict[Hashable, Any] = {}
    if is_method:
        _OF_METHODS.append(of_objects)

    @functools.wraps(function)
    def by_plan(*args: Any, **kwargs: Any) -> Any:
        plans = of_objects.get(id(args[0])) if is_method else of_function
        if plans and (shortcut := plans.get(None)):  # noqa: SIM102
            if (result := shortcut(args, kwargs)) is not None:
                return result
        device, _, reproducible, step, _ = CURRENT.get()
        if step is not None:
            return function(*args, **kwargs)
        parts: list[Any] = [device, reproducible, device_variable(), check_variable()]
        arrays, addresses = [], []
        for item in (*args[is_method:], *kwargs.values()) if kwargs else args[is_method:]:
            if (kind := type(item)) in _EXACT:
                parts += kind, item
            elif kind is tuple and _EXACT.issuperset(kinds := (*map(type, item),)):
                parts += kinds, item
            elif (library := library_of(item)) and (place := library.locate(item)):
                parts += kind, place[0], place[1] % 16
                arrays.append(item)
                addresses.append(place[1])
            elif _is_constant(item):
                parts.append(constant_key(item))
            else:
                return function(*args, **kwargs)
        parts += kwargs
        if kwargs and kwargs.get("out") is not None and not _takes_results(kwargs["out"], arrays):
            return function(*args, **kwargs)
        if plans is None:
            plans = of_objects[id(args[0])] = {}
            weakref.finalize(args[0], of_objects.pop, id(args[0]), None).atexit = False
        plan = plans.get(key := tuple(parts))
        if type(plan) is _Plan and plan.runs_left and not plan.captures:
            plans[None] = plan.shortcut(args, kwargs, is_method)
            return plan.run(arrays, addresses)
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
        return plan.run(arrays, addresses) if type(plan) is _Plan else function(*args, **kwargs)

    return by_plan

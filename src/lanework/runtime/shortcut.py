"""A plan written out as straight-line Python, as a kernel's binder is.

Looking a plan up and walking through its launches takes longer than a small launch does. A loop
also meets the same addresses over and over, so the device prepares the launches for those::

    def shortcut(args, kwargs):
        if len(args) != 1 or kwargs: return
        ...
        item0, = args
        if not (type(item0) is known1 and item0.dtype is known2 and ...): return
        address0 = item0.data.ptr
        handle1, address1 = allocate()
        addresses = address0, address1
        if start := prepared(addresses): start()
        elif not launch(addresses): return
        return handle1
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lanework.compiler.signature import constant_key
from lanework.runtime.boundary import Guest
from lanework.runtime.dispatch import check_variable
from lanework.runtime.libraries import FIRST_FIELDS, library_of
from lanework.runtime.settings import CURRENT, device_variable
from lanework.runtime.template import Template

type Shortcut = Callable[[Sequence[Any], Mapping[str, Any]], Any]
"""Returns the call's result, or None if the arguments or the settings are not those of the plan."""

# Preparing may take as long as it saves in so many runs.
RUNS_BEFORE_PREPARING = 48
_MOST_ADDRESSES = 64


class _Launcher:
    """Starts a template's launches, and prepares them for addresses that keep coming."""

    def __init__(self, template: Template, arrays: list[Guest], out: Any) -> None:
        self.prepared: dict[tuple[int, ...], Callable[[], object]] = {}
        self._runs: dict[tuple[int, ...], int] = {}
        self._template = template
        buffers = [guest.buffer for guest in arrays]
        self._offsets = [buffer.address % 16 for buffer in buffers]
        # Two arrays' numbers, and the distances between their addresses at which they overlap.
        spans = [[end - buffer.address for end in buffer.span] for buffer in buffers]
        self._overlaps = [
            (m, n, range(spans[n][0] - spans[m][1] + 1, spans[n][1] - spans[m][0]))
            for m, guest in enumerate(arrays)
            for n in range(len(arrays))
            if guest.array is out and n != m
        ]

    def __call__(self, addresses: tuple[int, ...]) -> bool:
        """Launch, unless an array is aligned otherwise, or `out` overlaps another."""
        if not (runs := self._runs.get(addresses, 0)):
            for number, offset in enumerate(self._offsets):
                if addresses[number] % 16 != offset:
                    return False
            for m, n, distances in self._overlaps:
                if addresses[m] - addresses[n] in distances:
                    return False
            if len(self._runs) >= _MOST_ADDRESSES:
                self._runs.clear()
                self.prepared.clear()
        self._runs[addresses] = runs + 1
        if runs >= RUNS_BEFORE_PREPARING:
            self.prepared[addresses] = self._template.prepare(addresses)
        self._template.start(addresses)
        return True


def write_shortcut(
    template: Template, args: Sequence[Any], kwargs: Mapping[str, Any], is_method: bool
) -> Shortcut:
    """Write a `simple` template out for such arguments, whose arrays are `plain`."""
    items = [f"item{n}" for n in range(len(args) + len(kwargs))]
    examples = dict(list(zip(items, (*args, *kwargs.values()), strict=True))[is_method:])
    arrays = {item: Guest.of(each) for item, each in examples.items() if library_of(each)}
    launcher = _Launcher(template, list(arrays.values()), kwargs.get("out"))
    names: dict[str, Any] = {
        "current": CURRENT.get,
        "settings": CURRENT.get(),
        "device_variable": device_variable,
        "check_variable": check_variable,
        "first_fields": FIRST_FIELDS,
        "constant_key": constant_key,
        "missing": object(),
        "prepared": launcher.prepared.get,
        "launch": launcher,
        "assemble": template.assemble,
    }

    def known(value: Any) -> str:
        names[name := f"known{len(names)}"] = value
        return name

    keywords = f"len(kwargs) != {len(kwargs)}" if kwargs else "kwargs"
    lines = [
        f"if len(args) != {len(args)} or {keywords}: return",
        "if (now := current()) is not settings and now != settings: return",
        f"if device_variable() != {device_variable()!r}: return",
        f"if check_variable() != {check_variable()!r}: return",
        f"{', '.join(items[: len(args)])}, = args",
    ]
    for item, key in zip(items[len(args) :], kwargs, strict=True):
        lines.append(f"{item} = kwargs.get({key!r}, missing)")
    for item, example in examples.items():
        test = f"type({item}) is {known(type(example))}"
        if item not in arrays:
            equal = f"constant_key({item}) == {known(constant_key(example))}"
            lines.append(f"if not ({item} is {known(example)} or {test} and {equal}): return")
            continue
        library = arrays[item].library
        for attribute in library.layout_attributes:
            value = known(operator.attrgetter(attribute)(example))
            test += f" and {item}.{attribute} {'is' if attribute == 'dtype' else '=='} {value}"
        if example is kwargs.get("out"):
            test += f" and {library.writable_source.format(item)}"
        lines.append(f"if not ({test}): return")
    handles = list(arrays)
    for number, (item, guest) in enumerate(arrays.items()):
        lines.append(f"address{number} = {guest.library.address_source.format(item)}")
    for number, allocate in enumerate(template.allocators, len(arrays)):
        lines.append(f"handle{number}, address{number} = {known(allocate)}()")
        handles.append(f"handle{number}")
    parts = f"assemble([{', '.join(handles)}], addresses)"
    lines += [
        f"addresses = {''.join(f'address{n}, ' for n in range(len(handles)))}",
        "if start := prepared(addresses): start()",
        "elif not launch(addresses): return",
        f"return {parts if template.whole is None else handles[template.whole]}",
    ]
    exec("\n ".join(["def shortcut(args, kwargs):", *lines]), names)
    shortcut: Shortcut = names.pop("shortcut")
    return shortcut

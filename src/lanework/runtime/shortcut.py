"""A plan of one array, written out as straight-line Python, as a kernel's binder is.

Looking a plan up and walking through its launches takes as long as a small launch does::

    def shortcut(array):
        if type(array) is kind and current() == settings and ...:
            layout, address0 = locate(array)
            if layout == expected and address0 % 16 == 0:
                handle1, address1 = allocate(8000)
                launch0(0, (field0_0, address0 + 0, address1 + 0, field0_3))
                return deliver([None, handle1], [address0, address1])
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lanework.runtime.device import Device
from lanework.runtime.dispatch import check_variable
from lanework.runtime.libraries import NUMPY, library_of
from lanework.runtime.settings import CURRENT, device_variable
from lanework.runtime.variant import Variant

type Shortcut = Callable[[Any], Any]
"""Returns the call's result, or None if the array or the settings are not those of the plan."""


def write_shortcut(
    array: Any,
    device: Device,
    sizes: Sequence[int],
    launches: Sequence[tuple[Variant, tuple[Any, ...], list[tuple[int, int, int]]]],
    deliver: Callable[[list[Any], list[int]], Any],
) -> Shortcut | None:
    """Write a plan out for the present settings, unless a launch needs more than to be started."""
    if CURRENT.get().observer is not None or not all(launch[0].simple for launch in launches):
        return None
    locate = (library_of(array) or NUMPY).locate
    layout, address = locate(array)
    names = {
        "kind": type(array),
        "current": CURRENT.get,
        "settings": CURRENT.get(),
        "device_variable": device_variable,
        "check_variable": check_variable,
        "locate": locate,
        "expected": layout,
        "allocate": device.allocate,
        "deliver": deliver,
    }
    body = [f"handle{n}, address{n} = allocate({size})" for n, size in enumerate(sizes, 1)]
    for number, (variant, fields, places) in enumerate(launches):
        terms = [f"field{number}_{k}" for k in range(len(fields))]
        names |= {
            f"launch{number}": variant.executable.launch,
            **dict(zip(terms, fields, strict=True)),
        }
        for field, memory, offset in places:
            terms[field] = f"address{memory} + {offset}"
        body.append(f"launch{number}(0, ({', '.join(terms)},))")
    handles, addresses = (
        "".join(f", {name}{n + 1}" for n in range(len(sizes))) for name in ("handle", "address")
    )
    lines = [
        "def shortcut(array):",
        "    if type(array) is kind and current() == settings and "
        f"device_variable() == {device_variable()!r} and check_variable() == {check_variable()!r}:",
        "        layout, address0 = locate(array)",
        f"        if layout == expected and address0 % 16 == {address % 16}:",
        *(f"            {line}" for line in body),
        f"            return deliver([None{handles}], [address0{addresses}])",
    ]
    exec("\n".join(lines), names)
    shortcut: Shortcut = names.pop("shortcut")  # type: ignore[assignment]
    return shortcut

"""Each device's coefficients: those of its calibration, kept on disk, or else built-in ones."""

from __future__ import annotations

import contextlib
import functools
import json
import os

import numpy as np

from lanework.runtime import cache
from lanework.runtime.device import Device
from lanework.sparse.model import defaults
from lanework.sparse.model.costs import Coefficients, Own

VERSION = 2
"""To be raised when a term changes its meaning. New `defaults` also outdate each calibration."""

_THROUGHPUTS = [
    Own._fields.index(name) for name in ("row", "slot", "extra", "guess", "gathers", "misses")
]
_known: dict[str, Coefficients | None] = {}


def working_units(device: Device) -> int:
    """Return the units that share a product, which ``LANEWORK_THREADS`` may make fewer."""
    threads = "" if device.accelerator else os.environ.get("LANEWORK_THREADS", "").strip()
    wanted = int(threads) if threads.isdecimal() else 0
    return min(wanted, device.limits.units) or device.limits.units


def built_in(device: Device) -> Coefficients:
    """Scale the coefficients of a CPU or a GPU to a device's units and cache."""
    return _scaled(device, working_units(device))


@functools.cache
def _scaled(device: Device, units: int) -> Coefficients:
    serial = device.tuning.serial_blocks
    reference = defaults.CPU if serial else defaults.GPU
    shared, misses, kernels, conversions = reference.coefficients()
    slower = reference.units / units
    kernels[:, _THROUGHPUTS] *= slower
    conversions[:, 1] *= slower
    # A GPU's memory is built to match its units. A CPU's cores share theirs.
    memory = slower**0.5 if serial else slower
    capacity = shared.capacity * (
        1 if serial else device.tuning.cache_bytes / reference.cache_bytes
    )
    shared = shared._replace(
        memory=shared.memory * memory, cached=shared.cached * slower, capacity=capacity
    )
    return Coefficients(shared, misses, kernels, conversions)


@functools.cache
def _identity(device: Device) -> str:
    prior = cache.digest(defaults.CPU.table + defaults.GPU.table)
    kind = device.name.partition(":")[0]
    return f"sparse model {VERSION} {prior} {kind} {device.description} {device.tuning}"


def _name(device: Device) -> str:
    return f"{_identity(device)} {working_units(device)}"


def _decode(stored: bytes | None) -> Coefficients | None:
    with contextlib.suppress(ValueError, TypeError):
        flat = np.array(json.loads(stored or b""), float)
        if flat.ndim == 1 and np.all(np.isfinite(flat) & (flat > 0)):
            return Coefficients.of(flat)
    return None


def calibrated(device: Device, *, look_again: bool = False) -> Coefficients | None:
    """Return a device's calibration, unless it is missing, damaged or outdated."""
    name = _name(device)
    if name not in _known or (look_again and _known[name] is None):
        _known[name] = _decode(cache.read(name))
    return _known[name]


def remember(device: Device, coefficients: Coefficients) -> None:
    """Keep a calibration for this process and, if the cache can be written, for others."""
    _known[_name(device)] = coefficients
    cache.write(_name(device), json.dumps(coefficients.flat().tolist()).encode())

"""The measured time of a product, which the model is fitted to and judged by."""

from __future__ import annotations

import functools
import statistics
from collections.abc import Callable

import numpy as np

from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.device import Device
from lanework.runtime.operation import operation
from lanework.runtime.plan import RUNS_BEFORE_SHORTCUT
from lanework.runtime.settings import Settings, applied
from lanework.runtime.shortcut import RUNS_BEFORE_PREPARING
from lanework.runtime.step import record
from lanework.runtime.tools.timing import seconds_of
from lanework.sparse.matrix import Matrix
from lanework.sparse.products import multiply

_SHORTEST_SAMPLE = 5e-4
_FEWEST_SAMPLES = 3
_RECORDED = 8
# After so many calls a loop's Python is at its quickest. That is lost in a long product.
_WARMING_CALLS, _LONG_PRODUCT = RUNS_BEFORE_SHORTCUT + RUNS_BEFORE_PREPARING + 8, 1.5e-4


def _seconds_each(device: Device, repeat: Callable[[int], object], budget: float) -> float:
    """Return the median of some batches."""
    batch, samples, spent = 1, list[float](), 0.0
    while len(samples) < _FEWEST_SAMPLES or spent < budget:
        seconds = seconds_of(device, functools.partial(repeat, batch))
        spent += seconds
        if seconds < _SHORTEST_SAMPLE and not samples:
            batch = int(batch * min(1.5 * _SHORTEST_SAMPLE / max(seconds, 1e-9), 16)) + 1
        else:
            samples.append(seconds / batch)
    return statistics.median(samples)


def _operand(M: Matrix) -> Buffer:
    dtype = M.dtype if M.dtype.kind in "fc" else np.dtype(np.float64)
    x = Buffer.empty(M.device, M.shape[1], dtype)
    transfer.fill(x, 0.7)
    return x


def time_product(M: Matrix, budget: float) -> float:
    """Measure the seconds of one of many ``M @ x``, with x on the device."""
    with applied(Settings(M.device)):
        x = M.device.native(_operand(M))

        def repeat(times: int) -> None:
            for _ in range(times):
                M @ x

        # The first call compiles, and the second is planned.
        repeat(2)
        if seconds_of(M.device, functools.partial(repeat, 1)) < _LONG_PRODUCT:
            repeat(_WARMING_CALLS)
        return _seconds_each(M.device, repeat, budget)


@operation
def time_recorded(M: Matrix, budget: float, device: Device) -> float:
    """Measure the seconds of one product in a recorded step, where no Python runs."""
    x = _operand(M)
    y = Buffer.empty(device, M.shape[0], x.dtype)
    with record(device) as step:
        for _ in range(_RECORDED):
            multiply(M.storage(), x, y)
    step.run(2)
    return _seconds_each(device, step.run, budget) / _RECORDED

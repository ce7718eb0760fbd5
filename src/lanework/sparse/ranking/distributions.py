"""Vectors that add up to 1."""

from __future__ import annotations

import math

import numpy as np

from lanework.lang.function import func
from lanework.lang.intrinsics import index
from lanework.lang.types import Array, Scalar
from lanework.primitives import reductions
from lanework.primitives.summation import Summation, Sweep, sum_of_products
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.runtime.operation import working_device


@kernel(checked=False)
def _divide(x: Array, parts: Array) -> None:
    x[index()] /= sum(parts)


def as_distribution(personalization: Buffer | None, size: int) -> Buffer:
    """Check a user's weights of the nodes, and scale them. None stands for equal ones."""
    jumps = Buffer.empty(working_device(), size, np.float64)
    if personalization is None:
        transfer.fill(jumps, 1 / (size or 1))
        return jumps
    if personalization.shape != (size,):
        raise ValueError(
            f"personalization must have the shape ({size},) to fit A, not {personalization.shape}"
        )
    if personalization.dtype.kind == "c":
        raise TypeError(f"personalization must be real, not {personalization.dtype}")
    if not size:
        return jumps
    transfer.copy(personalization, jumps)
    ends = reductions.min(jumps, keepdims=True), reductions.max(jumps, keepdims=True)
    least, most = (transfer.read(end)[0] for end in ends)
    if not 0 <= least <= most < math.inf:
        found = transfer.read(jumps)
        node = np.argmin((found >= 0) & (found < math.inf))
        raise ValueError(
            f"personalization must be finite and not negative, but is {found[node]} at node {node}"
        )
    if not most:
        raise ValueError("personalization is zero at every node")
    _divide.over(size)(jumps, ends[1])  # So that the sum cannot overflow.
    _divide.over(size)(jumps, sum_of_products((jumps,)).totals())
    return jumps


@func
def _rank(i: int, inside: bool, base: Array, x: Array, residual: Array) -> tuple[Scalar, Scalar]:
    rank: Scalar = np.float64(0)
    if inside:
        # To clip a negative rank takes as much from the error as scaling can then add to it.
        base[i] = rank = max(0.0, base[i] + (x[i] + residual[i]))
    # The upper parts lie on a grid on which their sum is exact, so the total is rounded only once.
    upper = (rank + 4) - 4
    return upper, rank - upper


@kernel(checked=False)
def _add_ranks(sweep: Sweep, base: Array, x: Array, residual: Array) -> None:
    sweep.run(_rank, base, x, residual)


def added_up(base: Buffer, x: Buffer, residual: Buffer) -> Buffer:
    """Add an iterate and its residual, which is one more step of the walk, to `base`. Scale it."""
    adding = Summation(base.device, len(base), 2)
    adding.launch(_add_ranks)(adding.sweep, base, x, residual)
    _divide.over(len(base))(base, adding.totals())
    return base

"""A residual and its norms, and the arithmetic that every method shares.

Scalars and sums are of the device's widest float. A complex sum is two real ones.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from lanework.lang.function import func
from lanework.lang.intrinsics import bitcast
from lanework.lang.types import Array, Scalar
from lanework.linalg.scalars import conjugate
from lanework.primitives.summation import Partials, Summation, Sweep
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel

_MOST_RESCALINGS = 8


class Residual(NamedTuple):
    """`inverse` is the diagonal preconditioner, and `weights` scales the other norms of `r`.

    Each is a vector, one number or None. A row whose weight is 0 takes no part. `wide` is the
    widest type of the kind of `r`.
    """

    r: Array
    inverse: Any
    weights: Any
    wide: Any

    @func
    def keep(self, i: int, value: Scalar, factors: Any) -> tuple[Scalar, ...]:
        """Store an element of `r`. Return its terms of the square of each norm."""
        u = self.store(i, value)
        if self.weights is None:
            return (squared(u),)
        weight = at(self.weights, i)
        half, full = u * factors[0], u * weight * factors[1]
        return squared(u), (conjugate(half) * abs(weight) * half).real, squared(full)

    @func
    def store(self, i: int, value: Scalar) -> Scalar:
        """Store an element of `r`, and return it as it was rounded."""
        r = self.r.dtype.type(masked(value, self.weights, i))
        self.r[i] = r
        return self.wide.type(r)

    @func
    def energy(self, i: int, value: Scalar) -> Scalar:
        """Return a row's term of ``r . M r``, for the diagonal preconditioner."""
        u = self.wide.type(self.r.dtype.type(masked(value, self.weights, i)))
        return (conjugate(u) * at(self.inverse, i) * u).real

    @func
    def preconditioned(self, i: int, value: Scalar) -> Scalar:
        """Apply the diagonal preconditioner to an element."""
        return value if self.inverse is None else value * at(self.inverse, i)


@func
def at(diagonal: Any, i: int) -> Scalar:
    """Return an element of a diagonal that is a vector, one number or None."""
    if diagonal is None:
        return 1.0
    return diagonal if isinstance(diagonal, float) else diagonal[i]


@func
def masked(value: Scalar, weights: Any, i: int) -> Scalar:
    """Return a value, or 0 in a row that takes no part."""
    if weights is None or isinstance(weights, float):
        return value
    return value if weights[i] != 0 else value.dtype.type(0)


@func
def squared(value: Scalar) -> Scalar:
    """Return the square of a magnitude."""
    if value.dtype.kind == "c":
        return value.real * value.real + value.imag * value.imag
    return value * value


@func
def magnitude(value: Scalar) -> Scalar:
    """Return a measure of size that neither overflows nor takes a root."""
    return abs(value.real) + abs(value.imag) if value.dtype.kind == "c" else abs(value)


@func
def usable(value: Scalar) -> Scalar:
    """Say whether a number is finite and not 0."""
    return 0 < magnitude(value) < math.inf


@func
def power_of_two(size: Scalar) -> Scalar:
    """Round a positive number down to a power of two, by which to scale. Otherwise return 1."""
    if size.dtype == np.float64:
        power = bitcast(bitcast(size, np.uint64) & 0x7FF << 52, np.float64)
    else:
        power = bitcast(bitcast(size, np.uint32) & 0xFF << 23, np.float32)
    return power if usable(power) else size.dtype.type(1)


@func
def total(sums: Partials, which: int, wide: Any) -> Scalar:
    """Finish one of several sums of the type `wide`. The whole block must call this."""
    if wide.kind == "c":
        return wide.type(sums.total(2 * which), sums.total(2 * which + 1))
    return sums.total(which)


@func
def load(reals: Array, place: int, wide: Any) -> Scalar:
    """Read a number of the type `wide`, which takes two places if it is complex."""
    return wide.type(reals[place], reals[place + 1]) if wide.kind == "c" else reals[place]


@func
def save(reals: Array, place: int, value: Scalar) -> None:
    """Write what `load` reads."""
    reals[place] = value.real
    if value.dtype.kind == "c":
        reals[place + 1] = value.imag


@func
def _true_residual(
    i: int, inside: bool, residual: Residual, b: Array, product: Array, scales: Any, sweep: Sweep
) -> tuple[Scalar, ...]:
    terms = (sweep.partials.dtype.type(0),) * sweep.sums
    if inside:
        wide = residual.wide.type
        value = wide(b[i]) - product[i] if len(product) else wide(b[i])
        scaled = value * scales[0]
        kept = (residual.energy(i, scaled), *residual.keep(i, scaled, scales[1:]))
        terms = kept if residual.weights is None else (*kept, squared(value * scales[3]))
    return terms


@kernel(checked=False)
def _measure(sweep: Sweep, residual: Residual, b: Array, product: Array, scales: Any) -> None:
    sweep.run(_true_residual, residual, b, product, scales, sweep)


class Gauge:
    """Takes the norms of true residuals, each scaled by a power of two that keeps it in range.

    Attributes
    ----------
    scales
        The first is that of `r` itself.
    summation
        Its first sum is the latest ``r . M r``, for the diagonal preconditioner.
    """

    def __init__(self, residual: Residual) -> None:
        self._residual = residual
        self.scales = [1.0] * (1 if residual.weights is None else 4)
        self.summation = Summation(residual.r.device, len(residual.r), 1 + len(self.scales))

    def reset(self) -> None:
        """Forget the scales of another right-hand side."""
        self.scales = [1.0] * len(self.scales)

    def measure(self, b: Buffer, product: Buffer | None) -> list[float]:
        """Set `r` to ``b - product``, scaled. Return the norms."""
        residual, summation, scales = self._residual, self.summation, self.scales
        # An empty vector stands for none, which spares compiling a second kernel.
        product = Buffer.empty(b.device, 0, residual.wide) if product is None else product
        # Well inside the range of the vectors' type, even once the residual has shrunk.
        safe = 2.0 ** (np.finfo(residual.r.dtype).maxexp // 4)
        most = 2.0 ** (np.finfo(residual.wide).maxexp - 4)
        for attempt in range(1, _MOST_RESCALINGS + 1):
            summation.launch(_measure)(summation.sweep, residual, b, product, tuple(scales))
            squares = transfer.read(summation.totals())[1:].tolist()
            pairs = list(zip(scales, squares, strict=True))
            better = [_rescaled(scale, square, safe, most) for scale, square in pairs]
            if better == scales or attempt == _MOST_RESCALINGS:
                break
            # The second and third norms are those of the scaled residual, so that settles first.
            scales[:] = better if better[0] == scales[0] else [better[0], *scales[1:]]
        norms = [math.sqrt(square) / scale for scale, square in pairs]
        norms[1:3] = [norm / scales[0] for norm in norms[1:3]]
        return norms


def _rescaled(scale: float, square: float, safe: float, most: float) -> float:
    """Return the power of two by which to scale a norm whose scaled square came out so."""
    if 1 / safe <= square <= safe or math.isnan(square):
        return scale
    if 0 < square < math.inf:
        factor = 2.0 ** -(math.frexp(square)[1] // 2)
    else:
        factor = safe**2 if square == 0 else safe**-2
    return min(max(scale * factor, 1 / most), most)

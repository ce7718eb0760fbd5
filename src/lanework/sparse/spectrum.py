"""An estimate of the largest eigenvalue of a matrix over its diagonal, for polynomial methods."""

from __future__ import annotations

import math

import numpy as np

from lanework.lang import random
from lanework.lang.function import func
from lanework.lang.intrinsics import index
from lanework.lang.types import Array, Scalar
from lanework.primitives.summation import Partials, Summation, Sweep
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.operators import Operator

_HALVINGS = 40
# A vector this much shorter than the one before is rounding: the Krylov space has ended.
_EXHAUSTED = 1e-10


@func
def _noise(i: int, inside: bool, inverse: Array, r: Array, old: Array, z: Array) -> tuple[Scalar]:
    value = weight = r.dtype.type(0)
    if inside:
        weight, size = inverse[i], random.uniform(0, 0, i) - 0.5
        value = size / math.sqrt(abs(weight)) if weight else 0
        r[i], old[i], z[i] = value, 0, value * weight
    return (value * (value * weight),)


@kernel(checked=False)
def _start(sweep: Sweep, inverse: Array, r: Array, old: Array, z: Array) -> None:
    sweep.run(_noise, inverse, r, old, z)


@func
def _next(
    i: int, inside: bool, along: Scalar, back: Scalar, vectors: tuple[Array, ...]
) -> tuple[Scalar]:
    inverse, r, old, z, q = vectors
    value = scaled = r.dtype.type(0)
    if inside:
        value = old[i] = q[i] - along * r[i] - back * old[i]
        scaled = z[i] = value * inverse[i]
    return (value * scaled,)


@kernel(checked=False)
def _advance(
    sweep: Sweep,
    dots: Partials,
    norms: Partials,
    orthogonal: bool,
    step: int,
    history: Array,
    vectors: tuple[Array, ...],
) -> None:
    dot, norm = dots.total(0), norms.total(0)
    if index() == 0:
        history[step] = dot, norm
    along = dot / norm if orthogonal else 0
    back = norm / history[step - 1, 1] if orthogonal and step > 0 else 0
    sweep.run(_next, along, back, vectors)


def _largest_of_tridiagonal(diagonal: list[float], squares: list[float]) -> float:
    """Bisect by Sturm's sequence, given the square of each entry before the diagonal."""
    low, high = 0.0, max(diagonal) + 2 * math.sqrt(max(squares))
    for _ in range(_HALVINGS):
        middle, pivot = (low + high) / 2, 1.0
        for entry, square in zip(diagonal, squares, strict=True):
            if (pivot := middle - entry - square / pivot) <= 0:
                low = middle
                break
        else:
            high = middle
    return high


def largest_eigenvalue(
    A: Operator, inverse_diagonal: Buffer, steps: int = 8, *, hermitian: bool = True
) -> float:
    """Estimate it from below, for a real matrix whose diagonal has one sign.

    This takes Lanczos steps, or for an unsymmetric matrix steps of the power method. The host waits
    once. The result is NaN if the matrix's values are not finite.
    """
    device, size, dtype = inverse_diagonal.device, len(inverse_diagonal), inverse_diagonal.dtype
    r, old, z, q = (Buffer.empty(device, size, dtype) for _ in range(4))
    history = Buffer.empty(device, (steps, 2), dtype)
    norms, later = Summation(device, size, 1), Summation(device, size, 1)
    norms.launch(_start)(norms.sweep, inverse_diagonal, r, old, z)
    for step in range(steps):
        totals = A.apply_and_dot(z, q).partials(), norms.partials()
        vectors = inverse_diagonal, r, old, z, q
        later.launch(_advance)(later.sweep, *totals, hermitian, step, history, vectors)
        r, old, norms, later = old, r, later, norms
    dots, lengths = transfer.read(history).astype(np.float64).T.tolist()
    if not math.isfinite(dots[0]):
        return math.nan
    diagonal, squares = [dots[0] / lengths[0] if lengths[0] else 1.0], [0.0]
    for dot, length, before in zip(dots[1:], lengths[1:], lengths, strict=False):
        if not before or not length / before > _EXHAUSTED:
            break
        diagonal.append(dot / length)
        squares.append(length / before)
    if not hermitian:
        return max(math.sqrt(squares[-1]), diagonal[0])
    return _largest_of_tridiagonal(diagonal, squares)

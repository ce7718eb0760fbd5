"""Starting vectors, and the scale, sign and residual of a result."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanework.lang.function import func
from lanework.lang.intrinsics import index
from lanework.lang.types import Array, Scalar
from lanework.linalg.scalars import conjugate, divided, plus_square
from lanework.primitives import reductions
from lanework.primitives.summation import Summation, Sweep
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.runtime.operation import working_device
from lanework.sparse.eigen.search import magnitude, parts_of_vector, relative
from lanework.sparse.krylov.residual import load
from lanework.sparse.operators import Operator, inner, parts_of
from lanework.sparse.vectors import noise


@func
def _difference(i: int, inside: bool, y: Array, x: Array, multiple: Scalar) -> tuple[Scalar]:
    square = np.float64(0)
    if inside:
        square = plus_square(y[i] if x is None else y[i] - multiple * x[i], square)
    return (square,)


@kernel(checked=False)
def _add_squares(sweep: Sweep, y: Array, x: Array, value: Array) -> None:
    sweep.run(_difference, y, x, None if x is None else load(value, 0, x.dtype))


def squared_length(y: Buffer, x: Buffer | None = None, value: Buffer | None = None) -> Buffer:
    """Return that of `y`, or of ``y - value x``, where the value is given as real numbers."""
    adding = Summation(y.device, len(y), 1)
    adding.launch(_add_squares)(adding.sweep, y, x, value)
    return adding.totals()


@kernel(checked=False)
def _divide(x: Array, square: Array, positive: bool, unit: Array) -> None:
    value = divided(x[index()], math.sqrt(square[0]))
    unit[index()] = abs(value) if positive else value


def normalised(x: Buffer, positive: bool = False) -> Buffer:
    """Return a vector over its length. If `positive`, its elements lose their signs."""
    unit = Buffer.empty(x.device, len(x), x.dtype)
    _divide.over(len(x))(x, squared_length(x), positive, unit)
    return unit


@kernel(checked=False)
def _draw(x: Array) -> None:
    x[index()] = noise(index())


def starting_vector(size: int, dtype: Any, positive: bool) -> Buffer:
    """Return a unit vector of noise, or else of equal elements, which no Perron vector escapes."""
    x = Buffer.empty(working_device(), size, dtype)
    if positive:
        transfer.fill(x, 1 / math.sqrt(size))
        return x
    _draw.over(size)(x)
    return normalised(x)


@kernel(checked=False)
def _measure(x: Array, magnitudes: Array) -> None:
    magnitudes[index()] = abs(x[index()])


@kernel(checked=False)
def _turn(x: Array, greatest: Array, turned: Array) -> None:
    pivot = x[greatest[0]]
    value = x[index()] * divided(conjugate(pivot), abs(pivot)) + 0
    turned[index()] = abs(pivot) if index() == greatest[0] else value


def with_fixed_sign(x: Buffer) -> Buffer:
    """Return the multiple of a vector in which the first of its greatest elements is positive."""
    magnitudes, turned = (Buffer.empty(x.device, len(x), kind) for kind in (np.float64, x.dtype))
    _measure.over(len(x))(x, magnitudes)
    _turn.over(len(x))(x, reductions.argmax(magnitudes, keepdims=True), turned)
    return turned


@func
def _dot(i: int, inside: bool, x: Array, y: Array) -> tuple[Scalar, ...]:
    return inner(x[i], y[i], x.dtype) if inside else inner(0, 0, x.dtype)


@kernel(checked=False)
def _add_dots(sweep: Sweep, x: Array, y: Array) -> None:
    sweep.run(_dot, x, y)


@kernel(checked=False)
def _conjugate(x: Array, out: Array) -> None:
    out[index()] = conjugate(x[index()])


def _dotted(x: Buffer, y: Buffer) -> Buffer:
    adding = Summation(x.device, len(x), parts_of(x.dtype))
    adding.launch(_add_dots)(adding.sweep, x, y)
    return adding.totals()


def overlap(left: Buffer, right: Buffer) -> float:
    """Return the magnitude of the product of eigenvectors of a matrix and of its transpose."""
    dtype = np.promote_types(left.dtype, right.dtype)
    conjugated = Buffer.empty(left.device, len(left), dtype)
    _conjugate.over(len(left))(left, conjugated)
    parts = transfer.read(_dotted(conjugated, transfer.converted(right, dtype)))
    return magnitude(complex(*parts.tolist()))


def product(A: Operator, x: Buffer) -> Buffer:
    """Return ``A @ x``. A real operator is given only real vectors."""
    y = Buffer.empty(x.device, len(x), x.dtype)
    if x.dtype.kind != "c" or A.dtype.kind == "c":
        A.apply(x, y)
        return y
    for part, target in zip(parts_of_vector(x), parts_of_vector(y), strict=True):
        transfer.copy(product(A, transfer.duplicate(part)), target)
    return y


def measured(A: Operator, x: Buffer, value: complex | None) -> tuple[complex, float]:
    """Return the eigenvalue, by default a unit vector's Rayleigh quotient, and the residual."""
    y, parts = product(A, x), parts_of(x.dtype)
    if value is None:
        reals = _dotted(x, y)
    else:
        reals = transfer.write(np.array([value.real, value.imag][:parts]), x.device)
    residual = math.sqrt(transfer.read(squared_length(y, x, reals))[0])
    value = complex(*transfer.read(reals).tolist())
    return value, relative(residual, magnitude(value))

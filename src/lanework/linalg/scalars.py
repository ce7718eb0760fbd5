"""Arithmetic that reads the same for real and complex numbers, with its roundings spelled out."""

from __future__ import annotations

from lanework.lang.function import func
from lanework.lang.intrinsics import fma
from lanework.lang.types import Scalar


@func
def multiply_add(a: Scalar, b: Scalar, total: Scalar) -> Scalar:
    """Return ``total + a * b`` for numbers of one type, with no product rounded by itself."""
    if total.dtype.kind == "c":
        real = fma(-a.imag, b.imag, fma(a.real, b.real, total.real))
        imag = fma(a.imag, b.real, fma(a.real, b.imag, total.imag))
        return total.dtype.type(real, imag)
    if total.dtype.kind == "f":
        return fma(a, b, total)
    return total + a * b


@func
def plus_square(value: Scalar, total: Scalar) -> Scalar:
    """Add the square of a number's magnitude to a real one."""
    total = fma(value.real, value.real, total)
    return fma(value.imag, value.imag, total) if value.dtype.kind == "c" else total


@func
def conjugate(value: Scalar) -> Scalar:
    """Return the complex conjugate."""
    return value.conjugate() if value.dtype.kind == "c" else value


@func
def scaled(value: Scalar, factor: Scalar) -> Scalar:
    """Multiply by a real number."""
    if value.dtype.kind == "c":
        return value.dtype.type(value.real * factor, value.imag * factor)
    return value * factor


@func
def divided(value: Scalar, divisor: Scalar) -> Scalar:
    """Divide by a real number."""
    if value.dtype.kind == "c":
        return value.dtype.type(value.real / divisor, value.imag / divisor)
    return value / divisor


@func
def largest_part(value: Scalar) -> Scalar:
    """Return the larger magnitude of a number's two parts."""
    return max(abs(value.real), abs(value.imag)) if value.dtype.kind == "c" else abs(value)

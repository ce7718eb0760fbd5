"""Operators that no processor has an instruction for, written once for every back end."""

import math

from lanework.lang.function import func
from lanework.lang.intrinsics import like
from lanework.lang.types import Scalar


@func
def float_divmod(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """Return ``a // b`` and ``a % b`` for two floats of one type, rounded as NumPy does."""
    remainder = math.fmod(a, b)
    if b == 0:
        return a / b, remainder
    ratio = (a - remainder) / b
    if remainder == 0:
        remainder = math.copysign(0, b)
    elif (b < 0) != (remainder < 0):
        remainder += b
        ratio -= 1
    if ratio == 0:
        return math.copysign(0, a / b), remainder
    # The ratio is a whole number but for rounding, so take the nearest.
    whole = math.floor(ratio)
    return (whole + 1 if ratio - whole > 0.5 else whole), remainder


@func
def integer_power(base: Scalar, exponent: Scalar) -> Scalar:
    """Return ``base ** exponent`` for two integers of one type, by repeated squaring."""
    power = like(1, base)
    while exponent > 0:
        if exponent & 1:
            power *= base
        base *= base
        exponent >>= 1
    return power

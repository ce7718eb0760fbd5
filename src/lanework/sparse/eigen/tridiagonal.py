"""Lanczos's small matrix, in serial code, so that no machine's LAPACK has a say."""

from __future__ import annotations

import math

import numpy as np

from lanework.lang.types import Array
from lanework.runtime.serial import serial

_INVERSE_ITERATIONS = 3
_SPACING = 2.0**-52


@serial
def greatest_eigenpair(diagonal: Array, beside: Array, pivots: Array, vector: Array) -> float:
    """Return the eigenvalue and write its unit vector. `pivots` is scratch.

    ``beside[k]`` joins rows k and k + 1. The matrix must not be zero.
    """
    size, low, radius = len(diagonal), max(diagonal), np.float64(0)
    for k in range(size):
        radius = max(radius, abs(diagonal[k]) + 2 * abs(beside[k]))
    # A shift above all eigenvalues leaves a definite matrix, whose pivots are all positive.
    high = 2 * radius
    while high - low > _SPACING * radius * 2:
        middle = (low + high) / 2
        pivot, k = middle - diagonal[0], 1
        while pivot > 0 and k < size:
            pivot, k = middle - diagonal[k] - beside[k - 1] * beside[k - 1] / pivot, k + 1
        low, high = (low, middle) if pivot > 0 else (middle, high)
    shift = high + 2 * _SPACING * radius
    for k in range(size):
        pivots[k] = (
            shift - diagonal[k] - (beside[k - 1] * beside[k - 1] / pivots[k - 1] if k else 0)
        )
        # Of several copies of an eigenvalue, this start favours the one that the first vector has.
        vector[k] = k == 0
    for _ in range(_INVERSE_ITERATIONS):
        for k in range(1, size):
            vector[k] += beside[k - 1] / pivots[k - 1] * vector[k - 1]
        for k in range(size - 1, -1, -1):
            later = beside[k] * vector[k + 1] if k + 1 < size else 0
            vector[k] = (vector[k] * radius + later) / pivots[k]
        length = math.sqrt(sum(each * each for each in vector))
        for k in range(size):
            vector[k] /= length
    return float(low + high) / 2

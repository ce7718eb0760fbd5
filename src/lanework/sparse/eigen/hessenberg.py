"""Arnoldi's small matrix, in serial code, so that no machine's LAPACK has a say.

All of it is complex. A real matrix stays real under real shifts and conjugate pairs of them.
"""

from __future__ import annotations

import cmath
import math

import numpy as np

from lanework.lang.function import func
from lanework.lang.types import Array, Scalar
from lanework.linalg.scalars import divided, largest_part, plus_square, scaled
from lanework.runtime.serial import serial

_SPACING = 2.0**-52
_MOST_SWEEPS = 100
_INVERSE_ITERATIONS = 2


@func
def _rotation(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """Return the unit vector along two numbers, which are not both zero."""
    size = max(largest_part(a), largest_part(b))
    c, s = divided(a, size), divided(b, size)
    length = math.sqrt(plus_square(c, plus_square(s, np.float64(0))))
    return divided(c, length), divided(s, length)


@func
def _turn_rows(H: Array, i: int, c: Scalar, s: Scalar, first: int, stop: int) -> None:
    for k in range(first, stop):
        a, b = H[i, k], H[i + 1, k]
        H[i, k], H[i + 1, k] = c.conjugate() * a + s.conjugate() * b, c * b - s * a


@func
def _turn_columns(H: Array, i: int, c: Scalar, s: Scalar, first: int, stop: int) -> None:
    _turn_rows(H.T, i, c.conjugate(), s.conjugate(), first, stop)


@func
def _chase(H: Array, Q: Array, low: int, high: int, start: tuple[Scalar, Scalar, Scalar]) -> None:
    """Make one QR step on the block from `low` to `high`, given the first column of its shifts.

    Without `Q`, only that block is kept up to date.
    """
    top, stop = (low, high + 1) if Q is None else (0, len(H))
    x, y, z = start
    for k in range(low, high):
        if k > low:
            x, y, z = H[k, k - 1], H[k + 1, k - 1], H[k + 2, k - 1] if k + 1 < high else 0j
        for i in range(k + 1, k - 1, -1):
            a, b = (y, z) if i > k else (x, y)
            if b != 0:
                c, s = _rotation(a, b)
                y = c.conjugate() * a + s.conjugate() * b
                _turn_rows(H, i, c, s, max(k - 1, low), stop)
                _turn_columns(H, i, c, s, top, min(k + 4, high + 1))
                if k > low:
                    H[i + 1, k - 1] = 0
                if Q is not None:
                    _turn_columns(Q, i, c, s, 0, len(Q))


@func
def _block_start(H: Array, high: int) -> int:
    """Return where the block that ends in a row begins, and cut it off from the one above."""
    low = high
    while low > 0:
        around = largest_part(H[low, low]) + largest_part(H[low - 1, low - 1])
        if largest_part(H[low, low - 1]) <= _SPACING * (around or largest_part(H[low - 1, low])):
            H[low, low - 1] = 0
            break
        low -= 1
    return low


@serial
def triangulate(H: Array) -> None:
    """Leave a Hessenberg matrix's eigenvalues on its diagonal. The rest is of no use."""
    high, sweeps = len(H) - 1, 0
    while high > 0:
        low = _block_start(H, high)
        if low == high or sweeps == _MOST_SWEEPS:
            high, sweeps = high - 1, 0
            continue
        # Wilkinson's shift. Now and then another ends a cycle, as on a permutation.
        sweeps += 1
        half = scaled(H[high - 1, high - 1] - H[high, high], 0.5)
        product = H[high - 1, high] * H[high, high - 1]
        root = cmath.sqrt(half * half + product)
        far = half + root if (half.conjugate() * root).real >= 0 else half - root
        shift = H[high, high] - (product / far if far != 0 else 0j)
        if sweeps % 8 == 0:
            shift += complex(0.75, 0.25) * largest_part(H[high, high - 1])
        _chase(H, None, low, high, (H[low, low] - shift, H[low + 1, low], 0j))


@func
def _length(vector: Array) -> Scalar:
    total = np.float64(0)
    for each in vector:
        total = plus_square(each, total)
    return math.sqrt(total)


@serial
def ritz_vector(H: Array, value: complex, work: Array, best: Array) -> float:
    """Write the unit vector s that inverse iteration finds, and return ``|H s - value s|``.

    `H` has one more row than columns, and `work` is square with two more rows than that.
    """
    size, least, floor = len(best), np.float64(math.inf), np.float64(0)
    R, vector, rotations = work[:size], work[size], work[size + 1 :]
    for i in range(size):
        for k in range(size):
            R[i, k] = H[i, k] - (value if i == k else 0j)
            floor = max(floor, _SPACING * largest_part(H[i, k]))
        vector[i] = 1
    for i in range(size - 1):
        c, s = _rotation(R[i, i], R[i + 1, i]) if R[i + 1, i] != 0 else (1 + 0j, 0j)
        rotations[0, i], rotations[1, i] = c, s
        _turn_rows(R, i, c, s, i, size)
    # The first round starts from the triangle alone, which favours the least singular value.
    for round_ in range(_INVERSE_ITERATIONS + 1):
        for i in range(size - 1 if round_ else 0):
            _turn_rows(vector[:, None], i, rotations[0, i], rotations[1, i], 0, 1)
        for i in range(size - 1, -1, -1):
            total = vector[i]
            for k in range(i + 1, size):
                total -= R[i, k] * vector[k]
            vector[i] = total / (R[i, i] if largest_part(R[i, i]) > floor else complex(floor or 1))
            large = largest_part(vector[i])
            if large > 2.0**100:
                for k in range(size):
                    vector[k] = divided(vector[k], large)
        length, squares = _length(vector[:size]), np.float64(0)
        for i in range(size):
            vector[i] = divided(vector[i], length)
        for i in range(size + 1):
            total = -value * vector[i] if i < size else 0j
            for k in range(max(i - 1, 0), size):
                total += H[i, k] * vector[k]
            squares = plus_square(total, squares)
        if not round_ or squares < least:
            least = squares
            for i in range(size):
                best[i] = vector[i]
    return math.sqrt(least)


@serial
def shorten(whole: Array, Q: Array, shifts: Array, paired: bool, kept: int) -> None:
    """Filter some shifts out of an Arnoldi factorisation, so that its first columns are another.

    `Q`, at first the identity, becomes the new basis in terms of the old. If `paired`, a shift that
    is not real brings its conjugate.
    """
    size = whole.shape[1]
    H = whole[:size]
    for shift in shifts:
        high = len(H) - 1
        while high > 0:
            low = _block_start(H, high)
            if low < high:
                x, y, z = H[low, low] - shift, H[low + 1, low], 0j
                if paired and shift.imag != 0:
                    z = y * H[low + 2, low + 1] if low + 1 < high else 0j
                    x = plus_square(x, np.float64(0)) + H[low, low + 1] * y
                    y *= H[low, low] + H[low + 1, low + 1] - 2 * shift.real
                _chase(H, Q, low, high, (x, y, z))
            high = low - 1
    # The new residual is made of the first vector that is dropped, and of the old residual.
    inner, outer = H[kept, kept - 1], whole[size, size - 1] * Q[size - 1, kept - 1]
    c, s = _rotation(inner, outer) if inner != 0 or outer != 0 else (0j, 1 + 0j)
    H[kept, kept - 1] = (c.conjugate() * inner + s.conjugate() * outer).real
    for i in range(size):
        Q[i, kept] *= c
    Q[size, kept] = s


@serial
def transform(gram: Array, T: Array, work: Array) -> None:
    """Put ``T.H @ G @ T`` in the corner of a Gram matrix G that is stored less the identity."""
    for i in range(len(T)):
        for k in range(T.shape[1]):
            work[i, k] = T[i, k] + sum(gram[i, j] * T[j, k] for j in range(len(T)))
    for i in range(T.shape[1]):
        for k in range(T.shape[1]):
            gram[i, k] = sum(T[j, i].conjugate() * work[j, k] for j in range(len(T)))
            gram[i, k] -= int(i == k)

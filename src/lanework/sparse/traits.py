"""What a solver wants to know of a matrix before it begins."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanework.lang.function import func
from lanework.lang.intrinsics import index
from lanework.lang.types import Array, Scalar
from lanework.primitives.summation import Summation, Sweep, widest_float
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.runtime.operation import working_device
from lanework.sparse.compressed import CompressedRows
from lanework.sparse.operators import MatrixOperator, Operator, reciprocal

# An entry may differ from its mirror image by so many units in the last place.
_ROUNDING = 1000


@dataclass(frozen=True)
class Traits:
    """A square matrix's symmetry, to rounding, and its diagonal.

    `positive` and `negative` count the diagonal's entries by the sign of their real part.
    """

    hermitian: bool
    positive: int
    negative: int
    zeros: int

    @property
    def sign(self) -> int:
        """1 or -1 if the whole diagonal has that sign, as in a definite matrix, and otherwise 0."""
        if self.zeros or (self.positive and self.negative):
            return 0
        return -1 if self.negative else 1

    @property
    def looks_definite(self) -> bool:
        """Whether neither the symmetry nor the diagonal rules out that it is definite."""
        return self.hermitian and self.sign != 0


@kernel(checked=False)
def _draw(diagonal: Array, noise: Array, wide: Any) -> None:
    """Fill two vectors with noise, scaled so that every row of the matrix counts alike."""
    which, i = index()
    bits = np.uint64(2 * i + which + 1)
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        bits *= np.uint64(multiplier)
        bits ^= bits >> 31
    scale = 1.0 if diagonal is None else math.sqrt(abs(reciprocal(diagonal[i])))
    noise[which, i] = (wide(np.int32(bits >> 32)) * 2.0**-31) * scale


@func
def _asymmetry(i: int, inside: bool, noise: Array, products: Array, wide: Any) -> Any:
    terms = (wide(0),) * 3
    if inside:
        there, back = wide(noise[0, i]) * products[1, i], wide(noise[1, i]) * products[0, i]
        terms = (there.real - back.real, there.imag + back.imag, abs(there.real) + abs(there.imag))
    return terms


@kernel(checked=False)
def _compare(sweep: Sweep, noise: Array, products: Array) -> None:
    sweep.run(_asymmetry, noise, products, sweep.partials.dtype.type)


def is_hermitian(A: Operator, diagonal: Buffer | None = None) -> bool:
    """Say whether ``u . A v`` is the conjugate of ``v . A u``, to rounding, for vectors of noise.

    That costs two products, which is far less than to look up each entry's mirror image.
    """
    device, size = working_device(), A.shape[0]
    wide = widest_float(device)
    # An operator in single precision may refuse a wider vector.
    real = np.dtype(np.float32) if A.dtype.char in "fF" else wide
    kind = np.promote_types(wide, np.complex64) if A.dtype.kind == "c" else wide
    noise, products = (Buffer.empty(device, (2, size), dtype) for dtype in (real, kind))
    taken = np.promote_types(real, np.complex64) if A.dtype.kind == "c" else real
    _draw.over(noise.shape)(diagonal, noise, wide.type)
    for k in range(2):
        A.apply(transfer.converted(noise[k], taken), products[k])
    comparing = Summation(device, size, 3)
    comparing.launch(_compare)(comparing.sweep, noise, products)
    *differences, spread = transfer.read(comparing.totals()).tolist()
    allowed = _ROUNDING * float(np.finfo(real).eps) * spread / math.sqrt(size or 1)
    return not max(map(abs, differences)) > allowed


@func
def _signs(i: int, inside: bool, diagonal: Array) -> tuple[Scalar, ...]:
    value = diagonal[i] if inside else diagonal.dtype.type(0)
    return np.int64(value.real > 0), np.int64(value.real < 0), np.int64(value == 0)


@kernel(checked=False)
def _count_signs(sweep: Sweep, diagonal: Array) -> None:
    sweep.run(_signs, diagonal)


def traits_of(A: Operator | CompressedRows) -> Traits:
    """Look at a square matrix, or an operator that has a diagonal."""
    A = A if isinstance(A, Operator) else MatrixOperator(A)
    diagonal = A.diagonal(A.dtype if A.dtype.kind in "fc" else widest_float(working_device()))
    counting = Summation(diagonal.device, len(diagonal), 3, np.int64)
    counting.launch(_count_signs)(counting.sweep, diagonal)
    return Traits(is_hermitian(A, diagonal), *transfer.read(counting.totals()).tolist())

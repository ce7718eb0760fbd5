"""A Chebyshev polynomial in the matrix, scaled by its diagonal.

It is so many steps of Chebyshev's iteration from zero. Each is one product, which does the rest of
the step in its own kernel, and none needs a dot product.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, override

import numpy as np

from lanework import primitives
from lanework.lang.function import func
from lanework.lang.intrinsics import index
from lanework.lang.types import Array, Scalar
from lanework.linalg.scalars import scaled
from lanework.primitives.summation import Summation
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.runtime.operation import working_device
from lanework.sparse.compressed import CompressedRows
from lanework.sparse.operators import MatrixOperator, Operator
from lanework.sparse.preconditioners import Breakdown, Preconditioner, floating_type, require_count
from lanework.sparse.products import multiply_then
from lanework.sparse.spectrum import largest_eigenvalue
from lanework.sparse.traits import Traits

_HIGHEST_DEGREE = 1000
# Lanczos's estimate is from below, and after so many steps is all but surely within this factor.
_STEPS, _MARGIN = 20, 1.08
# Gershgorin's bound needs no estimate where it is this low, as in a diagonally dominant matrix.
_TIGHT_BOUND = 2.1


@kernel(checked=False)
def _bound_rows(A: CompressedRows, inverse: Array, bounds: Array) -> None:
    """Add up the rows of ``|inverse * A|``, and of the like matrix that is scaled on both sides."""
    row, kind = index(), inverse.dtype.type
    plain = balanced = bounds.dtype.type(0)
    for entry in range(A.row_starts[row], A.row_starts[row + 1]):
        size = abs(kind(A.values[entry]))
        plain, balanced = plain + size, balanced + size * math.sqrt(abs(inverse[A.columns[entry]]))
    bounds[0, row], bounds[1, row] = (
        plain * abs(inverse[row]),
        balanced * math.sqrt(abs(inverse[row])),
    )


def _inverse_diagonal(A: Operator, dtype: np.dtype[Any]) -> Buffer:
    if isinstance(inverse := A.inverse_diagonal(dtype), Buffer):
        return inverse
    transfer.fill(vector := Buffer.empty(working_device(), A.shape[0], dtype), inverse)
    return vector


def _spectral_bound(A: Operator, inverse: Buffer, definite: bool) -> float:
    """Return a number that no eigenvalue of ``inverse * A`` exceeds."""
    if not len(inverse):
        return 1.0
    can_estimate, bound = definite and inverse.dtype.kind == "f", math.inf
    if isinstance(A, MatrixOperator):
        bounds = Buffer.empty(inverse.device, (2, len(inverse)), np.finfo(inverse.dtype).dtype)
        _bound_rows.over(len(inverse))(A.rows, inverse, bounds)
        bound = max(float(transfer.read(primitives.max(bounds, axis=1)).min()), 1.0)
    elif not can_estimate:
        raise Breakdown(
            "without entries, chebyshev needs a real symmetric operator with a diagonal of one sign"
        )
    if can_estimate and bound > _TIGHT_BOUND:
        bound = min(bound, max(_MARGIN * largest_eigenvalue(A, inverse, _STEPS), 2.0))
    if not math.isfinite(bound):
        raise Breakdown("the matrix overflows when it is divided by its diagonal")
    return bound


class _Step(NamedTuple):
    """One step from `current`. The iterate before is `previous`, or zero in the `first` step."""

    r: Array
    inverse: Array
    current: Array
    previous: Array
    momentum: float
    length: float
    first: bool

    @func
    def following(self, row: int, product: Scalar) -> Scalar:
        kind, here = self.r.dtype.type, self.current[row]
        before = kind(0) if self.first else self.previous[row]
        correction = scaled((self.r[row] - product) * kind(self.inverse[row]), self.length)
        return here + (scaled(here - before, self.momentum) + correction)


@kernel(checked=False)
def _begin(r: Array, inverse: Array, length: float, current: Array) -> None:
    current[index()] = scaled(r[index()] * r.dtype.type(inverse[index()]), length)


@func
def _advance(row: int, product: Scalar, step: _Step) -> None:
    step.previous[row] = step.following(row, product)


@func
def _conclude(row: int, product: Scalar, step: _Step, finish: Any, arguments: Any) -> Any:
    return finish(row, step.following(row, product), *arguments)


@func
def _store(row: int, value: Scalar, z: Array) -> None:
    z[row] = value


class Chebyshev(Preconditioner):
    """A polynomial of `degree` in ``A / diagonal``, which takes so many products.

    Attributes
    ----------
    degree
    interval
        The eigenvalues on which the polynomial is nearest to their inverses. It is positive on
        those below. Where eigenvalues may be complex, the interval shrinks to its centre, which
        makes the steps those of damped Jacobi.
    """

    name = "chebyshev"

    def __init__(self, A: Operator, traits: Traits, *, degree: int = 4) -> None:
        self.degree = require_count("degree", degree, _HIGHEST_DEGREE)
        self.shape, self.dtype = A.shape, floating_type(A)
        self.symmetric = traits.hermitian and traits.sign != 0
        self._inverse, self.recordable = _inverse_diagonal(A, self.dtype), A.recordable
        # Of a matrix only the storage is kept, and not its rows as well.
        self._multiply_then: Callable[..., Summation] = A.apply_then
        if isinstance(A, MatrixOperator):
            self._multiply_then = functools.partial(multiply_then, A.storage)
        highest = _spectral_bound(A, self._inverse, self.symmetric)
        lowest = highest / (2 * (self.degree + 1) ** 2 if self.symmetric else 8)
        if self.symmetric:
            # Gershgorin's discs are centred on 1, so one that ends below 2 begins above 0.
            lowest = max(lowest, 2 - highest)
        centre = (highest + lowest) / 2
        radius = (highest - lowest) / 2 * self.symmetric
        self.interval = centre - radius, centre + radius
        self._first_length, self._steps = 1 / centre, []
        ratio = radius / centre
        for _ in range(self.degree):
            length = 2 / (2 * centre - ratio * radius)
            self._steps.append((ratio * length * radius / 2, length))
            ratio = length * radius / 2

    @override
    def apply(self, x: Buffer, y: Buffer) -> None:
        self.apply_then(x, y, _store, y)

    @override
    def apply_then(
        self, x: Buffer, y: Buffer, finish: Any, *arguments: Any, sums: int = 0
    ) -> Summation:
        current, previous = (Buffer.empty(x.device, len(x), x.dtype) for _ in range(2))
        _begin.over(len(x))(x, self._inverse, self._first_length, current)
        for number, coefficients in enumerate(self._steps):
            step = _Step(x, self._inverse, current, previous, *coefficients, number == 0)
            if number + 1 < self.degree:
                self._multiply_then(current, y, _advance, step)
                current, previous = previous, current
        return self._multiply_then(current, y, _conclude, step, finish, arguments, sums=sums)

    def __repr__(self) -> str:
        return "<chebyshev: degree {} on [{:.3g}, {:.3g}]>".format(self.degree, *self.interval)

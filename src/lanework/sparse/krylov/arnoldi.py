"""An orthogonal basis that grows by a vector in each iteration, in two passes over it.

Modified Gram-Schmidt takes a pass for each vector, and the classical kind is unstable. But the
modified coefficients are ``inv(I + L) @ (V.H @ w)``, where `L` is the strict lower triangle of
``V.H @ V``. So the pass that takes ``V.H @ w`` also takes the newest row of `L`, one block extends
the inverse, and a second pass subtracts (Swirydowicz and others, 2021).

The vectors are not normalised, which would take a third pass. The reciprocals of their lengths are
kept instead.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lanework.lang.function import func
from lanework.lang.intrinsics import barrier, block_index, block_threads, thread_index, unroll
from lanework.lang.types import Array, Const, Scalar
from lanework.linalg.scalars import conjugate, multiply_add
from lanework.primitives.summation import Partials, Summation, Sweep
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.krylov.residual import load
from lanework.sparse.operators import inner, parts_of

AT_ONCE = 4
"""So many vectors are read together."""


class Basis(NamedTuple):
    """The rows of `vectors` up to ``newest[0]`` are in use, and `shrinks` would normalise them.

    `inverse` is that of ``I + L``. `coefficients` has `AT_ONCE` places to spare.
    """

    vectors: Array
    newest: Array
    shrinks: Array
    inverse: Array
    coefficients: Array

    @func
    def combination(self, i: int, count: int) -> Scalar:
        """Return an element of the first vectors' sum, each times its coefficient."""
        total = self.coefficients.dtype.type(0)
        for first in range(0, count, AT_ONCE):
            # Past the end the coefficients are 0, and the last vector is still in the cache.
            values = tuple(self.vectors[min(first + k, count - 1), i] for k in unroll(AT_ONCE))
            for k in unroll(AT_ONCE):
                coefficient = self.coefficients[first + k]
                total = multiply_add(coefficient, coefficient.dtype.type(values[k]), total)
        return total

    @func
    def end_coefficients(self, count: int) -> None:
        """Make the coefficients that `combination` reads past the end 0."""
        if thread_index() < AT_ONCE:
            self.coefficients[count + thread_index()] = 0

    @func
    def find_coefficients(self, dots: Array, column: Array) -> None:
        """Work out how much of each vector is in `w`, for one block.

        `dots` is what `Projector.project` returns. `column` gets the amounts of the normalised
        vectors, and `coefficients` those of the stored ones.
        """
        newest, wide, shrinks = int(self.newest[0]), self.coefficients.dtype, self.shrinks
        parts = 2 if wide.kind == "c" else 1
        for k in range(thread_index(), newest + 1, block_threads()):
            entry = wide.type(k == newest)
            for i in range(k, newest):
                overlap = load(dots, (2 * i + 1) * parts, wide) * shrinks[i] * shrinks[newest]
                entry -= conjugate(overlap) * self.inverse[i, k]
            self.inverse[newest, k] = entry
        barrier()
        for k in range(thread_index(), newest + 1, block_threads()):
            amount = wide.type(0)
            for i in range(k + 1):
                amount += self.inverse[k, i] * (load(dots, 2 * i * parts, wide) * shrinks[i])
            column[k], self.coefficients[k] = amount * shrinks[newest], amount * shrinks[k]
        self.end_coefficients(newest + 1)


@func
def _products(i: int, inside: bool, vectors: Array, w: Array, rows: Any, wide: Any) -> Any:
    first, newest = rows
    terms = inner(0, 0, wide) * (2 * AT_ONCE)
    if inside:
        others = w[i], vectors[newest, i]
        values = tuple(vectors[min(first + k, newest), i] for k in unroll(AT_ONCE))
        pairs = tuple(inner(v, others[0], wide) + inner(v, others[1], wide) for v in values)
        each = len(pairs[0])
        terms = tuple(pairs[k // each][k % each] for k in unroll(AT_ONCE * each))
    return terms


@kernel(checked=False)
def _project(sweep: Sweep, vectors: Array, newest: Array, w: Array, wide: Any, sums: Array) -> None:
    for first in range(0, int(newest[0]) + 1, AT_ONCE):
        own = sweep._replace(partials=sums[first // AT_ONCE * sweep.sums :])
        own.run(_products, vectors, w, (first, int(newest[0])), wide)
        barrier()


@kernel(checked=False)
def _fold(partials: Partials, newest: Array, each: Const[int], folded: Array) -> None:
    """Fold only the sums of the vectors that are in use. A block takes a piece of one sum."""
    which, piece = divmod(block_index(), folded.shape[1])
    if which < each * (newest[0] + 1):
        total = partials.total(which, piece * partials.capacity)
        if thread_index() == 0:
            folded[which, piece] = total


class Projector:
    """Takes the products of a basis's vectors with another vector, and with their newest."""

    def __init__(self, basis: Basis) -> None:
        vectors = basis.vectors
        self._basis, self._each = basis, 2 * parts_of(vectors.dtype)
        self._summation = Summation(vectors.device, vectors.shape[1], AT_ONCE * self._each)
        partials = self._summation.sweep.partials
        shape = -(-len(vectors) // AT_ONCE) * len(partials), partials.shape[1]
        self._sums = Buffer.empty(vectors.device, shape, partials.dtype)

    def project(self, w: Buffer) -> Buffer:
        """Return the two products of each vector in turn, as real numbers."""
        basis, summation, sums = self._basis, self._summation, self._sums
        wide: np.dtype[Any] = basis.coefficients.dtype
        summation.launch(_project)(summation.sweep, basis.vectors, basis.newest, w, wide, sums)
        threads = w.device.tuning.streaming_threads
        while sums.shape[1] > 1:
            partials = Partials(sums, 4 * threads)
            shape = len(sums), -(-sums.shape[1] // partials.capacity)
            sums = Buffer.empty(w.device, shape, sums.dtype)
            _fold.blocks(sums.size, threads)(partials, basis.newest, self._each, sums)
        return sums.reshape(len(sums))

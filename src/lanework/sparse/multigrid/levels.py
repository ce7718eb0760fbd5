"""A level's matrix with its smoother, and the cycle that goes through the levels.

A smoother is a few Jacobi steps, whose weights make them Chebyshev's polynomial of the fourth kind.
That needs only the top of the spectrum, and each step is one product with its update fused in.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from lanework.lang.function import func
from lanework.lang.intrinsics import index
from lanework.lang.types import Array, Scalar
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.multigrid.coarsest import DenseInverse
from lanework.sparse.operators import Operator
from lanework.sparse.preconditioners import Breakdown
from lanework.sparse.spectrum import largest_eigenvalue

# The polynomials' roots, sin(k pi / (2 degree + 1))**2, as shares of the largest eigenvalue.
ROOTS = {
    1: (0.75,),
    2: (0.9045085, 0.3454915),
    3: (0.9504844, 0.1882551, 0.6112605),
    4: (0.9698463, 0.4131759, 0.1169778, 0.75),
}
# The estimate of that eigenvalue is from below.
_MARGIN = 1.05


@func
def _relax(
    row: int, total: Scalar, b: Array, inverse: Array, weight: Scalar, x: Array, out: Array
) -> None:
    """Write a Jacobi step or, with no weight, the residual: one compiled kernel serves both."""
    residual = b[row] - total
    out[row] = x[row] + weight * inverse[row] * residual if weight else residual


@func
def _correct(row: int, total: Scalar, x: Array, out: Array) -> None:
    out[row] = x[row] + total


@kernel(checked=False)
def _relax_zero(b: Array, inverse: Array, weight: float, out: Array) -> None:
    out[index()] = weight * inverse[index()] * b[index()]


class Smoother:
    """Jacobi steps on a matrix. Where it is the last level's, they also stand in for a solution."""

    def __init__(self, A: Operator, inverse: Buffer, degree: int, hermitian: bool) -> None:
        self.A, self.inverse_diagonal = A, inverse
        self.top = largest_eigenvalue(A, inverse, hermitian=hermitian)
        if not 0 < self.top < math.inf:
            raise Breakdown("the matrix has values that are not finite, or far from definite")
        # Off the real axis only the first polynomial is small, so it is repeated.
        roots = ROOTS[degree] if hermitian else ROOTS[1] * degree
        self.weights = tuple(1 / (root * self.top * _MARGIN) for root in roots)

    def relax(self, b: Buffer, weight: float, x: Buffer, out: Buffer) -> None:
        """Write one Jacobi step from `x`, or with no weight the residual."""
        inverse = self.inverse_diagonal
        self.A.apply_then(x, out, _relax, b, inverse, inverse.dtype.type(weight), x, out)

    def improve(self, modes: Buffer) -> None:
        """Smooth guesses at the near null space, which also bends them to fit the boundary."""
        zero = transfer.zeros(modes.device, modes.shape[1], modes.dtype)
        spare = Buffer.empty(modes.device, modes.shape[1], modes.dtype)
        for k in range(len(modes)):
            self.relax(zero, 1 / self.top, modes[k], spare)
            self.relax(zero, 1 / self.top, spare, modes[k])

    def cycle(self, b: Buffer, result: Buffer, coarse: Coarse | None = None) -> None:
        """Smooth from zero, correct, and smooth again. This is symmetric if the matrix is."""
        # Each step writes the other vector, and the last must write the result.
        x, spare = Buffer.empty(b.device, len(b), b.dtype), result
        if coarse is not None:
            x, spare = spare, x
        _relax_zero.over(len(b))(b, self.inverse_diagonal, self.weights[0], x)
        for weight in self.weights[1:]:
            self.relax(b, weight, x, spare)
            x, spare = spare, x
        if coarse is not None:
            self.relax(b, 0.0, x, spare)
            coarse.correct(spare, x)
            x, spare = spare, x
        for weight in reversed(self.weights):
            self.relax(b, weight, x, spare)
            x, spare = spare, x


@dataclass(frozen=True)
class Level:
    """A matrix's size, and its inverse or else its smoother and any coarser level."""

    rows: int
    entries: int
    solver: DenseInverse | Smoother
    coarse: Coarse | None = None

    def apply(self, b: Buffer, x: Buffer) -> None:
        """Write an approximate solution, by one V-cycle."""
        if isinstance(self.solver, DenseInverse):
            self.solver.apply(b, x)
        else:
            self.solver.cycle(b, x, self.coarse)


@dataclass(frozen=True)
class Coarse:
    """The way to the next level and back."""

    restrict: Operator
    level: Level
    prolong: Operator

    def correct(self, residual: Buffer, x: Buffer) -> None:
        """Overwrite a residual of `x` with the corrected `x`."""
        b, error = (Buffer.empty(x.device, self.level.rows, x.dtype) for _ in range(2))
        self.restrict.apply(residual, b)
        self.level.apply(b, error)
        self.prolong.apply_then(error, residual, _correct, x, residual)

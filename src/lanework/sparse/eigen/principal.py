"""The eigenvalue of greatest magnitude, and its vector."""

from __future__ import annotations

# Few matrices need these, which bring SciPy's graph algorithms.
__lazy_modules__ = ["lanework.sparse.eigen.balancing", "lanework.sparse.eigen.components"]

import dataclasses
import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanework.lang.errors import ConvergenceError
from lanework.lang.types import Array
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.device import Device
from lanework.runtime.operation import operation, working_device
from lanework.sparse.compressed import CompressedRows, to_scipy, transposed
from lanework.sparse.eigen import unit_vectors
from lanework.sparse.eigen.arnoldi import Arnoldi
from lanework.sparse.eigen.balancing import balanced, restored
from lanework.sparse.eigen.components import Components
from lanework.sparse.eigen.lanczos import Lanczos
from lanework.sparse.eigen.scaling import Scaled, is_plainly_unsymmetric, survey
from lanework.sparse.eigen.search import Estimate, Problem, Search, parts_of_vector
from lanework.sparse.formats import Storage
from lanework.sparse.operators import MatrixOperator, Operator, as_operator, widened
from lanework.sparse.sources import compressed_rows
from lanework.sparse.traits import is_hermitian
from lanework.sparse.vectors import (
    ROUNDING,
    as_it_is,
    converted,
    like_matrix,
    require_float64,
    with_one_value,
)

# After so many products without an answer, the graph's components are looked at.
_PATIENCE = 400
# A residual must halve within so many products, or within as many as came before.
_LONGEST_STALL = 3000
_MOST_ATTEMPTS = 3
# A value in doubt is accepted if half its digits are sure, as those of a defective one are.
_LEAST_DOUBT = 1e-12
_ILL_CONDITIONED = (
    "the matrix is so far from normal that a small residual leaves the eigenvalue uncertain"
)
_SPARE_DIGITS, _LEAST_INNER_TOLERANCE = 1e-4, 1e-14


@dataclasses.dataclass(frozen=True)
class Eigenpair:
    """What `principal_eigenvector` found.

    Attributes
    ----------
    value : float or complex
        Complex only if the matrix is complex and not Hermitian, or if it is real and a conjugate
        pair dominates.
    vector : array
        Of length 1 in the 2-norm. Its element of greatest magnitude is real and positive.
    residual : float
        ``norm(A @ vector - value * vector) / abs(value)``, recomputed from the vector. It is 0 if
        the product is zero.
    iterations : int
        The products with `A` that the search took.
    method : str
        ``"lanczos"`` or ``"arnoldi"``.

    Examples
    --------
    >>> from lanework.sparse import principal_eigenvector
    >>> principal_eigenvector([[-3.0]])
    Eigenpair(value=-3.0, vector=array([1.]), residual=0.0, iterations=1, method='lanczos')
    """

    value: Any
    vector: Array
    residual: float
    iterations: int
    method: str


class _Found(NamedTuple):
    """A measured pair, and why it is no answer if it is none.

    It is `doubtful` if no residual, however small, would make it one.
    """

    value: complex
    vector: Buffer
    residual: float
    failure: str | None
    doubtful: bool = False


@operation
def principal_eigenvector(
    A: Any,
    *,
    tol: float = 1e-10,
    maxiter: int | None = None,
    device: str | Device | None = None,
) -> Eigenpair:
    """Find the eigenvalue of greatest magnitude, and a vector with ``A @ x = value * x``.

    Of several with that magnitude it takes the one of greatest real part, and then of greatest
    imaginary part. So for a matrix with no negative entry, bipartite or cyclic though its graph may
    be, the result is the Perron root and a vector with no negative element. The work is done in
    float64, by Lanczos's method if `A` is Hermitian and otherwise by Arnoldi's, and gives the same
    bits on every device.

    Parameters
    ----------
    A
        A square `Matrix` or anything that it takes, a `KernelOperator` or a ``LinearOperator``.
    tol
        The bound on the relative residual.
    maxiter
        The most products with `A`. By default 10 n, and at least 100,000.
    device
        Where to compute. By default, where `A` is.

    Returns
    -------
    Eigenpair
        Its vector is the kind of array that `A` is made of.

    Raises
    ------
    ValueError
        If `A` is empty or not square, or holds NaN or infinity.
    lanework.ConvergenceError
        If there is no answer, with the reason. Its ``solution`` is the last `Eigenpair`.

    Examples
    --------
    >>> import scipy.sparse
    >>> from lanework.sparse import principal_eigenvector
    >>> path = scipy.sparse.csr_array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
    >>> pair = principal_eigenvector(path)
    >>> round(pair.value**2, 9), pair.vector.round(4)
    (2.0, array([0.5   , 0.7071, 0.5   ]))
    """
    if not 0 < tol < 1:
        raise ValueError(f"tol must be above 0 and below 1, not {tol}")
    if maxiter is not None and operator.index(maxiter) < 1:
        raise ValueError(f"maxiter must be at least 1, not {maxiter}")
    require_float64("principal_eigenvector")
    is_operator = isinstance(A, Operator) or callable(A) or hasattr(A, "matvec")
    task = _Task(A if is_operator else compressed_rows(A), float(tol), maxiter)
    found = task.solve()
    # By parts, since a complex quotient would round, and turn an infinity into NaN.
    real, imaginary = (
        part / task.factor / task.factor for part in (found.value.real, found.value.imag)
    )
    is_real = task.hermitian or found.vector.dtype.kind != "c"
    pair = Eigenpair(
        real if is_real else complex(real, imaginary),
        like_matrix(A, found.vector),
        found.residual,
        task.problem.products,
        "lanczos" if task.hermitian else "arnoldi",
    )
    failure = found.failure
    if not failure and (math.isinf(real) or math.isinf(imaginary)):
        failure = "the eigenvalue is too large for float64"
    if failure:
        raise ConvergenceError(
            f"no eigenvector to tol={tol:g} after {pair.iterations:,} products: {failure}",
            pair,
        )
    return pair


class _Task:
    """One matrix, at a moderate scale, and the ways to its eigenvector."""

    def __init__(self, given: Any, tol: float, maxiter: int | None) -> None:
        A = as_operator(given, "A")
        if not (size := A.shape[0]):
            raise ValueError("a matrix of shape (0, 0) has no eigenvector")
        self._dtype = widened(A.dtype, working_device())
        self._rows = rows = A.rows if isinstance(A, MatrixOperator) else None
        values = survey(rows.values) if rows else None
        nonnegative = bool(values and values.nonnegative)
        self._start = unit_vectors.starting_vector(size, self._dtype, nonnegative)
        values = values or survey(unit_vectors.product(A, self._start))
        self.factor, faster = values.factor, None
        if isinstance(given, CompressedRows) and isinstance(A, MatrixOperator):
            lean = with_one_value(given, given.values) if values.equal else given
            A.storage = as_it_is(lean)
            faster = functools.partial(self._converted, lean, A.storage)
        most = maxiter or max(10 * size, 100_000)
        self.problem = Problem(self._scaled(A), nonnegative, tol, most, faster)
        # The sample spares most directed graphs the two products of the full test.
        self.hermitian = not (rows and is_plainly_unsymmetric(rows)) and is_hermitian(
            self.problem.A
        )

    def _scaled(self, A: Operator) -> Operator:
        return A if self.factor == 1 else Scaled(A, self.factor)

    def _converted(self, rows: CompressedRows, present: Storage, products: int) -> Operator:
        if (storage := converted(rows, products, present)) is present:
            return self.problem.A
        A = MatrixOperator(rows)
        A.storage = storage
        return self._scaled(A)

    def solve(self, balances: bool = True) -> _Found:
        """Return the answer, or the best that there is."""
        problem, found = self.problem, None
        if self.hermitian:
            search = Lanczos(problem, self._start)
            found = self._measured(search, search.run(problem.tol / 2, problem.maxiter))
            if not found.failure or problem.products >= problem.maxiter:
                return found
            # The matrix is only nearly Hermitian, or the vectors had lost their orthogonality.
            return self._finish(problem, Arnoldi(problem, found.vector))
        arnoldi = Arnoldi(problem, self._start)
        estimate = arnoldi.run(problem.tol / 2, min(_PATIENCE, problem.maxiter))
        if estimate.residual <= problem.tol and arnoldi.is_settled():
            found = self._finish(problem, arnoldi)
            if not found.failure:
                return found
        if self._rows:
            components = Components(self._rows)
            if balances and (similar := balanced(to_scipy(self._rows), components.within)):
                return self._by_balancing(*similar)
            if components.are_linked:
                return self._by_components(components)
        if null := self._vanishing_power(problem.products + 1):
            return null
        return found or self._confirmed(problem, arnoldi, self._rows)

    def _unit(self, x: Buffer) -> Buffer:
        x = unit_vectors.normalised(x, self.problem.nonnegative)
        return x if self.problem.nonnegative else unit_vectors.with_fixed_sign(x)

    def _measured(
        self, search: Search, estimate: Estimate, target: complex | None = None
    ) -> _Found:
        problem, x = search.problem, self._unit(search.vector(estimate.ritz))
        value, residual = unit_vectors.measured(problem.A, x, target)
        if residual <= problem.tol and estimate.doubt <= problem.tol:
            return _Found(value, x, residual, None)
        if problem.products >= problem.maxiter:
            failure = f"the limit was reached, with a residual of {residual:.1e}"
        elif max(estimate.residual, estimate.doubt) > problem.tol and not search.exhausted:
            failure = (
                f"the residual stopped falling, at {residual:.1e}; many eigenvalues have nearly "
                "the greatest magnitude, or the matrix is far from normal"
            )
        else:
            failure = (
                f"rounding keeps the residual at {residual:.1e}; the matrix is far from normal, or "
                "its products are not exact enough for this tol"
            )
        return _Found(value, x, residual, failure)

    def _finish(self, problem: Problem, search: Arnoldi, target: complex | None = None) -> _Found:
        """Run a search to its end. Start again from its vector if only rounding is in the way."""
        for _ in range(_MOST_ATTEMPTS):
            estimate = _persist(search)
            found = self._measured(search, estimate, target)
            stalled = max(estimate.residual, estimate.doubt) > problem.tol and not search.exhausted
            if not found.failure or stalled or problem.products >= problem.maxiter:
                break
            search = Arnoldi(problem, self._as_start(found.vector), target)
        return found

    def _confirmed(self, problem: Problem, search: Arnoldi, rows: CompressedRows | None) -> _Found:
        """Finish a search. If its value kept moving, bound the error by the left vector too."""
        found = self._finish(problem, search)
        if found.failure or rows is None or search.is_settled():
            return found
        turned, start = self._scaled(MatrixOperator(transposed(rows))), self._start
        closer, tight = found, min(problem.tol, _LEAST_INNER_TOLERANCE)
        for tol in (problem.tol, tight):
            right = dataclasses.replace(problem, tol=tol, faster=None)
            if tol < problem.tol:
                closer = self._finish(right, Arnoldi(right, self._as_start(found.vector)))
            left = dataclasses.replace(right, A=turned, tol=4 * tol)
            other = self._finish(left, Arnoldi(left, start, closer.value), closer.value)
            problem.products, start = left.products, self._as_start(other.vector)
            # To first order, the value's error is the residual over this product.
            overlap = unit_vectors.overlap(other.vector, closer.vector)
            residual = max(closer.residual, other.residual, ROUNDING)
            if residual <= overlap * math.sqrt(max(problem.tol, _LEAST_DOUBT)):
                return closer._replace(failure=None) if closer.residual <= problem.tol else found
        return found._replace(failure=_ILL_CONDITIONED, doubtful=True)

    def _as_start(self, x: Buffer) -> Buffer:
        """A complex vector's real part spans the same space under a real matrix."""
        real = x if x.dtype == self._dtype else transfer.duplicate(parts_of_vector(x)[0])
        return unit_vectors.normalised(real)

    def _by_balancing(self, similar: Any, exponents: NDArray[Any]) -> _Found:
        """Solve a similar matrix, with digits to spare, since scaling back magnifies errors."""
        problem = self.problem
        tol = min(problem.tol, max(problem.tol * _SPARE_DIGITS, _LEAST_INNER_TOLERANCE))
        task = _Task(compressed_rows(similar), tol, max(problem.maxiter - problem.products, 1))
        found = task.solve(balances=False)
        problem.products += task.problem.products
        x = restored(transfer.read(found.vector), exponents)
        unit, ratio = self._unit(transfer.write(x, working_device())), self.factor / task.factor
        value, residual = unit_vectors.measured(problem.A, unit, found.value * ratio * ratio)
        if found.failure and (found.residual > problem.tol or found.doubtful):
            return found._replace(value=value, vector=unit, residual=residual)
        if residual <= problem.tol:
            return _Found(value, unit, residual, None)
        return self._finish(problem, Arnoldi(problem, self._as_start(unit), value), value)

    def _by_components(self, components: Components) -> _Found:
        """Find the eigenvalue without the entries between components, and then its vector."""
        problem, device = self.problem, working_device()
        if not components.within.nnz:
            x = components.seed(np.ones(len(self._start), self._dtype), None)
            return _Found(0j, self._unit(transfer.write(x, device)), 0.0, None)
        rows = compressed_rows(components.within)
        within = self._scaled(MatrixOperator(rows))
        inner = dataclasses.replace(problem, A=within, faster=None)
        found = self._confirmed(inner, Arnoldi(inner, self._start), rows)
        problem.products = inner.products
        if found.failure:
            return found._replace(
                residual=unit_vectors.measured(problem.A, found.vector, found.value)[1]
            )
        x, y = (
            transfer.read(v) for v in (found.vector, unit_vectors.product(within, found.vector))
        )
        y /= found.value if x.dtype.kind == "c" else found.value.real
        start = self._as_start(transfer.write(components.seed(x, y), device))
        return self._finish(problem, Arnoldi(problem, start, found.value), found.value)

    def _vanishing_power(self, steps: int) -> _Found | None:
        """Return a null vector if so many products turn the starting vector into exactly zero."""
        x = self._start
        for _ in range(min(steps, len(x))):
            y = unit_vectors.product(self.problem.A, x)
            if not transfer.read(unit_vectors.squared_length(y))[0]:
                return _Found(0j, self._unit(x), 0.0, None)
            x = unit_vectors.normalised(y)
        return None


def _persist(search: Arnoldi) -> Estimate:
    """Run until the goal is met, the limit is reached, or the residual has stopped falling."""
    problem, least = search.problem, math.inf
    while True:
        if search.looks:
            estimate = search.looks[-1][1]
            met = max(estimate.residual, estimate.doubt) <= problem.tol / 2
            if met or search.exhausted or problem.products >= problem.maxiter:
                return estimate
            best = min(max(each.residual, each.doubt) for _, each in search.looks)
            if not best < least / 2:
                return estimate
            least = best
        until = problem.products + max(_LONGEST_STALL, problem.products)
        search.run(problem.tol / 2, min(until, problem.maxiter))

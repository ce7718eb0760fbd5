"""Arnoldi's method for any matrix, restarted implicitly with exact shifts (Sorensen, 1992).

A step is one product and two passes over the basis. The first also measures how far the newest
vector is from orthogonal to the others. Allowing for that in the second does what a second round
of Gram-Schmidt would. Vectors are stored as they come, with the reciprocals of their lengths.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, override

import numpy as np
from numpy.typing import NDArray

from lanework.lang import block
from lanework.lang.function import func
from lanework.lang.intrinsics import barrier, block_threads, index, shared, thread_index, unroll
from lanework.lang.types import Array, Const, Scalar
from lanework.linalg.scalars import conjugate, largest_part, multiply_add, plus_square, scaled
from lanework.primitives.summation import Partials, Summation, Sweep
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.eigen import hessenberg
from lanework.sparse.eigen.search import (
    EXHAUSTED,
    Estimate,
    Problem,
    Ritz,
    Search,
    dominant,
    magnitude,
    parts_of_vector,
    preferred,
    relative,
)
from lanework.sparse.krylov import arnoldi
from lanework.sparse.krylov.arnoldi import Basis
from lanework.sparse.krylov.residual import load

# The steps between restarts. Without a Perron root, eigenvalues compete from every side.
_NONNEGATIVE_STEPS, _GENERAL_STEPS = 20, 40
_RIVALS = 5
_NEARLY_ORTHOGONAL, _MOST_ROUNDS = 2.0**-30, 10
# A Ritz value of a real matrix is real if its imaginary part is this small beside the greatest.
_REAL = 2.0**-40
# `small` holds the Hessenberg matrix's columns as rows, and the Gram matrix less the identity.
_COLUMNS, _GRAM = range(2)


@kernel(checked=False)
def _begin(start: Array, basis: Basis, z: Array) -> None:
    basis.vectors[0, index()] = z[index()] = start[index()]
    if index() == 0:
        basis.newest[0], basis.shrinks[:] = 0, 1


@kernel(checked=False)
def _weigh(basis: Basis, dots: Array, small: Array) -> None:
    """Find how much of each vector is in the product, by Jacobi's method on the Gram matrix."""
    newest, kind, shrinks, gram = int(basis.newest[0]), small.dtype, basis.shrinks, small[_GRAM]
    parts = 2 if kind.kind == "c" else 1
    for k in range(thread_index(), newest + 1, block_threads()):
        overlap = scaled(load(dots, (2 * k + 1) * parts, kind), shrinks[k] * shrinks[newest])
        gram[newest, k] = conjugate(overlap)
        gram[k, newest] = overlap - int(k == newest)
    barrier()
    # A vector that was nearly cancelled is far from orthogonal, and then one round is too few.
    amounts, skew = shared((2, _GENERAL_STEPS), kind), np.float64(0)
    for k in range(thread_index(), newest + 1, block_threads()):
        amounts[0, k] = scaled(load(dots, 2 * k * parts, kind), shrinks[k])
        for i in range(k + 1):
            skew = max(skew, largest_part(gram[k, i]))
    rounds = 1 if block.max(skew) <= _NEARLY_ORTHOGONAL else _MOST_ROUNDS
    for done in range(rounds):
        barrier()
        for k in range(thread_index(), newest + 1, block_threads()):
            amount = scaled(load(dots, 2 * k * parts, kind), shrinks[k])
            for i in range(newest + 1):
                amount -= gram[k, i] * amounts[done % 2, i]
            amounts[1 - done % 2, k] = amount
            small[_COLUMNS, newest, k] = scaled(amount, shrinks[newest])
            basis.coefficients[k] = scaled(amount, shrinks[k])
    basis.end_coefficients(newest + 1)


@func
def _next_vector(i: int, inside: bool, basis: Basis, product: Array, z: Array) -> tuple[Scalar]:
    square = np.float64(0)
    if inside:
        count = int(basis.newest[0]) + 1
        following = scaled(product[i] - basis.combination(i, count), basis.shrinks[count - 1])
        basis.vectors[count, i] = z[i] = following
        square = plus_square(following, square)
    return (square,)


@kernel(checked=False)
def _extend(sweep: Sweep, basis: Basis, product: Array, z: Array) -> None:
    sweep.run(_next_vector, basis, product, z)


@kernel(checked=False)
def _note(squares: Partials, basis: Basis, small: Array, size: int, flag: Array) -> None:
    square = squares.total(0)
    if thread_index() == 0:
        newest, whole = int(basis.newest[0]), square
        for k in range(newest + 1):
            whole = plus_square(small[_COLUMNS, newest, k], whole)
        small[_COLUMNS, newest, newest + 1] = math.sqrt(square)
        basis.shrinks[newest + 1], basis.newest[0] = 1 / math.sqrt(square), newest + 1
        flag[0] = not square > EXHAUSTED**2 * whole or newest + 1 == size


@kernel(checked=False)
def _recombine(vectors: Array, count: Const[int], mixtures: Array, z: Array) -> None:
    i = index()
    values = tuple(vectors[k, i] for k in unroll(count))
    for row in range(len(mixtures)):
        total = z.dtype.type(0)
        for k in unroll(count):
            total = multiply_add(mixtures[row, k], values[k], total)
        vectors[row, i] = total
    z[i] = total


@kernel(checked=False)
def _combine(basis: Basis, count: int, x: Array) -> None:
    x[index()] = basis.combination(index(), count)


class Arnoldi(Search):
    """The space of a unit vector. With a `target`, the search is for that eigenvalue's vector."""

    def __init__(self, problem: Problem, start: Buffer, target: complex | None = None) -> None:
        super().__init__(problem)
        device, size, dtype = self.device, len(start), start.dtype
        self._target, self._real = target, dtype.kind != "c"
        self._most = most = _NONNEGATIVE_STEPS if problem.nonnegative else _GENERAL_STEPS
        self._space = arnoldi.Arnoldi(device, size, dtype, most)
        self._z = Buffer.empty(device, size, dtype)
        self._product, self._basis = self._space.w, self._space.basis
        _begin.over(size)(start, self._basis, self._z)
        self._small = transfer.zeros(device, (2, most + 1, most + 1), dtype)
        self._extending = Summation(device, size, 1)
        self._count = 0
        self._on_host = np.zeros(self._small.shape, np.complex128)
        self._ranked: list[complex] = []

    @override
    def _step(self) -> None:
        basis, small, extending = self._basis, self._small, self._extending
        threads = self.device.tuning.streaming_threads
        self.problem.A.apply(self._z, self._product)
        _weigh.blocks(1, threads)(basis, self._space.project(), small)
        extending.launch(_extend)(extending.sweep, basis, self._product, self._z)
        _note.blocks(1, threads)(
            extending.partials(4 * threads), basis, small, len(self._z), self._flag
        )

    def _matrix(self, count: int) -> NDArray[np.complex128]:
        """Return a copy of the Hessenberg matrix of the first steps, with its row below."""
        return self._on_host[_COLUMNS, :count, : count + 1].T.copy()

    def _ranked_values(self, count: int) -> list[complex]:
        """Return the Ritz values, the most wanted first. A conjugate pair is its upper one."""
        square = self._matrix(count)[:count]
        hessenberg.triangulate(square)
        values: list[complex] = square.diagonal().tolist()
        if self._real:
            small = _REAL * max(map(magnitude, values))
            upper = [each for each in values if each.imag >= -small] or values
            values = [each if each.imag > small else complex(each.real) for each in upper]
        if (target := self._target) is not None:
            return sorted(values, key=lambda each: magnitude(each - target))
        return sorted(values, key=lambda v: -(v.real if self.problem.nonnegative else magnitude(v)))

    def _estimate(self, count: int, ranked: list[complex]) -> Estimate:
        H, work = self._matrix(count), np.empty((count + 3, count), np.complex128)

        def pair(value: complex) -> Ritz:
            vector = np.empty(count, np.complex128)
            return Ritz(value, float(hessenberg.ritz_vector(H, value, work, vector)), vector)

        if self._target is None and not self.problem.nonnegative:
            best = preferred(ranked, self.problem.tol)
            rivals = [value for value in ranked if value is not best][:_RIVALS]
            return dominant([pair(value) for value in (best, *rivals)], self.problem.tol)
        ritz = pair(ranked[0] if self._target is None else complex(self._target))
        return Estimate(ritz, relative(ritz.residual, magnitude(ritz.value)), 0.0)

    @override
    def _advance(self, steps: int) -> Estimate:
        while steps and not self.exhausted:
            if self._count == self._most:
                self._restart()
            done = self._repeat(min(steps, self._most - self._count))
            self._count, steps = self._count + done, steps - done
            self.problem.products += done
            self._on_host = transfer.read(self._small).astype(np.complex128)
            if not np.isfinite(self._on_host).all():
                raise ValueError("a product with A holds NaN or infinity")
            self.exhausted = bool(transfer.read(self._flag)[0])
            self._ranked = self._ranked_values(self._count)
        return self._estimate(self._count, self._ranked)

    def _on_device(self, host: NDArray[Any]) -> Buffer:
        return transfer.write(np.array(host.real if self._real else host, order="C"), self.device)

    def _stored(self, coefficients: NDArray[np.complex128]) -> Any:
        """Turn coefficients of unit vectors, along the last axis, into those of the stored ones."""
        shrinks = transfer.read(self._basis.shrinks)[: coefficients.shape[-1]]
        return coefficients.real * shrinks + 1j * (coefficients.imag * shrinks)

    def _restart(self) -> None:
        """Keep the half of the space that belongs to the most wanted Ritz values."""
        most, kept, shifts = self._most, self._most, []
        for value in reversed(self._ranked[1:]):
            if kept > most // 2:
                shifts.append(value)
                kept -= 2 if self._real and value.imag else 1
        H, Q, gram = self._matrix(most), np.eye(most + 1, dtype=complex), self._on_host[_GRAM]
        hessenberg.shorten(H, Q, np.array(shifts), self._real, kept)
        hessenberg.transform(gram, Q[:most, :kept], np.empty_like(Q))
        self._on_host[_COLUMNS] = 0
        self._on_host[_COLUMNS, :kept, : kept + 1] = H[: kept + 1, :kept].T
        mixtures, basis = self._on_device(self._stored(Q[:, : kept + 1].T)), self._basis
        _recombine.over(len(self._z))(basis.vectors, most + 1, mixtures, self._z)
        transfer.copy(self._on_device(self._on_host), self._small)
        transfer.fill(basis.shrinks, 1)
        transfer.fill(basis.newest, kept)
        self._count = kept

    def is_settled(self) -> bool:
        """Say whether the Ritz value was already in place while its residual was much larger.

        It is not where a matrix is so far from normal that a small residual says little.
        """
        last = self.looks[-1][1]
        size = magnitude(last.ritz.value)

        def earlier() -> Iterator[Estimate]:
            yield from (estimate for _, estimate in self.looks)
            for count in range(self._count - 1, 0, -1):
                yield self._estimate(count, self._ranked_values(count))

        return (self.exhausted and self.problem.products == 1) or any(
            100 * last.residual <= each.residual <= 1e-4
            and magnitude(each.ritz.value - last.ritz.value)
            <= min(100 * each.residual, 1e-4) * size
            for each in earlier()
        )

    @override
    def vector(self, ritz: Ritz) -> Buffer:
        stored, size = self._stored(ritz.coefficients), len(self._z)
        x, parts = self._z, [(stored, self._z)]
        if self._real and ritz.value.imag and not self.problem.nonnegative:
            x = Buffer.empty(self.device, size, np.complex128)
            parts = list(zip((stored.real, stored.imag), parts_of_vector(x), strict=True))
        for coefficients, part in parts:
            padded = np.zeros(len(self._basis.coefficients), coefficients.dtype)
            padded[: len(stored)] = coefficients
            basis = self._basis._replace(coefficients=self._on_device(padded))
            _combine.over(size)(basis, len(stored), part)
        return x

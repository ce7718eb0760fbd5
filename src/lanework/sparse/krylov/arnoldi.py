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

from lanework.lang import warp
from lanework.lang.function import func
from lanework.lang.intrinsics import (
    barrier,
    block_index,
    block_threads,
    grid_shape,
    lane,
    thread_index,
    unroll,
)
from lanework.lang.types import WARP, Array, Const, Scalar
from lanework.linalg.scalars import conjugate, multiply_add
from lanework.primitives.summation import Partials, widest_float
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.device import Device
from lanework.runtime.kernel import kernel
from lanework.sparse.krylov.residual import load
from lanework.sparse.operators import parts_of, widened

# So many vectors are read together for a combination, and for their products.
_AT_ONCE, _PAIR = 4, 2
_LEAF = 8 * WARP
# A core reads so many leaves of a vector on end, while those of `w` stay in its cache.
_MOST_TURNS = 16


class Basis(NamedTuple):
    """The rows of `vectors` up to ``newest[0]`` are in use, and `shrinks` would normalise them.

    The rows are padded with zeros, so that whole warps may read them.
    `inverse` is that of ``I + L``. `coefficients` has `_AT_ONCE` places to spare.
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
        for first in range(0, count, _AT_ONCE):
            # Past the end the coefficients are 0, and the last vector is still in the cache.
            values = tuple(self.vectors[min(first + k, count - 1), i] for k in unroll(_AT_ONCE))
            for k in unroll(_AT_ONCE):
                coefficient = self.coefficients[first + k]
                total = multiply_add(coefficient, coefficient.dtype.type(values[k]), total)
        return total

    @func
    def end_coefficients(self, count: int) -> None:
        """Make the coefficients that `combination` reads past the end 0."""
        if thread_index() < _AT_ONCE:
            self.coefficients[count + thread_index()] = 0

    @func
    def find_coefficients(self, dots: Array, column: Array) -> None:
        """Work out how much of each vector is in `w`, for one block.

        `dots` is what `Arnoldi.project` returns. `column` gets the amounts of the normalised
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
def _leaf(vector: Array, leaf: int) -> tuple[Scalar, ...]:
    return tuple(vector[leaf * _LEAF + row * WARP + lane()] for row in unroll(_LEAF // WARP))


@func
def _leaf_product(left: Any, right: Any, wide: Any) -> tuple[Scalar, ...]:
    """Return the real parts of a leaf's product. A lane chains its terms, as in `matmul`."""
    total = wide.type(0)
    for row in unroll(len(left)):
        total = multiply_add(conjugate(wide.type(left[row])), wide.type(right[row]), total)
    total = warp.sum(total)
    return (total.real, total.imag) if wide.kind == "c" else (total,)


@kernel(checked=False)
def _project(
    rows: Array, w: Array, newest: Array, turns: int, held: Const[bool], wide: Any, sums: Array
) -> None:
    """A warp takes `turns` leaves of some of the vectors. With one leaf, it can hold on to `w`.

    The last leaves go first: the pass before has left them in the cache, and the next needs the
    others first.
    """
    (group, block), (groups, blocks), last = block_index(), grid_shape(), int(newest[0])
    place = (blocks - 1 - block) * (block_threads() // WARP) + thread_index()[1] // WARP
    first, stop = place * turns, min((place + 1) * turns, sums.shape[1])
    v = rows[last]
    if first >= stop:
        return
    if held:
        others = _leaf(w, first), _leaf(v, first)
    for k in range(_PAIR * group, last + 1, _PAIR * groups):
        for leaf in unroll(1) if held else range(stop - first):
            if not held:
                others = _leaf(w, first + leaf), _leaf(v, first + leaf)
            pair = tuple(_leaf(rows[min(k + n, last)], first + leaf) for n in unroll(_PAIR))
            for n in unroll(_PAIR):
                parts = _leaf_product(pair[n], others[0], wide)
                both = parts + _leaf_product(pair[n], others[1], wide)
                if lane() == 0:
                    for part in unroll(len(both)):
                        sums[(k + n) * len(both) + part, first + leaf] = both[part]


@kernel(checked=False)
def _fold(partials: Partials, newest: Array, each: Const[int], folded: Array) -> None:
    """Fold only the sums of the vectors that are in use. A block takes a piece of one sum."""
    which, piece = divmod(block_index(), folded.shape[1])
    if which < each * (newest[0] + 1):
        total = partials.total(which, piece * partials.capacity)
        if thread_index() == 0:
            folded[which, piece] = total


class Arnoldi:
    """The memory for a `basis` of up to `length` + 1 vectors, and for the next candidate `w`."""

    def __init__(self, device: Device, size: int, dtype: np.dtype[Any], length: int) -> None:
        wide, real, leaves = widened(dtype, device), widest_float(device), -(-size // _LEAF)
        # Zeros fill the last leaf. The rest keeps the rows off each other's sets of a cache.
        self._memory = Buffer.empty(device, (length + 2, leaves * _LEAF + WARP), dtype)
        self._padded_w = self._memory[-1]
        transfer.fill(self._memory[:, size:], 0)
        self.w = self._padded_w[:size]
        self.basis = Basis(
            self._memory[:-1],
            Buffer.empty(device, 1, np.int32),
            Buffer.empty(device, length + 1, real),
            Buffer.empty(device, (length, length), wide),
            Buffer.empty(device, length + _AT_ONCE, wide),
        )
        self._each = 2 * parts_of(dtype)
        self._sums = Buffer.empty(device, ((length + 1) * self._each, leaves), real)

    def store_as(self, dtype: np.dtype[Any]) -> None:
        """Keep the next basis in another type, which is no wider than that of `w`."""
        vectors = self._memory[:-1].view(dtype)[:, : len(self._padded_w)]
        transfer.fill(vectors[:, len(self.w) :], 0)
        self.basis = self.basis._replace(vectors=vectors)

    def project(self) -> Buffer:
        """Return each vector's products with `w` and with the newest, in turn, as real numbers."""
        basis, sums, device = self.basis, self._sums, self.w.device
        tuning, leaves = device.tuning, sums.shape[1]
        threads, fill, held = (
            tuning.streaming_threads,
            tuning.blocks_to_fill,
            not tuning.serial_blocks,
        )
        turns = 1 if held else max(1, min(leaves // fill, _MOST_TURNS))
        blocks = -(-leaves * WARP // (turns * threads))
        # Short vectors fill a device only if different blocks take different ones.
        groups = max(1, min(fill // (2 * blocks), len(basis.inverse) // _PAIR)) if held else 1
        _project.blocks((groups, blocks), (1, threads))(
            basis.vectors, self._padded_w, basis.newest, turns, held, basis.inverse.dtype, sums
        )
        while sums.shape[1] > 1:
            partials = Partials(sums, 4 * threads)
            shape = len(sums), -(-sums.shape[1] // partials.capacity)
            sums = Buffer.empty(device, shape, sums.dtype)
            _fold.blocks(sums.size, threads)(partials, basis.newest, self._each, sums)
        return sums.reshape(len(sums))

"""Solves with a pair of sparse triangular factors, which is how any incomplete LU is applied.

A row is cut into pieces of `PIECE` entries. Each is added up from zero, and the pieces are
subtracted one after another. So any number of lanes can share a row, to the same bits.
"""

from __future__ import annotations

from typing import Any, NamedTuple, override

import numpy as np

from lanework.lang import warp
from lanework.lang.function import func
from lanework.lang.intrinsics import index, lane, unroll
from lanework.lang.types import WARP, Array, Scalar
from lanework.linalg.scalars import multiply_add, scaled
from lanework.primitives.summation import Summation
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import index_type
from lanework.sparse.preconditioners import Breakdown, Preconditioner
from lanework.sparse.preconditioners.schedule import Schedule
from lanework.sparse.products import finish_rows

PIECE = 8
_MOST_ROWS = 1 << 30


class Triangle(NamedTuple):
    """The compressed rows of a triangular matrix, without its diagonal of ones."""

    starts: Array
    columns: Array
    values: Array


def require_few_rows(size: int) -> None:
    """Refuse a matrix whose rows cannot be counted, twice over, in 32 bits."""
    if size >= _MOST_ROWS:
        raise Breakdown(f"a matrix of {_MOST_ROWS:,} rows or more is too large to factorise")


def starts_type(entries: int) -> np.dtype[Any]:
    """Return the type of a triangle's `starts`, in which a team may count past the last entry."""
    return index_type(entries + WARP * PIECE)


class _Substitution(NamedTuple):
    """The job of solving with a triangle in place."""

    triangle: Triangle
    x: Array

    @func
    def add_term(self, entry: int, total: Scalar) -> Scalar:
        value = self.x.dtype.type(self.triangle.values[entry])
        return multiply_add(value, self.x[self.triangle.columns[entry]], total)

    @func
    def alone(self, row: int) -> None:
        start, stop = int(self.triangle.starts[row]), int(self.triangle.starts[row + 1])
        total, zero = self.x[row], self.x.dtype.type(0)
        while stop - start >= PIECE:
            piece = zero
            for k in unroll(PIECE):
                piece = self.add_term(start + k, piece)
            total, start = total - piece, start + PIECE
        piece = zero
        for entry in range(start, stop):
            piece = self.add_term(entry, piece)
        self.x[row] = total - piece

    @func
    def together(self, row: int, inside: bool, member: int, team: int) -> None:
        triangle, kind = self.triangle, self.x.dtype.type
        start = triangle.starts[row] + PIECE * member if inside else 0
        left = triangle.starts[row + 1] - start if inside else 0
        total = self.x[row] if inside and member == 0 else kind(0)
        while warp.any(left > 0):
            slots = unroll(PIECE)
            columns = tuple(triangle.columns[start + k] if k < left else 0 for k in slots)
            values = tuple(kind(triangle.values[start + k]) if k < left else kind(0) for k in slots)
            known = tuple(self.x[columns[k]] if k < left else kind(0) for k in slots)
            piece = kind(0)
            for k in slots:
                piece = multiply_add(values[k], known[k], piece) if k < left else piece
            total -= piece
            for half in (1, 2, 4, 8, 16):
                if team > half:
                    for other in unroll(half, 2 * half):
                        total -= warp.shuffle(piece, lane() + other)
            start, left = start + PIECE * team, left - PIECE * team
        if inside and member == 0:
            self.x[row] = total


class Passage(NamedTuple):
    """Where each element of a vector is among the factors' rows, and what multiplies it, if any."""

    places: Array
    scales: Array


@kernel(checked=False)
def _enter(passage: Passage, r: Array, x: Array) -> None:
    kind = x.dtype.type
    x[passage.places[index()]] = kind(r[index()]) * kind(passage.scales[index()])


class _Leaving(NamedTuple):
    """The solution's elements, in the caller's order."""

    passage: Passage
    x: Array
    z: Array

    @func
    def total(self, row: int) -> Scalar:
        places, scales = self.passage
        row = min(row, len(places) - 1)
        value = self.x[places[row]]
        return self.z.dtype.type(value if scales is None else scaled(value, scales[row]))


@kernel(checked=False)
def _leave(leaving: _Leaving) -> None:
    leaving.z[index()] = leaving.total(index())


class Factored(Preconditioner):
    """The inverse of ``(I + lower) (I + upper)``, between a way in and a way out.

    Attributes
    ----------
    nnz
        The entries of both factors, with one diagonal.
    """

    def __init__(
        self, lower: Triangle, upper: Triangle, bounds: Buffer | None, ways: tuple[Passage, Passage]
    ) -> None:
        size = len(lower.starts) - 1
        self.shape, self.nnz = (size, size), size + len(lower.values) + len(upper.values)
        self._lower, self._upper, (self._way_in, self._way_out) = lower, upper, ways
        self._forward = Schedule(lower.starts, bounds, PIECE, skip_empty=True)
        self._backward = Schedule(upper.starts, bounds, PIECE, backward=True, skip_empty=True)

    def _solved(self, r: Buffer, z: Buffer) -> _Leaving:
        x = Buffer.empty(r.device, len(r), np.promote_types(r.dtype, self._lower.values.dtype))
        _enter.over(len(r))(self._way_in, r, x)
        self._forward.run(_Substitution(self._lower, x))
        self._backward.run(_Substitution(self._upper, x))
        return _Leaving(self._way_out, x, z)

    @override
    def apply(self, x: Buffer, y: Buffer) -> None:
        _leave.over(len(y))(self._solved(x, y))

    @override
    def apply_then(
        self, x: Buffer, y: Buffer, finish: Any, *arguments: Any, sums: int = 0
    ) -> Summation:
        return finish_rows(self._solved(x, y), y, finish, *arguments, sums=sums)

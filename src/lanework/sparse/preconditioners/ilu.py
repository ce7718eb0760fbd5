"""Incomplete LU and Cholesky factorisations that keep the matrix's pattern: ILU(0) and IC(0).

They are worked out in Crout's order. At its level, a row finds its pivot, its entries to the right
and its column's entries below, each from earlier levels alone, so all of them at once.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lanework.lang import atomic
from lanework.lang.function import func
from lanework.lang.intrinsics import index
from lanework.lang.types import Array, Scalar
from lanework.linalg.scalars import conjugate, largest_part, multiply_add, scaled
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows
from lanework.sparse.operators import MatrixOperator
from lanework.sparse.preconditioners import Breakdown, floating_type
from lanework.sparse.preconditioners.levels import (
    Arrangement,
    by_level,
    find_levels,
    in_sequence,
)
from lanework.sparse.preconditioners.patterns import (
    first_from,
    makes_fill,
    split,
    symmetric_pattern,
)
from lanework.sparse.preconditioners.schedule import Schedule
from lanework.sparse.preconditioners.triangular import Factored, Passage, Triangle, require_few_rows
from lanework.sparse.traits import Traits

_ORDERINGS = ("auto", "natural", "multicolor")
_SHIFTS = (0.0, *(2.0**power for power in range(-10, 11)))
# A pivot is rounding error, unless it is so many units in the last place of the terms that made it.
_ROUNDING = 256
# A list is searched by bisection where it is so many times as long as the one it is compared with.
_LOPSIDED = 16
# Long rows reach across more levels, and need more colours.
_COLORS, _MORE_COLORS, _LONG_ROW = 16, 64, 40
# Colours pay where the natural order has more levels than this, unless they are as narrow as those
# of a thin band, which it factorises almost exactly.
_FEW_LEVELS, _NARROW = 128, 4


@func
def _common(triangle: Triangle, row: int, other: int) -> Iterator[tuple[int, int]]:
    """Yield the places of each column that two rows share."""
    starts, columns = triangle.starts, triangle.columns
    swapped = starts[row + 1] - starts[row] > starts[other + 1] - starts[other]
    short, long = (other, row) if swapped else (row, other)
    there, end = int(starts[long]), int(starts[long + 1])
    lopsided = (end - there) // _LOPSIDED > starts[short + 1] - starts[short]
    for here in range(int(starts[short]), int(starts[short + 1])):
        if lopsided:
            there = first_from(columns, there, end, columns[here])
        while there < end and columns[there] < columns[here]:
            there += 1
        if there == end:
            break
        if columns[there] == columns[here]:
            yield (there, here) if swapped else (here, there)


class _Factorisation(NamedTuple):
    """The job of factorising. Until it is done, the triangles' columns are those of the matrix.

    Attributes
    ----------
    lower, upper
        Only the second is divided by the pivots.
    above
        The upper triangle by columns, in the pattern of the lower.
    inverses
        Of the pivots, by the matrix's rows.
    sign
        That which pivots must have, or 0.
    failed
        The least row whose pivot failed.
    """

    A: CompressedRows
    order: Array
    places: Array
    lower: Triangle
    upper: Triangle
    above: Array
    inverses: Array
    failed: Array
    hermitian: bool
    sign: float
    growth: float

    @func
    def entry(self, row: int, column: int) -> tuple[Scalar, bool]:
        """Return an entry of the matrix, and whether it is there."""
        kind, place = self.above.dtype.type, self.A.find(row, column)
        return kind(self.A.values[place]) if place >= 0 else kind(0), place >= 0

    @func
    def inverse_pivot(self, place: int, writing: bool) -> Scalar:
        row, kind = self.order[place], self.above.dtype.type
        pivot = scaled(self.entry(row, row)[0], self.growth)
        size = largest_part(pivot)
        for entry in range(self.lower.starts[place], self.lower.starts[place + 1]):
            pivot = multiply_add(-self.lower.values[entry], self.above[entry], pivot)
            size = max(size, largest_part(pivot))
        pivot = kind(pivot.real) if self.hermitian else pivot
        margin = self.sign * pivot.real if self.sign else largest_part(pivot)
        inverse = 1 / pivot
        if not (margin > _ROUNDING * np.finfo(kind).eps * size and math.isfinite(abs(inverse))):
            # As if the row were not there, so that no other row fails for its sake.
            inverse = kind(0)
            atomic.min(self.failed, 0, row)
        if writing:
            self.inverses[row] = inverse
        return inverse

    @func
    def together(self, place: int, inside: bool, member: int, team: int) -> None:
        if not inside:
            return
        lower, upper = self.lower, self.upper
        row, inverse = self.order[place], self.inverse_pivot(place, member == 0)
        for entry in range(upper.starts[place] + member, upper.starts[place + 1], team):
            column = upper.columns[entry]
            other = self.places[column]
            right, has_right = self.entry(row, column)
            below, has_below = (right, has_right) if self.hermitian else self.entry(column, row)
            for here, there in _common(lower, place, other):
                right = multiply_add(-lower.values[here], self.above[there], right)
                if not self.hermitian:
                    below = multiply_add(-lower.values[there], self.above[here], below)
            across = first_from(lower.columns, lower.starts[other], lower.starts[other + 1], row)
            below = conjugate(right) if self.hermitian else below
            lower.values[across] = below if has_below else 0
            upper.values[entry] = self.above[across] = right * inverse if has_right else 0

    @func
    def alone(self, place: int) -> None:
        self.together(place, True, 0, 1)


@kernel(checked=False)
def _finish(job: _Factorisation) -> None:
    """Divide the lower triangle by the pivots, and number both triangles' columns by place."""
    lower, upper, place = job.lower, job.upper, index()
    inverse = job.inverses[job.order[place]]
    for entry in range(lower.starts[place], lower.starts[place + 1]):
        lower.columns[entry] = job.places[lower.columns[entry]]
        lower.values[entry] *= inverse
    for entry in range(upper.starts[place], upper.starts[place + 1]):
        upper.columns[entry] = job.places[upper.columns[entry]]


@kernel(checked=False)
def _color(levels: Array, count: int, colors: Array) -> None:
    colors[index()] = levels[index()] % count


def _arrange(graph: CompressedRows, ordering: str) -> tuple[Arrangement, Buffer, str]:
    """Return where rows go, their colours, and the ordering that this is.

    A colour is a level of the natural order, counted round and round. Few entries then change
    sides, so the factors are nearly as good, and there are about as many levels as colours.
    """
    device, size = graph.columns.device, graph.height
    colors, serial = transfer.zeros(device, size, np.int32), device.tuning.serial_blocks
    if not size or (serial and ordering == "natural"):
        return in_sequence(colors), colors, "natural"
    levels, depth = find_levels(graph, colors, 1)
    if ordering == "multicolor" or (
        ordering == "auto" and _FEW_LEVELS < depth <= size // _NARROW and makes_fill(graph)
    ):
        count = _MORE_COLORS if graph.entries > _LONG_ROW * size else _COLORS
        _color.over(size)(levels, count, colors)
        return by_level(*find_levels(graph, colors, count)), colors, "multicolor"
    return in_sequence(colors) if serial else by_level(levels, depth), colors, "natural"


class IncompleteLU(Factored):
    """ILU(0), or IC(0) in the form ``L D L^H`` if the matrix is Hermitian.

    Attributes
    ----------
    ordering
        The one that was used.
    shift
        By this part of itself the diagonal had to grow, for every pivot to be sound.
    """

    name = "ilu"

    def __init__(self, A: MatrixOperator, traits: Traits, *, ordering: str = "auto") -> None:
        if ordering not in _ORDERINGS:
            raise ValueError(f"ordering is one of {', '.join(_ORDERINGS)}, not {ordering!r}")
        self.dtype, self.symmetric = floating_type(A), traits.hermitian and traits.sign != 0
        require_few_rows(A.shape[0])
        graph = symmetric_pattern(A.rows)
        (order, places, bounds), colors, self.ordering = _arrange(graph, ordering)
        lower, upper = split(graph, colors, order, self.dtype)
        above, inverses = (
            Buffer.empty(order.device, length, self.dtype)
            for length in (len(lower.values), len(order))
        )
        failed = Buffer.empty(order.device, 1, np.int32)
        sign = float(traits.sign * self.symmetric)
        job = _Factorisation(
            A.rows,
            order,
            places,
            lower,
            upper,
            above,
            inverses,
            failed,
            traits.hermitian,
            sign,
            1.0,
        )
        schedule, culprits = Schedule(upper.starts, bounds, 1), []
        for self.shift in _SHIFTS:
            transfer.fill(failed, len(order))
            schedule.run(job._replace(growth=1 + self.shift))
            culprits.append(int(transfer.read(failed)[0]))
            if culprits[-1] == len(order):
                break
            # No shift moves a zero.
            if self.shift == _SHIFTS[-1] or (traits.zeros and self.shift):
                raise Breakdown(f"the incomplete factorisation has no pivot for row {culprits[0]}")
        _finish.over(len(order))(job)
        super().__init__(lower, upper, bounds, (Passage(places, inverses), Passage(places, None)))

    def __repr__(self) -> str:
        shift = f", diagonal raised by {self.shift:.2%}" if self.shift else ""
        return f"<ilu: {'IC' if self.symmetric else 'ILU'}(0), {self.ordering} ordering{shift}>"

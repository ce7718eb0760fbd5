"""Gaussian elimination row by row, which drops small entries and exchanges columns.

It is Saad's ILUTP (Iterative Methods for Sparse Linear Systems, 2003, section 10.4), with three
changes. The limit on fill holds for the rows so far, so that the early and sparse ones save for the
late and dense. Where it bites, the tolerance rises, and falls back afterwards. And a row that is left
without a pivot waits until the end, where it takes a column that no other row needs.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lanework.lang.function import func
from lanework.lang.types import Array, Scalar
from lanework.linalg.scalars import largest_part, multiply_add, scaled
from lanework.runtime.serial import serial
from lanework.sparse.preconditioners.threshold import SLICE
from lanework.sparse.preconditioners.threshold.heap import pop, push
from lanework.sparse.preconditioners.triangular import Triangle

# What is left of a row is rounding error, if it is this small beside the terms that made it.
_NOISE = 2.0**-50
_FINEST_TOLERANCE = 2.0**-40
_RELAXATION = 0.9
# A pivot in a dense column would spread its row over all the others, so it counts for less.
_DENSE_HANDICAP = 2.0**-10


class Rules(NamedTuple):
    """What is dropped, and how small a pivot may be beside the largest entry left in its row."""

    drop_tolerance: float
    fill_factor: float
    pivot_threshold: float


class Source(NamedTuple):
    """A CSR matrix with scales. Row ``order[k]`` would have the column that is numbered k."""

    starts: Array
    columns: Array
    values: Array
    row_scales: Array
    column_scales: Array
    order: Array
    first_dense: int


class Factors(NamedTuple):
    """``D (I + lower) (I + upper)``, whose k-th row and column are the source's `rows` and `columns`.

    Attributes
    ----------
    inverses
        Of the diagonal D.
    invented
        Whether each step had to invent its pivot.
    """

    lower: Triangle
    upper: Triangle
    inverses: Array
    rows: Array
    columns: Array
    invented: Array


class _Progress(NamedTuple):
    turn: int
    turns: int
    step: int
    allowance: float
    tolerance: float


class _Workspace(NamedTuple):
    """The row in hand, spread out in `values`, and what is known of the columns.

    Attributes
    ----------
    seen
        The last turn whose row had an entry in each column.
    steps
        The step at which each column was the pivot, or -1.
    heap, spare
        The steps with which the row must still be combined, and its columns that have no step yet.
    queue, wanted, wanting
        The rows by turn, the column that each would have, and the row that would have each column.
    reaches
        The largest entry in each row of ``I + upper``.
    sizes
        How much the row's entries matter: first those of `lower`, then the `spare` ones.
    """

    values: Array
    reaches: Array
    sizes: Array
    seen: Array
    steps: Array
    heap: Array
    spare: Array
    queue: Array
    wanted: Array
    wanting: Array

    @func
    def note(self, column: int, turn: int, waiting: int, spare: int) -> tuple[int, int]:
        """File a column that is new to the row, and return the sizes of `heap` and `spare`."""
        self.seen[column] = turn
        if self.steps[column] >= 0:
            return push(self.heap, waiting, self.steps[column]), spare
        self.spare[spare] = column
        return waiting, spare + 1

    @func
    def take(self, column: int) -> Scalar:
        value, self.values[column] = self.values[column], 0
        return value


@func
def _reduce_row(
    source: Source, factors: Factors, work: _Workspace, row: int, at: _Progress
) -> tuple[int, int, float, float, int]:
    """Subtract earlier rows from one, and append the multipliers to the lower triangle.

    Return the numbers of those and of the spare columns, the sizes of the row and of the largest
    multiplier, and the work.
    """
    lower, upper = factors.lower, factors.upper
    waiting = spare = count = spent = 0
    norm = peak = 0.0
    for place in range(source.starts[row], source.starts[row + 1]):
        column = source.columns[place]
        value = scaled(source.values[place], source.row_scales[row])
        work.values[column] = scaled(value, source.column_scales[column])
        norm = max(norm, largest_part(work.values[column]))
        waiting, spare = work.note(column, at.turn, waiting, spare)
    first = int(lower.starts[at.step])
    while waiting:
        step, waiting = pop(work.heap, waiting)
        multiplier = work.take(factors.columns[step])
        size = largest_part(multiplier) * work.reaches[step]
        if size <= at.tolerance * norm:
            continue
        lower.columns[first + count], lower.values[first + count] = step, multiplier
        work.sizes[count] = size / norm
        count, peak = count + 1, max(peak, largest_part(multiplier))
        spent += 16 + int(upper.starts[step + 1] - upper.starts[step])
        for place in range(upper.starts[step], upper.starts[step + 1]):
            column = upper.columns[place]
            before = work.values[column]
            work.values[column] = multiply_add(-multiplier, upper.values[place], before)
            if before == 0 and work.seen[column] != at.turn:
                waiting, spare = work.note(column, at.turn, waiting, spare)
    return count, spare, norm, peak, spent + 16


@func
def _fitting_tolerance(sizes: Array, tolerance: float, allowance: float) -> float:
    """Raise a tolerance until no more sizes exceed it than are allowed."""
    count = len(sizes)
    while count > max(allowance, 0):
        count = 0
        for size in sizes:
            count += int(size > tolerance)
        if count > max(allowance, 0):
            tolerance = max(1.5 * tolerance, _FINEST_TOLERANCE)
    return tolerance


@func
def _store_row(
    factors: Factors, work: _Workspace, step: int, count: int, spare: int, tolerance: float
) -> int:
    """Divide what matters of a row by its pivot, and return how many entries that is."""
    lower, upper, inverse = factors.lower, factors.upper, factors.inverses[step]
    first = end = int(lower.starts[step])
    for k in range(count):
        lower.columns[end] = lower.columns[first + k]
        lower.values[end] = lower.values[first + k] * inverse
        end += int(work.sizes[k] > tolerance)
    lower.starts[step + 1] = end
    kept, end, reach = end - first, int(upper.starts[step]), 1.0
    for k in range(spare):
        value = work.take(work.spare[k]) * inverse
        if work.sizes[count + k] > tolerance and value != 0:
            upper.columns[end], upper.values[end] = work.spare[k], value
            end, kept, reach = end + 1, kept + 1, max(reach, largest_part(value))
    upper.starts[step + 1], work.reaches[step] = end, reach
    return kept


@serial(checked=False)
def _advance(
    source: Source, rules: Rules, factors: Factors, work: _Workspace, at: _Progress
) -> tuple[int, int, int, float, float]:
    """Factorise rows for one slice, or until a triangle may lack room for the next."""
    turn, turns, step = int(at.turn), int(at.turns), int(at.step)
    allowance, tolerance = float(at.allowance), float(at.tolerance)
    size, lower, upper, spent = len(source.order), factors.lower, factors.upper, 0
    while turn < turns and spent < SLICE:
        if (
            max(lower.starts[step] - len(lower.values), upper.starts[step] - len(upper.values))
            > -size
        ):
            break
        label = work.queue[turn]
        row, now = source.order[label], _Progress(turn, turns, step, allowance, tolerance)
        count, spare, norm, peak, cost = _reduce_row(source, factors, work, row, now)
        turn, spent = turn + 1, spent + cost
        pivot = wanted = work.wanted[label]
        largest = 0.0
        for column in work.spare[:spare]:
            claim = largest_part(work.values[column])
            claim *= _DENSE_HANDICAP if column >= source.first_dense and column != wanted else 1
            if claim > largest:
                pivot, largest = column, claim
        if largest <= _NOISE * peak:
            for column in work.spare[:spare]:
                work.values[column] = 0
            if turn <= size:
                work.queue[turns] = label
                turns += 1
                continue
            spare, largest = 0, norm if norm > 0 else 1.0
            work.values[wanted], factors.invented[step] = largest, True
        if largest_part(work.values[wanted]) > rules.pivot_threshold * largest:
            pivot = wanted
        other = work.wanting[pivot]
        work.wanted[other], work.wanting[wanted] = wanted, other
        factors.inverses[step] = 1 / work.take(pivot)
        factors.rows[step], factors.columns[step], work.steps[pivot] = row, pivot, step
        for k in range(spare):
            work.sizes[count + k] = largest_part(work.values[work.spare[k]]) / largest
        allowance += rules.fill_factor * max(source.starts[row + 1] - source.starts[row], 1) - 1
        tolerance = _fitting_tolerance(work.sizes[: count + spare], tolerance, allowance)
        allowance -= _store_row(factors, work, step, count, spare, tolerance)
        step, tolerance = step + 1, max(rules.drop_tolerance, _RELAXATION * tolerance)
    return turn, turns, step, allowance, tolerance


def _with_room(triangle: Triangle, used: int, room: int) -> Triangle:
    if used + room <= len(triangle.values):
        return triangle
    columns, values = (np.empty(2 * used + room, each.dtype) for each in triangle[1:])
    columns[:used], values[:used] = triangle.columns[:used], triangle.values[:used]
    return Triangle(triangle.starts, columns, values)


def eliminate(source: Source, rules: Rules, expected: int, most: int) -> Factors | None:
    """Factorise with room for `expected` entries in each triangle, or give up past `most` in all."""
    size, dtype = len(source.order), source.values.dtype
    lower, upper = (
        Triangle(
            np.zeros(size + 1, np.int64),
            np.empty(expected + size, np.int32),
            np.empty(expected + size, dtype),
        )
        for _ in range(2)
    )
    rows, columns, heap, spare = (np.empty(size, np.int32) for _ in range(4))
    factors = Factors(lower, upper, np.empty(size, dtype), rows, columns, np.zeros(size, bool))
    work = _Workspace(
        np.zeros(size, dtype),
        *np.empty((2, size)),
        *np.full((2, size), -1, np.int32),
        heap,
        spare,
        *(np.arange(length, dtype=np.int32) for length in (2 * size, size, size)),
    )
    at = _Progress(0, size, 0, 0.0, rules.drop_tolerance)
    while at.step < size:
        used = int(lower.starts[at.step]), int(upper.starts[at.step])
        if sum(used) > most:
            return None
        lower, upper = _with_room(lower, used[0], size), _with_room(upper, used[1], size)
        factors = factors._replace(lower=lower, upper=upper)
        at = _Progress(*_advance(source, rules, factors, work, at))
    lower, upper = (
        Triangle(starts, columns[: starts[-1]], values[: starts[-1]])
        for starts, columns, values in (lower, upper)
    )
    _renumber(upper.columns, work.steps)
    return factors._replace(lower=lower, upper=upper)


@serial(checked=False)
def _renumber(columns: Array, numbers: Array) -> None:
    for place in range(len(columns)):
        columns[place] = numbers[columns[place]]

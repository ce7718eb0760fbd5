"""Pair rows with columns so that the product of the paired entries is largest, and scale by that.

An entry costs minus the logarithm of its size, which makes this an assignment problem, solved by
shortest augmenting paths (Duff and Koster, SIAM J. Matrix Anal. Appl. 22, 2001). Its dual variables
are the logarithms of scales under which no entry is much larger than the paired ones. Costs are
integers, so ties are exact and nothing depends on rounding.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from lanework.lang.function import func
from lanework.lang.types import Array
from lanework.linalg.scalars import largest_part
from lanework.runtime.serial import serial
from lanework.sparse.preconditioners.patterns import first_from
from lanework.sparse.preconditioners.threshold import SLICE
from lanework.sparse.preconditioners.threshold.heap import pop, push

_OCTAVE = 16
# The cost of a zero, and the length of a path that was not found.
_FAR = 1 << 30
# The diagonal counts as so much larger than it is, since to leave it spoils a symmetric pattern.
_DIAGONAL_BONUS = 2 * _OCTAVE
_MOST_SWEEPS, _BALANCED = 20, 0.02
_TINY = 2.0**-1000
# To insist on the best paths can take quadratic time. So whenever the searches have visited the
# matrix so many times over, they overlook twice as much of each entry's slack.
_VISITS = 4
# A path that is longer than the shortest by no more than this will do.
_NEAR_ENOUGH = _OCTAVE
# Along a long path the duals can grow without bound. Scales so far from the equilibrating ones
# would call entries small that are not.
_WIDEST_CORRECTION = 40 * _OCTAVE
_WIDEST_EXPONENT = 1000


class Matching(NamedTuple):
    """Each row's column, and powers of two by which to multiply rows and columns.

    If the matrix is structurally singular, `unpaired` has the rows that were given a zero.
    """

    columns: Array
    row_scales: Array
    column_scales: Array
    unpaired: Array


class _Assignment(NamedTuple):
    """The costs, the duals and the pairs so far. -1 stands for no partner."""

    starts: Array
    columns: Array
    costs: Array
    row_duals: Array
    column_duals: Array
    column_of: Array
    row_of: Array

    @func
    def slack(self, row: int, place: int) -> int:
        """Return what an entry costs beyond the duals."""
        cost = int(self.costs[place])
        beyond = cost - self.row_duals[row] - self.column_duals[self.columns[place]]
        return _FAR if cost == _FAR else min(beyond, _FAR - 1)


class _Search(NamedTuple):
    """Dijkstra's search. A key in the heap is a distance above a place in `reached`."""

    distances: Array
    sources: Array
    reached: Array
    heap: Array


@func
def _reciprocal(total: float) -> float:
    return 1 / min(max(total, _TINY), 1 / _TINY) if total > 0 else 1.0


@serial(checked=False)
def _balance(problem: _Assignment, values: Array, scales: Array, sums: Array) -> float:
    """Make the rows add up to 1, and then the columns. Return the mean change in a column."""
    columns, row_scales, column_scales = problem.columns, scales[0], scales[1]
    sums[:] = 0
    for row in range(len(sums)):
        total, places = 0.0, (problem.starts[row], problem.starts[row + 1])
        for place in range(*places):
            total += largest_part(values[place]) * column_scales[columns[place]]
        scale = row_scales[row] = _reciprocal(total)
        for place in range(*places):
            sums[columns[place]] += largest_part(values[place]) * scale
    change = 0.0
    for column in range(len(sums)):
        scale = _reciprocal(sums[column])
        change += abs(scale - column_scales[column]) / max(scale, column_scales[column])
        column_scales[column] = scale
    return change / max(len(sums), 1)


@serial(checked=False)
def _find_costs(values: Array, costs: Array) -> None:
    for place in range(len(values)):
        size = largest_part(values[place])
        costs[place] = round(-_OCTAVE * math.log2(size)) if size > 0 else _FAR


@func
def _pair_crosswise(problem: _Assignment, row: int) -> None:
    """Let a row and another take each other's columns, if that is about as good as can be.

    This is how a saddle point is best paired, since the pattern stays nearly symmetric.
    """
    starts, columns, partner, least = problem.starts, problem.columns, -1, 2 * _NEAR_ENOUGH + 1
    for place in range(starts[row], starts[row + 1]):
        other = int(columns[place])
        if (
            problem.column_of[other] == other
            or max(problem.column_of[other], problem.row_of[other]) < 0
        ):
            across = first_from(columns, starts[other], starts[other + 1], row)
            if other != row and across < starts[other + 1] and columns[across] == row:
                slack = problem.slack(row, place) + problem.slack(other, across)
                partner, least = (other, slack) if slack < least else (partner, least)
    if partner >= 0:
        problem.column_of[row] = problem.row_of[row] = partner
        problem.column_of[partner] = problem.row_of[partner] = row


@serial(checked=False)
def _pair_greedily(problem: _Assignment, least: Array) -> None:
    """Give each row and column an entry without slack, and pair what those allow."""
    starts, columns = problem.starts, problem.columns
    least[:] = _FAR
    for row in range(len(least)):
        best = _FAR
        for place in range(starts[row], starts[row + 1]):
            if columns[place] == row and problem.costs[place] < _FAR:
                problem.costs[place] -= _DIAGONAL_BONUS
            best = min(best, problem.slack(row, place))
        problem.row_duals[row] += best if best < _FAR else 0
        for place in range(starts[row], starts[row + 1]):
            least[columns[place]] = min(least[columns[place]], problem.slack(row, place))
    for column in range(len(least)):
        problem.column_duals[column] += least[column] if least[column] < _FAR else 0
    for anywhere in range(2):
        for row in range(len(least)):
            if anywhere and problem.column_of[row] < 0 and problem.row_of[row] < 0:
                _pair_crosswise(problem, row)
            for place in range(starts[row], starts[row + 1]):
                column = columns[place]
                if problem.column_of[row] >= 0:
                    break
                free = (anywhere or column == row) and problem.row_of[column] < 0
                if free and problem.slack(row, place) == 0:
                    problem.column_of[row], problem.row_of[column] = column, row


@func
def _shortest_path(
    problem: _Assignment, search: _Search, root: int, lenience: int
) -> tuple[int, int, int, int]:
    """Return a near free column or -1, how far the search got, the columns reached and the work."""
    row, distance, goal, shortest = root, 0, -1, _FAR
    size = count = work = 0
    while row >= 0:
        work += 8 + int(problem.starts[row + 1] - problem.starts[row])
        for place in range(problem.starts[row], problem.starts[row + 1]):
            column, slack = int(problem.columns[place]), problem.slack(row, place)
            further = min(distance + max(slack - lenience, 0), _FAR - 1) if slack < _FAR else _FAR
            if further < min(shortest, search.distances[column]):
                search.distances[column], search.sources[column] = further, row
                search.reached[count] = column
                if problem.row_of[column] < 0:
                    goal, shortest = column, further
                else:
                    size = push(search.heap, size, further << 32 | count)
                count += 1
        row = -1
        enough = shortest - _NEAR_ENOUGH if goal >= 0 else _FAR
        while row < 0 and size > 0 and search.heap[0] >> 32 < enough:
            key, size = pop(search.heap, size)
            distance, column = key >> 32, int(search.reached[key & 0xFFFFFFFF])
            if search.distances[column] == distance:
                row = int(problem.row_of[column])
    return goal, min(shortest, search.heap[0] >> 32) if size else shortest, count, work


@serial(checked=False)
def _augment(problem: _Assignment, search: _Search, first: int, done: int) -> tuple[int, int]:
    """Pair the free rows from `first` on for one slice. Return the next, and all work done."""
    work, allowed = int(done), _VISITS * (len(problem.costs) + 8 * len(problem.row_of))
    for root in range(first, len(problem.column_of)):
        if work - done > SLICE // 4:
            return root, work
        if problem.column_of[root] >= 0:
            continue
        lenience = (1 << min(work // allowed, 24)) - 1
        goal, shortest, count, spent = _shortest_path(problem, search, root, lenience)
        work += spent
        if goal < 0:
            # No later path can pass through these either, so they are closed for good.
            for column in search.reached[:count]:
                search.distances[column] = -1
            continue
        problem.row_duals[root] += shortest
        for column in search.reached[:count]:
            gain = shortest - int(search.distances[column])
            if gain > 0 and problem.row_of[column] >= 0:
                problem.column_duals[column] -= gain
                problem.row_duals[problem.row_of[column]] += gain
            search.distances[column] = _FAR
        while goal >= 0:
            row = search.sources[goal]
            problem.row_of[goal] = row
            displaced, problem.column_of[row] = int(problem.column_of[row]), goal
            goal = displaced
    return len(problem.column_of), work


def _logarithms(scales: Array) -> Array:
    costs = np.empty(scales.shape, np.int32)
    _find_costs(scales.ravel(), costs.ravel())
    return -costs


def _powers_of_two(duals: Array) -> Array:
    exponents = np.clip((duals + _OCTAVE // 2) // _OCTAVE, -_WIDEST_EXPONENT, _WIDEST_EXPONENT)
    return np.ldexp(1.0, exponents.astype(np.int32))


def match(starts: Array, columns: Array, values: Array) -> Matching:
    """Pair and scale a square CSR matrix with finite values, given as arrays on the host."""
    size, entries = len(starts) - 1, len(values)
    row_duals, column_duals, least = np.zeros((3, size), np.int64)
    column_of, row_of = np.full((2, size), -1, np.int32)
    costs = np.empty(entries, np.int32)
    problem = _Assignment(starts, columns, costs, row_duals, column_duals, column_of, row_of)
    _find_costs(values, costs)
    scales, sums = np.ones((2, size)), np.empty(size)
    change, rough = _balance(problem, values, scales, sums), _logarithms(scales)
    for _ in range(_MOST_SWEEPS):
        if change <= _BALANCED:
            break
        change = _balance(problem, values, scales, sums)
    row_duals[:], column_duals[:] = balanced = _logarithms(scales)
    _pair_greedily(problem, least)
    if (column_of < 0).any():
        distances, sources = np.full((2, size), _FAR, np.int32)
        reached, heap = np.empty(entries, np.int32), np.empty(entries, np.int64)
        search, row, work = _Search(distances, sources, reached, heap), 0, 0
        while row < size:
            row, work = _augment(problem, search, row, work)
    unpaired = np.flatnonzero(column_of < 0)
    column_of[unpaired] = np.flatnonzero(row_of < 0)
    if len(unpaired):
        # Such a matrix has no balance, and the search for one drives its scales apart.
        row_duals, column_duals = rough
    elif size and np.ptp(column_duals - balanced[1]) > _WIDEST_CORRECTION:
        row_duals, column_duals = balanced
    return Matching(column_of, _powers_of_two(row_duals), _powers_of_two(column_duals), unpaired)

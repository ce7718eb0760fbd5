"""Gaussian elimination row by row, which drops small entries and exchanges columns.

It is Saad's ILUTP (Iterative Methods for Sparse Linear Systems, 2003, section 10.4), with these
changes:

- Rows are reduced a panel at a time, each in a SIMD lane. Where most of the work is, neighbouring
  rows have much the same entries, so one pass over an earlier row serves them all.
- The limit on fill holds for the rows so far, so that the early and sparse ones save for the late
  and dense. Where it bites, the tolerance rises, and afterwards it falls back.
- A row that is left without a pivot waits until the end, and takes a column that no other needs.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from lanework.lang.function import func
from lanework.lang.intrinsics import unroll
from lanework.lang.types import Array, Const, Scalar
from lanework.linalg.scalars import largest_part, multiply_add, scaled
from lanework.runtime import registry
from lanework.runtime.buffer import Buffer
from lanework.runtime.serial import serial
from lanework.sparse.preconditioners import Breakdown
from lanework.sparse.preconditioners.threshold import SLICE
from lanework.sparse.preconditioners.threshold.heap import pop, push
from lanework.sparse.preconditioners.triangular import Triangle

_PANEL_BYTES = 64
# A panel has a row for so many entries of the last one's final row, since short rows share little.
_ENTRIES_A_LANE = 3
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
    most_operations: float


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
    """``D (I + lower) (I + upper)``, whose rows and columns are the source's `rows` and `columns`.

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
    """A turn is a row's attempt at a step. `allowance` is how many more entries may be kept."""

    turn: int
    turns: int
    step: int
    height: int
    allowance: float
    tolerance: float
    operations: float


class _Counts(NamedTuple):
    """How much is in use of a panel's `values`, `heap`, `applied` and `spare`."""

    slots: int
    waiting: int
    applied: int
    spare: int


class _Panel(NamedTuple):
    """The rows in hand. Each column in which one has an entry has a slot of `lanes` values.

    Attributes
    ----------
    slots
        Each column's, or -1.
    steps
        The step at which each column was the pivot, or -1.
    heap, applied
        The steps whose rows are yet to be subtracted, and those that were. Their multipliers stay
        in their columns' slots.
    spare
        The columns that have a slot and no step.
    reaches
        The largest entry in each row of ``I + upper``.
    norms, bars
        For each lane, its row's largest entry at first, and what a subtraction must exceed.
    sizes
        How much one row's entries matter: first the `applied` ones, then the `spare`.
    """

    values: Array
    slots: Array
    steps: Array
    heap: Array
    applied: Array
    spare: Array
    reaches: Array
    sizes: Array
    norms: Array
    bars: Array
    lanes: Const[int]

    @func
    def at(self, column: int) -> Array:
        """Return the values of a column that has a slot."""
        return self.values[int(self.slots[column]) * self.lanes :]

    @func
    def admit(self, column: int, counts: _Counts) -> _Counts:
        """Give a column a slot, unless it has one."""
        slots, waiting, applied, spare = counts
        if self.slots[column] < 0:
            for lane in unroll(self.lanes):
                self.values[slots * self.lanes + lane] = 0
            self.slots[column], slots = slots, slots + 1
            if self.steps[column] >= 0:
                waiting = push(self.heap, waiting, self.steps[column])
            else:
                self.spare[spare], spare = column, spare + 1
        return _Counts(slots, waiting, applied, spare)


class _Queue(NamedTuple):
    """The rows by turn, the column that each would have, and the row that would have each."""

    labels: Array
    wanted: Array
    wanting: Array


@func
def _load(source: Source, panel: _Panel, labels: Array, tolerance: float) -> _Counts:
    counts, panel.bars[:] = _Counts(0, 0, 0, 0), math.inf
    for lane, label in enumerate(labels):
        row, norm = source.order[label], 0.0
        for place in range(source.starts[row], source.starts[row + 1]):
            column = source.columns[place]
            value = scaled(source.values[place], source.row_scales[row])
            value, counts = scaled(value, source.column_scales[column]), panel.admit(column, counts)
            panel.at(column)[lane], norm = value, max(norm, largest_part(value))
        panel.norms[lane], panel.bars[lane] = norm, tolerance * norm
    return counts


@func
def _subtract_next(factors: Factors, panel: _Panel, counts: _Counts) -> tuple[_Counts, int]:
    """Subtract multiples of the earliest waiting step's row, and return its length."""
    upper, lanes, zero = factors.upper, unroll(panel.lanes), panel.values.dtype.type(0)
    step, waiting = pop(panel.heap, counts.waiting)
    own, reach = panel.at(factors.columns[step]), panel.reaches[step]
    matters = tuple(largest_part(own[k]) * reach > panel.bars[k] for k in lanes)
    if not any(matters):
        panel.slots[factors.columns[step]] = -1
        return counts._replace(waiting=waiting), 0
    multipliers = tuple(own[k] if matters[k] else zero for k in lanes)
    for k in lanes:
        own[k] = multipliers[k]
    panel.applied[counts.applied] = step
    counts = counts._replace(waiting=waiting, applied=counts.applied + 1)
    for place in range(upper.starts[step], upper.starts[step + 1]):
        column, value = upper.columns[place], -upper.values[place]
        counts = panel.admit(column, counts)
        target = panel.at(column)
        sums = tuple(multiply_add(multipliers[k], value, target[k]) for k in lanes)
        for k in lanes:
            target[k] = sums[k]
    return counts, int(upper.starts[step + 1] - upper.starts[step])


@func
def _gather_row(
    factors: Factors, panel: _Panel, counts: _Counts, lane: int, step: int
) -> tuple[int, float]:
    """Put a lane's multipliers in the lower triangle, and return their number and the largest."""
    lower, first, count, peak = factors.lower, int(factors.lower.starts[step]), 0, 0.0
    weight = 1 / panel.norms[lane]
    for earlier in panel.applied[: counts.applied]:
        multiplier = panel.at(factors.columns[earlier])[lane]
        lower.columns[first + count], lower.values[first + count] = earlier, multiplier
        panel.sizes[count] = largest_part(multiplier) * panel.reaches[earlier] * weight
        count, peak = count + int(multiplier != 0), max(peak, largest_part(multiplier))
    return count, peak


@func
def _strongest(
    source: Source, panel: _Panel, spare: int, lane: int, wanted: int
) -> tuple[int, int, float]:
    """Return the places in `spare` of a lane's largest entry and its wanted one, and that size."""
    best, own, largest = 0, -1, 0.0
    for k, column in enumerate(panel.spare[:spare]):
        claim = largest_part(panel.at(column)[lane])
        if column == wanted:
            own = k
        elif column >= source.first_dense:
            claim *= _DENSE_HANDICAP
        if claim > largest:
            best, largest = k, claim
    return best, own, largest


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
def _keep(
    triangle: Triangle, step: int, sizes: Array, tolerance: float, inverse: Scalar
) -> tuple[int, float]:
    """Divide what matters of a new row by its pivot, and return its length and largest entry."""
    first = end = int(triangle.starts[step])
    largest = 1.0
    for k in range(len(sizes)):
        value = triangle.values[first + k] * inverse
        triangle.columns[end], triangle.values[end] = triangle.columns[first + k], value
        end, largest = end + int(sizes[k] > tolerance), max(largest, largest_part(value))
    triangle.starts[step + 1] = end
    return end - first, largest


@func
def _take_turn(
    source: Source,
    rules: Rules,
    factors: Factors,
    panel: _Panel,
    queue: _Queue,
    at: _Progress,
    counts: _Counts,
    lane: int,
) -> tuple[_Progress, _Counts]:
    """Make a lane's reduced row the next step, or send it to the back of the queue."""
    label, step, upper = queue.labels[at.turn], at.step, factors.upper
    row, wanted, panel.bars[lane] = source.order[label], queue.wanted[label], math.inf
    count, peak = _gather_row(factors, panel, counts, lane, step)
    best, own, largest = _strongest(source, panel, counts.spare, lane, wanted)
    invented = largest <= _NOISE * peak
    if invented and at.turn < len(source.order):
        queue.labels[at.turns] = label
        return at._replace(turn=at.turn + 1, turns=at.turns + 1), counts
    if invented:
        if own < 0:
            own, counts = counts.spare, panel.admit(wanted, counts)
        panel.at(wanted)[lane] = largest = panel.norms[lane] if panel.norms[lane] > 0 else 1.0
    if invented or (
        own >= 0 and largest_part(panel.at(wanted)[lane]) > rules.pivot_threshold * largest
    ):
        best = own
    spare, pivot = counts.spare - 1, panel.spare[best]
    panel.spare[best], other = panel.spare[spare], queue.wanting[pivot]
    queue.wanted[other], queue.wanting[wanted] = wanted, other
    inverse = factors.inverses[step] = 1 / panel.at(pivot)[lane]
    factors.rows[step], factors.columns[step], panel.steps[pivot] = row, pivot, step
    factors.invented[step] = invented

    first, total, weight = int(upper.starts[step]) - count, count, 0.0 if invented else 1 / largest
    for column in panel.spare[:spare]:
        value = panel.at(column)[lane]
        upper.columns[first + total], upper.values[first + total] = column, value
        panel.sizes[total] = largest_part(value) * weight
        total += int(value != 0)
    length = max(source.starts[row + 1] - source.starts[row], 1)
    allowance = at.allowance + rules.fill_factor * length - 1
    tolerance = _fitting_tolerance(panel.sizes[:total], at.tolerance, allowance)
    left, _ = _keep(factors.lower, step, panel.sizes[:count], tolerance, inverse)
    right, panel.reaches[step] = _keep(upper, step, panel.sizes[count:total], tolerance, inverse)
    tolerance = max(rules.drop_tolerance, _RELAXATION * tolerance)
    height = min(1 + left // _ENTRIES_A_LANE, panel.lanes)
    at = at._replace(turn=at.turn + 1, step=step + 1, height=height, tolerance=tolerance)
    counts = counts._replace(waiting=push(panel.heap, counts.waiting, step), spare=spare)
    return at._replace(allowance=allowance - left - right), counts


@serial(checked=False)
def _advance(
    source: Source,
    rules: Rules,
    factors: Factors,
    panel: _Panel,
    queue: _Queue,
    at: _Progress,
    room: int,
) -> _Progress:
    """Factorise rows for one slice, or until a triangle has less than so much room."""
    lower, upper = factors.lower, factors.upper
    spent = subtracted = 0
    while at.turn < at.turns and spent < SLICE:
        step, height = at.step, min(at.height, at.turns - at.turn)
        if (
            min(len(lower.values) - lower.starts[step], len(upper.values) - upper.starts[step])
            < room
        ):
            break
        counts = _load(source, panel, queue.labels[at.turn : at.turn + height], at.tolerance)
        for lane in range(height):
            while counts.waiting:
                counts, length = _subtract_next(factors, panel, counts)
                spent, subtracted = spent + 32 + 2 * length, subtracted + length * (height - lane)
            at, counts = _take_turn(source, rules, factors, panel, queue, at, counts, lane)
            spent += 64 + 4 * (counts.applied + counts.spare)
        for earlier in panel.applied[: counts.applied]:
            panel.slots[factors.columns[earlier]] = -1
        for column in factors.columns[step : at.step]:
            panel.slots[column] = -1
        for column in panel.spare[: counts.spare]:
            panel.slots[column] = -1
    return at._replace(operations=at.operations + subtracted)


def _with_room(triangle: Triangle, used: int, room: int) -> Triangle:
    if used + room <= len(triangle.values):
        return triangle
    columns, values = (np.empty(2 * used + room, each.dtype) for each in triangle[1:])
    columns[:used], values[:used] = triangle.columns[:used], triangle.values[:used]
    return Triangle(triangle.starts, columns, values)


@serial(checked=False)
def _renumber(columns: Array, numbers: Array) -> None:
    for place in range(len(columns)):
        columns[place] = numbers[columns[place]]


def require_means(rules: Rules, entries: int, most: int, operations: float) -> None:
    """Give up on factors of more than `most` entries, or of more work than the rules allow."""
    if entries > most:
        excess = f"have more than the {most:,} entries that fit in memory"
    elif operations > rules.most_operations:
        excess = f"take more than {rules.most_operations:.3g} operations"
    else:
        return
    raise Breakdown(f"the factors would {excess}; raise drop_tolerance or lower fill_factor")


def eliminate(source: Source, rules: Rules, expected: int, most: int) -> Factors:
    """Factorise, with room at first for `expected` entries a triangle, and for `most` in all."""
    size, dtype, host = len(source.order), source.values.dtype, registry.device("cpu")
    lanes = _PANEL_BYTES // dtype.itemsize
    room = lanes * size

    def integers() -> Array:
        return np.full(size, -1, np.int32)

    lower, upper = (
        Triangle(
            np.zeros(size + 1, np.int64), *(np.empty(expected + room, t) for t in (np.int32, dtype))
        )
        for _ in range(2)
    )
    factors = Factors(
        lower, upper, np.empty(size, dtype), integers(), integers(), np.empty(size, bool)
    )
    # The device's memory is aligned, so a slot is one line of the cache.
    values = host.native(Buffer.empty(host, room, dtype))
    panel = _Panel(
        values,
        slots=integers(),
        steps=integers(),
        heap=integers(),
        applied=integers(),
        spare=integers(),
        reaches=np.empty(size),
        sizes=np.empty(size + 1),
        norms=np.empty(lanes),
        bars=np.empty(lanes),
        lanes=lanes,
    )
    queue = _Queue(*(np.arange(length, dtype=np.int32) for length in (2 * size, size, size)))
    at = _Progress(0, size, 0, 1, 0.0, rules.drop_tolerance, 0.0)
    while at.step < size:
        used = int(lower.starts[at.step]), int(upper.starts[at.step])
        require_means(rules, sum(used), most, at.operations)
        lower, upper = _with_room(lower, used[0], room), _with_room(upper, used[1], room)
        factors = factors._replace(lower=lower, upper=upper)
        at = _Progress(*_advance(source, rules, factors, panel, queue, at, room))
    lower, upper = (
        Triangle(starts, columns[: starts[-1]], values[: starts[-1]])
        for starts, columns, values in (lower, upper)
    )
    _renumber(upper.columns, panel.steps)
    return factors._replace(lower=lower, upper=upper)

"""An order of elimination that makes little fill: approximate minimum degree.

After Amestoy, Davis and Duff, SIAM J. Matrix Anal. Appl. 17, 1996. An eliminated variable becomes
an element, which stands for the clique of its neighbours, so the graph never grows. Variables with
the same neighbours are merged, and weigh as many as they stand for.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from lanework.lang.function import func
from lanework.lang.types import Array
from lanework.runtime.serial import serial
from lanework.sparse.preconditioners.threshold import SLICE

# The places in `_Graph.counters`.
_END, _LEFT, _LOWEST, _PIVOTS, _STAMP = range(5)


class Ordering(NamedTuple):
    """The variables in `order`, where those from `first_dense` on have very many neighbours.

    Unless pivots leave the diagonal, a complete factorisation has at most `fill` entries in each
    triangle, and takes so many multiply-adds.
    """

    order: Array
    first_dense: int
    fill: int
    operations: float


class _Graph(NamedTuple):
    """The quotient graph.

    Attributes
    ----------
    lists, starts, lengths, elements
        A variable lists so many `elements` and then variables. An element lists variables.
    weights
        Zero once a variable is gone, and negative while it is in the newest element.
    degrees
        The weight of an element's list, and a bound on that of a variable's neighbours.
    stamps
        For an element, the weight that it has outside the newest one, above the round's stamp. Zero
        once it is absorbed.
    heads, following, preceding
        The variables of each degree. While one is out of those lists, it is in one of the
        `buckets`, and `preceding` holds its hash.
    members, last_members
        The chain of the variables that one stands for.
    """

    lists: Array
    starts: Array
    stamps: Array
    counters: Array
    lengths: Array
    elements: Array
    weights: Array
    degrees: Array
    heads: Array
    following: Array
    preceding: Array
    buckets: Array
    members: Array
    last_members: Array
    parents: Array
    pivots: Array

    @func
    def listed(self, node: int) -> Array:
        return self.lists[self.starts[node] : self.starts[node] + self.lengths[node]]

    @func
    def enlist(self, variable: int) -> None:
        degree = self.degrees[variable]
        head = self.heads[degree]
        self.following[variable], self.preceding[variable], self.heads[degree] = head, -1, variable
        if head >= 0:
            self.preceding[head] = variable
        self.counters[_LOWEST] = min(self.counters[_LOWEST], degree)

    @func
    def delist(self, variable: int) -> None:
        before, after = self.preceding[variable], self.following[variable]
        if after >= 0:
            self.preceding[after] = before
        if before >= 0:
            self.following[before] = after
        else:
            self.heads[self.degrees[variable]] = after

    @func
    def merge(self, variable: int, into: int) -> None:
        self.weights[into] += self.weights[variable]
        self.weights[variable] = 0
        self.members[self.last_members[into]] = variable
        self.last_members[into] = self.last_members[variable]

    @func
    def absorb(self, element: int, into: int) -> None:
        if self.stamps[element]:
            self.stamps[element], self.parents[element], self.lengths[element] = 0, into, 0


@serial(checked=False)
def _connect(starts: Array, columns: Array, graph: _Graph, dense: int) -> None:
    """Make the graph of a pattern and its transpose, less the variables of too many neighbours."""
    size, lengths, lists = len(graph.lengths), graph.lengths, graph.lists
    for filling in range(2):
        end = 0
        for row in range(size):
            graph.starts[row] = end
            end, lengths[row] = end + int(lengths[row]), 0
        for row in range(size):
            for column in columns[starts[row] : starts[row + 1]]:
                if column != row:
                    if filling:
                        lists[graph.starts[row] + lengths[row]] = column
                        lists[graph.starts[column] + lengths[column]] = row
                    lengths[row] += 1
                    lengths[column] += 1
    for sifting in range(2):
        end, graph.following[:] = 0, -1
        for row in range(size):
            neighbours, graph.starts[row] = graph.listed(row), end
            for other in neighbours:
                if graph.following[other] != row and graph.weights[other]:
                    graph.following[other], lists[end] = row, other
                    end += 1
            lengths[row] = end - graph.starts[row]
        for row in range(0 if sifting else size):
            graph.weights[row] = lengths[row] <= dense
    graph.counters[_END] = end
    for row in range(size - 1, -1, -1):
        graph.degrees[row], graph.last_members[row] = lengths[row], row
        if graph.weights[row]:
            graph.enlist(row)
            graph.counters[_LEFT] += 1


@func
def _compact(graph: _Graph, first: int) -> None:
    """Close the gaps among the elements' lists, which lie from `first` on in order of birth."""
    end = first
    for element in graph.pivots[: graph.counters[_PIVOTS]]:
        variables, graph.starts[element] = graph.listed(element), end
        for variable in variables:
            graph.lists[end] = variable
            end += 1
    graph.counters[_END] = end


@func
def _form_element(graph: _Graph, pivot: int) -> None:
    """List the pivot's neighbours, and absorb the elements through which it had them."""
    own, count = graph.listed(pivot), int(graph.elements[pivot])
    start = end = int(graph.counters[_END])
    graph.weights[pivot] = -graph.weights[pivot]
    for k in range(count + 1):
        for variable in graph.listed(own[k]) if k < count else own[count:]:
            if graph.weights[variable] > 0:
                graph.weights[variable] = -graph.weights[variable]
                graph.delist(variable)
                graph.lists[end] = variable
                end += 1
        if k < count:
            graph.absorb(own[k], pivot)
    graph.starts[pivot], graph.lengths[pivot] = start, end - start


@func
def _weigh_outsides(graph: _Graph, pivot: int, stamp: int) -> None:
    for variable in graph.listed(pivot):
        for element in graph.listed(variable)[: graph.elements[variable]]:
            known = graph.stamps[element]
            if known:
                whole = known if known >= stamp else stamp + int(graph.degrees[element])
                graph.stamps[element] = whole + graph.weights[variable]


@func
def _prune(graph: _Graph, variable: int, pivot: int, stamp: int) -> None:
    """Bring a neighbour's list up to date, and bound its degree outside the new element."""
    own, count = graph.listed(variable), int(graph.elements[variable])
    degree = total = kept = 0
    for element in own[:count]:
        outside = int(graph.stamps[element]) - stamp
        if outside > 0:
            degree, total, own[kept] = degree + outside, total + int(element), element
            kept += 1
        else:
            graph.absorb(element, pivot)
    elements = kept
    for other in own[count:]:
        if graph.weights[other] > 0:
            degree, total, own[kept] = degree + int(graph.weights[other]), total + int(other), other
            kept += 1
    if kept == 0:
        graph.merge(variable, pivot)
        return
    # The list has lost the pivot or an element of it, so there is room for one more.
    own[kept] = own[elements]
    own[elements] = own[0]
    own[0] = pivot
    graph.lengths[variable], graph.elements[variable] = kept + 1, elements + 1
    graph.degrees[variable] = min(int(graph.degrees[variable]), degree)
    bucket = total & len(graph.buckets) - 1
    graph.preceding[variable], graph.following[variable] = bucket, graph.buckets[bucket]
    graph.buckets[bucket] = variable


@func
def _merge_twins(graph: _Graph, bucket: int, stamp: int) -> int:
    """Merge the variables of a bucket that have the same list, and return an unused stamp."""
    variable, graph.buckets[bucket] = graph.buckets[bucket], -1
    while variable >= 0 and graph.following[variable] >= 0:
        for node in graph.listed(variable)[1:]:
            graph.stamps[node] = stamp
        before, other = variable, graph.following[variable]
        while other >= 0:
            same = graph.lengths[other] == graph.lengths[variable]
            for node in graph.listed(other)[1:]:
                same = same and graph.stamps[node] == stamp
                if not same:
                    break
            if same:
                graph.merge(other, variable)
                graph.following[before] = graph.following[other]
            else:
                before = other
            other = graph.following[other]
        variable, stamp = graph.following[variable], stamp + 1
    return stamp


@func
def _finish_element(graph: _Graph, pivot: int) -> None:
    own, counters = graph.listed(pivot), graph.counters
    eliminated, graph.weights[pivot] = -int(graph.weights[pivot]), 0
    counters[_LEFT] -= eliminated
    degree = kept = 0
    for variable in own:
        degree -= int(graph.weights[variable])
    for variable in own:
        weight = -int(graph.weights[variable])
        if weight > 0:
            bound = min(int(graph.degrees[variable]) + degree, counters[_LEFT])
            graph.weights[variable], graph.degrees[variable] = weight, bound - weight
            graph.enlist(variable)
            own[kept] = variable
            kept += 1
    graph.lengths[pivot], graph.degrees[pivot], graph.elements[pivot] = kept, degree, eliminated
    graph.pivots[counters[_PIVOTS]] = pivot
    counters[_PIVOTS] += 1
    counters[_END] += kept


@serial(checked=False)
def _eliminate(graph: _Graph, first_element: int) -> None:
    """Eliminate variables of least degree for one slice."""
    counters, work = graph.counters, 0
    while counters[_LEFT] > 0 and work < SLICE:
        while graph.heads[counters[_LOWEST]] < 0:
            counters[_LOWEST] += 1
        pivot, stamp = int(graph.heads[counters[_LOWEST]]), int(counters[_STAMP])
        graph.delist(pivot)
        if counters[_END] + counters[_LEFT] > len(graph.lists):
            _compact(graph, first_element)
        _form_element(graph, pivot)
        _weigh_outsides(graph, pivot, stamp)
        for variable in graph.listed(pivot):
            work += 16 + 4 * int(graph.lengths[variable])
            _prune(graph, variable, pivot, stamp)
        stamp += len(graph.lengths) + 1
        for variable in graph.listed(pivot):
            if graph.weights[variable]:
                stamp = _merge_twins(graph, graph.preceding[variable], stamp)
        counters[_STAMP] = stamp
        _finish_element(graph, pivot)


@serial(checked=False)
def _postorder(graph: _Graph, order: Array) -> None:
    """Put each element straight after those that it absorbed, and the dense variables last."""
    pivots, parents = graph.pivots[: graph.counters[_PIVOTS]], graph.parents
    sizes, cursors, placed = graph.degrees, graph.heads, graph.weights
    sizes[:] = 0
    for pivot in pivots:
        sizes[pivot] += graph.elements[pivot]
        if parents[pivot] >= 0:
            sizes[parents[pivot]] += sizes[pivot]
    root = len(order)
    cursors[root] = 0
    for pivot in pivots:
        cursors[root] += graph.elements[pivot]
    end = int(cursors[root])
    for k in range(len(pivots) - 1, -1, -1):
        pivot = pivots[k]
        parent = int(parents[pivot]) if parents[pivot] >= 0 else root
        cursors[pivot] = cursors[parent] - graph.elements[pivot]
        cursors[parent] -= sizes[pivot]
        variable, place = pivot, cursors[pivot]
        while variable >= 0:
            order[place], placed[variable] = variable, 1
            variable, place = graph.members[variable], place + 1
    for row in range(len(order)):
        if not placed[row]:
            order[end] = row
            end += 1


def minimum_degree(starts: Array, columns: Array) -> Ordering:
    """Order the pattern of ``A + A.T``, given that of a square CSR matrix on the host."""
    size = len(starts) - 1

    def full(value: int, length: int = size) -> Array:
        return np.full(length, value, np.int32)

    # The living elements never list more than the variables did at first.
    lists = np.empty(4 * len(columns) + 3 * size, np.int32)
    counters = np.array([0, 0, size, 0, 2])
    graph = _Graph(
        lists,
        np.empty(size, np.int64),
        np.ones(size, np.int64),
        counters,
        lengths=full(0),
        elements=full(0),
        weights=full(1),
        degrees=full(0),
        heads=full(-1, size + 1),
        following=full(-1),
        preceding=full(-1),
        buckets=full(-1, 1 << size.bit_length()),
        members=full(-1),
        last_members=full(0),
        parents=full(-1),
        pivots=full(0),
    )
    _connect(starts, columns, graph, max(16, 10 * math.isqrt(size)))
    first_element, first_dense = int(counters[_END]), int(counters[_LEFT])
    while counters[_LEFT]:
        _eliminate(graph, first_element)
    pivots, order = graph.pivots[: counters[_PIVOTS]], full(0)
    ends = np.cumsum(graph.elements[pivots], dtype=np.int64)
    # Each variable of an element has one neighbour less than the one before.
    reaches = np.repeat(graph.degrees[pivots] + ends, graph.elements[pivots])
    degrees = np.append(reaches, [first_dense] * (size - first_dense)) + size - first_dense
    degrees = (degrees - np.arange(1, size + 1)).astype(np.float64)
    _postorder(graph, order)
    return Ordering(order, first_dense, int(degrees.sum()), float((degrees * degrees).sum()))

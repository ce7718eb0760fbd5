"""Groups of linked nodes, each of which becomes one node of the next level.

Roots are chosen at least three links apart, by hashed priorities, and take their neighbours. A
second choice among the rest fills the larger gaps, and what remains joins the aggregate that pulls
it hardest. Every launch reads only what earlier ones wrote, and their number is fixed, so the
result depends on the matrix alone and the host waits only for the count.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lanework.lang.function import func
from lanework.lang.intrinsics import index
from lanework.lang.types import Array, Scalar
from lanework.primitives.scans import cumsum
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows
from lanework.sparse.multigrid.strength import UNPLACED, Strength
from lanework.sparse.sparse_products.blocks import by_rows, span

# A key is one of these, or between them the priority of a node that may yet become a root.
_OUT, _ROOT = 0, 2**31 - 1
# For each choice of roots: its rounds, and the percentage of a root's links that must be free.
_CHOICES = ((4, 0), (4, 70))
_JOINS = 2
# In a longer row, pulls toward one aggregate are not added up: that takes its length squared.
_LONGEST_TALLY = 128


class _Graph(NamedTuple):
    row_starts: Array
    links: Array
    degrees: Array

    @func
    def neighbours(self, node: int) -> Iterator[Scalar]:
        start = int(self.row_starts[node])
        for link in range(start, start + int(self.degrees[node])):
            yield self.links[link]

    @func
    def highest(self, keys: Array, node: int) -> Scalar:
        """Return the highest key of a node and its neighbours."""
        key = keys[node]
        for other in self.neighbours(node):
            key = max(key, keys[other])
        return key


@func
def _priority(node: int) -> Scalar:
    word = np.uint32(node) * np.uint32(0x9E3779B1)
    word = (word ^ word >> 15) * np.uint32(0x85EBCA6B)
    word = (word ^ word >> 13) * np.uint32(0xC2B2AE35)
    return np.int32(word >> 2) + 1


@kernel(checked=False)
def _nominate(graph: _Graph, owners: Array, percent: int, keys: Array, nearby: Array) -> None:
    node, key = index(), np.int32(_OUT)
    if owners[node] == UNPLACED:
        free = 0
        for other in graph.neighbours(node):
            free += int(owners[other] == UNPLACED)
        if free > 0 and 100 * free >= percent * int(graph.degrees[node]):
            key = _priority(node)
    keys[node], nearby[node] = key, 1 if owners[node] == UNPLACED else _OUT


@kernel(checked=False)
def _look_around(graph: _Graph, keys: Array, nearby: Array) -> None:
    """Note the highest key within one link. No key rises again once all of those are settled."""
    node = index()
    if _OUT < nearby[node] < _ROOT:
        nearby[node] = graph.highest(keys, node)


@kernel(checked=False)
def _elect(graph: _Graph, nearby: Array, keys: Array) -> None:
    node = index()
    if _OUT < keys[node] < _ROOT:
        highest = graph.highest(nearby, node)
        keys[node] = _ROOT if highest == keys[node] else _OUT if highest == _ROOT else keys[node]


@kernel(checked=False)
def _gather_round_roots(graph: _Graph, keys: Array, owners: Array) -> None:
    node = index()
    if owners[node] == UNPLACED:
        owner = UNPLACED
        for other in graph.neighbours(node):
            owner = int(other) if keys[other] == _ROOT else owner
        owners[node] = node if keys[node] == _ROOT else owner


@kernel(checked=False)
def _join(
    A: CompressedRows, pulls: Array, owners: Array, last: bool, joined: Array, roots: Array
) -> None:
    """Place the nodes that an aggregate pulls. The `last` time, the others become roots."""
    node = index()
    owner, hardest = int(owners[node]), np.float32(0)
    if owner == UNPLACED:
        start, stop = span(A, node)
        for entry in range(start, stop):
            candidate, total = owners[A.columns[entry]], pulls[entry]
            if candidate >= 0 and total > 0:
                for later in range(entry + 1, stop if stop - start <= _LONGEST_TALLY else 0):
                    total += pulls[later] if owners[A.columns[later]] == candidate else 0
                if total > hardest:
                    owner, hardest = int(candidate), total
    owner = node if last and owner == UNPLACED else owner
    joined[node], roots[node] = owner, owner == node


@kernel(checked=False)
def _renumber(counts: Array, owners: Array) -> None:
    if owners[index()] >= 0:
        owners[index()] = counts[owners[index()]] - 1


def aggregate(A: CompressedRows, strength: Strength) -> tuple[Buffer, int]:
    """Return each node's aggregate, negative if it has none, and their number.

    Aggregates are numbered in the order of their roots, so neighbours stay close in memory.
    """
    nodes, owners, device = A.height, strength.owners, strength.owners.device
    graph = _Graph(A.row_starts, strength.links, strength.degrees)
    keys, nearby = (Buffer.empty(device, nodes, np.int32) for _ in range(2))
    nominate, look_around, elect, gather, join = (
        by_rows(step, nodes, device)
        for step in (_nominate, _look_around, _elect, _gather_round_roots, _join)
    )
    for rounds, percent in _CHOICES:
        nominate(graph, owners, percent, keys, nearby)
        for _ in range(rounds):
            look_around(graph, keys, nearby)
            elect(graph, nearby, keys)
        gather(graph, keys, owners)
    joined, roots = Buffer.empty(device, nodes, owners.dtype), Buffer.empty(device, nodes, np.int64)
    for turn in range(_JOINS):
        join(A, strength.pulls, owners, turn == _JOINS - 1, joined, roots)
        owners, joined = joined, owners
    counts = cumsum(roots, device=device)
    _renumber.over(nodes)(counts, owners)
    return owners, int(transfer.read(counts[-1:])[0])

"""Interpolation from aggregates, which reproduces the modes and has little energy.

On each aggregate g the modes B are factorised as ``Q R``. The Qs make the tentative prolongator,
and the Rs are the next level's modes. One Jacobi step smooths it, without Q ever being stored::

    P[i, g] = (B[i] if i is in g - weight / D[i] * sum(A[i, j] B[j] for j in g)) / R[g]

Row i has entries only for aggregates that pull it. A neighbour in any other counts as a member of
i's own, so ``P R`` is still the smoothed B: that is lumping, for any number of modes.

The first level's Q is orthonormal under the diagonal's weights, and later ones plainly. So every
coarse matrix has the scale of ``A / D``, whatever the units, and its rounding errors are absolute.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from lanework.lang.function import func
from lanework.lang.intrinsics import index, local, unroll
from lanework.lang.types import Array, Const
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows, transposition
from lanework.sparse.multigrid.strength import Strength
from lanework.sparse.sparse_products.blocks import BlockRows, allocate_rows, by_rows, span

MOST_AGGREGATES = 16
"""A node is interpolated from no more than these."""


class Transfers(NamedTuple):
    """The prolongator, its transpose, and the modes of the coarse level."""

    P: BlockRows
    R: BlockRows
    modes: Buffer


@kernel(checked=False)
def _list_aggregates(A: CompressedRows, strength: Strength, most: int, lengths: Array) -> None:
    """Write each node's aggregates, in ascending order, from its row's start on."""
    node, count = index(), 0
    lists, pulls, owners = strength.links, strength.pulls, strength.owners
    start, stop = span(A, node)
    if strength.swept is not None and strength.swept[node]:
        # Smoothing would make upwind differences central, and the coarse level unstable.
        most = 1
    if owners[node] >= 0:
        lists[start], count = owners[node], 1
        for entry in range(start, stop):
            owner = owners[A.columns[entry]]
            new = (pulls[entry] > 0) & (owner >= 0) & (count < most)
            for k in range(start, start + count):
                new &= lists[k] != owner
            if new:
                place = start + count
                while place > start and lists[place - 1] > owner:
                    lists[place] = lists[place - 1]
                    place -= 1
                lists[place] = owner
                count += 1
    lengths[node] = count


@kernel(checked=False)
def _pack(A: CompressedRows, lists: Array, P: CompressedRows) -> None:
    start, stop = span(P, index())
    for k in range(stop - start):
        P.columns[start + k] = lists[int(A.row_starts[index()]) + k]


@func
def _rotate_in(triangle: Array, row: Array, first: int) -> None:
    """Make a triangular factor that of one more row, which is zero before `first`."""
    for q in range(first, len(row)):
        if np.square(row[q]) > 0:
            length = math.sqrt(np.square(triangle[q, q]) + np.square(row[q]))
            cosine, sine = triangle[q, q] / length, row[q] / length
            triangle[q, q] = length
            for later in range(q + 1, len(row)):
                upper, lower = triangle[q, later], row[later]
                triangle[q, later] = cosine * upper + sine * lower
                row[later] = cosine * lower - sine * upper


@kernel(checked=False)
def _factorise(
    R: CompressedRows,
    owners: Array,
    size: int,
    modes: Array,
    scales: Array,
    count: Const[int],
    coarse_modes: Array,
    inverses: Array,
) -> None:
    """Find an aggregate's triangular factor and its inverse. Its members are among R's columns."""
    own, kind = index(), modes.dtype.type
    triangle, row = local((count, count), modes.dtype), local(count, modes.dtype)
    triangle[:] = 0
    for entry in range(*span(R, own)):
        node = int(R.columns[entry])
        if owners[node] == own:
            for i in range(node * size, (node + 1) * size):
                for q in range(count):
                    row[q] = modes[q, i] / scales[i] if scales[i] else 0
                _rotate_in(triangle, row, 0)
    for q in range(count):
        # A mode that the earlier ones span here, as a turn about a line of nodes, gets no unknown.
        above = kind(0)
        for p in range(q):
            above += np.square(triangle[p, q])
        if np.square(triangle[q, q]) <= np.finfo(kind).eps * above:
            for later in range(q, count):
                row[later], triangle[q, later] = triangle[q, later], 0
            _rotate_in(triangle, row, q + 1)
    for q in range(count):
        for p in range(count - 1, -1, -1):
            rest = kind(p == q)
            for later in range(p + 1, count):
                rest -= triangle[p, later] * row[later]
            inverses[own, p, q] = row[p] = rest / triangle[p, p] if triangle[p, p] else 0
            coarse_modes[q, own * count + p] = triangle[p, q]


@kernel(checked=False)
def _smooth(
    A: BlockRows,
    inverse_diagonal: Array,
    weight: float,
    owners: Array,
    modes: Array,
    inverses: Array,
    P: BlockRows,
) -> None:
    row = index()
    node, p = divmod(row, A.tall)
    start, stop = span(P, node)
    if start == stop:
        return
    own, step = start, weight * inverse_diagonal[row]
    for place in range(start, stop):
        mine = P.columns[place] == owners[node]
        own = place if mine else own
        for q in unroll(P.wide):
            P.values[P.place(place, p, q)] = modes[q, row] if mine else 0
    for entry in range(*span(A, node)):
        other, target = int(A.columns[entry]), own
        if owners[other] >= 0:
            for place in range(start, stop):
                target = place if P.columns[place] == owners[other] else target
            for q in range(P.wide):
                terms = (A.at(entry, p, m) * modes[q, other * A.wide + m] for m in unroll(A.wide))
                P.values[P.place(target, p, q)] -= step * sum(terms)
    for place in range(start, stop):
        old = tuple(P.at(place, p, m) for m in unroll(P.wide))
        for q in unroll(P.wide):
            terms = (old[m] * inverses[P.columns[place], m, q] for m in unroll(q + 1))
            P.values[P.place(place, p, q)] = sum(terms)


@kernel(checked=False)
def _turn(P: BlockRows, order: Array, R: BlockRows) -> None:
    entry, p = divmod(index(), R.tall)
    for q in unroll(R.wide):
        R.values[R.place(entry, p, q)] = P.at(order[entry], q, p)


def interpolate(
    A: BlockRows,
    strength: Strength,
    owners: Buffer,
    aggregates: int,
    modes: Buffer,
    scales: Buffer,
    inverse_diagonal: Buffer,
    weight: float,
) -> Transfers:
    """Make the transfers, with ``modes / scales`` orthonormal. This overwrites the links."""
    device, dtype, count, nodes = owners.device, modes.dtype, len(modes), A.height
    lengths, most = transfer.zeros(device, nodes + 1, np.int64), MOST_AGGREGATES if weight else 1
    launch = by_rows(_list_aggregates, nodes, device)
    launch(A.pattern, strength._replace(owners=owners), most, lengths[1:])
    P = allocate_rows(lengths, aggregates, dtype, A.tall, count)
    by_rows(_pack, nodes, device)(A.pattern, strength.links, P.pattern)
    turned, order = transposition(P.pattern._replace(values=P.columns))
    values = Buffer.empty(device, len(P.values), dtype)
    R = BlockRows(turned.row_starts, turned.columns, values, P.height, P.wide, P.tall)
    coarse_modes = Buffer.empty(device, (count, P.width * count), dtype)
    inverses = Buffer.empty(device, (P.width, count, count), dtype)
    factorise = by_rows(_factorise, P.width, device)
    factorise(R.pattern, owners, A.tall, modes, scales, count, coarse_modes, inverses)
    by_rows(_smooth, len(scales), device)(A, inverse_diagonal, weight, owners, modes, inverses, P)
    by_rows(_turn, len(order) * count, device)(P, order, R)
    return Transfers(P, R, coarse_modes)

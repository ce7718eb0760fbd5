"""An order of a mesh's nodes in which neighbours are near each other, found in a few passes.

Each node begins as a cluster with a scrambled number for its key. In a round, each cluster joins
the neighbouring one with the least key, which may in turn join another, so clusters grow by about
as many times as they have neighbours. A node's path names its cluster of each round, and a sort by
paths leaves the small clusters together within the large. Only minima are taken, so the order of
threads has no say.
"""

from __future__ import annotations

import numpy as np

from lanework.lang import atomic
from lanework.lang.function import func
from lanework.lang.intrinsics import index
from lanework.lang.types import Array, Scalar
from lanework.primitives.radix import sort_pairs
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows
from lanework.sparse.formats.lengths import Lengths, span
from lanework.sparse.formats.order import PIECE

LEAST_NODES = 1 << 17
"""A shorter x stays in the cache of each core, in any order."""

# Moving x and the result must be shared among so many entries of a row.
_LEAST_USES = 6
# Each round looks at one row in so many: a few of a large cluster's will find it a neighbour.
_STRIDES = 1, 1, 3, 5, 7
# So many bits of their keys tell apart the clusters within one, and twice as many the largest.
_PATH_BITS = 8

_SCRAMBLE = np.uint32(0x9E3779B1)
_UNSCRAMBLE = np.uint32(pow(int(_SCRAMBLE), -1, 1 << 32))
# The key of a long row is the greatest, so that none of its many neighbours joins it.
_ALOOF = np.uint32(0xFFFFFFFF)

_GROUPS, _WALKERS, _STEPS = 16, 256, 16
NEAR = 64
"""Columns are near if they differ by less than this."""

ORDERED = 0.75
"""A new order is kept if its `nearness` is at least this."""

# A mesh with three unknowns at each node has more than this in any order, and gains nothing.
_SCATTERED = 0.65
# Of the walkers from one node of a 3-D mesh so many meet, and in a random graph hardly any.
_LEAST_MEETINGS = 2
# Long rows, which belong to no neighbourhood, may hold one in so many of the entries.
_RARE = 4


@func
def _is_short(row_starts: Array, row: Scalar) -> bool:
    return bool(row_starts[row + 1] - row_starts[row] <= PIECE)


@kernel(checked=False)
def _walk(row_starts: Array, columns: Array, abreast: bool, steps: int, ends: Array) -> None:
    """Go along random entries: from neighbouring rows with the same luck, or else from one row."""
    group, walker = index()
    rows, luck = len(row_starts) - 1, np.uint32(group * _WALKERS + (0 if abreast else walker) + 1)
    row = (np.int64(2 * group + 1) * rows // (2 * _GROUPS) + (walker if abreast else 0)) % rows
    for _ in range(steps):
        luck = (luck ^ luck >> 15) * _SCRAMBLE
        luck = (luck ^ luck >> 13) * _SCRAMBLE
        start, length = span(row_starts, row)
        if length:
            column = columns[start + int(luck >> 8) % length]
            row = np.int64(column) if _is_short(row_starts, column) else row
    ends[group, walker] = row


def _gaps(source: CompressedRows, steps: int, *, abreast: bool) -> Array:
    """Return the distances between the ends of each group's walks, once those are sorted."""
    ends = Buffer.empty(source.columns.device, (_GROUPS, _WALKERS), np.int64)
    _walk.over(ends.shape)(source.row_starts, source.columns, abreast, steps, ends)
    return np.diff(np.sort(transfer.read(ends)))


def nearness(source: CompressedRows) -> float:
    """Return the share of a square matrix's reads of x that are near one by a neighbouring row."""
    return float(np.mean(_gaps(source, 1, abreast=True) < NEAR))


def hides_locality(source: CompressedRows, lengths: Lengths) -> bool:
    """Say, from a few random walks, whether a large matrix is a mesh in a bad order."""
    (height, width), entries = source.shape, source.entries
    large = source.values.nbytes > source.values.device.tuning.cache_bytes
    if not (large and LEAST_NODES <= height == width < 1 << 31 and entries >= _LEAST_USES * width):
        return False
    if lengths.long_pieces * PIECE * _RARE > entries or nearness(source) >= _SCATTERED:
        return False
    by_chance = _WALKERS**2 / 2 / height
    meetings = np.median((_gaps(source, _STEPS, abreast=False) == 0).sum(axis=1))
    return bool(meetings >= _LEAST_MEETINGS + 2 * by_chance)


@func
def _key(node: Scalar) -> Scalar:
    return np.uint32(node) * _SCRAMBLE


@kernel(checked=False)
def _begin(row_starts: Array, keys: Array, joined: Array) -> None:
    node = index()
    joined[node] = _key(node)
    keys[node] = _key(node) if _is_short(row_starts, node) else _ALOOF


@kernel(checked=False)
def _link(row_starts: Array, columns: Array, stride: int, keys: Array, joined: Array) -> None:
    start, length = span(row_starts, index() * stride)
    own = least = keys[index() * stride]
    if length <= PIECE:
        for entry in range(start, start + length):
            least = min(least, keys[columns[entry]])
        if least < own:
            atomic.min(joined, own * _UNSCRAMBLE, least)


@kernel(checked=False)
def _follow(joined: Array, keys: Array, done: int, paths: Array) -> None:
    """Give a node its new cluster's key, and put some bits of that at the front of its path."""
    key = keys[index()]
    while key != _ALOOF and joined[key * _UNSCRAMBLE] != key:
        key = joined[key * _UNSCRAMBLE]
    shift = np.uint64(done * _PATH_BITS)
    path = paths[index()] & (np.uint64(1) << shift) - np.uint64(1)
    keys[index()], paths[index()] = key, np.uint64(np.uint16(key >> 8)) << shift | path


def cluster_order(source: CompressedRows) -> Buffer:
    """Return the nodes of a square matrix, cluster by cluster."""
    device, nodes = source.columns.device, source.height
    keys, joined = (Buffer.empty(device, nodes, np.uint32) for _ in range(2))
    paths = transfer.zeros(device, nodes, np.uint64)
    _begin.over(nodes)(source.row_starts, keys, joined)
    for done, stride in enumerate(_STRIDES):
        _link.over(-(-nodes // stride))(source.row_starts, source.columns, stride, keys, joined)
        _follow.over(nodes)(joined, keys, done, paths)
    return sort_pairs(paths, (len(_STRIDES) + 1) * _PATH_BITS)[1]

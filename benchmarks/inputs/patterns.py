"""Where the entries of generated sparse matrices are. `xp` is NumPy or CuPy, and does the work."""

import itertools
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.spatial import Delaunay

TILE_NODES = {2: 2**14, 3: 2**12}


class Pattern(NamedTuple):
    """The rows and columns of a square matrix's entries, in any order and perhaps repeated."""

    rows: Any
    columns: Any
    size: int

    def renumbered(self, numbers: Any) -> "Pattern":
        return Pattern(numbers[self.rows], numbers[self.columns], self.size)

    def compressed(self, xp: Any) -> tuple[Any, Any]:
        """CSR's columns and row starts."""
        keys = (self.rows.astype(np.int64) << 32 | self.columns).ravel()
        keys.sort()
        keys = keys[xp.concatenate([xp.ones(1, bool), keys[1:] != keys[:-1]])]
        starts = xp.searchsorted(keys, xp.arange(self.size + 1, dtype=np.int64) << 32)
        return keys.astype(np.int32), starts.astype(np.int32)


def shuffled(xp: Any, pattern: Pattern) -> Pattern:
    numbers = xp.argsort(xp.random.default_rng(1).random(pattern.size))
    return pattern.renumbered(numbers.astype(np.int32))


def bandwidth_reduced(xp: Any, pattern: Pattern) -> Pattern:
    """In SciPy's reverse Cuthill-McKee order."""
    columns, starts = (a if xp is np else a.get() for a in pattern.compressed(xp))
    graph = scipy.sparse.csr_array((np.ones(len(columns), np.int8), columns, starts))
    order = xp.asarray(reverse_cuthill_mckee(graph, symmetric_mode=True).copy())
    return pattern.renumbered(xp.argsort(order).astype(np.int32))


def mesh(xp: Any, nodes: int, dimensions: int, order: str, unknowns: int = 1) -> Pattern:
    """Linear elements on the Delaunay mesh of random points, which repeat from tile to tile.

    The "natural" order goes tile by tile, and along a space-filling curve in each, as a mesh
    generator's does. The others are "rcm" and "shuffled". A node's unknowns stay together.
    """
    per_tile = TILE_NODES[dimensions]
    side = max(1, round((nodes / per_tile) ** (1 / dimensions)))
    shape = (max(1, round(nodes / per_tile / side ** (dimensions - 1))), *[side] * (dimensions - 1))
    sources, targets, shifts = map(xp.asarray, _periodic_edges(dimensions))
    tiles = xp.arange(np.prod(shape), dtype=np.int32)[:, None]
    inside, neighbours = True, 0
    for axis, length in enumerate(shape):
        place = tiles // int(np.prod(shape[axis + 1 :])) % length + shifts[axis]
        inside, neighbours = inside & (place >= 0) & (place < length), neighbours * length + place
    rows, columns = tiles * per_tile + sources, neighbours * per_tile + targets
    pattern = Pattern(rows[inside], columns[inside], len(tiles) * per_tile)
    if order != "natural":
        pattern = {"rcm": bandwidth_reduced, "shuffled": shuffled}[order](xp, pattern)
    if unknowns == 1:
        return pattern
    down, across = xp.divmod(xp.arange(unknowns**2, dtype=np.int32), unknowns)
    rows, columns = (unknowns * ends[:, None] for ends in pattern[:2])
    return Pattern(rows + down, columns + across, unknowns * pattern.size)


@cache
def _periodic_edges(dimensions: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each edge from a node of one tile: that node, the other, and which tile the other is in."""
    count = TILE_NODES[dimensions]
    points = np.random.default_rng(0).random((count, dimensions))
    cells = (points * 256).astype(np.int64)
    bits = itertools.product(range(8), range(dimensions))
    points = points[np.argsort(sum((cells[:, a] >> b & 1) << b * dimensions + a for b, a in bits))]
    shifts = np.array(list(itertools.product((0, -1, 1), repeat=dimensions)), np.int32)
    copies = shifts[:, None] + points
    rim = 3.5 / count ** (1 / dimensions)
    tile, node = np.nonzero((abs(copies - 0.5) < 0.5 + rim).all(axis=2))
    starts, ends = Delaunay(copies[tile, node]).vertex_neighbor_vertices
    own = np.arange(count)
    sources = np.concatenate([np.repeat(own, np.diff(starts[: count + 1])), own])
    ends = np.concatenate([ends[: starts[count]], own])
    return sources.astype(np.int32), node[ends].astype(np.int32), shifts[tile[ends]].T.copy()


def roads(xp: Any, nodes: int) -> Pattern:
    """A planar graph with two or three edges at most nodes: part of a mesh's edges."""
    rows, columns, size = mesh(xp, nodes, 2, "natural")
    luck = xp.random.default_rng(2).random(size)
    kept = ((luck[rows] + luck[columns]) % 1 < 0.42) & (rows != columns)
    return Pattern(rows[kept], columns[kept], size)


def rmat(xp: Any, scale: int, degree: int = 16) -> Pattern:
    """Graph500's recursive graph on 2**scale nodes, with the heaviest nodes first."""
    random, edges = xp.random.default_rng(3), degree << scale
    rows, columns = xp.zeros(edges, np.int32), xp.zeros(edges, np.int32)
    for done in range(0, scale, 6):
        # Several levels at once, from a table of the quadrants that they choose.
        levels = min(6, scale - done)
        table = _quadrants(levels)
        drawn = (random.random(edges) * table.shape[1]).astype(np.int32)
        rows = rows << levels | xp.asarray(table[0])[drawn]
        columns = columns << levels | xp.asarray(table[1])[drawn]
    return Pattern(rows, columns, 1 << scale)


@cache
def _quadrants(levels: int) -> np.ndarray:
    chances = np.ones((1, 1))
    for _ in range(levels):
        chances = np.kron(chances, [[0.57, 0.19], [0.19, 0.05]])
    cells = np.searchsorted(chances.cumsum(), (np.arange(2**20) + 0.5) / 2**20)
    return np.array(np.divmod(cells, 2**levels), np.uint8)


def _popular(random: Any, count: int, among: Any, exponent: float) -> Any:
    """Numbers below `among`, whose frequencies have a power law's tail."""
    return (random.random(count) ** ((exponent - 1) / (exponent - 2)) * among).astype(np.int32)


def social(xp: Any, nodes: int, degree: int = 20) -> Pattern:
    """Chung and Lu's undirected graph, whose degrees have the exponent 2.5, in no order."""
    random = xp.random.default_rng(4)
    ends = [_popular(random, nodes * degree // 2, nodes, 2.5) for _ in range(2)]
    return shuffled(xp, Pattern(xp.concatenate(ends), xp.concatenate(ends[::-1]), nodes))


def web(xp: Any, nodes: int, degree: int = 12) -> Pattern:
    """The links into pages that are numbered site by site. Four in five stay within their site."""
    random, edges = xp.random.default_rng(5), nodes * degree
    cuts = xp.sort((random.random(nodes // 200) * nodes).astype(np.int32))
    bounds = xp.concatenate([xp.zeros(1, np.int32), cuts, xp.full(1, nodes, np.int32)])
    pages = xp.arange(edges, dtype=np.int32) // degree
    own = xp.searchsorted(bounds, xp.arange(nodes, dtype=np.int32), "right")[pages] - 1
    famous = _popular(random, edges, len(cuts), 2.4).astype(np.int64) * 7919 % len(cuts)
    site = xp.where(random.random(edges) < 0.8, own, famous)
    targets = bounds[site] + _popular(random, edges, bounds[site + 1] - bounds[site], 3.0)
    return Pattern(targets, pages, nodes)


def _along(xp: Any, size: int, offsets: Any, shifts: Any = 0) -> Pattern:
    rows = xp.arange(size, dtype=np.int32)[:, None]
    columns = rows + shifts + xp.asarray(offsets, np.int32)
    inside = (columns >= 0) & (columns < size)
    return Pattern(xp.broadcast_to(rows, columns.shape)[inside], columns[inside], size)


def band(xp: Any, size: int, width: int) -> Pattern:
    return _along(xp, size, np.arange(width) - width // 2)


def drifting_band(xp: Any, size: int, width: int) -> Pattern:
    """A band that wanders from the main diagonal, by one column in 2,000 rows."""
    shifts = xp.arange(size, dtype=np.int32)[:, None] // 2000
    return _along(xp, size, np.arange(width) - width // 2, shifts)


def stencil(xp: Any, side: int, points: int) -> Pattern:
    """The 7 or 27 neighbours in a cubic grid."""
    steps = np.array(list(itertools.product((-1, 0, 1), repeat=3)))
    steps = steps[abs(steps).sum(axis=1) <= (1 if points == 7 else 3)]
    rows, columns, size = _along(xp, side**3, steps @ (side**2, side, 1))
    near = abs(rows % side - columns % side) <= 1
    near &= abs(rows // side % side - columns // side % side) <= 1
    return Pattern(rows[near], columns[near], size)


def huge_row(xp: Any, size: int) -> Pattern:
    """A planar network of short rows, with one node that is tied to all, as a circuit's ground."""
    rows, columns, size = roads(xp, size)
    every, ground = xp.arange(size, dtype=np.int32), xp.full(size, size // 2, np.int32)
    rows, columns = [rows, every, ground, every], [columns, every, every, ground]
    return Pattern(xp.concatenate(rows), xp.concatenate(columns), size)

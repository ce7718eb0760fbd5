"""The matrices on which the model is calibrated: bands, meshes and graphs of random entries."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from lanework.lang import random
from lanework.lang.function import func
from lanework.lang.intrinsics import index
from lanework.lang.types import Array
from lanework.primitives.radix import sort_pairs
from lanework.primitives.scans import cumsum
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.device import Device
from lanework.runtime.kernel import kernel
from lanework.sparse.assembly import assemble
from lanework.sparse.compressed import CompressedRows, gathered, index_type, row_numbers

# A prime beyond any count of nodes, so that multiplying by it permutes them.
_SHUFFLE = 2_654_435_761


class Recipe(NamedTuple):
    """A kind of matrix. Its nodes draw about `length` neighbours each, of which some coincide.

    Attributes
    ----------
    spread
        The standard deviation of the logarithm of a node's draws. With 0 the matrix is a band.
    tail
        If not 0, the draws follow instead a power law: the k-th greatest is as ``k ** -tail``.
    axes, curve
        The nodes fill a grid with so many axes, line by line or along a Z-curve. A band has so many
        clusters of diagonals instead.
    reach
        A neighbour is up to so many steps away along each axis. A band moves aside by a column in
        so many rows.
    far, skew
        This share of the neighbours is anywhere, and they follow a power law like `tail`.
    ordered
        Whether the nodes with the most draws and the most popular ones come first.
    block
        Entries come in squares of this side.
    spike
        Whether one row is half full.
    shuffled
        Whether the nodes are numbered at random afterwards.
    """

    length: float
    spread: float = 0.0
    tail: float = 0.0
    axes: int = 1
    curve: bool = False
    reach: int = 0
    far: float = 0.0
    skew: float = 0.0
    ordered: bool = False
    block: int = 1
    spike: bool = False
    shuffled: bool = False


@func
def _draws(recipe: Recipe, node: int, nodes: int) -> int:
    luck = random.uniform(1, node, 0, size=2)
    draws = recipe.length * np.exp(recipe.spread * random.normal(2, node, 0))
    if recipe.tail:
        rank = np.float32(node if recipe.ordered else node * _SHUFFLE % nodes) + 1
        draws *= np.float32(1 - recipe.tail) * (np.float32(nodes) / rank) ** recipe.tail
    if recipe.spike and node == nodes // 3:
        return nodes // 2
    return int(min(draws + luck[0], np.float32(nodes // 2)))


@kernel(checked=False)
def _count(recipe: Recipe, nodes: int, lengths: Array) -> None:
    row = index() - 1
    lengths[index()] = recipe.block * _draws(recipe, row // recipe.block, nodes) if index() else 0


@func
def _along_curve(node: int, axes: int, axis: int, steps: int) -> int:
    """Move along an axis, to which one in so many `axes` of a node's bits belong."""
    mask = (1 << 60) // ((1 << axes) - 1) << axis
    for _ in range(abs(steps)):
        moved = (node | ~mask) + 1 if steps > 0 else (node & mask) - 1
        node = moved & mask | node & ~mask
    return node


@func
def _neighbour(recipe: Recipe, node: int, k: int, count: int, nodes: int, side: int) -> int:
    luck = random.uniform(0, node, k, size=4)
    if recipe.spread == 0:
        drift = node // recipe.reach if recipe.reach else 0
        return node + drift + k - count // 2 + (k * recipe.axes // count - recipe.axes // 2) * side
    if luck[3] < recipe.far or (recipe.spike and node == nodes // 3):
        rank = int(luck[0] ** np.float32(1 / (1 - recipe.skew)) * np.float32(nodes))
        return rank if recipe.ordered else rank * _SHUFFLE % nodes
    stride = 1
    for axis, chance in enumerate(luck[:3]):
        steps = int(chance * np.float32(2 * recipe.reach + 1)) - recipe.reach
        if axis < recipe.axes:
            line = node + steps * stride
            node = _along_curve(node, recipe.axes, axis, steps) if recipe.curve else line
        stride *= side
    return node


@kernel(checked=False)
def _draw(recipe: Recipe, nodes: int, side: int, rows: Array, matrix: CompressedRows) -> None:
    row, block = int(rows[index()]), recipe.block
    start, stop = int(matrix.row_starts[row]), int(matrix.row_starts[row + 1])
    k, within = divmod(index() - start, block)
    other = _neighbour(recipe, row // block, k, (stop - start) // block, nodes, side)
    matrix.columns[index()] = min(max(other, 0), nodes - 1) * block + within
    matrix.values[index()] = random.uniform(3, index(), 0) - np.float32(0.5)


@kernel(checked=False)
def _draw_keys(keys: Array) -> None:
    keys[index()] = random.bits(4, index(), 0)


def synthesize(recipe: Recipe, entries: int, device: Device, dtype: DTypeLike) -> CompressedRows:
    """Make a square matrix with up to about so many entries, and random values."""
    nodes = max(int(entries / recipe.length / recipe.block**2), 8)
    size, side = nodes * recipe.block, int(nodes ** (1 / (recipe.axes if recipe.spread else 2)))
    # One compiled kernel serves all recipes, and a device may lack float64.
    fractions = ("length", "spread", "tail", "far", "skew")
    recipe = recipe._replace(**{name: np.float32(getattr(recipe, name)) for name in fractions})
    lengths = Buffer.empty(device, size + 1, index_type(4 * entries))
    _count.over(size + 1)(recipe, nodes, lengths)
    starts = cumsum(lengths, dtype=lengths.dtype, device=device)
    count = int(transfer.read(starts[-1:])[0])
    columns, values = (Buffer.empty(device, count, kind) for kind in (index_type(size), dtype))
    drawn = CompressedRows(starts, columns, values, size)
    _draw.over(count)(recipe, nodes, side, rows := row_numbers(drawn), drawn)
    if recipe.shuffled:
        _draw_keys.over(size)(keys := Buffer.empty(device, size, np.uint32))
        numbers = sort_pairs(keys)[1]
        rows, columns = gathered(numbers, rows), gathered(numbers, columns)
    return assemble(rows, columns, values, drawn.shape)[0]

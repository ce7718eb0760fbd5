"""The matrices on which the model is calibrated. Each stresses a few of its terms."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lanework.lang import random
from lanework.lang.intrinsics import index
from lanework.lang.types import Array
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.device import Device
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows, index_type, row_numbers


class Recipe(NamedTuple):
    """A kind of matrix, whose rows have about `length` entries.

    Attributes
    ----------
    lengths
        "equal", "varied" as in a mesh, "heavy" with a power law's tail, or "spike", which is varied
        but for one row that is nearly full.
    reach
        The columns over which a cluster of a row's entries is scattered; with -1, all of them.
    clusters
        A row has so many, far apart, as in a stencil.
    skew
        The higher this power, the more a cluster's entries crowd at its start.
    block
        Entries come in squares of this side.
    drift
        If not 0, the band moves aside by a column in so many rows.
    """

    length: int
    lengths: str
    reach: int
    clusters: int = 1
    skew: int = 1
    block: int = 1
    drift: int = 0


class _Shape(NamedTuple):
    """A row's clusters begin `gap` apart, from `slope` times its number."""

    reach: int
    clusters: int
    gap: int
    skew: int
    block: int
    slope: int
    drift: int
    width: int


@kernel(checked=False)
def _scatter(shape: _Shape, rows: Array, matrix: CompressedRows) -> None:
    row = int(rows[index()])
    start, block = int(matrix.row_starts[row]), shape.block
    node, k = row // block, (index() - start) // block
    count = (int(matrix.row_starts[row + 1]) - start) // block
    luck = random.uniform(0, node, k, size=4)
    # Each entry has a stratum of its own, so that the columns ascend.
    cluster = k * shape.clusters // count
    place = np.float32(k * shape.clusters % count) + luck[0] * np.float32(shape.clusters)
    share = place = min(place / np.float32(count), np.float32(1))
    for _ in range(1, shape.skew):
        share *= place
    reach = min(shape.reach, shape.width - count)
    span = (shape.clusters - 1) * shape.gap + reach + count
    first = min(node * shape.slope + node // shape.drift, shape.width - span)
    column = first + cluster * shape.gap + min(int(share * np.float32(reach)), reach) + k
    matrix.columns[index()] = column * block + (index() - start) % block
    matrix.values[index()] = luck[1] - np.float32(index() % 7) * 0.125


def _row_lengths(recipe: Recipe, nodes: int) -> NDArray[np.int64]:
    mean, luck = recipe.length / recipe.block, np.random.default_rng(nodes)
    if recipe.lengths == "equal":
        lengths = np.full(nodes, mean)
    elif recipe.lengths == "heavy":
        lengths = np.minimum(luck.pareto(1.4, nodes) * 0.45 * mean, nodes // 4)
    else:
        lengths = mean * (0.5 + luck.random((2, nodes), np.float32).sum(axis=0) / 2)
    if recipe.lengths == "spike":
        lengths[nodes // 3] = nodes // 2
    return np.array(np.rint(lengths), np.int64)


def synthesize(recipe: Recipe, entries: int, device: Device, dtype: DTypeLike) -> CompressedRows:
    """Make a matrix with about so many entries, and random values."""
    nodes = max(entries // (recipe.length * recipe.block), 8)
    lengths, everywhere = _row_lengths(recipe, nodes), recipe.reach < 0
    reach = nodes if everywhere else min(recipe.reach, nodes)
    gap, drift = reach + int(nodes**0.5), recipe.drift or nodes
    margin = (recipe.clusters - 1) * gap + reach + 2 * recipe.length + nodes // drift
    width = max(nodes if everywhere else nodes + margin, int(lengths.max()) + margin - reach)
    shape = _Shape(
        reach, recipe.clusters, gap, recipe.skew, recipe.block, int(not everywhere), drift, width
    )
    starts = np.concatenate([[0], np.repeat(lengths * recipe.block, recipe.block).cumsum()])
    count = int(starts[-1])
    matrix = CompressedRows(
        transfer.write(starts.astype(index_type(count)), device),
        Buffer.empty(device, count, index_type(width * recipe.block)),
        Buffer.empty(device, count, dtype),
        width * recipe.block,
    )
    _scatter.over(count, device=device)(shape, row_numbers(matrix), matrix)
    return matrix

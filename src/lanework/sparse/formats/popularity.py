"""New numbers for a graph's columns, which bring the most used elements of x together."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lanework.lang.intrinsics import index, leading_zeros
from lanework.lang.types import Array
from lanework.primitives.histograms import bincount
from lanework.primitives.radix import sort_pairs
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows, gathered
from lanework.sparse.formats.stages import CAPACITIES, Reads, Stage

if TYPE_CHECKING:
    from lanework.sparse.model.statistics import Statistics

HOT_COLUMNS = 1 << 14
HOT_SHARE = 0.25
"""Columns are renumbered if the first `HOT_COLUMNS` then have this share of the entries."""

# Moving an element of x must be shared among so many entries, and x be so many times the hot part.
_LEAST_USES, _LEAST_WIDTH = 4, 4
_UNUSED = 128


class Popularity(NamedTuple):
    """Each column's place among those that are `used`, the most popular first, or else -1."""

    labels: Array
    used: int

    def reordered(self, x: Buffer) -> Buffer:
        """Return the used elements of a vector in the new order."""
        moved = Buffer.empty(x.device, self.used, x.dtype)
        _scatter.over(len(x))(x, self.labels, moved)
        return moved

    def columns(self) -> Buffer:
        """Return the column that each label stands for."""
        columns = Buffer.empty(self.labels.device, self.used, self.labels.dtype)
        _scatter.over(len(self.labels))(None, self.labels, columns)
        return columns


@kernel(checked=False)
def _scatter(x: Array, labels: Array, moved: Array) -> None:
    """Each class of columns is written in order, where a gather would read x once for each."""
    label, element = labels[index()], index() if x is None else x[index()]
    if label >= 0:
        moved[label] = element


@kernel(checked=False)
def _classify(counts: Array, classes: Array) -> None:
    """Columns within half an octave keep their order, and with it what locality they have."""
    count = counts[index()]
    zeros = leading_zeros(count)
    classes[index()] = 2 * zeros - (count >> max(62 - zeros, 0) & 1) if count else _UNUSED


@kernel(checked=False)
def _label(classes: Array, popular: Array, labels: Array, used: Array) -> None:
    place = index()
    labels[popular[place]] = place if classes[place] != _UNUSED else -1
    following = classes[place + 1] if place + 1 < len(classes) else _UNUSED
    if classes[place] != _UNUSED and following == _UNUSED:
        used[0] = place + 1


def may_be_renumbered(source: CompressedRows) -> bool:
    """Say whether a matrix is large enough for its columns to be counted."""
    large = source.values.nbytes > source.values.device.tuning.cache_bytes
    return large and _LEAST_WIDTH * HOT_COLUMNS < source.width <= source.entries // _LEAST_USES


def by_popularity(source: CompressedRows) -> Popularity | None:
    """Renumber the columns, if a few of them have many of the entries."""
    if not may_be_renumbered(source):
        return None
    device, width = source.columns.device, source.width
    counts = bincount(source.columns, minlength=width, device=device)
    classes = Buffer.empty(device, width, np.uint8)
    _classify.over(width)(counts, classes)
    classes, popular = sort_pairs(classes)
    if transfer.read(gathered(counts, popular[:HOT_COLUMNS])).sum() < HOT_SHARE * source.entries:
        return None
    labels, used = (Buffer.empty(device, size, source.columns.dtype) for size in (width, 1))
    _label.over(width)(classes, popular, labels, used)
    return Popularity(labels, int(transfer.read(used)[0]))


def ranked_stages(A: Statistics, stage: Stage) -> list[Stage]:
    """Return the launch that moves x into the order of popularity, and what a stage then becomes.

    Beyond the hot columns, each doubling of a cache catches as many more of the reads.
    """
    hot_bytes, x_bytes = HOT_COLUMNS * A.element_bytes, A.x_bytes(A.entries)
    cold, caught = (
        A.entries * (1 - A.hot),
        np.log(CAPACITIES / hot_bytes) / np.log(x_bytes / hot_bytes),
    )
    misses = np.minimum(cold * np.maximum(1 - caught, 0), stage.reads.misses.max())
    touched = min(cold, stage.reads.sectors)
    move = Stage("gather", 2 * x_bytes + A.width * A.index_bytes, A.width, A.width)
    return [move, stage._replace(kernel="ranked", reads=Reads(touched, touched, misses))]

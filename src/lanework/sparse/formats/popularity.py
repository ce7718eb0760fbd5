"""New numbers for a graph's columns, which bring the most used elements of x together."""

from __future__ import annotations

import numpy as np

from lanework.lang.intrinsics import index, leading_zeros
from lanework.lang.types import Array
from lanework.primitives.histograms import bincount
from lanework.primitives.radix import sort_pairs
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows, gathered

HOT_COLUMNS = 1 << 14
HOT_SHARE = 0.25
"""Columns are renumbered if the first `HOT_COLUMNS` then have this share of the entries."""

_UNUSED = 128


@kernel(checked=False)
def _classify(counts: Array, classes: Array) -> None:
    """Columns within half an octave keep their order, and with it what locality they have."""
    count = counts[index()]
    zeros = leading_zeros(count)
    classes[index()] = 2 * zeros - (count >> max(62 - zeros, 0) & 1) if count else _UNUSED


@kernel(checked=False)
def _invert(classes: Array, popular: Array, labels: Array, used: Array) -> None:
    label = index()
    labels[popular[label]] = label
    following = classes[label + 1] if label + 1 < len(classes) else _UNUSED
    if classes[label] != _UNUSED and following == _UNUSED:
        used[0] = label + 1


def by_popularity(
    source: CompressedRows, force: bool | None = None
) -> tuple[Buffer, Buffer] | tuple[None, None]:
    """Return the columns in use, the most popular first, and each one's place in that list."""
    device, width = source.columns.device, source.width
    crowded = source.entries >= 4 * width and width * source.values.dtype.itemsize > 1 << 19
    crowded = crowded and source.values.nbytes > device.tuning.cache_bytes
    if force is False or not (force or crowded):
        return None, None
    counts = bincount(source.columns, minlength=width, device=device)
    classes = Buffer.empty(device, width, np.uint8)
    _classify.over(width)(counts, classes)
    classes, popular = sort_pairs(classes)
    hot = transfer.read(gathered(counts, popular[:HOT_COLUMNS])).sum()
    if hot < HOT_SHARE * source.entries and not force:
        return None, None
    labels, used = (
        Buffer.empty(device, width, source.columns.dtype),
        Buffer.empty(device, 1, np.int64),
    )
    _invert.over(width)(classes, popular, labels, used)
    return transfer.duplicate(popular[: int(transfer.read(used)[0])]), labels

"""A graph's weights, checked, and turned so that each node can add up what flows into it."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from lanework.lang.intrinsics import index
from lanework.lang.math.scaling import exponent, ldexp
from lanework.lang.types import Array
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows, row_numbers, transposed
from lanework.sparse.products import multiply
from lanework.sparse.value_survey import MODERATE, Seen, survey_values
from lanework.sparse.vectors import as_it_is, with_one_value

# Up to this total of whole weights, the grid that makes sums exact holds back little of a push.
_MOST_WHOLE_WEIGHT = 2.0**40


class Links(NamedTuple):
    """A graph by the edges out of each node and into it. Equal weights are one broadcast 1.

    `out_weights` has each node's total, and `whole` says that all weights are small whole numbers.
    """

    outgoing: CompressedRows
    incoming: CompressedRows
    out_weights: Buffer
    whole: bool


def _survey(source: CompressedRows) -> int:
    if source.values.dtype.kind == "c":
        raise TypeError(f"a graph's weights must be real, not {source.values.dtype}")
    found = survey_values(source.values, min(_MOST_WHOLE_WEIGHT / (source.entries or 1), MODERATE))
    if found & (Seen.NOT_FINITE | Seen.NEGATIVE_OR_COMPLEX):
        weights = transfer.read(source.values)
        entry = int(np.argmin((weights >= 0) & (weights < math.inf)))
        row = np.searchsorted(transfer.read(source.row_starts), entry, "right") - 1
        raise ValueError(
            "a graph's weights must be finite and not negative, but "
            f"A[{row}, {transfer.read(source.columns[entry])}] is {weights[entry]}"
        )
    return found


@kernel(checked=False)
def _count_edges(row_starts: Array, degrees: Array) -> None:
    degrees[index()] = row_starts[index() + 1] - row_starts[index()]


@kernel(checked=False)
def _find_heaviest(source: CompressedRows, heaviest: Array) -> None:
    most = np.float64(0)
    for entry in range(source.row_starts[index()], source.row_starts[index() + 1]):
        most = max(most, source.values[entry])
    heaviest[index()] = most


@kernel(checked=False)
def _scale(weights: Array, rows: Array, heaviest: Array, scaled: Array) -> None:
    scaled[index()] = ldexp(weights[index()], -exponent(heaviest[rows[index()]]))


def _moderated(source: CompressedRows) -> CompressedRows:
    """Scale each row by a power of two, which changes no probability, to weights below 1."""
    heaviest, scaled = (
        Buffer.empty(source.values.device, size, np.float64)
        for size in (source.height, source.entries)
    )
    _find_heaviest.over(source.height)(source, heaviest)
    _scale.over(source.entries)(source.values, row_numbers(source), heaviest, scaled)
    return source._replace(values=scaled)


def links_of(source: CompressedRows) -> Links:
    """Prepare a square matrix that has at least one row."""
    found, device = _survey(source), source.values.device
    out_weights = Buffer.empty(device, source.height, np.float64)
    one = transfer.write(np.ones(1, np.float32), device)
    if found & Seen.NOT_ZERO and not found & Seen.UNEQUAL:
        source = with_one_value(source, one)
        _count_edges.over(source.height)(source.row_starts, out_weights)
        return Links(source, transposed(source), out_weights, whole=True)
    source = source._replace(values=transfer.converted(source.values, np.float64))
    # A rank over a moderate weight is well inside the range of float32.
    source = _moderated(source) if found & Seen.EXTREME else source
    multiply(as_it_is(source), one.broadcast((source.width,)), out_weights)
    return Links(source, transposed(source), out_weights, not found & Seen.NOT_SMALL_AND_WHOLE)

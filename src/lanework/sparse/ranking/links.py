"""A graph's weights, checked, and turned so that each node can add up what flows into it."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from lanework.lang.function import func
from lanework.lang.intrinsics import index
from lanework.lang.math.scaling import exponent, ldexp
from lanework.lang.types import Array, Scalar
from lanework.primitives.mapping import map_reduce
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows, row_numbers, transposed
from lanework.sparse.products import multiply
from lanework.sparse.vectors import as_it_is, in_few_types, with_one_value

_INVALID, _UNEQUAL, _NOT_SMALL_AND_WHOLE, _EXTREME = 1, 2, 4, 8
# Up to this total of whole weights, the grid that makes sums exact holds back little of a push.
_MOST_WHOLE_WEIGHT = 2.0**40
# A rank over a weight within this factor of 1 is well inside the range of float32.
_MODERATE = 2.0**24


class Links(NamedTuple):
    """A graph by the edges out of each node and into it. Equal weights are one broadcast 1.

    `out_weights` has each node's total, and `whole` says that all weights are small whole numbers.
    """

    outgoing: CompressedRows
    incoming: CompressedRows
    out_weights: Buffer
    whole: bool


@func
def _differs(weight: Scalar, first: Scalar) -> Scalar:
    return weight.dtype.type(weight != first)


@func
def _findings(stored: Scalar, small: Scalar) -> Scalar:
    weight = np.float64(stored)
    return (
        np.int32(not 0 <= weight < math.inf) * _INVALID
        | np.int32((weight != math.floor(weight)) | (weight > small)) * _NOT_SMALL_AND_WHOLE
        | np.int32((weight > _MODERATE) | (0 < weight < 1 / _MODERATE)) * _EXTREME
    )


def _survey(source: CompressedRows) -> int:
    values = in_few_types(source.values)
    if values.dtype.kind == "c":
        raise TypeError(f"a graph's weights must be real, not {values.dtype}")
    if not source.entries:
        return 0
    first = values[0]
    if 0 < transfer.read(first) < math.inf and not transfer.read(
        map_reduce(_differs, np.maximum, values, first)
    ):
        return 0
    small = np.float64(min(_MOST_WHOLE_WEIGHT / source.entries, _MODERATE))
    found = int(transfer.read(map_reduce(_findings, np.bitwise_or, values, small)))
    if found & _INVALID:
        weights = transfer.read(values)
        entry = int(np.argmin((weights >= 0) & (weights < math.inf)))
        row = np.searchsorted(transfer.read(source.row_starts), entry, "right") - 1
        raise ValueError(
            "a graph's weights must be finite and not negative, but "
            f"A[{row}, {transfer.read(source.columns[entry])}] is {weights[entry]}"
        )
    return found | _UNEQUAL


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
    if not found & _UNEQUAL:
        source = with_one_value(source, transfer.write(np.ones(1, np.float32), device))
        _count_edges.over(source.height)(source.row_starts, out_weights)
        return Links(source, transposed(source), out_weights, whole=True)
    source = source._replace(values=transfer.converted(source.values, np.float64))
    source = _moderated(source) if found & _EXTREME else source
    ones = Buffer.empty(device, source.height, np.float32)
    transfer.fill(ones, 1)
    multiply(as_it_is(source), ones, out_weights)
    return Links(source, transposed(source), out_weights, not found & _NOT_SMALL_AND_WHOLE)

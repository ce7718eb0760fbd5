"""Threshold LU with pivoting: the preconditioner for matrices that defeat the others."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanework.lang.types import Array
from lanework.primitives.summation import widest_float
from lanework.runtime import registry, transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.device import Device
from lanework.runtime.operation import working_device
from lanework.runtime.serial import serial
from lanework.sparse.compressed import CompressedRows
from lanework.sparse.operators import MatrixOperator
from lanework.sparse.preconditioners import Breakdown, floating_type, require_number
from lanework.sparse.preconditioners.threshold.elimination import (
    Factors,
    Rules,
    Source,
    eliminate,
    require_means,
)
from lanework.sparse.preconditioners.threshold.matching import Matching, match
from lanework.sparse.preconditioners.threshold.minimum_degree import minimum_degree
from lanework.sparse.preconditioners.triangular import (
    Factored,
    Passage,
    Triangle,
    require_few_rows,
    starts_type,
)
from lanework.sparse.traits import Traits

_FILL_FACTOR = 20.0
# While they grow and are rearranged, the factors are in memory up to three times.
_SHARE_OF_MEMORY = 6


def _inverse(order: Array) -> Array:
    places = np.empty(len(order), np.int32)
    places[order] = np.arange(len(order), dtype=np.int32)
    return places


@serial(checked=False)
def _find_levels(lower: Triangle, upper: Triangle, levels: Array) -> None:
    """Number the levels so that one order serves the lower triangle, and reversed the upper."""
    for row in range(len(levels)):
        level = levels[row]
        for column in lower.columns[lower.starts[row] : lower.starts[row + 1]]:
            level = max(level, levels[column] + 1)
        levels[row] = level
        for column in upper.columns[upper.starts[row] : upper.starts[row + 1]]:
            levels[column] = max(levels[column], level + 1)


@serial(checked=False)
def _rearrange(source: Triangle, order: Array, places: Array, target: Triangle) -> None:
    end = 0
    for place, row in enumerate(order):
        for entry in range(source.starts[row], source.starts[row + 1]):
            target.columns[end] = places[source.columns[entry]]
            target.values[end] = source.values[entry]
            end += 1
        target.starts[place + 1] = end


def _by_level(factors: Factors) -> tuple[Factors, Array]:
    """Return factors whose rows are sorted by level, and where the levels start."""
    levels = np.zeros(len(factors.rows), np.int32)
    _find_levels(factors.lower, factors.upper, levels)
    order = np.argsort(levels, kind="stable").astype(np.int32)
    places = _inverse(order)

    def rearranged(source: Triangle) -> Triangle:
        target = Triangle(np.zeros_like(source.starts), *map(np.empty_like, source[1:]))
        _rearrange(source, order, places, target)
        return target

    bounds = np.cumsum(np.append(0, np.bincount(levels)), dtype=np.int32)
    lower, upper, *vectors = factors
    return Factors(rearranged(lower), rearranged(upper), *(v[order] for v in vectors)), bounds


def _flaw(source: Source, matching: Matching, factors: Factors, complete: bool) -> str | None:
    """Say how the matrix is singular, if that is known."""
    if len(matching.unpaired):
        size, nonzero = len(source.order), source.values != 0
        filled = np.diff(np.append(0, np.cumsum(nonzero))[source.starts]) > 0
        if not filled.all():
            return f"the matrix is singular: row {np.argmin(filled)} is all zeros"
        if not (used := np.bincount(source.columns[nonzero], minlength=size) > 0).all():
            column = matching.columns[source.order[~used]].min()
            return f"the matrix is singular: column {column} is all zeros"
        return (
            f"the matrix is structurally singular: row {matching.unpaired[0]} is one of a group of "
            "rows whose entries lie in fewer columns than the group has rows"
        )
    if complete and factors.invented.any():
        row = factors.rows[factors.invented].min()
        return f"the matrix is singular to rounding: row {row} is a combination of other rows"
    return None


def _on_the_host(A: CompressedRows) -> tuple[Array, Array, Array]:
    """Return a matrix's arrays in the few types for which the serial code is compiled."""
    require_few_rows(A.height)
    kinds: tuple[Any, ...] = np.int64, np.int32, np.promote_types(A.values.dtype, np.float64)
    starts, columns, values = (
        transfer.read(part).astype(kind, copy=False)
        for part, kind in zip(A[:3], kinds, strict=True)
    )
    if not np.isfinite(values).all():
        raise ValueError("A holds NaN or infinity")
    return starts, columns, values


def _most_entries(device: Device, values: Array) -> int:
    memory = min(device.limits.memory, registry.device("cpu").limits.memory)
    return memory // (_SHARE_OF_MEMORY * (int(values.itemsize) + 4))


class ThresholdLU(Factored):
    """An LU factorisation of the scaled and reordered matrix, less its small entries.

    Attributes
    ----------
    flaw
        How the matrix is singular, if that came to light, and otherwise None. The factors then have
        invented pivots, with which a system that has solutions still converges.
    """

    name = "ilut"
    symmetric = False

    def __init__(
        self,
        A: MatrixOperator,
        traits: Traits | None,
        *,
        drop_tolerance: float = 1e-4,
        fill_factor: float | None = None,
        pivot_threshold: float = 0.001,
        most_operations: float = math.inf,
    ) -> None:
        tolerance = require_number("drop_tolerance", drop_tolerance, 0, 1)
        if fill_factor is None:
            fill_factor = _FILL_FACTOR if tolerance else math.inf
        self._rules = rules = Rules(
            tolerance,
            require_number("fill_factor", fill_factor, 1, math.inf),
            require_number("pivot_threshold", pivot_threshold, 0, 1),
            require_number("most_operations", most_operations, 0, math.inf),
        )
        self.dtype, self._entries, device = floating_type(A), A.rows.entries, working_device()
        starts, columns, values = _on_the_host(A.rows)
        matching = match(starts, columns, values)
        ordering = minimum_degree(starts, _inverse(matching.columns)[columns])
        planned = matching.columns[ordering.order]
        scales = matching.row_scales, matching.column_scales[planned]
        source = Source(starts, _inverse(planned)[columns], values, *scales, *ordering[:2])

        complete, most = (tolerance, fill_factor) == (0, math.inf), _most_entries(device, values)
        expected = ordering.fill + ordering.fill // 8
        if complete:
            require_means(rules, 2 * ordering.fill, most, ordering.operations)
        else:
            expected = min(expected, int(_FILL_FACTOR) * len(values) // 2, most // 2)
        factors = eliminate(source, rules, expected, most)
        for part in factors.lower.values, factors.upper.values, factors.inverses:
            if not np.isfinite(part).all():
                raise Breakdown("the factors overflowed")
        self.flaw = _flaw(source, matching, factors, complete)
        self._install(factors, matching, planned, device)

    def _install(
        self, factors: Factors, matching: Matching, planned: Array, device: Device
    ) -> None:
        """Take the factors to the device."""
        real = widest_float(device)
        dtype = np.promote_types(self.dtype, real)

        def sent(array: Array, kind: Any) -> Buffer:
            return transfer.write(array.astype(kind, copy=False), device)

        bounds = None
        if not device.tuning.serial_blocks and len(planned):
            factors, edges = _by_level(factors)
            bounds = sent(edges, np.int32)
        lower, upper = (
            Triangle(
                sent(starts, starts_type(len(values))), sent(columns, np.int32), sent(values, dtype)
            )
            for starts, columns, values in (factors.lower, factors.upper)
        )
        row_places, column_places = _inverse(factors.rows), _inverse(planned[factors.columns])
        inverses = factors.inverses[row_places] * matching.row_scales
        way_in = Passage(sent(row_places, np.int32), sent(inverses, dtype))
        way_out = Passage(sent(column_places, np.int32), sent(matching.column_scales, real))
        super().__init__(lower, upper, bounds, (way_in, way_out))

    def __repr__(self) -> str:
        tolerance, fill = self._rules.drop_tolerance, self.nnz / max(self._entries, 1)
        flaw = f"; {self.flaw}" if self.flaw else ""
        return (
            f"<ilut: drop_tolerance={tolerance:g}, {self.nnz} entries, {fill:.1f} times A's{flaw}>"
        )

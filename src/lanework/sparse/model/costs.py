"""From stages to seconds, by a device's coefficients.

A stage waits for four things at once: the memory, the caches, its instructions, and blocks that
hold their places. It takes the p-norm of those, a fixed start, and its longest chain of dependent
loads. The host's Python overlaps the device's work in the same way, where the two are apart.
"""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanework.sparse.formats import FORMATS
from lanework.sparse.formats.stages import CAPACITIES, Stage
from lanework.sparse.model.statistics import Statistics

type Vector = NDArray[np.float64]

KERNELS = (
    *(name for name in FORMATS if name != "hyb"),
    *("tails", "wide", "sorted", "ranked", "lone", "gather", "shuffle", "join", "fold"),
)
"""The launches that have coefficients of their own."""

# Misses of the first few capacities hold up a processor. The others load the memory.
_NEAR_CACHES, _FAR_CACHES = slice(4), slice(4, None)


class Shared(NamedTuple):
    """The coefficients of all kernels.

    Attributes
    ----------
    memory, cached
        The seconds of a byte from memory, and from the last cache.
    capacity, sharpness
        Half of the bytes come from memory if they are so many; and how abruptly that changes.
    sector, line
        The seconds of each of those of x that a warp touches.
    overlap
        The p of a stage's norm, less 1.
    ramp
        The most that a stage loses while its work spreads over the device, and drains.
    learned
        A CPU's branch predictor learns the lengths of about so many rows.
    call, launch, gap
        The host's seconds for ``M @ x``, and for each launch; and the device's between two calls.
    asynchrony
        The p of the norm of the host's and the device's times, less 1.
    """

    memory: float
    cached: float
    capacity: float
    sharpness: float
    sector: float
    line: float
    overlap: float
    ramp: float
    learned: float
    call: float
    launch: float
    gap: float
    asynchrony: float


class Own(NamedTuple):
    """The coefficients of one kernel, or of several.

    First its seconds for a launch and for each of a stage's counts. The last three are factors on
    what all kernels pay for their bytes, for sectors and lines, and for misses.
    """

    start: Any
    row: Any
    slot: Any
    extra: Any
    guess: Any
    chain: Any
    waves: Any
    bytes: Any
    gathers: Any
    misses: Any


class Coefficients(NamedTuple):
    """A device's speeds, all positive.

    `misses` has the seconds of one at each of the `CAPACITIES`, and `kernels` the `Own` of each of
    the `KERNELS`. `conversions` has each format's seconds for any matrix, and for each entry.
    """

    shared: Shared
    misses: Vector
    kernels: Vector
    conversions: Vector

    def flat(self) -> Vector:
        """Return all the numbers."""
        return np.concatenate([np.ravel(part) for part in self])

    @classmethod
    def of(cls, flat: Vector) -> Coefficients:
        """Undo `flat`, or raise `ValueError`."""
        sizes = len(Shared._fields), len(CAPACITIES), len(KERNELS) * len(Own._fields)
        shared, misses, kernels, conversions = np.split(flat, np.cumsum(sizes))
        tables = (
            kernels.reshape(len(KERNELS), len(Own._fields)),
            conversions.reshape(len(FORMATS), 2),
        )
        return cls(Shared(*shared.tolist()), misses, *tables)

    def conversion(self, format: str, entries: int, rows: int) -> float:
        """Return the seconds that it takes to make a format."""
        fixed, each = self.conversions[list(FORMATS).index(format)]
        return float(fixed + each * conversion_size(entries, rows))


def conversion_size(entries: int, rows: int) -> int:
    """Return what a conversion's time grows with."""
    return entries + 2 * rows


def _norm(power: float, *terms: Vector) -> Vector:
    # In microseconds, so that high powers stay within range.
    total: Vector = np.sum([(term * 1e6) ** power for term in terms], axis=0)
    return total ** (1 / power) * 1e-6


def stages_of(matrix: Statistics, formats: tuple[str, ...]) -> dict[str, list[Stage]]:
    """Return the stages of each format that takes a matrix."""
    found = {}
    for format in formats:
        if format not in matrix.refused:
            name = FORMATS[format].partition(":")[0]
            module = importlib.import_module(f"lanework.sparse.formats.{name}")
            if stages := getattr(module, f"{format}_stages")(matrix):
                found[format] = stages
    return found


class Products:
    """The stages of several products, side by side."""

    def __init__(self, products: Sequence[Sequence[Stage]]) -> None:
        stages = [stage for product in products for stage in product]
        self._launches = np.array([len(product) for product in products])
        self._owners = np.repeat(np.arange(len(products)), self._launches)
        self._kernels = np.array([KERNELS.index(stage.kernel) for stage in stages])
        self._counts = np.array([(*stage[1:-1], *stage.reads[:2]) for stage in stages], float).T
        self._misses = np.array([stage.reads.misses for stage in stages])
        self._footprints = np.bincount(self._owners, self._counts[0])[self._owners] + 1

    def recorded(self, coefficients: Coefficients) -> Vector:
        """Return the device's seconds for each, as in a recorded step."""
        shared, miss = coefficients.shared, coefficients.misses
        nbytes, rows, slots, extra, guesses, chain, waves, sectors, lines = self._counts
        own = Own(*coefficients.kernels[self._kernels].T)
        beyond = 1 / (1 + (shared.capacity / self._footprints) ** shared.sharpness)
        near, far = (self._misses[:, part] @ miss[part] for part in (_NEAR_CACHES, _FAR_CACHES))
        memory = own.bytes * nbytes * beyond * shared.memory + own.misses * far
        cache = nbytes * shared.cached + own.misses * near
        work = own.row * rows + own.slot * slots + own.extra * extra
        work += own.guess * guesses**2 / (guesses + shared.learned)
        work += own.gathers * (shared.sector * sectors + shared.line * lines)
        busy = _norm(1 + shared.overlap, memory, cache, work, own.waves * waves)
        busy += own.chain * chain
        seconds = own.start + busy + shared.ramp * busy / (busy + shared.ramp)
        return np.bincount(self._owners, seconds).astype(np.float64, copy=False)

    def called(self, coefficients: Coefficients, recorded: Vector | None = None) -> Vector:
        """Return the seconds of each as ``M @ x``."""
        shared = coefficients.shared
        recorded = self.recorded(coefficients) if recorded is None else recorded
        host = shared.call + shared.launch * self._launches
        return _norm(1 + shared.asynchrony, host, recorded + shared.gap)


def cheapest(matrix: Statistics, products: int, speeds: Coefficients) -> str:
    """Return the format whose conversion and products take the least time.

    A product counts as the mean of its times as ``M @ x`` and in a recorded step.
    """
    stages = stages_of(matrix, tuple(FORMATS))
    candidates = Products(list(stages.values()))
    recorded = candidates.recorded(speeds)
    each = ((recorded + candidates.called(speeds, recorded)) / 2).tolist()
    totals = {
        format: speeds.conversion(format, matrix.entries, matrix.rows) + products * seconds
        for format, seconds in zip(stages, each, strict=True)
    }
    return min(totals, key=totals.__getitem__)

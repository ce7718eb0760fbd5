"""Timing every format on synthetic matrices, and fitting the coefficients to those times."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy.optimize

from lanework.primitives.summation import widest_float
from lanework.runtime.device import Device
from lanework.runtime.settings import Settings, applied
from lanework.runtime.tools.timing import seconds_of
from lanework.sparse.compressed import CompressedRows
from lanework.sparse.formats import FORMATS
from lanework.sparse.formats.stages import Stage
from lanework.sparse.matrix import Matrix
from lanework.sparse.model.costs import (
    Coefficients,
    Own,
    Products,
    Vector,
    conversion_size,
    stages_of,
)
from lanework.sparse.model.statistics import Statistics, statistics_of
from lanework.sparse.model.synthetic import Recipe, synthesize
from lanework.sparse.model.timing import time_product, time_recorded

_BUDGET = 3e-3
# The Python of a call is lost in a product that takes longer than this.
_LONG_PRODUCT = 2e-4
# A format with so many slots for each entry takes long to time, and teaches little.
_WASTEFUL = 6
# An error of this share in one time weighs as much as moving coefficients by a factor of e: those
# that all kernels have, or one kernel's own.
_COMMON_PULL, _OWN_PULL = 0.08, 0.4
_STIFF = 4
_OUTLIER = 0.05
# A matrix's formats are timed together, so this share of their mean error is put down to chance.
_TOGETHER = 0.6
_BYTES_PER_ENTRY = 128

_PLAN = (
    # Each size is a share of `large_entries`.
    (Recipe(5, axes=3), (0.0002, 0.03)),
    (Recipe(19, axes=5), (0.1, 1)),
    (Recipe(12, reach=700), (0.7,)),
    (Recipe(3, 0.3, axes=2, reach=2, curve=True), (0.002, 0.05)),
    (Recipe(7, 0.2, axes=2, reach=3), (0.015, 1)),
    (Recipe(9, 0.2, far=1), (0.04, 0.9)),
    (Recipe(11, 0.2, axes=2, reach=3, shuffled=True), (0.9,)),
    (Recipe(21, 0.2, axes=3, reach=2, curve=True), (0.004, 0.08, 1.1)),
    (Recipe(12, 0.2, axes=3, reach=2, block=3), (0.01, 1)),
    (Recipe(18, 0.15, axes=2, reach=3, curve=True, block=4), (0.0015, 0.06)),
    (Recipe(13, 0.5, 0.6, far=1, skew=0.6), (0.003, 0.05)),
    (Recipe(20, 0.8, 0.75, far=1, skew=0.75), (0.06, 1.1)),
    (Recipe(10, 0.4, 0.5, reach=300, far=0.3), (0.02, 0.9)),
    (Recipe(4, 0.3, reach=20, spike=True), (0.1,)),
)


class Trial(NamedTuple):
    """A format's measured seconds on one matrix. `recorded` is NaN if the product is long."""

    matrix: Statistics
    format: str
    called: float
    recorded: float
    conversion: float


def large_entries(device: Device) -> int:
    """Return the entries of a matrix that is well past a device's caches."""
    tuning = device.tuning
    large = max(7e6, tuning.cache_bytes * (0.2 if tuning.serial_blocks else 1.2))
    return int(min(large, device.limits.memory / _BYTES_PER_ENTRY / 4))


def plan(device: Device) -> list[tuple[Recipe, int]]:
    """Return the matrices for a device and their entries, the smallest first.

    The small ones come again at the end, since a shared machine's speed drifts within seconds.
    """
    large = large_entries(device)
    chosen = [(recipe, int(large * share)) for recipe, shares in _PLAN for share in shares]
    chosen.sort(key=lambda pair: pair[1])
    return chosen + [pair for pair in chosen if pair[1] < large // 5]


def _is_wasteful(stages: Sequence[Stage], entries: int) -> bool:
    return sum(stage.slots for stage in stages) > max(_WASTEFUL * entries, 1 << 23)


def try_formats(source: CompressedRows, budget: float = _BUDGET) -> Iterator[Trial]:
    """Time a matrix in each format that suits it at all."""
    device, matrix = source.values.device, statistics_of(source)
    for format, stages in stages_of(matrix, tuple(FORMATS)).items():
        if not _is_wasteful(stages, matrix.entries):
            made: list[Matrix] = []
            convert = functools.partial(_convert, source, format, made)
            try:
                conversion = seconds_of(device, convert)
            except ValueError:  # That a format fits is judged from a sample.
                continue
            called = time_product(made[0], budget)
            brief = called < _LONG_PRODUCT
            recorded = time_recorded(made[0], budget, device) if brief else np.nan
            # The first conversion may have compiled.
            conversion = seconds_of(device, convert) if brief else conversion
            yield Trial(matrix, format, called, recorded, conversion)


def _convert(source: CompressedRows, format: str, made: list[Matrix]) -> None:
    made[:] = [Matrix(source, format, source.values.device)]


def run_trials(
    device: Device,
    matrices: Sequence[tuple[Recipe, int]],
    progress: Callable[[float], None] | None = None,
) -> list[Trial]:
    """Time the formats on some synthetic matrices."""
    trials: list[Trial] = []
    with applied(Settings(device)):
        for number, (recipe, entries) in enumerate(matrices):
            if progress:
                progress(number / len(matrices))
            trials += try_formats(synthesize(recipe, entries, device, widest_float(device)))
    return trials


def _fit_conversions(trials: Sequence[Trial], prior: Vector) -> Vector:
    fitted = prior.copy()
    for number, format in enumerate(FORMATS):
        own = [trial for trial in trials if trial.format == format]
        if own:
            seconds = np.array([trial.conversion for trial in own])
            sizes = np.array([conversion_size(t.matrix.entries, t.matrix.rows) for t in own])
            fixed, large = 0.9 * seconds.min(), sizes >= np.median(sizes)
            fitted[number] = fixed, np.quantile(((seconds - fixed) / sizes)[large], 0.4)
    return fitted


def _moves(count: int, own_pull: float) -> tuple[Vector, Vector]:
    """Return a line for each way to move the coefficients, with a 1 for those that it takes along.

    Devices differ mostly in ways that all kernels share, so those are pulled back less.
    """
    shared, misses, kernels, _ = Coefficients.of(np.arange(count, dtype=np.float64))
    groups = [*shared, *misses, misses, *kernels.T, kernels[:, : Own._fields.index("bytes")]]
    # A byte costs much the same whichever kernel moves it.
    own = np.where(np.array(Own._fields) == "bytes", _STIFF, 1) * own_pull
    pulls = [_COMMON_PULL] * len(groups) + [*own] * len(kernels)
    moves = [np.isin(np.arange(count), group) for group in (*groups, *kernels.flat)]
    return np.array(moves, float), np.array(pulls)


def products_of(trials: Sequence[Trial]) -> Products:
    """Return the products that were timed."""
    return Products([stages_of(t.matrix, (t.format,))[t.format] for t in trials])


def fit(trials: Sequence[Trial], prior: Coefficients, pull: float = _OWN_PULL) -> Coefficients:
    """Return the coefficients with the least relative errors, kept near `prior` where times allow.

    They are fitted as logarithms, which keeps them positive.
    """
    products = products_of(trials)
    called, recorded = np.log([[t.called for t in trials], [t.recorded for t in trials]])
    known, start = np.isfinite(recorded), prior.flat()
    _, matrices, counts = np.unique([id(t.matrix) for t in trials], False, True, True)
    moves, pulls = _moves(len(start), pull)

    def moved(steps: Vector) -> Coefficients:
        return Coefficients.of(start * np.exp(steps @ moves))

    def errors(steps: Vector) -> Vector:
        coefficients = moved(steps)
        seconds = products.recorded(coefficients)
        calls = np.log(products.called(coefficients, seconds)) - called
        calls -= _TOGETHER * (np.bincount(matrices, calls) / counts)[matrices]
        misfits = np.concatenate([calls, (np.log(seconds) - recorded)[known]])
        # Large errors count as their size, not its square, since some times are disturbed.
        misfits /= (1 + (misfits / _OUTLIER) ** 2) ** 0.25
        return np.concatenate([misfits, pulls * steps])

    with np.errstate(all="ignore"):
        found = scipy.optimize.least_squares(errors, np.zeros(len(moves)), ftol=1e-3, max_nfev=40)
    return moved(found.x)._replace(conversions=_fit_conversions(trials, prior.conversions))

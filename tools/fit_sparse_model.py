"""Fit the sparse model's built-in coefficients on a quiet device, and write them to `defaults.py`.

    python tools/fit_sparse_model.py cuda
    python tools/fit_sparse_model.py cpu --seconds 100 --keep times.pickle

It times the calibration's matrices and more of random kinds, none of which a benchmark uses. With
`--keep`, the times are saved, or else read if the file exists, so that a format's changed stages
can be fitted on another machine. A new kernel first needs a line in each table: copy a like one.
"""

import argparse
import itertools
import pickle
import re
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import lanework as lw
from lanework.sparse.model import calibration, defaults, store
from lanework.sparse.model.calibration import Trial
from lanework.sparse.model.costs import Coefficients
from lanework.sparse.model.synthetic import Recipe

# So many times outweigh the present coefficients, which are therefore held only loosely.
PULL = 0.08


def more_matrices(count: int, large: int, seed: int = 7) -> list[tuple[Recipe, int]]:
    """Return bands, meshes and graphs of random kinds, with their sizes."""
    random = np.random.default_rng(seed)

    def one_of[T](*choices: T) -> T:
        return choices[random.integers(len(choices))]

    def between(low: float, high: float) -> float:
        return float(np.exp(random.uniform(np.log(low), np.log(high))))

    def band() -> Recipe:
        return Recipe(int(between(3, 36)), axes=one_of(1, 3, 5, 9), reach=one_of(0, 0, 500))

    def mesh() -> Recipe:
        length, axes, block = between(2.5, 30), one_of(2, 3), one_of(1, 1, 1, 1, 2, 3, 3)
        reach = int(np.ceil((one_of(2, 4) * length) ** (1 / axes) / 2 - 0.5))
        shape = Recipe(length, between(0.1, 0.4), 0, axes, one_of(True, False), reach, block=block)
        spike = block == 1 and random.random() < 0.2
        shuffled = block == 1 and random.random() < 0.3
        return shape._replace(far=one_of(0, 0, 0, 0, 0, 0.02, 1), spike=spike, shuffled=shuffled)

    def graph() -> Recipe:
        tail, far = between(0.4, 0.85), one_of(1, 1, 1, 0.4, 0.1)
        shape = Recipe(between(5, 25), between(0.2, 1.2), tail, reach=int(between(50, 3000)))
        return shape._replace(far=far, skew=one_of(tail, tail, 0), ordered=one_of(True, False))

    kinds = [(mesh, graph, mesh, band, mesh, graph, mesh)[number % 7] for number in range(count)]
    shares = [(0.001, 0.02), (0.6, 1.6), (0.02, 0.1), (0.6, 1.6), (0.02, 0.4)]
    return [(kind(), int(large * between(*shares[n % 5]))) for n, kind in enumerate(kinds)]


def table(coefficients: Coefficients) -> str:
    """Return the text of a `defaults.Reference`."""
    shared, misses, kernels, conversions = coefficients
    lines = [*([value] for value in shared), misses, *kernels, *conversions]
    return "\n".join(
        f"{name:10} " + " ".join(f"{value:8.3g}" for value in line)
        for name, line in zip(defaults.LINES, lines, strict=True)
    )


def measure(name: str, count: int, seconds: float) -> tuple[defaults.Reference, bool, list[Trial]]:
    """Return a device with its present coefficients, whether it is a CPU, and its times.

    It goes round the matrices until the time is up, and keeps each format's best.
    """
    device, end = lw.device(name), time.monotonic() + seconds
    plan = calibration.plan(device)
    matrices = plan + more_matrices(count, calibration.large_entries(device))
    best: dict[tuple[int, str], Trial] = {}
    for done, (number, matrix) in enumerate(itertools.cycle(enumerate(matrices)), 1):
        for trial in calibration.run_trials(device, [matrix]):
            earlier = best.get((number, trial.format), trial)
            best[number, trial.format] = Trial(*earlier[:2], *np.fmin(earlier[2:], trial[2:]))
        if done >= len(plan) and time.monotonic() > end:
            break
    present = table(store.built_in(device))
    reference = defaults.Reference(store.working_units(device), device.tuning.cache_bytes, present)
    return reference, device.tuning.serial_blocks, list(best.values())


def mean_error(trials: Sequence[Trial], coefficients: Coefficients) -> float:
    """Return the mean relative error of ``M @ x``."""
    predicted = calibration.products_of(trials).called(coefficients)
    return float(np.mean(abs(predicted / [trial.called for trial in trials] - 1)))


def rewrite(name: str, reference: defaults.Reference) -> None:
    """Replace a `defaults.Reference` in the source."""
    path, (units, cache_bytes, text) = Path(defaults.__file__), reference
    new = f'{name} = Reference(\n    {units},\n    {cache_bytes:_},\n    """\n{text}\n""",\n)'
    path.write_text(re.sub(rf"(?ms)^{name} = Reference\(.*?^\)", new, path.read_text()))


def main() -> None:
    """Time, fit and write."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("device")
    parser.add_argument("--matrices", type=int, default=140, help="beyond the calibration's")
    parser.add_argument("--seconds", type=float, default=300, help="for timing them")
    parser.add_argument("--keep", type=Path, help="a file for the times")
    options = parser.parse_args()
    if options.keep and options.keep.exists():
        measured = pickle.loads(options.keep.read_bytes())
    else:
        measured = measure(options.device, options.matrices, options.seconds)
        if options.keep:
            options.keep.write_bytes(pickle.dumps(measured))
    reference, serial, trials = measured
    prior = reference.coefficients()
    fitted = calibration.fit(trials, calibration.fit(trials, prior, PULL))
    before, after = (mean_error(trials, coefficients) for coefficients in (prior, fitted))
    print(f"mean error in {len(trials)} times: {before:.1%} before, {after:.1%} after")
    rewrite("CPU" if serial else "GPU", reference._replace(table=table(fitted)))


if __name__ == "__main__":
    main()

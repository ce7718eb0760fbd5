"""Print a table for `lanework.sparse.model.defaults`, fitted on a quiet device.

    LANEWORK_THREADS=1 python tools/fit_sparse_model.py cpu
    python tools/fit_sparse_model.py cuda

It times the calibration's matrices and more of random kinds, twice, and keeps the better times.
"""

import sys

import numpy as np

import lanework as lw
from lanework.sparse.model import calibration, defaults, store
from lanework.sparse.model.costs import Coefficients
from lanework.sparse.model.synthetic import Recipe


def more_matrices(count: int, large: int) -> list[tuple[Recipe, int]]:
    """Return recipes of random kinds, with their sizes."""
    random, chosen = np.random.default_rng(7), []

    def one_of(*choices: int) -> int:
        return int(random.choice(choices))

    for number in range(count):
        lengths = ("varied", "heavy", "varied", "equal", "varied", "heavy")[number % 6]
        block = one_of(1, 1, 1, 3, 2) if lengths == "varied" else 1
        length = int(3 * 10 ** random.random()) * block
        reach = {
            "equal": 0,
            "varied": one_of(-1, -1, 10, 30, 100, 1000, 20_000),
            "heavy": one_of(-1, -1, -1, 2000),
        }[lengths]
        clusters = 1 if reach < 0 or length < 5 * block else one_of(1, 3)
        drift = one_of(0, 0, 500) if lengths == "equal" else 0
        share = np.exp(random.uniform(-6, 0) if number % 5 < 3 else random.uniform(-0.7, 0.4))
        recipe = Recipe(length, lengths, reach, clusters, one_of(1, 2, 4, 6), block, drift)
        chosen.append((recipe, int(large * share)))
    return chosen


def table(coefficients: Coefficients) -> str:
    """Return the text of a `defaults.Reference`."""
    shared, misses, kernels, conversions = coefficients
    lines = [*([value] for value in shared), misses, *kernels, *conversions]
    return "\n".join(
        f"    {name:11}" + " ".join(f"{value:8.3g}" for value in line)
        for name, line in zip(defaults.LINES, lines, strict=True)
    )


def main(name: str) -> None:
    """Time, fit and print."""
    device = lw.device(name)
    matrices = calibration.plan(device)
    matrices += more_matrices(48, matrices[-1][1])
    rounds = [calibration.run_trials(device, matrices) for _ in range(2)]
    trials = [
        calibration.Trial(*first[:2], *np.fmin(first[2:], second[2:]))
        for first, second in zip(*rounds, strict=True)
    ]
    print(table(calibration.fit(trials, store.built_in(device))))


if __name__ == "__main__":
    main(*sys.argv[1:])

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
        return shape._replace(far=one_of(0, 0, 0, 0, 0.02, 1), spike=spike)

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

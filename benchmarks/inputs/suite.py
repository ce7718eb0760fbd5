"""The matrices on which sparse products are judged: 26 patterns, filled with random values.

    for sample in suite(cupy):      # or numpy, for a CPU's sizes
        A = sample.build()          # that library's CSR matrix: float64, sorted, int32 indices

Half are `large`: several times the size of the device's last cache. Nothing is kept between builds.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from benchmarks.harness.catalogue import Case
from benchmarks.harness.machine import Machine
from benchmarks.harness.rows import Row
from benchmarks.harness.timing import Check, require
from benchmarks.inputs import matrices, patterns
from benchmarks.inputs.patterns import Pattern


@dataclass(frozen=True)
class Sample:
    """`kind` is "real", "mesh", "graph" or "banded". Entries come in squares of side `block`."""

    name: str
    kind: str
    large: bool
    xp: Any
    pattern: Callable[[], Pattern]
    block: int = 1

    def build(self) -> Any:
        pattern = self.pattern()
        size, (columns, starts) = pattern.size, pattern.compressed(self.xp)
        del pattern
        values = 2 * self.xp.random.default_rng(0).random(len(columns)) - 1
        if self.xp is np:
            A = scipy.sparse.csr_array((values, columns, starts), (size, size))
        else:
            from cupyx.scipy.sparse import csr_matrix

            A = csr_matrix((values, columns, starts), (size, size))
        A.has_canonical_format = True
        return A

    def vector(self, A: Any) -> Any:
        return self.xp.random.default_rng(1).standard_normal(A.shape[1])


def suite(xp: Any) -> list[Sample]:
    """The small matrices, then the large ones."""
    gpu = xp is not np

    def sample(name: str, kind: str, large: bool, make: Any, *arguments: Any) -> Sample:
        return Sample(name + " L" * large, kind, large, xp, partial(make, xp, *arguments))

    def mesh(large: bool, nodes: int, dimensions: int, order: str, unknowns: int = 1) -> Sample:
        name = f"mesh {dimensions}-D{f' x{unknowns}' * (unknowns > 1)} {order}"
        made = sample(name, "mesh", large, patterns.mesh, nodes, dimensions, order, unknowns)
        return replace(made, block=unknowns)

    def shuffled_rmat(xp: Any, scale: int) -> Pattern:
        return patterns.shuffled(xp, patterns.rmat(xp, scale))

    # The large matrices have about 40 million entries on a GPU and 8 million on a CPU.
    s, n = (4, 5) if gpu else (1, 1)
    return [
        *(sample(name, "real", False, _real, name) for name in _REAL),
        mesh(False, 50_000 * s, 2, "shuffled"),
        mesh(False, 25_000 * s, 3, "natural"),
        mesh(False, 4_000 * s, 3, "natural", 3),
        sample("roads", "graph", False, patterns.roads, 130_000 * s),
        sample("R-MAT shuffled", "graph", False, shuffled_rmat, 17 if gpu else 15),
        sample("social", "graph", False, patterns.social, 20_000 * s),
        sample("web", "graph", False, patterns.web, 40_000 * s),
        sample("band 9", "banded", False, patterns.band, 50_000 * s, 9),
        sample("stencil 7", "banded", False, patterns.stencil, 64 if gpu else 40, 7),
        mesh(True, 1_100_000 * n, 2, "natural"),
        mesh(True, 1_000_000 * n, 2, "rcm"),
        mesh(True, 130_000 * n, 2, "natural", 3),
        mesh(True, 500_000 * n, 3, "natural"),
        mesh(True, 450_000 * n, 3, "rcm"),
        mesh(True, 500_000 * n, 3, "shuffled"),
        mesh(True, 60_000 * n, 3, "rcm", 3),
        sample("R-MAT", "graph", True, patterns.rmat, 22 if gpu else 19),
        sample("R-MAT shuffled", "graph", True, shuffled_rmat, 21 if gpu else 19),
        sample("web", "graph", True, patterns.web, 700_000 * n),
        sample("huge row", "graph", True, patterns.huge_row, 1_200_000 * n),
        sample("drifting band 15", "banded", True, patterns.drifting_band, 600_000 * n, 15),
        sample("stencil 27", "banded", True, patterns.stencil, 128 if gpu else 72, 27),
    ]


def named(xp: Any, name: str) -> Sample:
    return {sample.name: sample for sample in suite(xp)}[name]


def cases(machine: Machine, run: Callable[[Machine, Sample], Row]) -> list[Case]:
    """A case for each matrix; in a quick run, for a small one of each kind."""
    samples = suite(machine.xp)
    if machine.quick:
        samples = list({sample.kind: sample for sample in samples if not sample.large}.values())
    return [Case(sample.name, partial(run, machine, sample)) for sample in samples]


def checker(expected: Any) -> Check:
    """Compare products with another library's."""

    def check(name: str, y: Any) -> None:
        require(y.shape == expected.shape, f"shape {y.shape}")
        error = float(abs(y - expected).max() / abs(expected).max())
        require(error < 1e-11, f"relative error {error:.2e}")

    return check


_REAL = ("bips98_606", "wiki-Vote", "bcsstk18", "bcsstk16")


def _real(xp: Any, name: str) -> Pattern:
    if name == "wiki-Vote":
        rows, columns = np.loadtxt(matrices.data_file(f"{name}.txt"), np.int32).T
    else:
        rows, columns = matrices.real(name).load().tocoo().coords
    size = int(max(rows.max(), columns.max())) + 1
    return Pattern(xp.asarray(rows), xp.asarray(columns), size)

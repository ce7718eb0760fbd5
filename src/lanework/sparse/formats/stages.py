"""The terms in which a format tells the performance model what one of its products does.

Beside ``build_csr`` stands ``csr_stages``, and so for each format. It takes the `Statistics` of a
matrix, and returns a `Stage` for each launch, or None if the format would refuse the matrix.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

CAPACITIES = np.exp2([15, 17, 19, 21, 23, 24.5, 26])
"""The sizes of cache at which misses are counted. A calibration finds which of them cost time."""


class Reads(NamedTuple):
    """Reads of x: the `sectors` and `lines` that warps touch, and the `misses` of some caches."""

    sectors: float = 0
    lines: float = 0
    misses: NDArray[np.float64] = np.zeros(len(CAPACITIES))

    def times(self, count: float) -> Reads:
        """Return so many times these."""
        return Reads(self.sectors * count, self.lines * count, self.misses * count)

    def plus(self, more: Reads) -> Reads:
        """Return these and some more."""
        return Reads(
            self.sectors + more.sectors, self.lines + more.lines, self.misses + more.misses
        )


class Stage(NamedTuple):
    """A launch.

    Attributes
    ----------
    kernel
        One of `model.costs.KERNELS`, each of which has its own coefficients.
    nbytes
        What it reads and writes, with x counted once.
    rows, slots
        The sums that it finishes, and the terms that it goes through, padding included.
    extra
        Whatever else this kernel spends time on.
    guesses
        The loops whose length a CPU cannot guess from the one before.
    chain
        The most terms that one thread adds up.
    waves
        The sum of the longest chain of each block, over the blocks that run at once.
    """

    kernel: str
    nbytes: float
    rows: float
    slots: float = 0
    extra: float = 0
    guesses: float = 0
    chain: float = 0
    waves: float = 0
    reads: Reads = Reads()


def padding(lengths: NDArray[np.int64], height: int, pack: int = 1) -> float:
    """Return the slots for each entry, where so many rows are padded to their longest."""
    longest = -(-lengths.reshape(-1, height).max(axis=1) // pack) * pack
    return height * int(longest.sum()) / max(int(lengths.sum()), 1) or 1.0

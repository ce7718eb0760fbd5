"""The coefficients of one CPU and one GPU, from ``tools/fit_sparse_model.py``."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lanework.sparse.formats import FORMATS
from lanework.sparse.model.costs import Coefficients, Shared
from lanework.sparse.model.stages import KERNELS

LINES = (*Shared._fields, "misses", *KERNELS, *(f"to-{format}" for format in FORMATS))
"""The names of a table's lines, in the order of `Coefficients.flat`."""


class Reference(NamedTuple):
    """A device's units and its `Tuning.cache_bytes`, and a table of its coefficients."""

    units: int
    cache_bytes: int
    table: str

    def coefficients(self) -> Coefficients:
        """Read the table."""
        lines = {name: rest for name, *rest in map(str.split, self.table.strip().splitlines())}
        return Coefficients.of(np.array([word for name in LINES for word in lines[name]], float))


# One core of an AMD EPYC with AVX2.
CPU = Reference(
    1,
    1 << 20,
    """
    memory     2.98e-11
    cached     8.97e-12
    capacity   2.02e+07
    sharpness       1.6
    sector     1.13e-11
    line       9.98e-11
    overlap       0.185
    ramp       2.65e-08
    learned    1.26e+04
    call       4.38e-06
    launch     2.94e-06
    gap        1.07e-07
    asynchrony   0.0162
    misses     2.31e-10 1.85e-10 5.14e-10 1.63e-10 1.76e-08 1.02e-09 1.02e-09
    csr        1.18e-07 2.31e-10 6.25e-10 1.08e-08 9.92e-11 1.09e-09    0.853     1.81     1.65
    coo        1.37e-07 4.14e-10 1.82e-09 1.93e-08    1e-10 1.02e-09     0.82     6.35     1.65
    ell        8.62e-08 8.69e-10 4.28e-10    1e-10 1.01e-10 1.17e-09     0.73     1.09     2.72
    sell       1.09e-07 8.77e-10 3.67e-10 5.88e-11  9.9e-11 1.06e-09        1     1.12     1.42
    brcp       1.05e-07 5.49e-10 4.18e-10 7.28e-11 9.71e-11    1e-09    0.917    0.496     1.29
    dia        8.05e-08 1.47e-10 7.52e-11 5.27e-11 9.95e-11    1e-09     1.17        1        1
    bdia       9.19e-08 1.89e-10  1.8e-10 2.57e-10    1e-10    1e-09     1.63        1    0.936
    brcv       1.25e-07 7.01e-09  1.1e-10 5.53e-10 1.01e-10 1.73e-09     1.11     1.76     3.04
    ranked        2e-07 8.62e-10 3.98e-10 1.01e-10    1e-10    1e-09    0.975    0.922     1.89
    gather     1.05e-07 5.25e-10  2.7e-10    1e-10    1e-10    1e-09    0.987        1        1
    join       1.57e-07 6.91e-10 5.83e-10    1e-10 9.99e-11    1e-09        1        1        1
    fold       2.17e-07 7.07e-10    6e-10    1e-10    1e-10    1e-09        1        1        1
    to-csr     0.000444 2.99e-09
    to-coo     0.000544  4.6e-09
    to-ell     0.000446 4.84e-09
    to-hyb     0.000485 5.51e-09
    to-sell    0.000458 7.03e-09
    to-brcp     0.00171 1.05e-08
    to-dia      0.00035 7.38e-09
    to-bdia    0.000634 8.43e-09
    to-brcv     0.00109 1.16e-08
    """,
)

# An NVIDIA H200.
GPU = Reference(
    132,
    30 << 20,
    """
    memory     2.21e-13
    cached     3.14e-14
    capacity   3.15e+07
    sharpness      7.47
    sector     3.05e-13
    line       1.38e-12
    overlap        1.02
    ramp       1.83e-07
    learned           1
    call        5.4e-06
    launch     6.97e-06
    gap        8.91e-07
    asynchrony     16.3
    misses     6.38e-12  9.9e-13 5.32e-13  4.7e-13 4.69e-13 1.51e-12 2.71e-11
    csr        2.65e-06 3.06e-12 1.54e-12 1.09e-12 1.03e-08 2.01e-07     1.14    0.795    0.866
    coo         3.6e-06 1.91e-12 5.24e-13  9.8e-13 8.63e-09 7.48e-08      1.3     4.46     1.14
    ell         1.3e-06 8.17e-12 3.84e-13    1e-12 9.14e-08 2.82e-08    0.991    0.812    0.728
    sell       1.09e-06 8.24e-12 4.16e-13 4.16e-13 9.44e-08 1.97e-07    0.866    0.251    0.706
    brcp       1.84e-06 1.98e-12 4.62e-13 1.42e-12 5.82e-08    3e-08    0.954    0.324    0.709
    dia         1.2e-06 1.58e-12 5.53e-13 5.53e-13 2.46e-08    3e-08    0.865        1        1
    bdia       1.26e-06 6.76e-12 5.93e-13 4.22e-13  7.6e-08    3e-08     1.05        1     2.28
    brcv       2.08e-06 3.95e-12 1.25e-12 9.72e-13 2.72e-08 4.86e-08    0.963     1.36    0.904
    ranked     1.26e-06 1.97e-12 7.05e-13 1.03e-12 2.39e-08    3e-08     0.89    0.666     0.68
    gather     1.23e-06 7.48e-12 7.73e-13    1e-12    3e-08    3e-08     1.03        1        1
    join       5.05e-07    2e-12    1e-12    1e-12 4.79e-09    3e-08        1        1        1
    fold       1.67e-05    2e-12    1e-12    1e-12 7.38e-08    3e-08        1        1        1
    to-csr     0.000311 1.56e-11
    to-coo     0.000357 1.76e-11
    to-ell     0.000325 2.26e-11
    to-hyb     0.000356 4.02e-11
    to-sell    0.000382 4.02e-11
    to-brcp     0.00113 1.09e-10
    to-dia     0.000332 5.04e-11
    to-bdia    0.000345 2.23e-11
    to-brcv    0.000621 6.27e-11
    """,
)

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
    memory     4.27e-11
    cached     5.15e-12
    capacity    9.8e+06
    sharpness      8.41
    sector     1.85e-10
    line       9.51e-12
    overlap        0.11
    ramp       1.65e-07
    learned    1.11e+04
    call       1.09e-05
    launch     2.62e-06
    gap        1.03e-07
    asynchrony   0.0619
    misses     6.02e-11  2.4e-10 3.87e-10 2.31e-10 2.19e-08 9.69e-10 1.01e-09
    csr        4.86e-07 5.64e-10 5.18e-10 1.21e-08 1.01e-10 1.06e-09     0.92     3.47     1.31
    coo        3.05e-07 8.69e-10 1.81e-09 1.89e-08 1.01e-10 1.02e-09     1.03     6.34     1.52
    ell        3.61e-07 1.47e-09 4.39e-10    1e-10 9.92e-11    1e-09    0.949     1.04     1.88
    sell       4.71e-07 1.37e-09 4.67e-10 7.92e-11 9.96e-11 9.69e-10        1    0.435     1.51
    brcp       2.33e-07 9.48e-10 4.23e-10 9.85e-11 9.95e-11    1e-09    0.979    0.501     1.04
    dia        1.13e-07 1.33e-10 1.02e-10 6.57e-11 9.97e-11    1e-09     1.06        1        1
    bdia       1.53e-07 2.26e-10 2.15e-10 3.69e-10 9.85e-11    1e-09     1.04        1     1.11
    brcv       2.25e-07 1.64e-08  1.2e-10 1.32e-10 9.95e-11 1.16e-09     1.03     3.51     2.47
    ranked        2e-07 6.17e-10 3.84e-10 1.18e-10    1e-10    1e-09    0.996     1.01      1.9
    gather     2.33e-07 6.46e-10 4.02e-10    1e-10    1e-10    1e-09    0.994        1        1
    join       1.93e-07 7.03e-10 6.05e-10    1e-10    1e-10    1e-09        1        1        1
    fold          2e-07 7.01e-10    6e-10    1e-10    1e-10    1e-09        1        1        1
    to-csr     0.000482 4.93e-09
    to-coo     0.000624  5.2e-09
    to-ell     0.000536 8.58e-09
    to-hyb     0.000692 7.75e-09
    to-sell    0.000624 7.24e-09
    to-brcp     0.00113 1.35e-08
    to-dia     0.000599 6.23e-09
    to-bdia    0.000763 8.73e-09
    to-brcv     0.00128 1.43e-08
    """,
)

# An NVIDIA H100.
GPU = Reference(
    132,
    25 << 20,
    """
    memory     3.32e-13
    cached     5.28e-14
    capacity   2.46e+07
    sharpness      2.95
    sector      5.5e-13
    line       2.78e-12
    overlap        1.85
    ramp       1.63e-07
    learned           1
    call       5.26e-06
    launch      6.8e-06
    gap        7.89e-07
    asynchrony     9.36
    misses     5.76e-12  1.3e-12 6.42e-13  6.4e-13 5.96e-13 2.18e-12 3.89e-11
    csr        2.52e-06 4.66e-12 7.81e-13 1.14e-12 1.23e-08 3.14e-08     1.05     1.34     1.08
    coo        3.51e-06 2.45e-12 6.32e-13  1.1e-12 7.67e-09 3.04e-08      1.1     2.78     1.41
    ell        1.67e-06 4.83e-12 4.47e-13    1e-12 8.66e-08 2.98e-08    0.987    0.708    0.926
    sell        1.1e-06 5.85e-12 4.95e-13 1.94e-12  9.3e-08 3.77e-07    0.818    0.245     0.97
    brcp       1.18e-06 1.87e-12  6.8e-13 1.22e-12 1.69e-07    3e-08        1    0.528    0.879
    dia        1.26e-06 1.77e-12 5.91e-13 5.91e-13 2.26e-08    3e-08    0.951        1        1
    bdia       1.15e-06 1.16e-11 4.67e-13 4.96e-13 9.97e-08    3e-08     1.08        1        1
    brcv        1.1e-06 1.95e-12 5.58e-13 2.88e-12 7.17e-08 1.36e-07     1.04     1.65     1.52
    ranked     1.76e-06    2e-12 1.12e-12  9.9e-13 5.13e-08    3e-08        1     1.36     1.42
    gather     1.46e-06 8.35e-12 1.04e-12    1e-12    3e-08    3e-08     1.01        1        1
    join       7.71e-07    2e-12    1e-12    1e-12 3.71e-09    3e-08        1        1        1
    fold       1.62e-06    2e-12    1e-12    1e-12 1.43e-07    3e-08        1        1        1
    to-csr     0.000278 1.19e-11
    to-coo     0.000308 1.48e-11
    to-ell     0.000243  1.7e-11
    to-hyb     0.000261 3.85e-11
    to-sell    0.000327 4.29e-11
    to-brcp    0.000616 1.08e-10
    to-dia     0.000271 3.82e-11
    to-bdia    0.000315 3.05e-11
    to-brcv     0.00055 7.99e-11
    """,
)

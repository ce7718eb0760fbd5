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
    memory      5.25e-11
    cached       3.5e-12
    capacity    9.88e+06
    sharpness       7.03
    sector      1.97e-10
    line        1.12e-11
    overlap        0.153
    ramp        1.71e-07
    learned     8.53e+03
    call        1.09e-05
    launch      2.55e-06
    gap         1.03e-07
    asynchrony    0.0617
    misses      4.04e-11  1.11e-10  8.42e-10  5.96e-10  2.78e-08  1.01e-09
    csr         4.54e-07  5.46e-10  6.02e-10  1.08e-08     1e-10     0.455      2.65
    coo         2.97e-07  6.93e-10  1.95e-09  1.81e-08     1e-10      1.07      3.55
    ell         3.63e-07   1.5e-09  4.02e-10     1e-10  9.99e-11     0.672      2.09
    sell        4.37e-07  1.46e-09  4.57e-10  6.43e-11  9.98e-11     0.938     0.724
    brcp        2.26e-07  1.04e-09  4.35e-10   1.3e-10  9.98e-11     0.834     0.565
    ranked         2e-07  6.28e-10  4.27e-10  1.23e-10     1e-10     0.771      1.36
    dia         1.16e-07  1.56e-10  1.09e-10  6.76e-11  9.99e-11      1.06         1
    bdia        1.54e-07  2.65e-10   2.2e-10  3.68e-10  9.92e-11         1      1.01
    brcv        2.24e-07  1.69e-08  1.34e-10  2.02e-10  9.98e-11     0.985      2.51
    gather      2.27e-07  6.88e-10  5.21e-10     1e-10     1e-10     0.749         1
    join        1.98e-07  7.08e-10  6.16e-10     1e-10     1e-10      1.01         1
    fold           2e-07  7.02e-10     6e-10     1e-10     1e-10         1         1
    to-csr      0.000482  4.93e-09
    to-coo      0.000624   5.2e-09
    to-ell      0.000536  8.58e-09
    to-hyb      0.000692  7.75e-09
    to-sell     0.000624  7.24e-09
    to-brcp      0.00113  1.35e-08
    to-dia      0.000599  6.23e-09
    to-bdia     0.000763  8.73e-09
    to-brcv      0.00128  1.43e-08
    """,
)

# An NVIDIA H100.
GPU = Reference(
    132,
    25 << 20,
    """
    memory      3.13e-13
    cached       3.9e-14
    capacity    2.63e+07
    sharpness       3.29
    sector      4.66e-13
    line        6.22e-13
    overlap        0.163
    ramp        2.82e-07
    learned            1
    call        5.71e-06
    launch      6.84e-06
    gap         8.41e-07
    asynchrony      8.81
    misses      5.97e-12   6.8e-13  4.06e-13  3.71e-13  3.77e-13  1.67e-11
    csr         2.67e-06  2.01e-12  7.41e-13  8.99e-13  1.48e-08     0.951     0.727
    coo         3.79e-06  1.46e-12  7.35e-13  1.21e-12  7.91e-09      1.05      1.17
    ell         1.64e-06  3.38e-12  4.59e-13     1e-12  8.96e-08      0.93     0.346
    sell        9.28e-07  5.25e-12  1.24e-12  9.68e-13  1.02e-07     0.435     0.521
    brcp        1.27e-06  2.06e-12  1.39e-12  3.37e-12  1.72e-07     0.726     0.366
    ranked      1.67e-06  2.01e-12  9.26e-13  9.97e-13  3.73e-08     0.781      1.06
    dia         1.21e-06  1.81e-12  5.59e-13  5.59e-13  2.45e-08     0.714         1
    bdia        1.48e-06  5.72e-12  6.44e-13  3.76e-13   7.1e-08     0.906     0.721
    brcv         1.3e-06   1.9e-12  4.44e-13  1.49e-12  7.99e-08     0.936      1.04
    gather      1.49e-06  2.53e-12  1.03e-12     1e-12     3e-08      1.52         1
    join        9.99e-07     2e-12     1e-12     1e-12  3.93e-09      1.01         1
    fold         1.8e-06     2e-12     1e-12     1e-12  1.52e-07         1         1
    to-csr      0.000278  1.28e-11
    to-coo      0.000308  1.51e-11
    to-ell      0.000251  1.75e-11
    to-hyb      0.000261  3.85e-11
    to-sell     0.000327  4.29e-11
    to-brcp     0.000657  1.17e-10
    to-dia      0.000292  3.31e-11
    to-bdia     0.000315  3.09e-11
    to-brcv      0.00056  8.04e-11
    """,
)

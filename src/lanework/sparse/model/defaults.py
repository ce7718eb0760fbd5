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
    memory      3.45e-13
    cached      1.67e-13
    capacity       4e+07
    sharpness          4
    sector         1e-12
    line           2e-12
    overlap            3
    ramp           1e-06
    learned            1
    call           5e-06
    launch         2e-06
    gap            1e-06
    asynchrony         6
    misses         1e-12     2e-12     1e-12     1e-12     1e-12     1e-11
    csr          1.5e-06     2e-12     1e-12     1e-12     3e-08         1         1
    coo          1.5e-06     2e-12     1e-12     1e-12     3e-08         1         1
    ell          1.5e-06     2e-12     1e-12     1e-12     3e-08         1         1
    sell         1.5e-06     2e-12     1e-12     1e-12     3e-08         1         1
    brcp         1.5e-06     2e-12     1e-12     1e-12     3e-08         1         1
    ranked       1.5e-06     2e-12     1e-12     1e-12     3e-08         1         1
    dia          1.5e-06     2e-12     1e-12     1e-12     3e-08         1         1
    bdia         1.5e-06     2e-12     1e-12     1e-12     3e-08         1         1
    brcv         1.5e-06     2e-12     1e-12     1e-12     3e-08         1         1
    gather       1.5e-06     2e-12     1e-12     1e-12     3e-08         1         1
    join         1.5e-06     2e-12     1e-12     1e-12     3e-08         1         1
    fold         1.5e-06     2e-12     1e-12     1e-12     3e-08         1         1
    to-csr        0.0002     1e-11
    to-coo        0.0003     3e-11
    to-ell        0.0003     3e-11
    to-hyb        0.0003     3e-11
    to-sell       0.0003     3e-11
    to-brcp       0.0003     3e-11
    to-dia        0.0003     3e-11
    to-bdia       0.0003     3e-11
    to-brcv       0.0003     3e-11
    """,
)

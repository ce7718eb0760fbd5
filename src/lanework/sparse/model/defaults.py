"""The coefficients of one CPU and one GPU, from ``tools/fit_sparse_model.py``."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lanework.sparse.formats import FORMATS
from lanework.sparse.model.costs import KERNELS, Coefficients, Shared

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


# Cores of an AMD EPYC with AVX2.
CPU = Reference(
    2,
    2_097_152,
    """
memory     2.53e-11
cached     8.34e-12
capacity   1.91e+07
sharpness      2.24
sector     1.28e-11
line       6.09e-11
overlap       0.603
ramp       2.67e-08
learned    1.48e+04
call       1.91e-06
launch     1.36e-06
gap        1.01e-07
asynchrony   0.0086
misses     1.84e-10 2.43e-10 7.85e-10 1.95e-10 1.13e-09 4.12e-08 1.35e-09
csr        5.41e-07 1.05e-10 5.17e-10 1.57e-10 4.82e-09 5.67e-10 3.14e-09     0.95    0.183    0.742
coo        9.35e-07 4.43e-10  1.2e-09 7.75e-11 1.07e-08 6.43e-10 3.95e-09    0.869     3.97     1.07
ell        5.94e-07 3.21e-10 1.94e-10 3.88e-11 5.65e-09 6.39e-10 4.56e-09     1.25    0.695    0.866
sell       6.39e-07 3.89e-10 1.18e-10 7.89e-11 5.66e-09 6.74e-10 7.03e-09     1.39    0.413    0.715
brcp       4.87e-07 4.39e-10 2.02e-10 9.12e-11 5.65e-09 5.69e-10 3.86e-09     1.26    0.201    0.643
dia        4.83e-07 1.34e-10 7.34e-11 5.43e-11 5.65e-09 6.04e-10 3.86e-09     1.42    0.346     0.63
bdia       2.09e-06 2.24e-10 9.14e-11 1.72e-10 5.65e-09 9.45e-10 3.86e-09     1.66    0.346    0.576
brcv       7.86e-07  3.8e-09 1.47e-10 1.54e-10 5.18e-09 5.98e-10  6.9e-09     1.28    0.655     1.33
tails       4.3e-07 2.35e-09 1.21e-09 7.87e-11 1.01e-08 6.07e-10 3.85e-09    0.992      1.8     1.35
wide       5.65e-07 3.46e-09 5.66e-10 1.21e-10 8.07e-09 6.24e-10 4.68e-09    0.922    0.361     3.22
sorted     3.97e-07 1.42e-10 3.77e-10 2.74e-10 6.63e-09 5.76e-10 4.35e-09    0.906    0.332    0.812
ranked     1.18e-06 5.69e-10 7.43e-11 8.16e-11 5.65e-09 6.08e-10 3.86e-09     1.02     0.27     1.16
lone       5.97e-07 2.79e-09 7.16e-11 3.59e-10 3.38e-09 5.79e-10 7.37e-09     1.13    0.469     1.39
gather     4.87e-07  3.2e-10  4.7e-10 8.18e-11 5.65e-09 6.08e-10 3.86e-09     1.27    0.346     0.63
shuffle    6.27e-07 4.45e-10 1.85e-10 8.18e-11 5.65e-09 6.08e-10 3.86e-09     1.19    0.346     3.03
join       3.82e-07 6.03e-10 4.08e-10 8.18e-11 5.65e-09 6.07e-10 3.86e-09     1.21    0.346     0.63
fold       8.92e-06  6.2e-10 4.12e-10 8.18e-11 5.65e-09 6.08e-10 3.86e-09     1.21    0.346     0.63
to-csr     0.000357 1.22e-09
to-coo     0.000872 2.22e-09
to-ell     0.000571 2.38e-09
to-hyb     0.000316 2.78e-09
to-sell    0.000431 4.39e-09
to-brcp     0.00113 5.95e-09
to-dia     0.000847 1.55e-08
to-bdia    0.000324 1.19e-08
to-brcv    0.000883 5.34e-09
""",
)

# An NVIDIA H200.
GPU = Reference(
    132,
    30 << 20,
    """
memory    2.21e-13
cached    3.14e-14
capacity  3.15e+07
sharpness 7.47
sector    3.05e-13
line      1.38e-12
overlap   1.02
ramp      1.83e-07
learned   1
call      7e-06
launch    2e-07
gap       1e-06
asynchrony 16.3
misses    6.38e-12  9.9e-13 5.32e-13  4.7e-13 4.69e-13 1.51e-12 2.71e-11
csr        1.85e-06 3.06e-12 1.54e-12 1.09e-12    1e-12 1.03e-08 2.01e-07     1.14    0.795    0.866
sorted     1.85e-06 3.06e-12 1.54e-12 1.09e-12    1e-12 1.03e-08 2.01e-07     1.14    0.795    0.866
coo         2.8e-06 1.91e-12 5.24e-13  9.8e-13    1e-12 8.63e-09 7.48e-08      1.3     4.46     1.14
tails       2.8e-06 1.91e-12 5.24e-13  9.8e-13    1e-12 8.63e-09 7.48e-08      1.3     4.46     1.14
ell           5e-07 8.17e-12 3.84e-13    1e-12    1e-12 9.14e-08 2.82e-08    0.991    0.812    0.728
wide          5e-07 8.17e-12 3.84e-13    1e-12    1e-12 9.14e-08 2.82e-08    0.991    0.812    0.728
sell          5e-07 8.24e-12 4.16e-13 4.16e-13    1e-12 9.44e-08 1.97e-07    0.866    0.251    0.706
brcp       1.04e-06 1.98e-12 4.62e-13 1.42e-12    1e-12 5.82e-08    3e-08    0.954    0.324    0.709
dia           5e-07 1.58e-12 5.53e-13 5.53e-13    1e-12 2.46e-08    3e-08    0.865        1        1
bdia          5e-07 6.76e-12 5.93e-13 4.22e-13    1e-12  7.6e-08    3e-08     1.05        1     2.28
brcv       1.28e-06 3.95e-12 1.25e-12 9.72e-13    1e-12 2.72e-08 4.86e-08    0.963     1.36    0.904
lone       1.28e-06 3.95e-12 1.25e-12 9.72e-13    1e-12 2.72e-08 4.86e-08    0.963     1.36    0.904
ranked        5e-07 1.97e-12 7.05e-13 1.03e-12    1e-12 2.39e-08    3e-08     0.89    0.666     0.68
gather        5e-07 7.48e-12 7.73e-13    1e-12    1e-12    3e-08    3e-08     1.03        1        1
shuffle       5e-07 7.48e-12 7.73e-13    1e-12    1e-12    3e-08    3e-08     1.03        1        1
join          5e-07    2e-12    1e-12    1e-12    1e-12 4.79e-09    3e-08        1        1        1
fold       1.59e-05    2e-12    1e-12    1e-12    1e-12 7.38e-08    3e-08        1        1        1
to-csr    0.000311 1.56e-11
to-coo    0.000357 1.76e-11
to-ell    0.000325 2.26e-11
to-hyb    0.000356 4.02e-11
to-sell   0.000382 4.02e-11
to-brcp   0.00113 1.09e-10
to-dia    0.000332 5.04e-11
to-bdia   0.000345 2.23e-11
to-brcv   0.000621 6.27e-11
    """,
)

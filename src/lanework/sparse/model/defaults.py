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

# An NVIDIA H100.
GPU = Reference(
    132,
    26_214_400,
    """
memory     2.72e-13
cached     2.04e-14
capacity   3.13e+07
sharpness      3.75
sector     3.45e-13
line       1.75e-12
overlap        1.84
ramp       1.09e-07
learned           1
call       8.51e-06
launch     5.48e-07
gap        2.32e-07
asynchrony     25.1
misses      9.1e-12 9.46e-13 4.15e-13 3.42e-13 3.92e-13 1.24e-12 2.09e-11
csr        2.11e-06 2.63e-12 2.28e-12 4.39e-12 8.55e-13 1.04e-08 3.04e-08     1.17     2.65    0.568
coo        3.04e-06 2.94e-12 1.79e-12 4.14e-12 8.27e-13 1.25e-08 3.01e-08      1.4     3.13    0.921
ell        1.84e-06 4.88e-12 2.75e-13 2.72e-12 9.07e-13 8.87e-08 8.07e-09     1.28     2.92     1.12
sell       1.95e-06 6.06e-12 2.15e-13 3.19e-13  9.1e-13 1.05e-07 4.94e-08     1.37    0.215    0.909
brcp       2.12e-06 2.26e-12 4.64e-13 2.84e-12 9.07e-13 4.58e-08 8.59e-09     1.27    0.473    0.827
dia        1.02e-06  1.8e-12 5.48e-13 1.13e-12 9.07e-13 1.94e-08 8.59e-09     1.06     1.44    0.894
bdia       3.71e-06 1.26e-11 2.69e-13 2.48e-13 9.07e-13  8.1e-08 8.59e-09     1.37     1.44     1.45
brcv       3.08e-06 5.62e-12 7.58e-13 4.18e-12 8.94e-13 9.23e-09 1.39e-08     1.29    0.886    0.778
tails      3.08e-06 2.49e-12 5.18e-13 1.55e-12 9.47e-13 5.44e-09 2.11e-08     1.25     6.29    0.731
wide       1.03e-06 9.33e-12 3.81e-13 2.04e-12 9.07e-13 1.36e-07 8.07e-09     1.22     1.17    0.651
sorted     2.56e-06 4.43e-12 2.25e-12 3.42e-12 9.07e-13 7.29e-09 3.29e-08     1.32     2.52    0.774
ranked     1.02e-06 2.25e-12 6.98e-13  2.1e-12 9.07e-13 1.89e-08 8.59e-09     1.09    0.956    0.608
lone        2.4e-06 5.66e-12 1.43e-12 2.56e-12 9.59e-13 8.31e-09 1.41e-08     1.33     1.85    0.931
gather     1.02e-06 9.72e-12 7.53e-13 2.04e-12 9.07e-13 2.37e-08 8.59e-09     1.27     1.44    0.894
shuffle    9.94e-07 6.56e-12 7.65e-13 2.04e-12 9.07e-13 2.37e-08 8.59e-09     1.25     1.29    0.704
join        1.7e-06 2.29e-12 9.93e-13 2.04e-12 9.07e-13 1.46e-09 8.59e-09     1.23     1.44    0.894
fold       2.59e-05 2.29e-12  9.9e-13 2.04e-12 9.07e-13 9.57e-08 8.59e-09     1.23     1.44    0.894
to-csr     0.000588 1.37e-11
to-coo     0.000732  2.7e-11
to-ell     0.000685 5.01e-11
to-hyb     0.000728 1.01e-10
to-sell     0.00077  7.9e-11
to-brcp    0.000921 2.16e-10
to-dia     0.000847 1.81e-09
to-bdia    0.000633  1.4e-10
to-brcv     0.00103 9.85e-11
""",
)

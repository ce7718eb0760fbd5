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
    1,
    1_048_576,
    """
memory     3.21e-11
cached     1.32e-11
capacity    6.1e+06
sharpness       3.2
sector     1.18e-11
line       8.66e-11
overlap       0.131
ramp       2.65e-08
learned    6.27e+03
call       3.92e-06
launch     8.24e-07
gap        1.02e-07
asynchrony    0.017
misses     2.11e-10 4.65e-10 6.34e-10  2.1e-10 2.34e-08 2.13e-09 1.45e-09
csr        3.57e-07 3.12e-10 9.52e-10 6.99e-10 1.29e-08 1.64e-10  2.1e-09    0.811    0.869     1.79
sorted     3.57e-07 3.12e-10 9.52e-10 6.99e-10 1.29e-08 1.64e-10  2.1e-09    0.811    0.869     1.79
coo        8.63e-07 7.21e-10 3.28e-09 2.03e-10 2.25e-08 1.77e-10  1.9e-09     0.75     6.59     2.07
ell        4.96e-07 1.57e-09 4.52e-10 1.27e-10  1.1e-08 1.75e-10 2.19e-09     1.07     2.18     1.83
sell       5.03e-07 1.22e-09 3.64e-10 1.48e-10  1.2e-08 1.69e-10 2.24e-09      1.4     0.96     1.18
brcp       1.19e-06  1.2e-09 4.86e-10 1.78e-10  1.1e-08 1.66e-10 1.86e-09     1.15    0.666      1.4
dia        4.33e-07 2.87e-10 1.59e-10 1.23e-10  1.1e-08 1.72e-10 1.86e-09     1.27    0.904     1.39
bdia       1.33e-06 6.08e-10 3.33e-10 3.05e-10  1.1e-08 1.75e-10 1.86e-09     1.49    0.904     1.45
brcv       3.92e-07 7.91e-09 2.11e-10 9.27e-10  4.5e-09 1.72e-10 3.19e-09     1.08     1.41     2.72
tails      9.11e-07 1.61e-09 3.78e-09 1.86e-10 2.64e-08 1.72e-10 1.88e-09    0.881      4.9     1.35
wide       4.79e-07 2.12e-09    2e-09 2.15e-10 2.14e-08 1.76e-10 2.19e-09    0.823    0.943     28.4
ranked     1.07e-06 1.44e-09 2.34e-10 2.17e-10  1.1e-08 1.73e-10 1.86e-09    0.952    0.735     2.16
lone       6.89e-07 9.94e-09 1.82e-10 9.46e-10 5.48e-09 1.71e-10 2.82e-09     1.03     1.16     4.01
gather     1.19e-06 1.01e-09 1.25e-09 2.08e-10  1.1e-08 1.73e-10 1.86e-09     1.12    0.904     1.39
shuffle    5.66e-07  1.1e-09 4.66e-10 2.08e-10  1.1e-08 1.73e-10 1.86e-09     1.07     0.91     5.05
join       4.89e-07 1.32e-09 1.02e-09 2.08e-10  1.1e-08 1.72e-10 1.86e-09     1.08    0.904     1.39
fold       1.09e-06 1.34e-09 1.04e-09 2.08e-10  1.1e-08 1.73e-10 1.86e-09     1.08    0.904     1.39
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
memory    2.21e-13
cached    3.14e-14
capacity  3.15e+07
sharpness 7.47
sector    3.05e-13
line      1.38e-12
overlap   1.02
ramp      1.83e-07
learned   1
call      5.4e-06
launch    6.97e-06
gap       8.91e-07
asynchrony 16.3
misses    6.38e-12  9.9e-13 5.32e-13  4.7e-13 4.69e-13 1.51e-12 2.71e-11
csr       2.65e-06 3.06e-12 1.54e-12 1.09e-12    1e-12 1.03e-08 2.01e-07     1.14    0.795    0.866
sorted    2.65e-06 3.06e-12 1.54e-12 1.09e-12    1e-12 1.03e-08 2.01e-07     1.14    0.795    0.866
coo       3.6e-06 1.91e-12 5.24e-13  9.8e-13    1e-12 8.63e-09 7.48e-08      1.3     4.46     1.14
tails     3.6e-06 1.91e-12 5.24e-13  9.8e-13    1e-12 8.63e-09 7.48e-08      1.3     4.46     1.14
ell       1.3e-06 8.17e-12 3.84e-13    1e-12    1e-12 9.14e-08 2.82e-08    0.991    0.812    0.728
wide      1.3e-06 8.17e-12 3.84e-13    1e-12    1e-12 9.14e-08 2.82e-08    0.991    0.812    0.728
sell      1.09e-06 8.24e-12 4.16e-13 4.16e-13    1e-12 9.44e-08 1.97e-07    0.866    0.251    0.706
brcp      1.84e-06 1.98e-12 4.62e-13 1.42e-12    1e-12 5.82e-08    3e-08    0.954    0.324    0.709
dia       1.2e-06 1.58e-12 5.53e-13 5.53e-13    1e-12 2.46e-08    3e-08    0.865        1        1
bdia      1.26e-06 6.76e-12 5.93e-13 4.22e-13    1e-12  7.6e-08    3e-08     1.05        1     2.28
brcv      2.08e-06 3.95e-12 1.25e-12 9.72e-13    1e-12 2.72e-08 4.86e-08    0.963     1.36    0.904
lone      2.08e-06 3.95e-12 1.25e-12 9.72e-13    1e-12 2.72e-08 4.86e-08    0.963     1.36    0.904
ranked    1.26e-06 1.97e-12 7.05e-13 1.03e-12    1e-12 2.39e-08    3e-08     0.89    0.666     0.68
gather    1.23e-06 7.48e-12 7.73e-13    1e-12    1e-12    3e-08    3e-08     1.03        1        1
shuffle   1.23e-06 7.48e-12 7.73e-13    1e-12    1e-12    3e-08    3e-08     1.03        1        1
join      5.05e-07    2e-12    1e-12    1e-12    1e-12 4.79e-09    3e-08        1        1        1
fold      1.67e-05    2e-12    1e-12    1e-12    1e-12 7.38e-08    3e-08        1        1        1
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

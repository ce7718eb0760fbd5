"""The users' kernels in Numba."""

from functools import cache
from typing import Any

import numba
import numpy as np


@numba.njit
def saxpy(a: float, x: np.ndarray, y: np.ndarray) -> None:
    for i in range(x.size):
        y[i] = np.float32(a) * x[i] + y[i]


@cache
def mandelbrot(threads: int, fastmath: bool) -> Any:
    """Rows are dealt to the threads in turn: `prange` over rows would give one the set's middle."""
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))

    @numba.njit(parallel=True, fastmath=fastmath)
    def kernel(reals: np.ndarray, imaginaries: np.ndarray, limit: int, counts: np.ndarray) -> None:
        four = reals.dtype.type(4)
        for thread in numba.prange(threads):
            for row in range(np.int64(thread), imaginaries.size, threads):
                for column in range(reals.size):
                    a, b = reals[column], imaginaries[row]
                    x, y, count = a, b, 0
                    while count < limit and x * x + y * y <= four:
                        x, y = x * x - y * y + a, (x + x) * y + b
                        count += 1
                    counts[row, column] = count

    return kernel

"""Dense linear algebra: products, covariance, and many small systems at once."""

from lanework.lang.imports import EVERYTHING

__lazy_modules__ = EVERYTHING

from lanework.linalg.moments import covariance
from lanework.linalg.products import matmul
from lanework.linalg.systems import LeastSquares, cho_solve, cholesky, lstsq, solve_positive

__all__ = [
    "LeastSquares",
    "cho_solve",
    "cholesky",
    "covariance",
    "lstsq",
    "matmul",
    "solve_positive",
]

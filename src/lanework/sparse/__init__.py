"""Sparse matrices and linear solvers."""

from lanework.sparse import gallery
from lanework.sparse.conjugate_gradients import cg
from lanework.sparse.matrix import Matrix
from lanework.sparse.solver import Solution, solve

__all__ = ["Matrix", "Solution", "cg", "gallery", "solve"]

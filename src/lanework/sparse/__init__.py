"""Sparse matrices and linear solvers."""

from lanework.sparse import gallery
from lanework.sparse.conjugate_gradients import cg
from lanework.sparse.matrix import Matrix
from lanework.sparse.preconditioners import Breakdown, Preconditioner
from lanework.sparse.preconditioners.standalone import preconditioner
from lanework.sparse.solver import Solution, solve

__all__ = [
    "Breakdown",
    "Matrix",
    "Preconditioner",
    "Solution",
    "cg",
    "gallery",
    "preconditioner",
    "solve",
]

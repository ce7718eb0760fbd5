"""Sparse matrices and linear solvers."""

from lanework.lang.imports import EVERYTHING

__lazy_modules__ = EVERYTHING

from lanework.sparse import gallery
from lanework.sparse.eigen.principal import Eigenpair, principal_eigenvector
from lanework.sparse.kernel_operator import KernelOperator
from lanework.sparse.krylov.functions import bicgstab, cg, gmres, minres
from lanework.sparse.matrix import Matrix
from lanework.sparse.model.prediction import predict
from lanework.sparse.multigrid.modes import rigid_body_modes
from lanework.sparse.preconditioners import Breakdown, Preconditioner
from lanework.sparse.preconditioners.standalone import preconditioner
from lanework.sparse.ranking import pagerank
from lanework.sparse.solving.results import Attempt, Solution
from lanework.sparse.solving.solver import Solver, solve

__all__ = [
    "Attempt",
    "Breakdown",
    "Eigenpair",
    "KernelOperator",
    "Matrix",
    "Preconditioner",
    "Solution",
    "Solver",
    "bicgstab",
    "cg",
    "gallery",
    "gmres",
    "minres",
    "pagerank",
    "preconditioner",
    "predict",
    "principal_eigenvector",
    "rigid_body_modes",
    "solve",
]

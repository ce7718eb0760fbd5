"""SciPy's and CuPy's conjugate gradients, which share an interface."""

import importlib
from collections.abc import Callable
from typing import Any

from benchmarks.harness.machine import Machine


def name(machine: Machine) -> str:
    return "CuPy" if machine.cuda else "SciPy"


def jacobi_cg(
    machine: Machine, A: Any, b: Any, rtol: float, callback: Callable[[Any], None] | None = None
) -> tuple[Any, int]:
    """Jacobi is one elementwise product here, which is faster than a diagonal sparse matrix."""
    linalg = importlib.import_module(f"{'cupyx.' if machine.cuda else ''}scipy.sparse.linalg")
    inverse = 1 / A.diagonal()
    M = linalg.LinearOperator(A.shape, matvec=lambda r: inverse * r, dtype=A.dtype)
    return linalg.cg(A, b, rtol=rtol, M=M, callback=callback)

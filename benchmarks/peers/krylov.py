"""SciPy's and CuPy's Krylov solvers, which share an interface."""

import importlib
from typing import Any

from benchmarks.harness.machine import Machine
from benchmarks.harness.rows import OURS
from benchmarks.harness.timing import Check, require
from benchmarks.inputs.matrices import relative_residual


def name(machine: Machine) -> str:
    return "CuPy" if machine.cuda else "SciPy"


def with_jacobi(machine: Machine, method: str, A: Any, b: Any, **options: Any) -> tuple[Any, int]:
    """Jacobi is one elementwise product here, which is faster than a diagonal sparse matrix."""
    linalg = importlib.import_module(f"{'cupyx.' if machine.cuda else ''}scipy.sparse.linalg")
    inverse = 1 / A.diagonal()
    M = linalg.LinearOperator(A.shape, matvec=lambda r: inverse * r, dtype=A.dtype)
    x, info = getattr(linalg, method)(A, b, M=M, **options)
    return x, info


def jacobi_cg(
    machine: Machine, A: Any, b: Any, rtol: float, callback: Any = None
) -> tuple[Any, int]:
    return with_jacobi(machine, "cg", A, b, rtol=rtol, callback=callback)


def jacobi_minres(machine: Machine, A: Any, b: Any, iterations: int) -> Any:
    """Take so many iterations. The solver's own test is not of the relative residual."""
    tolerance = {"tol" if machine.cuda else "rtol": 0.0}
    return with_jacobi(machine, "minres", A, b, maxiter=iterations, **tolerance)[0]


def checker(machine: Machine, A: Any, b: Any, rtol: float) -> Check:
    """Test a solver's `x` and status. Peers stop on the recurrence, so they get some slack."""

    def check(contender: str, result: tuple[Any, int]) -> None:
        x, info = result
        require(info == 0, f"info = {info}")
        residual = relative_residual(machine, A, x, b)
        # The 1% is for rounding: this residual is summed in another order than the solver's.
        slack = 1.01 if contender.startswith(OURS) else 10
        require(residual <= slack * rtol, f"true residual {residual:.2e}")

    return check

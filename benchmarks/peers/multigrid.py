"""PyAMG in its quickest settings, and PARDISO's Cholesky factorisation."""

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from benchmarks.harness.timing import Call, Setup

# One sweep each way is still symmetric, and the local weights need no eigenvalue.
LEAN = {
    "improve_candidates": None,
    "smooth": ("jacobi", {"weighting": "local"}),
    "presmoother": ("gauss_seidel", {"sweep": "forward"}),
    "postsmoother": ("gauss_seidel", {"sweep": "backward"}),
}
SYMMETRIC_POSITIVE_DEFINITE = 2


def pyamg_forms(A: Any, b: np.ndarray, modes: Any, rtol: float) -> dict[str, Setup]:
    """Each sets up a hierarchy and solves by CG. Elasticity is given in 3 x 3 blocks, untimed."""
    import pyamg

    A = (
        scipy.sparse.csr_matrix(A)
        if modes is None
        else scipy.sparse.bsr_matrix(A, blocksize=(3, 3))
    )

    def form(build: Any, **options: Any) -> Setup:
        return lambda: lambda: build(A, **options).solve(b, tol=rtol, accel="cg", maxiter=500)

    aggregation = partial(form, pyamg.smoothed_aggregation_solver, B=modes, max_coarse=50)
    if modes is not None:
        return {"SA": aggregation(), "SA lean": aggregation(**LEAN)}
    sweeps = {name: LEAN[name] for name in ("presmoother", "postsmoother")}
    return {
        "SA": aggregation(),
        "SA lean": aggregation(**LEAN, strength=("symmetric", {"theta": 0.02})),
        "classical": form(pyamg.ruge_stuben_solver),
        "classical lean": form(pyamg.ruge_stuben_solver, **sweeps),
    }


def pardiso(A: Any, b: np.ndarray) -> Call:
    """Analyse, factorise and solve. The upper triangle is taken beforehand."""
    from pypardiso import PyPardisoSolver

    upper = scipy.sparse.csr_matrix(scipy.sparse.triu(A))

    def solve() -> Any:
        solver = PyPardisoSolver(mtype=SYMMETRIC_POSITIVE_DEFINITE)
        x = solver.solve(upper, b)
        solver.free_memory(everything=True)
        return x

    return solve

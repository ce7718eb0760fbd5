"""JAX's conjugate gradients, jitted in float64, on the fastest of its sparse forms."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import sparse

from benchmarks.harness.machine import Machine
from benchmarks.harness.timing import Call, Form, fastest

# Read when JAX first touches the GPU, which it shares with CuPy's pool.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_bcoo_cusparse_lowering", True)

TRIAL_ITERATIONS = 20


class Segments(NamedTuple):
    """The product as a gather and a segment sum, which XLA can fuse, unlike a cuSPARSE call."""

    values: jax.Array
    rows: jax.Array
    columns: jax.Array

    def __matmul__(self, x: jax.Array) -> jax.Array:
        unchecked = "promise_in_bounds"
        terms = self.values * x.at[self.columns].get(mode=unchecked, wrap_negative_indices=False)
        return jax.ops.segment_sum(
            terms, self.rows, len(x), indices_are_sorted=True, mode=unchecked
        )


@jax.jit
def _solve(A: Any, inverse: jax.Array, b: jax.Array, rtol: float, maxiter: int) -> jax.Array:
    return jax.scipy.sparse.linalg.cg(
        lambda x: A @ x, b, tol=rtol, maxiter=maxiter, M=lambda r: inverse * r
    )[0]


def jacobi_cg(machine: Machine, A: Any, b: Any, rtol: float) -> Form:
    """Compile every form, race them for a few iterations, and return the winner's whole solve."""

    def share(array: Any) -> jax.Array:
        machine.synchronize()
        return jnp.from_dlpack(array)

    rows = A.tocoo().row
    csr = values, columns, _ = share(A.data), share(A.indices), share(A.indptr)
    pairs = share(machine.xp.stack([rows, A.indices], axis=1))
    canonical = {"shape": A.shape, "indices_sorted": True, "unique_indices": True}
    forms = {
        "CSR": sparse.CSR(csr, shape=A.shape),
        "BCSR": sparse.BCSR(csr, **canonical),
        "BCOO": sparse.BCOO((values, pairs), **canonical),
        "segments": Segments(values, share(rows), columns),
    }
    inverse, rhs = share(1 / A.diagonal()), share(b)

    def solver(form: str, maxiter: int) -> Call:
        return lambda: (_solve(forms[form], inverse, rhs, rtol, maxiter).block_until_ready(), 0)

    # XLA compiles without the GIL. A form that fails here fails again in the race, which says so.
    with ThreadPoolExecutor() as pool:
        for form in forms:
            pool.submit(solver(form, 1))
    winner, label = fastest(machine, {f: partial(solver, f, TRIAL_ITERATIONS) for f in forms})
    return Form(label, solver(winner, 10 * A.shape[0]))

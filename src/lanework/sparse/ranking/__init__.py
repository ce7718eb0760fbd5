"""PageRank, with a bound on its error."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from lanework.lang.errors import ConvergenceError
from lanework.lang.types import Array
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.device import Device
from lanework.runtime.operation import operation, working_device
from lanework.sparse.ranking.distributions import added_up, as_distribution
from lanework.sparse.ranking.iteration import LEAST_TOLERANCE, Iteration, Stop
from lanework.sparse.ranking.links import links_of
from lanework.sparse.ranking.refinement import precise_residual
from lanework.sparse.sources import compressed_rows
from lanework.sparse.vectors import like_matrix, require_float64

__all__ = ["pagerank"]

_MOST_REFINEMENTS = 8


@operation
def pagerank(
    A: Any,
    alpha: float = 0.85,
    personalization: Array | None = None,
    tol: float = 1e-10,
    *,
    maxiter: int = 1_000_000,
    device: str | Device | None = None,
    progress: Callable[[int, float], None] | None = None,
) -> Array:
    """Return the share of its time that a random walk spends at each node of a graph.

    With probability `alpha` the walk follows an edge, chosen by weight. Otherwise, and from a node
    with no edges out, it jumps to a node drawn from `personalization`.

    The result has the same bits on every device. If the weights are all equal or are small whole
    numbers, nodes that a symmetry of the graph exchanges get exactly the same rank.

    Parameters
    ----------
    A
        A square `Matrix`, or anything that it takes. ``A[i, j]`` weighs the edge from i to j.
        Weights are finite and not negative. Self-loops count, and repeated entries add up.
    alpha
        The damping factor, from 0 to below 1.
    personalization
        A weight for each node: not negative, and not all zero. By default they are equal.
    tol
        A bound on the sum of all ranks' absolute errors, rounding included, whatever the number of
        nodes. It is at least 1e-15.
    maxiter
        The most passes over the edges.
    device
        Where to compute. By default, where `A` is.
    progress
        Called now and then with the passes so far and the present bound on the error.

    Returns
    -------
    array
        float64 ranks that add up to 1, as the kind of array that `personalization` is, or else
        that `A` is made of.

    Raises
    ------
    ValueError
        For a negative or undefined weight, or an argument out of its range.
    lanework.ConvergenceError
        If the bound was not reached, which takes an `alpha` very near 1. Its ``solution`` holds the
        last ranks.

    Examples
    --------
    >>> import scipy.sparse
    >>> from lanework.sparse import pagerank
    >>> A = scipy.sparse.csr_array([[0, 1, 1], [0, 0, 1], [0, 0, 0]])
    >>> pagerank(A).round(4)
    array([0.1976, 0.2816, 0.5209])
    >>> pagerank(A, personalization=[0, 1, 0]).round(4)
    array([0.    , 0.5405, 0.4595])
    """
    require_parameters(alpha, tol)
    if operator.index(maxiter) < 1:
        raise ValueError(f"maxiter must be at least 1, not {maxiter}")
    require_float64("pagerank")
    source = compressed_rows(A)
    if source.height != source.width:
        raise ValueError(f"a graph's matrix must be square, but its shape is {source.shape}")
    jumps = as_distribution(personalization, source.height)
    ranks, failure = jumps, None
    if source.height:
        iteration = Iteration(links_of(source), jumps, float(alpha), float(tol))
        ranks, failure = _converge(iteration, maxiter, progress)
    result = like_matrix(A, ranks) if personalization is None else ranks
    if failure:
        raise ConvergenceError(f"PageRank did not reach tol={tol:g}: {failure}", result)
    return result


def require_parameters(alpha: float, tol: float) -> None:
    """Refuse a damping factor or a tolerance for which no bound can be given."""
    if not 0 <= alpha < 1:
        raise ValueError(f"alpha must be at least 0 and below 1, not {alpha}")
    if not LEAST_TOLERANCE <= tol < math.inf:
        raise ValueError(
            f"tol must be finite and at least {LEAST_TOLERANCE:g}, the limit of float64, not {tol}"
        )


def _converge(
    iteration: Iteration, maxiter: int, progress: Callable[[int, float], None] | None
) -> tuple[Buffer, str | None]:
    """Return the ranks, and why they are not within the tolerance if they are not."""
    base = transfer.zeros(working_device(), len(iteration.x), np.float64)
    for _ in range(_MOST_REFINEMENTS):
        stop = iteration.run(maxiter - iteration.passes, progress)
        base = added_up(base, iteration.x, iteration.residual)
        if stop == Stop.PROVEN:
            return base, None
        if iteration.passes >= maxiter:
            return base, (
                f"after {maxiter:,} passes the error may still be {min(iteration.bound, 2):.1e}; "
                "raise maxiter or lower alpha"
            )
        iteration.restart(precise_residual(iteration.links, iteration.jumps, iteration.alpha, base))
    return base, f"alpha={iteration.alpha!r} is so near 1 that rounding in float64 hides the error"

"""Checks of what `solve` returns and raises."""

import pytest

import lanework as lw
from lanework.sparse import solve
from tests.sparse.support import assert_same_bits, residual


def failure(A, b, cause, **options):
    """The error of a solve that must fail, with a solution that is what it says."""
    with pytest.raises(lw.ConvergenceError, match=cause) as caught:
        solve(A, b, **options)
    best = caught.value.solution
    assert best.residual == pytest.approx(residual(A, best.x, b), rel=1e-12, abs=0)
    assert best.residual <= 1
    assert len(best.history) == best.iterations + 1
    return caught.value


def assert_same_solution(actual, expected):
    assert_same_bits(actual.x, expected.x)
    assert_same_bits(actual.history, expected.history)
    assert (actual.iterations, actual.residual) == (expected.iterations, expected.residual)

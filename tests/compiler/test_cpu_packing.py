"""Sums that one thread keeps side by side become vectors on a CPU, with the same bits."""

import numpy as np

import lanework as lw
from lanework.runtime.cpu import jit


@lw.kernel(checked=False)
def add_lines(weights, picks, x, out):
    totals = tuple(0.0 for _ in lw.unroll(8))
    for first in range(0, len(picks), 8):
        totals = tuple(totals[k] + weights[first + k] * x[picks[first + k]] for k in lw.unroll(8))
    for k in lw.unroll(8):
        out[k] = totals[k]


def test_eight_sums_are_added_as_vectors(monkeypatch):
    monkeypatch.delenv("LANEWORK_CHECK", raising=False)
    rng, out = np.random.default_rng(0), np.empty(8)
    weights, picks, x = rng.standard_normal(80), rng.integers(0, 9, 80), rng.standard_normal(9)
    launch = add_lines.blocks(1, 1, device="cpu")
    launch(weights, picks, x, out)
    assert out.tolist() == sum((weights * x[picks]).reshape(-1, 8)).tolist()
    source = launch.explain(weights, picks, x, out).code
    assert "fadd <" in str(jit.optimized(source, jit.host_target()))

"""The library's paths for large data have no race under either tuning, and give the CPU's bits.

The library's own tests reach these only in solves that are too long to simulate.
"""

import pytest

import lanework as lw
from lanework.sparse import Matrix, cg, gallery
from tests.sparse.support import assert_same_bits, network, noise

MATRICES = {
    "constant": lambda: gallery.poisson(41),
    "variable": lambda: gallery.poisson(30, variable=True),
    "hub": lambda: network(1500, hub=True),
}
simulators = pytest.mark.parametrize("name", ["sim", "sim:cpu"])


@simulators
@pytest.mark.parametrize(
    ("kind", "format"),
    [("constant", "dia"), ("constant", "sell"), ("variable", "dia"), ("hub", "sell")],
)
@pytest.mark.sampled(2)
def test_a_few_iterations(name, kind, format):
    A = MATRICES[kind]()
    b = noise(A.shape[0])
    ours, theirs = (cg(Matrix(A, format, on), b, M="jacobi", maxiter=2)[0] for on in (name, "cpu"))
    assert_same_bits(ours, theirs)


@simulators
def test_a_long_sum(name):
    x = noise(600_001)
    with lw.use(name):
        total = lw.primitives.sum(x)
    with lw.use("cpu"):
        assert_same_bits(total, lw.primitives.sum(x))

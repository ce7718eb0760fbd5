import zlib

import numpy as np
import pytest
import scipy.sparse

import lanework as lw
from lanework.sparse import Matrix, pagerank
from lanework.sparse.files import read_graph


def graph(sources, targets, size, weights=None):
    weights = np.ones(len(sources)) if weights is None else weights
    return scipy.sparse.coo_array((weights, (sources, targets)), (size, size)).tocsr()


def skewed(size, edges, weighted=False, seed=0):
    """With hubs, self-loops, repeated edges and dangling nodes."""
    random = np.random.default_rng(seed)
    sources, targets = (random.random((2, edges)) ** [[1], [4]] * [[0.8 * size], [size]]).astype(
        int
    )
    return graph(sources, targets, size, random.random(edges) if weighted else None)


def cycle(size):
    return graph(np.arange(size), (np.arange(size) + 1) % size, size)


def exact(A, alpha=0.85, jumps=None):
    """Solve densely, and refine in extended precision."""
    P = A.toarray().astype(np.longdouble)
    totals = P.sum(axis=1, keepdims=True)
    system = np.eye(len(P)) - np.longdouble(alpha) * (P / np.where(totals > 0, totals, 1)).T
    b, x = np.ones(len(P)) if jumps is None else jumps, np.zeros(len(P), np.longdouble)
    for _ in range(4):
        x += np.linalg.solve(system.astype(float), (b - system @ x).astype(float))
    return x / x.sum()


def error(ranks, expected):
    assert ranks.dtype == np.float64
    assert (ranks >= 0).all()
    assert abs(ranks.sum() - 1) < 1e-14
    return abs(ranks - expected).sum()


@pytest.mark.large
def test_weights_and_personalization():
    A, jumps = skewed(20, 100, weighted=True), np.arange(20) % 3
    assert error(pagerank(A, personalization=jumps), exact(A, jumps=jumps)) < 1e-10


def test_a_tolerance_near_rounding_is_met_with_the_same_bits_on_every_device():
    A = graph([0, 0, 1, 2, 2, 3, 3, 5], [1, 2, 2, 0, 2, 0, 4, 3], 6)
    ranks = pagerank(A, tol=2e-15)
    assert error(ranks, exact(A)) < 2e-15
    assert zlib.crc32(ranks.tobytes() + pagerank(A, tol=1e-3).tobytes()) == 1026960867


@pytest.mark.large
@pytest.mark.parametrize("alpha", [0, 0.3, 0.99, 0.9999, 1 - 1e-8])
def test_the_bound_holds_at_any_alpha(alpha):
    closed = scipy.sparse.block_diag([cycle(3), cycle(2), skewed(80, 200, True)], "lil")
    closed[10, 0] = closed[11, 3] = 1
    for A in (closed.tocsr(), cycle(40), scipy.sparse.eye_array(40, k=1)):
        jumps = np.eye(A.shape[0])[10]
        for tol in (1e-3, 1e-10):
            assert error(pagerank(A, alpha, jumps, tol), exact(A, alpha, jumps)) < tol


@pytest.mark.thorough
@pytest.mark.large
def test_a_long_run_on_a_large_graph():
    # From one node of a cycle the ranks fall geometrically.
    size, alpha = 10**6, 0.85
    expected = (1 - alpha) * alpha ** np.arange(size)
    assert error(pagerank(cycle(size), alpha, np.arange(size) == 0, 1e-4), expected) < 1e-4


@pytest.mark.large
def test_the_bound_holds_on_a_million_nodes():
    size, alpha = 10**6, 0.85
    star = graph(np.arange(1, size), np.zeros(size - 1, int), size)
    expected = np.r_[1 + alpha * (size - 1), np.ones(size - 1)]
    assert error(pagerank(star), expected / expected.sum()) < 1e-10


@pytest.mark.large
def test_agrees_with_igraph(data):
    igraph = pytest.importorskip("igraph")
    for name in ("wiki-Vote.txt.gz", "as20graph.txt.gz", "Erdos971.mtx", "Ragusa16.mtx"):
        A = read_graph(data / "sparse" / name).matrix
        theirs = igraph.Graph(A.shape[0], np.transpose(A.coords), directed=True)
        jumps, weights = np.arange(A.shape[0]) % 5, A.data.tolist()
        assert error(pagerank(A), theirs.pagerank(weights=weights)) < 2e-10
        expected = theirs.personalized_pagerank(damping=0.6, reset=jumps.tolist(), weights=weights)
        assert error(pagerank(A, 0.6, jumps), expected) < 2e-10


@pytest.mark.large
@pytest.mark.parametrize("repeats", [False, True])
def test_symmetric_nodes_tie_exactly(repeats):
    # The second copy's nodes are in another order, and so are the terms of each of its sums.
    A, order = skewed(700, 6000), np.random.default_rng(1).permutation(700)
    A = A if repeats else A.sign()
    ranks = pagerank(scipy.sparse.block_diag([A, A[order][:, order]]))
    np.testing.assert_array_equal(ranks[:700][order], ranks[700:])


@pytest.mark.thorough
@pytest.mark.large
def test_the_other_tuning_gives_the_same_bits(device):
    other = "opaque" if lw.device(device).tuning.serial_blocks else "cpu"
    A = skewed(1500, 9000, weighted=True)
    np.testing.assert_array_equal(pagerank(A), pagerank(A, device=other), strict=True)


def test_rows_of_extreme_scales():
    A = skewed(12, 40, weighted=True)
    scaled = scipy.sparse.diags_array(np.resize([2.0**1022, 2.0**-1000, 1], 12)) @ A
    assert error(pagerank(scaled, 0.5, tol=1e-6), exact(A, 0.5)) < 1e-6


@pytest.mark.thorough
@pytest.mark.large
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32])
def test_other_types_of_weights(dtype):
    A = skewed(50, 300).astype(dtype)
    np.testing.assert_array_equal(pagerank(A.tocsc()), pagerank(A.astype(float)))


@pytest.mark.large
def test_graphs_with_little_in_them():
    assert pagerank(scipy.sparse.csr_array((0, 0))).shape == (0,)
    assert pagerank([[0.0]]).tolist() == pagerank([[2.0]]).tolist() == [1]
    zeros = graph([0, 1], [1, 2], 3, [0.0, 0.0])
    for A in (zeros, scipy.sparse.csr_array((3, 3))):
        assert error(pagerank(A, personalization=[1e308, 0, 1e308]), [0.5, 0, 0.5]) < 1e-15
    assert pagerank(np.eye(3, k=1), personalization=[0.0, 1, 0])[0] == 0


@pytest.mark.large
def test_any_form_of_a_graph_gives_the_same_bits_and_is_left_alone():
    A = skewed(50, 300)
    before, ranks = A.copy(), pagerank(A)
    for form in (A.tocoo(), A.toarray(), Matrix(A)):
        np.testing.assert_array_equal(lw.to_numpy(pagerank(form)), ranks)
    np.testing.assert_array_equal(A.data, before.data)


def test_failure_gives_the_reason_and_the_last_ranks():
    with pytest.raises(lw.ConvergenceError, match="after 3 passes") as caught:
        pagerank(skewed(20, 60), maxiter=3)
    assert error(caught.value.solution, exact(skewed(20, 60))) < 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"A": [[0, 1.0], [-2, 0]]}, r"A\[1, 0\] is -2"),
        ({"A": [[0, np.nan], [1, 0]]}, r"A\[0, 1\] is nan"),
        ({"A": [[np.inf, 0], [0, 0]]}, r"A\[0, 0\] is inf"),
        ({"A": np.ones((2, 3))}, "square"),
        ({"A": 1j * np.eye(2)}, "real"),
        ({"alpha": 1}, "alpha"),
        ({"alpha": np.nan}, "alpha"),
        ({"tol": 0}, "tol"),
        ({"personalization": [1.0]}, "shape"),
        ({"personalization": [1.0, -1]}, "-1.0 at node 1"),
        ({"personalization": [np.nan, 1]}, "nan at node 0"),
        ({"personalization": [0.0, 0]}, "zero at every node"),
    ],
)
def test_bad_input(arguments, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        pagerank(**{"A": np.eye(2)} | arguments)

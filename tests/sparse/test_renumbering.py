"""A mesh in a bad order is renumbered, and no bit shows it."""

import dataclasses

import numpy as np
import pytest
import scipy.sparse

import lanework as lw
from lanework.runtime import transfer
from lanework.sparse import Matrix
from lanework.sparse.formats import clusters
from lanework.sparse.formats.renumbering import Renumbered
from tests.sparse.row_order import product
from tests.sparse.support import assert_same_bits, line, noise, scattered, with_values
from tests.sparse.test_formats import check, fused_residual


def grid(side, dimensions=2):
    A = line(side)
    for _ in range(dimensions - 1):
        A = scipy.sparse.kron(A, line(side), format="csr")
    return A


def shuffled(A):
    order = np.random.default_rng(0).permutation(A.shape[0])
    A = scipy.sparse.csr_array(A)[order][:, order].sorted_indices()
    return with_values(A, noise(A.nnz))


def with_a_hub_and_an_empty_row(A):
    A = A.tolil()
    A[7], A[:, 7], A[9] = 1, 1, 0
    return A.tocsr()


@pytest.fixture
def small_is_large(device, monkeypatch):
    tuning = dataclasses.replace(lw.device(device).tuning, cache_bytes=1 << 14)
    monkeypatch.setattr(lw.device(device), "tuning", tuning)
    monkeypatch.setattr(clusters, "LEAST_NODES", 1000)
    monkeypatch.setattr(clusters, "NEAR", 3)


def test_a_shuffled_mesh_is_clustered_and_keeps_its_bits(small_is_large):
    A = shuffled(grid(50))
    x = noise(A.shape[1], seed=1)
    M = check(A, "sell", x)
    order = transfer.read(M._storage.numbering.order)
    assert sorted(order) == list(range(len(x)))
    rows, columns = A[order][:, order].tocoo().coords
    assert np.median(abs(rows - columns)) < 25


@pytest.mark.large
def test_a_hub_an_empty_row_and_new_values(small_is_large):
    A = shuffled(with_a_hub_and_an_empty_row(grid(50)))
    x = noise(A.shape[1], seed=1)
    M = check(A, "sell", x)
    assert isinstance(M._storage, Renumbered)
    M.update(values := noise(A.nnz, seed=2))
    assert_same_bits(M @ x, product(with_values(A, values), x))


@pytest.mark.large
def test_an_ordered_mesh_and_a_random_graph_are_left_alone(small_is_large, monkeypatch):
    monkeypatch.setattr("lanework.sparse.formats.sell.cluster_order", None)
    for A in (grid(50), scattered(3000, 3000, 9), shuffled(grid(50))[:-1]):
        assert not isinstance(Matrix(A, "sell")._storage, Renumbered)


@pytest.mark.thorough
@pytest.mark.large
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_a_shuffled_mesh_past_the_cache(dtype, index):
    A = shuffled(grid(70, 3)).astype(dtype)
    A.indices, A.indptr = A.indices.astype(index), A.indptr.astype(index)
    x = noise(A.shape[1], dtype, seed=1)
    x[0] = np.inf
    M = check(A, "sell", x)
    assert isinstance(M._storage, Renumbered)
    if dtype == np.float64:
        x[0], b = 1, noise(len(x), seed=2)
        r, (total,) = fused_residual(M, x, b)
        assert_same_bits(r, b - A @ x)
        assert total == lw.primitives.dot(b - A @ x, b, device="cpu")
        assert_same_bits(M.T @ x, A.T.tocsr() @ x)

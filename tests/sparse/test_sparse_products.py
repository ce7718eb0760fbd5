import dataclasses

import numpy as np
import pytest
import scipy.sparse

import lanework as lw
from lanework.runtime.operation import operation
from lanework.sparse import gallery
from lanework.sparse.compressed import to_scipy
from lanework.sparse.files import read_matrix
from lanework.sparse.sources import compressed_rows
from lanework.sparse.sparse_products import (
    BlockRows,
    FillError,
    block_product,
    by_sorting,
    by_warps,
    sparse_product,
)


@operation
def product(A, B, device=None):
    return to_scipy(sparse_product(compressed_rows(A), compressed_rows(B)))


def scattered(lengths, width, seed=0):
    random = np.random.default_rng(seed)
    columns = [np.sort(random.choice(width, length, replace=False)) for length in lengths]
    starts = np.cumsum([0, *lengths])
    parts = random.standard_normal(starts[-1]), np.concatenate([*columns, np.arange(0)]), starts
    return scipy.sparse.csr_array(parts, shape=(len(lengths), width))


def assert_is_the_product(C, A, B):
    """The values are SciPy's, which may have fused its multiplications, and the pattern is full."""
    ones = (type(M)((np.ones(M.nnz), M.indices, M.indptr), M.shape) for M in (A, B))
    pattern, expected = (next(ones) @ next(ones)).sorted_indices(), A @ B
    assert (C.shape, C.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(C.indptr, pattern.indptr)
    np.testing.assert_array_equal(C.indices, pattern.indices)
    if C.dtype.kind in "fc" and C.nnz:
        assert abs(C - expected).max() <= 8 * np.finfo(C.dtype).eps * (abs(A) @ abs(B)).max()
    else:
        assert (expected != C).nnz == 0


def uneven():
    """Rows of no terms, a few and hundreds, and one with more columns than a warp takes."""
    return scattered([3, 0, 45, 1, 200, 0, 9], 200), scattered([0, 40, *[7] * 198], 2000, seed=1)


def test_rows_of_every_kind_have_the_same_bits_in_each_schedule():
    A, B = uneven()
    C = product(A, B)
    assert_is_the_product(C, A, B)
    assert product(A, B, device="cpu").data.tobytes() == C.data.tobytes()


def test_the_schedule_of_a_cpu_has_no_races():
    A, B = scattered([2, *[0] * 63, 2], 3), scattered([2] * 3, 4)
    assert_is_the_product(product(A, B, device="sim:cpu"), A, B)


@pytest.mark.parametrize("name", [None, "sim:cpu"])
def test_rows_that_repeat_the_one_before(name, monkeypatch):
    monkeypatch.setattr(by_warps, "_WAVES", 1)
    lines = scipy.sparse.diags_array([1.0, 2, 3], offsets=[-7, 0, 1], shape=(50, 50))
    nodes = scipy.sparse.kron(scattered([2, 1, 0, 3, 5], 5), np.ones((4, 4)))
    A = scipy.sparse.block_diag([lines, nodes], format="csr")
    A.indices, A.indptr = A.indices.astype(np.int64), A.indptr.astype(np.int64)
    assert_is_the_product(product(A, A, device=name), A, A)


def test_terms_are_added_from_the_left_and_cancelled_entries_stay():
    A = scipy.sparse.csr_array([[1e16, 1, -1e16], [1e16, -1e16, 1]])
    C = product(A, scipy.sparse.csr_array(np.ones((3, 1))))
    assert C.data.tolist() == [0, 1]


def test_nan_reaches_only_the_entries_that_it_is_a_term_of():
    A, B = scipy.sparse.csr_array([[np.nan, 0], [0, 2]]), scipy.sparse.csr_array([[1.0, 0], [3, 4]])
    np.testing.assert_array_equal(product(A, B).toarray(), [[np.nan, 0], [6, 8]])


@pytest.mark.parametrize(
    ("left", "right", "width"),
    [([], [1, 1], 3), ([0, 0], [1, 1], 3), ([1], [0, 0], 0), ([1], [1], 1)],
)
def test_empty_and_tiny_factors(left, right, width):
    A, B = scattered(left, len(right)), scattered(right, width)
    assert_is_the_product(product(A, B), A, B)


@pytest.mark.large
def test_batches_of_sorted_terms_join_up(monkeypatch):
    monkeypatch.setattr(by_sorting, "BATCH", 50)
    A, B = scattered([4, 0, 0, 30, 2, 5, 0], 30), scattered([6] * 30, 40, seed=1)
    wide = scipy.sparse.csr_array((B.data, B.indices * 10**7, B.indptr), (30, 4 * 10**8))
    C, narrow = product(A, wide), product(A, B)
    np.testing.assert_array_equal(C.indptr, narrow.indptr)
    np.testing.assert_array_equal(C.indices, narrow.indices * 10**7)
    np.testing.assert_array_equal(C.data, narrow.data)


@pytest.mark.large
def test_too_much_fill_is_refused_before_it_is_allocated():
    @operation
    def limited(A, most):
        blocks = BlockRows(*compressed_rows(A))
        return len(block_product(blocks, blocks, most).columns)

    A = gallery.poisson(4)
    assert limited(A, (A @ A).nnz) == (A @ A).nnz
    with pytest.raises(FillError):
        limited(A, (A @ A).nnz - 1)


@pytest.mark.large
def test_a_product_that_cannot_fit_is_refused(device, monkeypatch):
    place = lw.device(device)
    monkeypatch.setattr(place, "limits", dataclasses.replace(place.limits, memory=3 << 20))
    # Its values would fit, and so would its columns.
    with pytest.raises(MemoryError, match="entries that would fill"):
        product(scattered([1] * 500, 2), scattered([600] * 2, 700))


def test_shapes_must_fit():
    with pytest.raises(ValueError, match=r"\(1, 3\) cannot multiply one of shape \(2, 3\)"):
        product(scattered([1], 3), scattered([1, 1], 3))


@pytest.mark.large
def test_a_real_matrix_times_itself(data):
    A = read_matrix(data / "sparse" / "bcsstk14.mtx.gz").tocsr()
    assert_is_the_product(product(A, A), A, A)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("left", "right"), [("?", "?"), ("b", "b"), ("i", "f"), ("f", "f"), ("D", "d"), ("F", "F")]
)
def test_types_promote_as_in_scipy(left, right):
    def typed(M, code):
        return (M * (9 + 4j * (code in "FD") if code in "FD" else 9)).astype(code)

    A, B = map(typed, uneven(), (left, right))
    assert_is_the_product(product(A, B), A, B)


@pytest.mark.thorough
@pytest.mark.large
def test_a_row_of_a_million_entries_and_columns_past_32_bits():
    size = 10**6
    band = scipy.sparse.diags_array([1.0, 2, 3], offsets=[-1, 0, 1], shape=(size, size)).tocsr()
    A = scipy.sparse.vstack([band[:9], scattered([size], size), band[10:]]).tocsr()
    C = product(A, A)
    assert_is_the_product(C, A, A)
    wide = type(A)((A.data, A.indices.astype(np.int64) << 20, A.indptr), (size, size << 20))
    np.testing.assert_array_equal(product(A, wide).indices, C.indices.astype(np.int64) << 20)

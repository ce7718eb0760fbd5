"""`Matrix`: what it takes, and what it offers in any format."""

import pickle

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import lanework as lw
from lanework.sparse import Matrix
from tests.sparse.support import (
    assert_multiplies_as_scipy,
    assert_same_bits,
    banded,
    line,
    noise,
    scattered,
    with_rows_of,
    with_values,
)


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("source", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"])
def test_every_scipy_format(source, kind):
    A = getattr(scipy.sparse, f"{source}_{kind}")(banded(70, 70))
    assert assert_multiplies_as_scipy(A).nnz == A.tocsr().nnz


def test_dense_input(device):
    A, x = banded(70, 70), noise(70)
    for dense in (A.toarray(), A.toarray().tolist(), lw.to(A.toarray(), device)):
        assert_same_bits(Matrix(dense) @ x, A @ x)


@pytest.mark.parametrize("source", ["csr", "csc", "coo"])
def test_duplicates_and_unsorted_columns_leave_the_source_untouched(source):
    values, indices, starts = np.arange(1.0, 8), [2, 0, 2, 1, 3, 3, 0], [0, 3, 4, 4, 7]
    kind = scipy.sparse.csc_array if source == "csc" else scipy.sparse.csr_array
    A, x = kind((values, indices, starts), shape=(4, 4)).asformat(source), np.arange(3.0, 7)
    parts = A.coords if source == "coo" else (A.indices, A.indptr)
    for part in (A.data, *parts):
        part.flags.writeable = False
    M = Matrix(A)
    assert (M.nnz, A.nnz) == (5, 7)
    assert_same_bits(A.data, np.arange(1.0, 8))
    assert_same_bits(M @ x, A @ x)


def test_an_unsorted_long_row():
    A, x = with_rows_of([3, 2000, 3], 3000), noise(3000)
    unsorted = A.copy()
    for part in (unsorted.data, unsorted.indices):
        part[[1026, 1027]] = part[[1027, 1026]]  # Across two segments.
    assert_same_bits(Matrix(unsorted) @ x, Matrix(A) @ x)


def test_int64_indices_strided_values_and_spare_room():
    A, x = banded(70, 70), noise(70)
    expected = A @ x
    A.indptr, A.indices = A.indptr.astype(np.int64), np.r_[A.indices, -5, 99].astype(np.int64)
    A.data = np.r_[A.data, np.nan, np.nan].repeat(2)[::2]
    assert_same_bits(Matrix(A) @ x, expected)


def test_vectors_of_any_layout_and_several_at_once():
    A, X = banded(60, 70), noise((70, 3))
    M = Matrix(A)
    for x in (X[::-1, 1], X, np.asfortranarray(X), X[:, :1], X[:, :0]):
        assert_same_bits(M @ x, A @ x)
    assert_same_bits(M.dot(X[:, 0].tolist()), A @ X[:, 0])


@pytest.mark.follows_data
def test_a_matrix_stays_on_its_device_and_can_move(device):
    A, x = banded(70, 70), noise(70)
    M, there = Matrix(A, device=device), lw.to(x, device)
    assert M.device is lw.device(device)
    assert type(M @ x) is np.ndarray
    assert type(M @ there) is type(there)
    assert_same_bits(M @ there, A @ x)
    for name in ("cpu", "opaque"):
        moved = Matrix(M, device=name)
        assert moved.device.name == name
        assert_same_bits(moved @ x, A @ x)


def test_repr(device):
    M = Matrix(line(100), "dia")
    expected = f"<100 x 100 Matrix of float64 with 298 entries, as dia in {M.nbytes} bytes on "
    assert repr(M) == f"{expected}{device}>"


@pytest.mark.parametrize("column", [-1, 3000, 2**31 - 1])
@pytest.mark.parametrize(("entry", "row"), [(0, 0), (1500, 1), (-1, 2)])
def test_a_column_out_of_range(entry, row, column):
    A = with_rows_of([3, 2000, 3], 3000)
    A.indices[entry] = column
    with pytest.raises(ValueError, match=f"row {row} has the column index {column}, out of range"):
        Matrix(A)


def test_a_column_out_of_range_in_a_long_row_of_an_unsorted_matrix():
    A = with_rows_of([3, 2000, 3], 3000)
    A.indices[[0, 1, 1500]] = 1, 0, 3000
    with pytest.raises(ValueError, match="row 1 has the column index 3000"):
        Matrix(A)


@pytest.mark.parametrize("source", ["csc", "bsr", "coo"])
@pytest.mark.parametrize("index", [-1, 10**6])
def test_an_index_out_of_range_in_another_format(source, index):
    A = line(10).asformat(source)
    (A.row if source == "coo" else A.indices)[3] = index
    with pytest.raises(ValueError, match=r"ind(ex|ices)"):
        Matrix(A)


@pytest.mark.parametrize(("place", "start"), [(0, 1), (4, 2), (4, -1), (4, 10**6), (10, 29)])
def test_bad_row_starts(place, start):
    A = line(10)
    A.indptr[place] = start
    with pytest.raises(ValueError, match="indptr must begin at 0, never decrease"):
        Matrix(A)


@pytest.mark.parametrize("part", ["indptr", "indices", "data"])
def test_csr_arrays_that_do_not_fit_together(part):
    A = line(10)
    setattr(A, part, getattr(A, part)[:-1])
    with pytest.raises(ValueError, match="of the shapes"):
        Matrix(A)


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ((line(3), "lil"), ValueError, "one of auto, "),
        ((np.ones(3),), ValueError, "two axes"),
        (("A.mtx",), TypeError, "not a str"),
    ],
)
def test_what_is_no_matrix_is_refused(arguments, error, cause):
    with pytest.raises(error, match=cause):
        Matrix(*arguments)


def test_what_is_no_fitting_vector_is_refused():
    M = Matrix(banded(4, 5))
    for shape in [(4,), (), (1, 5), (5, 1, 1)]:
        with pytest.raises(ValueError, match=r"\(4, 5\) cannot multiply"):
            M @ np.ones(shape)
    with pytest.raises(ValueError, match="cannot multiply a matrix of shape"):
        np.ones(5) @ M


def shuffled(A, repeats=0):
    """The matrix as COO in no order, with its first entries once more."""
    A = A.tocoo()
    order = np.random.default_rng(0).permutation(np.r_[: A.nnz, :repeats])
    return scipy.sparse.coo_array((A.data[order], (A.row[order], A.col[order])), shape=A.shape)


def assert_same_matrix(M, A):
    found, A = M.to_scipy(), scipy.sparse.csr_array(A, copy=True)
    A.sum_duplicates()
    assert found.shape == A.shape
    assert (found.indptr.tolist(), found.indices.tolist()) == (
        A.indptr.tolist(),
        A.indices.tolist(),
    )
    assert_same_bits(found.data, A.data)


@pytest.mark.parametrize("width", [50, 2**30, 2**60])
def test_entries_in_any_order_are_assembled(width):
    A = shuffled(scattered(300, width), repeats=400)
    assert_same_matrix(Matrix(A, "csr"), A)


@pytest.mark.parametrize("dtype", [bool, np.int8])
def test_duplicates_add_up_in_the_matrixs_type(dtype):
    A = shuffled(with_values(line(9), np.full(25, 100).astype(dtype)), repeats=9)
    assert_same_matrix(Matrix(A, "csr"), A)


def complex_matrix(rows, columns):
    A = scattered(rows, columns)
    return with_values(A, A.data + 1j * noise(A.nnz, seed=3))


def test_transposes_and_products_from_the_left():
    A, x = complex_matrix(40, 60), noise(40) + 1j * noise(40, seed=1)
    M = Matrix(A, "csr")
    assert_same_matrix(M.T, A.T)
    assert_same_matrix(M.H, A.T.conj())
    assert_same_matrix(M.T.H, A.conj())
    assert (M.T is M.T, M.T.T is M, M.H.H is M, M.T.format) == (True, True, True, "csr")
    assert_same_bits(x @ M, M.T @ x)
    np.testing.assert_allclose(M.rmatvec(x), A.T.conj() @ x, rtol=1e-12)
    np.testing.assert_allclose(np.array([x, 2 * x]) @ M, np.array([x, 2 * x]) @ A, rtol=1e-12)


@pytest.mark.large
def test_a_transpose_that_does_not_fit_the_format_takes_another():
    A = scipy.sparse.hstack([np.ones((100_000, 1)), line(100_000)], format="csr")
    M = Matrix(A, "ell")
    assert M.T.format != "ell"
    assert_same_matrix(M.T, A.T)


def test_scipy_takes_a_matrix_as_an_operator():
    A, b = scattered(60, 40), noise(60)
    M = Matrix(A)
    assert scipy.sparse.linalg.aslinearoperator(M) is M
    expected = scipy.sparse.linalg.lsqr(A, b, iter_lim=5)[0]
    np.testing.assert_allclose(scipy.sparse.linalg.lsqr(M, b, iter_lim=5)[0], expected, rtol=1e-9)
    twice = 3 * M - scipy.sparse.linalg.aslinearoperator(A)
    np.testing.assert_allclose(twice.T @ b, 2 * (A.T @ b), rtol=1e-9)


def test_a_product_of_two_sparse_matrices():
    A, B = scattered(30, 40), scattered(40, 20, seed=1)
    for product in (Matrix(A) @ Matrix(B), Matrix(A) @ B, A @ Matrix(B)):
        np.testing.assert_allclose(product.to_scipy().toarray(), (A @ B).toarray(), rtol=1e-12)
    with pytest.raises(ValueError, match=r"cannot multiply the shape \(30, 40\)"):
        Matrix(A) @ A


@pytest.mark.parametrize("source", ["repeats", "csr", "csc"])
def test_an_update_takes_values_in_the_order_of_the_sources_data(source):
    A, x = scattered(50, 50), noise(50)
    A = shuffled(A, repeats=30) if source == "repeats" else A.asformat(source)
    M = Matrix(A)
    before, transpose, copy = [M @ x for _ in range(3)], M.T, pickle.loads(pickle.dumps(M))
    snapshot = Matrix(M)
    for seed in (5, 6):
        A.data = noise(len(A.data), seed=seed)
        for updated in (M, copy):
            updated.update(A.data)
            assert_same_matrix(updated, A)
        assert_same_bits(M @ x, Matrix(A) @ x)
        assert_same_matrix(transpose, A.T)
    assert_same_bits(snapshot @ x, before[0])


def test_a_much_repeated_product_follows_an_update(monkeypatch):
    monkeypatch.delenv("LANEWORK_CHECK", raising=False)
    M, x = Matrix(line(20), "csr"), noise(20)
    for factor in (1, 3):
        M.update(factor * line(20).data)
        for _ in range(40):
            y = M @ x
        assert_same_bits(y, factor * line(20) @ x)


def test_an_update_takes_a_matrix_within_the_pattern():
    A = line(20)
    M = Matrix(A)
    M.update(scipy.sparse.triu(3 * A, format="coo"))
    assert M.nnz == A.nnz
    assert_same_bits(M.to_scipy().toarray(), np.triu(3 * A.toarray()))
    with pytest.raises(ValueError, match=r"\(0, 19\) is outside the matrix's pattern"):
        M.update(A + scipy.sparse.eye_array(20, k=19))
    assert_same_bits(M.to_scipy().toarray(), np.triu(3 * A.toarray()))


@pytest.mark.parametrize("dtypes", ["ff", "ld"])
def test_an_update_keeps_the_type_unless_that_loses_more_than_rounding(dtypes):
    old, kept = dtypes
    M, values = Matrix(line(20, old)), noise(58)
    M.update(values)
    assert_same_matrix(M, with_values(line(20), values.astype(kept)))


def test_updates_that_do_not_fit_are_refused():
    M = Matrix(line(20))
    with pytest.raises(ValueError, match="expected 58 values"):
        M.update(np.ones(57))
    with pytest.raises(ValueError, match=r"cannot take the shape \(21, 21\)"):
        M.update(line(21))
    with pytest.raises(TypeError, match="cannot take complex values"):
        M.update(np.ones(58, complex))
    with pytest.raises(TypeError, match="made from BSR or DIA"):
        Matrix(line(20).tobsr((2, 2))).update(np.ones(112))
    with pytest.raises(ValueError, match="update that"):
        M.T.update(np.ones(58))


def test_a_recorded_product_does_not_outlive_an_update(device):
    M, x = Matrix(line(20)), lw.to(noise(20), device)
    with lw.record(device) as step:
        y = M @ x
    step.run(1)
    assert_same_bits(y, line(20) @ noise(20))
    M.update(np.ones(58))
    with pytest.raises(RuntimeError, match="record the step again"):
        step.run(1)


@pytest.mark.parametrize("shape", [(70,), (70, 2)])
def test_a_product_into_an_array_that_may_be_the_factor(shape, device):
    A, x = banded(70, 70), np.arange(float(np.prod(shape))).reshape(shape)
    M, here = Matrix(A, "csr"), lw.to(x.copy(), device)
    out = lw.zeros(shape, device=device)
    for _ in range(3):
        assert M.matvec(here, out=out) is out
        assert M.matvec(here, out=here) is here
        x = A @ x
        assert_same_bits(lw.to_numpy(out), x)
        assert_same_bits(lw.to_numpy(here), x)
    assert M.rmatvec(here, out=out) is out
    assert_same_bits(lw.to_numpy(out), A.T.tocsr() @ x)
    with pytest.raises(ValueError, match="but out is float32"):
        M.matvec(here, out=lw.zeros(shape, "float32", device=device))
    with pytest.raises(TypeError, match="out is for"):
        M.matvec(A, out=out)

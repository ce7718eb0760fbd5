"""`Matrix`: what it takes, and what it offers in any format."""

import numpy as np
import pytest
import scipy.sparse

import lanework as lw
from lanework.sparse import Matrix
from tests.sparse.support import (
    assert_multiplies_as_scipy,
    assert_same_bits,
    banded,
    line,
    noise,
    with_rows_of,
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
    M = Matrix(line(100))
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
    with pytest.raises(TypeError, match="unsupported operand"):
        np.ones(4) @ M

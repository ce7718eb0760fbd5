"""`Matrix`: SciPy's bits, from every source format and in every storage format."""

import numpy as np
import pytest
import scipy.sparse

import lanework as lw
from lanework.sparse import Matrix, gallery
from tests.sparse.support import assert_same_bits, line, noise, read, scattered

each_format = pytest.mark.parametrize("format", ["dia", "sell"])


def banded(rows, columns, offsets=(-3, 0, 2)):
    planes = noise((len(offsets), columns))
    return scipy.sparse.dia_array((planes, offsets), shape=(rows, columns)).tocsr()


def with_values(A, values):
    return scipy.sparse.csr_array((values, A.indices, A.indptr), shape=A.shape)


def assert_multiplies_as_scipy(A, format="auto", device=None, x=None):
    M = Matrix(A, format, device)
    x = noise(A.shape[1], seed=1) if x is None else x
    assert (M.shape, M.dtype) == (A.shape, A.dtype)
    assert format in ("auto", M.format)
    with lw.use(device or M.device):
        assert_same_bits(M @ x, scipy.sparse.csr_array(A) @ x)
    return M


@each_format
@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("source", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"])
def test_every_scipy_format(source, kind, format):
    A = getattr(scipy.sparse, f"{source}_{kind}")(banded(70, 70))
    assert assert_multiplies_as_scipy(A, format).nnz == A.tocsr().nnz


def test_dense_input(device):
    A, x = banded(70, 70), noise(70)
    for dense in (A.toarray(), A.toarray().tolist(), lw.to(A.toarray(), device)):
        assert_same_bits(Matrix(dense) @ x, A @ x)


@each_format
@pytest.mark.parametrize("shape", [(31, 31), (32, 32), (33, 33), (257, 257), (9, 600), (600, 9)])
def test_awkward_and_rectangular_shapes(shape, format):
    A = banded(*shape)
    assert_same_bits(assert_multiplies_as_scipy(A, format).diagonal(), A.diagonal())


@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (50, 1), (1000, 3000), (40_001, 500)])
def test_scattered_entries(shape):
    assert_multiplies_as_scipy(scattered(*shape), "sell")


@each_format
@pytest.mark.parametrize("shape", [(5, 7), (0, 0), (0, 4), (4, 0)])
def test_no_entries(shape, format):
    M = assert_multiplies_as_scipy(scipy.sparse.csr_array(shape), format)
    assert M.nnz == 0
    assert_same_bits(M.diagonal(), np.zeros(min(shape)))


def test_auto_chooses_diagonals_only_where_they_are_full():
    assert Matrix(line(100)).format == "dia"
    assert Matrix(scattered(1000, 1000)).format == "sell"
    assert Matrix(scattered(40, 40, per_row=1)).format == "sell"


def few_values(A, count):
    return with_values(A, np.resize(noise(count), A.nnz))


def nearly_symmetric():
    A = gallery.poisson(16, variable=True)
    A[4001, 4000] = np.nextafter(A[4001, 4000], 0)
    return A


def symmetric_with_few_values():
    A = gallery.poisson(16, variable=True)
    return with_values(A, np.round(A.data * 4) / 4)


def upper_entry_missing():
    A = gallery.poisson(16, variable=True)
    A[4000, 4001] = 0
    A.eliminate_zeros()
    return A


# With the bytes that a row's values take on a device with a small cache.
STENCILS = {
    "constant": (lambda: gallery.poisson(16), 0),
    "constant but for one plane": (lambda: gallery.poisson(16) + banded(4096, 4096, [0]), 8),
    "mirrored": (lambda: gallery.poisson(16, variable=True), 4 * 8),
    "stored": (nearly_symmetric, 7 * 8),
    "stored, with a hole": (upper_entry_missing, 7 * 8),
    "dictionary": (lambda: few_values(gallery.poisson(16), 200), 7),
    "mirrored dictionary": (symmetric_with_few_values, 4),
}


@pytest.mark.parametrize("name", STENCILS)
def test_each_kind_of_plane(name):
    make, row_bytes = STENCILS[name]
    A = make()
    assert_multiplies_as_scipy(A, "dia")
    assert_multiplies_as_scipy(A, "sell")
    compact = assert_multiplies_as_scipy(A, "dia", "opaque")
    assert compact.nbytes // 4096 == row_bytes + 1


@pytest.mark.parametrize("count", [9, 33])
def test_more_diagonals_than_a_mask_has_bits(count):
    assert_multiplies_as_scipy(banded(150, 150, np.arange(count) * 2 - count), "dia")


@pytest.mark.parametrize("count", [1, 255, 256, 257, 600])
def test_a_dictionary_is_used_only_while_the_values_fit(count):
    A = few_values(scattered(3000, 3000), count)
    M = assert_multiplies_as_scipy(A, "sell", "opaque")
    if count != 256:
        assert (M.nbytes < 12 * A.nnz) == (count < 256)


def test_a_dictionary_keeps_special_and_rare_values():
    A = few_values(scattered(3000, 3000), 3)
    A.data[-6:] = 0.0, -0.0, np.inf, 5e-324, -1e300, 0.125
    A.data[7000] = np.nan
    assert assert_multiplies_as_scipy(A, "sell", "opaque").nbytes < 12 * A.nnz


def with_rows_of(lengths, columns):
    rng = np.random.default_rng(0)
    indices = np.concatenate([np.sort(rng.choice(columns, n, replace=False)) for n in lengths])
    parts = noise(len(indices)), indices.astype(np.int32), np.cumsum([0, *lengths], dtype=np.int32)
    return scipy.sparse.csr_array(parts, shape=(len(lengths), columns))


def by_lanes(terms):
    """Each of 32 lanes adds every 32nd term, and then the lanes are added by halves."""
    lanes = np.pad(terms, (0, -len(terms) % 32)).reshape(-1, 32).cumsum(axis=0)[-1]
    for half in (16, 8, 4, 2, 1):
        lanes = lanes[:half] + lanes[half:]
    return lanes[0]


def product_with_long_rows(A, x):
    y = A @ x
    for row in np.flatnonzero(np.diff(A.indptr) > 128):
        entries = slice(*A.indptr[row : row + 2])
        terms = A.data[entries] * x[A.indices[entries]]
        y[row] = by_lanes([by_lanes(terms[k : k + 1024]) for k in range(0, len(terms), 1024)])
    return y


@pytest.mark.parametrize("few", [False, True])
def test_long_rows_are_added_in_a_fixed_order(few, device):
    A = with_rows_of([129, 0, 128, 1024, 3, 1025, 127, *[2] * 30, 40_000, *[130] * 40], 50_000)
    A, x = few_values(A, 50) if few else A, noise(50_000)
    for name in (device, "opaque"):
        with lw.use(name):
            M = Matrix(A)
            assert_same_bits(M @ x, product_with_long_rows(A, x))
    assert_same_bits(M.diagonal(), A.diagonal())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rows", [1, 33, 250])
def test_a_few_rows_of_many_entries(device, rows, dtype):
    A, x = scattered(rows, 400, per_row=150).astype(dtype), noise(400, dtype)
    products = []
    for name in ("cpu", device, "opaque"):
        with lw.use(name):
            products.append(Matrix(A, "sell") @ x)
        assert_same_bits(products[-1], products[0])
    short = np.diff(A.indptr) <= 128
    assert_same_bits(products[0][short], (A @ x)[short])


def test_one_row_of_a_million_entries_among_rows_of_three():
    size = 1_000_000
    A = scipy.sparse.vstack([line(size)[:500], scipy.sparse.csr_array(noise((1, size)))]).tocsr()
    A, x = scipy.sparse.vstack([A, line(size)[501:]]).tocsr(), noise(size, seed=1)
    M = Matrix(A)
    assert M.nbytes < 1.1 * (A.data.nbytes + A.indices.nbytes + A.indptr.nbytes)
    assert_same_bits(M @ x, product_with_long_rows(A, x))


@each_format
@pytest.mark.parametrize("place", [0, -1])
@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_infinity_reaches_only_the_rows_that_use_it(format, place, value):
    A, x = banded(70, 70), noise(70)
    x[place] = value
    y = Matrix(A, format) @ x
    assert np.count_nonzero(~np.isfinite(y)) == 2
    assert_same_bits(y, A @ x)


@each_format
def test_explicit_zeros_count_and_empty_rows_give_zero(format):
    A, x = banded(70, 70), noise(70)
    A.data[A.indptr[30] : A.indptr[66]] = 0
    A.eliminate_zeros()
    A.data[::3], x[0] = 0, np.inf
    assert assert_multiplies_as_scipy(A, format, x=x).nnz == A.nnz


@each_format
@pytest.mark.parametrize("source", ["csr", "csc", "coo"])
def test_duplicates_and_unsorted_columns_leave_the_source_untouched(source, format):
    values, indices, starts = np.arange(1.0, 8), [2, 0, 2, 1, 3, 3, 0], [0, 3, 4, 4, 7]
    kind = scipy.sparse.csc_array if source == "csc" else scipy.sparse.csr_array
    A, x = kind((values, indices, starts), shape=(4, 4)).asformat(source), np.arange(3.0, 7)
    parts = A.coords if source == "coo" else (A.indices, A.indptr)
    for part in (A.data, *parts):
        part.flags.writeable = False
    M = Matrix(A, format)
    assert (M.nnz, A.nnz) == (5, 7)
    assert_same_bits(A.data, np.arange(1.0, 8))
    assert_same_bits(M @ x, A @ x)


def test_an_unsorted_long_row():
    A, x = with_rows_of([3, 2000, 3], 3000), noise(3000)
    unsorted = A.copy()
    for part in (unsorted.data, unsorted.indices):
        part[[1026, 1027]] = part[[1027, 1026]]  # Across two segments.
    assert_same_bits(Matrix(unsorted) @ x, product_with_long_rows(A, x))


@each_format
def test_the_matrix_is_a_copy(format):
    A, x = banded(70, 70), noise(70)
    M, expected = Matrix(A, format), A @ x
    A.data[:], A.indices[:], A.indptr[:] = np.nan, 0, 0
    assert_same_bits(M @ x, expected)


@each_format
def test_int64_indices_strided_values_and_spare_room(format):
    A, x = banded(70, 70), noise(70)
    expected = A @ x
    A.indptr, A.indices = A.indptr.astype(np.int64), np.r_[A.indices, -5, 99].astype(np.int64)
    A.data = np.r_[A.data, np.nan, np.nan].repeat(2)[::2]
    assert_same_bits(Matrix(A, format) @ x, expected)


@each_format
@pytest.mark.parametrize("dtypes", ["ff", "fd", "ld", "bb", "??"])
def test_types_promote_as_in_scipy(dtypes, format):
    A, rng = banded(70, 70), np.random.default_rng(0)
    A = with_values(A, rng.uniform(-100, 100, A.nnz).astype(dtypes[0]))
    x = (rng.uniform(-100, 100, 70) * rng.integers(0, 2, 70)).astype(dtypes[1])
    assert_multiplies_as_scipy(A, format, x=x)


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


@each_format
def test_a_matrix_made_for_one_device_multiplies_on_another(format):
    A, x = symmetric_with_few_values(), noise(4096)
    assert_same_bits(Matrix(A, format, "opaque") @ x, A @ x)


def test_repr(device):
    M = Matrix(line(100))
    expected = f"<100 x 100 Matrix of float64 with 298 entries, as dia in {M.nbytes} bytes on "
    assert repr(M) == f"{expected}{device}>"


@pytest.mark.parametrize("name", ["bcsstk16.mtx.gz", "bips98_606.mtx.gz", "west0479.mtx"])
def test_real_matrices(data, name):
    assert_multiplies_as_scipy(read(data, name))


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
        ((line(3), "csr"), ValueError, "auto, dia, sell"),
        ((scattered(300, 300), "dia"), ValueError, "more than 128 diagonals"),
        ((line(3, complex),), TypeError, "complex128"),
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
    with pytest.raises(TypeError, match="complex128"):
        M @ np.ones(5, complex)
    with pytest.raises(TypeError, match="unsupported operand"):
        np.ones(4) @ M

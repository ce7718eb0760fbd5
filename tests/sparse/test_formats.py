"""The same bits from every format."""

import numpy as np
import pytest
import scipy.sparse

import lanework as lw
from lanework.sparse import Matrix
from tests.sparse.support import (
    assert_multiplies_as_scipy,
    assert_same_bits,
    banded,
    few_values,
    line,
    noise,
    read,
    scattered,
    with_rows_of,
    with_values,
)

each_format = pytest.mark.parametrize("format", ["dia", "sell"])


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
def test_the_matrix_is_a_copy(format):
    A, x = banded(70, 70), noise(70)
    M, expected = Matrix(A, format), A @ x
    A.data[:], A.indices[:], A.indptr[:] = np.nan, 0, 0
    assert_same_bits(M @ x, expected)


@each_format
@pytest.mark.parametrize("dtypes", ["ff", "fd", "ld", "bb", "??"])
def test_types_promote_as_in_scipy(dtypes, format):
    A, rng = banded(70, 70), np.random.default_rng(0)
    A = with_values(A, rng.uniform(-100, 100, A.nnz).astype(dtypes[0]))
    x = (rng.uniform(-100, 100, 70) * rng.integers(0, 2, 70)).astype(dtypes[1])
    assert_multiplies_as_scipy(A, format, x=x)


@pytest.mark.parametrize("name", ["bcsstk16.mtx.gz", "bips98_606.mtx.gz", "west0479.mtx"])
def test_real_matrices(data, name):
    assert_multiplies_as_scipy(read(data, name))

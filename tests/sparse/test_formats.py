"""The same bits from every format."""

import dataclasses

import numpy as np
import pytest
import scipy.sparse

import lanework as lw
from lanework.runtime import transfer
from lanework.runtime.operation import operation
from lanework.sparse import Matrix
from lanework.sparse.files import read_matrix
from lanework.sparse.formats import brcp, build_storage, popularity
from lanework.sparse.formats.lengths import GROUP
from lanework.sparse.products import multiply, multiply_then
from lanework.sparse.sources import compressed_rows
from tests.sparse.row_order import product
from tests.sparse.support import (
    assert_multiplies_as_scipy,
    assert_same_bits,
    banded,
    few_values,
    line,
    noise,
    scattered,
    with_rows_of,
    with_values,
)

GENERAL = ["csr", "coo", "ell", "hyb", "sell", "brcp"]

# These only compile other variants of kernels that the simulator meets anyway.
not_simulated = pytest.mark.large


def check(A, format, x=None):
    """Compare the product with the model of the order, and the stored entries with the source."""
    x = noise(A.shape[1], A.dtype, seed=1) if x is None else x
    M = Matrix(A, format)
    assert (M.format, M.shape, M.nnz) == (format, A.shape, A.nnz)
    found, expected = lw.to_numpy(M @ x), product(A, x)
    assert_same_bits(found.real, expected.real)
    assert_same_bits(found.imag, expected.imag)
    back = M.to_scipy()
    assert np.array_equal(back.indices, A.indices)
    assert back.data.tobytes() == A.data.tobytes()
    return M


def ragged(giant=2176):
    """Rows on each side of a piece and of a tile, among short and empty ones."""
    lengths = [129, 0, 128, 1024, 3, 1025, 127, *[2] * 30, giant, *[130] * 9, 256, 0, 7]
    return with_rows_of(lengths, 50_000)


def power_law(rows, columns, entries):
    rng = np.random.default_rng(0)
    places = [
        rng.permutation(n)[(rng.random(entries) ** 6 * n).astype(int)] for n in (rows, columns)
    ]
    return scipy.sparse.coo_array((noise(entries), places), shape=(rows, columns)).tocsr()


def test_the_model_of_the_order_is_scipy_on_short_rows_and_a_tree_on_long_ones():
    A, x = with_rows_of([128, 5, 0, 600], 700), noise(700, seed=1)
    p = [np.cumsum((A.data * x[A.indices])[k : k + 128])[-1] for k in range(133, 733, 128)]
    assert_same_bits(product(A, x), [*(A @ x)[:3], ((p[0] + p[1]) + (p[2] + p[3])) + p[4]])


@not_simulated
@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (50, 1), (33, 33), (257, 257), (600, 9)])
def test_awkward_and_rectangular_shapes(shape):
    for format in GENERAL:
        check(scattered(*shape), format)


@not_simulated
@pytest.mark.parametrize("shape", [(5, 7), (0, 0), (0, 4), (4, 0)])
def test_no_entries(shape):
    for format in GENERAL:
        assert_multiplies_as_scipy(scipy.sparse.csr_array(shape), format)


def test_long_rows_and_new_values():
    A, x = ragged(), noise(50_000, seed=1)
    for format in GENERAL:
        M = check(A, format, x)
        M.update(values := noise(A.nnz, seed=2))
        assert_same_bits(M @ x, product(with_values(A, values), x))


@lw.func
def _residual(row, total, b, r):
    r[row] = b[row] - total
    return (r[row] * b[row],)


@operation
def fused_residual(M, x: lw.Array, b: lw.Array):
    y, r = (lw.Buffer.empty(x.device, len(b), b.dtype) for _ in range(2))
    return r, transfer.read(multiply_then(M.storage(), x, y, _residual, b, r, sums=1).totals())


def test_fused_sums_have_the_same_bits_in_each_format():
    A = scipy.sparse.vstack([scattered(700, 50_000), ragged()]).tocsr()
    x, b = noise(50_000), noise(A.shape[0], seed=1)
    expected = b - product(A, x)
    for format in ("csr", "sell"):
        r, (total,) = fused_residual(Matrix(A, format), x, b)
        assert_same_bits(r, expected)
        assert total == lw.primitives.dot(expected, b, device="cpu")


def test_a_cpus_schedule_has_no_race():
    with lw.use("sim:cpu"):
        A, x = ragged(), noise(50_000)
        assert_same_bits(Matrix(A, "csr") @ x, product(A, x))


@pytest.mark.thorough
@pytest.mark.parametrize("format", GENERAL)
@pytest.mark.parametrize(("maker", "user"), [("cpu", "opaque"), ("opaque", "cpu")])
def test_a_storage_from_one_kind_of_device_works_on_the_other(maker, user, format):
    # The last page, which the padding points to, is shorter than a run.
    width = 2**17 + 1
    runs = banded(2000, width, [*range(width - 2002, width - 1999), *range(70_000, 70_003)])
    runs = scipy.sparse.vstack([runs, scipy.sparse.csr_array((1, width))]).tocsr()
    for A in (ragged(), runs):
        x = noise(A.shape[1])
        with lw.use(user):
            assert_same_bits(Matrix(A, format, maker) @ x, product(A, x))


@pytest.fixture
def small_cache(device, monkeypatch):
    """Let a small matrix count as large."""
    tuning = dataclasses.replace(lw.device(device).tuning, cache_bytes=1 << 14)
    monkeypatch.setattr(lw.device(device), "tuning", tuning)
    return tuning


def test_columns_take_16_bits_in_pages_but_for_scattered_windows(small_cache, monkeypatch):
    monkeypatch.setattr("lanework.sparse.formats.columns.MANY_CORES", 1)
    width = 300_000
    near = banded(8300, width, (*range(-3, 5), 70_000, 70_001, 250_000, 290_000))
    A = scipy.sparse.vstack([near[:600], scattered(100, width), near[600:]]).tocsr()
    assert check(A, "sell").nbytes < 11.5 * A.nnz
    assert Matrix(scattered(1000, width, 20), "sell")._storage.slices.columns.pages is None


@pytest.mark.sampled(1)
@pytest.mark.parametrize("unknowns", [2, 3])
def test_the_unknowns_of_a_node_share_one_column_index(unknowns, small_cache):
    A = scipy.sparse.kron(scattered(100, 90, 7), np.ones((unknowns, unknowns)), format="lil")
    A[-1], A[5] = np.eye(90 * unknowns)[-1], np.arange(90 * unknowns) % 30 == 0
    A, x = A.tocsr(), noise(90 * unknowns)
    x[1] = np.inf
    assert check(with_values(A, noise(A.nnz)), "sell", x)._storage.slices.run == unknowns


@pytest.mark.sampled(1)
@pytest.mark.parametrize("kind", [np.float64, np.complex128])
def test_tiles_sorted_by_column_whether_or_not_their_terms_fit_the_chip(kind, monkeypatch):
    monkeypatch.setattr(brcp, "sorts_by_columns", lambda *_: True)
    A = ragged()
    tiles = check(A, "brcp", noise(50_000, kind))._storage.tiles
    first, second = lw.to_numpy(tiles.tiles)[:2, 1]
    assert (np.diff(lw.to_numpy(tiles.columns)[first:second]) >= 0).all()


@pytest.mark.large
@pytest.mark.thorough
@pytest.mark.parametrize("format", ["csr", "coo", "brcp"])
@pytest.mark.parametrize("seed", range(3))
def test_tiles_end_anywhere_in_long_rows_and_giants(format, seed, monkeypatch):
    monkeypatch.setattr(brcp, "sorts_by_columns", lambda *_: True)
    rng = np.random.default_rng(seed)
    lengths = rng.choice([0, 1, 127, 128, 129, 191, 192, 193, 256, 257, 2048, 5000], 200)
    giants = [GROUP, GROUP + 1, 0, 2 * GROUP + 128]
    check(with_rows_of([*lengths, *giants, *[0] * 5000, 1], 3 * GROUP), format)


def test_popular_columns_are_renumbered(small_cache, monkeypatch):
    monkeypatch.setattr(popularity, "HOT_COLUMNS", 200)
    A = power_law(1500, 3000, 20_000)
    assert check(A, "brcp")._storage.popularity.used == len(np.unique(A.indices))


@pytest.mark.parametrize(("count", "size"), [(1, 0), (255, 1), (257, 8), (600, 8)])
def test_few_distinct_values_take_a_byte_and_one_takes_none(small_cache, count, size):
    A = few_values(scattered(500, 500, 20), count)
    assert check(A, "csr").nbytes // A.nnz == 4 + size


def test_a_dictionary_keeps_special_and_rare_values(small_cache):
    A = few_values(scattered(3000, 3000), 3)
    A.data[-6:] = 0.0, -0.0, np.inf, 5e-324, -1e300, 0.125
    A.data[7000] = np.nan
    assert check(A, "csr").nbytes < 6 * A.nnz


@operation
def pattern_product(A, format, x: lw.Array):
    rows, y = compressed_rows(A), lw.Buffer.empty(x.device, A.shape[0], x.dtype)
    multiply(build_storage(rows._replace(values=rows.values[:1].broadcast((A.nnz,))), format), x, y)
    return y


@not_simulated
def test_one_value_for_all_entries_adds_nothing_for_the_padding():
    A, x = scattered(300, 300), noise(300)
    expected = with_values(A, np.full(A.nnz, A.data[0])) @ x
    assert_same_bits(pattern_product(A, "sell", x), expected)


@not_simulated
@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_infinity_reaches_only_the_rows_that_use_it(value):
    A, x = scattered(70, 70), noise(70)
    A.data[::3], x[0] = 0, value
    for format in GENERAL:
        y = lw.to_numpy(assert_multiplies_as_scipy(A, format, x=x) @ x)
        assert np.count_nonzero(~np.isfinite(y)) == np.count_nonzero(A.indices == 0) > 0


@not_simulated
def test_the_matrix_is_a_copy():
    for format in GENERAL:
        A, x = scattered(70, 70), noise(70)
        M, expected = Matrix(A, format), A @ x
        A.data[:], A.indices[:], A.indptr[:] = np.nan, 0, 0
        assert_same_bits(M @ x, expected)


@not_simulated
def test_hyb_pads_to_what_a_third_of_the_rows_have():
    A = with_rows_of([4] * 600 + [6] * 400 + [50] * 24, 100)
    assert len(check(A, "hyb")._storage.tails.tiles.columns) == 24 * (50 - 6)


def test_ell_refuses_to_explode():
    A = with_rows_of([6000, *[1] * 2999], 6000)
    with pytest.raises(ValueError, match=r"6,000 entries of the longest .* 2,005\.6 times"):
        Matrix(A, "ell")


def typed(A, dtypes):
    rng = np.random.default_rng(0)

    def draw(size, dtype):
        real = rng.uniform(-100, 100, size) * rng.integers(0, 5, size)
        if np.dtype(dtype).kind == "c":
            return (real + 1j * noise(size)).astype(dtype)
        return (real.astype(int) if np.dtype(dtype).kind == "i" else real).astype(dtype)

    return with_values(A, draw(A.nnz, dtypes[0])), draw(A.shape[1], dtypes[1])


@not_simulated
@pytest.mark.parametrize(("format", "dtypes"), [("sell", "ff"), ("csr", "DD"), ("csr", "?d")])
def test_other_types(format, dtypes):
    A, x = typed(scattered(300, 200, 14), dtypes)
    check(A, format, x)


@pytest.mark.thorough
@pytest.mark.parametrize("format", GENERAL)
@pytest.mark.parametrize("dtypes", ["ff", "fd", "df", "FF", "DD", "dD", "Ff", "ld", "bb", "??"])
def test_every_type_in_every_format(device, format, dtypes):
    for pattern in (scattered(300, 200, 14), ragged(40_000)):
        A, x = typed(pattern, dtypes)
        check(A, format, x)
        with lw.use("opaque"):
            check(A, format, x)


@pytest.mark.large
def test_one_row_of_a_million_entries_among_rows_of_three():
    size = 1_000_000
    hub = scipy.sparse.csr_array(noise((1, size)))
    A = scipy.sparse.vstack([line(size)[:900_000], hub, line(size)[900_001:]]).tocsr()
    x = noise(size, seed=1)
    expected = A @ x
    expected[900_000] = product(hub, x)[0]
    for format in ("csr", "sell"):
        M = Matrix(A, format)
        assert M.nbytes < 1.2 * (A.data.nbytes + A.indices.nbytes + A.indptr.nbytes)
        assert_same_bits(M @ x, expected)


@pytest.mark.thorough
@pytest.mark.large
@pytest.mark.parametrize("format", ["csr", "coo", "hyb", "sell", "brcp"])
def test_a_graph_past_the_cache(format):
    hub = scipy.sparse.csr_array(noise((1, 1_000_000)))
    check(hub, format)
    A = power_law(300_000, 400_000, 6_000_000)
    check(A, format)
    check(with_values(A, np.ones(A.nnz)), format)


@pytest.mark.large
def test_every_real_matrix(data):
    paths = sorted((data / "sparse").glob("*.mtx*"))
    assert paths
    for path in paths:
        A = scipy.sparse.csr_array(read_matrix(path))
        A = with_values(A, A.data.real.astype(float))
        for format in GENERAL:
            check(A, format)

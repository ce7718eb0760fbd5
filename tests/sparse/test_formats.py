"""The same bits from every format."""

import numpy as np
import pytest
import scipy.sparse

import lanework as lw
from lanework.runtime import transfer
from lanework.runtime.operation import operation
from lanework.sparse import Matrix
from lanework.sparse.products import multiply_then
from tests.sparse.row_order import product
from tests.sparse.support import (
    assert_multiplies_as_scipy,
    assert_same_bits,
    noise,
    scattered,
    with_rows_of,
    with_values,
)

GENERAL = ["csr", "coo", "ell", "hyb", "sell", "brcp"]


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
    """Rows on each side of a piece and of a group, among short and empty ones."""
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


@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (50, 1), (33, 33), (257, 257), (600, 9)])
def test_awkward_and_rectangular_shapes(shape):
    for format in GENERAL:
        check(scattered(*shape), format)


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
    for format in ("csr", "sell", "brcp"):
        r, (total,) = fused_residual(Matrix(A, format), x, b)
        assert_same_bits(r, expected)
        assert total == lw.primitives.dot(expected, b, device="cpu")


def test_a_storage_from_one_kind_of_device_works_on_the_other():
    A, x = ragged(), noise(50_000)
    M = Matrix(A, "sell", "cpu")
    assert_same_bits(Matrix(M, device="sim:cpu").to_scipy().data, A.data)
    with lw.use("opaque"):
        assert_same_bits(M @ x, product(A, x))

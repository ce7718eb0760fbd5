"""Matrices, vectors and comparisons for the tests of sums, products and solvers."""

import numpy as np
import scipy.io
import scipy.linalg
import scipy.sparse

import lanework as lw
from lanework.sparse import Matrix

SIZE = 7**3
"""The rows of the fixtures `A` and `b`."""


def assert_same_bits(actual, expected):
    """Only a NaN's sign and payload may differ."""
    actual, expected = lw.to_numpy(actual), np.asarray(expected)
    np.testing.assert_array_equal(actual, expected, strict=True)
    parts = (np.stack([array.real, array.imag]) for array in (actual, expected))
    signs = (np.signbit(array) & ~np.isnan(array) for array in parts)
    np.testing.assert_array_equal(*signs, err_msg="a zero has the wrong sign")


def noise(shape, dtype=np.float64, seed=0):
    """Numbers of many sizes, so that another order of addition gives other bits."""
    rng = np.random.default_rng(seed)
    return (rng.standard_normal(shape) * np.exp2(rng.integers(-8, 8, shape))).astype(dtype)


def line(size, dtype=np.float64):
    """The 1-D Poisson matrix."""
    stencil = np.array([-1, 2, -1], dtype)[:, None].repeat(size, axis=1)
    return scipy.sparse.dia_array((stencil, [-1, 0, 1]), shape=(size, size)).tocsr()


def floating_line(size):
    """The 1-D Poisson matrix with free ends. Its null space is the constants."""
    A = line(size)
    A[0, 0] = A[-1, -1] = 1
    return A


def diagonal(values):
    return scipy.sparse.diags_array(np.asarray(values, np.float64), format="csr")


def scattered(rows, columns, per_row=5, seed=0):
    """A matrix with rows of uneven length, on no few diagonals."""
    rng = np.random.default_rng(seed)
    places = tuple(rng.integers(0, size, rows * per_row) for size in (rows, columns))
    values = noise(rows * per_row, seed=seed)
    return scipy.sparse.coo_array((values, places), shape=(rows, columns)).tocsr()


def network(size, hub=False):
    """A positive definite matrix on a random graph. A hub is joined to every node."""
    edges = abs(scattered(size, size))
    if hub:
        edges = scipy.sparse.vstack([abs(noise((1, size))), edges[1:]])
    edges = edges + edges.T
    return (diagonal(1.01 * edges.sum(axis=1) + 0.01) - edges).tocsr()


def read(data, name):
    return scipy.sparse.csr_array(scipy.io.mmread(data / "sparse" / name, spmatrix=False))


def residual(A, x, b):
    """The true relative residual in float64, by a norm that neither overflows nor underflows."""
    x = lw.to_numpy(x)
    wide = np.result_type(A.dtype, x, np.asarray(b), np.float64)
    b, product = np.asarray(b, wide), A.astype(wide) @ x.astype(wide)
    return scipy.linalg.norm(b - product) / scipy.linalg.norm(b)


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


def few_values(A, count):
    return with_values(A, np.resize(noise(count), A.nnz))


def with_rows_of(lengths, columns):
    rng = np.random.default_rng(0)
    indices = np.concatenate([np.sort(rng.choice(columns, n, replace=False)) for n in lengths])
    parts = noise(len(indices)), indices.astype(np.int32), np.cumsum([0, *lengths], dtype=np.int32)
    return scipy.sparse.csr_array(parts, shape=(len(lengths), columns))

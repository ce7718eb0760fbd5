"""The formats ``bdia`` and ``brcv``, and every format's product with a dense matrix."""

import numpy as np
import pytest
import scipy.sparse

import lanework as lw
from lanework.sparse import Matrix
from lanework.sparse.formats import FORMATS
from tests.sparse.row_order import product
from tests.sparse.support import (
    assert_same_bits,
    banded,
    line,
    noise,
    read,
    scattered,
    with_rows_of,
    with_values,
)

each_layout = pytest.mark.parametrize("format", ["bdia", "brcv"])


def band(rows, width, columns=None):
    return banded(rows, columns or rows, np.arange(width) - width // 2)


def drifting(rows, width):
    columns = (np.arange(rows) + np.arange(rows) // 3)[:, None] + np.arange(width)
    parts = noise(columns.size), columns.ravel(), np.arange(rows + 1) * width
    return scipy.sparse.csr_array(parts)


def with_holes(A):
    A = with_values(A, A.data * (np.random.default_rng(0).random(A.nnz) < 0.8)).copy()
    A.eliminate_zeros()
    return A


def elements(nodes, unknowns, fixed=()):
    """A matrix of dense blocks, without the `fixed` unknowns."""
    A = scipy.sparse.kron(scattered(nodes, nodes, 7), np.ones((unknowns, unknowns)), format="csr")
    free = np.setdiff1d(np.arange(A.shape[0]), fixed)
    A = A[free][:, free].sorted_indices()
    return with_values(A, noise(A.nnz))


def with_a_full_row(A):
    return scipy.sparse.vstack([A[:37], noise((1, A.shape[1])), A[37:]], format="csr")


PATTERNS = {
    "band": lambda: band(101, 33),
    "band with holes": lambda: with_holes(band(90, 41, 70)),
    "drifting band": lambda: drifting(75, 31),
    "band of two pieces": lambda: with_holes(band(300, 201)),
    "band of up to five pieces": lambda: band(640, 601)[200:281],
    "band with a full row": lambda: with_a_full_row(band(70, 41, 5000)),
    "rows at the edges of pieces": lambda: with_rows_of(
        [0, 128, 129, 1, 256, 257, 384, 385, 512, 513, 0, 1024, 1025, 4609, 3], 5000
    ),
    "scattered": lambda: scattered(130, 900),
    "one entry": lambda: line(1),
    "no entries": lambda: scipy.sparse.csr_array((5, 7)),
    "no rows": lambda: scipy.sparse.csr_array((0, 7)),
    "no columns": lambda: scipy.sparse.csr_array((5, 0)),
}


# These few need only two heights of bands, and so few kernels.
QUICK = ("band with holes", "band of two pieces", "drifting band", "no entries", "no rows")
each_pattern = pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.thorough] * (n not in QUICK)) for n in PATTERNS]
)


def assert_multiplies(M, A, X):
    found, expected = M @ X, product(A, X)
    assert_same_bits(found.real, expected.real)
    assert_same_bits(found.imag, expected.imag)


def with_specials(X):
    rng = np.random.default_rng(2)
    for special in (np.inf, -np.inf, np.nan, -0.0) if X.size else ():
        X.flat[rng.integers(0, X.size, 2)] = special
    return X


@each_layout
@pytest.mark.large
@each_pattern
def test_a_vector_with_infinities_touches_only_the_rows_that_use_them(name, format):
    A = PATTERNS[name]()
    M = Matrix(A, format)
    assert_multiplies(M, A, noise(A.shape[1]))
    assert_multiplies(M, A, with_specials(noise(A.shape[1])))


@each_layout
@pytest.mark.large
@each_pattern
def test_entries_come_back_and_can_be_replaced(name, format):
    A = PATTERNS[name]()
    M, B = Matrix(A, format), with_values(A, noise(A.nnz, seed=5))
    M.update(B.data)
    found = M.to_scipy()
    np.testing.assert_array_equal(found.indices, B.indices)
    assert_same_bits(found.data, B.data)


@pytest.mark.large
@each_pattern
def test_each_column_of_a_dense_product_has_the_bits_of_a_vector_product(name):
    A = PATTERNS[name]()
    assert_multiplies(Matrix(A, "brcv"), A, with_specials(noise((A.shape[1], 38))))


def test_rows_too_long_for_one_task():
    A, X = band(640, 601)[250:262], with_specials(noise((640, 34)))
    for format in ("bdia", "brcv"):
        M = Matrix(A, format)
        assert_multiplies(M, A, X[:, 0].copy())
    assert_multiplies(M, A, X)


@pytest.mark.parametrize("fixed", [pytest.param((), marks=pytest.mark.thorough), (0, 31, 32, 77)])
def test_the_unknowns_of_a_node_share_their_columns(fixed):
    A = elements(70, 3, fixed)
    M = Matrix(A, "brcv")
    assert M.nbytes < 12.3 * A.nnz
    assert_same_bits(M.to_scipy().toarray(), A.toarray())


@pytest.mark.large
@pytest.mark.parametrize(
    "format", [pytest.param(f, marks=[pytest.mark.thorough] * (f != "csr")) for f in FORMATS]
)
def test_every_format_multiplies_a_dense_matrix(format):
    A, X = band(101, 33), noise((101, 32))
    M = Matrix(A, format)
    assert_same_bits(M @ X, A @ X)
    M.update(2 * A.data)
    assert_same_bits(M @ X, 2 * A @ X)


LAYOUTS = {
    "no columns": lambda X: X[:, :0],
    "one column": lambda X: X[:, 3:4],
    "three columns": lambda X: X[:, :3],
    "odd": lambda X: X[:, :67].copy(),
    "fortran": lambda X: np.asfortranarray(X),
    "strided": lambda X: X[::-1, ::2],
    "broadcast": lambda X: np.broadcast_to(X[0], X.shape),
    "integers": lambda X: X.astype(np.int16),
}
SLOW_LAYOUTS = ("three columns", "integers", "broadcast")


@pytest.mark.large
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.thorough] * (n in SLOW_LAYOUTS)) for n in LAYOUTS]
)
def test_any_layout_of_the_dense_matrix(name):
    A, X = band(101, 33), LAYOUTS[name](noise((101, 72)))
    assert_same_bits(Matrix(A, "brcv") @ X, A @ X)


def of_type(shape, code, seed):
    if code in "FD":
        return (noise(shape, seed=seed) + 1j * noise(shape, seed=seed + 1)).astype(code)
    return noise(shape, seed=seed).astype(code)


@pytest.mark.large
@pytest.mark.parametrize(
    "types",
    [
        "DD",
        *(
            pytest.param(t, marks=pytest.mark.thorough)
            for t in ("ff", "FF", "fd", "dF", "Ff", "ll", "??", "bb")
        ),
    ],
)
def test_types(types):
    A = band(300, 201)[100:150]
    A, X = with_values(A, of_type(A.nnz, types[0], 0)), of_type((300, 20), types[1], 2)
    assert_multiplies(Matrix(A, "brcv"), A, with_specials(X) if X.dtype.kind in "fc" else X)
    assert_multiplies(Matrix(A, "bdia"), A, X[:, 0])


@pytest.mark.large
def test_a_first_dense_product_can_be_recorded(device):
    A, X = band(101, 33), noise((101, 3))
    M, there = Matrix(A, "bdia"), lw.to(X, device)
    with lw.record(device) as step:
        Y = M @ there
    step.run(1)
    assert_same_bits(Y, A @ X)


@pytest.mark.large
def test_a_gpus_tiles_give_the_same_bits():
    uneven = with_rows_of([70, 3, 600, 0, 65, 300], 900)
    A = scipy.sparse.vstack([scattered(520, 900), uneven], format="csr")
    X = with_specials(noise((900, 38)))
    with lw.use("opaque"):
        assert_multiplies(Matrix(A, "brcv"), A, X)


@pytest.mark.large
def test_blocks_of_scattered_entries_are_refused():
    with pytest.raises(ValueError, match=r"bdia.* 3\d\.\d times as many"):
        Matrix(scattered(60_000, 60_000), "bdia")


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["bcsstk16.mtx.gz", "bips98_606.mtx.gz"])
def test_real_matrices(data, name):
    A = read(data, name)
    X = noise((A.shape[1], 32))
    for format in ("dia", "bdia", "brcv"):
        assert_multiplies(Matrix(A, format), A, X[:, 0])
    assert_multiplies(Matrix(A), A, X)


@pytest.mark.thorough
@pytest.mark.parametrize("unknowns", [1, 2, 3, 4, 6, 8])
def test_every_height_and_many_widths(unknowns):
    A = elements(60, unknowns)
    M = Matrix(A, "brcv")
    for columns in (1, 2, 3, 4, 7, 8, 12, 17, 32, 33, 100, 256):
        assert_multiplies(M, A, with_specials(noise((A.shape[1], columns))))

"""CuPy's sparse matrices, arrays and operators."""

import numpy as np
import pytest

from lanework.sparse import Matrix, cg, gallery, solve
from tests.sparse.support import assert_same_bits, line, network, noise, scattered

pytestmark = pytest.mark.follows_data


@pytest.fixture(autouse=True)
def cupy(device):
    if not device.startswith("cuda"):
        pytest.skip("needs --device cuda")
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Device(int(device.partition(":")[2])):
        yield cupy


@pytest.fixture
def sparse(cupy):
    return pytest.importorskip("cupyx.scipy.sparse")


@pytest.mark.parametrize("source", ["csr", "csc", "coo"])
def test_a_matrix_stays_on_its_gpu(cupy, sparse, device, source):
    A, x = scattered(300, 200), noise(200)
    M = Matrix(getattr(sparse, f"{source}_matrix")(A.asformat(source)))
    y = M @ cupy.asarray(x)
    assert (M.device.name, type(y)) == (device, cupy.ndarray)
    assert_same_bits(y, A @ x)


def test_a_matrix_of_diagonals(cupy, sparse, device):
    A, x = line(100).todia(), noise(100)
    M = Matrix(sparse.dia_matrix((cupy.asarray(A.data), cupy.asarray(A.offsets)), shape=A.shape))
    assert M.device.name == device
    assert_same_bits(M @ x, A.tocsr() @ x)


def test_duplicates_and_unsorted_columns_leave_the_source_untouched(cupy, sparse):
    parts = np.arange(1.0, 6), np.array([2, 0, 2, 1, 0], "i"), np.array([0, 3, 3, 5], "i")
    A = sparse.csr_matrix(tuple(map(cupy.asarray, parts)), shape=(3, 3))
    assert_same_bits(Matrix(A) @ np.array([1.0, 10, 100]), np.array([402.0, 0, 45]))
    for part, before in zip((A.data, A.indices, A.indptr), parts, strict=True):
        assert_same_bits(part, before)


def test_a_column_out_of_range(sparse):
    A = sparse.csr_matrix(line(10))
    A.indices[-1] = 10
    with pytest.raises(ValueError, match="row 9 has the column index 10"):
        Matrix(A)


def test_solve_gives_the_bits_of_the_cpu(cupy, sparse):
    A, b = network(1500, hub=True), noise(1500)
    x = solve(sparse.csr_matrix(A), cupy.asarray(b)).x
    assert type(x) is cupy.ndarray
    assert_same_bits(x, solve(A, b, device="cpu").x)


def test_cg_with_an_operator_gives_the_bits_of_the_cpu(cupy, sparse):
    linalg = pytest.importorskip("cupyx.scipy.sparse.linalg")
    A, b = gallery.poisson(7, variable=True), noise(7**3)
    halve = linalg.LinearOperator(A.shape, lambda r: cupy.multiply(r, 0.5), dtype=np.float64)
    x, info = cg(sparse.csr_matrix(A), cupy.asarray(b), M=halve)
    assert (type(x), info) == (cupy.ndarray, 0)
    assert_same_bits(x, cg(A, b, device="cpu")[0])

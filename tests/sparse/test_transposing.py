import numpy as np
import pytest
import scipy.sparse

from lanework.runtime import transfer
from lanework.runtime.operation import operation
from lanework.sparse import transposing
from lanework.sparse.compressed import to_scipy, transposed, transposition
from lanework.sparse.sources import compressed_rows


@operation
def transposes(A, device=None):
    rows = compressed_rows(A)
    turned, order = transposition(rows)
    pattern = transposed(rows._replace(values=rows.values[:1].broadcast(rows.values.shape)))
    assert pattern.values.strides == (0,) or rows.entries <= 1
    return *map(to_scipy, (turned, transposed(rows), pattern)), transfer.read(order)


@pytest.mark.parametrize(
    ("shape", "density"),
    [((30, 20), 0.5), ((90, 3), 0.1), ((1, 1), 1), ((5, 4), 0)],
    ids=["several parts", "empty rows", "one entry", "no entry"],
)
def test_transposes_are_scipys(device, monkeypatch, shape, density):
    monkeypatch.setattr(transposing, "_LEAST_PART", 1)
    A = scipy.sparse.random_array(shape, density=density, format="csr", rng=0)
    expected = A.T.tocsr()
    for each in (device, "sim:cpu") if device == "sim" else (device,):
        *results, order = transposes(A, each)
        for result in results:
            np.testing.assert_array_equal(result.indptr, expected.indptr)
            np.testing.assert_array_equal(result.indices, expected.indices)
        for values in (results[0].data, results[1].data, A.data[order]):
            np.testing.assert_array_equal(values, expected.data)
        assert (results[2].data == A.data[:1]).all()

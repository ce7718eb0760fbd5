"""A matrix of more than 2^31 entries."""

import numpy as np
import pytest
import scipy.sparse

import lanework as lw
from lanework.sparse import Matrix
from lanework.sparse.formats import FORMATS

ROWS, EACH = 2**25 + 8, 64


@pytest.mark.thorough
@pytest.mark.large
def test_the_last_entries_are_reached_in_every_format(device):
    if min(lw.device(name).limits.memory for name in (device, "cpu")) < 100 * 2**30:
        pytest.skip("needs 100 GiB on the host and on the device")
    A = scipy.sparse.csr_array((ROWS, ROWS + EACH), dtype=np.float32)
    rows = np.arange(ROWS, dtype=np.int32)
    A.indptr = np.arange(ROWS + 1, dtype=np.int64) * EACH
    A.indices = (rows[:, None] + np.arange(EACH, dtype=np.int32)).ravel()
    A.data = (rows % 1009).astype(np.float32).repeat(EACH)
    x = np.resize(np.float32([1, 2]), ROWS + EACH)
    expected = (rows % 1009 * (3 * EACH // 2)).astype(np.float32)
    source = Matrix(A, "csr")
    del A
    for format in FORMATS:
        assert np.array_equal(Matrix(source, format) @ x, expected), format

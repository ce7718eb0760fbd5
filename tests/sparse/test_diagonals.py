"""The format ``dia``."""

import numpy as np
import pytest
import scipy.sparse

from lanework.sparse import Matrix, gallery
from tests.sparse.row_order import product
from tests.sparse.support import (
    assert_multiplies_as_scipy,
    assert_same_bits,
    banded,
    few_values,
    noise,
    with_values,
)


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


@pytest.mark.large
@pytest.mark.parametrize("name", STENCILS)
def test_each_kind_of_plane(name):
    make, row_bytes = STENCILS[name]
    A = make()
    assert_multiplies_as_scipy(A, "dia")
    compact = assert_multiplies_as_scipy(A, "dia", "opaque")
    assert compact.nbytes // 4096 == row_bytes + 1
    for found in (compact.to_scipy(), Matrix(A, "dia").to_scipy()):
        np.testing.assert_array_equal(found.indices, A.indices)
        assert_same_bits(found.data, A.data)


def test_mirrored_planes_on_either_kind_of_schedule(device):
    A, x = gallery.poisson(11, variable=True), noise(11**3)
    M = Matrix(A, "dia")
    assert_same_bits(M @ x, A @ x)
    assert_same_bits(M.to_scipy().data, A.data)
    if device == "sim":
        assert Matrix(A, "dia", "sim:cpu").nbytes == M.nbytes < 5 * x.nbytes


def test_padding_that_would_explode_is_refused():
    rows = np.arange(4000)
    A = scipy.sparse.csr_array((np.ones(4000), (10 * rows, 9 * rows)), shape=(40_000, 40_000))
    with pytest.raises(ValueError, match=r"dia: it has 4,000 diagonals.* 160,000,000"):
        Matrix(A, "dia")


@pytest.mark.large
@pytest.mark.parametrize("count", [9, pytest.param(33, marks=pytest.mark.thorough), 70])
def test_more_diagonals_than_a_mask_has_bits(count):
    assert_multiplies_as_scipy(banded(150, 150, np.arange(count) * 2 - count), "dia")


@pytest.mark.large
def test_a_matrix_made_for_one_device_multiplies_on_another():
    A, x = symmetric_with_few_values(), noise(4096)
    assert_same_bits(Matrix(A, "dia", "opaque") @ x, A @ x)


@pytest.mark.large
def test_an_update_may_end_a_constant_diagonal_or_the_symmetry():
    A, x = gallery.poisson(16), noise(4096)
    M = Matrix(A, "dia")
    for B in (gallery.poisson(16, variable=True), nearly_symmetric()):
        M.update(B.data)
        assert_same_bits(M @ x, B @ x)


@pytest.mark.large
@pytest.mark.parametrize("dtype", [np.complex128, pytest.param("F", marks=pytest.mark.thorough)])
def test_complex_diagonals_are_constant_only_if_both_parts_are(dtype):
    rows, x = 4096, noise(4096).astype(dtype)
    varying = 2 + 1j * noise(rows - 1)
    A = scipy.sparse.diags_array([varying, 3 - 1j, varying], offsets=[-1, 0, 1], shape=(rows, rows))
    A = A.tocsr().astype(dtype)
    M = Matrix(A, "dia")
    assert M.nbytes <= rows * (2 * A.dtype.itemsize + 1)
    np.testing.assert_array_equal(M @ x, product(A, x), strict=True)
    np.testing.assert_array_equal(M.to_scipy().data, A.data, strict=True)

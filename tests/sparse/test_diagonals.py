"""The formats that store diagonals."""

import numpy as np
import pytest

from lanework.sparse import Matrix, gallery
from tests.sparse.support import (
    assert_multiplies_as_scipy,
    assert_same_bits,
    banded,
    few_values,
    line,
    noise,
    scattered,
    with_values,
)

each_format = pytest.mark.parametrize("format", ["dia", "sell"])


def test_auto_chooses_diagonals_only_where_they_are_full():
    assert Matrix(line(100)).format == "dia"
    assert Matrix(scattered(1000, 1000)).format == "sell"
    assert Matrix(scattered(40, 40, per_row=1)).format == "sell"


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


@each_format
def test_a_matrix_made_for_one_device_multiplies_on_another(format):
    A, x = symmetric_with_few_values(), noise(4096)
    assert_same_bits(Matrix(A, format, "opaque") @ x, A @ x)

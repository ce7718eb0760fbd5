import doctest
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from scipy.sparse.linalg import LaplacianNd

from lanework.sparse import gallery
from lanework.sparse.gallery import poisson


@pytest.mark.parametrize("size", [2, 3, 6])
def test_seven_points_is_scipys_laplacian(size):
    laplacian = LaplacianNd((size,) * 3, boundary_conditions="dirichlet")
    np.testing.assert_array_equal(poisson(size).toarray(), -laplacian.toarray())


@pytest.mark.parametrize("size", [1, 2, 3, 6])
def test_twenty_seven_points_is_a_kronecker_product(size):
    band = np.eye(size) + np.eye(size, k=1) + np.eye(size, k=-1)
    expected = 27 * np.eye(size**3) - np.kron(band, np.kron(band, band))
    np.testing.assert_array_equal(poisson(size, points=27).toarray(), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("variable", [False, True])
@pytest.mark.parametrize("points", [7, 27])
@pytest.mark.parametrize("size", [1, 2, 5])
def test_is_canonical_symmetric_and_positive_definite(size, points, variable, dtype):
    A = poisson(size, points=points, variable=variable, dtype=dtype)
    assert isinstance(A, scipy.sparse.csr_array)
    assert (A.dtype, A.indices.dtype, A.indptr.dtype) == (dtype, np.int32, np.int32)
    assert scipy.sparse.csr_array((A.data, A.indices, A.indptr)).has_canonical_format
    dense = A.toarray()
    assert np.count_nonzero(dense) == A.nnz
    np.testing.assert_array_equal(dense, dense.T)
    assert np.linalg.eigvalsh(dense).min() > 0


@pytest.mark.parametrize("points", [7, 27])
def test_each_edge_has_its_own_weight(points):
    A = poisson(5, points=points, variable=True)
    weights = -scipy.sparse.triu(A, k=1).data
    assert np.unique(weights).size == weights.size
    assert 0.5 <= weights.min() < weights.max() < 1.5
    interior_sums = A.sum(axis=1).reshape(5, 5, 5)[1:-1, 1:-1, 1:-1]
    np.testing.assert_allclose(interior_sums, 0, atol=1e-13)


def test_the_seed_decides_the_weights():
    first, again, other = (poisson(3, variable=True, seed=seed).data for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).all()


def test_temporaries_are_small():
    tracemalloc.start()
    try:
        A = poisson(48, points=27, variable=True)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.15 * (A.data.nbytes + A.indices.nbytes + A.indptr.nbytes)


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"size": 0}, ValueError, "at least 1"),
        ({"size": 2.5}, TypeError, "integer"),
        ({"size": 3, "points": 9}, ValueError, "7 or 27"),
        ({"size": 3, "dtype": int}, TypeError, "floating-point"),
    ],
)
def test_bad_arguments(arguments, error, cause):
    with pytest.raises(error, match=cause):
        poisson(**arguments)


def test_examples_run():
    assert doctest.testmod(gallery).failed == 0


def test_jumping_coefficients_are_poissons_without_contrast():
    assert (gallery.jumping_poisson(5, contrast=1) != poisson(5)).nnz == 0
    A = gallery.jumping_poisson(6, pieces=2).toarray()
    np.testing.assert_array_equal(A, A.T)
    assert np.linalg.eigvalsh(A)[0] > 0
    # Two materials meet between x = 2 and 3, and conduct in series.
    assert -A[2, 3] == pytest.approx(2 / (1 / -A[1, 2] + 1 / -A[3, 4]))


def test_convection_is_exact_for_a_linear_field():
    assert (gallery.convection_diffusion(4, peclet=0) != poisson(4)).nnz == 0
    A, heights = gallery.convection_diffusion(5, peclet=12), np.indices((5, 5, 5))[0]
    np.testing.assert_allclose((A @ heights.ravel()).reshape(5, 5, 5)[1:-1, 1:-1, 1:-1], 1)


def test_elasticity_stores_the_energy_of_a_uniform_strain():
    A, points = gallery.elasticity((4, 2, 3), poisson_ratio=0.25)
    assert abs(A - A.T).max() == 0
    assert np.linalg.eigvalsh(A.toarray())[0] > 0
    volume, lame, shear = 4 * 1 * 2, 0.4, 0.4
    for direction, modulus in ((0, shear), (1, shear), (2, lame + 2 * shear)):
        moved = np.outer(points[:, 2], np.eye(3)[direction]).ravel()
        assert moved @ A @ moved == pytest.approx(modulus * volume)


def test_a_rotation_strains_only_the_clamped_layer_of_any_material():
    A, points = gallery.elasticity((4, 3, 3), contrast=100, pieces=2)
    forces = A @ np.cross([1, 2, 3], points).ravel()
    assert abs(forces[27:]).max() < 1e-12 * abs(forces[:27]).max()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: gallery.elasticity(1), "at least 1 x 2 x 2"),
        (lambda: gallery.elasticity(2, poisson_ratio=0.5), "poisson_ratio"),
        (lambda: gallery.jumping_poisson(2, contrast=0), "contrast"),
        (lambda: gallery.convection_diffusion(2, peclet=np.nan), "peclet"),
    ],
)
def test_bad_parameters_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()

"""The threshold LU and its parts, against SciPy's matching, SuperLU and dense algebra."""

import re

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as spla
from scipy.optimize import linear_sum_assignment

from lanework.sparse import Breakdown, preconditioner
from lanework.sparse.files import read_matrix
from lanework.sparse.preconditioners.threshold.matching import match
from lanework.sparse.preconditioners.threshold.minimum_degree import minimum_degree
from tests.sparse.hard_systems import FAMILIES, hard_system, laplacian, rescaled, shuffled
from tests.sparse.test_preconditioners import arrow, csr, noise

# Serial code is the same on every device, and takes long to compile.
pytestmark = pytest.mark.large


def steps(A, inverse, most=90):
    """Count GMRES's iterations to a true residual of 1e-8, on a system that has a solution."""
    b, count = A @ noise(A), []
    both = spla.LinearOperator(A.shape, lambda v: A @ inverse(v), dtype=A.dtype)
    options = {"restart": most, "maxiter": 1, "callback_type": "pr_norm"}
    _, info = spla.gmres(both, b, rtol=1e-8, callback=count.append, **options)
    return np.inf if info else len(count)


def check_family(family, side, disguise):
    A = csr(hard_system(family, side, disguise))
    complete = preconditioner(A, "ilut", drop_tolerance=0)
    assert steps(A, complete.matvec) <= 2
    try:
        theirs = steps(A, spla.spilu(A.tocsc()).solve)
    except RuntimeError:
        return
    if theirs < np.inf:
        assert steps(A, preconditioner(A, "ilut").matvec) <= max(2 * theirs, 12)


@pytest.mark.parametrize("disguise", [None, shuffled, rescaled])
@pytest.mark.parametrize("family", [name for name in FAMILIES if "damped" not in name])
def test_it_solves_what_spilu_does_and_in_full_the_rest(family, disguise):
    check_family(family, 20, disguise)


@pytest.mark.thorough
@pytest.mark.parametrize("disguise", [None, shuffled, rescaled])
@pytest.mark.parametrize("family", FAMILIES)
def test_so_it_does_on_larger_systems(family, disguise):
    check_family(family, 60, disguise)


@pytest.mark.parametrize(
    "name",
    ["west0479", "bips98_606", "jpwh_991", pytest.param("young1c", marks=pytest.mark.thorough)],
)
def test_real_matrices(name, data):
    A = csr(read_matrix(next((data / "sparse").glob(f"{name}.mtx*"))))
    for B in A, csr(shuffled(A, np.random.default_rng(0))):
        M = preconditioner(B, "ilut")
        assert M.flaw is None
        assert steps(B, M.matvec) <= 5


def test_the_matching_has_nearly_the_largest_product():
    rng = np.random.default_rng(0)
    dense = 10 ** rng.uniform(-12, 12, (80, 80)) * (rng.random((80, 80)) < 0.2)
    A = csr(dense)
    found = match(A.indptr.astype(np.int64), A.indices, A.data)
    bits = np.log2(np.maximum(dense, 1e-300))
    best = bits[linear_sum_assignment(bits, maximize=True)].sum()
    assert sorted(found.columns) == list(range(80))
    assert bits[range(80), found.columns].sum() > best - 20


@pytest.mark.parametrize(
    "make", [lambda: laplacian(230), lambda: laplacian(14, 3), lambda: arrow(500)]
)
def test_the_ordering_is_as_good_as_superlus_and_knows_its_fill(make):
    A = csr(make())
    found = minimum_degree(A.indptr.astype(np.int64), A.indices)
    options = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
    ours = spla.splu(A[found.order][:, found.order].tocsc(), "NATURAL", **options).L.nnz
    assert ours < 1.2 * spla.splu(A.tocsc(), "MMD_AT_PLUS_A", **options).L.nnz
    assert ours - A.shape[0] <= found.fill < 1.05 * ours


def test_the_options_bound_the_fill_and_the_work():
    A = csr(laplacian(12, 3))
    sizes = [preconditioner(A, "ilut", drop_tolerance=each).nnz for each in (1, 0.1, 1e-3, 0)]
    assert sizes == sorted(set(sizes))
    assert 2.5 * A.nnz < preconditioner(A, "ilut", drop_tolerance=0, fill_factor=3).nnz <= 3 * A.nnz
    with pytest.raises(Breakdown, match=r"more than 1e\+06 operations"):
        preconditioner(A, "ilut", drop_tolerance=0, most_operations=1e6)


def neumann(side):
    grid = laplacian(side)
    return grid - sp.diags_array(grid.sum(axis=1))


@pytest.mark.parametrize(
    ("A", "words"),
    [
        ([[1.0, 2, 0], [0, 0, 0], [0, 1, 1]], "row 1 is all zeros"),
        ([[1.0, 2, 0], [3, 1, 0], [0, 1, 0]], "column 2 is all zeros"),
        ([[1.0, 0, 0], [2, 0, 0], [1, 1, 1]], "structurally singular: row [01] "),
        ([[1.0, 2, 3], [2, 4, 6], [1, 1, 5]], "singular to rounding: row [01] "),
        pytest.param(np.zeros((2, 2)), "row 0 is all zeros", marks=pytest.mark.thorough),
        (neumann(3), "singular to rounding"),
    ],
)
def test_a_singular_matrix_is_explained_and_still_solved(A, words):
    A = csr(A)
    M, b = preconditioner(A, "ilut", drop_tolerance=0), A @ noise(A)
    assert re.search(words, M.flaw)
    assert np.allclose(A @ (M @ b), b)


@pytest.mark.parametrize("scale", [1e-290, 1e290])
def test_the_size_of_the_entries_does_not_matter(scale):
    A = csr(hard_system("stokes", 10))
    assert np.allclose(
        preconditioner(scale * A, "ilut", drop_tolerance=0) @ (scale * (A @ noise(A))), noise(A)
    )


def test_small_random_matrices_of_any_rank():
    rng = np.random.default_rng(0)
    for _ in range(150):
        size = rng.integers(1, 25)
        A = csr(
            rng.integers(-2, 3, (size, size)) * (rng.random((size, size)) < rng.random()), float
        )
        if not A.nnz:
            continue
        M, b = preconditioner(A, "ilut", drop_tolerance=0), A @ noise(A)
        assert np.allclose(A @ (M @ b), b, atol=1e-6)
        assert M.flaw is None or np.linalg.matrix_rank(A.toarray()) < size

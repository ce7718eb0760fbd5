import dataclasses

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import lanework as lw
from lanework.sparse import Matrix, gallery, principal_eigenvector
from lanework.sparse.eigen import arnoldi, hessenberg, lanczos
from lanework.sparse.files import read_matrix


def signed(size, seed=0):
    random = np.random.default_rng(seed)
    return scipy.sparse.random_array(
        (size, size),
        density=8 / size,
        format="csr",
        rng=random,
        data_sampler=random.standard_normal,
    )


def cycle(weights):
    nodes = np.arange(len(weights))
    return scipy.sparse.csr_array((weights, (nodes, np.roll(nodes, -1))))


def dominant(A):
    values = np.linalg.eigvals(A.toarray())
    tied = values[abs(values) > abs(values).max() * (1 - 1e-11)]
    return max(tied, key=lambda value: (round(value.real, 9), value.imag))


def verified(A, value, tol=1e-10, given=None):
    pair = principal_eigenvector(A if given is None else given, tol=tol)
    x = lw.to_numpy(pair.vector)
    assert pair.value == pytest.approx(value, rel=100 * tol, abs=0)
    assert np.linalg.norm(x) == pytest.approx(1, abs=1e-14)
    assert x[abs(x).argmax()] == abs(x).max()
    residual = np.linalg.norm(A @ x - pair.value * x) / (abs(pair.value) or 1)
    assert pair.residual == pytest.approx(residual, rel=1e-3, abs=1e-15)
    assert pair.residual <= tol
    return pair


S, SHIFT = signed(120), scipy.sparse.eye_array(60, k=1, format="csr")
P, C = abs(S), S + 1j * signed(120, 1)
PATH = SHIFT + SHIFT.T
MATRICES = {
    "symmetric": S + S.T,
    "negative definite": -gallery.poisson(6, variable=True),
    "bipartite": PATH,
    "bipartite and negative": -PATH,
    "nearly symmetric": PATH + 1e-9 * SHIFT,
    "nonnegative": P,
    "negative": -P,
    "conjugate pair": S,
    "skew": S - S.T,
    "directed bipartite": scipy.sparse.block_array([[None, P], [P.T @ P, None]]),
    "cycle": cycle(np.ones(300)),
    "weighted cycle": cycle(np.linspace(0.5, 1.5, 50) ** 0.2),
    "negative cycle": cycle(-np.ones(12)),
    "two equal components": scipy.sparse.block_diag([P, P]),
    "triangular": scipy.sparse.triu(S),
    "defective": SHIFT + scipy.sparse.eye_array(60),
    "a faint cycle in an acyclic graph": scipy.sparse.triu(P, 1)
    + scipy.sparse.csr_array(([0.1, 0.1], ([60, 61], [61, 60])), P.shape),
    "one by one": scipy.sparse.csr_array([[-3.0]]),
    "Hermitian": C + C.conj().T,
    "complex": C,
}


@pytest.mark.large
@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.thorough] * (name == "complex")) for name in MATRICES],
)
def test_agrees_with_lapack(name):
    A = MATRICES[name].tocsr()
    expected = dominant(A)
    pair = verified(A, expected)
    assert isinstance(pair.value, complex) == (abs(expected.imag) > 1e-9)
    if A.dtype == float and A.min() >= 0:
        assert (pair.vector >= 0).all()


def test_lanczos_gives_the_same_bits_when_it_makes_its_vectors_again(monkeypatch):
    A = (S + S.T)[:12, :12] * 1e200
    kept = principal_eigenvector(A, tol=1e-3)
    assert (kept.method, kept.value) == ("lanczos", pytest.approx(dominant(A), rel=1e-4))
    monkeypatch.setattr(lanczos, "_KEPT_VECTORS", 1)
    monkeypatch.setattr(lanczos, "_KEPT_ELEMENTS", 1)
    np.testing.assert_array_equal(principal_eigenvector(A, tol=1e-3).vector, kept.vector)


def test_arnoldi_restarts(monkeypatch):
    monkeypatch.setattr(arnoldi, "_NONNEGATIVE_STEPS", 6)
    A = P[:30, :30] + scipy.sparse.csr_array(np.full((30, 30), 0.1))
    pair = verified(A, dominant(A), tol=1e-7)
    assert (pair.method, pair.iterations > 6) == ("arnoldi", True)


@pytest.mark.large
def test_a_small_gap_takes_far_fewer_products_than_power_iteration():
    size = 3000  # Power iteration would take millions.
    A = scipy.sparse.diags_array(
        [-1.0, 2, -1], offsets=[-1, 0, 1], shape=(size, size), format="csr"
    )
    assert verified(A, 2 + 2 * np.cos(np.pi / (size + 1))).iterations < 2 * size


@pytest.mark.large
@pytest.mark.parametrize(
    "A", [0 * SHIFT, SHIFT, scipy.sparse.triu(S, 1), np.array([[1.0, 1], [-1, -1]])]
)
def test_a_nilpotent_matrix_has_the_eigenvalue_zero(A):
    assert verified(A, 0).residual == 0
    assert verified(A, 0, given=scipy.sparse.linalg.aslinearoperator(A)).residual == 0


@pytest.mark.large
def test_extreme_and_uneven_scales():
    value, D = dominant(P).real, scipy.sparse.diags_array(np.resize([1, 2.0**30, 2.0**-20], 120))
    for scale in (1e306, 1e-300):
        assert principal_eigenvector(P * scale).value == pytest.approx(
            value * scale, rel=1e-9, abs=0
        )
    verified((D @ P @ D.power(-1)).tocsr(), value)
    with pytest.raises(lw.ConvergenceError, match="too large for float64"):
        principal_eigenvector(np.full((3, 3), 1e308))


@pytest.mark.large
def test_a_matrix_object_and_an_operator():
    assert verified(P, dominant(P), given=Matrix(P)).value == principal_eigenvector(P).value
    verified(S, dominant(S), given=scipy.sparse.linalg.aslinearoperator(S))


@pytest.mark.thorough
@pytest.mark.large
def test_real_matrices_agree_with_arpack(data):
    for name in ("1138_bus.mtx", "bcsstk14.mtx.gz", "Erdos971.mtx", "west0479.mtx", "young1c.mtx"):
        A = read_matrix(data / "sparse" / name).tocsr()
        (value,), _ = scipy.sparse.linalg.eigs(A, 1, v0=np.ones(A.shape[0], A.dtype))
        verified(A, value if A.dtype.kind == "c" else complex(value.real, abs(value.imag)))
    # Four entries of 1e20 lead ARPACK astray. This is LAPACK's value, which balances first.
    verified(read_matrix(data / "sparse" / "bips98_606.mtx.gz").tocsr(), -30262.168235)


@pytest.mark.thorough
@pytest.mark.large
@pytest.mark.parametrize("name", ["complex", "symmetric", "conjugate pair"])
def test_the_other_tuning_gives_the_same_bits(device, name):
    other = "opaque" if lw.device(device).tuning.serial_blocks else "cpu"
    ours, theirs = (principal_eigenvector(MATRICES[name], device=each) for each in (device, other))
    np.testing.assert_equal(dataclasses.astuple(ours), dataclasses.astuple(theirs))


@pytest.mark.large
def test_failure_gives_the_reason_and_the_last_pair():
    with pytest.raises(lw.ConvergenceError, match="after 5 products: the limit") as caught:
        principal_eigenvector(S + S.T, maxiter=5)
    assert caught.value.residual > 1e-10
    assert caught.value.vector.shape == (120,)
    with pytest.raises(lw.ConvergenceError, match="rounding keeps the residual"):
        principal_eigenvector(S + S.T, tol=1e-18)
    with pytest.raises(lw.ConvergenceError, match="nearly the greatest magnitude"):
        principal_eigenvector(cycle(np.r_[-1, np.ones(199)]))


@pytest.mark.large
def test_a_space_that_nearly_ends_stays_orthogonal():
    ones = scipy.sparse.csr_array(np.outer(np.arange(120.0) - 20, np.ones(120)))
    for size in (1e-7, 1e-9, 1e-11):
        verified(ones + size * S, dominant(ones + size * S))


@pytest.mark.large
@pytest.mark.parametrize(
    ("size", "below", "diagonal", "above"),
    [
        (50, -1.5, 2, -0.5),
        (30, 0.9, 0, 0.1),
        (100, 1.8, 2, 0.2),
        (300, 0.6, 0, 0.4),
        (800, 9, 0, 1),
    ],
)
def test_a_biased_walk(size, below, diagonal, above):
    values = [below, diagonal, above]
    A = scipy.sparse.diags_array(values, offsets=[-1, 0, 1], shape=(size, size), dtype=float)
    verified(A.tocsr(), diagonal + 2 * np.sqrt(below * above) * np.cos(np.pi / (size + 1)))


def test_a_defective_value_is_confirmed_by_its_left_vector():
    assert principal_eigenvector([[2.0, 1], [-1, 0]]).value == pytest.approx(1, abs=1e-7)


@pytest.mark.large
def test_a_value_that_the_residual_does_not_pin_down_is_refused():
    # No entry has a mirror image, and rows and columns have equal sums, so nothing balances it.
    A = scipy.sparse.diags_array([1.0, 0.02], offsets=[-1, 2], shape=(60, 60))
    with pytest.raises(lw.ConvergenceError, match="far from normal"):
        principal_eigenvector(A)


def test_the_small_eigenproblem():
    random = np.random.default_rng(0)
    for H in (random.normal(size=(30, 30, 2)) @ [1, 1j], np.roll(np.eye(9), 1, axis=0)):
        H = np.triu(H, -1).astype(complex)
        expected = np.linalg.eigvals(H)
        hessenberg.triangulate(H)
        assert abs(H.diagonal() - expected[:, None]).min(axis=1).max() < 1e-10


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"A": [[1, np.nan], [0, 1]]}, "NaN or infinity"),
        ({"A": [[1, -np.inf], [0, 1]]}, "NaN or infinity"),
        ({"A": np.ones((2, 3))}, "square"),
        ({"A": np.ones((0, 0))}, "no eigenvector"),
        ({"tol": 0}, "tol"),
        ({"maxiter": 0}, "maxiter"),
    ],
)
def test_bad_input(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        principal_eigenvector(**{"A": np.eye(2)} | arguments)

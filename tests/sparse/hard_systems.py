"""Nonsingular matrices that defeat simple preconditioners, each of about `side**2` rows."""

import numpy as np
import scipy.sparse as sp


def line(side, lower=-1.0, centre=2.0, upper=-1.0):
    return sp.diags_array([lower, centre, upper], offsets=[-1, 0, 1], shape=(side, side))


def laplacian(side, dimensions=2):
    total = line(side)
    for _ in range(dimensions - 1):
        total = sp.kronsum(total, line(side))
    return total


def _gradient(side):
    """From the cells of a grid to its inner faces."""
    step = sp.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(side - 1, side))
    return sp.vstack([sp.kron(sp.eye_array(side), step), sp.kron(step, sp.eye_array(side))]).tocsr()


def _scattered(rng, height, width, each):
    places = np.repeat(np.arange(height), each), rng.integers(0, width, height * each)
    return sp.coo_array((rng.standard_normal(height * each), places), (height, width))


def _cube(side):
    return max(2, round(side ** (2 / 3)))


def helmholtz(side, rng):
    return laplacian(side) - 0.39 * sp.eye_array(side**2)


def helmholtz_without_diagonal(side, rng):
    return laplacian(side) - 3.9993 * sp.eye_array(side**2)


def damped_helmholtz_3d(side, rng):
    return laplacian(_cube(side), 3) - (0.8 + 0.02j) * sp.eye_array(_cube(side) ** 3)


def _convection(side, peclet):
    along = line(side, -1 - peclet, 2.0, -1 + peclet)
    return sp.kronsum(along, line(side, -1 - 0.6 * peclet, 2.0, -1 + 0.6 * peclet))


def convection(side, rng):
    return _convection(side, 5.0)


def strong_convection(side, rng):
    return _convection(side, 300.0)


def convection_on_a_line(side, rng):
    return line(side**2, -21.0, 2.0, 19.0)


def stokes(side, rng):
    side = side * 3 // 5
    viscous = sp.block_diag(
        [sp.kronsum(line(side - 1), line(side)), sp.kronsum(line(side), line(side - 1))]
    )
    gradient = _gradient(side)[:, 1:]
    return sp.block_array([[viscous, gradient], [gradient.T, None]])


def darcy(side, rng):
    gradient = _gradient(side * 3 // 5)[:, 1:]
    resistance = sp.diags_array(10 ** rng.uniform(-3, 3, gradient.shape[0]))
    return sp.block_array([[resistance, gradient], [gradient.T, None]])


def interior_point(side, rng):
    size, rows = side**2 // 3, side**2 // 9
    constraints = _scattered(rng, rows, size, 3) + sp.eye_array(rows, size)
    barrier = sp.diags_array(10 ** rng.uniform(-8, 8, size))
    return sp.block_array([[barrier, constraints.T], [constraints, None]])


def circuit(side, rng):
    """Resistors, a supply that reaches a tenth of the nodes, transistors and voltage sources."""
    gradient, size = _gradient(side), side**2
    nodes = gradient.T @ sp.diags_array(10 ** rng.uniform(-6, 3, gradient.shape[0])) @ gradient
    nodes = nodes + sp.diags_array(rng.random(size - 2) * (rng.random(size - 2) < 0.1), offsets=2)
    supply = sp.coo_array(-1.0 * (rng.random((size, 1)) < 0.1))
    nodes = nodes - sp.diags_array(supply.toarray()[:, 0])
    sources = sp.eye_array(size).tocsr()[:, rng.choice(size, size // 20 + 1, replace=False)]
    hub = sp.coo_array([[1 - supply.sum()]])
    return sp.block_array(
        [[nodes, supply, sources], [supply.T, hub, None], [sources.T, None, None]]
    )


def biharmonic(side, rng):
    return laplacian(side) @ laplacian(side)


def bordered(side, rng):
    gradient, ones = _gradient(side), sp.coo_array(np.ones((side**2, 1)))
    return sp.block_array([[gradient.T @ gradient, ones], [ones.T, None]])


def random_values(side, rng):
    grid = sp.csr_array(laplacian(side))
    grid.data = rng.standard_normal(grid.nnz)
    return grid


def random_pattern(side, rng):
    size = side**2 // 4
    return _scattered(rng, size, size, 3) + sp.eye_array(size).tocsr()[rng.permutation(size)]


def skew(side, rng):
    side += side % 2
    return sp.kronsum(line(side, -1.0, 0.0, 1.0), line(side, -0.37, 0.0, 0.37))


def shuffled(A, rng):
    return sp.csr_array(A)[rng.permutation(A.shape[0])][:, rng.permutation(A.shape[0])]


def rescaled(A, rng, decades=4):
    left, right = (sp.diags_array(10 ** rng.uniform(-decades, decades, A.shape[0])) for _ in "lr")
    return left @ A @ right


FAMILIES = {
    make.__name__: make
    for make in (
        helmholtz,
        helmholtz_without_diagonal,
        damped_helmholtz_3d,
        convection,
        strong_convection,
        convection_on_a_line,
        stokes,
        darcy,
        interior_point,
        circuit,
        biharmonic,
        bordered,
        random_values,
        random_pattern,
        skew,
    )
}


def hard_system(name, side, disguise=None):
    rng = np.random.default_rng(0)
    A = FAMILIES[name](side, rng)
    A = sp.csr_array(disguise(A, rng) if disguise else A)
    A.eliminate_zeros()
    A.sum_duplicates()
    return A

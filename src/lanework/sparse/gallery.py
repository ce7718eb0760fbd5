"""Test matrices of any size, for examples and benchmarks."""

import itertools
import math
import operator
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy.sparse import csr_array

__all__ = ["convection_diffusion", "elasticity", "jumping_poisson", "poisson"]

# In this order columns ascend, the centre is in the middle, and offsets[-1 - k] = -offsets[k].
_CUBE = np.array(list(itertools.product((-1, 0, 1), repeat=3)))
_STAR = _CUBE[np.abs(_CUBE).sum(axis=1) <= 1]


def poisson(
    size: int,
    *,
    points: int = 7,
    variable: bool = False,
    seed: int = 0,
    dtype: DTypeLike = np.float64,
) -> "csr_array[Any]":
    """Build the matrix of Poisson's equation on a cubic grid with Dirichlet boundaries.

    Each grid point is joined by an edge to each of its neighbours, those on the boundary included.
    A row holds minus the weight of each edge to another unknown, and on the diagonal the sum of the
    weights of all its edges, so the matrix is symmetric and positive definite.

    Parameters
    ----------
    size : int
        Unknowns along each side. Point ``(z, y, x)`` is row ``(z * size + y) * size + x``.
    points : {7, 27}
        The stencil: neighbours across faces, or across faces, edges and corners.
    variable : bool
        Draw each edge's weight uniformly from [0.5, 1.5). Otherwise every weight is 1.
    seed : int
        Seeds the weights.
    dtype : dtype
        A floating-point type.

    Returns
    -------
    scipy.sparse.csr_array
        ``size**3`` rows with sorted columns. Indices are int32 while the entries number under 2^31.

    Examples
    --------
    >>> A = poisson(10)
    >>> A.shape, A.nnz
    ((1000, 1000), 6400)
    >>> A.data[:4]
    array([ 6., -1., -1., -1.])
    """
    size = _at_least_one(size, "size")
    if points not in (7, 27):
        raise ValueError(f"points must be 7 or 27, not {points}")
    offsets = _CUBE if points == 27 else _STAR
    stencils = _random_stencils(size, offsets, seed) if variable else _unit_stencils(size, points)
    return _assemble((size, size, size), offsets, stencils, dtype)


def jumping_poisson(
    size: int,
    *,
    contrast: float = 1e6,
    pieces: int = 8,
    seed: int = 0,
    dtype: DTypeLike = np.float64,
) -> "csr_array[Any]":
    """Build the matrix of diffusion through a cube that is made of very different materials.

    This is the 7-point `poisson` matrix, with the harmonic mean of its two ends' coefficients as
    the weight of each edge. It is symmetric and positive definite.

    Parameters
    ----------
    size : int
        Unknowns along each side.
    contrast : float
        Each material's coefficient is drawn between 1 and this, uniformly in its logarithm.
    pieces : int
        The cube is cut into so many boxes along each side, each of one material.
    seed : int
        Seeds the coefficients.
    dtype : dtype
        A floating-point type.

    Returns
    -------
    scipy.sparse.csr_array
        ``size**3`` rows, in the order of `poisson`.

    Examples
    --------
    >>> diagonal = jumping_poisson(16).diagonal()
    >>> bool(diagonal.max() / diagonal.min() > 1e5)
    True
    """
    size = _at_least_one(size, "size")
    coefficients = np.pad(_materials((size, size, size), contrast, pieces, seed), 1, "edge")

    def stencil(z: int) -> NDArray[np.float64]:
        planes = (coefficients[z + dz, dy : dy + size, dx : dx + size] for dz, dy, dx in _STAR + 1)
        resistances = 1 / np.stack(list(planes)).reshape(len(_STAR), -1)
        return _balanced(-2 / (resistances + resistances[len(_STAR) // 2]))

    return _assemble((size, size, size), _STAR, map(stencil, range(size)), dtype)


def convection_diffusion(
    size: int, *, peclet: float = 100.0, dtype: DTypeLike = np.float64
) -> "csr_array[Any]":
    """Build the unsymmetric matrix of diffusion in a swirling flow, with Dirichlet boundaries.

    The flow turns about the cube's z axis and rises along it. Convection is differenced upwind and
    added to the 7-point `poisson` matrix, so the result is diagonally dominant at any speed.

    Parameters
    ----------
    size : int
        Unknowns along each side.
    peclet : float
        The greatest speed along an axis, times the cube's side, over the diffusivity.
    dtype : dtype
        A floating-point type.

    Returns
    -------
    scipy.sparse.csr_array
        ``size**3`` rows, in the order of `poisson`.

    Examples
    --------
    >>> A = convection_diffusion(9, peclet=10)
    >>> float(A[0, 81]), float(A[81, 0])
    (-1.0, -1.5)
    """
    size = _at_least_one(size, "size")
    if not math.isfinite(peclet):
        raise ValueError(f"peclet must be finite, not {peclet}")
    y, x = 2 * (np.indices((size, size)).reshape(2, -1) + 1) / (size + 1) - 1
    velocity = np.stack([np.full_like(x, 0.5), x * (1 - y * y), -y * (1 - x * x)])
    inflow = np.maximum(-_STAR @ velocity * (peclet / (size + 1)), 0)
    return _assemble((size, size, size), _STAR, itertools.repeat(_balanced(-1 - inflow)), dtype)


def elasticity(
    size: int | tuple[int, int, int],
    *,
    poisson_ratio: float = 0.3,
    contrast: float = 1.0,
    pieces: int = 8,
    seed: int = 0,
    dtype: DTypeLike = np.float64,
) -> "tuple[csr_array[Any], NDArray[np.float64]]":
    """Build the stiffness matrix of an elastic block that is clamped at its base.

    The elements are trilinear unit cubes. The clamped nodes, at ``z = 0``, are left out, so the
    matrix is symmetric and positive definite.

    Parameters
    ----------
    size : int or tuple of three
        Free nodes along each side, or along z, y and x. Along y and x there are at least 2.
    poisson_ratio : float
        Between -1 and 0.5.
    contrast, pieces, seed
        Young's modulus varies as the coefficient of `jumping_poisson` does. By default it is 1.
    dtype : dtype
        A floating-point type.

    Returns
    -------
    A : scipy.sparse.csr_array
        Three consecutive rows for each node: its displacements along x, y and z.
    coordinates : numpy.ndarray
        The x, y and z of each node, as `lanework.sparse.rigid_body_modes` takes them.

    Examples
    --------
    >>> A, coordinates = elasticity((10, 3, 3))
    >>> A.shape, coordinates[-1]
    ((270, 270), array([ 2.,  2., 10.]))
    """
    sides = (size, size, size) if np.ndim(size) == 0 else size
    shape = tuple(map(operator.index, sides))  # type: ignore[arg-type]
    if len(shape) != 3 or shape[0] < 1 or min(shape[1:]) < 2:
        raise ValueError(f"size must give at least 1 x 2 x 2 nodes, not {size}")
    if not -1 < poisson_ratio < 0.5:
        raise ValueError(f"poisson_ratio must be between -1 and 0.5, not {poisson_ratio}")
    depth, height, width = shape
    element = _element_stiffness(poisson_ratio)
    moduli = _materials((depth, height - 1, width - 1), contrast, pieces, seed)
    moduli = np.pad(moduli, ((0, 1), (1, 1), (1, 1)))

    def stencils() -> Iterator[NDArray[np.float64]]:
        for z in range(depth):
            if z == 0 or not np.array_equal(moduli[z - 1 : z + 1], moduli[z : z + 2]):
                stencil = np.zeros((height, width, 3, 3, 3, 3, 3))
                # A node is the opposite corner of the element that lies at each of its own.
                for dz, dy, dx in itertools.product((0, 1), repeat=3):
                    modulus = moduli[z + dz, dy : dy + height, dx : dx + width]
                    share = np.multiply.outer(modulus, element[1 - dz, 1 - dy, 1 - dx])
                    stencil[:, :, :, dz : dz + 2, dy : dy + 2, dx : dx + 2] += share
            yield stencil

    coordinates = np.indices(shape, float).reshape(3, -1)[::-1].T + np.array([0, 0, 1])
    return _assemble(shape, _CUBE, stencils(), dtype, 3), np.ascontiguousarray(coordinates)


def _at_least_one(number: int, name: str) -> int:
    if operator.index(number) < 1:
        raise ValueError(f"{name} must be at least 1, not {number}")
    return operator.index(number)


def _assemble(
    shape: tuple[int, ...],
    offsets: NDArray[Any],
    stencils: Iterable[NDArray[np.float64]],
    dtype: DTypeLike,
    unknowns: int = 1,
) -> "csr_array[Any]":
    """Make a matrix of each plane's values, by point, own unknown, offset and other unknown.

    It goes one plane at a time, so that temporaries are a small part of the result.
    """
    if np.dtype(dtype).kind != "f":
        raise TypeError(f"dtype must be a floating-point type, not {np.dtype(dtype)}")
    depth, height, width = shape
    plane = height * width * unknowns
    entries = int(np.prod(shape - np.abs(offsets), axis=1).sum()) * unknowns**2
    index_type: type[np.signedinteger[Any]] = np.int32 if entries < 2**31 else np.int64
    values: NDArray[Any] = np.empty(entries, dtype)
    columns = np.empty(entries, index_type)
    row_starts = np.zeros(depth * plane + 1, index_type)

    steps = np.repeat(offsets, unknowns, axis=0)
    y, x = np.indices((height, width, unknowns))[:2].reshape(2, plane, 1) + steps.T[1:, None]
    inside_plane = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    nodes = (steps[:, 0] * height + y) * width + x
    plane_columns = (nodes * unknowns + np.arange(len(steps)) % unknowns).astype(index_type)
    for z, stencil in zip(range(depth), stencils, strict=False):
        if z in (0, 1, depth - 1):
            inside = inside_plane & (z + steps[:, 0] >= 0) & (z + steps[:, 0] < depth)
            ends, own_columns = np.cumsum(inside.sum(axis=1)), plane_columns[inside]
        starts = row_starts[z * plane : (z + 1) * plane + 1]
        starts[1:] = starts[0] + ends
        span = slice(starts[0], starts[-1])
        np.add(own_columns, z * plane, out=columns[span])
        values[span] = stencil.reshape(plane, -1)[inside]

    matrix = csr_array((values, columns, row_starts), shape=(depth * plane, depth * plane))
    matrix.has_canonical_format = True
    return matrix


def _balanced(stencil: NDArray[np.float64]) -> NDArray[np.float64]:
    """Give values by offset and point the centre with which they add up to 0, and turn them."""
    stencil[len(stencil) // 2] = 0
    stencil[len(stencil) // 2] = -stencil.sum(axis=0)
    return stencil.T


def _materials(
    shape: tuple[int, ...], contrast: float, pieces: int, seed: int
) -> NDArray[np.float64]:
    """Return a coefficient for each cell of a grid, which is constant in each of its boxes."""
    if not 1 <= contrast < math.inf:
        raise ValueError(f"contrast must be at least 1 and finite, not {contrast}")
    counts = [min(_at_least_one(pieces, "pieces"), side) for side in shape]
    # The last bits of a power differ between machines, so they are rounded away.
    shares, exponents = np.frexp(contrast ** np.random.default_rng(seed).random(counts))
    boxes: NDArray[np.float64] = np.ldexp(np.round(shares * 2**16), exponents - 16)
    places = np.ix_(*(np.arange(n) * k // n for n, k in zip(shape, counts, strict=True)))
    cells: NDArray[np.float64] = boxes[places]
    return cells


def _element_stiffness(ratio: float) -> NDArray[np.float64]:
    """Return a unit cube's matrix, by one corner's z, y, x and direction, and then another's."""
    slopes = np.array([-1.0, 1.0])
    # The integrals of two linear shape functions, by whether each is differentiated.
    line = [
        [(1 + np.eye(2)) / 6, np.outer([0.5, 0.5], slopes)],
        [np.outer(slopes, [0.5, 0.5]), np.outer(slopes, slopes)],
    ]
    gradients = np.empty((8, 3, 8, 3))
    for i, j in itertools.product(range(3), repeat=2):
        z, y, x = (line[axis == i][axis == j] for axis in (2, 1, 0))
        gradients[:, i, :, j] = np.kron(z, np.kron(y, x))
    lame, shear = ratio / ((1 + ratio) * (1 - 2 * ratio)), 1 / (2 + 2 * ratio)
    laplacian = np.einsum("akbk,ij->aibj", gradients, np.eye(3))
    stiffness: NDArray[np.float64] = lame * gradients + shear * (
        gradients.transpose(0, 3, 2, 1) + laplacian
    )
    return stiffness.reshape(2, 2, 2, 3, 2, 2, 2, 3)


def _unit_stencils(size: int, points: int) -> Iterator[NDArray[np.float64]]:
    """Yield, for one plane after another, the stencil of each point of the plane."""
    stencil = np.full((size**2, points), -1.0)
    stencil[:, points // 2] = points - 1
    return itertools.repeat(stencil)


def _random_stencils(size: int, offsets: NDArray[Any], seed: int) -> Iterator[NDArray[np.float64]]:
    """As `_unit_stencils`, with a weight for each edge that both of its ends agree on.

    An edge's weight is drawn for its earlier end. Planes have a rim, for ends on the boundary.
    """
    random = np.random.default_rng(seed)
    centre = len(offsets) // 2
    with_rim = (centre, size + 2, size + 2)
    below = random.uniform(0.5, 1.5, with_rim)
    while True:
        here = random.uniform(0.5, 1.5, with_rim)
        stencil = np.zeros((len(offsets), size, size))
        for k, (dz, dy, dx) in enumerate(offsets[:centre]):
            earlier = below if dz else here
            stencil[k] = -earlier[k, 1 + dy : 1 + dy + size, 1 + dx : 1 + dx + size]
            stencil[-1 - k] = -here[k, 1:-1, 1:-1]
        yield _balanced(stencil.reshape(len(offsets), -1))
        below = here

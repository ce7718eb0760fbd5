"""Test matrices of any size, for examples and benchmarks."""

import itertools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy.sparse import csr_array

__all__ = ["poisson"]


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
    size = operator.index(size)
    if size < 1:
        raise ValueError(f"size must be at least 1, not {size}")
    if points not in (7, 27):
        raise ValueError(f"points must be 7 or 27, not {points}")
    if np.dtype(dtype).kind != "f":
        raise TypeError(f"dtype must be a floating-point type, not {np.dtype(dtype)}")

    # In this order columns ascend, the centre is in the middle, and offsets[-1 - k] = -offsets[k].
    cube = np.array(list(itertools.product((-1, 0, 1), repeat=3)))
    offsets = cube if points == 27 else cube[np.abs(cube).sum(axis=1) <= 1]
    rows, plane = size**3, size**2
    entries = (3 * size - 2) ** 3 if points == 27 else 7 * rows - 6 * plane
    index_type: type[np.signedinteger[Any]] = np.int32 if entries < 2**31 else np.int64
    values: NDArray[Any] = np.empty(entries, dtype)
    columns = np.empty(entries, index_type)
    row_starts = np.zeros(rows + 1, index_type)

    # One plane of the grid at a time, so that temporaries are 1 / size of the result.
    neighbours = np.arange(size)[:, None, None] + offsets
    inside_z, inside_y, inside_x = np.moveaxis((neighbours >= 0) & (neighbours < size), -1, 0)
    inside_plane = (inside_y[:, None] & inside_x).reshape(plane, points)
    plane_columns = (np.arange(plane)[:, None] + offsets @ (plane, size, 1)).astype(index_type)
    stencils = _random_stencils(size, offsets, seed) if variable else _unit_stencils(size, points)
    for z, stencil in zip(range(size), stencils, strict=False):
        inside = inside_plane & inside_z[z]
        starts = row_starts[z * plane : (z + 1) * plane + 1]
        starts[1:] = starts[0] + np.cumsum(inside.sum(axis=1))
        span = slice(starts[0], starts[-1])
        np.add(plane_columns[inside], z * plane, out=columns[span])
        values[span] = stencil[inside]

    matrix = csr_array((values, columns, row_starts), shape=(rows, rows))
    matrix.has_canonical_format = True
    return matrix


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
        stencil[centre] = -stencil.sum(axis=0)
        yield stencil.reshape(len(offsets), -1).T
        below = here

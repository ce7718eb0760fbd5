"""Near-null-space vectors: what the smoother cannot reduce, and so the coarse levels must hold."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from lanework.lang.function import func
from lanework.lang.intrinsics import index
from lanework.lang.types import Array, Scalar
from lanework.primitives import reductions
from lanework.primitives.summation import sum_of_products, widest_float
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.device import Device
from lanework.runtime.kernel import kernel
from lanework.runtime.operation import admit, operation
from lanework.sparse.formats import Finished
from lanework.sparse.operators import Operator
from lanework.sparse.products import finish_rows

# For each number of dimensions, the unknowns that a node may have.
_BLOCK_SIZES = {2: (2, 3), 3: (3, 6)}
# Constants are taken without a rival if, on average, they leave no more of a row's diagonal.
_BALANCED = 0.05
MOST_MODES = 12


@kernel(checked=False)
def _move_rigidly(coordinates: Array, low: Array, high: Array, size: int, modes: Array) -> None:
    row, mode = index()
    (node, own), dimensions = divmod(row, size), coordinates.shape[1]
    value = modes.dtype.type(own == mode)
    if mode >= dimensions > own:
        # In a plane, the one turn is about z.
        axis = mode - dimensions if dimensions == 3 else 2
        if own != axis:
            lever = 3 - own - axis
            arm = coordinates[node, lever] - (low[lever] / 2 + high[lever] / 2)
            value = arm if (axis + 1) % 3 == lever else -arm
    modes[row, mode] = value


@operation
def rigid_body_modes(
    coordinates: Array, block_size: int | None = None, *, device: str | Device | None = None
) -> Array:
    """Return the motions that strain no elastic body, as the `near_null_space` of ``"amg"``.

    Parameters
    ----------
    coordinates
        Of shape (nodes, 2) or (nodes, 3), in the order of the matrix's nodes.
    block_size
        The consecutive unknowns of each node. By default they are its displacements. With 3 in a
        plane or 6 in space, as in frames and shells, its angles of rotation follow those.
    device
        Where to compute.

    Returns
    -------
    array
        ``nodes * block_size`` rows. The columns are the translations and then the rotations about
        the middle of the body: 3 in a plane and 6 in space.

    Examples
    --------
    >>> from lanework.sparse import rigid_body_modes
    >>> rigid_body_modes([[0, 0], [2, 4]])
    array([[ 1.,  0.,  2.],
           [ 0.,  1., -1.],
           [ 1.,  0., -2.],
           [ 0.,  1.,  1.]])
    """
    if coordinates.ndim != 2 or coordinates.shape[1] not in _BLOCK_SIZES:
        raise ValueError(f"coordinates must have 2 or 3 columns, not the shape {coordinates.shape}")
    if coordinates.dtype.kind not in "iuf":
        raise TypeError(f"coordinates must be real numbers, not {coordinates.dtype}")
    (nodes, dimensions), place = coordinates.shape, coordinates.device
    size = dimensions if block_size is None else operator.index(block_size)
    least, most = _BLOCK_SIZES[dimensions]
    if size not in (least, most):
        raise ValueError(f"in {dimensions}-D a node has {least} or {most} unknowns, not {size}")
    modes = Buffer.empty(place, (nodes * size, most), widest_float(place))
    if nodes:
        coordinates = transfer.converted(coordinates, modes.dtype)
        low, high = reductions.min(coordinates, 0), reductions.max(coordinates, 0)
        if not all(np.isfinite(transfer.read(corner)).all() for corner in (low, high)):
            raise ValueError("the coordinates hold NaN or infinity")
        _move_rigidly.over(modes.shape)(coordinates, low, high, size, modes)
    return modes


@kernel(checked=False)
def _translate(scales: Array, scaled: bool, modes: Array) -> None:
    mode, row = index()
    modes[mode, row] = (scales[row] if scaled else 1) if row % len(modes) == mode else 0


@func
def _imbalance(row: int, total: Scalar, scales: Array, mode: Array) -> tuple[Scalar]:
    share = abs(total * scales[row] * scales[row] / mode[row]) if mode[row] else 0
    return (min(share, 1),)


def constant_modes(A: Operator, scales: Buffer, size: int) -> Buffer:
    """Return, as rows, a vector for each of a node's unknowns that moves that one alone.

    They are constant in the matrix's own units, as suits any coefficients. If the rows and columns
    have been rescaled, those that are constant after scaling to a unit diagonal come nearer.
    """
    forces, tried = Buffer.empty(scales.device, len(scales), scales.dtype), []
    for scaled in (False, True):
        modes = Buffer.empty(scales.device, (size, len(scales)), scales.dtype)
        _translate.over(modes.shape)(scales, scaled, modes)
        A.apply(modes[0], forces)
        summation = finish_rows(Finished(forces), forces, _imbalance, scales, modes[0], sums=1)
        tried.append((float(transfer.read(summation.totals())[0]), modes))
        if tried[0][0] * size < _BALANCED * len(scales):
            break
    return tried[1][1] if len(tried) > 1 and 2 * tried[1][0] < tried[0][0] else tried[0][1]


@kernel(checked=False)
def _lay_out(given: Array, modes: Array) -> None:
    mode, row = index()
    if len(modes[mode]) == len(given):
        modes[mode, row] = given[row, mode].real
    else:
        value = given[row // 2, mode // 2]
        real, imaginary = (-value.imag, value.real) if mode % 2 else (value.real, value.imag)
        modes[mode, row] = imaginary if row % 2 else real


def given_modes(vectors: Any, size: int, dtype: np.dtype[Any], paired: bool) -> Buffer:
    """Check a user's columns, and return them as rows.

    If `paired`, the matrix is a complex one's real form, and each vector v gives v and ``1j * v``.
    """
    given = admit(vectors)
    shape, given = given.shape, given[:, None] if given.ndim == 1 else given
    if given.ndim != 2 or len(given) != size or not 1 <= given.shape[1] <= MOST_MODES:
        raise ValueError(
            f"near_null_space must have {size} rows and 1 to {MOST_MODES} columns, "
            f"but its shape is {shape}"
        )
    if given.dtype.kind == "c" and not paired:
        raise TypeError(f"the near_null_space of a real matrix must be real, not {given.dtype}")
    given = transfer.converted(given, np.promote_types(dtype, np.complex64) if paired else dtype)
    modes = Buffer.empty(given.device, ((1 + paired) * given.shape[1], (1 + paired) * size), dtype)
    _lay_out.over(modes.shape)(given, modes)
    flat = modes.reshape(modes.size)
    squares = float(transfer.read(sum_of_products((flat, flat)).totals())[0])
    if size and not 0 < squares < math.inf:
        raise ValueError("near_null_space must be finite, of moderate size, and not all zero")
    return modes

"""Sparse matrices."""

from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from lanework.sparse.matrix_market import declared_symmetry, read_matrix_market
from lanework.sparse.text.opening import DAMAGED, NPY, ZIP, FilePath, first_bytes


def read_matrix(path: FilePath, *, symmetric: bool = False) -> Any:
    """Read a sparse matrix from Matrix Market (``.mtx``, ``.mtx.gz``) or SciPy's ``.npz``.

    Nothing is unpickled, and the indices are checked against the shape.

    Parameters
    ----------
    path : str or path-like
        The file. Its format is recognised by content.
    symmetric : bool
        The file holds one triangle of a symmetric matrix, though it does not say so. That triangle
        is mirrored, without conjugation, and the result is COO. Nonzero entries in both triangles
        are an error. A file whose banner says ``symmetric`` or ``hermitian`` is read as usual.

    Returns
    -------
    scipy.sparse.sparray
        COO from Matrix Market, and the saved format from ``.npz``. It takes memory for its entries
        alone, so look at its shape before converting a matrix from an unknown source.

    Raises
    ------
    ValueError
        If the file is damaged or holds something else. The message names the line or the cause.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     scipy.sparse.save_npz(f"{folder}/A.npz", scipy.sparse.eye_array(3, format="csr"))
    ...     read_matrix(f"{folder}/A.npz").shape
    (3, 3)
    """
    start = first_bytes(path)
    if NPY.match(start):
        raise ValueError(f"{path}: this is a dense .npy array; save it with scipy.sparse.save_npz")
    if ZIP.match(start):
        matrix, declared = _read_npz(path), "general"
    else:
        matrix, declared = scipy.sparse.coo_array(read_matrix_market(path)), declared_symmetry(path)
    if symmetric and declared == "skew-symmetric":
        raise ValueError(f"{path}: the banner says skew-symmetric, so the matrix is not symmetric")
    return _mirrored(path, matrix.tocoo()) if symmetric and declared == "general" else matrix


def _mirrored(path: FilePath, triangle: Any) -> Any:
    (height, width), (rows, columns), values = triangle.shape, triangle.coords, triangle.data
    if height != width:
        raise ValueError(f"{path}: a symmetric matrix is square, not {height:,} x {width:,}")
    below, above = (side & (values != 0) for side in (rows > columns, rows < columns))
    if below.any() and above.any():
        low, high = (f"({rows[k] + 1}, {columns[k] + 1})" for k in (below.argmax(), above.argmax()))
        raise ValueError(
            f"{path}: both triangles hold entries, such as {low} and {high}, so there is no one "
            "triangle to mirror; if the whole matrix is stored, leave out the symmetric option"
        )
    return with_images(triangle, below | above)


def with_images(matrix: Any, chosen: NDArray[np.bool_]) -> Any:
    """Return a COO matrix with the mirror images of some of its entries added."""
    (rows, columns), values = matrix.coords, matrix.data
    coordinates = np.append(rows, columns[chosen]), np.append(columns, rows[chosen])
    return scipy.sparse.coo_array((np.append(values, values[chosen]), coordinates), matrix.shape)


def _read_npz(path: FilePath) -> Any:
    try:
        with Path(path).open("rb") as file:
            matrix: Any = scipy.sparse.load_npz(file)  # It sets allow_pickle=False.
        # SciPy's constructors trust compressed indices, and its products then read out of bounds.
        if matrix.format in ("csr", "csc", "bsr"):
            if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
                raise ValueError("indptr must not decrease")
            matrix.check_format(full_check=True)
    except (*DAMAGED, AttributeError, KeyError) as error:
        raise ValueError(
            f"{path}: damaged, or not written by scipy.sparse.save_npz ({error})"
        ) from error
    if matrix.ndim != 2 or matrix.dtype.kind not in "biufc":
        raise ValueError(f"{path}: expected a matrix, found {matrix.dtype} of shape {matrix.shape}")
    return getattr(scipy.sparse, f"{matrix.format}_array")(matrix)

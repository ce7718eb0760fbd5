"""The files that hold matrices, vectors, tables and graphs."""

import os
import re
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse
from numpy.typing import NDArray

from lanework.sparse.matrix_market import declared_symmetry, read_matrix_market
from lanework.sparse.text.edge_lists import Edges, place_of, read_edge_list, read_node_list
from lanework.sparse.text.opening import MATRIX_MARKET, NPY, ZIP, first_bytes, unpacked_start
from lanework.sparse.text.tables import read_text_table, read_text_vector

__all__ = [
    "VECTOR_SUFFIXES",
    "Graph",
    "read_graph",
    "read_matrix",
    "read_node_weights",
    "read_table",
    "read_vector",
    "write_vector",
]

VECTOR_SUFFIXES = (".npy", ".mtx", ".txt", ".csv")
"""The endings that `write_vector` knows."""

# Neither NumPy nor zipfile has one exception for a damaged file.
_DAMAGED = (
    EOFError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


def read_matrix(path: str | os.PathLike[str], *, symmetric: bool = False) -> Any:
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


def _mirrored(path: str | os.PathLike[str], triangle: Any) -> Any:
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
    return _with_images(triangle, below | above)


def _with_images(matrix: Any, chosen: NDArray[np.bool_]) -> Any:
    """Return a COO matrix with the mirror images of some of its entries added."""
    (rows, columns), values = matrix.coords, matrix.data
    coordinates = np.append(rows, columns[chosen]), np.append(columns, rows[chosen])
    return scipy.sparse.coo_array((np.append(values, values[chosen]), coordinates), matrix.shape)


def read_vector(path: str | os.PathLike[str], *, length: int | None = None) -> NDArray[Any]:
    r"""Read a vector from ``.npy``, Matrix Market, or text with one column or one row.

    Text may be compressed with gzip, and have a byte-order mark, any line ending, blank rows, ``#``
    or ``%`` comments, quotes, and title or header rows above the numbers. A row is separated by
    semicolons, tabs, commas or spaces. Decimal commas are refused, because ``1,5`` could also be
    two numbers.

    Parameters
    ----------
    path : str or path-like
        The file. Its format is recognised by content.
    length : int, optional
        The number of values required. Give it where it is known: nothing else can tell a header
        that is a number from a value, or a deleted value from a blank row.

    Returns
    -------
    numpy.ndarray
        One-dimensional; float64, or complex128 if the file is complex.

    Raises
    ------
    ValueError
        If the file is damaged, ambiguous or of another length. The message names the line or the
        cause.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "b.csv").write_text("load\n1.5\n\n-2\n")
    ...     read_vector(f"{folder}/b.csv")
    array([ 1.5, -2. ])
    """
    stored = _read_numbers(path, lambda: read_text_vector(path, length))
    # The shape is checked first, while a sparse vector or a mapped file has taken no memory.
    if len(stored.shape) > 2 or (len(stored.shape) == 2 and 1 not in stored.shape):
        raise ValueError(f"{path}: expected one column or one row, found shape {stored.shape}")
    count = max(stored.shape, default=1) if all(stored.shape) else 0
    if length is not None and count != length:
        hint = " (is the first a header or a count?)" if count == length + 1 else ""
        raise ValueError(f"{path}: expected {length:,} values, found {count:,}{hint}")
    return _dense(stored).reshape(-1)


def read_table(path: str | os.PathLike[str], rows: int | None = None) -> NDArray[Any]:
    r"""Read a dense table, such as nodes' coordinates or several right-hand sides.

    The file is ``.npy``, Matrix Market, or text as for `read_vector` with rows of one length. A
    first column that counts the rows is left out, if the header calls it ``id``, ``node`` or
    ``index``, or leaves it unnamed as a data frame does. Two columns in which each row could be
    one number with a decimal comma need a header.

    Parameters
    ----------
    path : str or path-like
        The file. Its format is recognised by content.
    rows : int, optional
        The number of rows required. A single row of so many values is then taken as a column.

    Returns
    -------
    numpy.ndarray
        Two-dimensional, with one column for a vector; float64, or complex128 if the file is
        complex.

    Raises
    ------
    ValueError
        If the file is damaged, ambiguous or has another number of rows. The message names the line
        or the cause.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "nodes.csv").write_text("node,x,y\n1,0,0.5\n2,1,0.5\n")
    ...     read_table(f"{folder}/nodes.csv", rows=2)
    array([[0. , 0.5],
           [1. , 0.5]])
    """
    stored = _read_numbers(path, lambda: read_text_table(path, rows))
    if len(stored.shape) > 2:
        raise ValueError(f"{path}: expected rows and columns, found shape {stored.shape}")
    height, width = (*stored.shape, 1, 1)[:2]
    if (height, width) == (1, rows):
        height, width = width, height
    if rows is not None and height != rows:
        hint = " (is it transposed?)" if width == rows else ""
        hint = " (is the first a header or a count?)" if height == rows + 1 else hint
        raise ValueError(f"{path}: expected {rows:,} rows, found {height:,}{hint}")
    return _dense(stored).reshape(height, width)


def write_vector(path: str | os.PathLike[str], vector: NDArray[Any]) -> None:
    """Write a vector, or several as columns, so that reading gives the same values back.

    Parameters
    ----------
    path : str or path-like
        The file. Its ending chooses the format: ``.npy``, ``.mtx``, or ``.txt`` or ``.csv`` with
        a line for each row. In text, a complex number looks like ``1.5-2.0j``.
    vector : numpy.ndarray
        Real or complex, of shape (n,) for `read_vector` or (n, k) for `read_table`.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_vector(f"{folder}/x.mtx", np.array([0.1, 2.0]))
    ...     read_vector(f"{folder}/x.mtx")
    array([0.1, 2. ])
    """
    suffix, vector = Path(path).suffix.lower(), np.asarray(vector)
    if suffix not in VECTOR_SUFFIXES:
        raise ValueError(f"{path}: the name must end in one of {', '.join(VECTOR_SUFFIXES)}")
    if vector.ndim not in (1, 2):
        raise ValueError(f"expected the shape (n,) or (n, k), not {vector.shape}")
    with Path(path).open("wb") as file:
        if suffix == ".npy":
            np.save(file, vector)
            return
        table = _dense(vector[:, None] if vector.ndim == 1 else vector)
        if suffix == ".mtx":
            scipy.io.mmwrite(file, table, symmetry="general")
            return
        # The "#" keeps the point of a whole number, without which "1,5" would be ambiguous.
        cell = "%.17g" if table.shape[1] == 1 else "%#.17g"
        cell += "%+.17gj" if table.dtype.kind == "c" else ""
        separator = "," if suffix == ".csv" else " "
        np.savetxt(file, table.view(np.float64), separator.join([cell] * table.shape[1]))


@dataclass(frozen=True)
class Graph:
    """What `read_graph` found.

    Attributes
    ----------
    matrix : scipy.sparse.coo_array
        ``matrix[i, j]`` weighs the edge from ``nodes[i]`` to ``nodes[j]``. Repeated edges add up.
    nodes : numpy.ndarray
        In ascending order: integers, or else strings. Those of Matrix Market count from 1, and
        those of ``.npz`` from 0.
    edges : int
        How many the file holds. An undirected edge is one.
    directed, weighted : bool
        Whether edges lead one way only, and whether they have weights other than 1.

    Examples
    --------
    >>> graph = Graph(scipy.sparse.coo_array((2, 2)), np.array([10, 70]), 0, True, False)
    >>> graph.index(70)
    1
    """

    matrix: Any
    nodes: NDArray[Any]
    edges: int
    directed: bool
    weighted: bool

    def index(self, node: int | str) -> int:
        """Return a node's row in the matrix, or raise `ValueError`."""
        if (place := place_of(str(node), self.nodes)) is None:
            raise ValueError(f"the graph has no node {node!r}")
        return place


def read_graph(
    path: str | os.PathLike[str],
    *,
    undirected: bool = False,
    weighted: bool = True,
    header: bool | None = None,
    columns: Sequence[int | str] | None = None,
    separator: str | None = None,
) -> Graph:
    r"""Read a graph from an edge list, Matrix Market or SciPy's ``.npz``.

    An edge list has a source, a target and perhaps a weight on each line. It is UTF-8 text, and may
    be compressed with gzip, and have comments, blank rows, titles, a header and quoted names.

    Parameters
    ----------
    path : str or path-like
        The file. Its format is recognised by content.
    undirected : bool
        Each edge also leads back. A self-loop counts once. A Matrix Market file that is declared
        symmetric is undirected already, as is an edge list that begins with ``% sym``.
    weighted : bool
        If false, each edge has the weight 1, whatever else the file holds.
    header : bool, optional
        Whether an edge list has a header. By default, a row is one if it has words above numbers,
        or names such as ``source`` and ``target``.
    columns : sequence of int or str, optional
        The source's, the target's and perhaps the weight's, by name or counted from 1.
    separator : str, optional
        A space stands for any blanks. By default, the first of tab, ``;``, ``,``, ``|``, ``->``,
        ``::``, space and ``:`` that splits most of the first lines.

    Returns
    -------
    Graph

    Raises
    ------
    ValueError
        If the file is damaged or ambiguous, or a weight is negative or not finite. The message
        names the line or the cause.

    Warns
    -----
    UserWarning
        Of each guess that may be wrong, such as a skipped title.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "links.csv").write_text('from,to,weight\nNA,"Doe, J",2\n007,NA,1\n')
    ...     graph = read_graph(f"{folder}/links.csv")
    >>> graph.nodes.tolist()
    ['007', 'Doe, J', 'NA']
    >>> graph.matrix.toarray()
    array([[0., 0., 1.],
           [0., 0., 0.],
           [0., 2., 0.]])
    """
    if separator is not None and (not separator or set(separator) & set('"\r\n')):
        raise ValueError(f"the separator cannot be {separator!r}")
    start, mirrored = unpacked_start(path), False
    if NPY.match(start) or MATRIX_MARKET.match(start) or (ZIP.match(start) and b"\0" in start):
        if (header, columns, separator) != (None, None, None):
            raise ValueError(f"{path}: this is a matrix, which has no header, columns or separator")
        nodes, sources, targets, weights = _edges_of_matrix(path, weighted)
        mirrored = not ZIP.match(start) and declared_symmetry(path) != "general"
    elif b"\0" in start:
        raise ValueError(
            f"{path}: the file is binary or UTF-16; unpack a .tar.gz or .zip first, and save "
            "text as UTF-8"
        )
    else:
        undirected = undirected or bool(re.match(rb"% sym \w+\s", start))  # As KONECT declares it.
        nodes, sources, targets, weights = read_edge_list(
            path, separator, header, columns, weighted
        )
    edges = int(np.count_nonzero(sources >= targets)) if mirrored else len(sources)
    weighted = weights is not None and bool((weights != 1).any())
    weights = np.ones(len(sources)) if weights is None else weights
    matrix = scipy.sparse.coo_array((weights, (sources, targets)), (len(nodes), len(nodes)))
    if undirected and not mirrored:
        matrix = _with_images(matrix, sources != targets)
    return Graph(matrix, nodes, edges, not (undirected or mirrored), weighted)


def _edges_of_matrix(path: str | os.PathLike[str], weighted: bool) -> Edges:
    matrix, first = read_matrix(path).tocoo(), 0 if ZIP.match(first_bytes(path)) else 1
    (height, width), (sources, targets), weights = matrix.shape, matrix.coords, matrix.data
    if height != width or not height:
        raise ValueError(
            f"{path}: a graph's matrix is square and not empty, but this is {height:,} x {width:,}"
        )
    if weighted:
        wrong = (weights.imag != 0) | ~np.isfinite(weights) | (weights.real < 0)
        for k in np.flatnonzero(wrong)[:1]:
            raise ValueError(
                f"{path}: the weight at ({sources[k] + first}, {targets[k] + first}) is "
                f"{weights[k]}; it must be real, finite and not negative, or else ignored with "
                "weighted=False"
            )
    kept = weights.real.astype(np.float64) if weighted else None
    return Edges(np.arange(first, height + first), sources, targets, kept)


def read_node_weights(path: str | os.PathLike[str], graph: Graph) -> NDArray[np.float64]:
    r"""Read a weight for each node of a graph, such as PageRank's personalization.

    Parameters
    ----------
    path : str or path-like
        Text with a node on each line, and after it a weight unless that is 1. Other nodes get 0.
        Or a ``.npy`` or Matrix Market vector, in the order of ``graph.nodes``.
    graph : Graph
        Whose nodes they are.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "links.txt").write_text("a b\nb c\n")
    ...     _ = Path(folder, "seeds.txt").write_text("c 3\na\n")
    ...     read_node_weights(f"{folder}/seeds.txt", read_graph(f"{folder}/links.txt"))
    array([1., 0., 3.])
    """
    start = unpacked_start(path)
    if NPY.match(start) or MATRIX_MARKET.match(start) or b"\0" in start:
        return read_vector(path, length=len(graph.nodes))
    return read_node_list(path, graph.nodes)


def _read_numbers(path: str | os.PathLike[str], read_text: Callable[[], NDArray[Any]]) -> Any:
    """Return what a file holds, in a form that takes no memory for a shape that it only claims."""
    start = first_bytes(path)
    if NPY.match(start):
        return _read_npy(path)
    if ZIP.match(start) and b"\0" in start:
        raise ValueError(f"{path}: this is a .npz or another zip file; save the array as .npy")
    if MATRIX_MARKET.match(start := unpacked_start(path)):
        return read_matrix_market(path)
    if b"\0" in start:
        raise ValueError(f"{path}: the file is binary or UTF-16; save it as .npy or UTF-8 text")
    return read_text()


def _dense(stored: Any) -> NDArray[Any]:
    dense = stored if isinstance(stored, np.ndarray) else stored.toarray()
    return np.array(dense, np.complex128 if dense.dtype.kind == "c" else np.float64, order="C")


def _read_npz(path: str | os.PathLike[str]) -> Any:
    try:
        with Path(path).open("rb") as file:
            matrix: Any = scipy.sparse.load_npz(file)  # It sets allow_pickle=False.
        # SciPy's constructors trust compressed indices, and its products then read out of bounds.
        if matrix.format in ("csr", "csc", "bsr"):
            if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
                raise ValueError("indptr must not decrease")
            matrix.check_format(full_check=True)
    except (*_DAMAGED, AttributeError, KeyError) as error:
        raise ValueError(
            f"{path}: damaged, or not written by scipy.sparse.save_npz ({error})"
        ) from error
    if matrix.ndim != 2 or matrix.dtype.kind not in "biufc":
        raise ValueError(f"{path}: expected a matrix, found {matrix.dtype} of shape {matrix.shape}")
    return getattr(scipy.sparse, f"{matrix.format}_array")(matrix)


def _read_npy(path: str | os.PathLike[str]) -> NDArray[Any]:
    try:
        # Mapping checks the header's shape against the file's size, and allocates nothing.
        stored: NDArray[Any] = np.load(path, mmap_mode="r", allow_pickle=False)
    except _DAMAGED as error:
        raise ValueError(f"{path}: cut short, damaged or not numbers ({error})") from error
    if stored.dtype.kind not in "biufc":
        raise ValueError(f"{path}: expected numbers, found {stored.dtype}")
    return stored

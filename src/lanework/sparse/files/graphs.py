"""Graphs, and weights of their nodes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from lanework.sparse.files.matrices import read_matrix, with_images
from lanework.sparse.files.tables import read_vector
from lanework.sparse.matrix_market import declared_symmetry
from lanework.sparse.text.edge_lists import Edges, place_of, read_edge_list, read_node_list
from lanework.sparse.text.opening import (
    MATRIX_MARKET,
    NPY,
    ZIP,
    FilePath,
    first_bytes,
    unpacked_start,
)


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
    path: FilePath,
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
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = pathlib.Path(folder, "g.csv").write_text('from,to,w\nNA,"Doe, J",2\n007,NA,1\n')
    ...     graph = read_graph(f"{folder}/g.csv")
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
        matrix = with_images(matrix, sources != targets)
    return Graph(matrix, nodes, edges, not (undirected or mirrored), weighted)


def _edges_of_matrix(path: FilePath, weighted: bool) -> Edges:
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


def read_node_weights(path: FilePath, graph: Graph) -> NDArray[np.float64]:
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
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = pathlib.Path(folder, "links.txt").write_text("a b\nb c\n")
    ...     _ = pathlib.Path(folder, "seeds.txt").write_text("c 3\na\n")
    ...     read_node_weights(f"{folder}/seeds.txt", read_graph(f"{folder}/links.txt"))
    array([1., 0., 3.])
    """
    start = unpacked_start(path)
    if NPY.match(start) or MATRIX_MARKET.match(start) or b"\0" in start:
        return read_vector(path, length=len(graph.nodes))
    return read_node_list(path, graph.nodes)

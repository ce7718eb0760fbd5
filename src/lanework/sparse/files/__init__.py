"""The files that hold matrices, vectors, tables and graphs."""

from lanework.lang.imports import EVERYTHING

__lazy_modules__ = EVERYTHING

from lanework.sparse.files.graphs import Graph, read_graph, read_node_weights
from lanework.sparse.files.matrices import read_matrix
from lanework.sparse.files.tables import VECTOR_SUFFIXES, read_table, read_vector, write_vector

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

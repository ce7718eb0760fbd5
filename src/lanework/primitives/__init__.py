"""Parallel building blocks, with the same bits on every device."""

from lanework.lang.imports import EVERYTHING

__lazy_modules__ = EVERYTHING

from lanework.primitives.cells import CellList, Neighbour, cell_list
from lanework.primitives.compaction import compact
from lanework.primitives.distinct import unique
from lanework.primitives.hashing.table import HashTable
from lanework.primitives.hashing.view import TableView
from lanework.primitives.histograms import bincount, histogram
from lanework.primitives.mapping import map_reduce, reduce
from lanework.primitives.neighbourhoods import (
    NeighbourLists,
    neighbour_counts,
    neighbour_lists,
    neighbour_pairs,
)
from lanework.primitives.reductions import argmax, argmin, dot, max, min, sum
from lanework.primitives.scans import cumsum, scan
from lanework.primitives.searching import searchsorted
from lanework.primitives.segments import segment_sum
from lanework.primitives.selection import TopK, top_k
from lanework.primitives.sorting import argsort, sort

__all__ = [
    "CellList",
    "HashTable",
    "Neighbour",
    "NeighbourLists",
    "TableView",
    "TopK",
    "argmax",
    "argmin",
    "argsort",
    "bincount",
    "cell_list",
    "compact",
    "cumsum",
    "dot",
    "histogram",
    "map_reduce",
    "max",
    "min",
    "neighbour_counts",
    "neighbour_lists",
    "neighbour_pairs",
    "reduce",
    "scan",
    "searchsorted",
    "segment_sum",
    "sort",
    "sum",
    "top_k",
    "unique",
]

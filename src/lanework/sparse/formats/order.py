"""The one order in which every format adds up a row.

A row is added from 0, left to right, as in SciPy. One of more than `PIECE` entries is cut into
pieces of so many consecutive entries, which are each added in that way. The pieces then meet in a
binary tree by index: neighbours first, and an odd last one is carried::

    ((p0 + p1) + (p2 + p3)) + p4

Any run of 2^k pieces that begins at a multiple of 2^k is a subtree, so it may be added by itself. A
sum that began at 0 is never -0.0, so adding a zero for a missing term or piece changes nothing.
"""

from __future__ import annotations

from typing import Any

from lanework.lang.function import func
from lanework.lang.intrinsics import local
from lanework.lang.types import Array, Scalar

PIECE = 128

LEVELS = 32
"""The depth of a tree, which is enough for a row of 2^39 entries."""


@func
def times(value: Scalar, element: Scalar, kind: Any) -> Scalar:
    """Return an entry's term. Both factors are converted first, as in SciPy."""
    return kind(value) * kind(element)


@func
def join_piece(tree: Array, number: int, total: Scalar) -> None:
    """Enter the sum of piece `number`, after all those before it, in ``local(LEVELS, dtype)``.

    The tree counts in binary: level k holds a subtree of 2^k pieces that waits for its partner.
    """
    level = 0
    while number >> level & 1:
        total = tree[level] + total
        level += 1
    tree[level] = total


@func
def tree_total(tree: Array, pieces: int) -> Scalar:
    """Return the sum of a tree that so many pieces have joined."""
    total, level = tree.dtype.type(0), 0
    while pieces >> level:
        if pieces >> level & 1:
            total = tree[level] + total
        level += 1
    return total


@func
def add_pieces(piece: Any, pieces: int, dtype: Any, *arguments: Any) -> Scalar:
    """Add up ``piece(number, *arguments)`` in the tree, in one thread."""
    tree, total = local(LEVELS, dtype), dtype.type(0)
    for number in range(pieces):
        total = piece(number, *arguments)
        if pieces > 1:
            join_piece(tree, number, total)
    return tree_total(tree, pieces) if pieces > 1 else total

"""Parallel building blocks, with the same bits on every device."""

from lanework.primitives.reductions import dot, sum

__all__ = ["dot", "sum"]

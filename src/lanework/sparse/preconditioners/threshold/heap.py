"""A binary heap of integers, least first, in the first `size` places of an array."""

from __future__ import annotations

from lanework.lang.function import func
from lanework.lang.types import Array


@func
def push(heap: Array, size: int, key: int) -> int:
    """Add a key, and return the new size."""
    place = size
    while place > 0 and heap[(place - 1) >> 1] > key:
        heap[place] = heap[(place - 1) >> 1]
        place = (place - 1) >> 1
    heap[place] = key
    return size + 1


@func
def pop(heap: Array, size: int) -> tuple[int, int]:
    """Remove the least key, and return it and the new size."""
    least, last = int(heap[0]), heap[size - 1]
    place, child = 0, 1
    while child < size - 1:
        child += int(heap[child + 1] < heap[child])
        if last <= heap[child]:
            break
        heap[place] = heap[child]
        place, child = child, 2 * child + 1
    heap[place] = last
    return least, size - 1

"""Bands of rows times a vector on a GPU, one window of consecutive chunks at a time.

With a thread for each row, a warp would read from many bands at once, and wait for its cache. So
all threads of a block form the terms of a window in the order of memory, and then each row's thread
adds up its own.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from lanework.lang.block import pairwise
from lanework.lang.function import func
from lanework.lang.intrinsics import (
    barrier,
    block_index,
    block_threads,
    shared,
    thread_index,
    unroll,
)
from lanework.lang.types import Array, Const
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.formats.lines import MOST_PIECES, ROWS, TOP, Lines
from lanework.sparse.formats.order import times

_THREADS = 128
_PACKETS = 4
# A block's last window is part empty, so it takes up to so many.
_WINDOWS = 8


@func
def _form_terms(A: Lines, x: Array, first: int, count: int, size: int, terms: Array) -> None:
    """Write the terms of so many chunks from `first` on, in packets of `size` neighbours."""
    each, kind = A.depth // size, terms.dtype.type
    places = tuple(n * block_threads() + thread_index() for n in unroll(_PACKETS))
    loaded: tuple[Any, ...] = ()
    for place in places:
        packet = np.uint32(min(place, count * A.height * each - 1))
        chunk, row = divmod(packet // each, A.height)
        line = ((first + int(chunk)) * each + int(packet % each)) * size
        slot = (first * A.height * each + int(packet)) * size
        loaded += tuple(
            (A.masks[line + k] >> row & 1 != 0, A.values[slot + k], A.columns[line + k])
            for k in unroll(size)
        )
    formed = tuple(times(value, x[column], kind) for _, value, column in loaded)
    for k, term in enumerate(formed):
        terms[places[k // size] * size + k % size] = term if loaded[k][0] else kind(0)


@kernel(checked=False)
def _multiply(A: Lines, x: Array, y: Array, partials: Array, tasks: int, size: Const[int]) -> None:
    """A block takes so many `tasks`, with a thread for each row of each of their pieces."""
    thread, kind = thread_index(), y.dtype.type
    terms = shared(_PACKETS * size * block_threads(), kind)
    window = len(terms) // (A.height * A.depth)
    first = block_index() * tasks * A.pieces
    last = min(first + tasks * A.pieces, len(A.starts) - 1)
    number, row = first + thread // A.height, thread % A.height
    start, stop = int(A.starts[min(number, last)]), int(A.starts[min(number + 1, last)])
    total, end = kind(0), int(A.starts[last])
    for before in range(int(A.starts[first]), end, window):
        _form_terms(A, x, before, min(window, end - before), size, terms)
        barrier()
        for chunk in range(max(start - before, 0), min(stop - before, window)):
            for line in unroll(A.depth):
                total += terms[A.slot(chunk, row, line)]
        barrier()
    terms[thread] = total
    barrier()
    task = block_index() * tasks + thread // A.height
    if thread < tasks * A.height and task < len(A.tasks) and row < A.tasks[task, ROWS]:
        own = (thread - row) * A.pieces + row
        pieces = (
            terms[own + p * A.height] if p < A.pieces else kind(0) for p in unroll(MOST_PIECES)
        )
        total = pairwise(tuple(pieces))
        if partials is not None and task < A.partial:
            partials[task * A.height + row, 0] = total
        else:
            y[A.tasks[task, TOP] + row] = total


def multiply_by_windows(A: Lines, x: Buffer, y: Buffer) -> None:
    """Write ``A @ x`` to `y`."""
    tuning, count, slots = y.device.tuning, len(A.tasks), max(len(A.values), 1)
    threads = min(_THREADS, tuning.streaming_threads)
    size = min(tuning.neighbours(y.dtype), A.depth)
    window = _PACKETS * size * threads
    # A small matrix is spread over the device, with most of one window for each block.
    wanted = min(_WINDOWS * window, max(4 * window // 5, slots // (4 * tuning.blocks_to_fill)))
    tasks = min(max(1, wanted * count // slots), threads // (A.height * A.pieces))
    partials = A.room_for_partials(y[:, None])
    _multiply.blocks(-(-count // tasks), threads)(A, x, y, partials, tasks, size)
    A.fold(partials, y[:, None])

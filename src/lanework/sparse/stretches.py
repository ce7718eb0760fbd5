"""One launch that looks at every element of some arrays, and leaves a few integers.

Integers come out the same in any order, so a block can enter its findings by an atomic, and no
second launch has to join them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from lanework.lang.function import func
from lanework.lang.intrinsics import block_index, block_threads, grid_shape, thread_index
from lanework.runtime.device import Device
from lanework.runtime.kernel import Kernel

_LEAST_STRETCH = 4096
_WAVES = 4


def over_stretches[**P](launched: Kernel[P], device: Device, size: int) -> Callable[P, None]:
    """Return the launcher of a kernel that goes through `own_stretch` of up to `size` elements."""
    blocks = min(size // _LEAST_STRETCH + 1, _WAVES * device.tuning.blocks_to_fill)
    return launched.blocks(blocks, device.tuning.streaming_threads)


@func
def own_stretch(size: int) -> Iterator[int]:
    """Yield a thread's share of the numbers below `size`."""
    threads = block_threads()
    each = -(-size // (grid_shape() * threads)) * threads
    first = min(block_index() * each, size)
    stop = min(first + each, size)
    whole = stop - (stop - first) % threads
    # Apart from the ragged end, no access needs a mask.
    for start in range(first, whole, threads):
        yield start + thread_index()
    if whole + thread_index() < stop:
        yield whole + thread_index()

"""The product of slices that hold each 256 rows, in their own order or in another."""

from __future__ import annotations

from typing import Any, NamedTuple

from lanework.lang.function import func
from lanework.lang.intrinsics import (
    barrier,
    block_index,
    block_threads,
    shared,
    thread_index,
    unroll,
)
from lanework.lang.types import WARP, Array, Const, Scalar
from lanework.runtime.kernel import kernel
from lanework.sparse.formats.columns import PAGES, WINDOW
from lanework.sparse.formats.lengths import scattering_threads
from lanework.sparse.formats.slice_sums import Reader

# Unless a launch fills the device more often than this, its time is that of one block.
_WAVES = 2


class _Window(NamedTuple):
    totals: Array

    @func
    def total(self, row: int) -> Scalar:
        return self.totals[row % WINDOW]


@func
def _with_table(reader: Reader) -> Reader:
    """Bring the window's pages into shared memory, if it has any."""
    pages = reader.A.columns.pages
    if pages is None:
        return reader
    table = shared((1, PAGES), pages.dtype)
    for place in range(thread_index(), PAGES, block_threads()):
        table[0, place] = pages[block_index(), place]
    barrier()
    return reader._replace(table=table)


class WindowProduct(NamedTuple):
    """`owners` has each slot's row within its window, or is None if the rows are in order.

    Unless `filled` is None, the totals of a window's slots from that one on are in `y` already.
    """

    reader: Reader
    owners: Array
    filled: Array
    y: Array

    @func
    def owner(self, slot: int) -> int:
        """Return a slot's row within its window."""
        return slot % WINDOW if self.owners is None else int(self.owners[slot])

    @func
    def by_block(self) -> _Window:
        """Work out the totals of the block's window."""
        totals, height = shared(WINDOW, self.y.dtype), self.reader.A.height
        first, threads = block_index() * WINDOW, block_threads()
        if threads == 1:
            for number in range(first // height, (first + WINDOW) // height):
                for slot, total in self.reader.slice_totals(number):
                    totals[self.owner(slot)] = total
        else:
            reader = _with_table(self.reader)
            for turn in unroll(WINDOW // threads, when=2 * threads >= WINDOW):
                # Slices are sorted, so the warps take them forwards and backwards in turn.
                slot = first + turn * threads + (thread_index() ^ turn % 2 * (threads - WARP))
                owner = self.owner(slot)
                totals[owner] = reader.slot_total(slot // height, thread_index() % height)
        if self.filled is not None:
            barrier()
            for slot in range(
                first + int(self.filled[block_index()]) + thread_index(), first + WINDOW, threads
            ):
                totals[self.owner(slot)] = self.y[first + self.owner(slot)]
        barrier()
        return _Window(totals)

    def launch(self, finish: Any, *arguments: Any) -> None:
        """Call ``finish(row, total, *arguments)`` for each row."""
        windows, threads = -(-len(self.y) // WINDOW), scattering_threads(self.y)
        if windows > _WAVES * self.y.device.tuning.blocks_to_fill:
            # With a long and a short slice each, no warp idles while the block holds its place.
            threads = min(threads, WINDOW // 2)
        _multiply.blocks(windows, threads)(self, finish, arguments)


@kernel(checked=False)
def _multiply(product: WindowProduct, finish: Const[Any], arguments: Any) -> None:
    window, first = product.by_block(), block_index() * WINDOW
    for own in range(thread_index(), min(WINDOW, len(product.y) - first), block_threads()):
        finish(first + own, window.totals[own], *arguments)

"""The segmented sum that joins the pieces of long rows, or their subtrees, in the row's tree."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from lanework.lang import warp
from lanework.lang.block import pairwise
from lanework.lang.function import func
from lanework.lang.intrinsics import index, lane, local, trailing_zeros, unroll
from lanework.lang.types import WARP, Array, Const, Scalar
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.formats.order import LEVELS, PIECE, add_pieces, join_piece, tree_total
from lanework.sparse.formats.stages import Stage

if TYPE_CHECKING:
    from lanework.sparse.model.statistics import Statistics

# A thread adds so many neighbouring sums, and a warp 32 times as many.
_BY_THREAD = 8
_BY_WARP = _BY_THREAD * WARP


class _Sums(NamedTuple):
    sums: Array
    places: Array

    @func
    def get(self, number: int) -> Scalar:
        return self.sums[number if self.places is None else self.places[number]]

    @func
    def by_thread(self, first: int, count: int) -> Scalar:
        """Add up the first few of `count` sums."""
        zero = self.sums.dtype.type(0)
        return pairwise(
            tuple(self.get(first + k) if k < count else zero for k in unroll(_BY_THREAD))
        )

    @func
    def by_warp(self, first: int, count: int) -> Scalar:
        tree, rounds = local(LEVELS, self.sums.dtype), -(-count // _BY_WARP)
        for number in range(rounds):
            before = number * _BY_WARP + lane() * _BY_THREAD
            total = self.by_thread(first + before, count - before)
            for level in unroll(5):
                total += warp.shuffle(total, lane() ^ 1 << level)
            join_piece(tree, number, total)
        return tree_total(tree, rounds)


@func
def _sum_at(number: int, sums: _Sums, first: int) -> Scalar:
    return sums.get(first + number)


@kernel(checked=False)
def _join_by_threads(segments: Array, sums: _Sums, finish: Const[Any], arguments: Any) -> None:
    target, first, count = segments[index()]
    total = add_pieces(_sum_at, int(count), sums.sums.dtype, sums, int(first))
    finish(int(target), total, *arguments)


@kernel(checked=False)
def _join_by_warps(
    segments: Array, warps: int, sums: _Sums, finish: Const[Any], arguments: Any
) -> None:
    # The longest rows are often neighbours, so those go to different warps.
    line = lane() * warps + index() // WARP
    target = first = count = 0
    if line < len(segments):
        target, first, count = tuple(int(segments[line, k]) for k in unroll(3))
    total, waiting = sums.by_thread(first, count), warp.ballot(count > _BY_THREAD)
    while waiting:
        owner = trailing_zeros(waiting)
        found = sums.by_warp(warp.shuffle(first, owner), warp.shuffle(count, owner))
        total = found if lane() == owner else total
        waiting &= waiting - 1
    if line < len(segments):
        finish(target, total, *arguments)


@func
def put(place: int, total: Scalar, sums: Array) -> None:
    """Finish a join by storing its total among the sums."""
    sums[place] = total


def join(
    segments: Buffer, sums: Buffer, places: Buffer | None, finish: Any, *arguments: Any
) -> None:
    """Call ``finish(target, total, *arguments)`` for each line of a target, a start and a count.

    The total is that of so many of `sums`, or of ``sums[places]``, from the start on.
    """
    tuning, terms = sums.device.tuning, _Sums(sums, places)
    if tuning.serial_blocks:
        _join_by_threads.blocks(len(segments), 1)(segments, terms, finish, arguments)
        return
    threads = tuning.streaming_threads
    spread = min(-(-len(segments) * WARP // threads), tuning.blocks_to_fill)
    blocks = max(spread, -(-len(segments) // threads))
    launch = _join_by_warps.blocks(blocks, threads)
    launch(segments, blocks * threads // WARP, terms, finish, arguments)


def join_stages(A: Statistics, most: int | None = None) -> list[Stage]:
    """Return the launches that join the long rows, first in groups if they have `most` entries."""
    lengths, stages = A.lengths, []
    if most and lengths.groups:
        stages.append(Stage("join", 0, lengths.groups, chain=most / PIECE))
    sums, chain = lengths.long_pieces, (min(lengths.longest, most or lengths.longest)) / PIECE
    stages.append(Stage("join", sums * A.element_bytes, lengths.long_rows, sums, chain=chain))
    return stages if lengths.long_rows else []

"""The one order in which Lanework adds, and the means to fuse such sums into other kernels.

A leaf is 256 consecutive terms, seen as 8 rows of 32 lanes. Its rows are added in a binary tree by
index, then its lanes as `lanework.warp.sum` does, and then the leaves in a binary tree by index. A
missing term is -0.0, which changes nothing. Every way of cutting up that tree gives the same bits,
so each device cuts it as suits it::

    summation = Summation(device, n, sums=1)
    summation.launch(kernel)(summation.sweep, x, y)     # the kernel calls sweep.run(term, x, y)
    consumer.blocks(...)(summation.partials(), ...)     # which calls partials.total(0)
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from lanework.lang import warp
from lanework.lang.block import from_each_warp, pairwise
from lanework.lang.function import func
from lanework.lang.intrinsics import (
    barrier,
    block_index,
    block_threads,
    lane,
    shared,
    thread_index,
    unroll,
)
from lanework.lang.types import WARP, Array, Const, Scalar
from lanework.runtime.buffer import Buffer
from lanework.runtime.device import Device
from lanework.runtime.kernel import Kernel, kernel

DISTANCES = (32, 64, 128, 16, 8, 4, 2, 1)
"""How far apart the terms of a leaf are that pair up, in each round."""

_ROWS = 8
_LEAF = _ROWS * WARP
# In a fold, each thread begins with so many neighbouring partial sums.
_FOLDED_BY_THREAD = 4
_FOLDED_BY_WARP = _FOLDED_BY_THREAD * WARP
# With fewer waves of blocks than this, the last one leaves much of the device idle.
_WAVES = 4


class Sweep(NamedTuple):
    """How the blocks of one launch go through `size` elements, and where they leave their sums.

    A warp takes `rows` rows of a leaf, and where that is all 8, `turns` leaves one after another.
    """

    size: int
    turns: np.uint8
    rows: Const[int]
    unrolled: Const[bool]
    sums: Const[int]
    partials: Array

    @func
    def run(self, term: Any, *arguments: Any) -> None:
        """Call ``term(i, inside, *arguments)`` for each element, and add up the tuples it returns.

        Whole warps make the call, with neighbouring `i` from a multiple of 32. Where `inside` is
        false, `i` is past the end and the result is ignored.
        """
        warps, own = block_threads() // WARP, thread_index() // WARP
        sharing, turns = _ROWS // self.rows, int(self.turns)
        if self.sums:
            tile = shared((self.sums, WARP if sharing == 1 else warps * WARP), self.partials.dtype)
        for turn in range(turns) if sharing == 1 else unroll(1):
            first = ((block_index() * turns + turn) * warps + own) * self.rows * WARP
            if self.unrolled and first <= self.size - self.rows * WARP:
                values = self.add_whole_rows(first + lane(), self.rows, term, arguments)
            else:
                values = self.add_rows(first, self.rows, term, arguments)
            for k in unroll(self.sums):
                if sharing > 1:
                    tile[k, thread_index()] = values[k]
                else:
                    leaf = warp.sum(values[k])
                    if lane() == 0:
                        tile[k, turn * warps + own] = leaf
        if self.sums:
            barrier()
            for before in unroll(0, self.sums, warps, when=self.sums <= warps):
                if before + own < self.sums:
                    total = self.add_leaves(tile[before + own], warps, sharing)
                    if lane() == 0:
                        self.partials[before + own, block_index()] = total

    @func
    def add_whole_rows(self, i: int, rows: int, term: Any, arguments: Any) -> Any:
        """Add up some rows' terms with no branch between them, so that their loads overlap."""
        terms = tuple(term(i + row * WARP, True, *arguments) for row in unroll(rows))
        return tuple(pairwise(tuple(each[k] for each in terms)) for k in unroll(self.sums))

    @func
    def add_rows(self, first: int, rows: int, term: Any, arguments: Any) -> tuple[Scalar, ...]:
        """Add up some rows' terms, lane by lane."""
        totals = tuple(_nothing(self.partials) for _ in unroll(self.sums))
        if rows == 1:
            if first < self.size:
                inside = lane() < self.size - first
                values = term(first + lane(), inside, *arguments)
                totals = tuple(values[k] if inside else totals[k] for k in unroll(self.sums))
            return totals
        for half in range(2):
            values = self.add_rows(first + half * (rows // 2 * WARP), rows // 2, term, arguments)
            totals = tuple(totals[k] + values[k] for k in unroll(self.sums))
        return totals

    @func
    def add_leaves(self, tile: Array, warps: int, sharing: int) -> Scalar:
        """Finish a block's sum from what its warps left."""
        if sharing == 1:
            return _by_index(tile[lane()] if lane() < int(self.turns) * warps else _nothing(tile))
        rows = tuple(tile[w * WARP + lane()] for w in unroll(warps))
        leaves = tuple(pairwise(rows[w : w + sharing]) for w in unroll(0, warps, sharing))
        return pairwise(tuple(warp.sum(leaf) for leaf in leaves))


@func
def _nothing(array: Array) -> Scalar:
    return array.dtype.type(-0.0)


@func
def _by_index(value: Scalar) -> Scalar:
    """Add a warp's values with neighbours first, which is how its scan reaches the last lane."""
    return warp.shuffle(warp.scan(value), WARP - 1)


class Partials(NamedTuple):
    """For each sum, at most `capacity` subtrees that a block can finish by itself."""

    values: Array
    capacity: Const[int]

    @func
    def total(self, which: int, first: int = 0) -> Scalar:
        """Return one sum, or its subtree from `first` on. The whole block must call this."""
        row = self.values[which]
        if self.capacity == 1:
            return row[first]
        alone = self.capacity == _FOLDED_BY_WARP
        start = first + _FOLDED_BY_THREAD * (lane() if alone else thread_index())
        places = tuple(start + k for k in unroll(_FOLDED_BY_THREAD))
        value = _by_index(
            pairwise(tuple(row[k] if k < len(row) else _nothing(row) for k in places))
        )
        return value if alone else pairwise(from_each_warp(value, "sum"))


@kernel(checked=False)
def _fold(partials: Partials, folded: Array) -> None:
    which, part = divmod(block_index(), folded.shape[1])
    total = partials.total(which, part * partials.capacity)
    if thread_index() == 0:
        folded[which, part] = total


def widest_float(device: Device) -> np.dtype[Any]:
    """Return float64, or float32 on a device that lacks it."""
    return np.dtype(np.float64 if device.limits.float64 else np.float32)


@functools.lru_cache(maxsize=256)
def _layout(device: Device, size: int, heavy: bool) -> tuple[int, int, int]:
    """Return the blocks, the turns and the rows of a sweep."""
    tuning, leaves = device.tuning, max(1, -(-size // _LEAF))
    warps, fill = tuning.streaming_threads // WARP, tuning.blocks_to_fill
    sharing, turns = warps, 1
    while sharing > 1 and not heavy and leaves * sharing > warps * fill:
        sharing //= 2
    while sharing == 1 and turns * warps < WARP and leaves >= 2 * turns * warps * fill * _WAVES:
        turns *= 2
    return -(-leaves * sharing // (turns * warps)), turns, _ROWS // sharing


class Summation:
    """The launch shape and the scratch memory for `sums` sums of `size` terms each.

    Their `dtype` is by default the `widest_float`.

    A `heavy` term is much code, and reads its neighbours' data: it is compiled once, and a block
    takes as few elements as it can, so that neighbours are in the cache at the same time.
    """

    def __init__(
        self,
        device: Device,
        size: int,
        sums: int,
        dtype: DTypeLike | None = None,
        *,
        heavy: bool = False,
        unrolled: bool = False,
    ) -> None:
        self._device, self._threads = device, device.tuning.streaming_threads
        self._blocks, turns, rows = _layout(device, size, heavy)
        dtype = widest_float(device) if dtype is None else dtype
        partials = Buffer.empty(device, (sums, self._blocks), dtype) if sums else None
        self.sweep = Sweep(size, np.uint8(turns), rows, unrolled, sums, partials)

    def launch[**P](self, sweeper: Kernel[P]) -> Callable[P, None]:
        """Return the launcher of a kernel that runs the sweep."""
        return sweeper.blocks(self._blocks, self._threads, device=self._device)

    def partials(self, most: int | None = None) -> Partials:
        """Fold the latest sweep's sums until at most so many are left of each."""
        device, values, sums = self._device, self.sweep.partials, self.sweep.sums
        by_block = _FOLDED_BY_THREAD * self._threads
        most = min(most or device.tuning.refolded_partials, by_block)
        while (count := values.shape[1]) > most:
            folded = Buffer.empty(device, (sums, -(-count // by_block)), values.dtype)
            launch = _fold.blocks(folded.size, self._threads, device=device)
            launch(Partials(values, by_block), folded)
            values = folded
        capacity = 1 if most == 1 else _FOLDED_BY_WARP if count <= _FOLDED_BY_WARP else by_block
        return Partials(values, capacity)

    def totals(self) -> Buffer:
        """Return the latest sweep's sums, as a vector."""
        values: Buffer = self.partials(1).values
        return values.restrided(values.shape[:1], (1,))


@func
def _product(i: int, inside: bool, factors: tuple[Array, ...], kind: Any) -> tuple[Scalar]:
    value = kind(factors[0][i]) if inside else kind(0)
    for factor in factors[1:]:
        value *= kind(factor[i]) if inside else kind(0)
    return (value,)


@kernel(checked=False)
def _add_products(sweep: Sweep, factors: tuple[Array, ...]) -> None:
    sweep.run(_product, factors, sweep.partials.dtype.type)


def sum_of_products(factors: tuple[Buffer, ...], dtype: np.dtype[Any] | None = None) -> Summation:
    """Start adding up the products of some vectors' elements, by default in the widest float."""
    summation = Summation(factors[0].device, factors[0].shape[0], 1, dtype, unrolled=True)
    summation.launch(_add_products)(summation.sweep, factors)
    return summation

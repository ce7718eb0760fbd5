"""The launches of one product in each format, and the work in each, as its layout implies."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanework.lang.types import WARP
from lanework.sparse.formats import FORMATS
from lanework.sparse.formats.brcp import STRETCH
from lanework.sparse.formats.columns import NARROW, WINDOW
from lanework.sparse.formats.csr import TILE
from lanework.sparse.formats.ell import ell_objection, hyb_room
from lanework.sparse.formats.lines import MOST_PIECES
from lanework.sparse.formats.order import PIECE
from lanework.sparse.formats.popularity import HOT_COLUMNS, HOT_SHARE
from lanework.sparse.formats.slices import choose_pack, slice_height
from lanework.sparse.model.statistics import Statistics

KERNELS = (*(name for name in FORMATS if name != "hyb"), "ranked", "gather", "join", "fold")
"""``ranked`` is ``brcp`` with renumbered columns, ``gather`` a pass that permutes a vector."""

CAPACITIES = np.exp2([15, 17, 19, 21, 23, 24.5, 26])
"""The sizes of cache at which misses are counted. A calibration finds which of them cost time."""

_NO_MISSES = np.zeros(len(CAPACITIES))
_SIZES = np.arange(PIECE + 1)


class Stage(NamedTuple):
    """A launch.

    Attributes
    ----------
    nbytes
        What it reads and writes, with x counted once.
    rows, slots
        The sums that it finishes, and the terms that it goes through, padding included.
    extra
        What else a kernel spends time on: rows whose length a CPU mispredicts in ``csr`` and
        ``coo``, columns to decode in ``sell``, long rows' entries in ``brcp``, values to load in
        ``dia``, empty slots in ``bdia``, and lines in ``brcv``.
    chain
        The most terms that one thread adds up.
    waves
        The sum of the longest chain of each block, over the blocks that run at once.
    sectors, lines
        Those of x that its warps touch.
    misses
        Its reads of x that a cache of each of the `CAPACITIES` lacks.
    """

    kernel: str
    nbytes: float
    rows: float
    slots: float = 0
    extra: float = 0
    chain: float = 0
    waves: float = 0
    sectors: float = 0
    lines: float = 0
    misses: NDArray[np.float64] = _NO_MISSES


class Layouts:
    """Has a method for each format, which returns its stages, or None if it refuses the matrix."""

    def __init__(self, matrix: Statistics) -> None:
        self._matrix, lengths, locality = matrix, matrix.lengths, matrix.locality
        self._misses = np.interp(np.log(CAPACITIES), np.log(locality.capacities), locality.misses)
        self._long = matrix.entries - int(lengths.counts @ _SIZES)
        self._short = np.where(matrix.windows > PIECE, 0, matrix.windows)
        self._uneven = float(np.mean(matrix.windows[:, 1:] != matrix.windows[:, :-1]))
        self._x_bytes = min(matrix.width, 4 * matrix.entries) * matrix.element_bytes
        self._y_bytes = matrix.rows * matrix.element_bytes
        self._longest_short = int(lengths.counts.nonzero()[0].max(initial=0))

    def _reading_x(self, stage: Stage, entries: float, touched: tuple[float, float]) -> Stage:
        """Add what it takes to fetch x for some of the entries."""
        share = entries / self._matrix.entries
        return stage._replace(
            nbytes=stage.nbytes + self._x_bytes * min(1, 4 * share),
            sectors=entries * touched[0],
            lines=entries * touched[1],
            misses=entries * self._misses,
        )

    def _sorted_warps(self) -> tuple[float, float]:
        """Sorting parts neighbouring rows, as far as they differ in length."""
        locality, share = self._matrix.locality, self._uneven
        sectors, lines = (
            (1 - share) * together + share * apart
            for together, apart in zip(locality.across, locality.apart, strict=True)
        )
        return sectors, lines

    def _padding(self, lengths: NDArray[np.int64], height: int, pack: int = 1) -> float:
        """Return the slots for each entry, where so many rows are padded to their longest."""
        longest = -(-lengths.reshape(-1, height).max(axis=1) // pack) * pack
        return height * int(longest.sum()) / max(int(lengths.sum()), 1) or 1.0

    def _waves(self, lengths: NDArray[np.int64], most: int) -> float:
        """A block holds its place until its longest row is done."""
        blocks = self._matrix.rows / WINDOW / self._matrix.tuning.blocks_to_fill
        return blocks * float(np.minimum(lengths.max(axis=1), most).mean())

    def _tiles(self, kernel: str, rows: int, entries: int, uneven: float) -> list[Stage]:
        A = self._matrix
        index_bytes = 4 * (entries if kernel == "coo" else rows)
        nbytes = entries * (A.value_bytes + A.index_bytes) + index_bytes + rows * A.element_bytes
        chain = min(A.lengths.longest, PIECE) + min(A.lengths.long_rows, 1) * PIECE
        waves = self._long / TILE * PIECE / A.tuning.blocks_to_fill
        stage = Stage(kernel, nbytes, rows, entries, rows * uneven, chain, waves)
        stages = [self._reading_x(stage, entries, A.locality.along)]
        return stages + self._join(A.lengths.giants, A.lengths.groups, 8 * PIECE)

    def _join(self, rows: int, sums: int, entries_each: int) -> list[Stage]:
        A = self._matrix
        stage = Stage("join", sums * A.element_bytes, rows, sums)
        return [stage._replace(chain=A.lengths.longest / entries_each)] if rows else []

    def csr(self) -> list[Stage]:
        """Tiles of whole rows."""
        return self._tiles("csr", self._matrix.rows, self._matrix.entries, self._uneven)

    def coo(self) -> list[Stage]:
        """Tiles, in which a block first finds the rows."""
        return self._tiles("coo", self._matrix.rows, self._matrix.entries, self._uneven)

    def _padded(self, room: int, entries: int, lengths: NDArray[np.int64]) -> Stage:
        A = self._matrix
        slots = fetched = float(A.rows * room)
        if not A.tuning.serial_blocks or room > PIECE:
            # A thread stops at the end of its row, and memory comes in pieces of a few rows.
            together = 1 if A.tuning.serial_blocks else WARP
            slots = min(slots, entries * self._padding(lengths, together))
            fetched = min(A.rows * room, entries * self._padding(lengths, 8))
        entry_bytes = A.value_bytes + (2 if A.width <= NARROW else A.index_bytes)
        stage = Stage("ell", fetched * entry_bytes + A.rows + self._y_bytes, A.rows, slots, 0, room)
        stage = stage._replace(waves=self._waves(lengths, room))
        return self._reading_x(stage, entries, A.locality.across)

    def ell(self) -> list[Stage] | None:
        """One launch over rows that are padded to the longest."""
        A = self._matrix
        if ell_objection(A.rows, A.lengths.longest, A.entries):
            return None
        return [self._padded(A.lengths.longest, A.entries, A.windows)]

    def hyb(self) -> list[Stage]:
        """``ell`` up to some length, then ``coo``."""
        A, room = self._matrix, hyb_room(self._matrix.lengths)
        kept = int(A.lengths.counts @ np.minimum(_SIZES, room))
        stages = [self._padded(room, kept, np.minimum(self._short, room))]
        if rows := int(A.lengths.counts[room + 1 :].sum()) + A.lengths.long_rows:
            tails, *join = self._tiles("coo", rows, A.entries - kept, 1)
            scattered = min(self._y_bytes, 4 * rows * A.element_bytes)
            chain = tails.chain - min(room, tails.chain / 2) * (not A.lengths.long_rows)
            stages += [tails._replace(nbytes=tails.nbytes + 2 * scattered, chain=chain), *join]
        return stages

    def _pack(self, run: int) -> int:
        A = self._matrix
        return choose_pack(A.lengths, np.dtype(f"V{A.element_bytes}"), A.tuning, run) * run

    def sell(self) -> list[Stage]:
        """The long rows as ``csr``, then the others in sorted slices."""
        A, entries = self._matrix, self._matrix.entries - self._long
        pack = self._pack(A.run)
        slots = entries * self._padding(np.sort(self._short), slice_height(A.tuning), pack)
        fetched = slots if A.tuning.serial_blocks else (slots + entries) / 2
        nbytes = fetched * (A.value_bytes + (2 if A.paged else A.index_bytes) / A.run)
        nbytes += 2 * A.rows + self._y_bytes
        decoded = slots / A.run if A.tuning.serial_blocks else slots
        waves = self._waves(self._short, PIECE)
        stage = Stage("sell", nbytes, A.rows, slots, decoded, self._longest_short, waves)
        long = self._tiles("csr", A.lengths.long_rows, self._long, 1) if self._long else []
        return [*long, self._reading_x(stage, entries, self._sorted_warps())]

    def brcp(self) -> list[Stage]:
        """Perhaps x in a new order, then sorted pieces, their join, and the rows' order again."""
        A, lengths = self._matrix, self._matrix.lengths
        pieces = int(lengths.counts[1:].sum()) + lengths.long_pieces
        slots = A.entries + int(lengths.counts @ (-_SIZES % self._pack(1)))
        entry_bytes = A.value_bytes + (2 if A.width <= NARROW else A.index_bytes)
        nbytes = slots * entry_bytes + pieces * (1 + A.element_bytes)
        stage = Stage("brcp", nbytes, pieces, slots, self._long, min(lengths.longest, PIECE))
        stage = self._reading_x(stage, A.entries, self._sorted_warps())
        # Each length makes its own pass over the part of x that a stretch of rows uses.
        passes = 1 / float(np.sum((lengths.counts / A.rows) ** 2) or 1) if self._uneven else 1
        within = STRETCH * nbytes / A.rows / 4 > CAPACITIES
        again = (passes - 1) * min(self._x_bytes / A.element_bytes / 4, A.entries / passes)
        # Pieces of long rows that run together begin at nearly the same column.
        shared = 1 - self._long / A.entries / 2
        misses = np.minimum(shared * stage.misses + within * again, A.entries)
        stage = stage._replace(misses=misses)
        stages = [stage, *self._join(lengths.long_rows, lengths.long_pieces, PIECE)]
        if A.hot >= HOT_SHARE:
            stages[:1] = self._ranked(stage)
        places = self._y_bytes + 4 * A.rows + pieces * A.element_bytes
        return [*stages, Stage("gather", places, A.rows, A.rows * self._uneven)]

    def _ranked(self, stage: Stage) -> list[Stage]:
        """Beyond the hot columns, each doubling of a cache catches as many more of the reads."""
        A, hot_bytes = self._matrix, HOT_COLUMNS * self._matrix.element_bytes
        cold = A.entries * (1 - A.hot)
        caught = np.log(CAPACITIES / hot_bytes) / np.log(self._x_bytes / hot_bytes)
        misses = np.minimum(cold * np.maximum(1 - caught, 0), stage.misses.max())
        touched = min(cold, stage.sectors)
        ranked = stage._replace(kernel="ranked", sectors=touched, lines=touched, misses=misses)
        return [
            Stage("gather", 2 * self._x_bytes + A.width * A.index_bytes, A.width, A.width),
            ranked,
        ]

    def dia(self) -> list[Stage]:
        """One launch that reads x consecutively along each diagonal."""
        A = self._matrix
        if A.planes is None:
            return self.bdia()
        count, stored, mirrored = A.planes
        nbytes = A.rows * (stored * A.value_bytes + -(-count // 8)) + self._x_bytes + self._y_bytes
        loaded = A.rows * (stored + mirrored)
        return [Stage("dia", nbytes, A.rows, A.rows * count, loaded, count)]

    def bdia(self) -> list[Stage]:
        """As ``dia``, with the diagonals of each block."""
        A = self._matrix
        lines = A.entries * A.locality.diagonals
        nbytes = lines * (WARP * A.element_bytes + 8) + self._x_bytes + self._y_bytes
        tasks = np.minimum(A.windows, MOST_PIECES * PIECE).reshape(-1, WARP).sum(axis=1)
        chain = max(tasks.max() * A.locality.diagonals, min(A.lengths.longest, MOST_PIECES * PIECE))
        stage = Stage("bdia", nbytes, A.rows, lines * WARP, lines * WARP - A.entries, chain)
        return [stage._replace(misses=A.entries * self._misses), *self._folds(WARP)]

    def brcv(self) -> list[Stage]:
        """One launch, in which a band's rows share each read of x."""
        A, (height, _, lines_per_entry) = self._matrix, self._matrix.cut
        lines = A.entries * lines_per_entry
        nbytes = lines * (height * A.element_bytes + 5) + 20 * A.rows / height + self._y_bytes
        chain = min(A.lengths.longest, MOST_PIECES * PIECE) * height * lines_per_entry
        waves = self._waves(A.windows, MOST_PIECES * PIECE)
        stage = Stage("brcv", nbytes, A.rows / height, lines * height, lines, chain, waves)
        return [self._reading_x(stage, A.entries, A.locality.along), *self._folds(height)]

    def _folds(self, height: int) -> list[Stage]:
        longest, task = self._matrix.lengths.longest, MOST_PIECES * PIECE
        if longest <= task:
            return []
        tasks = self._long / task
        return [Stage("fold", tasks * height * 8, tasks * height, chain=longest / task)]


def stages_of(matrix: Statistics, formats: tuple[str, ...]) -> dict[str, list[Stage]]:
    """Return the stages of each format that takes a matrix."""
    layouts = Layouts(matrix)
    asked = (format for format in formats if format not in matrix.refused)
    return {format: found for format in asked if (found := getattr(layouts, format)())}

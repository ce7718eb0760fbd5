"""The launches of one product in each format."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from lanework.lang.types import WARP
from lanework.sparse.formats.brcp import STRETCH, sorts_by_columns
from lanework.sparse.formats.columns import NARROW
from lanework.sparse.formats.csr import TILE
from lanework.sparse.formats.ell import ell_objection, hyb_room
from lanework.sparse.formats.lengths import GROUP
from lanework.sparse.formats.lines import MOST_PIECES
from lanework.sparse.formats.order import PIECE
from lanework.sparse.formats.popularity import HOT_COLUMNS, HOT_SHARE
from lanework.sparse.formats.slices import choose_pack, slice_height
from lanework.sparse.formats.stages import CAPACITIES, Reads, Stage, padding

if TYPE_CHECKING:
    from lanework.sparse.model.statistics import Statistics

# @joins


def join_stages(A: Statistics, most: int | None = None) -> list[Stage]:
    """Return the launches that join the long rows, first in groups if they have `most` entries."""
    lengths, stages = A.lengths, []
    if most and lengths.groups:
        stages.append(Stage("join", 0, lengths.groups, chain=most / PIECE))
    sums, chain = lengths.long_pieces, (min(lengths.longest, most or lengths.longest)) / PIECE
    stages.append(Stage("join", sums * A.element_bytes, lengths.long_rows, sums, chain=chain))
    return stages if lengths.long_rows else []


# @csr


def tile_stages(A: Statistics, kernel: str, rows: int, entries: int, uneven: float) -> list[Stage]:
    """Return the launches for some rows with all the long ones, of which a share is `uneven`."""
    nbytes = entries * (A.value_bytes + A.index_bytes) + rows * A.element_bytes
    nbytes += 4 * (entries if kernel == "coo" else rows) + A.x_bytes(entries)
    chain, tiles = min(A.lengths.longest, PIECE), (rows + entries) / TILE
    # A tile holds its place until its longest chain is added.
    usual = np.average(np.minimum(A.windows.max(axis=1), PIECE), weights=A.windows.sum(axis=1) + 1)
    waves = tiles / A.tuning.blocks_to_fill * max(usual, PIECE * A.long_entries / entries)
    reads = A.short.along.times(entries - A.long_entries).plus(A.long.along.times(A.long_entries))
    stage = Stage(kernel, nbytes, rows, entries, A.long_entries, rows * uneven, chain, waves, reads)
    return [stage, *join_stages(A, GROUP)]


def csr_stages(A: Statistics) -> list[Stage]:
    """Describe a product in ``csr``."""
    return tile_stages(A, "csr", A.rows, A.entries, A.uneven)


def coo_stages(A: Statistics) -> list[Stage]:
    """Describe a product in ``coo``."""
    return tile_stages(A, "coo", A.rows, A.entries, A.uneven)


# @ell


def _padded_stage(A: Statistics, room: int, entries: int, windows: NDArray[np.int64]) -> Stage:
    slots = fetched = float(A.rows * room)
    if not A.tuning.serial_blocks or room > PIECE:
        # A thread stops at the end of its row, and memory comes in pieces of a few rows.
        slots = min(slots, entries * padding(windows, 1 if A.tuning.serial_blocks else WARP))
        fetched = min(fetched, entries * padding(windows, 8))
    nbytes = fetched * (A.value_bytes + (2 if A.width <= NARROW else A.index_bytes))
    nbytes += A.rows * (1 + A.element_bytes) + A.x_bytes(entries)
    kernel, waves = "ell" if room <= PIECE else "wide", A.waves(windows, room)
    guesses, reads = A.rows * A.uneven * (room > PIECE), A.short.across.times(entries)
    return Stage(kernel, nbytes, A.rows, slots, fetched - entries, guesses, room, waves, reads)


def ell_stages(A: Statistics) -> list[Stage] | None:
    """Describe a product in ``ell``."""
    if ell_objection(A.rows, A.lengths.longest, A.entries):
        return None
    return [_padded_stage(A, A.lengths.longest, A.entries, A.windows)]


def hyb_stages(A: Statistics) -> list[Stage]:
    """Describe a product in ``hyb``."""
    room, counts = hyb_room(A.lengths), A.lengths.counts
    kept = int(counts @ np.minimum(np.arange(PIECE + 1), room))
    stages = [_padded_stage(A, room, kept, np.minimum(A.short_windows, room))]
    if rows := int(counts[room + 1 :].sum()) + A.lengths.long_rows:
        # The tails' lengths are as good as random, and their rows of y are read and written.
        uneven = 1 - float(np.sum((counts[room + 1 :] / rows) ** 2))
        tails, *join = tile_stages(A, "coo", rows, A.entries - kept, uneven)
        nbytes = tails.nbytes + 2 * min(A.rows, 4 * rows) * A.element_bytes
        chain = tails.chain - min(room, tails.chain / 2) * (not A.lengths.long_rows)
        stages += [tails._replace(kernel="tails", nbytes=nbytes, chain=chain), *join]
    return stages


# @sell


def sell_stages(A: Statistics) -> list[Stage]:
    """Describe a product: the long rows in tiles, then the others, perhaps between two gathers."""
    serial, entries = A.tuning.serial_blocks, A.entries - A.long_entries
    height, pack = slice_height(A.tuning), choose_pack(A.lengths, A.dtype, A.tuning, A.run) * A.run
    slots = entries * padding(np.sort(A.short_windows), height, pack)
    column_bytes = 2 if A.paged else A.index_bytes
    nbytes = (slots if serial else (slots + entries) / 2) * (A.value_bytes + column_bytes / A.run)
    nbytes += A.rows * (2 + A.element_bytes) + A.x_bytes(entries)
    # Renumbered, a mesh reads x much as one in a generator's order does.
    reads = (Reads(0.5, 0.25) if A.clustered else A.short.sorted(A.uneven)).times(entries)
    chain, waves = (
        int(A.lengths.counts.nonzero()[0].max(initial=0)),
        A.waves(A.short_windows, PIECE),
    )
    guesses = A.rows / height * A.uneven
    stages = [Stage("sell", nbytes, A.rows, slots, slots / A.run, guesses, chain, waves, reads)]
    if A.long_entries or A.misfits:
        stages[:0] = tile_stages(A, "csr", A.lengths.long_rows, A.long_entries or 1, 1)
    if not A.clustered:
        return stages
    reads = A.short.apart.times(A.rows)
    gather = Stage("shuffle", A.rows * (2 * A.element_bytes + 4), A.rows, reads=reads)
    return [gather, *stages, gather]

# @brcp


def brcp_stages(A: Statistics) -> list[Stage]:
    """Describe a product: perhaps x in a new order, the pieces, their join, and the rows' order."""
    if sorts_by_columns(A.entries * (A.element_bytes + A.index_bytes), A.tuning):
        return by_columns_stages(A)
    lengths, pack = A.lengths, choose_pack(A.lengths, A.dtype, A.tuning)
    pieces = int(lengths.counts[1:].sum()) + lengths.long_pieces
    slots = A.entries + int(lengths.counts @ (-np.arange(PIECE + 1) % pack))
    nbytes = slots * (A.value_bytes + (2 if A.width <= NARROW else A.index_bytes))
    nbytes += pieces * (1 + A.element_bytes) + A.x_bytes(A.entries)
    short = A.short.sorted(A.uneven).times(A.entries - A.long_entries)
    # Pieces of long rows that run together begin at nearly the same column.
    long = A.long.along._replace(sectors=A.long.apart.sectors, lines=A.long.apart.lines)
    reads = short.plus(long._replace(misses=long.misses / 2).times(A.long_entries))
    # Each length makes its own pass over the part of x that a stretch of rows uses.
    passes = 1 / float(np.sum((lengths.counts / A.rows) ** 2) or 1) if A.uneven else 1
    again = (passes - 1) * min(A.width / 4, A.entries / passes)
    within = STRETCH * nbytes / A.rows / 4 > CAPACITIES
    reads = reads._replace(misses=np.minimum(reads.misses + within * again, A.entries))
    chain = min(lengths.longest, PIECE)
    stages = [Stage("brcp", nbytes, pieces, slots, A.long_entries, chain=chain, reads=reads)]
    if A.hot >= HOT_SHARE:
        stages = ranked_stages(A, stages[0])
    stages += join_stages(A)
    nbytes = A.rows * (A.element_bytes + 4) + pieces * A.element_bytes
    return [*stages, Stage("gather", nbytes, A.rows, A.rows * A.uneven)]


# @by_columns


def by_columns_stages(A: Statistics) -> list[Stage]:
    """Describe a product, in which a tile reads each sector of x about once."""
    tiles, *joins = tile_stages(A, "sorted", A.rows, A.entries, 0)
    sectors = A.entries * A.locality.far
    nbytes, reads = tiles.nbytes + 2 * A.entries + 4 * A.rows, Reads(sectors, sectors)
    return [tiles._replace(nbytes=nbytes, reads=reads), *joins]


# @popularity


def ranked_stages(A: Statistics, stage: Stage) -> list[Stage]:
    """Return the launch that moves x into the order of popularity, and what a stage then becomes.

    Beyond the hot columns, each doubling of a cache catches as many more of the reads.
    """
    hot_bytes, x_bytes = HOT_COLUMNS * A.element_bytes, A.x_bytes(A.entries)
    cold, caught = (
        A.entries * (1 - A.hot),
        np.log(CAPACITIES / hot_bytes) / np.log(x_bytes / hot_bytes),
    )
    misses = np.minimum(cold * np.maximum(1 - caught, 0), stage.reads.misses.max())
    touched = min(cold, stage.reads.sectors)
    move = Stage("gather", 2 * x_bytes + A.width * A.index_bytes, A.width, A.width)
    return [move, stage._replace(kernel="ranked", reads=Reads(touched, touched, misses))]


# @diagonals


def dia_stages(A: Statistics) -> list[Stage]:
    """Describe a product, whose `extra` are the values to load."""
    if A.planes is None:
        return bdia_stages(A)
    count, stored, mirrored = A.planes
    nbytes = A.rows * (stored * A.value_bytes + -(-count // 8) + A.element_bytes)
    nbytes += A.x_bytes(A.entries)
    return [Stage("dia", nbytes, A.rows, A.rows * count, A.rows * (stored + mirrored), chain=count)]


# @block_diagonals


def bdia_stages(A: Statistics) -> list[Stage]:
    """Describe a product, whose `extra` are the empty slots."""
    lines, task = A.entries * A.locality.diagonals, MOST_PIECES * PIECE
    nbytes = lines * (WARP * A.element_bytes + 8) + A.rows * A.element_bytes + A.x_bytes(A.entries)
    fullest = np.minimum(A.windows, task).reshape(-1, WARP).sum(axis=1).max()
    chain = max(fullest * A.locality.diagonals, min(A.lengths.longest, task))
    slots, reads = lines * WARP, Reads(misses=A.short.along.misses * A.entries)
    stage = Stage("bdia", nbytes, A.rows, slots, slots - A.entries, chain=chain, reads=reads)
    return [stage, *fold_stages(A, WARP)]


# @bands


def brcv_stages(A: Statistics) -> list[Stage]:
    """Describe a product, whose `extra` are the lines."""
    (height, _, lines_per_entry), task = A.cut, MOST_PIECES * PIECE
    lines, bands = A.entries * lines_per_entry, A.rows / height
    nbytes = lines * (height * A.element_bytes + 5) + 20 * bands + A.rows * A.element_bytes
    nbytes += A.x_bytes(A.entries)
    chain = min(A.lengths.longest, task) * height * lines_per_entry
    guesses, waves = min(bands, A.rows * A.uneven), A.waves(A.windows, task)
    reads = A.short.along.times(A.entries - A.long_entries).plus(A.long.along.times(A.long_entries))
    kernel = "brcv" if height > 1 else "lone"
    stage = Stage(kernel, nbytes, bands, lines * height, lines, guesses, chain, waves, reads)
    return [stage, *fold_stages(A, height)]


# @lines


def fold_stages(A: Statistics, height: int) -> list[Stage]:
    """Return the launch, if any, that finishes the rows whose tasks leave partial sums."""
    longest, task = A.lengths.longest, MOST_PIECES * PIECE
    sums = A.long_entries / task * height
    return [Stage("fold", sums * A.element_bytes, sums, chain=longest / task)] * (longest > task)


# @end
def stages_of(matrix: Statistics, formats: tuple[str, ...]) -> dict[str, list[Stage]]:
    """Return the stages of each format that takes a matrix."""
    asked = (format for format in formats if format not in matrix.refused)
    return {format: found for format in asked if (found := globals()[f"{format}_stages"](matrix))}

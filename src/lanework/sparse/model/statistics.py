"""What the model knows of a matrix. All of it is found on the device, without converting."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanework.lang.intrinsics import index
from lanework.lang.types import WARP, Array
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.device import Tuning
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows
from lanework.sparse.formats.bands import Cut, choose_cut
from lanework.sparse.formats.block_diagonals import explodes
from lanework.sparse.formats.clusters import hides_locality
from lanework.sparse.formats.columns import NARROW, WINDOW, find_pages, find_runs, wants_pages
from lanework.sparse.formats.csr import rows_before
from lanework.sparse.formats.diagonals import is_looped, objection, padding_refusal
from lanework.sparse.formats.lengths import Lengths, row_lengths
from lanework.sparse.formats.lines import plan_lines
from lanework.sparse.formats.order import PIECE
from lanework.sparse.formats.popularity import HOT_COLUMNS, may_be_renumbered
from lanework.sparse.formats.survey import MOST_DIAGONALS, Survey, survey
from lanework.sparse.formats.values import as_words, room_for_values
from lanework.sparse.model.locality import Locality, Orders, locality_of, probed_entry

_WINDOWS = 32
_MIRROR_PROBES = 256
# An estimate within this factor of a format's limit is replaced by a count.
_DOUBT = 1.3
# A band has at most so many slots in ``bdia`` for each entry.
_BANDED = 2.5
# Along a band, a warp touches more sectors of x than this for each entry.
_SHARED = 0.1
# Neighbouring rows of a mesh in a bad order touch more lines of x than this for each entry.
_SCATTERED = 0.3
# With more slots than this for each entry, ``ell`` is behind ``sell``.
_FULL = 1.2
# Rows of at least this length may be worth a shared list of columns.
_BLOCKY = 8
# A window's pages are likely to be few if no more than this share of its reads of x are new.
_PAGED = 0.15


class Planes(NamedTuple):
    """Of the whole `diagonals` of ``dia``, so many are `stored`, or else `mirrored`."""

    diagonals: int
    stored: int
    mirrored: int


@dataclass(frozen=True)
class Statistics:
    """A matrix, as it bears on the time of a product.

    Attributes
    ----------
    element_bytes, value_bytes, index_bytes
        The sizes of an element of x or of the result, of a value as it is stored, and of a column.
    windows
        The lengths of the rows in some windows of ``sell``.
    paged, run, misfits
        Whether ``sell`` can keep columns in 16 bits, how many entries share one, and whether a few
        rows do not take that form.
    hot
        The share of the entries that are in the most used columns, if ``brcp`` would ask.
    clustered
        Whether ``sell`` would renumber the nodes.
    planes
        None unless ``dia`` would keep whole diagonals.
    refused
        Formats that do not take the matrix. `lengths` says whether ``ell`` does.
    """

    rows: int
    width: int
    entries: int
    element_bytes: int
    value_bytes: int
    index_bytes: int
    lengths: Lengths
    windows: NDArray[np.int64]
    locality: Locality
    paged: bool
    run: int
    misfits: bool
    hot: float
    clustered: bool
    cut: Cut
    planes: Planes | None
    refused: frozenset[str]
    tuning: Tuning

    @property
    def dtype(self) -> np.dtype[Any]:
        """A type of the size of an element."""
        return np.dtype(f"V{self.element_bytes}")

    @property
    def short(self) -> Orders:
        """The reads of x for an entry of a short row."""
        return self.locality.short

    @property
    def long(self) -> Orders:
        """The reads of x for an entry of a long row."""
        return self.locality.long

    @cached_property
    def long_entries(self) -> int:
        """The entries of the rows that have several pieces."""
        return self.entries - int(self.lengths.counts @ np.arange(PIECE + 1))

    @cached_property
    def short_windows(self) -> NDArray[np.int64]:
        """The `windows`, with long rows as empty ones."""
        return np.where(self.windows > PIECE, 0, self.windows)

    @cached_property
    def uneven(self) -> float:
        """The share of the rows whose length is not that of the row before."""
        return (
            int(np.count_nonzero(self.windows[:, 1:] != self.windows[:, :-1])) / self.windows.size
        )

    def x_bytes(self, entries: int) -> int:
        """Return the size of the part of x that so many entries read."""
        used = min(self.width, 4 * self.entries) * min(1, 4 * entries / self.entries)
        return int(used) * self.element_bytes

    def waves(self, windows: NDArray[np.int64], most: int) -> float:
        """Return a `Stage`'s waves, if each window is a block that waits for its longest row."""
        blocks = self.rows / WINDOW / self.tuning.blocks_to_fill
        return blocks * float(np.minimum(windows.max(axis=1), most).mean())


def _spaced(vector: Buffer, count: int, size: int, stride: int) -> NDArray[np.int64]:
    """Read `count` runs of a vector, evenly spread, and centred so as not to favour its start."""
    spacing = max((len(vector) - size) // stride // count, 1)
    runs = vector.restrided((count, size), (spacing * stride, 1), spacing // 2 * stride)
    return transfer.read(runs).astype(np.int64)


def _window_lengths(source: CompressedRows) -> NDArray[np.int64]:
    if source.height <= _WINDOWS * WINDOW:
        lengths = np.diff(transfer.read(source.row_starts)).astype(np.int64)
        return np.append(lengths, np.zeros(-source.height % WINDOW, np.int64)).reshape(-1, WINDOW)
    return np.diff(_spaced(source.row_starts, _WINDOWS, WINDOW + 1, WINDOW))


def _hot_share(source: CompressedRows, locality: Locality) -> float:
    """Estimate it as the share of a sample, as large as the hot set, whose columns recur in it."""
    if not may_be_renumbered(source) or not locality.far:
        return 0.0
    columns = np.sort(_spaced(source.columns, HOT_COLUMNS, 1, 1)[:, 0])
    recurs = np.diff(columns, prepend=-1, append=-1) == 0
    return float(np.mean(recurs[1:] | recurs[:-1]))


@kernel(checked=False)
def _compare_mirrors(source: CompressedRows, equal: Array) -> None:
    entry = probed_entry(index(), len(equal), len(source.columns))
    row = rows_before(source.row_starts, 0, entry + 1) - 1
    mirror = source.find(int(source.columns[entry]), row)
    equal[index()] = mirror >= 0 and source.values[mirror] == source.values[entry]


def _looks_symmetric(source: CompressedRows) -> bool:
    if source.height != source.width:
        return False
    equal = Buffer.empty(source.values.device, _MIRROR_PROBES, bool)
    _compare_mirrors.over(len(equal))(source, equal)
    return bool(transfer.read(equal).all())


def _planes(source: CompressedRows, found: Survey, value_bytes: int) -> Planes | None:
    if found.diagonals is None or objection(as_words(source), found, compact=False):
        return None
    count, size = len(found.diagonals), source.values.dtype.itemsize
    varying = [offset for offset, word in found.diagonals.items() if word is None]
    tuning = source.values.device.tuning
    large = len(varying) * source.height * size > tuning.cache_bytes
    mirrored = sum(offset < 0 for offset in varying) if large and _looks_symmetric(source) else 0
    plain, streamed = not mirrored and value_bytes == size, large and tuning.serial_blocks
    if is_looped(count, len(varying), plain, streamed):
        return None
    return Planes(count, len(varying) - mirrored, mirrored)


def _refuses_bdia(source: CompressedRows, locality: Locality) -> bool:
    slots = WARP * locality.diagonals * source.entries
    low, high = (explodes(int(slots * factor), source.entries) for factor in (1 / _DOUBT, _DOUBT))
    if low == high:
        return low
    return explodes(WARP * plan_lines(source, WARP, depth=1, slope=1)[1], source.entries)


def _may_share_lists(windows: NDArray[np.int64], locality: Locality) -> bool:
    """Say whether runs of rows have one length and share their columns, as a node's rows do."""
    repeats = np.count_nonzero((windows[:, 1:] == windows[:, :-1]) & (windows[:, 1:] >= _BLOCKY))
    return bool(repeats > 0.4 * windows.size) and (
        WARP * locality.diagonals > _BANDED or locality.short.across.sectors < _SHARED
    )


def statistics_of(source: CompressedRows, *, hasty: bool = False) -> Statistics:
    """Describe a matrix that has entries.

    If `hasty`, a pass over the entries is made only where it may decide which format is best, and
    the formats that cannot be the best count as refused.
    """
    tuning, dtype = source.values.device.tuning, source.values.dtype
    element_bytes = dtype.itemsize if dtype.kind in "fc" else 8
    lengths, windows = row_lengths(source), _window_lengths(source)
    locality = locality_of(source, element_bytes, hasty=hasty)
    stored = room_for_values(as_words(source).words, 0).stored
    value_bytes = 0 if stored is None else stored.dtype.itemsize
    scattered = WARP * locality.diagonals > _BANDED
    fewest = max(lengths.longest, locality.offsets)
    few = fewest <= MOST_DIAGONALS and not (hasty and scattered)
    found = survey(as_words(source)) if few else Survey(source.entries, None)
    planes = _planes(source, found, value_bytes)
    refusals = {
        **dict.fromkeys(("coo", "hyb"), hasty),
        "ell": hasty and lengths.longest * source.height > _FULL * source.entries,
        "dia": (hasty and planes is None) or padding_refusal(source, found, fewest),
        "bdia": scattered if hasty else _refuses_bdia(source, locality),
        "brcv": hasty and not _may_share_lists(windows, locality),
    }
    clustered = locality.short.across.lines > _SCATTERED and hides_locality(source, lengths)
    paged, unpaged = source.width <= NARROW, False
    large = source.values.nbytes + source.columns.nbytes > tuning.cache_bytes
    if large and wants_pages(source):
        paged = clustered or locality.far < _PAGED
        if not (hasty or clustered):
            pages, unpaged = find_pages(source)
            paged = pages is not None
    run, broken = find_runs(source, lengths) if large else (1, None)
    return Statistics(
        *source.shape,
        source.entries,
        element_bytes,
        value_bytes,
        source.columns.dtype.itemsize,
        lengths,
        windows,
        locality,
        paged,
        run,
        misfits=unpaged or broken is not None,
        hot=_hot_share(source, locality),
        clustered=clustered,
        cut=Cut(1, False, 1.0) if refusals["brcv"] else choose_cut(source),
        planes=planes,
        refused=frozenset(format for format, refused in refusals.items() if refused),
        tuning=tuning,
    )

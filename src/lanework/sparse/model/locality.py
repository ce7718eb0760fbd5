"""How a product's reads of x fall together: within a warp, and within caches of several sizes.

Near reuse is probed at a sample of the entries, with a warp for each. Far reuse comes from one pass
that notes when a sample of x's granules is read. Both give the share of reads whose granule was not
among the previous t. Its integral is the part of x that those t entries touch, which turns t into a
size of cache (Xiang, Ding, Luo and Bao, "HOTL: a higher order theory of locality", 2013).
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanework.lang import warp
from lanework.lang.function import func
from lanework.lang.intrinsics import block_index, index, lane, leading_zeros, popcount
from lanework.lang.types import WARP, Array, Scalar
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows
from lanework.sparse.formats.columns import WINDOW
from lanework.sparse.formats.csr import rows_before
from lanework.sparse.formats.lengths import span
from lanework.sparse.formats.order import PIECE
from lanework.sparse.formats.stages import CAPACITIES, Reads

SECTOR, LINE = 32, 128
"""A GPU fetches sectors of so many bytes, and looks up one line at a time."""

_CPU_LINE = 64
_NEAR = 4096
_FEWEST_PROBES, _MOST_PROBES, _ENTRIES_PER_PROBE = 128, 2048, 1024
_WATCHED, _PERIODS = 1024, 256
_OFFSET, _LENGTH, _DISTANCE, _FOLLOWS, _ON_DIAGONAL, _SHARERS = range(6)
_ORDERS, _NEAR_SPANS = 3, 4
# A smaller share of the probes says little.
_RARE = 0.02
# Far reuse seldom decides among formats until the values take so many times the cache.
_CACHED = 2
_GOLDEN_RATIO = np.uint32(0x9E3779B9)


class Orders(NamedTuple):
    """The reads of x for one entry, in three orders.

    A warp's threads take consecutive entries (`along`), consecutive rows (`across`), or rows from
    all over a window of ``sell`` (`apart`). A granule's first read does not count as a miss.
    """

    along: Reads
    across: Reads
    apart: Reads

    def sorted(self, uneven: float) -> Reads:
        """Return those of rows sorted by length, which parts them as far as they are `uneven`."""
        return self.across.times(1 - uneven).plus(self.apart.times(uneven))


class Locality(NamedTuple):
    """What the probes find.

    Attributes
    ----------
    short, long
        The reads of rows that are one piece, and of the others.
    diagonals
        The distinct diagonals of blocks of 32 rows, for each entry.
    offsets
        The number of distinct diagonals among the probed entries.
    far
        The share of reads whose granule no entry shortly before has read.
    """

    short: Orders
    long: Orders
    diagonals: float
    offsets: int
    far: float


@func
def _scrambled(number: int) -> int:
    mixed = np.uint32(number + 1) * _GOLDEN_RATIO
    return int((mixed ^ mixed >> 15) * _GOLDEN_RATIO >> 4)


@func
def probed_entry(number: int, probes: int, entries: int) -> int:
    """Return an entry from one of so many equal parts of a matrix."""
    return (number * entries + _scrambled(number) * entries // (1 << 28)) // probes


@func
def _column_at(source: CompressedRows, row: int, step: int) -> int:
    start, length = span(source.row_starts, row)
    return int(source.columns[start + step]) if step < length else -1


@func
def _distance(columns: Array, entry: int, shift: int) -> int:
    """Return how many entries ago the granule was last read, or more than is near."""
    column = columns[entry]
    for before in range(0, min(entry, _NEAR), WARP):
        place = entry - before - WARP + lane()
        other = columns[place] if place >= 0 else ~column
        same = warp.ballot(np.uint32(other ^ column) < np.uint32(1 << shift))
        if same:
            return before + 1 + int(leading_zeros(same))
    return _NEAR + 1


@kernel(checked=False)
def _probe(source: CompressedRows, sector: int, granule: int, found: Array) -> None:
    """The sizes are powers of two, in elements of x, and are given by their exponents."""
    own, entries, rows = found[block_index()], len(source.columns), len(source.row_starts) - 1
    entry = probed_entry(block_index(), len(found), entries)
    row, column = rows_before(source.row_starts, 0, entry + 1) - 1, int(source.columns[entry])
    step, beside = entry - int(source.row_starts[row]), row // WARP * WARP + lane()
    stride = WINDOW // WARP
    others = (
        int(source.columns[min(entry // WARP * WARP + lane(), entries - 1)]),
        _column_at(source, beside, step),
        _column_at(source, row // WINDOW * WINDOW + row % stride + stride * lane(), step),
    )
    on_diagonal = beside < rows and source.find(beside, column + beside - row) >= 0
    results: tuple[Scalar, ...] = column - row, span(source.row_starts, row)[1]
    results += (_distance(source.columns, entry, granule),)
    earlier = int(source.columns[max(entry - 1 - lane(), 0)])
    follows = warp.any(earlier >> granule == (column >> granule) - 1)
    results += (int(follows), popcount(warp.ballot(on_diagonal)))
    for other in others:
        for shift in (sector, sector + 2):
            results += (popcount(warp.ballot(other >> shift == column >> shift)),)
    if lane() == 0:
        own[:] = results


@kernel(checked=False)
def _watch(columns: Array, granule: int, spacing: int, period: int, seen: Array) -> None:
    """Note the periods in which one granule of every ``2**spacing`` is read."""
    number = np.uint32(columns[index()] >> columns.dtype.type(granule))
    place, mask = number >> np.uint32(spacing), np.uint32((1 << spacing) - 1)
    if number & mask == place * _GOLDEN_RATIO >> 8 & mask:
        seen[place % _WATCHED, index() >> period] = 1


def _far_reuse(source: CompressedRows, granule: int) -> tuple[list[float], list[float], float]:
    """Return some numbers of entries, the share of reads not reused within each, and of first."""
    spacing = min((source.width - 1 >> granule) // _WATCHED, 1 << 23).bit_length()
    period = max((source.entries - 1) // _PERIODS, _NEAR - 1).bit_length()
    marks = transfer.zeros(source.columns.device, (_WATCHED, _PERIODS), np.uint8)
    _watch.over(source.entries)(source.columns, granule, spacing, period, marks)
    seen, firsts = transfer.read(marks), []
    while True:
        firsts.append((int(np.count_nonzero(seen)) << spacing) / source.entries)
        if 1 << period + len(firsts) > 2 * source.entries or seen.shape[1] == 1:
            break
        seen = (seen.view(np.uint16) != 0).view(np.uint8)
    # What the second half of a window reads for the first time.
    shares = [2 * whole - half for half, whole in itertools.pairwise(firsts)]
    first = (int(np.count_nonzero(seen.any(axis=1))) << spacing) / source.entries
    return [1.5 * (1 << period + k) for k in range(len(shares))], shares, first


def locality_of(source: CompressedRows, element_bytes: int, *, hasty: bool) -> Locality:
    """Probe a matrix that has entries; if `hasty`, in fewer places."""
    device = source.columns.device
    cached = source.values.nbytes <= _CACHED * device.tuning.cache_bytes
    granule_bytes = _CPU_LINE if device.tuning.serial_blocks else SECTOR
    sector, granule = ((size // element_bytes).bit_length() - 1 for size in (SECTOR, granule_bytes))
    probes = min(max(source.entries // _ENTRIES_PER_PROBE, _FEWEST_PROBES), _MOST_PROBES)
    probes = max(probes // 8, _FEWEST_PROBES // 4) if hasty else probes
    results = Buffer.empty(device, (probes, _SHARERS + 2 * _ORDERS), np.int64)
    _probe.blocks(probes, WARP)(source._replace(values=None), sector, granule, results)
    found, granules = transfer.read(results), (source.width >> granule) + 1
    spans: list[float] = [WARP, 8 * WARP, _NEAR // 4, _NEAR]
    lacking = found[:, _DISTANCE] > np.array(spans)[:, None]
    shares, first = lacking.mean(axis=1).tolist(), min(granules / source.entries, 1.0)
    # A granule that comes just after its neighbour has been fetched ahead.
    unforeseen = np.mean(lacking[-1] & (found[:, _FOLLOWS] == 0))
    wanted = unforeseen > (_RARE if hasty else 0) and not (hasty and cached)
    if wanted and granules > _WATCHED and source.entries > 2 * _NEAR:
        far_spans, far_shares, first = _far_reuse(source, granule)
        spans, shares = spans + far_spans, shares + far_shares
    times, missed = np.array([0, *spans], float), np.array([1, *shares])
    footprints = (np.diff(times) * (missed[1:] + missed[:-1]) / 2).cumsum() * granule_bytes
    footprints = np.minimum(footprints, granules * granule_bytes)
    capacities = footprints + times[1:] * (element_bytes + source.columns.dtype.itemsize)
    capacities = np.append(capacities, 2 * max(capacities[-1], granules * granule_bytes))
    misses = np.append(np.maximum(missed[1:] - first, 0), 0)
    misses[_NEAR_SPANS - 1 :] = np.minimum(misses[_NEAR_SPANS - 1 :], unforeseen)
    return _summary(found, np.interp(np.log(CAPACITIES), np.log(capacities), misses))


def _summary(found: NDArray[np.int64], misses: NDArray[np.float64]) -> Locality:
    """Share the misses between short and long rows as their probes are without near reuse."""
    far, long = found[:, _DISTANCE] > _NEAR, found[:, _LENGTH] > PIECE
    touched = 1 / found[:, _ON_DIAGONAL:]

    def orders(chosen: NDArray[np.bool_]) -> Orders:
        own = misses * (far[chosen].mean() + _RARE) / (far.mean() + _RARE)
        pairs = touched[chosen, 1:].mean(axis=0).reshape(_ORDERS, 2).tolist()
        return Orders(*(Reads(sectors, lines, own) for sectors, lines in pairs))

    kinds = [orders(chosen) for chosen in (~long, long) if chosen.any()]
    offsets = len(set(found[:, _OFFSET].tolist()))
    return Locality(kinds[0], kinds[-1], float(touched[:, 0].mean()), offsets, float(far.mean()))

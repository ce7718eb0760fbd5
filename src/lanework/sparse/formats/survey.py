"""One pass over a matrix that finds its diagonals, if they are few, and which are constant."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from lanework.lang import atomic
from lanework.lang.function import func
from lanework.lang.intrinsics import block_index, index, local
from lanework.lang.types import WARP, Array, Scalar
from lanework.runtime import transfer
from lanework.runtime.kernel import kernel
from lanework.sparse.formats.order import PIECE
from lanework.sparse.formats.small_set import SLOTS, find_or_add
from lanework.sparse.formats.values import Words

MOST_DIAGONALS = PIECE

PART = 8
"""In a conversion, a thread takes so many of a row's entries, and its block takes the others.

With whole rows, the threads of a GPU's multiprocessor would have more in use than its cache holds.
"""

# The census has a row of flags, then for each diagonal its key, and the bits that were seen set
# and seen clear in its values.
_FLAGS, _KEYS, _SET, _CLEAR = range(4)
_SCATTERED = 0
# So many rows go first, to fill the census. The rest then seldom have to write to it.
_SAMPLE, _SAMPLED_FROM = 256, 4096
_STRETCH = 1024


@dataclass(frozen=True)
class Survey:
    """What a matrix holds.

    If its entries are on a few diagonals, `diagonals` maps their offsets, in ascending order, to
    the bits of the one value that each has, or to None where it has several.
    """

    entries: int
    diagonals: dict[int, int | None] | None


@func
def _note_entry(census: Array, key: int, word: Scalar) -> bool:
    """Enter a value of a diagonal, and say whether that is already known to have several."""
    slot = find_or_add(census[_KEYS], np.uint64(key), MOST_DIAGONALS)
    if slot < 0:
        atomic.store(census[_FLAGS], _SCATTERED, 1)
        return True
    seen_set, seen_clear = atomic.load(census[_SET], slot), atomic.load(census[_CLEAR], slot)
    varies, known = seen_set & seen_clear != 0, word == seen_set and ~word == seen_clear
    if not (varies or known):
        atomic.or_(census[_SET], slot, word)
        atomic.or_(census[_CLEAR], slot, ~word)
    return bool(varies)


@func
def _entries(source: Words, row: int, census: Array) -> tuple[int, int]:
    """Return where a row starts and stops, or nothing once the diagonals are too many."""
    start, stop = int(source.row_starts[row]), int(source.row_starts[row + 1])
    if stop - start > MOST_DIAGONALS:
        atomic.store(census[_FLAGS], _SCATTERED, 1)
    return start, start if atomic.load(census[_FLAGS], _SCATTERED) else stop


@kernel(checked=False)
def _survey(source: Words, step: int, parts: int, census: Array) -> None:
    warp, part, lane = index()
    row, rows = (warp * WARP + lane) * step, len(source.row_starts) - 1
    if row < rows:
        start, stop = _entries(source, row, census)
        first = min(start + part * PART, stop)
        for entry in range(first, stop if part == parts - 1 else min(first + PART, stop)):
            key = int(source.columns[entry]) - row + rows
            _note_entry(census, key, np.uint64(source.words[entry]))


@kernel(checked=False)
def _survey_serially(source: Words, census: Array) -> None:
    """Take a stretch of rows, and skip the entries that add nothing to those of the row before."""
    rows, first = len(source.row_starts) - 1, block_index() * _STRETCH
    keys = local(MOST_DIAGONALS, np.int64)
    words, settled = local(MOST_DIAGONALS, np.uint64), local(MOST_DIAGONALS, np.uint64)
    keys[:], words[:], settled[:] = 0, 0, 0
    for row in range(first, min(first + _STRETCH, rows)):
        start, stop = _entries(source, row, census)
        for k in range(stop - start):
            key = int(source.columns[start + k]) - row + rows
            word = np.uint64(source.words[start + k])
            if (key != keys[k]) | (word | settled[k] != words[k]):
                settled[k] = ~np.uint64(0) if _note_entry(census, key, word) else 0
                keys[k], words[k] = key, word | settled[k]


def _diagonals(source: Words) -> dict[int, int | None] | None:
    device, rows = source.columns.device, len(source.row_starts) - 1
    census = transfer.zeros(device, (4, SLOTS + 1), np.uint64)
    if device.tuning.serial_blocks:
        _survey_serially.blocks(-(-rows // _STRETCH), 1)(source, census)
    else:
        parts = min(len(source.columns) // max(rows, 1), MOST_DIAGONALS) // PART + 1
        if rows >= _SAMPLED_FROM:
            _survey.over((_SAMPLE // WARP, parts, WARP))(source, rows // _SAMPLE, parts, census)
        _survey.over((-(-rows // WARP), parts, WARP))(source, 1, parts, census)
    found = transfer.read(census)
    if found[_FLAGS, _SCATTERED]:
        return None
    used = sorted(found[_KEYS:].take(found[_KEYS, :SLOTS].nonzero()[0], axis=1).T.tolist())
    return {key - rows: None if ones & zeros else ones for key, ones, zeros in used}


def survey(source: Words) -> Survey:
    """Describe a matrix. A device without 64-bit atomics finds no diagonals."""
    entries, words = len(source.columns), source.words
    if not words.device.limits.wide_atomics:
        return Survey(entries, None)
    if words.dtype.kind != "c":
        return Survey(entries, _diagonals(source))
    halves = words[:, None].view(np.uint64)
    real: Any = _diagonals(source._replace(words=halves[:, 0]))
    if real and any(word is not None for word in real.values()):
        for offset, word in (_diagonals(source._replace(words=halves[:, 1])) or {}).items():
            varies = real[offset] is None or word is None
            real[offset] = None if varies else real[offset] | (word or 0) << 64
    return Survey(entries, real)

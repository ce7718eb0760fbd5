"""A format's values: as they are, or as one byte each where there are few distinct ones."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lanework.lang import atomic
from lanework.lang.function import func
from lanework.lang.intrinsics import block_index, block_threads, thread_index, unroll
from lanework.lang.types import Array, Scalar
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows
from lanework.sparse.formats.small_set import SLOTS, find_or_add

_CODE_BITS = 8
_CODES = 1 << _CODE_BITS
_ENTRIES_PER_BLOCK = 4096


class Words(NamedTuple):
    """Compressed rows with their values' bits as unsigned integers; complex128 stays as it is."""

    row_starts: Array
    columns: Array
    words: Array
    width: int


def as_words(source: CompressedRows) -> Words:
    """Return a view of a matrix's bits."""
    size = source.values.dtype.itemsize
    words = source.values.view(f"u{size}") if size <= 8 else source.values
    return Words(source.row_starts, source.columns, words, source.width)


@func
def times(value: Scalar, column: int, row: int, x: Array) -> Scalar:
    """The term of ``A @ x``."""
    return value * value.dtype.type(x[column])


class Values(NamedTuple):
    """`stored` holds codes into `dictionary`, or the values themselves if that is None."""

    stored: Array
    dictionary: Array

    @func
    def get(self, position: Any) -> Scalar:
        """Return the value at a position."""
        if self.dictionary is None:
            return self.stored[position]
        return self.dictionary[self.stored[position]]

    @func
    def encode(self, word: Scalar) -> Scalar:
        """Return what to store for a value's bits. The dictionary is in the order of its bits."""
        if self.dictionary is None:
            return word
        code = 0
        for bit in unroll(_CODE_BITS - 1, -1, -1):
            code += int(self.dictionary[code + (1 << bit)] <= word) << bit
        return np.uint8(code)

    def view(self, dtype: np.dtype[Any]) -> Values:
        """Return the values with their bits read as another type."""
        if self.dictionary is None:
            return Values(self.stored.view(dtype), None)
        return Values(self.stored, self.dictionary.view(dtype))


def allocate_values(shape: tuple[int, ...], words: Buffer, dictionary: Buffer | None) -> Values:
    """Return room for some of a matrix's words."""
    stored = Buffer.empty(words.device, shape, words.dtype if dictionary is None else np.uint8)
    return Values(stored, dictionary)


@kernel(checked=False)
def _collect(words: Array, keys: Array) -> None:
    if atomic.load(keys, SLOTS) >= _CODES:
        return
    first = block_index() * _ENTRIES_PER_BLOCK + thread_index()
    for turn in range(_ENTRIES_PER_BLOCK // block_threads()):
        entry = first + turn * block_threads()
        word = np.uint64(words[entry] if entry < len(words) else 0)
        if word != 0 and find_or_add(keys, word, _CODES - 1) < 0:
            atomic.store(keys, SLOTS, _CODES)
            return


def find_dictionary(words: Buffer, stored: int) -> Buffer | None:
    """Return the distinct words, if they are few and storing so many is worth a second load."""
    device, size = words.device, words.dtype.itemsize
    if size in (1, 16) or stored * size <= device.tuning.cache_bytes:
        return None
    keys = transfer.zeros(device, SLOTS + 1, np.uint64)
    # One block goes first, since it is enough to show that most matrices have too many.
    for blocks in (1, -(-len(words) // _ENTRIES_PER_BLOCK)):
        _collect.blocks(blocks, device.tuning.streaming_threads)(words, keys)
    found = transfer.read(keys)
    if found[SLOTS] >= _CODES:
        return None
    distinct = np.union1d(found[:SLOTS], np.uint64(0)).astype(words.dtype)
    return transfer.write(np.pad(distinct, (0, _CODES - len(distinct)), "edge"), device)

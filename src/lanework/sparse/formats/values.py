"""A format's values: as they are, as one byte each where few are distinct, or as one for all."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lanework.lang import atomic
from lanework.lang.function import func
from lanework.lang.intrinsics import (
    block_index,
    block_threads,
    evict_first,
    index,
    thread_index,
    unroll,
)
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
    return Words(source.row_starts, source.columns, _bits(source.values), source.width)


def _bits(values: Buffer) -> Buffer:
    return values.view(f"u{values.dtype.itemsize}") if values.dtype.itemsize <= 8 else values


class Values(NamedTuple):
    """`stored` holds codes into `dictionary`, or the values themselves if that is None.

    If `stored` is None, every value is the dictionary's first.
    """

    stored: Array
    dictionary: Array

    @func
    def get(self, position: Any) -> Scalar:
        """Return the value at a position."""
        return self.meaning(0 if self.stored is None else self.stored[position])

    @func
    def blank(self) -> Scalar:
        """Return something that might be stored."""
        return self.stored.dtype.type(0)

    @func
    def meaning(self, found: Scalar) -> Scalar:
        """Return the value that a stored number stands for."""
        if self.stored is None:
            return self.dictionary[0]
        return found if self.dictionary is None else self.dictionary[found]

    @func
    def put(self, position: Any, word: Scalar) -> None:
        """Store a value, given its bits."""
        if self.stored is not None:
            self.stored[position] = self.encode(word)

    @func
    def evict_first(self) -> None:
        """Say that this kernel reads the values only once."""
        if self.stored is not None:
            evict_first(self.stored)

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

    def are_fleeting(self, columns: Buffer) -> bool:
        """Say whether a product's pass over these and their columns would push x out of a cache."""
        tuning, size = columns.device.tuning, 0 if self.stored is None else self.stored.nbytes
        return not tuning.serial_blocks and size + columns.nbytes > tuning.cache_bytes

    def decode(self, into: Buffer) -> None:
        """Write a vector of values as they are."""
        if self.dictionary is None:
            transfer.copy(self.stored, into)
        else:
            _decode.over(len(into))(self.view(_bits(into).dtype), _bits(into))


@kernel(checked=False)
def _decode(values: Values, words: Array) -> None:
    words[index()] = values.get(index())


@kernel(checked=False)
def _encode(words: Array, values: Values) -> None:
    values.put(index(), words[index()])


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
    if not device.limits.wide_atomics:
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


@kernel(checked=False)
def _find_another(words: Array, found: Array) -> None:
    if words[index()] != words[0]:
        found[0] = True


def _are_all_equal(words: Buffer) -> bool:
    found = transfer.zeros(words.device, 1, bool)
    _find_another.over(len(words))(words, found)
    return not transfer.read(found)[0]


def room_for_values(words: Buffer, size: int) -> Values:
    """Return a vector with room for so many of a matrix's words, in the smallest form.

    Words with a stride of 0 are one value for all, however few they are.
    """
    large, dictionary = words.nbytes > words.device.tuning.cache_bytes, None
    constant = len(words) > 0 and words.strides == (0,)
    if large and not constant:
        dictionary = find_dictionary(words, len(words))
        # A dictionary holds a zero, and ends in copies of its last word.
        single = dictionary is not None and len(set(transfer.read(dictionary).tolist())) <= 2
        constant = (single or words.dtype.itemsize == 1) and _are_all_equal(words)
    if constant:
        return Values(None, transfer.duplicate(words[:1]))
    return allocate_values((size,), words, dictionary)


def copy_values(values: Buffer) -> Values:
    """Return a vector of values in the smallest form."""
    words = _bits(values)
    copy = room_for_values(words, len(words))
    if copy.dictionary is None:
        transfer.copy(words, copy.stored)
    elif copy.stored is not None:
        _encode.over(len(words))(words, copy)
    return copy.view(values.dtype)

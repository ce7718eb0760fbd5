"""Edges between named nodes, split and numbered by serial code.

Like `decimals`, this is a short cut for large files, and declines all that is unusual. Python then
sees each distinct name once, where it would otherwise make a string for each end of each edge.
"""

from __future__ import annotations

import secrets
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanework.lang.function import func
from lanework.lang.types import Array, Scalar
from lanework.runtime.serial import serial
from lanework.sparse.text.decimals import after_blanks, powers_of_ten, real_number

_SPACE, _RETURN, _NEWLINE = b" \r\n"
# A slot has a name's hash, its number plus 1, and where its spelling starts.
_HASH, _NUMBER, _START = range(3)


# No loop passes the newline in which the text ends.
@serial(checked=False)
def _split(text: Array, separator: int, cells: Array) -> bool:
    """Find where each cell starts and stops, if every line has as many as `cells` has room for."""
    at, blanks = 0, separator == _SPACE
    for line in range(len(cells)):
        for column in range(cells.shape[1]):
            if column and not blanks and text[at] != separator:
                return False
            at = start = after_blanks(text, at) if blanks else at + int(column > 0)
            while text[at] >= _SPACE and text[at] != separator:
                at += 1
            if at == start:
                return False
            cells[line, column] = start, at
        at = after_blanks(text, at) if blanks else at
        at += int(text[at] == _RETURN)
        if text[at] != _NEWLINE:
            return False
        at += 1
    return True


@serial(checked=False)
def _parse(text: Array, cells: Array, powers: Array, bits: Array) -> bool:
    for line in range(len(cells)):
        bits[line], end = real_number(text, after_blanks(text, cells[line, 0]), powers)
        if end != cells[line, 1] or bits[line] < 0:
            return False
    return True


@func
def _home(slots: Array, digest: Scalar) -> int:
    return int(digest ^ digest >> 32) & len(slots) - 1


@serial(checked=False)
def _move(old: Array, slots: Array) -> None:
    for digest, number, start in old:
        if number:
            slot = _home(slots, digest)
            while slots[slot, _NUMBER]:
                slot = slot + 1 & len(slots) - 1
            slots[slot] = digest, number, start


@serial(checked=False)
def _number(
    text: Array, cells: Array, seed: Scalar, slots: Array, spellings: Array, used: Array, out: Array
) -> None:
    """`used` counts the names, and the bytes of `spellings`, where a newline ends each."""
    for line in range(len(cells)):
        name, digest = text[cells[line, 0] : cells[line, 1]], seed
        for letter in name:
            digest = (digest ^ digest >> 29 ^ letter) * 0x5851F42D4C957F2D
        slot = _home(slots, digest)
        while slots[slot, _NUMBER]:
            start, same = slots[slot, _START], 0
            if slots[slot, _HASH] == digest:
                while same < len(name) and spellings[start + same] == name[same]:
                    same += 1
                if same == len(name) and spellings[start + same] == _NEWLINE:
                    break
            slot = slot + 1 & len(slots) - 1
        if not slots[slot, _NUMBER]:
            start = used[1]
            for k in range(len(name)):
                spellings[start + k] = name[k]
            spellings[start + len(name)] = _NEWLINE
            used[0], used[1] = used[0] + 1, start + len(name) + 1
            slots[slot] = digest, used[0], start
        out[line] = slots[slot, _NUMBER] - 1


class Names:
    """The names of one file, numbered in the order in which they are met."""

    def __init__(self) -> None:
        # The seed changes no result. It keeps a file from aiming its names at one slot.
        self._seed = np.int64(secrets.randbits(63))
        self._slots, self._used = np.zeros((1, 3), np.int64), np.zeros(2, np.int64)
        self._spellings = np.empty(0, np.uint8)

    def _make_room(self, names: int, letters: int) -> None:
        most, length = int(self._used[0]) + names, int(self._used[1]) + letters
        if 3 * most > 2 * len(self._slots):
            old, self._slots = self._slots, np.zeros((2 << most.bit_length(), 3), np.int64)
            _move(old, self._slots)
        if length > len(self._spellings):
            self._spellings = np.pad(self._spellings, (0, length))

    def read(
        self, piece: bytes, separator: int, width: int, columns: tuple[int, ...]
    ) -> tuple[NDArray[np.int64], list[Any], bytes] | None:
        """Read lines of `width` cells. `columns` are those of two names, and perhaps of a weight.

        Return the names' numbers, a list with the weights if there are any, and the new names as
        lines.
        """
        if not piece.endswith(b"\n") or (lines := piece.count(b"\n")) * width > len(piece):
            return None
        text, cells = np.frombuffer(piece, np.uint8), np.empty((lines, width, 2), np.int64)
        if not _split(text, separator, cells):
            return None
        weights = [np.empty(lines) for _ in columns[2:]]
        for column, each in zip(columns[2:], weights, strict=True):
            if not _parse(text, cells[:, column], powers_of_ten(), each.view(np.int64)):
                return None
        self._make_room(2 * lines, len(piece))
        ends, before = np.empty((2, lines), np.int64), self._used[1]
        for column, out in zip(columns[:2], ends, strict=True):
            _number(
                text, cells[:, column], self._seed, self._slots, self._spellings, self._used, out
            )
        return ends, weights, self._spellings[before : self._used[1]].tobytes()

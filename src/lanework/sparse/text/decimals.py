"""Lines of plain numbers, parsed by serial code.

This is a short cut for large files. It declines all that is unusual, and the caller then turns to
the general parser, which alone decides what is an error. A float is correctly rounded, by Eisel
and Lemire's method: its digits times 128 bits of a power of five.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanework.lang.function import func
from lanework.lang.intrinsics import bitcast, leading_zeros
from lanework.lang.types import Array, Scalar
from lanework.runtime.serial import serial

_SPACE, _TAB, _RETURN, _NEWLINE, _PLUS, _MINUS, _POINT, _ZERO, _D, _E = b" \t\r\n+-.0de"
_LOWER_CASE = 0x20
_LEAST_POWER, _MOST_POWER = -342, 308
# Below this, one more digit fits 64 bits.
_ROOM_FOR_A_DIGIT = np.uint64(10**18)
_ALL_ONES = np.uint64(2**64 - 1)
_DECLINED = -1


@functools.cache
def powers_of_ten() -> NDArray[np.uint64]:
    """Return for each power its first 128 bits, rounded down, and its biased binary exponent."""
    table = []
    for power in range(_LEAST_POWER, _MOST_POWER + 1):
        scaled = (10 ** max(power, 0) << 2048) // 10 ** max(-power, 0)
        bits = scaled >> scaled.bit_length() - 128
        table.append((*divmod(bits, 2**64), scaled.bit_length()))
    return np.array(table, np.uint64)


@func
def _wide_product(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """Return the upper and the lower 64 bits."""
    half = np.uint64(0xFFFFFFFF)
    inner = (a >> 32) * (b & half) + ((a & half) * (b & half) >> 32)
    outer = (a & half) * (b >> 32) + (inner & half)
    return (a >> 32) * (b >> 32) + (inner >> 32) + (outer >> 32), a * b


@func
def _nearest(digits: Scalar, power: int, powers: Array) -> int:
    """Return the bits of ``digits * 10**power``. Decline near a tie, or out of the normal range."""
    if digits == 0:
        return 0
    if not _LEAST_POWER <= power <= _MOST_POWER:
        return _DECLINED
    upper, lower, length = powers[power - _LEAST_POWER]
    zeros = int(leading_zeros(digits))
    high, middle = _wide_product(digits << np.uint64(zeros), upper)
    carried = _wide_product(digits << np.uint64(zeros), lower)[0]
    middle += carried
    high += np.uint64(middle < carried)
    # The true product is less than two units of `middle` above this one.
    spare = np.uint64(10) + (high >> 63)
    half = np.uint64(1) << spare - np.uint64(1)
    rest = high & (half + half - np.uint64(1))
    if (rest == half and middle == 0) or (rest + np.uint64(1) == half and middle >= _ALL_ONES - 1):
        return _DECLINED
    field = int(length) - 2048 + int(spare) - zeros + 1075
    if not 0 < field < 2046:
        return _DECLINED
    # The leading bit, and a carry out of it, add to the exponent's field.
    return ((field - 1) << 52) + int(high >> spare) + int(rest >= half)


@func
def _digit(text: Array, at: int) -> Scalar:
    """Return a number above 9 if there is none."""
    return np.uint64(text[at]) - np.uint64(_ZERO)


@func
def _whole_number(text: Array, start: int) -> tuple[int, int]:
    """Return an integer and where it ends. It must be spelled as Python would print it."""
    at = first = start + int(text[start] == _MINUS)
    value = np.uint64(0)
    while _digit(text, at) <= 9:
        value, at = value * np.uint64(10) + _digit(text, at), at + 1
    if not 0 < at - first <= 18 or (text[first] == _ZERO and at - start > 1):
        return 0, _DECLINED
    return -int(value) if first > start else int(value), at


@func
def _more_digits(text: Array, at: int, digits: Scalar) -> tuple[Scalar, int, int]:
    """Append digits while they fit. Return them, where those end, and where the rest end."""
    while _digit(text, at) <= 9 and digits < _ROOM_FOR_A_DIGIT:
        digits, at = digits * np.uint64(10) + _digit(text, at), at + 1
    end = at
    while _digit(text, end) <= 9:
        end += 1
    return digits, at, end


@func
def real_number(text: Array, start: int, powers: Array) -> tuple[int, int]:
    """Return a float's bits and where it ends."""
    negative = text[start] == _MINUS
    first = start + int(negative | (text[start] == _PLUS))
    digits, taken, at = _more_digits(text, first, np.uint64(0))
    power, count, cut = at - taken, at - first, at > taken
    if text[at] == _POINT:
        first = at + 1
        digits, taken, at = _more_digits(text, first, digits)
        power, count, cut = power - (taken - first), count + at - first, cut | (at > taken)
    if _D <= text[at] | _LOWER_CASE <= _E:
        down = text[at + 1] == _MINUS
        first = at + 1 + int(down | (text[at + 1] == _PLUS))
        exponent, taken, at = _more_digits(text, first, np.uint64(0))
        if not 0 < at - first <= 4:
            return 0, _DECLINED
        power += -int(exponent) if down else int(exponent)
    if power == 0 and digits < np.uint64(2**53):
        bits = int(bitcast(np.float64(np.int64(digits)), np.int64))
    else:
        bits = _nearest(digits, power, powers)
    if count == 0 or bits < 0 or (cut and bits != _nearest(digits + np.uint64(1), power, powers)):
        return 0, _DECLINED
    return bits | int(negative) << 63, at


@func
def after_blanks(text: Array, at: int) -> int:
    """Return where the spaces and tabs end."""
    while text[at] == _SPACE or text[at] == _TAB:
        at += 1
    return at


# No loop passes the newline in which the text ends, and `table` has a row for each newline.
@serial(checked=False)
def _parse(text: Array, wholes: int, separator: int, powers: Array, table: Array) -> int:
    at, rows = 0, 0
    while at < len(text):
        at = after_blanks(text, at)
        if text[at] != _NEWLINE and text[at] != _RETURN:
            for column in range(table.shape[1]):
                if column < wholes:
                    table[rows, column], end = _whole_number(text, at)
                else:
                    table[rows, column], end = real_number(text, at, powers)
                if end == _DECLINED:
                    return _DECLINED
                at = after_blanks(text, end)
                if column + 1 < table.shape[1]:
                    if text[at] != separator if separator else at == end:
                        return _DECLINED
                    at = after_blanks(text, at + 1) if separator else at
            rows += 1
        at += int(text[at] == _RETURN)
        if text[at] != _NEWLINE:
            return _DECLINED
        at += 1
    return rows


def parse_plain(
    text: bytes, wholes: int, reals: int, separator: str = ""
) -> tuple[NDArray[Any], int] | None:
    """Parse lines of so many integers and then floats, or return None. Blank lines are skipped.

    The result is a table of int64, in which a float is its bits, and the count of lines. Blanks
    separate the numbers, unless `separator` does.
    """
    if not text.endswith(b"\n"):
        return None
    characters = np.frombuffer(text, np.uint8)
    lines = int(np.count_nonzero(characters == _NEWLINE))
    table = np.empty((lines, wholes + reals), np.int64)
    rows = _parse(characters, wholes, ord(separator or "\0"), powers_of_ten(), table)
    return None if rows == _DECLINED else (table[:rows], lines)

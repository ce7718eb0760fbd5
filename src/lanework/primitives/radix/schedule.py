"""The choice of kernels for a sort. A stable sort has one result, so any choice is right."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from lanework.lang.types import WARP
from lanework.primitives.radix import runs, short_rows, tiles
from lanework.primitives.radix.keys import DIGIT_BITS, Items, as_words, order_of
from lanework.primitives.radix.survey import Pass, is_worth_surveying, survey
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer


class Sorted(NamedTuple):
    """Sorted rows and where their elements were. Each is a `Buffer`, or None if not asked for."""

    values: Any
    indices: Any


def position_type(length: int) -> np.dtype[Any]:
    """Return int32 if that can count so many items with room to spare, and else int64."""
    return np.dtype(np.int32 if length < 1 << 30 else np.int64)


def sort_rows(
    x: Buffer,
    *,
    descending: bool = False,
    values: bool = True,
    indices: DTypeLike | None = None,
    bits: int | None = None,
) -> Sorted:
    """Sort each row of a 2-D array stably.

    `indices` is the type of the indices, if they are wanted. `bits` promises that all elements lie
    from 0 to below ``2**bits``, which saves passes.
    """
    device, order = x.device, order_of(x.dtype, descending)
    passes = max(1, -(-min(order.bits if bits is None else bits, order.bits) // DIGIT_BITS))
    kernels = runs if device.tuning.serial_blocks else tiles
    short = x.shape[1] <= min(passes * kernels.COUNTED_PER_PASS, short_rows.LONGEST)
    # Short columns are quicker to sort where they lie than to turn into rows and back.
    turned = short and x.shape[1] <= WARP and not x.contiguous and x.T.contiguous
    words = as_words(x if turned else transfer.converted(x, x.dtype))

    def empty(dtype: DTypeLike) -> Buffer:
        buffer = Buffer.empty(device, x.shape[::-1] if turned else x.shape, dtype)
        return buffer.T if turned else buffer

    result = empty(x.dtype) if values else None
    origins = None if indices is None else empty(indices)
    target = Items(None if result is None else as_words(result), origins)
    if not x.size:
        pass
    elif short:
        short_rows.sort_short(words, order, target)
    elif x.shape[1] <= kernels.longest_whole(words):
        kernels.sort_whole(words, order, passes, target)
    else:
        surveyed = bits is None and is_worth_surveying(words, order)
        findings = survey(words, order, target) if surveyed else None
        _sort_long(kernels.Passes, words, Pass(order, findings, 0, passes), target)
    return Sorted(result, origins)


def _sort_long(
    kind: Any, words: Buffer, step: Pass, target: Items, origins: Buffer | None = None
) -> None:
    device, position = words.device, position_type(words.shape[1])
    shape = min(step.launches - 1, 2), *words.shape
    scratch = Items(
        Buffer.empty(device, shape, words.dtype),
        None if target.origins is None else Buffer.empty(device, shape, position),
    )
    passes, source = kind(words, position), Items(words[None], origins)
    for number in range(step.launches - 1):
        keys = target.words is None and bool(step.order.infinity)
        passes.run(source, step._replace(number=number, keys=keys), scratch)
        source = scratch
        step = step._replace(order=order_of(words.dtype)) if keys else step
    last = Items(*(None if each is None else each[None] for each in target))
    passes.run(source, step._replace(number=step.launches - 1), last)


def sort_pairs(keys: Buffer, bits: int | None = None) -> tuple[Buffer, Buffer]:
    """Return a vector sorted stably, and where each element was, as its `position_type`.

    `bits` is as in `sort_rows`.
    """
    values, origins = sort_rows(keys[None], indices=position_type(len(keys)), bits=bits)
    return values[0], origins[0]


def sort_along(keys: Buffer, bits: int, labels: Buffer) -> tuple[Buffer, Buffer]:
    """Return a long vector sorted stably, and its labels in the same order, with no gather.

    `bits` is as in `sort_rows`. Both vectors are contiguous and not empty, and the labels are of
    their `position_type`.
    """
    ordered, moved = (Buffer.empty(keys.device, len(keys), each.dtype) for each in (keys, labels))
    kernels = runs if keys.device.tuning.serial_blocks else tiles
    step = Pass(order_of(keys.dtype), None, 0, max(1, -(-bits // DIGIT_BITS)))
    target = Items(as_words(ordered)[None], moved[None])
    _sort_long(kernels.Passes, as_words(keys)[None], step, target, labels[None][None])
    return ordered, moved

"""Loads and stores, each in the cheapest form that its addresses allow."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

from lanework.compiler.codegen.llvm.access import (
    Access,
    Butterfly,
    is_consecutive,
    is_evenly_spaced,
    is_interleaved,
    likely_run,
    stride_of,
    value_reader,
)
from lanework.compiler.codegen.llvm.prefetch import LINE, fetch_ahead
from lanework.compiler.codegen.llvm.text import Ref, literal, sequence
from lanework.compiler.codegen.llvm.warp import Held, Warp
from lanework.compiler.ir import BOOL, Op
from lanework.lang.types import WARP

MARGIN = 4 * WARP
"""So many elements on each side of a shared array hold any vector that reaches into it."""

_ZEROS = Ref("ptr", 0, "@zeros")
_UNALIGNED = literal(1, "i32")


def _fill_registers(access: Access, mask: Ref) -> Ref:
    """Lengthen a mask with zeros, so that it covers whole AVX-512 registers.

    LLVM 22 would clear those bits with a `kmov`, which it takes for a mere copy and drops when it
    spills the result. The access then reaches past its end.
    """
    code, itemsize = access.code, access.memory.dtype.itemsize
    nbytes = mask.lanes * itemsize
    if not access.warp.processor.wide or nbytes in (16, 32) or not nbytes % 64:
        return mask
    lanes = max(1 << (mask.lanes - 1).bit_length(), 16 // itemsize)
    bits, step = code.cast("zext", code.bits(mask), f"i{max(lanes, 64)}"), min(lanes, 64)
    words = (code.cast("trunc", code.op("lshr", bits, n), "i64") for n in range(0, lanes, step))
    hidden = (code.cast("trunc", code.opaque(word), f"i{step}") for word in words)
    return code.join([code.cast("bitcast", word, "i1", step) for word in hidden])


def _within_margins(access: Access, address: Ref) -> Ref:
    """Keep a vector inside a shared array's margins. One that must move has no active lane."""
    code, size = access.code, access.memory.dtype.itemsize
    start = code.offset(access.base, access.element, literal(-MARGIN))
    distance = code.op("sub", *(code.cast("ptrtoint", each, "i64") for each in (address, start)))
    last = literal((MARGIN + access.memory.size) * size)
    return code.offset(start, "i8", code.intrinsic("umin", distance, last))


def load_vector(access: Access, address: Ref, lanes: int, mask: Ref | None) -> Ref:
    """Read consecutive elements. Those whose guard is false give 0."""
    code = access.code
    if mask is None:
        return code.load(address, access.element, lanes)
    if access.memory.space == "shared" and not access.warp.processor.wide:
        found = code.load(_within_margins(access, address), access.element, lanes)
        return found if access.guard.constant else code.select(mask, found, found.like(0))
    mask = _fill_registers(access, mask)
    zero = literal(0, access.element, mask.lanes)
    found = code.call(f"llvm.masked.load.{zero.suffix}.p0", zero, address, _UNALIGNED, mask, zero)
    return found if mask.lanes == lanes else code.shuffle(found, range(lanes))


def store_vector(access: Access, address: Ref, vector: Ref, mask: Ref | None) -> None:
    """Write consecutive elements, or those that a mask sets."""
    warp, code = access.warp, access.code

    def masked() -> None:
        wanted, whole = _fill_registers(access, mask or warp.full), vector
        if wanted.lanes > vector.lanes:
            whole = code.shuffle(vector, (min(n, vector.lanes) for n in range(wanted.lanes)))
        code.call(f"llvm.masked.store.{whole.suffix}.p0", None, whole, address, _UNALIGNED, wanted)

    if mask is None:
        code.store(address, vector)
    elif warp.processor.wide:
        masked()
    elif access.memory.space == "shared":
        # No other thread writes the idle lanes' elements, and the array has margins.
        address = _within_margins(access, address)
        # Volatile, or LLVM would make a masked store of it again.
        old = code.make(
            vector.element, vector.lanes, f"load volatile {vector.type}, {address}, align 1"
        )
        code.store(address, code.select(mask, vector, old))
    else:
        # Without mask registers a masked store costs up to ten plain ones, even with no lane.
        with code.when(code.any(mask)):
            code.either(code.all(mask), lambda: code.store(address, vector), masked)


def emit_load(warp: Warp, op: Op) -> None:
    """Read an array."""
    access, code = Access(warp, op), warp.code
    held: Held
    if access.local and access.uniform:
        held = code.load(access.row(), access.element, warp.lanes)
        if not access.guard.constant:
            held = code.select(access.active, held, held.like(0))
    elif warp.run_length(op.result):
        held = [_load_scalar(access, lanes) for lanes in access.runs()]
    elif warp.lanes == 1:
        held = code.pack([_load_scalar(access, [0])])
    elif is_consecutive(warp, op):
        held = _load_runs(access)
    elif is_interleaved(warp, op):
        held = code.join([_load_interleaved(access, lanes) for lanes in access.runs()])
    elif butterfly := access.butterfly():
        held = code.join(
            [
                permute(load_vector(access, address, len(lanes), mask))
                for lanes, address, mask, permute in _wings(access, butterfly)
            ]
        )
    elif is_evenly_spaced(warp, op) and warp.small and not warp.processor.fast_gathers:
        held = _load_apart(access)
    elif likely_run(warp, op):
        held = _load_guessing(access)
    else:
        held = _gather(access)

    def finish(ref: Ref) -> Ref:
        ref = code.freeze(ref) if access.local else ref
        return code.op("icmp ne", ref, 0) if op.memory.dtype == BOOL else ref

    warp.define(op.result, finish(held) if isinstance(held, Ref) else [*map(finish, held)])


def _load_scalar(access: Access, lanes: list[int]) -> Ref:
    code, address = access.code, access.address(lanes[0])
    if access.uniform and access.warp.is_uniform(access.guard):
        if not access.guard.constant:
            address = code.select(access.warp.scalar(access.guard), address, _ZEROS)
    elif not access.full:
        address = code.select(code.any(access.part(access.active, lanes)), address, _ZEROS)
    return code.load(address, access.element)


def _load_runs(access: Access) -> Ref:
    code, parts = access.code, []
    for lanes in access.runs():
        address = access.address(lanes[0])
        fetch_ahead(access, address)
        part = load_vector(access, address, access.run, access.mask(lanes))
        parts.append(part if lanes[0] < lanes[1] else code.shuffle(part, range(access.run)[::-1]))
    return code.join(parts)


def _spread(access: Access, vector: Ref, lanes: list[int]) -> Ref:
    """Move a run's lanes as far apart as their elements are, with zeros between them."""
    stride = access.pattern.stride
    places = range(len(lanes) * stride)
    picks = (vector.lanes if place % stride else lanes[place // stride] for place in places)
    return access.code.shuffle(vector, picks, vector.like(0))


def _load_interleaved(access: Access, lanes: list[int]) -> Ref:
    code, address, stride = access.code, access.address(lanes[0]), access.pattern.stride
    places = range(0, len(lanes) * stride, stride)
    if not access.full:
        mask = _spread(access, access.active, lanes)
        return code.shuffle(load_vector(access, address, mask.lanes, mask), places)
    # The second half begins early, so that it ends at the last element, as the array may.
    half, early = places.stop // 2, stride - 1
    second = code.offset(address, access.element, literal(half - early))
    low, high = (code.load(each, access.element, half) for each in (address, second))
    return code.shuffle(low, (place + early * (place >= half) for place in places), high)


def _wings(
    access: Access, butterfly: Butterfly
) -> Iterator[tuple[list[int], Ref, Ref | None, Callable[[Ref], Ref]]]:
    """Yield each run's lanes, its vector's address and mask, and the permutation between them."""
    warp, code, run = access.warp, access.code, butterfly.run
    key, word = warp.scalar(butterfly.key), f"i{8 * access.memory.dtype.itemsize}"
    within = code.cast("trunc", code.op("and", key, run - 1), word)
    sources = code.op("xor", sequence(range(run), word), code.splat(within, run))
    permute = functools.partial(code.permute, sources=sources)
    for first in range(0, warp.lanes, run):
        lanes = list(range(first, first + run))
        offset = code.op("and", code.op("xor", warp.scalar(butterfly.counter, first), key), -run)
        for start in butterfly.starts:
            offset = code.op("add", offset, warp.scalar(start))
        if mask := access.mask(lanes):
            # Frozen, or LLVM would permute the bits one by one.
            mask = code.op("icmp slt", permute(code.freeze(code.cast("sext", mask, word))), 0)
        yield lanes, access.at(offset), mask, permute


def _load_apart(access: Access) -> Ref:
    """Load elements that are evenly spaced, which needs no vector of offsets."""
    code, element, lanes = access.code, access.element, access.warp.lanes
    result = code.variable(element, lanes)

    def whole() -> None:
        each = [code.load(address, element) for address in map(access.locator(), range(lanes))]
        code.store(result, code.pack(each))

    def some() -> None:
        found = code.variable(element, lanes)
        code.store(found, literal(0, element, lanes))
        access.each(
            lambda lane, at: code.store(code.offset(found, element, lane), code.load(at, element)),
            unrolled=False,
        )
        code.store(result, code.load(found, element, lanes))

    safe = code.all(access.active)
    if access.memory.space == "shared" and access.guard.constant and access.run == lanes:
        # Idle lanes may read too, if the first and the last stay inside the array.
        ends = (access.warp.scalar(access.offset, lane) for lane in (0, lanes - 1))
        inside = code.op("icmp ult", code.intrinsic("umax", *ends), access.memory.size)
        safe = code.op("or", safe, inside)
    code.either(safe, whole, some)
    return code.load(result, element, lanes)


def _load_guessing(access: Access) -> Ref:
    code, element, lanes = access.code, access.element, access.warp.lanes
    result = code.variable(element, lanes)

    def dense(runs: list[tuple[list[int], Ref]]) -> None:
        parts = [load_vector(access, at, len(run), access.mask(run)) for run, at in runs]
        code.store(result, code.join(parts))

    access.guess(dense, lambda: code.store(result, _gather(access)))
    return code.load(result, element, lanes)


def _gather(access: Access) -> Ref:
    code, offsets = access.code, access.offsets()
    zero = literal(0, access.element, offsets.lanes)
    if access.warp.processor.fast_gathers and access.memory.dtype.itemsize >= 4:
        addresses = code.offset(access.base, access.element, offsets)
        name = f"llvm.masked.gather.{zero.suffix}.{addresses.suffix}"
        return code.call(name, zero, addresses, _UNALIGNED, access.active, zero)
    if access.full:
        if offsets.lanes == WARP:
            return code.load_each(access.base, access.element, offsets)
        # Where the offsets were just loaded, LLVM then loads them one by one instead.
        places = (code.extract(offsets, lane) for lane in range(offsets.lanes))
        each = [code.offset(access.base, access.element, place) for place in places]
        return code.pack([code.load(address, access.element) for address in each])
    # Idle lanes read the first element, which exists if any lane is active. That takes no branch.
    offsets = code.select(access.active, offsets, offsets.like(0))
    if access.guard.constant:
        return code.load_each(access.base, access.element, offsets)
    base = code.select(code.any(access.active), access.base, _ZEROS)
    return code.select(access.active, code.load_each(base, access.element, offsets), zero)


def emit_prefetch(warp: Warp, op: Op) -> None:
    """Ask for each active lane's element, or for one in each line if they are evenly spaced."""
    access = Access(warp, op)
    if access.uniform:
        warp.code.prefetch(access.address(0))
    elif spacing := abs(stride_of(warp, op)) * op.memory.dtype.itemsize:
        for lanes in access.runs():
            for lane in lanes[:: max(1, LINE // spacing)]:
                warp.code.prefetch(access.address(lane))
    else:
        access.each(lambda _, address: warp.code.prefetch(address), unrolled=warp.small)


def emit_store(warp: Warp, op: Op) -> None:
    """Write an array. Where lanes write one element, the last one wins."""
    access, code, value = Access(warp, op), warp.code, op.operands[2]
    if access.uniform and not access.local:
        with code.when(code.any(access.active)):
            if warp.is_uniform(value):
                scalar = warp.scalar(value)
            else:
                idle = code.intrinsic("ctlz", code.bits(access.active))
                scalar = code.extract(warp.vector(value), code.op("xor", idle, warp.lanes - 1))
            code.store(access.address(0), code.cast("zext", scalar, access.element))
        return
    vector = code.cast("zext", warp.vector(value), access.element)
    if access.uniform:
        row = access.row()
        old = code.load(row, access.element, warp.lanes)
        code.store(row, code.select(access.active, vector, old))
    elif is_consecutive(warp, op):
        for lanes in access.runs():
            address = access.address(lanes[0])
            fetch_ahead(access, address)
            store_vector(access, address, access.part(vector, lanes), access.mask(lanes))
    elif is_interleaved(warp, op) and warp.processor.wide:
        for lanes in access.runs():
            spread, taken = (_spread(access, each, lanes) for each in (vector, access.active))
            store_vector(access, access.address(lanes[0]), spread, taken)
    elif butterfly := access.butterfly():
        for lanes, address, mask, permute in _wings(access, butterfly):
            store_vector(access, address, permute(access.part(vector, lanes)), mask)
    elif likely_run(warp, op):

        def dense(runs: list[tuple[list[int], Ref]]) -> None:
            for lanes, address in runs:
                store_vector(access, address, access.part(vector, lanes), access.mask(lanes))

        access.guess(dense, lambda: _scatter(access))
    else:
        _scatter(access)


def _scatter(access: Access) -> None:
    warp, code = access.warp, access.code
    read = value_reader(warp, access.op.operands[2], access.element)
    access.each(lambda lane, address: code.store(address, read(lane)), unrolled=warp.small)

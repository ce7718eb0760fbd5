"""``dia``: a matrix whose entries lie on a few diagonals, stored without column indices.

One bit for each row and diagonal says whether the entry is there. A diagonal's values are

- ``c``, constant: one number;
- ``s``, stored: a plane with a value for each row;
- ``m``, mirrored: in a symmetric matrix, the plane of the diagonal across from it, which a
  neighbouring row has just brought into the cache.

So a row of a 27-point stencil takes 4 bytes with constant coefficients and 116 with varying ones,
where CSR takes 328. The product is unrolled over the diagonals. Where they are too many for that,
or mostly empty, they are stored as in ``bdia``, which leaves out their empty stretches.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lanework.lang import atomic
from lanework.lang.function import func
from lanework.lang.intrinsics import (
    bitcast,
    block_index,
    block_shape,
    index,
    popcount,
    thread_index,
    unroll,
)
from lanework.lang.types import WARP, Array, Const, Scalar
from lanework.primitives.grids import next_power_of_two
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import Kernel, kernel
from lanework.sparse.compressed import CompressedRows, row_numbers
from lanework.sparse.formats.block_diagonals import BlockDiagonals, bdia_stages, explodes, refusal
from lanework.sparse.formats.lines import build_lines, plan_lines
from lanework.sparse.formats.order import times
from lanework.sparse.formats.stages import Stage
from lanework.sparse.formats.survey import MOST_DIAGONALS, PART, Survey, survey
from lanework.sparse.formats.values import Values, Words, allocate_values, as_words, find_dictionary

if TYPE_CHECKING:
    from lanework.sparse.model.statistics import Statistics

# Whole diagonals with no more slots than this are never refused.
_FEW_SLOTS = 1 << 27
# Diagonals that are so far apart count as one. That still tells whether they are too many.
_MOST_MARKS = 1 << 26
# An absent entry costs a product nearly as much time as one that is there.
_MOST_PADDING = 3
_ALWAYS_UNROLLED = 16
# Beyond so many, a loop is as fast and compiles sooner, unless the values can take fewer bytes.
_MOST_PLAIN = 40
# A core fetches ahead in only so many planes that come from memory, while ``bdia`` is one stream.
_MOST_STREAMS = 16
_STENCIL_PADDING = 1.25
_INDEX_BYTES = 4
_CONSTANT, _STORED, _MIRRORED = "csm"
# The columns of the table that describes each diagonal to a conversion. A number that does not
# apply is -1.
_OFFSET, _OWN_PLANE, _MIRRORED_PLANE, _CONSTANT_NUMBER = range(4)


class Diagonals(NamedTuple):
    """`sources` has a letter for each diagonal. Rows are padded to a whole warp."""

    present: Array
    values: Values
    offsets: tuple[int, ...]
    constants: tuple[Scalar, ...]
    sources: Const[str]

    def row_totals(self, x: Buffer, y: Buffer) -> Any:
        """Return what gives each row's total."""
        return _Totals(self, x, y.dtype.type)

    def refilled(self, source: CompressedRows) -> Diagonals | BlockDiagonals:
        """Return the same pattern with other values, which may be constant or symmetric or not."""
        return build_diagonals(source)

    def extract(self, into: CompressedRows) -> None:
        """Write the columns and the values."""
        device = self.present.device
        table = transfer.write(_table(self.offsets, self.sources), device)
        constants = transfer.write(np.array(self.constants, into.values.dtype), device)
        _by_parts(_extract, self.present)(self.present, self.values, constants, table, into)


class _Totals(NamedTuple):
    A: Diagonals
    x: Array
    kind: Any

    @func
    def total(self, row: int) -> Scalar:
        A, kind = self.A, self.kind
        total, count = kind(0), len(A.offsets)
        masks = tuple(A.present[part, row] for part in unroll(-(-count // PART)))
        for d in unroll(count):
            column, there = row + A.offsets[d], masks[d // PART] & 1 << d % PART != 0
            if A.sources.startswith(_CONSTANT, d):
                value = kind(A.constants[A.sources.count(_CONSTANT, 0, d)])
            elif A.sources.startswith(_STORED, d):
                value = kind(A.values.get((A.sources.count(_STORED, 0, d), row)))
            else:
                plane = A.sources.count(_STORED, 0, count - 1 - d)
                value = kind(A.values.get((plane, column))) if there else kind(0)
            if there:
                total += times(value, self.x[column], kind)
        return total


def _table(offsets: tuple[int, ...], sources: str) -> Any:
    table = np.full((len(offsets), 4), -1, np.int64)
    table[:, _OFFSET] = offsets
    for d, letter in enumerate(sources):
        if letter == _MIRRORED:
            table[d, _MIRRORED_PLANE] = sources.count(_STORED, 0, len(sources) - 1 - d)
        else:
            column = _OWN_PLANE if letter == _STORED else _CONSTANT_NUMBER
            table[d, column] = sources.count(letter, 0, d)
    return table


def _by_parts(launched: Kernel[...], present: Buffer) -> Any:
    """Return the launcher of a kernel that goes through `_own_parts`."""
    device, (parts, rows) = present.device, present.shape
    if device.tuning.serial_blocks:
        return launched.blocks((rows // WARP, 1), (1, 1))
    return launched.blocks((rows // WARP, 1), (2 if parts <= 2 else 4, WARP))


@func
def _own_parts(present: Array) -> Iterator[tuple[int, int]]:
    """Yield a thread's share of the parts of its block's 32 rows, each with its row."""
    for part in range(thread_index()[0], len(present), block_shape()[0]):
        for lane in range(thread_index()[1], WARP, block_shape()[1]):
            yield part, block_index()[0] * WARP + lane


@func
def _first_entry(source: Any, row: int, part: int, table: Array) -> tuple[int, int]:
    """Return a row's first entry on a part's diagonals or later ones, and where the row stops."""
    rows = len(source.row_starts) - 1
    start, stop = int(source.row_starts[min(row, rows)]), int(source.row_starts[min(row + 1, rows)])
    entry = min(start + part * PART, stop)
    while entry > start and source.columns[entry - 1] >= row + table[part * PART, _OFFSET]:
        entry -= 1
    return entry, stop


@kernel(checked=False)
def _fill(source: Words, table: Array, present: Array, values: Values) -> None:
    for part, row in _own_parts(present):
        entry, stop = _first_entry(source, row, part, table)
        mask = 0
        for d in range(part * PART, min(part * PART + PART, len(table))):
            there = entry < stop and source.columns[entry] == row + table[d, _OFFSET]
            if table[d, _OWN_PLANE] >= 0:
                word = values.encode(source.words[entry]) if there else values.blank()
                values.stored[table[d, _OWN_PLANE], row] = word
            mask |= int(there) << d % PART
            entry += int(there)
        present[part, row] = np.uint8(mask)


@func
def _differ(a: Scalar, b: Scalar) -> Scalar:
    if a.dtype.kind != "c":
        return a != b
    pairs = (a.real, b.real), (a.imag, b.imag)
    return any(bitcast(u, np.uint64) != bitcast(v, np.uint64) for u, v in pairs)


@kernel(checked=False)
def _compare(source: Words, table: Array, present: Array, values: Values, unequal: Array) -> None:
    """Set a flag if a mirrored value differs from its plane's."""
    for part, row in _own_parts(present):
        if table[part * PART, _OFFSET] >= 0 or atomic.load(unequal, 0):
            return
        entry, _ = _first_entry(source, row, part, table)
        for d in range(part * PART, min(part * PART + PART, len(table))):
            if int(present[part, row]) >> d % PART & 1:
                plane, column = table[d, _MIRRORED_PLANE], row + table[d, _OFFSET]
                word = values.encode(source.words[entry])
                if plane >= 0 and _differ(values.stored[plane, column], word):
                    atomic.store(unequal, 0, 1)
                entry += 1


@kernel(checked=False)
def _extract(
    present: Array, values: Values, constants: Array, table: Array, into: CompressedRows
) -> None:
    for part, row in _own_parts(present):
        entry = int(into.row_starts[min(row, len(into.row_starts) - 1)])
        for earlier in range(part):
            entry += popcount(np.uint32(present[earlier, row]))
        mask = int(present[part, row])
        for d in range(part * PART, min(part * PART + PART, len(table))):
            if mask >> d % PART & 1:
                offset, own, mirrored, constant = table[d]
                place = (own, row) if own >= 0 else (mirrored, row + offset)
                into.columns[entry] = row + offset
                into.values[entry] = constants[constant] if constant >= 0 else values.get(place)
                entry += 1


def objection(source: Words, found: Survey, compact: bool) -> str | None:
    """Say why a matrix cannot be stored in whole diagonals or, with `compact`, should not be."""
    if found.diagonals is None:
        return f"its entries lie on more than {MOST_DIAGONALS} diagonals"
    rows, size = len(source.row_starts) - 1, source.words.dtype.itemsize
    count, planes = len(found.diagonals), list(found.diagonals.values()).count(None)
    larger = planes * rows * size > found.entries * (size + _INDEX_BYTES)
    empty = not 0 < count * rows <= _MOST_PADDING * found.entries
    if (empty or larger) if compact else empty and count > _ALWAYS_UNROLLED:
        return "its diagonals are mostly empty"
    return None


@kernel(checked=False)
def _mark_diagonals(columns: Array, rows: Array, marks: Array) -> None:
    marks[int(columns[index()]) - int(rows[index()]) & len(marks) - 1] = True


def padding_refusal(source: CompressedRows, found: Survey, at_least: int = 0) -> ValueError | None:
    """Return an error if whole diagonals, which are `at_least` so many, have too many slots."""
    rows, entries = source.height, source.entries
    count = min(entries, sum(source.shape)) if found.diagonals is None else len(found.diagonals)
    if explodes(at_least * rows, entries, _FEW_SLOTS):
        count = at_least
    elif found.diagonals is None and explodes(count * rows, entries, _FEW_SLOTS):
        size = min(next_power_of_two(sum(source.shape)), _MOST_MARKS)
        marks = transfer.zeros(source.columns.device, size, bool)
        _mark_diagonals.over(entries)(source.columns, row_numbers(source), marks)
        count = int(np.count_nonzero(transfer.read(marks)))
    if not explodes(count * rows, entries, _FEW_SLOTS):
        return None
    return refusal("dia", f"it has {count:,} diagonals", count * rows, entries)


def is_looped(diagonals: int, varying: int, plain: bool, streamed: bool = False) -> bool:
    """Say whether diagonals go to ``bdia``; they are `plain` unless mirrored or coded in bytes.

    They are `streamed` if a CPU reads them from beyond its cache.
    """
    many = diagonals > _MOST_PLAIN or (streamed and varying > _MOST_STREAMS)
    return plain and many and 2 * varying > diagonals


def _in_blocks(source: CompressedRows) -> BlockDiagonals:
    return BlockDiagonals(build_lines(source, *plan_lines(source, WARP, depth=1, slope=1)))


def as_stencil(matrix: CompressedRows) -> Diagonals | BlockDiagonals | None:
    """Convert a matrix if its diagonals are so few and so full that no other format is ahead."""
    if matrix.entries > _MOST_PLAIN * matrix.height:
        return None
    found = survey(as_words(matrix))
    count = len(found.diagonals or ())
    full = count * matrix.height <= _STENCIL_PADDING * matrix.entries
    return _converted(matrix, found) if full and 0 < count <= _MOST_PLAIN else None


def build_diagonals(matrix: CompressedRows) -> Diagonals | BlockDiagonals:
    """Convert a matrix."""
    found = survey(as_words(matrix))
    if error := padding_refusal(matrix, found):
        raise error
    return _converted(matrix, found)


def _converted(matrix: CompressedRows, found: Survey) -> Diagonals | BlockDiagonals:
    source, dtype = as_words(matrix), matrix.values.dtype
    if found.diagonals is None or objection(source, found, compact=False):
        return _in_blocks(matrix)
    device, rows, offsets = source.words.device, matrix.height, tuple(found.diagonals)
    varying = [offset for offset, word in found.diagonals.items() if word is None]
    words = [word for word in found.diagonals.values() if word is not None]
    as_bytes = b"".join(word.to_bytes(dtype.itemsize, "little") for word in words)
    constants = tuple(np.frombuffer(as_bytes, dtype.newbyteorder("<")))
    dictionary = find_dictionary(source.words, len(varying) * rows)
    present = Buffer.empty(device, (-(-len(offsets) // PART), -(-rows // WARP) * WARP), np.uint8)

    def fill(mirrored: set[int]) -> Diagonals | None:
        sources = "".join(
            _MIRRORED if o in mirrored else _STORED if o in varying else _CONSTANT for o in offsets
        )
        table = transfer.write(_table(offsets, sources), device)
        shape = sources.count(_STORED), present.shape[1]
        values = allocate_values(shape, source.words, dictionary)
        _by_parts(_fill, present)(source, table, present, values)
        if mirrored:
            unequal = transfer.zeros(device, 1, np.int32)
            _by_parts(_compare, present)(source, table, present, values, unequal)
            if transfer.read(unequal)[0]:
                return None
        return Diagonals(present, values.view(dtype), offsets, constants, sources)

    large = len(varying) * rows * dtype.itemsize > device.tuning.cache_bytes
    symmetric = large and rows == source.width and offsets == tuple(-o for o in reversed(offsets))
    built = symmetric and fill({o for o in varying if o < 0 and -o in varying})
    streamed = large and device.tuning.serial_blocks
    if is_looped(len(offsets), len(varying), not built and dictionary is None, streamed):
        return _in_blocks(matrix)
    built = built or fill(set())
    assert built
    return built


def dia_stages(A: Statistics) -> list[Stage]:
    """Describe a product, whose `extra` are the values to load."""
    if A.planes is None:
        return bdia_stages(A)
    count, stored, mirrored = A.planes
    nbytes = A.rows * (stored * A.value_bytes + -(-count // 8) + A.element_bytes)
    nbytes += A.x_bytes(A.entries)
    return [Stage("dia", nbytes, A.rows, A.rows * count, A.rows * (stored + mirrored), chain=count)]

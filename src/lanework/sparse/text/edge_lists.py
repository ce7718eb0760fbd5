"""Edge lists, and lists of nodes with weights.

A node's name is text, so ``007`` is not ``7`` and ``NA`` is not missing. Only if every name is an
integer, without leading zeros, are the nodes numbers.
"""

import array
import collections
import contextlib
import csv
import functools
import itertools
import math
import operator
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanework.sparse.text.edge_layouts import COMMENTS, Layout, cells_of, find_layout, is_number
from lanework.sparse.text.opening import MATRIX_MARKET, FilePath, naming, quote, unpacked
from lanework.sparse.text.pieces import in_parallel, lines_of, pieces_of
from lanework.sparse.text.tables import parse_cell

_SAMPLED_LINES = 200
# A smaller file is read before the short cut for plain numbers has been loaded.
_LARGE_BYTES = 1 << 20
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
# As a data frame or numpy.savetxt writes integers below 10^15.
_WHOLE_FLOAT = re.compile(r"(0|-?[1-9][0-9]{0,14})(\.0+)?|-?[0-9]\.[0-9]+e\+(0[0-9]|1[0-4])")
_WIDE_BLANK = re.compile(r"[^\S\x00-\x7f]")
_NODE_AND_WEIGHT = re.compile(r'("(?:[^"]|"")*"|.*?)\s*[\s,;|]\s*([^\s,;|]+)')


class Edges(NamedTuple):
    """The sorted nodes, each edge's two places among them, and the weights if there are any."""

    nodes: NDArray[Any]
    sources: NDArray[Any]
    targets: NDArray[Any]
    weights: NDArray[np.float64] | None


def read_edge_list(
    path: FilePath,
    separator: str | None,
    header: bool | None,
    columns: Sequence[int | str] | None,
    weighted: bool,
) -> Edges:
    """Read a file. The options are those of `lanework.sparse.files.read_graph`."""
    with naming(path):
        with contextlib.closing(_filled_lines(path)) as lines:
            start = list(itertools.islice(lines, _SAMPLED_LINES))
        if not start:
            raise ValueError("the file holds no edges")
        layout = find_layout(
            start, _remark(path, start[0][0]), separator, header, columns, weighted
        )
        large = Path(path).stat().st_size >= _LARGE_BYTES
        edges = (large and _read_plain(path, layout)) or _read_named(path, layout, large)
        if header is None and not layout.header:
            _check_first_edge(path, edges, layout)
    if edges.weights is not None and not layout.header and columns is None:
        low, high = edges.weights.min(), edges.weights.max()
        if 5e8 < low < high < 4e9:
            warnings.warn(f"{path}: the weights look like times in seconds", stacklevel=3)
    return edges


def _check_first_edge(path: FilePath, edges: Edges, layout: Layout) -> None:
    """Look out for a first line that gives the graph's size, or is a header after all."""
    nodes, sources, targets, weights = edges
    first, others = (sources[0], targets[0]), len(sources) - 1
    advice = "if it is no edge, give header=True, and otherwise header=False"
    if nodes.dtype.kind == "i" and others > 1:
        count = nodes[first[1]] if weights is None else weights[0] * (first[0] == first[1])
        if count == others and first[0] >= max(sources[1:].max(), targets[1:].max()):
            doubt = f"line {layout.first_line} could give the numbers of nodes and edges"
            if weights is not None:
                raise ValueError(f"{doubt}, as in Matrix Market without its banner; {advice}")
            warnings.warn(f"{path}: {doubt}, but was taken as an edge; {advice}", stacklevel=4)
    if layout.doubt and not any(
        (each[1:] == node).any() for each in (sources, targets) for node in first
    ):
        doubt = f"{quote(' '.join(layout.doubt))} was taken as an edge, but its nodes have no other"
        warnings.warn(f"{path}: {doubt}; {advice}", stacklevel=4)


def _filled_lines(path: FilePath) -> Any:
    """Yield the lines that are not blank or comments, with their numbers."""
    with unpacked(path, "rt", encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, start=1):
            if line.strip() and not line.lstrip().startswith(COMMENTS):
                yield number, line.rstrip("\n")


def _remark(path: FilePath, first_line: int) -> str:
    """Return the comment above the first line that is none."""
    line = ""
    with unpacked(path, "rt", encoding="utf-8-sig", errors="replace") as file:
        for line in itertools.islice(file, first_line - 1):
            if MATRIX_MARKET.match(line.encode()):
                raise ValueError("the Matrix Market banner must be the first line")
    return line.strip()


def _body(path: FilePath, first_line: int) -> Iterator[bytes]:
    """Yield the pieces from a line on, each ending in a line ending."""
    with unpacked(path) as stream:
        skipped = first_line - 1
        for number, piece in enumerate(pieces_of(stream)):
            piece = piece if number else piece.removeprefix(b"\xef\xbb\xbf")
            if skipped:
                lines = piece.splitlines(keepends=True)
                piece, skipped = b"".join(lines[skipped:]), max(skipped - len(lines), 0)
            if piece:
                yield piece if piece.endswith((b"\n", b"\r")) else piece + b"\n"


def _numbered(ends: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """Return the distinct integers in ascending order, and each one's place among them."""
    low, high = int(ends.min()), int(ends.max())
    kind = np.int32 if ends.size < 2**31 else np.int64
    if low < 0 or high > 4 * ends.size:
        from lanework.primitives import unique

        nodes, places = unique(ends.ravel(), return_inverse=True, device="cpu")
        return nodes.astype(np.int64), places.astype(kind).reshape(ends.shape)
    used = np.zeros(high + 1, bool)
    used[ends] = True
    if used[low:].all():
        return np.arange(low, high + 1), np.subtract(ends, low, dtype=kind)
    return np.flatnonzero(used), (np.cumsum(used, dtype=kind) - 1)[ends]


def _plain_piece(layout: Layout, width: int, piece: bytes) -> Any:
    from lanework.sparse.text.decimals import parse_plain

    if b"#" in piece or b"%" in piece:
        piece = re.sub(rb"(?m)^[#%][^\r\n]*", b"", piece)
    if not (parsed := parse_plain(piece, 2, width - 2, layout.separator.strip())):
        return None
    ends, weights = parsed[0][:, :2].T, None
    if len(layout.columns) > 2:
        weights = parsed[0][:, layout.columns[2]].view(np.float64).copy()
        if not (weights >= 0).all():
            return None
    narrow = not ends.size or -(2**31) <= ends.min() <= ends.max() < 2**31
    return ends.astype(np.int32 if narrow else np.int64, order="C"), weights


def _read_plain(path: FilePath, layout: Layout) -> Edges | None:
    """Read rows of two integers and perhaps more numbers, or return None if there is more to it."""
    if len(layout.separator.encode()) > 1:
        return None
    first = lines_of(next(_body(path, layout.first_line)))[0]
    width, pieces = len(cells_of(first, layout.separator)), []
    if sorted(layout.columns[:2]) != [0, 1] or not max(layout.columns) < width <= (
        layout.widest or width
    ):
        return None
    parse = functools.partial(_plain_piece, layout, width)
    for piece in in_parallel(parse, _body(path, layout.first_line)):
        if piece is None:
            return None
        pieces.append(piece)
    weights = np.concatenate([each for _, each in pieces]) if len(layout.columns) > 2 else None
    ends = np.concatenate([each for each, _ in pieces], axis=1)
    pieces.clear()
    nodes, places = _numbered(ends)
    return Edges(nodes, places[layout.columns[0]], places[layout.columns[1]], weights)


def _weight(cell: str) -> float:
    weight = parse_cell(cell)
    if isinstance(weight, complex) or not 0 <= weight < math.inf:
        raise ValueError(f"the weight {quote(cell)} must be finite and not negative")
    return float(weight)


def _may_have_remarks(piece: bytes) -> bool:
    """Say whether some lines may have comments or attributes."""
    if (b"%" in piece or b"//" in piece) and re.search(rb"(^|[\r\n])[ \t]*(%|//)", piece):
        return True
    return b"#" in piece or b"{" in piece


def _columns_at_once(piece: bytes, lines: list[str], layout: Layout) -> list[Any] | None:
    """Return the columns of regular lines, with no loop in Python. Otherwise return None."""
    if _may_have_remarks(piece) or len(layout.separator) > 1:
        return None
    if layout.separator == " " and b'"' in piece:
        return None
    try:
        if layout.separator == " ":
            rows = list(map(str.split, lines))
        else:
            options: Any = {"delimiter": layout.separator, "skipinitialspace": True, "strict": True}
            rows = list(csv.reader(lines, **options))
        if len(rows) != len(lines) or max(map(len, rows)) > (layout.widest or math.inf):
            return None
        cells = (map(operator.itemgetter(column), rows) for column in layout.columns)
        sources, targets, *rest = (list(map(str.strip, each)) for each in cells)
        weights = [np.fromiter(map(float, each), np.float64, len(rows)) for each in rest]
    except (csv.Error, IndexError, ValueError):
        return None
    sound = all(((each >= 0) & (each < math.inf)).all() for each in weights)
    return [sources, targets, *weights] if sound and all(sources) and all(targets) else None


def _edge(line: str, layout: Layout) -> list[Any]:
    """Return a line's nodes and weight, or nothing if it holds no edge."""
    cells = cells_of(line, layout.separator)
    if not cells or tuple(cells) == layout.header:
        return []
    if not max(layout.columns) < len(cells) <= (layout.widest or len(cells)):
        count = layout.widest or max(layout.columns) + 1
        raise ValueError(f"{quote(line)} should have {count} columns, not {len(cells)}")
    source, target, *weight = (cells[column] for column in layout.columns)
    if not source or not target:
        raise ValueError(f"a node is missing in {quote(line)}")
    try:
        return [source, target, *map(_weight, weight)]
    except ValueError as error:
        raise ValueError(
            f"{error}; if column {layout.columns[2] + 1} holds no weights, choose with columns=, "
            "or give weighted=False to take the first two"
        ) from None


def _columns_by_line(lines: Iterable[tuple[int, str]], layout: Layout) -> list[Any]:
    edges = []
    for number, line in lines:
        try:
            if edge := _edge(line, layout):
                edges.append(edge)
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
    return [[edge[k] for edge in edges] for k in range(len(layout.columns))]


class _ShortCut:
    """Reads pieces by serial code, and gives their names the `numbers` that other pieces use."""

    def __init__(self, layout: Layout, numbers: dict[str, int]) -> None:
        from lanework.sparse.text.names import Names

        self._layout, self._numbers, self._names = layout, numbers, Names()
        self._known = array.array("q")
        self._usable = len(layout.separator.encode()) == 1

    def read(self, piece: bytes) -> tuple[NDArray[np.int64], list[Any]] | None:
        layout, cut = (
            self._layout,
            None if self._layout.separator == " " else self._layout.separator,
        )
        if not self._usable or b'"' in piece or _may_have_remarks(piece):
            return None
        width = len(piece[: piece.find(b"\n")].decode(errors="replace").split(cut))
        if not max(layout.columns) < width <= (layout.widest or width) or (
            cut is None
            and not piece.isascii()
            and _WIDE_BLANK.search(piece.decode(errors="replace"))
        ):
            return None
        if not (found := self._names.read(piece, ord(layout.separator), width, layout.columns)):
            return None
        names = list(map(str.strip, lines_of(found[2])))
        self._usable = all(names) and set(layout.header).isdisjoint(names)
        if not self._usable:
            return None
        self._known.extend(map(self._numbers.__getitem__, names))
        return np.frombuffer(self._known, np.int64)[found[0]], found[1]


def _read_named(path: FilePath, layout: Layout, large: bool) -> Edges:
    numbers: dict[str, int] = collections.defaultdict(itertools.count().__next__)
    line, short_cut = layout.first_line, _ShortCut(layout, numbers) if large else None
    ends: list[Any] = []
    weights: list[Any] = []
    for piece in _body(path, line):
        if short_cut and (found := short_cut.read(piece)):
            ends.append(found[0])
            weights += found[1]
            line += found[0].shape[1]
            continue
        lines = lines_of(piece)
        columns = _columns_at_once(piece, lines, layout)
        if columns is None or (layout.header and layout.header[layout.columns[0]] in columns[0]):
            columns = _columns_by_line(enumerate(lines, start=line), layout)
        ends.append([np.fromiter(map(numbers.__getitem__, each), np.int64) for each in columns[:2]])
        weights += columns[2:]
        line += len(lines)
    if not numbers:
        raise ValueError("the file holds no edges")
    names, places = list(numbers), np.concatenate(ends, axis=1)
    _check_names(path, names)
    nodes, ranks = np.unique(_as_nodes(names), return_inverse=True)
    _warn_of_twins(path, nodes)
    ranks = ranks.astype(np.int32 if len(nodes) < 2**31 else np.int64)
    sources, targets = ranks[places]
    return Edges(nodes, sources, targets, np.concatenate(weights) if weights else None)


def _as_nodes(names: list[str]) -> NDArray[Any]:
    """Return integers if all names are, though they were written as floats, and else text."""
    if all(map(_INTEGER.fullmatch, names)):
        return np.fromiter(map(int, names), np.int64)
    if all(map(_WHOLE_FLOAT.fullmatch, names)) and all(float(name) % 1 == 0 for name in names):
        return np.fromiter(map(float, names), np.float64).astype(np.int64)
    composed = functools.partial(unicodedata.normalize, "NFC")
    return np.array(list(map(composed, names)), np.dtypes.StringDType())


def _warn_of_twins(path: FilePath, nodes: NDArray[Any]) -> None:
    """Name two nodes that differ only in capitals, a final stop, or zeros round a number."""
    spellings: dict[str, str] = {}
    for name in nodes.tolist() if nodes.dtype.kind != "i" else ():
        key = unicodedata.normalize("NFKC", name).casefold().removesuffix(".0").lstrip("0")
        if (other := spellings.setdefault(key.removesuffix("."), name)) != name:
            warnings.warn(f"{path}: {quote(other)} and {quote(name)} are two nodes", stacklevel=5)
            return


def _check_names(path: FilePath, names: list[str]) -> None:
    """Refuse names that cannot be told apart, and warn of those that may not be meant as nodes."""
    for name in names:
        if "\N{REPLACEMENT CHARACTER}" in name or "\0" in name:
            raise ValueError(f"the node {quote(name)} is not UTF-8; save the file as UTF-8 text")
    if marked := next((name for name in names if name.startswith(COMMENTS)), None):
        warnings.warn(
            f"{path}: the node {quote(marked)} looks like a comment, and a line that begins with "
            "it is skipped unless it is quoted",
            stacklevel=5,
        )
    words = list(itertools.islice(itertools.filterfalse(is_number, names), 3))
    if 0 < len(words) < 3 and len(names) > 4 * len(words):
        warnings.warn(
            f"{path}: all nodes are numbers except {', '.join(map(quote, words))}", stacklevel=5
        )


def place_of(name: str, nodes: NDArray[Any]) -> int | None:
    """Return where a node is among the sorted ones, if it is."""
    if nodes.dtype.kind == "i" and not _INTEGER.fullmatch(name):
        return None
    node = int(name) if nodes.dtype.kind == "i" else unicodedata.normalize("NFC", name)
    key = np.array(node, nodes.dtype)
    place = int(np.searchsorted(nodes, key))
    return place if place < len(nodes) and nodes[place] == key else None


def _unquoted(cell: str) -> str:
    quoted = len(cell) > 1 and cell[0] == cell[-1] == '"'
    return cell[1:-1].replace('""', '"').strip() if quoted else cell


def _listed(cell: str, nodes: NDArray[Any]) -> int | None:
    """Find a node, which may have the apostrophe that keeps a name text in a spreadsheet."""
    place = place_of(name := _unquoted(cell), nodes)
    return place_of(name[1:], nodes) if place is None and name.startswith("'") else place


def _node_and_weight(line: str, nodes: NDArray[Any], first: bool) -> tuple[int, float] | None:
    if (place := _listed(line, nodes)) is not None:
        return place, 1.0
    parts = _NODE_AND_WEIGHT.fullmatch(line)
    if parts and (place := _listed(parts[1], nodes)) is not None:
        return place, _weight(parts[2])
    header = not is_number(_unquoted(parts[2])) if parts else line.lower() in ("node", "id", "name")
    if not (first and header):
        raise ValueError(f"{quote(line)} is not a node of the graph, or one with a weight")
    return None


def read_node_list(path: FilePath, nodes: NDArray[Any]) -> NDArray[np.float64]:
    """Return a weight for each node, from lines of a node and perhaps its weight."""
    weights, listed = np.zeros(len(nodes)), set()
    with naming(path):
        for earlier, (number, line) in enumerate(_filled_lines(path)):
            try:
                line = line.strip().rstrip(",;")
                if line and (found := _node_and_weight(line, nodes, not earlier)):
                    if found[0] in listed:
                        raise ValueError(f"the node {nodes[found[0]]} is listed twice")
                    listed.add(found[0])
                    weights[found[0]] = found[1]
            except ValueError as error:
                raise ValueError(f"line {number}: {error}") from None
    return weights

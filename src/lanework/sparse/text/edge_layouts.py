"""How an edge list is laid out, as its first lines show: separator, titles, header and columns."""

import collections
import csv
import itertools
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from lanework.sparse.text.opening import quote

COMMENTS = ("#", "%", "//")
_SEPARATORS = ("\t", ";", ",", "|", "->", "::", " ", ":")
_MOST_TITLES = 20
_TRAILING_COMMENT = re.compile(r'((?:[^"]|"[^"]*")*?)\s#(\s|$)')
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?(\d[\d.,]*|\.\d+)([eEdD][-+]?\d+)?")
_DECIMAL_COMMA = re.compile(r" *([^\s,;]+ +){2}\d+,\d+ *")
_ARROW = re.compile(r"[-=>:]+")
_SPACED_ARROW = re.compile(r"\s*\S+\s+[-=>:]+\s+\S+(\s+[\d.]+)?\s*")
_COLON_AND_NODE = re.compile(r"\s*[^\s:]+:\s+[^\s:]+\s*")
# NetworkX writes an edge's attributes after it, as a dict.
_ATTRIBUTES = re.compile(r"\{(|'.*)\}\s*")
_WEIGHT_ATTRIBUTE = re.compile(r"'weight': (?:[\w.]+\()?([^,)]*)")
_UNDEFINED = ("na", "nan", "inf", "null", "none")
# Headers, in lower case and without punctuation.
_SOURCES = re.compile(r"(source|src|from|start|origin|parent|citing)(node|vertex)?(n?id)?")
_TARGETS = re.compile(r"(target|tgt|dst|to|end|dest|destination|child|cited)(node|vertex)?(n?id)?")
_EITHER_END = re.compile(r"(node|vertex|id|user)(id)?([12ab])(id)?")
_INDEX = re.compile(r"|(edge|row)?(id|index|no|number)|unnamed0|row")
_WEIGHTS = re.compile(r"(edge)?weights?|w|wt|value|count|strength")
_NOT_WEIGHTS = re.compile(r".*(time|date).*|t|ts|year|(edge)?id|key|type|label")


@dataclass(frozen=True)
class Layout:
    """`separator` is a space for any run of blanks. `columns` count from 0.

    They are the source's, the target's, and the weight's if there is one. A row may have up to
    `widest` cells. `first_line` is that of the first edge, and `doubt` says why it may be none.
    """

    separator: str
    first_line: int
    columns: tuple[int, ...]
    widest: int | None
    header: tuple[str, ...]
    doubt: tuple[str, ...]


def is_number(cell: str) -> bool:
    """Say whether a cell looks like a number, in anyone's spelling."""
    return bool(_NUMBER.fullmatch(cell))


def cells_of(line: str, separator: str) -> list[str]:
    """Split a line, without a comment or empty cells at its end. A comment has no cells."""
    if line.lstrip().startswith(COMMENTS):
        return []
    if "#" in line and (commented := _TRAILING_COMMENT.match(line)):
        line = commented[1]
    ends, brace, rest = line.partition(separator + "{")
    if brace and (attributes := _ATTRIBUTES.fullmatch("{" + rest)):
        weight = _WEIGHT_ATTRIBUTE.search(attributes[1])
        return [*cells_of(ends, separator), weight[1] if weight else "1"]
    if len(separator) > 1:
        line, separator = line.replace(separator, "\x1f"), "\x1f"
    if separator == " ":
        line = " ".join(line.split()) if '"' not in line else line.replace("\t", " ").strip()
    try:
        row = next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise ValueError(f"{quote(line)} has a stray quotation mark ({error})") from None
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _cells_if_any(line: str, separator: str) -> list[str]:
    try:
        return cells_of(line, separator)
    except ValueError:
        return [line]


def _find_separator(lines: list[str]) -> str:
    # Commas among attributes separate nothing.
    lines = [re.sub(r"\{'.*\}\s*$", "{}", line) for line in lines]
    if 2 * sum(bool(_DECIMAL_COMMA.fullmatch(line)) for line in lines) > len(lines):
        return " "
    if all(_SPACED_ARROW.fullmatch(line) for line in lines):
        return " "
    if all(_COLON_AND_NODE.fullmatch(line) for line in lines):
        return ":"
    shares = {}
    for separator in _SEPARATORS:
        rows = [row for line in lines if (row := _cells_if_any(line, separator))] or [[]]
        shares[separator] = sum(len(row) > 1 for row in rows) / len(rows)
        if shares[separator] >= 0.5 and len(rows[-1]) > 1:
            # Tabs that only line the columns up may be doubled, or mixed with spaces.
            ragged = separator == "\t" and any(len(row) == 1 or "" in row for row in rows)
            aligned = ragged and len({len(line.split()) for line in lines}) == 1
            return " " if aligned else separator
    # Some line is at fault, and will be named.
    return max(shares, key=shares.__getitem__)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _named(header: Sequence[str], pattern: re.Pattern[str]) -> list[int]:
    return [place for place, name in enumerate(header) if pattern.fullmatch(_plain(name))]


def _named_ends(header: Sequence[str]) -> list[int]:
    """Return the columns that a header calls the source and the target, if it does."""
    ends = _named(header, _SOURCES)[:1] + _named(header, _TARGETS)[:1]
    if len(ends) == 2:
        return ends
    either = _named(header, _EITHER_END)
    return either if len(either) == 2 else []


def _is_numbered(row: list[str]) -> bool:
    return len(row) > 1 and is_number(row[0]) and is_number(row[1])


def _stands_over_numbers(row: list[str], below: list[list[str]], width: int) -> bool:
    """Say whether a row has words in just those columns that go on with numbers."""
    numeric = [c for c in range(width) if all(c < len(r) and is_number(r[c]) for r in below[:9])]
    words = [row[c] for c in numeric if c < len(row) and not is_number(row[c])]
    if not below or len(words) < len(numeric) or any(_plain(word) in _UNDEFINED for word in words):
        return False
    if numeric[:2] == [0, 1] or (numeric[:1] == [0] and _INDEX.fullmatch(_plain(row[0]))):
        return True
    # Above named nodes it could be an edge with a bad weight, and is if its nodes recur.
    return max(numeric, default=0) > 1 and not any({*row[:2]} & {*other[:2]} for other in below)


def _count_heading_rows(rows: list[list[str]]) -> tuple[int, bool]:
    """Return how many rows come before the edges, and whether the last of them is a header."""
    width = collections.Counter(map(len, reversed(rows))).most_common(1)[0][0]
    for k, row in enumerate(rows[:_MOST_TITLES]):
        if _is_numbered(row):
            break
        if row == ["", *map(str, range(width - 1))]:  # A data frame without names.
            return k + 1, True
        if _named_ends(row) or _stands_over_numbers(row, rows[k + 1 :], width):
            return k + 1, True
    return next(k for k, row in enumerate(rows) if len(row) >= width or _is_numbered(row)), False


def _chosen_columns(columns: Sequence[int | str], header: Sequence[str]) -> list[int]:
    if len(columns) not in (2, 3):
        raise ValueError("columns are the source's and the target's, and perhaps the weight's")
    names = [name.lower() for name in header]
    for column in columns:
        if column < 1 if isinstance(column, int) else column.lower() not in names:
            known = f"the header has {', '.join(header)}" if header else "no header was found"
            raise ValueError(f"there is no column {column!r}: numbers count from 1, and {known}")
    return [c - 1 if isinstance(c, int) else names.index(c.lower()) for c in columns]


def _begins_with_an_index(header: Sequence[str], rows: list[list[str]]) -> bool:
    if not header[0]:
        return True
    if len(header) - len(_named(header, _WEIGHTS)) < 3 or not _INDEX.fullmatch(_plain(header[0])):
        return False
    numbers = [int(row[0]) if row[0].isdecimal() else -1 for row in rows]
    if numbers[0] < 0 or not all(a < b for a, b in itertools.pairwise(numbers)):
        return False
    warnings.warn(
        f"the column {quote(header[0])} was taken to number the edges; if it holds nodes, say so "
        "with columns=",
        stacklevel=2,
    )
    return True


def _refuse_other_notations(rows: list[list[str]]) -> None:
    """Name what would otherwise pass for an edge list with strange nodes."""
    if all(len(row) > 2 and row[0].endswith(":") for row in rows):
        raise ValueError("this is an adjacency list; write one edge on each line")
    if all(re.fullmatch(r"[(\[{][^)\]}]*", row[0]) for row in rows):
        raise ValueError("the edges are in brackets; write two nodes on each line, without them")
    if any(re.fullmatch(r":?-{3,}:?", cell) for row in rows[:2] for cell in row):
        raise ValueError("this is a Markdown table; remove the outer bars and the row of dashes")


def _evident_columns(header: Sequence[str], rows: list[list[str]], weighted: bool) -> list[int]:
    """Return the columns of a file for which the user has named none."""
    width = len(header) or len(rows[0])
    others = list(range(width))
    # Neither a data frame's index nor an arrow between the nodes is a column of the graph.
    if header and not _named_ends(header) and _begins_with_an_index(header, rows):
        others.remove(0)
    elif width > 2 and all(_ARROW.fullmatch("".join(row[1:2])) for row in rows):
        others.remove(1)
    ends = _named_ends(header) or others[:2]
    if len(ends) < 2 or any(_plain(name) == "weight" for c, name in enumerate(header) if c in ends):
        raise ValueError(f"the header {quote(' '.join(header))} lacks a source or a target")
    others = [c for c in others if c not in ends and (not header or header[c])]
    if not weighted or not others:
        return ends
    if weights := _named(header, _WEIGHTS):
        return [*ends, weights[0]]
    if header:
        numeric = (c for c in others if all(c < len(row) and is_number(row[c]) for row in rows[:1]))
        others = [c for c in numeric if c not in _named(header, _NOT_WEIGHTS)]
    if len(others) > 1:
        raise ValueError(
            f"{quote(' '.join(header or rows[0]))} has {width} columns, and any of several could "
            "be the weight; choose with columns=, or give weighted=False"
        )
    if header and others:
        warnings.warn(f"the column {quote(header[others[0]])} was taken as weights", stacklevel=2)
    return ends + others


def find_layout(
    start: list[tuple[int, str]],
    remark: str,
    separator: str | None,
    header: bool | None,
    columns: Sequence[int | str] | None,
    weighted: bool,
) -> Layout:
    """Work out a layout from the first numbered lines that are not blank or comments.

    `remark` is the comment just above them, which may name the columns.
    """
    separator = separator or _find_separator([line for _, line in start])
    numbered = [(n, cells) for n, line in start if (cells := _cells_if_any(line, separator))]
    rows = [cells for _, cells in numbered]
    skipped, headed = _count_heading_rows(rows) if rows and header is not False else (0, False)
    # R quotes its header, and leaves out the cell above the rows' names.
    quoted = header is not False and skipped == 1 and start[0][1].startswith('"')
    if quoted and len(rows) > 1 and len(rows[0]) == len(rows[1]) - 1 > 1:
        rows[0], headed = ["", *rows[0]], True
    wanted = {column.lower() for column in columns or () if isinstance(column, str)}
    if not headed and header is not False and (header or wanted):
        skipped, headed = skipped + 1, True
    if skipped >= len(rows):
        raise ValueError("the file holds no edges")
    for number, cells in numbered[: skipped - headed]:
        warnings.warn(
            f"line {number}: {quote(' '.join(cells))} was skipped as a title", stacklevel=2
        )
    names, rows = tuple(rows[skipped - 1]) if headed else (), rows[skipped:]
    _refuse_other_notations(rows)
    if len(rows[0]) < 2:
        raise ValueError(f"line {numbered[skipped][0]}: {quote(rows[0][0])} is not two nodes")
    remarked = _cells_if_any(remark.lstrip("#%/ \t"), separator)
    if not headed and len(remarked) == len(rows[0]) and _named_ends(remarked):
        names = tuple(remarked)
    names = names if len(names) > 1 else ()
    if columns is None:
        chosen = _evident_columns(names, rows, weighted)
    else:
        chosen = _chosen_columns(columns, names)[: 2 + weighted]
    widest = None if columns or not weighted else len(names) or len(rows[0])
    in_doubt = header is None and not names and not any(map(is_number, rows[0]))
    in_doubt |= header is None and not names and rows[0] in (["0", "1"], ["0", "1", "2"])
    doubt = tuple(rows[0]) if in_doubt and len(rows) > 1 else ()
    return Layout(separator, numbered[skipped][0], tuple(chosen), widest, names, doubt)

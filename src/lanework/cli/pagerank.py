"""``lanework pagerank``: the ranks of a graph's nodes, from a file."""

import contextlib
import csv
import json
import math
import re
import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import lanework as lw
from lanework.cli.errors import ComputationError
from lanework.cli.options import DeviceOption, JsonOption, choose_device
from lanework.cli.output import print_fields, print_json, progress_bar, require_writable
from lanework.runtime.files import atomic_path

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from lanework.sparse.files import Graph

_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".npy")
# A spreadsheet runs a cell that begins so as a formula, even inside quotes.
_FORMULA_STARTS = ("=", "+", "-", "@")
_ROWS_AT_ONCE = 1 << 16
_OPTIONS = {
    "columns=": "--columns",
    "header=True": "--header",
    "header=False": "--no-header",
    "weighted=False": "--unweighted",
}


def pagerank(
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="An edge list, Matrix Market, or SciPy's .npz."),
    ],
    alpha: Annotated[
        float, typer.Option(metavar="A", help="The chance that the walk follows an edge.")
    ] = 0.85,
    tol: Annotated[
        float, typer.Option(metavar="T", help="The bound on the sum of the ranks' errors.")
    ] = 1e-10,
    top: Annotated[int, typer.Option(metavar="N", min=0, help="Show so many nodes.")] = 10,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Write all ranks: .csv, .tsv, .txt, .json, .npy."
        ),
    ] = None,
    undirected: Annotated[
        bool, typer.Option("--undirected", help="Each edge leads both ways.")
    ] = False,
    unweighted: Annotated[
        bool, typer.Option("--unweighted", help="Give each edge the weight 1.")
    ] = False,
    personalization: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Where the walk jumps to: lines of a node and perhaps its weight, or a vector.",
        ),
    ] = None,
    seed: Annotated[
        list[str] | None,
        typer.Option(metavar="NODE", help="Jump only to this node. May be repeated."),
    ] = None,
    header: Annotated[
        bool | None,
        typer.Option(
            "--header/--no-header",
            help="Whether the edge list has a header. Default: as it seems.",
            show_default=False,
        ),
    ] = None,
    columns: Annotated[
        str | None,
        typer.Option(
            metavar="FROM,TO[,WEIGHT]", help="The edge list's columns, by name or counted from 1."
        ),
    ] = None,
    separator: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="What separates the columns. Default: as it seems."),
    ] = None,
    device: DeviceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rank the nodes of a graph by PageRank."""
    if seed and personalization:
        raise ValueError("give either --personalization or --seed")
    if output:
        require_writable(output, _SUFFIXES)
        if output.exists() and file.exists() and output.samefile(file):
            raise ValueError(f"cannot write {output}: the ranks would replace the graph")

    from lanework.sparse.files import read_graph
    from lanework.sparse.ranking import require_parameters

    require_parameters(alpha, tol)
    target = choose_device(device).name
    started = time.perf_counter()
    with progress_bar(f"Loading {file}"), _naming_options():
        graph = read_graph(
            file,
            undirected=undirected,
            weighted=not unweighted,
            header=header,
            columns=[_column(each.strip()) for each in columns.split(",")] if columns else None,
            separator="\t" if separator == r"\t" else separator,
        )
        jumps = _jumps(graph, personalization, seed)
    read = time.perf_counter()
    ranks = _rank(graph, alpha, jumps, tol, target)
    seconds = time.perf_counter() - read

    if output:
        _write(output, graph.nodes, ranks)
    best = _rows(graph.nodes, ranks, _best(ranks, top)[:top])
    report = {
        "graph": str(file),
        "nodes": len(ranks),
        "edges": graph.edges,
        "weighted": graph.weighted,
        "directed": graph.directed,
        "personalization": str(personalization) if personalization else seed or None,
        "device": target,
        "alpha": alpha,
        "tol": tol,
        "read_seconds": read - started,
        "seconds": seconds,
        "output": str(output) if output else None,
        "top": [{"node": node, "rank": rank} for node, rank in best],
    }
    if as_json:
        print_json(report)
    else:
        _print_report(report)


@contextlib.contextmanager
def _naming_options() -> Iterator[None]:
    """Turn the library's advice on its arguments into advice on the command's options."""

    def translated(message: object) -> str:
        return re.sub("|".join(_OPTIONS), lambda found: _OPTIONS[found[0]], str(message))

    try:
        with warnings.catch_warnings(record=True) as caught:
            yield
    except ValueError as error:
        raise ValueError(translated(error)) from error
    for warning in caught:
        warnings.warn(translated(warning.message), stacklevel=1)


def _column(word: str) -> int | str:
    return int(word) if word.isdecimal() else word


def _jumps(graph: "Graph", path: Path | None, seeds: list[str] | None) -> "NDArray[Any] | None":
    import numpy as np

    from lanework.sparse.files import read_node_weights

    if not seeds:
        return read_node_weights(path, graph) if path else None
    jumps = np.zeros(len(graph.nodes))
    jumps[[graph.index(seed) for seed in seeds]] = 1
    return jumps


def _rank(
    graph: "Graph", alpha: float, jumps: "NDArray[Any] | None", tol: float, device: str
) -> "NDArray[Any]":
    from lanework import sparse

    with progress_bar(f"Ranking on {device}") as advance:

        def progress(passes: int, bound: float) -> None:
            done = math.log(max(bound, tol)) / math.log(tol) if tol < bound < 1 else 0.0
            advance(done, f"pass {passes:,}, error below {bound:.1e}")

        try:
            ranks: NDArray[Any] = sparse.pagerank(
                graph.matrix, alpha, jumps, tol, device=device, progress=progress
            )
        except lw.ConvergenceError as error:
            raise ComputationError(str(error)) from None
    return ranks


def _best(ranks: "NDArray[Any]", count: int) -> "NDArray[Any]":
    """Return the places of the highest ranks. Of equal ones, the first comes first."""
    import numpy as np

    count = min(max(count, 1), len(ranks))
    chosen = np.flatnonzero(ranks >= np.partition(ranks, -count)[-count])
    return chosen[np.argsort(-ranks[chosen], kind="stable")]


def _rows(nodes: "NDArray[Any]", ranks: "NDArray[Any]", order: "NDArray[Any]") -> Any:
    for first in range(0, len(order), _ROWS_AT_ONCE):
        part = order[first : first + _ROWS_AT_ONCE]
        yield from zip(nodes[part].tolist(), ranks[part].tolist(), strict=True)


def _as_text(node: int | str) -> int | str:
    return f"'{node}" if isinstance(node, str) and node.startswith(_FORMULA_STARTS) else node


def _write(path: Path, nodes: "NDArray[Any]", ranks: "NDArray[Any]") -> None:
    from lanework.sparse.files import write_vector

    suffix = path.suffix.lower()
    with atomic_path(path) as draft:
        if suffix == ".npy":
            write_vector(draft, ranks)
            return
        rows = _rows(nodes, ranks, _best(ranks, len(ranks)))
        with draft.open("w", encoding="utf-8", newline="") as file:
            if suffix == ".json":
                json.dump(dict(rows), file, indent=0, ensure_ascii=False)
                return
            delimiter = "," if suffix == ".csv" else "\t"
            file.write(f"node{delimiter}rank\n")
            writer = csv.writer(
                file, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"
            )
            writer.writerows((_as_text(node), rank) for node, rank in rows)


def _print_report(report: dict[str, Any]) -> None:
    kinds = [("" if report[kind] else "un") + kind for kind in ("directed", "weighted")]
    lines = {
        "graph": "{graph}: {nodes:,} nodes, {edges:,} edges, " + ", ".join(kinds),
        "personalization": "{personalization}",
        "device": "{device}",
        "alpha": "{alpha}",
        "tol": "{tol:g} (the ranks' errors add up to less)",
        "seconds": "{seconds:.3f} to rank, {read_seconds:.3f} to load",
        "output": "{output}",
    }
    print_fields(
        {key: line.format(**report) for key, line in lines.items() if report[key] is not None}
    )
    if report["top"]:
        width = len(str(len(report["top"])))
        print(f"\n{'':{width}}  {'rank':12}  node")
        for place, row in enumerate(report["top"], start=1):
            print(f"{place:{width}}  {row['rank']:.6e}  {_printable(str(row['node']))}")


def _printable(name: str) -> str:
    """Escape what a terminal would obey, or cannot show."""
    encoding = sys.stdout.encoding or "ascii"
    shown = name if name.isprintable() else repr(name)
    return shown.encode(encoding, "backslashreplace").decode(encoding)

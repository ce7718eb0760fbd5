"""``lanework solve``: a sparse linear system, from files or an example."""

import dataclasses
import math
import time
import warnings
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import lanework as lw
from lanework.cli.errors import ComputationError
from lanework.cli.options import DeviceOption, JsonOption, choose_device
from lanework.cli.output import (
    print_fields,
    print_json,
    progress_bar,
    require_writable,
)
from lanework.cli.plots import plot_convergence, require_plottable
from lanework.runtime.files import atomic_path

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from scipy.sparse import csr_array

    from lanework.sparse import Solution

_DEFAULT_SIZE = 64
_ONES = "A @ ones"
# Seven entries of 12 bytes, a row start, and the vectors b and x.
_EXAMPLE_BYTES_PER_ROW = 7 * 12 + 4 + 2 * 8


class Example(StrEnum):
    """The systems that need no file."""

    POISSON = "poisson"


class Preconditioner(StrEnum):
    """The preconditioners that `lanework.sparse.solve` knows by name."""

    AUTO = "auto"
    JACOBI = "jacobi"
    BLOCK_JACOBI = "block-jacobi"
    CHEBYSHEV = "chebyshev"
    ILU = "ilu"
    ILUT = "ilut"
    AMG = "amg"
    NONE = "none"


class Method(StrEnum):
    """The methods that `lanework.sparse.solve` knows."""

    AUTO = "auto"
    CG = "cg"
    MINRES = "minres"
    BICGSTAB = "bicgstab"
    GMRES = "gmres"


def solve(
    matrix: Annotated[
        Path | None,
        typer.Argument(metavar="MATRIX", help="A, as .mtx, .mtx.gz or SciPy's .npz."),
    ] = None,
    rhs: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="b, as .npy, .mtx, or text; a column for each right-hand side. Default: A @ ones.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write x: .npy, .mtx, .txt or .csv."),
    ] = None,
    rtol: Annotated[float, typer.Option(metavar="R", help="The bound on |b - A x| / |b|.")] = 1e-8,
    maxiter: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Give up after N iterations.")
    ] = None,
    method: Annotated[
        Method, typer.Option(help="auto looks at the matrix, and falls back on a failure.")
    ] = Method.AUTO,
    preconditioner: Annotated[
        Preconditioner, typer.Option(help="auto goes on to stronger ones as needed.")
    ] = Preconditioner.AUTO,
    coordinates: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="An elastic body's nodes, x y [z] a row, which help multigrid."
        ),
    ] = None,
    block_size: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Each node has N consecutive unknowns.")
    ] = None,
    symmetric: Annotated[
        bool, typer.Option("--symmetric", help="MATRIX stores one triangle; mirror it.")
    ] = False,
    device: DeviceOption = None,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Draw the convergence: .png, .svg, .pdf or .jpg."),
    ] = None,
    example: Annotated[
        Example | None, typer.Option(help="Solve a generated system in place of MATRIX.")
    ] = None,
    size: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, help=f"The example's grid is N x N x N. Default: {_DEFAULT_SIZE}."
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Solve the sparse linear system A x = b."""
    if (matrix is None) == (example is None):
        raise ValueError("give either a matrix file or --example poisson")
    if size is not None and example is None:
        raise ValueError("--size goes with --example; a matrix file has its own size")
    if not 0 < rtol < 1:
        raise ValueError(f"--rtol must be above 0 and below 1, not {rtol:g}")
    if symmetric and example:
        raise ValueError("--symmetric goes with a matrix file")
    _check_outputs({"matrix": matrix, "coordinates": coordinates}, output, plot)
    target = choose_device(device).name

    import numpy as np

    size = size or _DEFAULT_SIZE
    name = str(matrix) if matrix else f"poisson {size} x {size} x {size}"
    started = time.perf_counter()
    with progress_bar(f"Loading {name}"):
        A = _read_system_matrix(matrix, symmetric) if matrix else _build_example(size)
        b = _right_hand_side(A, rhs)
        nodes = _read_nodes(coordinates, A.shape[0], block_size) if coordinates else None
    read_seconds = time.perf_counter() - started

    options = {
        "method": method.value,
        "preconditioner": preconditioner.value,
        "maxiter": maxiter,
        "coordinates": nodes,
        "block_size": block_size,
    }
    solution, failure, seconds = _solve(A, b, rtol, target, options)
    title = f"{Path(name).name}: {solution.iterations:,} iterations on {target}"
    _write_outputs(solution, None if failure else output, plot, rtol, title)

    report = {
        "matrix": name,
        "rows": int(A.shape[0]),
        "entries": int(A.nnz),
        "rhs": str(rhs) if rhs else _ONES,
        "columns": b.size // len(b),
        "device": target,
        "method": solution.method,
        "preconditioner": solution.preconditioner,
        "attempts": [dataclasses.asdict(attempt) for attempt in solution.attempts],
        "rtol": rtol,
        "converged": failure is None,
        "failure": failure,
        "iterations": int(solution.iterations),
        "residual": float(solution.residual),
        "error": None if rhs else float(np.abs(solution.x - 1).max()),
        "read_seconds": read_seconds,
        "seconds": seconds,
        "output": str(output) if output and not failure else None,
        "plot": str(plot) if plot else None,
    }
    if as_json:
        print_json(report)
    elif not failure:
        _print_report(report, solution)
    if failure:
        raise ComputationError(failure)


def _check_outputs(inputs: dict[str, Path | None], output: Path | None, plot: Path | None) -> None:
    from lanework.sparse.files import VECTOR_SUFFIXES

    if output:
        require_writable(output, VECTOR_SUFFIXES)
        for name, path in inputs.items():
            if path and output.exists() and output.samefile(path):
                raise ValueError(f"cannot write {output}: the solution would replace the {name}")
    if plot:
        require_plottable(plot)


def _read_system_matrix(path: Path, symmetric: bool) -> "csr_array[Any]":
    from lanework.sparse.files import read_matrix

    # Until it is compressed, a matrix costs memory for its entries and none for the shape it
    # claims. These checks bound the shape by the entries.
    stored = read_matrix(path, symmetric=symmetric)
    rows, columns = stored.shape
    if rows != columns:
        raise ValueError(f"{path}: the matrix must be square, not {rows:,} x {columns:,}")
    if rows == 0:
        raise ValueError(f"{path}: the matrix has no rows")
    if stored.nnz < rows:
        raise ValueError(
            f"{path}: the matrix is singular: it has more rows ({rows:,}) than entries "
            f"({stored.nnz:,})"
        )
    compressed: csr_array[Any] = stored.tocsr()
    if _is_one_triangle(compressed):
        warnings.warn(
            f"{path} holds a triangular matrix; if it stands for a symmetric one, give --symmetric",
            stacklevel=1,
        )
    return compressed


def _is_one_triangle(A: "csr_array[Any]") -> bool:
    import numpy as np

    A.sort_indices()
    rows = np.flatnonzero(np.diff(A.indptr))
    below = (A.indices[A.indptr[rows]] < rows).any()
    above = (A.indices[A.indptr[rows + 1] - 1] > rows).any()
    return bool(below != above)


def _read_nodes(path: Path, rows: int, block_size: int | None) -> "NDArray[Any]":
    import numpy as np

    from lanework.sparse.files import read_table

    nodes = read_table(path)
    if nodes.shape[1] not in (2, 3) or nodes.dtype.kind == "c" or not np.isfinite(nodes).all():
        raise ValueError(f"{path}: a node has 2 or 3 coordinates, which are finite and real")
    if rows % len(nodes) or block_size not in (None, rows // len(nodes)):
        each = f" with {block_size} for each" if block_size else ""
        raise ValueError(f"{path}: {len(nodes):,} nodes do not fit {rows:,} unknowns{each}")
    return nodes


def _build_example(size: int) -> "csr_array[Any]":
    from lanework.sparse.gallery import poisson

    needed, memory = size**3 * _EXAMPLE_BYTES_PER_ROW, lw.device("cpu").limits.memory
    if needed > memory:
        raise ValueError(
            f"--size {size} needs over {needed // 2**30:,} GiB of memory, and this machine has "
            f"{memory / 2**30:.1f}"
        )
    return poisson(size)


def _right_hand_side(A: "csr_array[Any]", path: Path | None) -> "NDArray[Any]":
    import numpy as np

    from lanework.sparse.files import read_table

    if not path:
        return np.asarray(A @ np.ones(A.shape[0]))
    b = read_table(path, rows=A.shape[0])
    for row, column in np.argwhere(~np.isfinite(b))[:1]:
        where = f"value {row + 1:,}" + (f" of column {column + 1}" if b.shape[1] > 1 else "")
        raise ValueError(f"{path}: {where} is {b[row, column]}; b must be finite")
    return b


def _solve(
    A: "csr_array[Any]",
    b: "NDArray[Any]",
    rtol: float,
    device: str,
    options: dict[str, Any],
) -> "tuple[Solution, str | None, float]":
    """Return the best solution, why it is not good enough if it is not, and the seconds taken."""
    from lanework import sparse

    with progress_bar(f"Solving on {device}") as advance:

        def progress(iterations: int, residual: float) -> None:
            # The residual falls about geometrically, so digits gained measure the work done.
            done = math.log(max(residual, rtol)) / math.log(rtol) if residual < 1 else 0.0
            advance(done, f"iteration {iterations:,}, residual {residual:.1e}")

        started = time.perf_counter()
        try:
            solution = sparse.solve(A, b, rtol=rtol, device=device, progress=progress, **options)
        except lw.ConvergenceError as error:
            return error.solution, str(error), time.perf_counter() - started
        return solution, None, time.perf_counter() - started


def _write_outputs(
    solution: "Solution", output: Path | None, plot: Path | None, rtol: float, title: str
) -> None:
    from lanework.sparse.files import write_vector

    with ExitStack() as drafts:  # Neither file appears until both are whole.
        if output:
            write_vector(drafts.enter_context(atomic_path(output)), solution.x)
        if plot:
            plot_convergence(drafts.enter_context(atomic_path(plot)), solution.history, rtol, title)


def _print_report(report: dict[str, Any], solution: "Solution") -> None:
    report = report | {"tried": "; ".join(map(str, solution.attempts)) or None}
    lines = {
        "matrix": "{matrix}: {rows:,} rows, {entries:,} entries",
        "rhs": ("{rhs}, {columns} columns" if report["columns"] > 1 else "{rhs}")
        if report["error"] is None
        else "{rhs} (no --rhs given), so x should be ones",
        "device": "{device}",
        "tried": "{tried}",
        "method": "{method}, preconditioner {preconditioner}",
        "iterations": "{iterations:,}",
        "residual": "{residual:.2e} (|b - A x| / |b|, tolerance {rtol:g})",
        "error": "{error:.2e} against ones (max |x - 1|)",
        "seconds": "{seconds:.3f} to solve, {read_seconds:.3f} to load",
        "output": "{output}",
        "plot": "{plot}",
    }
    print_fields(
        {key: line.format(**report) for key, line in lines.items() if report[key] is not None}
    )

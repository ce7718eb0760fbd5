"""``lanework spmv``: the predicted and the measured time of a product in each format."""

import math
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lanework.cli.options import DeviceOption, JsonOption, choose_device
from lanework.cli.output import print_fields, print_json, progress_bar

if TYPE_CHECKING:
    from lanework.runtime.device import Device
    from lanework.sparse import Matrix

_SECONDS_A_FORMAT = 0.1


def spmv(
    matrix: Annotated[
        Path, typer.Argument(metavar="MATRIX", help="A, as .mtx, .mtx.gz or SciPy's .npz.")
    ],
    device: DeviceOption = None,
    recalibrate: Annotated[
        bool, typer.Option("--recalibrate", help="Calibrate the model for this device again.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Predict and measure the time of A @ x in each sparse format."""
    target = choose_device(device)

    from lanework.sparse import Matrix, predict
    from lanework.sparse.files import read_matrix
    from lanework.sparse.model.prediction import calibrate_device

    with progress_bar(f"Loading {matrix}"):
        M = Matrix(read_matrix(matrix), "csr", target)
    with progress_bar(f"Calibrating for {target.name}, once") as advance:
        calibrate_device(target, lambda done: advance(done, ""), afresh=recalibrate)
    with progress_bar(f"Timing on {target.name}") as advance:
        formats = _measure(M, predict(M, target), target, advance)

    times = {name: row["measured"] for name, row in formats.items() if row["measured"] is not None}
    errors = [abs(row["error"]) for row in formats.values() if row["error"] is not None]
    report = {
        "matrix": str(matrix),
        "rows": M.shape[0],
        "columns": M.shape[1],
        "entries": M.nnz,
        "dtype": str(M.dtype),
        "device": target.name,
        "formats": formats,
        "auto": Matrix(M.to_scipy(), device=target).format,
        "fastest": min(times, key=times.__getitem__, default=None),
        "mean_error": statistics.fmean(errors) if errors else None,
    }
    if as_json:
        print_json(report)
    else:
        _print_report(report)


def _measure(
    M: "Matrix",
    predicted: dict[str, float],
    device: "Device",
    advance: Callable[[float, str], None],
) -> dict[str, dict[str, Any]]:
    from lanework.sparse import Matrix
    from lanework.sparse.model.timing import time_product

    formats = {}
    for number, (name, seconds) in enumerate(predicted.items()):
        advance(number / len(predicted), name)
        row = formats[name] = dict.fromkeys(("predicted", "measured", "error", "bytes", "refusal"))
        row["predicted"] = seconds if math.isfinite(seconds) else None
        try:
            converted = Matrix(M, name, device)
        except (ValueError, MemoryError) as error:
            row["refusal"] = str(error) or "out of memory"
            continue
        row["bytes"] = converted.nbytes
        if not device.simulated:
            row["measured"] = measured = time_product(converted, _SECONDS_A_FORMAT)
            row["error"] = row["predicted"] and seconds / measured - 1
        del converted
    return formats


def _duration(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds * 1e6:,.1f} us"


def _print_report(report: dict[str, Any]) -> None:
    summary = "{matrix}: {rows:,} x {columns:,}, {entries:,} entries of {dtype}"
    print_fields({"matrix": summary.format(**report), "device": report["device"]})
    line = "{:6} {:>13} {:>13} {:>7} {:>15}  {}"
    print("\n" + line.format("format", "predicted", "measured", "error", "bytes", "").rstrip())
    for name, row in report["formats"].items():
        if row["refusal"]:
            reason = row["refusal"].removeprefix(f"the matrix does not fit the format {name}: ")
            print(f"{name:6} does not fit: {reason}")
            continue
        times = map(_duration, (row["predicted"], row["measured"]))
        error = "-" if row["error"] is None else f"{row['error']:+.0%}"
        marks = ", ".join(mark for mark in ("auto", "fastest") if report[mark] == name)
        print(line.format(name, *times, error, f"{row['bytes']:,}", marks).rstrip())
    if report["mean_error"] is not None:
        print(f"\nmean error {report['mean_error']:.1%}")

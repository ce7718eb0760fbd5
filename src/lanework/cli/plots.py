"""The pictures that commands draw."""

import importlib.util
from collections.abc import Iterable
from pathlib import Path

from lanework.cli.output import require_writable

PLOT_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def require_plottable(path: Path) -> None:
    """Refuse now a plot that could not be drawn after the long work."""
    require_writable(path, PLOT_SUFFIXES)
    if importlib.util.find_spec("matplotlib") is None:
        raise ValueError("a plot needs Matplotlib: pip install 'lanework[plot]'")


def plot_convergence(path: Path, history: Iterable[float], rtol: float, title: str) -> None:
    """Draw the relative residual of each iteration, and the tolerance."""
    # A bare Figure needs no display, whatever back end the user has chosen for pyplot.
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    residuals = list(history)
    figure = Figure(figsize=(7, 4.2), dpi=150, layout="constrained")
    axes = figure.subplots()
    # A logarithmic axis cannot show an exact zero. This range stands in if there is nothing else.
    axes.update_datalim([(0, rtol), (1, 1)])
    axes.set_yscale("log")
    axes.plot(residuals, marker="." if len(residuals) < 60 else "", label="residual")
    axes.axhline(rtol, color="gray", linestyle="--", label=f"tolerance {rtol:g}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="iteration", ylabel="relative residual")
    axes.set_title(title, parse_math=False)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path)

"""The format that ``"auto"`` stands for."""

from __future__ import annotations

from lanework.sparse.compressed import CompressedRows
from lanework.sparse.formats import FORMATS
from lanework.sparse.formats.survey import survey
from lanework.sparse.formats.values import as_words
from lanework.sparse.model import store
from lanework.sparse.model.costs import Coefficients, Own, Products
from lanework.sparse.model.stages import KERNELS, stages_of
from lanework.sparse.model.statistics import Statistics, statistics_of

PLAIN = "csr"
"""The format that takes any matrix, is quickest to make, and needs the fewest kernels."""

# Looking at a matrix takes so many seconds, and as long again as so many products.
_LOOKING_SECONDS, _LOOKING_PRODUCTS = 1.5e-3, 2
# A small matrix is not looked at either, unless that would repay compiling more kernels.
_SMALL, _COMPILING_SECONDS = 1 << 14, 0.5
# What another format may be expected to save.
_SAVING = 0.5
# On so few and so full diagonals no other format is ahead, and so many products repay converting.
_STENCIL_DIAGONALS, _STENCIL_PADDING, _STENCIL_PRODUCTS = 40, 1.25, 200


def _is_stencil(source: CompressedRows) -> bool:
    """Tell by one pass, which takes a fraction of the time of the model's statistics."""
    if not _SMALL < source.entries <= _STENCIL_DIAGONALS * source.height:
        return False
    count = len(survey(as_words(source)).diagonals or ())
    full = count * source.height <= _STENCIL_PADDING * source.entries
    return full and 0 < count <= _STENCIL_DIAGONALS


def _is_worth_looking(source: CompressedRows, products: int, speeds: Coefficients) -> bool:
    own = Own(*speeds.kernels[KERNELS.index(PLAIN)].tolist())
    work = own.slot * source.entries + (own.row + own.extra) * source.height
    streaming = (source.columns.nbytes + source.values.nbytes) * speeds.shared.memory / 2
    seconds = max(work, streaming) + own.start
    price = _LOOKING_SECONDS if source.entries > _SMALL else _COMPILING_SECONDS
    saved: float = seconds * (_SAVING * products - _LOOKING_PRODUCTS)
    return source.entries > 0 and saved > price


def cheapest(matrix: Statistics, products: int, speeds: Coefficients) -> str:
    """Return the format whose conversion and products take the least time.

    A product counts as the mean of its times as ``M @ x`` and in a recorded step.
    """
    stages = stages_of(matrix, tuple(FORMATS))
    candidates = Products(list(stages.values()))
    recorded = candidates.recorded(speeds)
    each = ((recorded + candidates.called(speeds, recorded)) / 2).tolist()
    totals = {
        format: speeds.conversion(format, matrix.entries, matrix.rows) + products * seconds
        for format, seconds in zip(stages, each, strict=True)
    }
    return min(totals, key=totals.__getitem__)


def choose_format(source: CompressedRows, products: int) -> str:
    """Return a format that takes a matrix, and suits so many products. This never calibrates."""
    if products >= _STENCIL_PRODUCTS and _is_stencil(source):
        return "dia"
    device = source.values.device
    speeds = store.calibrated(device) or store.built_in(device)
    if not _is_worth_looking(source, products, speeds):
        return PLAIN
    return cheapest(statistics_of(source, hasty=True), products, speeds)

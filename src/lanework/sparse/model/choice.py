"""The format that ``"auto"`` stands for.

The model is imported only for a matrix that is worth a look, since that takes longer than solving
a small system does.
"""

from __future__ import annotations

from collections.abc import Callable

from lanework.sparse.compressed import CompressedRows
from lanework.sparse.formats import Storage, build_storage

PLAIN = "csr"
"""The format that takes any matrix, is quickest to make, and needs the fewest kernels."""

# Looking at a matrix and converting it take so many seconds, and as long again as so many products.
_LOOKING_SECONDS, _LOOKING_PRODUCTS = 1.5e-3, 10
# A small matrix is not looked at either, unless that would repay compiling more kernels.
_SMALL, _COMPILING_SECONDS = 1 << 14, 0.5
# The seconds that another format may save on an entry: on one core, and on one unit of a GPU.
_SAVED_BY_CORE, _SAVED_BY_UNIT = 5e-10, 3e-10
# So many products repay converting a stencil.
_STENCIL_PRODUCTS = 200


def _is_worth_looking(source: CompressedRows, products: int) -> bool:
    device = source.values.device
    each = _SAVED_BY_CORE if device.tuning.serial_blocks else _SAVED_BY_UNIT
    saved = each / device.limits.units * (source.entries + 2 * source.height)
    price = _LOOKING_SECONDS if source.entries > _SMALL else _COMPILING_SECONDS
    return source.entries > 0 and saved * (products - _LOOKING_PRODUCTS) > price


def choose_format(source: CompressedRows, products: int) -> str:
    """Return a format that takes a matrix, and suits so many products. This never calibrates."""
    if not _is_worth_looking(source, products):
        return PLAIN
    from lanework.sparse.model import store
    from lanework.sparse.model.costs import cheapest
    from lanework.sparse.model.statistics import statistics_of

    device = source.values.device
    speeds = store.calibrated(device) or store.built_in(device)
    return cheapest(statistics_of(source, hasty=True), products, speeds)


def convert(
    source: CompressedRows, products: int, plain: Callable[[CompressedRows], Storage] | None = None
) -> tuple[str, Storage]:
    """Choose a format and convert to it. If that is `PLAIN`, then `plain` may make the storage."""
    if products >= _STENCIL_PRODUCTS and source.entries > _SMALL:
        from lanework.sparse.formats.diagonals import as_stencil

        if stencil := as_stencil(source):
            return "dia", stencil
    format = choose_format(source, products)
    return format, plain(source) if plain and format == PLAIN else build_storage(source, format)

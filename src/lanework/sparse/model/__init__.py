"""The choice of a format."""

from __future__ import annotations

from lanework.sparse.compressed import CompressedRows
from lanework.sparse.formats.diagonals import objection
from lanework.sparse.formats.survey import survey
from lanework.sparse.formats.values import as_words


def choose_format(source: CompressedRows, products: int) -> str:
    """Return the format in which a conversion and so many products take the least time."""
    if not source.values.device.limits.wide_atomics or source.values.dtype.itemsize > 8:
        return "sell"
    words = as_words(source)
    return "sell" if objection(words, survey(words), compact=True) else "dia"

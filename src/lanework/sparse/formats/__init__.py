"""How a matrix is stored on a device.

Every format adds up a row in the one order of `order`, so the choice among them changes no bit.
"""

from __future__ import annotations

import importlib
from typing import Any, NamedTuple, Protocol

from lanework.lang.function import func
from lanework.lang.types import Array, Scalar
from lanework.runtime.arguments import leaves
from lanework.runtime.buffer import Buffer
from lanework.sparse.compressed import CompressedRows

FORMATS = {
    "csr": "csr:build_csr",
    "coo": "csr:build_coo",
    "ell": "ell:build_ell",
    "hyb": "ell:build_hyb",
    "sell": "sell:build_sell",
    "brcp": "brcp:build_brcp",
    "dia": "diagonals:build_diagonals",
    "bdia": "block_diagonals:build_block_diagonals",
    "brcv": "bands:build_bands",
}
"""Each format's module, and its function from `CompressedRows` to a `Storage`."""


class Storage(Protocol):
    """A ``NamedTuple`` of buffers that any device can use, and that shares none with a user."""

    def row_totals(self, x: Buffer, y: Buffer) -> Any:
        """Launch what a product needs first, and return a kernel's argument that finishes it.

        That has a function ``total(row)``, which whole warps call with neighbouring rows from a
        multiple of 32; past the last row its result is ignored. `y` has the type of the totals, and
        may be used meanwhile. A format that leaves all totals there returns `Finished`.

        A format with a schedule of its own returns instead what has a method ``launch(finish,
        *arguments)``. That may also have a function ``by_block()``, which a whole block calls for
        256 rows, and whose result has their ``total(row)``.
        """

    def refilled(self, source: CompressedRows) -> Storage:
        """Return a storage with other values in the same pattern, leaving this one as it is."""

    def extract(self, into: CompressedRows) -> None:
        """Write the columns and the values, given where the rows start."""


class Finished(NamedTuple):
    """The totals of a product that is done."""

    y: Array

    @func
    def total(self, row: int) -> Scalar:
        """Return a row's total."""
        return self.y[row] if row < len(self.y) else self.y.dtype.type(0)


class Placed(NamedTuple):
    """The totals of a product that left each row's at its place among some `sums`."""

    sums: Array
    places: Array

    @func
    def total(self, row: int) -> Scalar:
        """Return a row's total."""
        return self.sums[self.places[min(row, len(self.places) - 1)]]


def build_storage(source: CompressedRows, format: str) -> Storage:
    """Convert a matrix, or raise `ValueError` if it does not fit the format."""
    module, _, function = FORMATS[format].partition(":")
    storage: Storage = getattr(importlib.import_module(f"{__name__}.{module}"), function)(source)
    return storage


def storage_bytes(storage: Any) -> int:
    """Return the size of the buffers in some nested tuples."""
    return sum(item.nbytes for _, item in leaves(storage) if isinstance(item, Buffer))

"""The preconditioner ``amg``: its options, and what it shows of itself."""

from __future__ import annotations

import math
from typing import Any, override

import numpy as np

from lanework.lang.function import func
from lanework.lang.intrinsics import index
from lanework.lang.types import Array, Scalar
from lanework.primitives.summation import widest_float
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.runtime.operation import working_device
from lanework.sparse.formats import Finished
from lanework.sparse.multigrid.coarsening import Coarsening
from lanework.sparse.multigrid.coarsest import MOST_ROWS, DenseInverse
from lanework.sparse.multigrid.levels import ROOTS
from lanework.sparse.multigrid.modes import MOST_MODES, given_modes
from lanework.sparse.multigrid.nodes import guess_block_size, in_blocks, real_form
from lanework.sparse.operators import MatrixOperator
from lanework.sparse.preconditioners import Breakdown, Preconditioner, require_count
from lanework.sparse.products import finish_rows
from lanework.sparse.traits import Traits


@func
def _direction(row: int, value: Scalar) -> tuple[Scalar, Scalar]:
    size = abs(value) if value != 0 else 1
    return value.real / size, value.imag / size


def _turn_to_positive(diagonal: Buffer) -> complex:
    """Return the unit by which a complex diagonal points, on average, along the real axis."""
    summation = finish_rows(Finished(diagonal), diagonal, _direction, sums=2)
    along, across = transfer.read(summation.totals()).tolist()
    size = math.sqrt(along * along + across * across)
    return complex(along / size, -across / size) if size else 1


@kernel(checked=False)
def _scale(x: Array, factor: Scalar, out: Array) -> None:
    out[index()] = factor * x[index()]


class Multigrid(Preconditioner):
    """One V-cycle of smoothed aggregation.

    Parameters
    ----------
    A, traits
        A matrix that is definite, semidefinite, or unsymmetric with a definite symmetric part.
    near_null_space
        Of shape (n,) or (n, k): vectors that the matrix nearly annihilates away from the boundary,
        such as `rigid_body_modes`. By default, a constant for each unknown of a node.
    block_size
        How many consecutive unknowns make a node. By default it is told from the matrix.
    degree
        Of the polynomial that smooths before and after each coarse correction, from 1 to 4.

    Attributes
    ----------
    levels
        From the finest down, each with its `rows` and `entries`.
    block_size
        As given or found.
    """

    name = "amg"

    def __init__(
        self,
        A: MatrixOperator,
        traits: Traits,
        *,
        near_null_space: Any = None,
        block_size: int | None = None,
        degree: int = 2,
    ) -> None:
        size, real = A.shape[0], widest_float(working_device())
        self._parts = 2 if A.dtype.kind == "c" else 1
        self.shape, self.symmetric = A.shape, traits.hermitian
        self.dtype = np.promote_types(real, np.complex64) if self._parts == 2 else real
        degree = require_count("degree", degree, max(ROOTS))
        if block_size is not None:
            block_size = require_count("block_size", block_size, MOST_MODES)
            if size % block_size:
                raise ValueError(f"block_size must divide the {size} rows, but it is {block_size}")
        modes = None
        if near_null_space is not None:
            modes = given_modes(near_null_space, size, real, paired=self._parts == 2)
        sign, self._turn = -1 if traits.negative else 1, self.dtype.type(1)
        if self._parts == 2 and not traits.hermitian:
            sign, self._turn = 1, self.dtype.type(_turn_to_positive(A.diagonal(self.dtype)))
        elif traits.positive and traits.negative:
            raise Breakdown("multigrid needs a definite matrix, but the diagonal has both signs")
        if self._parts == 2:
            rows, block_size = real_form(A.rows, self._turn), block_size or 1
        else:
            rows = A.rows._replace(values=transfer.converted(A.rows.values, real))
        self.block_size = block_size or (guess_block_size(rows) if size > MOST_ROWS else 1)
        blocks = in_blocks(rows, self._parts * self.block_size)
        coarsening = Coarsening(sign, traits.hermitian, degree)
        self.levels = [coarsening.finest(blocks, A, modes)]
        while coarse := self.levels[-1].coarse:
            self.levels.append(coarse.level)

    @property
    def operator_complexity(self) -> float:
        """The entries of all levels over those of the finest."""
        return sum(level.entries for level in self.levels) / max(self.levels[0].entries, 1)

    @property
    def grid_complexity(self) -> float:
        """The unknowns of all levels over those of the finest."""
        return sum(level.rows for level in self.levels) / max(self.levels[0].rows, 1)

    @override
    def apply(self, x: Buffer, y: Buffer) -> None:
        if self._turn != 1:
            x, given = Buffer.empty(x.device, len(x), x.dtype), x
            _scale.over(len(x))(given, x.dtype.type(self._turn), x)
        if self._parts == 2:
            x, y = x.view(np.finfo(x.dtype).dtype), y.view(np.finfo(y.dtype).dtype)
        self.levels[0].apply(x, y)

    @override
    def __repr__(self) -> str:
        total = max(sum(level.entries for level in self.levels), 1)
        dense = isinstance(self.levels[-1].solver, DenseInverse)
        lines = [
            "amg, by smoothed aggregation",
            f"levels:              {len(self.levels)}",
            f"block size:          {self.block_size}",
            f"operator complexity: {self.operator_complexity:.3f}",
            f"grid complexity:     {self.grid_complexity:.3f}",
            f"coarsest level:      {'inverted' if dense else 'smoothed'}",
            "level     unknowns      entries",
        ]
        for number, level in enumerate(self.levels):
            share = level.entries / total
            lines.append(f"{number:5} {level.rows:12} {level.entries:12} {share:7.1%}")
        return "\n".join(lines)

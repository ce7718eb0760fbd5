"""Division by the diagonal."""

from __future__ import annotations

from typing import Any, override

from lanework.lang.intrinsics import index
from lanework.lang.types import Array
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.operators import Operator
from lanework.sparse.preconditioners import Preconditioner, floating_type
from lanework.sparse.traits import Traits


@kernel(checked=False)
def _scale(inverse: Any, r: Array, z: Array) -> None:
    z[index()] = r[index()] * (inverse if isinstance(inverse, float) else inverse[index()])


class Jacobi(Preconditioner):
    """`inverse` is a vector or one number, which a solver may apply in its own passes."""

    name = "jacobi"

    def __init__(self, A: Operator, traits: Traits) -> None:
        self.shape, self.symmetric = A.shape, traits.hermitian and traits.sign != 0
        self.dtype = floating_type(A)
        self.inverse = A.inverse_diagonal(self.dtype)

    @override
    def apply(self, x: Buffer, y: Buffer) -> None:
        _scale.over(len(x))(self.inverse, x, y)

    def __repr__(self) -> str:
        return "<jacobi>"

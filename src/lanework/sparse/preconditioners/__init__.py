"""Approximate inverses, by name."""

from __future__ import annotations

import functools
import importlib
import inspect
import io
import numbers
import pickle
from typing import Any, override

import numpy as np

from lanework.lang.types import Array
from lanework.primitives.summation import widest_float
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.device import Device
from lanework.runtime.operation import operation, working_device
from lanework.runtime.plan import planned
from lanework.sparse.operators import MatrixOperator, Operator
from lanework.sparse.traits import Traits

PRECONDITIONERS = {
    "jacobi": "preconditioners.jacobi:Jacobi",
    "block-jacobi": "preconditioners.block_jacobi:BlockJacobi",
    "chebyshev": "preconditioners.chebyshev:Chebyshev",
    "ilu": "preconditioners.ilu:IncompleteLU",
    "ilut": "preconditioners.ilut:ThresholdLU",
    "amg": "multigrid.hierarchy:Multigrid",
}
"""Each one's module under `lanework.sparse`, and what builds it from a matrix and its traits."""


class Breakdown(ArithmeticError):
    """A preconditioner cannot be built for this matrix. The message says why."""


class _Saving(pickle.Pickler):
    """Saves the contents of each buffer, to be written to the device of the same name."""

    @override
    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Buffer):
            return transfer.write, (transfer.read(obj), obj.device)
        return NotImplemented


class Preconditioner(Operator):
    """An approximate inverse: a fixed, linear map that can be recorded, and leaves its input alone.

    ``M @ r`` and ``M.matvec(r)`` apply it to a vector, or to each column of a 2-D array. They take
    any kind of array and return that kind. It can be pickled.

    Attributes
    ----------
    name, shape, dtype
    device
        Where it is kept and applied.
    symmetric
        Whether it is Hermitian and definite, as `cg` and `minres` need.
    """

    name: str
    symmetric: bool
    device: Device

    # So that NumPy refuses `r @ M`, and does not treat this as one object.
    __array_ufunc__ = None

    def __matmul__(self, r: Array) -> Array:
        return self._applied(r, self.device)

    matvec = dot = __matmul__

    def __getstate__(self) -> bytes:
        saved = io.BytesIO()
        _Saving(saved, pickle.HIGHEST_PROTOCOL).dump(vars(self))
        return saved.getvalue()

    def __setstate__(self, saved: bytes) -> None:
        vars(self).update(pickle.loads(saved))

    @planned
    @operation
    def _applied(self, r: Array, device: Device) -> Array:
        return self.apply_to_columns(r)


def floating_type(A: Operator) -> np.dtype[Any]:
    """Return a matrix's type, or the widest float if it holds integers."""
    return A.dtype if A.dtype.kind in "fc" else widest_float(working_device())


def require_number(name: str, value: Any, least: float, most: float) -> float:
    """Return an option as a float, if it is a real number within limits."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not least <= float(value) <= most:
        raise ValueError(f"{name} must be from {least} to {most}, not {value}")
    return float(value)


def require_count(name: str, value: Any, most: int) -> int:
    """Return an option as an int, if it is a whole number from 1 to a limit."""
    if not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    return int(require_number(name, value, 1, most))


@functools.cache
def _options_of(build: Any) -> list[str]:
    return list(inspect.signature(build).parameters)[2:]


def builder(name: str, options: dict[str, Any]) -> Any:
    """Return what builds a preconditioner, if there is one of this name with these options."""
    if not isinstance(name, str) or name not in PRECONDITIONERS:
        raise ValueError(f"the preconditioner is one of {', '.join(PRECONDITIONERS)}, not {name!r}")
    module, _, member = PRECONDITIONERS[name].partition(":")
    build = getattr(importlib.import_module(f"lanework.sparse.{module}"), member)
    known = _options_of(build)
    for option in options:
        if option not in known:
            offer = f"its options are {', '.join(known)}" if known else "it takes none"
            raise TypeError(f"the preconditioner {name} has no option {option!r}; {offer}")
    return build


def require_entries(name: str, A: Operator) -> None:
    """Refuse an operator that does not give what a preconditioner is made from."""
    light = name in ("jacobi", "chebyshev")
    if not (isinstance(A, MatrixOperator) or (light and A.has_diagonal)):
        raise ValueError(
            f"the preconditioner {name} needs the {'diagonal' if light else 'entries'} of A, which "
            "this operator does not give"
        )


def build_preconditioner(
    name: str, A: Operator, traits: Traits | None, **options: Any
) -> Preconditioner:
    """Set up a preconditioner on the working device, or raise `Breakdown`. ilut needs no traits."""
    built: Preconditioner = builder(name, options)(A, traits, **options)
    built.device = working_device()
    return built

"""Approximate inverses, by name."""

from __future__ import annotations

import importlib
from typing import Any

from lanework.sparse.operators import MatrixOperator, Operator
from lanework.sparse.traits import Traits

PRECONDITIONERS = {
    "jacobi": "preconditioners.jacobi:Jacobi",
}
"""Each one's module under `lanework.sparse`, and what builds it from a matrix and its traits."""


class Breakdown(ArithmeticError):
    """A preconditioner cannot be built for this matrix. The message says why."""


class Preconditioner(Operator):
    """A fixed, linear map that can be recorded, and leaves its input alone.

    Attributes
    ----------
    name
    symmetric
        Whether it is Hermitian and definite, as `cg` and `minres` need.
    """

    name: str
    symmetric: bool


def build_preconditioner(
    name: str, A: MatrixOperator, traits: Traits, **options: Any
) -> Preconditioner:
    """Set up a preconditioner, or raise `Breakdown`."""
    module, _, builder = PRECONDITIONERS[name].partition(":")
    build = getattr(importlib.import_module(f"lanework.sparse.{module}"), builder)
    built: Preconditioner = build(A, traits, **options)
    return built

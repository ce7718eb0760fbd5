"""A matrix with all that was set up for it."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.operation import working_device
from lanework.sparse.krylov import METHODS
from lanework.sparse.krylov.diagnosis import not_hermitian, require_finite
from lanework.sparse.krylov.recurrence import Diagonal, Recurrence
from lanework.sparse.krylov.system import fusable
from lanework.sparse.operators import MatrixOperator, Operator, as_operator, widened
from lanework.sparse.preconditioners import Breakdown, build_preconditioner, require_entries
from lanework.sparse.solving.strategy import NEEDS_SYMMETRY, Plan, make_plans
from lanework.sparse.solving.weights import Weights
from lanework.sparse.traits import Traits, is_hermitian, traits_of

_HINTS = {"amg": ("near_null_space", "block_size"), "block-jacobi": ("block_size",)}


class Findings(NamedTuple):
    """`source` is what preconditioners are built from."""

    traits: Traits
    weights: Weights | None
    source: Operator


class System:
    """A square matrix or operator, and the preconditioner and recurrence that were last used.

    `hints` are what the caller knows of the problem, for the preconditioners that can use it.
    """

    def __init__(
        self, A: Operator, method: str, preconditioner: Any, hints: dict[str, Any]
    ) -> None:
        self.A, self.method, self.hints = A, method, hints
        self.matrix = A if isinstance(A, MatrixOperator) else None
        self._given: Operator | None = None
        if not isinstance(preconditioner, str):
            self._given = as_operator(preconditioner, "the preconditioner", A.shape[0])
            preconditioner = getattr(preconditioner, "name", "given")
        elif self.matrix is None and preconditioner == "auto":
            preconditioner = "jacobi" if A.has_diagonal else "none"
        elif preconditioner not in ("auto", "none"):
            require_entries(preconditioner, A)
        self._preconditioner: str = preconditioner
        self._built: tuple[Any, Operator | Diagonal] | None = None
        self._recurrence: tuple[Any, Recurrence] | None = None
        self.proven: Plan | None = None
        """The plan that gave the latest solution."""

    @functools.cached_property
    def findings(self) -> Findings:
        """What a look at the matrix shows. An unknown diagonal is taken to be positive."""
        if not self.A.has_diagonal:
            return Findings(Traits(is_hermitian(self.A), self.A.shape[0], 0, 0), None, self.A)
        traits = traits_of(self.A)
        if (
            self.matrix is None and not traits.sign
        ):  # Such a diagonal is no guide to the rows' sizes.
            return Findings(traits, None, self.A)
        weights = Weights(self.A, traits.looks_definite)
        if weights.has_penalties and not traits.hermitian:
            # A constraint that replaces a row and leaves its column spoils no symmetry that counts.
            free = weights.uncoupled()
            if (of_free := traits_of(free)).hermitian:
                return Findings(of_free, Weights(self.A, of_free.looks_definite), free)
        return Findings(traits, weights, self.A)

    @functools.cached_property
    def plans(self) -> list[Plan]:
        """What to try, in order."""
        size = self.A.shape[0], self.matrix.rows.entries if self.matrix else 0
        has_modes = "near_null_space" in self.hints
        return make_plans(self.method, self._preconditioner, self.findings.traits, size, has_modes)

    @property
    def preconditioner(self) -> Operator | Diagonal:
        """What was set up last."""
        return self._built[1] if self._built else None

    def prepare(self) -> None:
        """Set up the first plan. If that breaks down, a solve will report it."""
        try:
            self._set_up(self.proven or self.plans[0])
        except Breakdown:
            self._built = None

    def _set_up(self, plan: Plan) -> Operator | Diagonal:
        key = plan.preconditioner, plan.options
        if self._built is None or self._built[0] != key:
            self._built = self._recurrence = None
            self._built = key, self._build(*key)
        return self._built[1]

    def _build(self, name: str, options: Any) -> Operator | Diagonal:
        if self._given is not None:
            return fusable(self._given)
        if name == "none":
            return None
        traits, weights, source = self.findings
        if name == "jacobi" and weights is not None and traits.looks_definite:
            return weights.values  # The inverse diagonal, which an iteration then reads only once.
        if name == "jacobi":
            return self.A.inverse_diagonal(widened(self.A.dtype, working_device()))
        require_finite(self.A, "A")
        hints = {key: self.hints[key] for key in _HINTS.get(name, ()) if key in self.hints}
        return build_preconditioner(name, source, traits, **hints, **dict(options))

    def recurrence_for(self, plan: Plan, b: Buffer) -> Recurrence:
        """Return a recurrence with `b` in it. It is kept, and so is the step that it records."""
        M = self._set_up(plan)
        unfit = plan.method in NEEDS_SYMMETRY and not getattr(M, "symmetric", True)
        if unfit and self.method == "auto":
            raise Breakdown("the preconditioner is not symmetric and definite")
        key = plan.method, self.solution_type(b)
        if self._recurrence is None or self._recurrence[0] != key:
            self._recurrence = None
            side, x = (Buffer.empty(b.device, len(b), key[1]) for _ in range(2))
            weights = self.findings.weights.values if self.findings.weights else None
            self._recurrence = key, METHODS[plan.method](self.A, side, x, M, weights)
        transfer.copy(b, self._recurrence[1].b)
        return self._recurrence[1]

    def solution_type(self, b: Buffer) -> np.dtype[Any]:
        """Return float64, or complex128 if anything is complex."""
        kinds = [self.A.dtype, b.dtype, *([self._given.dtype] if self._given else [])]
        return widened(np.result_type(*kinds), b.device)

    def flaw_for(self, method: str) -> str | None:
        """Say what the traits hold against a method."""
        traits = self.findings.traits
        if method in NEEDS_SYMMETRY and not traits.hermitian:
            return not_hermitian(self.A)
        if method == "cg" and traits.zeros:
            return "the matrix has a zero on its diagonal, so it is indefinite or singular"
        if method == "cg" and not traits.sign:
            return "the matrix's diagonal has both signs, so it is indefinite"
        return None

"""Krylov methods: each one's recurrence, and what drives any of them to a verified solution."""

from __future__ import annotations

from lanework.sparse.krylov.biconjugate_gradients import BiconjugateGradients
from lanework.sparse.krylov.conjugate_gradients import ConjugateGradients
from lanework.sparse.krylov.generalized_residual import GeneralizedResidual
from lanework.sparse.krylov.minimal_residual import MinimalResidual
from lanework.sparse.krylov.recurrence import Recurrence

METHODS: dict[str, type[Recurrence]] = {
    method.name: method
    for method in (ConjugateGradients, BiconjugateGradients, GeneralizedResidual, MinimalResidual)
}

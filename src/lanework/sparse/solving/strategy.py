"""What ``"auto"`` tries, and in which order.

Cheap methods go first, and are given up once their rate shows that a costly set-up will pay. Only
the matrix and the iterations decide, never a clock or the device, so all devices give one result.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from lanework.sparse.traits import Traits

LARGE = 20_000
"""From so many rows on, multigrid soon repays its set-up, and a factorisation may never."""

NEEDS_SYMMETRY = ("cg", "minres")
# Up to so many entries, it is cheap to find out what a complete factorisation would cost.
_QUICKLY_ORDERED = 3_000_000


class Patience(NamedTuple):
    """After `least` iterations, give up if at the recent rate more than `most` are needed."""

    least: float = math.inf
    most: float = math.inf


class Plan(NamedTuple):
    """One way to solve. `options` are the preconditioner's."""

    method: str
    preconditioner: str
    patience: Patience = Patience()
    options: tuple[tuple[str, float], ...] = ()

    @property
    def is_direct(self) -> bool:
        """Whether the preconditioner is a complete factorisation."""
        return ("drop_tolerance", 0) in self.options


# Multigrid's set-up and iterations together cost a few hundred of Jacobi's.
_PROBE = Patience(12, 400)
# The finer a grid, the longer Jacobi's early rate flatters it.
_SHORT_PROBE, _HUGE = Patience(12, 200), 1_000_000
_BRIEF = Patience(60, 600)
_LONG = Patience(400, 8000)
# A factorisation works within a few cycles or not at all.
_AT_ONCE = Patience(40, 300)


def _factorisation(**options: float) -> Plan:
    return Plan("gmres", "ilut", _AT_ONCE, tuple(options.items()))


def _ladder(traits: Traits, rows: int, entries: int, has_modes: bool) -> list[Plan]:
    """Quick tries come first, then a direct solution if that is cheap, then the long ones."""
    large, orderable = rows >= LARGE, entries <= _QUICKLY_ORDERED
    quick, long, last = [], [], []
    if traits.looks_definite:
        probe = _SHORT_PROBE if rows >= _HUGE else _PROBE if large else _LONG
        quick += [] if has_modes else [Plan("cg", "jacobi", probe)]
        quick += [Plan("cg", "amg", _BRIEF)] if orderable else []
        long += [Plan("cg", "amg", _LONG), Plan("cg", "ilu", _LONG)]
    if traits.hermitian:
        quick += [] if traits.sign else [Plan("minres", "jacobi", _BRIEF)]
        long += [Plan("minres", "jacobi", _LONG)]
    else:
        if not traits.zeros:
            quick += [] if has_modes else [Plan("bicgstab", "jacobi", _BRIEF)]
            quick += (
                [Plan("bicgstab", "amg", _BRIEF)] if traits.sign and (large or has_modes) else []
            )
            long += [Plan("bicgstab", "ilu", _LONG)]
        last += [Plan("gmres", "jacobi", _BRIEF), Plan("bicgstab", "jacobi", _LONG)]
    incomplete = [_factorisation(), _factorisation(drop_tolerance=1e-5, fill_factor=60)]
    complete = _factorisation(drop_tolerance=0, most_operations=2e10 if orderable else 2e11)
    if orderable:
        return [*quick, complete, *long, *incomplete, *last]
    return [*quick, *long, incomplete[0], complete, incomplete[1], *last]


def make_plans(
    method: str,
    preconditioner: str,
    traits: Traits,
    size: tuple[int, int],
    has_modes: bool,
) -> list[Plan]:
    """List what to try on a matrix whose `size` is so many rows and entries."""
    if preconditioner != "auto":
        methods = ["bicgstab", "gmres"]
        if traits.hermitian:
            methods = ["cg", "minres", "gmres"] if traits.sign else ["minres", "gmres"]
        if preconditioner == "ilut":
            methods = ["gmres", "bicgstab"]
        plans = [
            Plan(m, preconditioner, _LONG) for m in (methods if method == "auto" else [method])
        ]
    elif method == "auto":
        plans = _ladder(traits, *size, has_modes)
    else:
        ladder = _ladder(traits, *size, has_modes)
        plans = [
            plan._replace(method=method)
            for plan in ladder
            if method not in NEEDS_SYMMETRY
            or plan.method in NEEDS_SYMMETRY
            or plan.preconditioner == "jacobi"
        ]
    if len(kinds := {*map(without_limit, plans)}) == 1:
        return list(kinds)
    return list(dict.fromkeys(plans))


def without_limit(plan: Plan) -> Plan:
    """Return a plan that goes on until the iterations are used up."""
    return plan._replace(patience=Patience())


def is_too_slow(patience: Patience, history: list[float], goal: float) -> bool:
    """Judge an attempt by its relative residuals so far, one for each iteration and the start."""
    done = len(history) - 1
    if done < patience.least:
        return False
    earlier, latest = min(history[: done // 2 + 1]), min(history)
    if not latest > goal:  # Only the scaled norms are left to meet.
        return done > patience.most
    gained, wanted = _bits(earlier / latest), _bits(latest / max(goal, 2.0**-53))
    return (done - done // 2) * wanted > (patience.most - done) * gained


def _bits(ratio: float) -> float:
    """Return a logarithm to base 2 that is linear between the powers, and needs no libm."""
    fraction, exponent = math.frexp(ratio)
    return exponent - 2 + 2 * fraction

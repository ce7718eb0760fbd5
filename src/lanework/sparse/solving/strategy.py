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
# The work of a complete factorisation grows as the square of a 3-D problem's size.
_MOST_FACTORISED_ENTRIES = 600_000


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


# Multigrid's set-up and iterations together cost a few hundred of Jacobi's.
_PROBE = Patience(12, 250)
_BRIEF = Patience(60, 600)
_LONG = Patience(400, 8000)


def _factorisations(entries: int) -> list[Plan]:
    plans = [
        Plan("gmres", "ilut", _BRIEF),
        Plan("gmres", "ilut", _BRIEF, (("drop_tolerance", 1e-8), ("fill_factor", 40))),
    ]
    if entries <= _MOST_FACTORISED_ENTRIES:
        plans[1:] = [Plan("gmres", "ilut", _BRIEF, (("drop_tolerance", 0),))]
    return plans


def _ladder(traits: Traits, rows: int, entries: int, has_modes: bool) -> list[Plan]:
    large, plans = rows >= LARGE, []
    if traits.looks_definite:
        if not has_modes:
            plans.append(Plan("cg", "jacobi", _PROBE if large else _LONG))
        plans += [Plan("cg", "amg", _LONG), Plan("cg", "ilu", _LONG)]
    if traits.hermitian:
        plans.append(Plan("minres", "jacobi", _LONG if large else _BRIEF))
    elif not traits.zeros:
        if not has_modes:
            plans.append(Plan("bicgstab", "jacobi", _BRIEF))
        if traits.sign and (large or has_modes):
            plans.append(Plan("bicgstab", "amg", _BRIEF))
        if large:
            plans.append(Plan("bicgstab", "ilu", _LONG))
    plans += _factorisations(entries)
    if not traits.hermitian:
        plans += [Plan("gmres", "jacobi", _BRIEF), Plan("bicgstab", "jacobi", _BRIEF)]
    return plans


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
    distinct: dict[Plan, Plan] = {}
    for plan in plans:
        distinct.setdefault(without_limit(plan), plan)
    return list(distinct.values()) if len(distinct) > 1 else list(distinct)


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

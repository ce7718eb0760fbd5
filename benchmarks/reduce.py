"""`lanework.primitives.sum` and `dot`, on vectors that are already on the device.

The CPU's peer is NumPy, whose `dot` is BLAS. The GPU's is CuPy: its CUB `sum`, and the faster of
its own `dot` and cuBLAS's. The largest vectors take 512 MiB each, so they come from memory; only
those can meet the target by the floor. Values are uniform around zero, and results are compared
with a float64 sum.

A short vector takes as long as the Python around its launches, where the peers are compiled code.
The CPU's floor comes from a copy, which reads and writes at once; reading alone is slower.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness.catalogue import Case
from benchmarks.harness.machine import BEYOND_CACHES, Machine
from benchmarks.harness.rows import OURS, Row
from benchmarks.harness.targets import DEFAULT, Target
from benchmarks.harness.timing import Call, Form, fastest_form, measure, require

TOLERANCES = {"float32": 1e-3, "float64": 1e-10}  # of the 2-norm of the terms


def cases(machine: Machine) -> list[Case]:
    found = []
    for operation in ("sum", "dot"):
        for dtype in ("float32",) if machine.quick else ("float32", "float64"):
            large = BEYOND_CACHES // np.dtype(dtype).itemsize
            for size in (2**10, large) if machine.quick else (2**10, 2**20, large):
                name = f"{operation} {dtype} 2^{size.bit_length() - 1}"
                found.append(Case(name, partial(compare, machine, operation, dtype, size)))
    return found


def targets(machine: Machine) -> list[Target]:
    return [DEFAULT]


def compare(machine: Machine, operation: str, dtype: str, size: int) -> Row:
    random = machine.xp.random.default_rng(0)
    count = 2 if operation == "dot" else 1
    vectors = [random.random(size, dtype=np.dtype(dtype).type) - 0.5 for _ in range(count)]
    expected, norm = _reference(vectors)

    def ours() -> Call:
        from lanework import primitives

        return partial(getattr(primitives, operation), *vectors)

    def method() -> Call:
        return partial(getattr(vectors[0], operation), *vectors[1:])

    def blas() -> Call:
        from cupy import cublas

        return partial(cublas.dot, *vectors)

    def library() -> Call | Form:
        if machine.cuda and operation == "dot":
            return fastest_form(machine, {"dot": method, "cuBLAS": blas}, check)
        return method()

    def check(name: str, result: Any) -> None:
        error = abs(float(result) - expected) / norm
        require(error < TOLERANCES[dtype], f"{float(result)} for {expected}")

    timings = measure(machine, {OURS: ours, "CuPy" if machine.cuda else "NumPy": library}, check)
    nbytes = sum(vector.nbytes for vector in vectors)
    return Row(timings, floor=machine.floor(nbytes), in_cache=nbytes < BEYOND_CACHES)


def _reference(vectors: list[Any]) -> tuple[float, float]:
    """The sum of the terms and their 2-norm, in float64."""
    terms = vectors[0].astype(np.float64)
    for vector in vectors[1:]:
        terms *= vector
    total = float(terms.sum())
    terms *= terms
    return total, math.sqrt(float(terms.sum()))

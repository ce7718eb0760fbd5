"""Sparse matrices in float64 CSR, each built once a process."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from benchmarks.harness.catalogue import Case, Unavailable
from benchmarks.harness.machine import Machine
from benchmarks.harness.processes import ROOT
from benchmarks.harness.rows import Row

REAL = ("1138_bus", "bcsstk14", "bcsstk16", "bcsstk18", "ani4")


@dataclass(frozen=True)
class Problem:
    """A named matrix that is built on first use."""

    name: str
    build: Callable[[], Any]
    real: bool = False

    def load(self) -> Any:
        return _built(self)

    def on(self, machine: Machine) -> Any:
        """The matrix as the device's own CSR class: CuPy's or SciPy's."""
        A = self.load()
        if not machine.cuda:
            return A
        from cupyx.scipy.sparse import csr_matrix

        copy = csr_matrix(tuple(map(machine.to_device, (A.data, A.indices, A.indptr))), A.shape)
        copy.has_canonical_format = True
        return copy

    def vector(self, machine: Machine) -> Any:
        return machine.to_device(np.random.default_rng(0).standard_normal(self.load().shape[1]))

    def right_hand_side(self, machine: Machine, A: Any) -> Any:
        """Random. For an ill-conditioned real matrix `A @ random`, which float64 can solve for."""
        return A @ self.vector(machine) if self.real else self.vector(machine)

    def case(self, run: Callable[[Machine, "Problem"], Row], machine: Machine) -> Case:
        return Case(self.name, partial(run, machine, self), self.load)


@cache
def _built(problem: Problem) -> Any:
    A = scipy.sparse.csr_array(problem.build(), dtype=np.float64)
    A.sum_duplicates()
    if max(A.nnz, *A.shape) < 2**31:  # the peers are faster with 32-bit indices
        A.indices, A.indptr = (part.astype(np.int32, copy=False) for part in (A.indices, A.indptr))
    return A


def csr_bytes(A: Any) -> int:
    return int(A.data.nbytes + A.indices.nbytes + A.indptr.nbytes)


def relative_residual(machine: Machine, A: Any, x: Any, b: Any) -> float:
    """|b - A x| / |b|, computed by the peer library."""
    xp = machine.xp
    return float(xp.linalg.norm(b - A @ xp.asarray(x)) / xp.linalg.norm(b))


def data_file(name: str) -> Path:
    """A file of the real sparse data, perhaps gzipped."""
    folder = Path(os.environ.get("LANEWORK_TEST_DATA") or ROOT.parent / "shared" / "data")
    path = next((folder / "sparse").glob(f"{name}*"), None)
    if path is None:
        raise Unavailable(f"no sparse/{name} in {folder}; set LANEWORK_TEST_DATA")
    return path


@cache
def real(name: str) -> Problem:
    def read() -> Any:
        from lanework.sparse.files import read_matrix

        return read_matrix(data_file(f"{name}.mtx"))

    return Problem(name, read, real=True)


@cache
def stencil(size: int, points: int, variable: bool, /) -> Problem:
    def build() -> Any:
        from lanework.sparse.gallery import poisson

        return poisson(size, points=points, variable=variable)

    return Problem(f"{points}pt {'var' if variable else 'const'} {size}^3", build)


def stencils(sizes: Iterable[int]) -> list[Problem]:
    kinds = [(7, False), (7, True), (27, False), (27, True)]
    return [stencil(size, points, variable) for size in sizes for points, variable in kinds]

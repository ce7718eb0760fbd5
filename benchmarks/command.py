"""Wall time of `python -m lanework solve FILE --device D --json -o x.npy`, start to exit.

The peer, on every device, is a script that calls SciPy's `mmread` and Jacobi `cg` on the CPU. Both
solve for `A @ ones` to 1e-8 from a symmetric Matrix Market file, and save `x`, whose residual is
checked. The times include starting Python, imports, reading the file and, on a GPU, creating the
context. `first call` compiles whatever is not yet in the disk cache; later runs find it there.

A small system takes as long as the imports: Typer with Pydantic, and LLVM or CuPy and a context, on
top of NumPy and `scipy.sparse`, which the peer needs too. A large file's time is mostly that of the
strict reader.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import scipy.io

from benchmarks.harness.catalogue import Case
from benchmarks.harness.machine import Machine
from benchmarks.harness.processes import python
from benchmarks.harness.rows import OURS, Row
from benchmarks.harness.targets import Target
from benchmarks.harness.timing import Call, measure, require
from benchmarks.inputs import matrices

RTOL = 1e-8


def cases(machine: Machine) -> list[Case]:
    problems = [matrices.stencil(16, 7, True), matrices.stencil(100, 7, False)]
    return [problem.case(compare, machine) for problem in problems[: 1 if machine.quick else None]]


def targets(machine: Machine) -> list[Target]:
    return [Target("2x a SciPy script", 2.0)]


def compare(machine: Machine, problem: matrices.Problem) -> Row:
    A = problem.load()
    b = A @ np.ones(A.shape[0])
    reported = {}

    def ours() -> Call:
        options = ("--device", machine.device, "--json", "-o", folder / f"{OURS}.npy")
        return lambda: reported.update(
            json.loads(python("-m", "lanework", "solve", path, *options))
        )

    def script() -> Call:
        return lambda: python("-m", "benchmarks.programs.scipy_solve", path, folder / "SciPy.npy")

    def check(name: str, result: object) -> None:
        solution = folder / f"{name}.npy"
        residual = np.linalg.norm(b - A @ np.load(solution)) / np.linalg.norm(b)
        solution.unlink()
        require(residual <= (1.01 if name == OURS else 10) * RTOL, f"true residual {residual:.2e}")

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        path = folder / "A.mtx"
        scipy.io.mmwrite(path, A, symmetry="symmetric")
        row = Row(measure(machine, {OURS: ours, "SciPy": script}, check))
        row.details["file MB"] = path.stat().st_size / 1e6
    row.details |= {"iterations": reported.get("iterations"), "solve s": reported.get("seconds")}
    return row

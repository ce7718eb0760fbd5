"""A user's divergent kernel: Mandelbrot escape counts, up to 256 steps a pixel.

The kernel is a plain `@lw.kernel` with index checks on. The CPU's peer is Numba with
`parallel=True` on as many threads, with rows dealt out in turn to balance them, and with `fastmath`
if that is faster. The GPU's is the same loop in CUDA C, as a CuPy `RawKernel`; it has no target.

A grid of pixels is recomputed in NumPy. Lanework must match it exactly. Peers may fuse multiplies
with adds, so 1% of their pixels may differ. The work is arithmetic, so no bandwidth floor is shown.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness.catalogue import Case
from benchmarks.harness.machine import Machine
from benchmarks.harness.rows import OURS, Row
from benchmarks.harness.targets import Target
from benchmarks.harness.timing import Call, Form, Setup, fastest_form, measure, require

LIMIT = 256


def cases(machine: Machine) -> list[Case]:
    large = 4096 if machine.cuda else 1024
    shapes = [("float32", 256), ("float32", large), ("float64", 256), ("float64", large)]
    return [
        Case(f"{dtype} {size}x{size}", partial(compare, machine, dtype, size))
        for dtype, size in (shapes[1:2] if machine.quick else shapes)
    ]


def targets(machine: Machine) -> list[Target]:
    return [Target("4x Numba with parallel=True", 4.0)] if machine.kind == "cpu" else []


def compare(machine: Machine, dtype: str, size: int) -> Row:
    axes = np.linspace(-2, 0.5, size, dtype=dtype), np.linspace(-1.25, 1.25, size, dtype=dtype)
    reals, imaginaries = map(machine.to_device, axes)
    step = size // 128 + 1
    expected = _reference(axes[0][::step], axes[1][::step])

    def drawing(kernel: Callable[..., object]) -> Call:
        counts = machine.xp.full((size, size), -1, np.int32)

        def draw() -> Any:
            kernel(reals, imaginaries, LIMIT, counts)
            return counts

        return draw

    def ours() -> Call:
        from benchmarks.programs.kernels import mandelbrot

        return drawing(lambda *arguments: mandelbrot.over((size, size))(*arguments))

    def numba() -> Form:
        from benchmarks.peers.numba_kernels import mandelbrot

        forms: dict[str, Setup] = {
            "strict": lambda: drawing(mandelbrot(machine.threads, fastmath=False)),
            "fastmath": lambda: drawing(mandelbrot(machine.threads, fastmath=True)),
        }
        return fastest_form(machine, forms, check)

    def raw_kernel() -> Call:
        from benchmarks.peers.raw_kernels import mandelbrot

        launch = partial(mandelbrot(reals.dtype), (-(-size // 16),) * 2, (16, 16))
        width = np.int32(size)
        return drawing(lambda a, b, limit, counts: launch((a, b, np.int32(limit), counts, width)))

    def check(name: str, counts: Any) -> None:
        counts = machine.to_host(counts)
        require(counts.min() >= 0, "some pixels were not written")
        differing = np.mean(counts[::step, ::step] != expected)
        require(differing <= (0 if name == OURS else 0.01), f"{differing:.2%} of pixels differ")

    peer: dict[str, Setup] = {"RawKernel": raw_kernel} if machine.cuda else {"Numba": numba}
    return Row(measure(machine, {OURS: ours, **peer}, check), scored=machine.kind == "cpu")


def _reference(reals: np.ndarray, imaginaries: np.ndarray) -> np.ndarray:
    x, y = a, b = np.meshgrid(reals, imaginaries)
    counts, inside = np.zeros(a.shape, np.int32), np.ones(a.shape, bool)
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(LIMIT):
            inside &= x * x + y * y <= 4
            counts += inside
            x, y = x * x - y * y + a, (x + x) * y + b
    return counts

"""The device under test: its arrays, its bandwidth and its description."""

import gc
import importlib
import os
import platform
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

PACKAGES = (
    "lanework",
    "numpy",
    "scipy",
    "llvmlite",
    "numba",
    "warp-lang",
    "jax",
    "torch",
    "pandas",
    "pywavelets",
    "cupy-cuda12x",
    "cupy-cuda13x",
)
SETTINGS = (
    "LANEWORK_THREADS",
    "LANEWORK_CHECK",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "OPENBLAS_CORETYPE",
    "OPENBLAS_L2_SIZE",
    "XLA_FLAGS",
)
BEYOND_CACHES = 2**29  # bytes: data this large has to come from memory


class _LazyCuPy:
    """CuPy, imported on first use, so that a GPU's cases can be listed on any machine."""

    def __getattr__(self, name: str) -> Any:
        return vars(self).setdefault(name, getattr(importlib.import_module("cupy"), name))


@dataclass
class Machine:
    """Where and how thoroughly to measure. Inputs are CuPy's on CUDA and NumPy's elsewhere."""

    device: str
    description: str
    quick: bool = False
    synchronize: Callable[[], object] = lambda: None

    @property
    def kind(self) -> str:
        return self.device.partition(":")[0]

    @property
    def cuda(self) -> bool:
        return self.kind == "cuda"

    @property
    def threads(self) -> int:
        """The CPU threads that Lanework uses, and that a threaded peer gets."""
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return int(os.environ.get("LANEWORK_THREADS") or cores or 1)

    @property
    def budget(self) -> float:
        """Seconds of timing for each contender in a case. A GPU's times scatter less."""
        return (0.1 if self.cuda else 0.6) / (2 if self.quick else 1)

    @property
    def pause(self) -> float:
        """Seconds between two contenders, in which the threads of the first stop spinning."""
        return 0 if self.cuda or self.quick else 0.15

    @cached_property
    def xp(self) -> Any:
        """The peers' array module."""
        return _LazyCuPy() if self.cuda else np

    def to_device(self, array: np.ndarray) -> Any:
        if not self.cuda:
            return array
        # `cupy.asarray` would first pin a host buffer of the same size.
        copy = self.xp.empty(array.shape, array.dtype)
        copy.set(np.ascontiguousarray(array))
        return copy

    def to_host(self, array: Any) -> np.ndarray:
        return np.asarray(array.get() if hasattr(array, "get") else array)

    def release(self) -> None:
        """Give back what the last case left behind."""
        gc.collect()
        if self.cuda:
            self.xp.get_default_memory_pool().free_all_blocks()

    @cached_property
    def bandwidth(self) -> float:
        """Bytes a second, read plus written, of the fastest plain pass over a large array."""
        if self.cuda:
            source = self.xp.full(BEYOND_CACHES // 2, 1.5, np.float32)
            target = self.xp.empty_like(source)
            return 2 * source.nbytes / self._best(lambda: self.xp.copyto(target, source), calls=8)
        source = np.full(BEYOND_CACHES // 4, 1.5, np.float32)
        sources = np.array_split(source, self.threads)
        targets = np.array_split(np.empty_like(source), self.threads)
        with ThreadPoolExecutor(self.threads) as pool:
            copy = self._best(lambda: list(pool.map(np.copyto, targets, sources)))
            read = self._best(lambda: list(pool.map(np.max, sources)))
        return source.nbytes * max(2 / copy, 1 / read)

    def floor(self, nbytes: float) -> float | None:
        """Seconds to move `nbytes`; None on a device whose bandwidth is not measured."""
        return nbytes / self.bandwidth if self.kind in ("cpu", "cuda") else None

    def describe(self) -> dict[str, Any]:
        versions = {"python": platform.python_version()}
        for package in PACKAGES:
            try:
                versions[package] = metadata.version(package)
            except metadata.PackageNotFoundError:
                continue
        return {
            "device": self.description,
            "host": _processor(),
            "threads": self.threads,
            "bandwidth": self.bandwidth,
            "versions": versions,
            "settings": {name: os.environ[name] for name in SETTINGS if name in os.environ},
        }

    def _best(self, call: Callable[[], object], calls: int = 1) -> float:
        times = []
        for _ in range(5):
            self.synchronize()
            start = time.perf_counter()
            for _ in range(calls):
                call()
            self.synchronize()
            times.append((time.perf_counter() - start) / calls)
        return min(times)


@contextmanager
def open_machine(name: str, *, quick: bool) -> Iterator[Machine]:
    """Make the named device the one that both Lanework and its peers run on."""
    import lanework as lw

    os.environ.pop("LANEWORK_DEVICE", None)
    device = lw.device(name)
    machine = Machine(device.name, device.description, quick, lw.synchronize)
    if machine.cuda:
        scope = machine.xp.cuda.Device(int(device.name.partition(":")[2] or 0))
        machine.synchronize = scope.synchronize  # every stream, the peers' too
    else:
        scope = nullcontext() if machine.kind == "cpu" else lw.use(device.name)
    with scope:
        yield machine


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    for line in info.read_text().splitlines() if info.exists() else ():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()

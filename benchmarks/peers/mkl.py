"""MKL's product with a vector through its inspector and executor, with the output made once."""

import ctypes
from functools import cache, partial
from importlib import metadata
from typing import Any

import numpy as np

from benchmarks.harness.timing import Setup

NON_TRANSPOSE, GENERAL, LOWER, NON_UNIT, AGGRESSIVE, ROW_MAJOR = 10, 20, 40, 50, 81, 101
EXPECTED_CALLS = 1_000_000


class _Description(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int) for name in ("type", "mode", "diag")]


@cache
def _library() -> ctypes.CDLL:
    path = next(file for file in metadata.files("mkl") or () if "mkl_rt" in file.name)
    return ctypes.CDLL(str(path.locate()))


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), f"mkl_sparse_{name}")(*arguments):
        raise RuntimeError(f"mkl_sparse_{name} returned {status}")


def _pointer(array: np.ndarray) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)


class Product:
    """`A @ x` in float64, for a SciPy CSR matrix with 32-bit indices."""

    def __init__(self, A: Any, x: np.ndarray, threads: int, optimize: bool, block: int = 1) -> None:
        self._handle, self._y = ctypes.c_void_p(), np.full(A.shape[0], np.nan)
        _library().MKL_Set_Num_Threads(threads)
        if block > 1:
            A = A.tobsr((block, block))
            kind, sizes = "bsr", (ROW_MAJOR, A.shape[0] // block, A.shape[1] // block, block)
        else:
            kind, sizes = "csr", A.shape
        arrays = map(_pointer, (A.indptr, A.indptr[1:], A.indices, A.data))
        _call(f"d_create_{kind}", ctypes.byref(self._handle), 0, *sizes, *arrays)
        self._owners, description = (A, x), _Description(GENERAL, LOWER, NON_UNIT)
        if optimize:
            _call("set_mv_hint", self._handle, NON_TRANSPOSE, description, EXPECTED_CALLS)
            _call("set_memory_hint", self._handle, AGGRESSIVE)
            _call("optimize", self._handle)
        one, zero = ctypes.c_double(1), ctypes.c_double(0)
        operands = one, self._handle, description, _pointer(x), zero, _pointer(self._y)
        self._multiply = partial(_library().mkl_sparse_d_mv, NON_TRANSPOSE, *operands)

    def __call__(self) -> np.ndarray:
        self._multiply()
        return self._y

    def __del__(self) -> None:
        if self._handle:
            _call("destroy", self._handle)


def forms(A: Any, x: np.ndarray, threads: int, block: int = 1) -> dict[str, Setup]:
    """Each way to multiply a matrix that consists of dense squares of the side `block`."""
    found: dict[str, Setup] = {
        "CSR": partial(Product, A, x, threads, False),
        "CSR optimized": partial(Product, A, x, threads, True),
    }
    if block > 1:
        found["BSR optimized"] = partial(Product, A, x, threads, True, block)
    return found

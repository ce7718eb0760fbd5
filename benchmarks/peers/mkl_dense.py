"""MKL's product of a CSR matrix and a dense one, with the output made once."""

import ctypes
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness.timing import Setup
from benchmarks.peers import mkl

LAYOUTS = {"C": 101, "F": 102}  # SPARSE_LAYOUT_ROW_MAJOR, SPARSE_LAYOUT_COLUMN_MAJOR


class Product:
    """`A @ X` in the order of `X`, for a SciPy CSR matrix with 32-bit indices."""

    def __init__(self, A: Any, X: np.ndarray, threads: int, optimize: bool) -> None:
        order, columns = "C" if X.flags.c_contiguous else "F", X.shape[1]
        letter, scalar = ("d", ctypes.c_double) if X.itemsize == 8 else ("s", ctypes.c_float)
        self._handle, self._owners = ctypes.c_void_p(), (A, X)
        self._Y = np.zeros((A.shape[0], columns), X.dtype, order)
        mkl._library().MKL_Set_Num_Threads(threads)
        arrays = map(mkl._pointer, (A.indptr, A.indptr[1:], A.indices, A.data))
        mkl._call(f"{letter}_create_csr", ctypes.byref(self._handle), 0, *A.shape, *arrays)
        general = mkl._Description(mkl.GENERAL, mkl.LOWER, mkl.NON_UNIT), LAYOUTS[order]
        if optimize:
            hint = mkl.NON_TRANSPOSE, *general, columns, mkl.EXPECTED_CALLS
            mkl._call("set_mm_hint", self._handle, *hint)
            mkl._call("set_memory_hint", self._handle, mkl.AGGRESSIVE)
            mkl._call("optimize", self._handle)
        source = mkl._pointer(X), columns, X.shape[order == "C"]
        target = scalar(0), mkl._pointer(self._Y), self._Y.shape[order == "C"]
        operands = mkl.NON_TRANSPOSE, scalar(1), self._handle, *general, *source, *target
        self._multiply = partial(mkl._call, f"{letter}_mm", *operands)

    def __call__(self) -> np.ndarray:
        self._multiply()
        return self._Y

    def __del__(self) -> None:
        if self._handle:
            mkl._call("destroy", self._handle)


def forms(A: Any, X: np.ndarray, threads: int) -> dict[str, Setup]:
    return {
        "CSR": partial(Product, A, X, threads, False),
        "CSR optimized": partial(Product, A, X, threads, True),
    }

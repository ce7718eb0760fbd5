"""cuSPARSE's CSR product, with the descriptors, work buffer and output made once."""

import ctypes
from functools import partial
from typing import Any

import cupy
import numpy as np
from cupy_backends.cuda.libs import cusparse
from cupyx.cusparse import DnVecDescriptor, SpMatDescriptor

from benchmarks.harness.timing import Setup

CUDA_R_64F = 1
ALGORITHMS = {"ALG1": 2, "ALG2": 3}  # CUSPARSE_SPMV_CSR_ALG1 and CUSPARSE_SPMV_CSR_ALG2


class Product:
    """`A @ x` in float64."""

    def __init__(self, A: Any, x: Any, algorithm: int, preprocess: bool) -> None:
        self._y = cupy.full(A.shape[0], np.nan)
        one, zero = np.array(1.0), np.array(0.0)
        matrix = SpMatDescriptor.create(A)
        source, target = DnVecDescriptor.create(x), DnVecDescriptor.create(self._y)
        arguments = (
            cupy.cuda.device.get_cusparse_handle(),
            cusparse.CUSPARSE_OPERATION_NON_TRANSPOSE,
            one.ctypes.data,
            matrix.desc,
            source.desc,
            zero.ctypes.data,
            target.desc,
            CUDA_R_64F,
            algorithm,
        )
        buffer = cupy.empty(cusparse.spMV_bufferSize(*arguments), np.int8)
        self._arguments = (*arguments, buffer.data.ptr)
        self._owners = (A, x, one, zero, matrix, source, target, buffer)  # of the raw pointers
        if preprocess:
            _preprocess(self._arguments)

    def __call__(self) -> Any:
        cusparse.spMV(*self._arguments)
        return self._y


def forms(A: Any, x: Any) -> dict[str, Setup]:
    return {
        name + "+pre" * preprocess: partial(Product, A, x, algorithm, preprocess)
        for name, algorithm in ALGORITHMS.items()
        for preprocess in (False, True)
    }


def _preprocess(arguments: tuple[int, ...]) -> None:
    """Partition the rows once, not in every product. CuPy loads this library but lacks the call."""
    function = ctypes.CDLL("libcusparse.so.12").cusparseSpMV_preprocess
    pointer, enum = ctypes.c_void_p, ctypes.c_int
    function.argtypes = [pointer, enum, *[pointer] * 5, enum, enum, pointer]
    if status := function(*arguments):
        raise RuntimeError(f"cusparseSpMV_preprocess returned {status}")

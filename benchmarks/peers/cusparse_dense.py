"""cuSPARSE's product of a CSR matrix and a dense one, with all but the product itself done once."""

import ctypes
from functools import partial
from typing import Any

import cupy
import numpy as np
from cupy_backends.cuda.libs import cusparse
from cupyx.cusparse import SpMatDescriptor

from benchmarks.harness.timing import Setup
from benchmarks.peers.cusparse import _call

TYPES = {"f": 0, "d": 1}  # CUDA_R_32F, CUDA_R_64F
ORDERS = {"C": 2, "F": 1}  # CUSPARSE_ORDER_ROW, CUSPARSE_ORDER_COL
ALGORITHMS = {"ALG1": 4, "ALG2": 6, "ALG3": 12}  # CUSPARSE_SPMM_CSR_ALG1 and so on
ARGUMENTS = "piipppppiip"


class Product:
    """`A @ X`, with `X` copied beforehand into the order that the result has too."""

    def __init__(self, A: Any, X: Any, algorithm: int, order: str) -> None:
        X = cupy.asarray(X, order=order)
        self._Y = cupy.zeros((A.shape[0], X.shape[1]), X.dtype, order)
        one, zero, size = np.ones(1, X.dtype), np.zeros(1, X.dtype), ctypes.c_size_t()
        matrix, handle = SpMatDescriptor.create(A), cupy.cuda.device.get_cusparse_handle()
        source, target = _described(X, order), _described(self._Y, order)
        operands = one.ctypes.data, matrix.desc, source, zero.ctypes.data, target
        arguments = (handle, 0, 0, *operands, TYPES[X.dtype.char], algorithm)
        _call("SpMM_bufferSize", ARGUMENTS, *arguments, ctypes.addressof(size))
        buffer = cupy.empty(size.value, np.int8)
        self._arguments = (*arguments, buffer.data.ptr)
        self._owners = (A, X, one, zero, matrix, buffer)  # of the raw pointers
        _call("SpMM_preprocess", ARGUMENTS, *self._arguments)

    def __call__(self) -> Any:
        cusparse.spMM(*self._arguments)
        return self._Y


def _described(X: Any, order: str) -> int:
    desc, leading = ctypes.c_void_p(), X.shape[order == "C"]
    layout = *X.shape, leading, X.data.ptr, TYPES[X.dtype.char], ORDERS[order]
    _call("CreateDnMat", "plllpii", ctypes.addressof(desc), *layout)
    return desc.value or 0


def forms(A: Any, X: Any, orders: str = "CF") -> dict[str, Setup]:
    return {
        f"{name} {order}": partial(Product, A, X, algorithm, order)
        for name, algorithm in ALGORITHMS.items()
        for order in orders
    }

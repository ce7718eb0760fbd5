"""cuSPARSE's ILU(0) and triangular solves, with the analysis done once."""

import ctypes
from typing import Any

import cupy
import numpy as np
from cupyx.cusparse import DnVecDescriptor, SpMatDescriptor

from benchmarks.peers.cusparse import CUDA_R_64F, DEFAULT, _call

FILL_MODE, DIAGONAL_TYPE = 0, 1
USE_LEVELS, NOT_TRANSPOSED = 1, 0


def _created(name: str) -> int:
    made = ctypes.c_void_p()
    _call(name, "p", ctypes.addressof(made))
    return made.value or 0


def factorised(A: Any) -> Any:
    """Both factors of ILU(0), in a copy of a CSR matrix of float64."""
    factors = type(A)((A.data.copy(), A.indices, A.indptr), A.shape)
    description, info = _created("CreateMatDescr"), _created("CreateCsrilu02Info")
    pointers = (part.data.ptr for part in (factors.data, factors.indptr, factors.indices))
    handle = cupy.cuda.device.get_cusparse_handle()
    arguments, size = (handle, A.shape[0], A.nnz, description, *pointers, info), ctypes.c_int()
    _call("Dcsrilu02_bufferSize", "piipppppp", *arguments, ctypes.addressof(size))
    buffer = cupy.empty(size.value, np.int8)
    for phase in ("Dcsrilu02_analysis", "Dcsrilu02"):
        _call(phase, "piipppppip", *arguments, USE_LEVELS, buffer.data.ptr)
    _call("DestroyCsrilu02Info", "p", info)
    _call("DestroyMatDescr", "p", description)
    return factors


class Substitution:
    """SpSV with one triangle of a CSR matrix, from `source` to `target`. The lower one is unit."""

    def __init__(self, factors: Any, upper: bool, source: Any, target: Any) -> None:
        factors.has_canonical_format = True
        matrix, one = SpMatDescriptor.create(factors), np.array(1.0)
        for attribute, value in ((FILL_MODE, upper), (DIAGONAL_TYPE, not upper)):
            word = ctypes.c_int(value)
            _call("SpMatSetAttribute", "pipl", matrix.desc, attribute, ctypes.addressof(word), 4)
        vectors = DnVecDescriptor.create(source), DnVecDescriptor.create(target)
        self._plan, size = _created("SpSV_createDescr"), ctypes.c_size_t()
        self._arguments = (
            cupy.cuda.device.get_cusparse_handle(),
            NOT_TRANSPOSED,
            one.ctypes.data,
            matrix.desc,
            *(vector.desc for vector in vectors),
            CUDA_R_64F,
            DEFAULT,
            self._plan,
        )
        _call("SpSV_bufferSize", "pippppiipp", *self._arguments, ctypes.addressof(size))
        buffer = cupy.empty(size.value, np.int8)
        _call("SpSV_analysis", "pippppiipp", *self._arguments, buffer.data.ptr)
        self._owners = (factors, matrix, one, vectors, source, target, buffer)  # of the pointers

    def __call__(self) -> None:
        _call("SpSV_solve", "pippppiip", *self._arguments)

    def __del__(self) -> None:
        _call("SpSV_destroyDescr", "p", self._plan)


class Factors:
    """``matvec`` for a solver: the solves with a unit lower triangle and then with an upper one."""

    def __init__(self, lower: Any, upper: Any) -> None:
        self.shape, self.dtype = lower.shape, lower.dtype
        self._r, middle, self._z = cupy.empty((3, lower.shape[0]))
        self._solves = (
            Substitution(lower, False, self._r, middle),
            Substitution(upper, True, middle, self._z),
        )

    def matvec(self, r: Any) -> Any:
        self._r[:] = r
        for solve in self._solves:
            solve()
        return self._z.copy()


def ilu(A: Any) -> Factors:
    both = factorised(A)
    return Factors(both, both)

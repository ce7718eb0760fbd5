"""cuSPARSE's product with a vector in each of its formats, with all that can be made once."""

import ctypes
from functools import cache, partial
from typing import Any, NamedTuple

import cupy
import numpy as np
from cupy_backends.cuda.libs import cusparse
from cupyx.cusparse import DnVecDescriptor, SpMatDescriptor

from benchmarks.harness.timing import Setup

CUDA_R_64F, INDEX_32I, BASE_ZERO, ORDER_ROW = 1, 2, 0, 2
DEFAULT, COO_ALG1, CSR_ALG1, CSR_ALG2, COO_ALG2, SELL_ALG1 = range(6)
SLICE = 32
MOST_PADDING = 2  # beyond which sliced ELL cannot win


class Described(NamedTuple):
    """A matrix's descriptor, and the owners of what it points to."""

    desc: int
    owners: tuple[Any, ...]


class Product:
    """`A @ x` in float64, where `describe()` gives cuSPARSE the matrix."""

    def __init__(self, describe: Any, rows: int, x: Any, algorithm: int, preprocess: bool) -> None:
        self._y = cupy.full(rows, np.nan)
        one, zero, matrix = np.array(1.0), np.array(0.0), describe()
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
        self._owners = (x, one, zero, matrix, source, target, buffer)  # of the raw pointers
        if preprocess:
            # This partitions the rows once, and not in every product.
            _call("SpMV_preprocess", "pipppppiip", *self._arguments)

    def __call__(self) -> Any:
        cusparse.spMV(*self._arguments)
        return self._y


def forms(A: Any, x: Any, block: int = 1) -> dict[str, Setup]:
    """Each algorithm for a CSR matrix, which consists of dense squares of the side `block`."""

    def form(describe: Any, algorithm: int, preprocess: bool = False) -> Setup:
        return partial(Product, describe, A.shape[0], x, algorithm, preprocess)

    csr, coo = partial(_as_it_is, A), partial(_as_it_is, A.tocoo(copy=False))
    found = {
        f"CSR {name}{'+pre' * preprocess}": form(csr, algorithm, preprocess)
        for name, algorithm in (("ALG1", CSR_ALG1), ("ALG2", CSR_ALG2))
        for preprocess in (False, True)
    }
    found |= {"COO ALG1": form(coo, COO_ALG1), "COO ALG2": form(coo, COO_ALG2)}
    if int(_slice_starts(A)[-1]) <= MOST_PADDING * A.nnz:
        found["SELL"] = form(cache(partial(_sliced, A)), SELL_ALG1)
    if block > 1:
        found["BSR"] = form(cache(partial(_blocked, A, block)), DEFAULT)
    return found


def _as_it_is(A: Any) -> Described:
    descriptor = SpMatDescriptor.create(A)
    return Described(descriptor.desc, (A, descriptor))


def _slice_starts(A: Any) -> Any:
    lengths = cupy.pad(cupy.diff(A.indptr), (0, -A.shape[0] % SLICE)).astype(np.int64)
    return cupy.pad(cupy.cumsum(lengths.reshape(-1, SLICE).max(axis=1) * SLICE), (1, 0))


def _sliced(A: Any) -> Described:
    starts, rows = _slice_starts(A).astype(np.int32), A.tocoo(copy=False).row
    steps = cupy.arange(A.nnz, dtype=np.int32) - A.indptr[rows]
    places, size = starts[rows // SLICE] + steps * SLICE + rows % SLICE, int(starts[-1])
    columns, values = cupy.full(size, -1, np.int32), cupy.zeros(size)
    columns[places], values[places] = A.indices, A.data
    return _create("SlicedEll", (*A.shape, A.nnz, size, SLICE), (starts, columns, values))


def _blocked(A: Any, block: int) -> Described:
    rows = A.tocoo(copy=False).row
    steps = cupy.arange(A.nnz, dtype=np.int32) - A.indptr[rows]
    starts = A.indptr[::block] // block**2
    blocks = starts[rows // block] + steps // block
    columns, values = cupy.empty(A.nnz // block**2, np.int32), cupy.empty(A.nnz)
    columns[blocks] = A.indices // block
    values[(blocks * block + rows % block) * block + steps % block] = A.data
    sizes = (A.shape[0] // block, A.shape[1] // block, len(columns), block, block)
    return _create("Bsr", sizes, (starts, columns, values), ORDER_ROW)


def _create(kind: str, sizes: tuple[int, ...], arrays: tuple[Any, ...], *more: int) -> Described:
    desc, options = ctypes.c_void_p(), (INDEX_32I, INDEX_32I, BASE_ZERO, CUDA_R_64F, *more)
    types = "p" + "l" * len(sizes) + "p" * len(arrays) + "i" * len(options)
    pointers = (array.data.ptr for array in arrays)
    _call(f"Create{kind}", types, ctypes.addressof(desc), *sizes, *pointers, *options)
    return Described(desc.value or 0, arrays)


def _call(name: str, types: str, *arguments: int) -> None:
    """Call a function that CuPy lacks, though it has loaded the library."""
    function = getattr(ctypes.CDLL("libcusparse.so.12"), f"cusparse{name}")
    kinds = {"p": ctypes.c_void_p, "l": ctypes.c_int64, "i": ctypes.c_int}
    function.argtypes = [kinds[letter] for letter in types]
    if status := function(*arguments):
        raise RuntimeError(f"cusparse{name} returned {status}")

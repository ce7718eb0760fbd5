"""A model in NumPy of the order in which every format adds up a row."""

import numpy as np

PIECE = 128


def product(A, x):
    """Return ``A @ x`` to the bit, for a sorted CSR matrix and a vector or a block of them."""
    dtype = np.promote_types(A.dtype, x.dtype)
    lengths = np.diff(A.indptr)
    counts = -(-lengths // PIECE)
    firsts = np.cumsum(counts) - counts
    owners = np.repeat(np.arange(len(lengths)), counts)
    starts = A.indptr[owners] + PIECE * (np.arange(len(owners)) - firsts[owners])
    sizes = np.minimum(PIECE, A.indptr[owners + 1] - starts)
    values = A.data.astype(dtype).reshape(-1, *[1] * (x.ndim - 1))
    sums = np.zeros((len(owners), *x.shape[1:]), dtype)
    y = np.zeros((len(lengths), *x.shape[1:]), dtype)
    with np.errstate(all="ignore"):
        terms = _times(values, x.astype(dtype)[A.indices])
        for k in range(sizes.max(initial=0)):
            sums[sizes > k] += terms[starts[sizes > k] + k]
        y[counts == 1] = sums[firsts[counts == 1]]
        for row in np.flatnonzero(counts > 1):
            y[row] = _tree(sums[firsts[row] : firsts[row] + counts[row]])
    return y


def _times(a, b):
    """NumPy's own complex product may fuse a multiplication with an addition."""
    if a.dtype.kind != "c":
        return a * b
    result = np.empty_like(b)
    result.real, result.imag = a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real
    return result


def _tree(sums):
    while len(sums) > 1:
        paired = len(sums) // 2 * 2
        sums = np.concatenate([sums[:paired:2] + sums[1:paired:2], sums[paired:]])
    return sums[0]

"""`scipy_solve MATRIX SOLUTION`: what `lanework solve` does, as a SciPy user would write it."""

import sys

import numpy as np
from scipy.io import mmread
from scipy.sparse.linalg import LinearOperator, cg

if __name__ == "__main__":
    A = mmread(sys.argv[1]).tocsr()
    inverse = 1 / A.diagonal()
    M = LinearOperator(A.shape, matvec=lambda r: inverse * r, dtype=A.dtype)
    x, info = cg(A, A @ np.ones(A.shape[0]), rtol=1e-8, M=M)
    np.save(sys.argv[2], x)
    sys.exit(int(info != 0))

"""The users' kernels in CUDA C, as a CuPy user writes them."""

from typing import Any

import cupy

SAXPY = """
extern "C" __global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + y[i];
}
"""

MANDELBROT = """
extern "C" __global__ void mandelbrot(
    const real* reals, const real* imaginaries, int limit, int* counts, int size
) {
    int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    if (row >= size || column >= size) return;
    real a = reals[column], b = imaginaries[row], x = a, y = b;
    int count = 0;
    while (count < limit && x * x + y * y <= 4) {
        real next = x * x - y * y + a;
        y = (x + x) * y + b;
        x = next;
        count++;
    }
    counts[row * size + column] = count;
}
"""


def saxpy() -> Any:
    return cupy.RawKernel(SAXPY, "saxpy")


def mandelbrot(dtype: Any) -> Any:
    real = "float" if dtype == cupy.float32 else "double"
    return cupy.RawKernel(f"typedef {real} real;{MANDELBROT}", "mandelbrot")

"""Kernels as a user writes them: no annotations, no tuning, index checks on."""

import lanework as lw


@lw.kernel
def saxpy(a, x, y):
    i = lw.index()
    y[i] = a * x[i] + y[i]


@lw.kernel
def mandelbrot(reals, imaginaries, limit, counts):
    row, column = lw.index()
    a, b = reals[column], imaginaries[row]
    x, y, count = a, b, 0
    while count < limit and x * x + y * y <= 4:
        x, y = x * x - y * y + a, (x + x) * y + b
        count += 1
    counts[row, column] = count

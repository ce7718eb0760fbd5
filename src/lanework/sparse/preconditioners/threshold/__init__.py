"""The threshold LU factorisation. It is serial code, which returns to Python between slices."""

SLICE = 20_000_000
"""About so many entries are visited before Python gets its turn, and with it Ctrl-C."""

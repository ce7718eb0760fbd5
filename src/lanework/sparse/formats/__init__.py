"""How a matrix is stored on a device.

A format is a ``NamedTuple`` of buffers that a kernel takes whole. Its method ``row_sum`` adds up
``term(value, column, row, x)`` over a row's entries, in one order for every format: from 0, by
ascending column, as SciPy does. Only a row of more than `LONGEST_SHORT_ROW` entries is cut up; see
`long_rows`.
"""

LONGEST_SHORT_ROW = 128
SEGMENT = 1024
MOST_DIAGONALS = 128

PART = 8
"""In a conversion, a thread takes so many of a row's entries, and its block takes the others.

With whole rows, the threads of a GPU's multiprocessor would have more in use than its cache holds.
"""

"""Annotations for kernels and library functions."""

from typing import Annotated, Any, TypeAlias, TypeVar

T = TypeVar("T")

WARP = 32
"""Lanes in a warp, on every device."""

Const: TypeAlias = Annotated[T, "lanework.Const"]
"""A parameter or ``NamedTuple`` field whose value is fixed when the kernel is compiled."""

Scalar: TypeAlias = Any
"""A number in a kernel: an array element, a position or a scalar argument."""

Array: TypeAlias = Annotated[Any, "lanework.Array"]
"""A NumPy, CuPy, PyTorch or JAX array, or a `Buffer`."""

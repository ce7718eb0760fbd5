"""Updates of one element that other threads may be updating too.

They work on 32- and 64-bit integers in global or shared memory. `index` is an integer, or a tuple
with one for each axis. Each returns the element's old value.
"""

# mypy: disable-error-code="empty-body"

from typing import Any

from lanework.lang.function import intrinsic
from lanework.lang.types import Array, Scalar


@intrinsic
def add(array: Array, index: Any, value: Scalar) -> Scalar:
    """Add `value` to the element."""


@intrinsic
def min(array: Array, index: Any, value: Scalar) -> Scalar:
    """Lower the element to `value`, if that is less."""


@intrinsic
def max(array: Array, index: Any, value: Scalar) -> Scalar:
    """Raise the element to `value`, if that is greater."""


@intrinsic
def and_(array: Array, index: Any, value: Scalar) -> Scalar:
    """Clear the element's bits that `value` lacks."""


@intrinsic
def or_(array: Array, index: Any, value: Scalar) -> Scalar:
    """Set the bits of `value` in the element."""


@intrinsic
def xor(array: Array, index: Any, value: Scalar) -> Scalar:
    """Flip the bits of `value` in the element."""


@intrinsic
def exchange(array: Array, index: Any, value: Scalar) -> Scalar:
    """Replace the element with `value`."""


@intrinsic
def compare_exchange(array: Array, index: Any, expected: Scalar, value: Scalar) -> Scalar:
    """Replace the element with `value` if it equals `expected`."""

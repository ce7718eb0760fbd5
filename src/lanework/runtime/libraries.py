"""The arrays of other libraries, as buffers and back, without a copy.

No library is imported here: one that the program has not loaded has made no arrays.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import sys
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from lanework.runtime import registry
from lanework.runtime.buffer import Buffer, Shape, dense_strides
from lanework.runtime.device import Device

_read_pointer = ctypes.c_size_t.from_address
_OBJECT_HEADER = object.__basicsize__


def host_address(array: np.ndarray[Any, Any]) -> int:
    """Return ``array.ctypes.data``, ten times sooner: it is the first field of the C struct."""
    return _read_pointer(id(array) + _OBJECT_HEADER).value


class Library:
    """Lanework's own buffers, and the base of the other families of arrays."""

    # Whether `binder` can read such an array, and a launch needs nothing done around it.
    plain = True

    def borrow(self, array: Any) -> Buffer:
        """Return an array's memory. Where kernels cannot address that, return a copy."""
        buffer: Buffer = array
        return buffer

    def locate(self, array: Any) -> tuple[Hashable, int]:
        """Return all that describes a plain array but for its address, and then that."""
        return (array.device, array.dtype, array.shape, array.strides), array.address

    def hand_over(self, buffer: Buffer) -> Any:
        """Return a buffer, on a device that the library knows, as one of its arrays."""
        return buffer

    def copied(self, array: Any, buffer: Buffer) -> bool:
        """Say whether what `borrow` returned is a copy."""
        return False

    def wrote(self, array: Any, buffer: Buffer) -> None:
        """Tell the library that what `borrow` returned has been written."""

    def ordered(self, device: Device) -> contextlib.AbstractContextManager[object] | None:
        """Return what puts our work on a device in order with the library's own."""
        return None


def _require_numbers(dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "biufc":
        raise TypeError(f"expected an array of numbers, not of {dtype}")


def _element_strides(array: Any, dtype: np.dtype[Any], address: int) -> Shape | None:
    """Return the strides of an array of numbers in elements, or None if they are not aligned."""
    _require_numbers(dtype)
    size, strides = dtype.itemsize, array.strides
    if address % dtype.alignment:
        return None
    if strides == (size,):
        return (1,)
    return None if math.gcd(*strides) % size else tuple([stride // size for stride in strides])


@functools.cache
def _cuda_name(number: int) -> str:
    return f"cuda:{max(number, 0)}"


class _NumPy(Library):
    def borrow(self, array: Any) -> Buffer:
        if type(array) is not np.ndarray:
            if "numpy.ma" in sys.modules and isinstance(array, np.ma.MaskedArray):
                raise TypeError("a masked array would lose its mask; pass array.filled(value)")
            given, array = array, np.asarray(array)
            if not array.ndim and array.dtype.kind in "OSU":
                raise TypeError(f"expected a dense array of numbers, not a {type(given).__name__}")
        dtype, writable, address = array.dtype, array.flags.writeable, host_address(array)
        strides = _element_strides(array, dtype, address)
        if strides is None or not dtype.isnative:
            array = array.astype(dtype.newbyteorder("="), order="C")
            dtype, address, strides = array.dtype, host_address(array), dense_strides(array.shape)
        return Buffer(registry.device("cpu"), array, address, array.shape, strides, dtype, writable)

    def locate(self, array: Any) -> tuple[Hashable, int]:
        return (array.dtype, array.shape, array.strides), host_address(array)

    def hand_over(self, buffer: Buffer) -> Any:
        return buffer.device.native(buffer)

    def copied(self, array: Any, buffer: Buffer) -> bool:
        return isinstance(array, np.ndarray) and host_address(array) != buffer.address

    def wrote(self, array: Any, buffer: Buffer) -> None:
        if self.copied(array, buffer):
            np.asarray(array)[...] = buffer.handle


class _CuPy(Library):
    def borrow(self, array: Any) -> Buffer:
        dtype, memory = array.dtype, array.data
        strides = _element_strides(array, dtype, memory.ptr)
        if strides is None:
            raise ValueError("the array's elements are not aligned; pass array.copy()")
        device = registry.device(_cuda_name(memory.device_id))
        return Buffer(device, array, memory.ptr, array.shape, strides, dtype)

    def locate(self, array: Any) -> tuple[Hashable, int]:
        memory = array.data
        return (memory.device_id, array.dtype, array.shape, array.strides), memory.ptr

    def hand_over(self, buffer: Buffer) -> Any:
        return buffer.device.native(buffer)


class _PyTorch(Library):
    plain = False

    def borrow(self, array: Any) -> Buffer:
        torch = sys.modules["torch"]
        if array.requires_grad:
            raise ValueError("no gradient flows through Lanework; pass tensor.detach()")
        if array.layout != torch.strided:
            raise TypeError(f"expected a dense tensor, not one with the layout {array.layout}")
        tensor = array.resolve_conj().resolve_neg()
        device = registry.device(str(tensor.device))
        dtype = _torch_dtype(tensor.dtype)
        if tensor.data_ptr() % dtype.alignment:
            tensor = tensor.clone()
        shape = tuple(tensor.shape)
        return Buffer(device, tensor, tensor.data_ptr(), shape, tensor.stride(), dtype)

    def hand_over(self, buffer: Buffer) -> Any:
        torch, native = sys.modules["torch"], buffer.device.native(buffer)
        return torch.from_dlpack(native) if buffer.device.accelerator else torch.from_numpy(native)

    def copied(self, array: Any, buffer: Buffer) -> bool:
        return buffer.handle is not array

    def wrote(self, array: Any, buffer: Buffer) -> None:
        if self.copied(array, buffer):
            array.copy_(buffer.handle)
        elif not array.is_inference():
            sys.modules["torch"].autograd.graph.increment_version(array)

    def ordered(self, device: Device) -> contextlib.AbstractContextManager[object] | None:
        if not device.accelerator:
            return None
        return device.on_stream(sys.modules["torch"].cuda.current_stream(device.name).cuda_stream)


@functools.cache
def _torch_dtype(dtype: Any) -> np.dtype[Any]:
    name = str(dtype).removeprefix("torch.")
    if not hasattr(np, name):
        raise TypeError(f"kernels have no {name}; convert the tensor with .float()")
    return np.dtype(name)


class _Jax(Library):
    plain = False

    def borrow(self, array: Any) -> Buffer:
        if isinstance(array, sys.modules["jax"].core.Tracer):
            raise TypeError("Lanework cannot be traced; call it outside jax.jit and jax.grad")
        if len(array.devices()) != 1:
            raise ValueError("the JAX array is sharded; put it on one device with jax.device_put")
        _require_numbers(array.dtype)
        (place,) = array.block_until_ready().devices()
        name = "cpu" if place.platform == "cpu" else f"cuda:{place.local_hardware_id}"
        address, shape = array.unsafe_buffer_pointer(), array.shape
        order = array.format.layout.major_to_minor if array.ndim > 1 else range(array.ndim)
        by_axis = dict(zip(order, dense_strides(tuple(shape[a] for a in order)), strict=True))
        strides = tuple(by_axis[axis] for axis in range(array.ndim))
        return Buffer(registry.device(name), array, address, shape, strides, array.dtype, False)

    def hand_over(self, buffer: Buffer) -> Any:
        jax = sys.modules["jax"]
        if jax.dtypes.canonicalize_dtype(buffer.dtype) != buffer.dtype:
            raise TypeError(
                f"the result is {buffer.dtype}, which JAX would narrow; call "
                "jax.config.update('jax_enable_x64', True), or pass NumPy arrays"
            )
        return jax.numpy.from_dlpack(buffer.device.native(buffer))

    @contextlib.contextmanager
    def ordered(self, device: Device) -> Iterator[None]:
        # JAX knows nothing of our stream, and may reuse an input's memory once the call returns.
        try:
            yield
        finally:
            device.synchronize()


OWN, NUMPY, CUPY = Library(), _NumPy(), _CuPy()
_FOREIGN = (("cupy", "ndarray", CUPY), ("torch", "Tensor", _PyTorch()), ("jax", "Array", _Jax()))
_BY_TYPE: dict[type, Library | None] = {Buffer: OWN}


def library_of(item: Any) -> Library | None:
    """Return the family of an array, or None for anything else."""
    kind = type(item)
    if kind not in _BY_TYPE:
        found = (
            library
            for module, name, library in _FOREIGN
            if isinstance(item, getattr(sys.modules.get(module), name, ()))
        )
        _BY_TYPE[kind] = NUMPY if isinstance(item, np.ndarray) else next(found, None)
    return _BY_TYPE[kind]

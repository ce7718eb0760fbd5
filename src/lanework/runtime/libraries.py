"""The arrays of other libraries, as buffers and back, without a copy.

No library is imported here: one that the program has not loaded has made no arrays.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import sys
import threading
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from lanework.runtime import registry
from lanework.runtime.buffer import Buffer, Shape, dense_strides
from lanework.runtime.device import Device, Empty

FIRST_FIELDS: Any = ctypes.cast(object.__basicsize__, ctypes.POINTER(ctypes.c_size_t))
"""Gives the word after the header of the object whose `id`, in words, is the index."""
_CUDA_INTERFACE = "__cuda_array_interface__"
# DLPack's types of device: plain and pinned host memory; a GPU's own and managed memory.
_DLPACK_HOST, _DLPACK_CUDA = (1, 3), (2, 13)
# What `numpy.dtype.isbuiltin` says of another package's type.
_EXTENSION_TYPE = 2


def host_address(array: np.ndarray[Any, Any]) -> int:
    """Return ``array.ctypes.data``, ten times sooner: it is the first field of the C struct."""
    address: int = FIRST_FIELDS[id(array) >> 3]
    return address


class Library:
    """Lanework's own buffers, and the base of the other families of arrays."""

    # Whether `binder` can read such an array, and a launch needs nothing done around it.
    plain = True
    # For `shortcut`, what `locate` reads of a plain array, as Python source.
    layout_attributes: tuple[str, ...] = ("dtype", "shape", "strides", "device")
    address_source, writable_source = "{}.address", "{}.writable"

    def borrow(self, array: Any) -> Buffer:
        """Return an array's memory. Where kernels cannot address that, return a copy."""
        buffer: Buffer = array
        return buffer

    def locate(self, array: Any) -> tuple[Hashable, int] | None:
        """Return all that describes an array but for its address, and then that; if it is quick."""
        return (array.device, array.dtype, array.shape, array.strides), array.address

    def allocator(self, like: Buffer) -> Empty | None:
        """Return what makes new arrays like a contiguous buffer sooner than `hand_over` does."""
        return None

    def dense(self, array: Any) -> tuple[Device, int] | None:
        """Return where a writable, contiguous array is, if it is quickly seen to be one."""
        return None

    def hand_over(self, buffer: Buffer) -> Any:
        """Return a buffer, on a device that the library knows, as one of its arrays."""
        return buffer

    def copied(self, array: Any, buffer: Buffer) -> bool:
        """Say whether what `borrow` returned is a copy."""
        return False

    def wrote(self, array: Any, buffer: Buffer) -> None:
        """Tell the library that what `borrow` returned has been written."""

    def ordered(
        self, device: Device, joined: bool
    ) -> contextlib.AbstractContextManager[object] | None:
        """Return what puts our work on a device in order with the library's own.

        Unless it is `joined` the work touches only the library's arrays, and needs no other order.
        """
        return None


def _require_numbers(dtype: np.dtype[Any]) -> None:
    if not isinstance(dtype, np.dtype) or dtype.isbuiltin == _EXTENSION_TYPE:
        raise TypeError(f"kernels have no {dtype}; convert the array with .astype('float32')")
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
def _cuda_device(number: int) -> Device:
    return registry.device(f"cuda:{max(number, 0)}")


class _NumPy(Library):
    layout_attributes = ("dtype", "shape", "strides")
    address_source, writable_source = "first_fields[id({}) >> 3]", "{}.flags.writeable"

    def borrow(self, array: Any) -> Buffer:
        if type(array) is not np.ndarray:
            if "numpy.ma" in sys.modules and isinstance(array, np.ma.MaskedArray):
                raise TypeError("a masked array would lose its mask; pass array.filled(value)")
            given, array = array, np.asarray(array)
            if not array.ndim and array.dtype.kind in "OSU":
                if isinstance(given, int):
                    raise OverflowError(f"an integer of {given.bit_length()} bits fits no array")
                raise TypeError(f"expected a dense array of numbers, not a {type(given).__name__}")
        dtype, writable, address = array.dtype, array.flags.writeable, host_address(array)
        strides = _element_strides(array, dtype, address)
        if strides is None or not dtype.isnative:
            array = array.astype(dtype.newbyteorder("="), order="C")
            dtype, address, strides = array.dtype, host_address(array), dense_strides(array.shape)
        return Buffer(registry.device("cpu"), array, address, array.shape, strides, dtype, writable)

    def locate(self, array: Any) -> tuple[Hashable, int]:
        return (array.dtype, array.shape, array.strides), host_address(array)

    def allocator(self, like: Buffer) -> Empty | None:
        return like.device.quick_empty(like)

    def hand_over(self, buffer: Buffer) -> Any:
        return buffer.device.native(buffer)

    def copied(self, array: Any, buffer: Buffer) -> bool:
        return isinstance(array, np.ndarray) and host_address(array) != buffer.address

    def wrote(self, array: Any, buffer: Buffer) -> None:
        if self.copied(array, buffer):
            np.asarray(array)[...] = buffer.handle


class _CuPy(Library):
    layout_attributes = ("dtype", "shape", "strides", "data.device_id")
    address_source, writable_source = "{}.data.ptr", "True"

    def borrow(self, array: Any) -> Buffer:
        dtype, memory = array.dtype, array.data
        strides = _element_strides(array, dtype, memory.ptr)
        if strides is None:
            raise ValueError("the array's elements are not aligned; pass array.copy()")
        device = _cuda_device(memory.device_id)
        return Buffer(device, array, memory.ptr, array.shape, strides, dtype)

    def locate(self, array: Any) -> tuple[Hashable, int]:
        memory = array.data
        return (memory.device_id, array.dtype, array.shape, array.strides), memory.ptr

    def allocator(self, like: Buffer) -> Empty | None:
        return like.device.quick_empty(like)

    def dense(self, array: Any) -> tuple[Device, int] | None:
        memory = array.data
        return (_cuda_device(memory.device_id), memory.ptr) if array.flags.c_contiguous else None

    def hand_over(self, buffer: Buffer) -> Any:
        return buffer.device.native(buffer)


class _SharedStream(threading.local):
    """The stream of ours that PyTorch is using in this thread."""

    stream: Any = None


class _PyTorch(Library):
    plain = False
    _shared = _SharedStream()

    def borrow(self, array: Any) -> Buffer:
        torch = sys.modules["torch"]
        if array.requires_grad:
            raise ValueError("no gradient flows through Lanework; pass tensor.detach()")
        if array.layout is not torch.strided or array.is_nested:
            layout = "nested" if array.is_nested else array.layout
            raise TypeError(f"expected a dense tensor, not one with the layout {layout}")
        lazy = array.is_conj() or array.is_neg()
        tensor = array.resolve_conj().resolve_neg() if lazy else array
        device, dtype = _torch_device(tensor.device), _torch_dtype(tensor.dtype)
        if (address := tensor.data_ptr()) % dtype.alignment:
            address = (tensor := tensor.clone()).data_ptr()
        if (shared := self._shared.stream) is not None and shared.device == tensor.device:
            # PyTorch must not reuse the memory, if it is another stream's, before we are done.
            tensor.record_stream(shared)
        shape = tuple(tensor.shape)
        return Buffer(device, tensor, address, shape, tensor.stride(), dtype)

    def locate(self, array: Any) -> tuple[Hashable, int] | None:
        unusual = array.requires_grad or array.is_nested or array.is_conj() or array.is_neg()
        if unusual or array.layout is not sys.modules["torch"].strided:
            return None
        if self._shared.stream is not None:  # `borrow` tells PyTorch of that stream.
            return None
        return (array.device, array.dtype, array.shape, array.stride()), array.data_ptr()

    def allocator(self, like: Buffer) -> Empty | None:
        torch, shape = sys.modules["torch"], like.shape
        dtype, place = getattr(torch, like.dtype.name), _torch_place(like.device)
        return lambda: _empty_tensor(torch, shape, dtype, place)

    def hand_over(self, buffer: Buffer) -> Any:
        torch, memory = sys.modules["torch"], buffer.handle
        if not buffer.device.accelerator:
            return torch.from_numpy(buffer.device.native(buffer))
        if not isinstance(memory, torch.Tensor):
            return torch.from_dlpack(buffer.device.native(buffer))
        storage = memory.untyped_storage()
        offset = (buffer.address - storage.data_ptr()) // buffer.dtype.itemsize
        tensor = torch.empty(0, dtype=getattr(torch, buffer.dtype.name), device=memory.device)
        return tensor.set_(storage, offset, buffer.shape, dense_strides(buffer.shape))

    def copied(self, array: Any, buffer: Buffer) -> bool:
        return buffer.handle is not array

    def wrote(self, array: Any, buffer: Buffer) -> None:
        if self.copied(array, buffer):
            array.copy_(buffer.handle)
        elif not array.is_inference():
            sys.modules["torch"].autograd.graph.increment_version(array)

    def ordered(
        self, device: Device, joined: bool
    ) -> contextlib.AbstractContextManager[object] | None:
        if not device.accelerator:
            return None
        # Results and scratch arrays are PyTorch's own, for its streams and graphs to look after.
        place = _torch_place(device)
        allocate = functools.partial(_torch_memory, place)
        return device.on_stream(_torch_stream_reader()(place.index), allocate, joined)

    def current_stream(self, device: Device) -> int:
        """Return the handle of PyTorch's current stream on a GPU."""
        return int(_torch_stream_reader()(_torch_place(device).index)) if _torch_uses_cuda() else 0

    def beside(self, device: Device) -> contextlib.AbstractContextManager[object]:
        """Return a context whose stream is in order with both ours and PyTorch's."""
        elsewhere = device.name.startswith("cuda:") and self.current_stream(device)
        return (self.ordered(device, True) if elsewhere else None) or contextlib.nullcontext()

    def share(self, device: Device, handle: int) -> tuple[Any, Any] | None:
        """Make a stream of ours PyTorch's current one, and return what `unshare` needs."""
        if not _torch_uses_cuda():
            return None
        cuda, shared = sys.modules["torch"].cuda, self._shared
        before = _current_torch_stream(device, self.current_stream(device)), shared.stream
        shared.stream = _torch_stream(device, handle)
        cuda.set_stream(shared.stream)
        return before

    def unshare(self, before: tuple[Any, Any] | None) -> None:
        """Give PyTorch its stream back."""
        if before:
            own, self._shared.stream = before
            sys.modules["torch"].cuda.set_stream(own)


def _torch_uses_cuda() -> bool:
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return bool(cuda and cuda.is_initialized())


@functools.cache
def _torch_stream_reader() -> Any:
    torch = sys.modules["torch"]
    # The private function, which compilers such as Triton use too, is many times quicker.
    quick = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    return quick or (lambda number: torch.cuda.current_stream(number).cuda_stream)


@functools.cache
def _current_torch_stream(device: Device, handle: int) -> Any:
    """Return the current stream, which has this handle. Asking each time takes a launch's time."""
    return sys.modules["torch"].cuda.current_stream(_torch_place(device).index)


@functools.cache
def _torch_stream(device: Device, handle: int) -> Any:
    return sys.modules["torch"].cuda.ExternalStream(handle, _torch_place(device))


@functools.cache
def _torch_device(place: Any) -> Device:
    return registry.device(str(place))


@functools.cache
def _torch_place(device: Device) -> Any:
    return sys.modules["torch"].device(device.name)


def _torch_memory(place: Any, nbytes: int) -> tuple[Any, int]:
    torch = sys.modules["torch"]
    return _empty_tensor(torch, nbytes, torch.uint8, place)


def _empty_tensor(torch: Any, shape: int | Shape, dtype: Any, place: Any) -> tuple[Any, int]:
    try:
        memory = torch.empty(shape, dtype=dtype, device=place)
    except torch.cuda.OutOfMemoryError as error:
        raise MemoryError(str(error)) from None
    return memory, memory.data_ptr()


@functools.cache
def _torch_dtype(dtype: Any) -> np.dtype[Any]:
    name = str(dtype).removeprefix("torch.")
    if not hasattr(np, name):
        raise TypeError(f"kernels have no {name}; convert the tensor with .float()")
    return np.dtype(name)


class _Unordered(Library):
    """A library that knows nothing of our stream, and may use its memory once a call returns."""

    plain = False

    def locate(self, array: Any) -> None:
        return None

    @contextlib.contextmanager
    def ordered(self, device: Device, joined: bool) -> Iterator[None]:
        try:
            yield
        finally:
            device.mark().synchronize()

    def hand_over(self, buffer: Buffer) -> Any:
        return buffer.device.native(buffer)


class _Jax(_Unordered):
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


class _Exchanged(_Unordered):
    """The arrays of any other library, by the protocols that libraries have agreed on."""

    def borrow(self, array: Any) -> Buffer:
        if (described := getattr(array, _CUDA_INTERFACE, None)) is not None:
            if described.get("mask") is not None:
                raise TypeError("a masked array would lose its mask; fill it first")
            registry.device("cuda")
            # This waits for the stream that the description names.
            buffer = CUPY.borrow(sys.modules["cupy"].asarray(array))
            buffer.writable = not described["data"][1]
            return buffer
        if not hasattr(array, "__dlpack__"):
            return NUMPY.borrow(array)
        kind, number = array.__dlpack_device__()
        if kind in _DLPACK_HOST:
            return NUMPY.borrow(np.from_dlpack(array))
        if kind not in _DLPACK_CUDA:
            raise TypeError(f"the array is on a device of DLPack's type {int(kind)}; move it first")
        _cuda_device(number)
        cupy = sys.modules["cupy"]
        with cupy.cuda.Device(number):
            # The producer makes our stream wait for its own.
            return CUPY.borrow(cupy.from_dlpack(array))


OWN, NUMPY, CUPY, TORCH = Library(), _NumPy(), _CuPy(), _PyTorch()
_FOREIGN = (("cupy", "ndarray", CUPY), ("torch", "Tensor", TORCH), ("jax", "Array", _Jax()))
_EXCHANGED = _Exchanged()
_BY_TYPE: dict[type, Library | None] = {Buffer: OWN}
# Classes that are no arrays, although one of their objects may be given the CUDA interface.
_OPEN_TYPES: set[type] = set()


def library_of(item: Any) -> Library | None:
    """Return the family of an array, or None for anything else."""
    kind = type(item)
    if kind in _BY_TYPE:
        return _BY_TYPE[kind]
    if kind in _OPEN_TYPES:
        return _EXCHANGED if _CUDA_INTERFACE in getattr(item, "__dict__", ()) else None
    if (found := _family(item)) or not kind.__dictoffset__ or isinstance(item, type):
        _BY_TYPE[kind] = found
    else:
        _OPEN_TYPES.add(kind)
    return library_of(item)


def _family(item: Any) -> Library | None:
    if isinstance(item, np.ndarray):
        return NUMPY
    for module, name, library in _FOREIGN:
        if isinstance(item, getattr(sys.modules.get(module), name, ())):
            return library
    exchanged = any(hasattr(type(item), name) for name in (_CUDA_INTERFACE, "__dlpack__"))
    return _EXCHANGED if exchanged and not isinstance(item, np.generic) else None

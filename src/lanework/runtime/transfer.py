"""Copying and filling buffers, within a device and between devices."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lanework.lang.intrinsics import index
from lanework.lang.types import Array, Scalar
from lanework.runtime import registry, staging
from lanework.runtime.buffer import Buffer, Shape, require_room
from lanework.runtime.device import Device
from lanework.runtime.dispatch import Dispatcher
from lanework.runtime.libraries import NUMPY, host_address
from lanework.runtime.settings import CURRENT
from lanework.runtime.transposing import copy_by_tiles

_ZEROS = {size: np.dtype(f"u{size}").type(0) for size in (1, 2, 4, 8)}
_kernel = functools.partial(Dispatcher, checked=False)


@_kernel
def _copy(source: Array, target: Array) -> None:
    target[index()] = source[index()]


@_kernel
def _fill(target: Array, value: Scalar) -> None:
    target[index()] = value


def _as_words(buffer: Buffer) -> Buffer:
    """View any type as one that kernels have, so that a copy keeps every bit."""
    size = buffer.dtype.itemsize
    word = min(size // 2 if buffer.dtype.kind == "c" else size, 8)
    return (buffer if word == size else buffer[..., None]).view(f"u{word}")


def _flattened(*buffers: Buffer) -> tuple[Buffer, ...]:
    if all(buffer.ndim != 1 and buffer.contiguous for buffer in buffers):
        return tuple(buffer.reshape(buffer.size) for buffer in buffers)
    return buffers


class HostTransferError(RuntimeError):
    """A transfer to or from the host was asked for inside `record`."""


def refuse_while_recording() -> None:
    """Raise inside `record`, where the host would see data that is not yet computed."""
    if CURRENT.get().step is not None:
        raise HostTransferError(
            "a transfer to or from the host cannot be recorded; move the arrays with lw.to before "
            "lw.record, and read results after step.run"
        )


def copy(source: Buffer, target: Buffer, wait: bool = True) -> None:
    """Write one buffer's elements to another of its shape, converting as a kernel's store does.

    Unless `wait` is set, the device may go on using the host's memory after the call.
    """
    if source.shape != target.shape:
        raise ValueError(f"cannot copy the shape {source.shape} to the shape {target.shape}")
    if not target.writable:
        raise ValueError("the target of the copy is read-only")
    if source.dtype.kind == "c" and target.dtype.kind in "iuf":
        raise TypeError(
            f"a copy of {source.dtype} to {target.dtype} would lose the imaginary parts"
        )
    if not source.size:
        return
    if source.device is target.device:
        if source.overlaps(target):
            source = duplicate(source)
        _copy_within_device(source, target)
    elif source.dtype != target.dtype and not _can_convert(target.device, source, target):
        copy(duplicate(source, registry.device("cpu"), target.dtype), target, wait)
    elif source.dtype != target.dtype:
        copy(moved(source, target.device, wait or not target.device.accelerator), target)
    elif not target.contiguous and target.T.contiguous:
        copy(source.T, target.T, wait)
    elif not target.device.accelerator:
        host = _on_host(target)
        if target.contiguous:
            _download(source, host, wait)
        else:
            host[...] = read(source)
    elif target.contiguous:
        host = read(source) if source.device.accelerator else _on_host(source)
        _upload(host, target, wait)
    else:
        copy(moved(source, target.device, wait), target)


def _copy_within_device(source: Buffer, target: Buffer) -> None:
    if source.ndim > 1 and source.T.contiguous and target.T.contiguous:
        source, target = source.T, target.T
    # As words, complex numbers would have a short last axis, for which tiles are no use.
    whole = source.dtype.kind == "c" and _can_convert(target.device, source, target)
    if whole and source.dtype.itemsize <= 16 and copy_by_tiles(source, target):
        return
    if source.dtype == target.dtype:
        source, target = _as_words(source), _as_words(target)
    if not copy_by_tiles(source, target):
        source, target = _flattened(source, target)
        _copy.over(target.shape, device=target.device)(source, target)


def _can_convert(device: Device, *buffers: Buffer) -> bool:
    return device.limits.float64 or all(each.dtype.char not in "dD" for each in buffers)


def _on_host(buffer: Buffer) -> NDArray[Any]:
    array: NDArray[Any] = buffer.handle
    # A borrowed array that is all of the buffer is quicker to find than another is to make.
    whole = (
        type(array) is np.ndarray
        and (host_address(array), array.shape) == (buffer.address, buffer.shape)
        and array.dtype == buffer.dtype
        and array.flags.c_contiguous
        and buffer.contiguous
    )
    return array if whole else buffer.device.native(buffer)


def _upload(host: NDArray[Any], target: Buffer, wait: bool = True) -> None:
    cross(target.device, target.address, np.ascontiguousarray(host), True, wait)


def _download(source: Buffer, host: NDArray[Any], wait: bool = True) -> None:
    refuse_while_recording()
    source = source if source.contiguous else duplicate(source)
    cross(source.device, source.address, host, False, wait)


def cross(device: Device, address: int, host: NDArray[Any], upward: bool, wait: bool) -> None:
    """Copy a contiguous array on the host to a device or, unless `upward`, from it."""
    settings = CURRENT.get()
    if settings.step is not None:
        refuse_while_recording()
    if not host.size:
        return
    if settings.observer is None or not device.accelerator:
        _cross(device, address, host, upward, wait)
        return
    ends = (registry.device("cpu"), device) if upward else (device, registry.device("cpu"))
    with settings.observer.transferring(*ends, host.nbytes):
        _cross(device, address, host, upward, wait)


def _cross(device: Device, address: int, host: NDArray[Any], upward: bool, wait: bool) -> None:
    if staging.pays(device, host):
        staging.transfer(device, address, host, upward)
    elif upward:
        (device.upload if wait else device.start_upload)(address, host)
    else:
        (device.download if wait else device.start_download)(address, host)


def pinned(device: Device, shape: Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return an array on the host that a device can copy to and from by itself."""
    require_room(registry.device("cpu"), shape, dtype)
    return device.allocate_pinned(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)


def duplicate(
    source: Buffer, device: Device | None = None, dtype: DTypeLike | None = None
) -> Buffer:
    """Return a contiguous copy, by default on the same device and of the same type."""
    dtype = source.dtype if dtype is None else dtype
    target = Buffer.empty(device or source.device, source.shape, dtype)
    copy(source, target)
    return target


def moved(source: Buffer, device: Device, wait: bool = True) -> Buffer:
    """Return a buffer on a device: itself, if it is there. `wait` is as in `copy`."""
    if source.device is device:
        return source
    if wait or device.accelerator:
        target = Buffer.empty(device, source.shape, source.dtype)
    else:
        target = NUMPY.borrow(pinned(source.device, source.shape, source.dtype))
    copy(source, target, wait)
    return target


def converted(source: Buffer, dtype: DTypeLike) -> Buffer:
    """Return a contiguous buffer of a type: itself, if it is one."""
    ready = source.dtype == dtype and source.contiguous
    return source if ready else duplicate(source, dtype=dtype)


def reshaped(source: Buffer, *shape: int) -> Buffer:
    """Return the elements in another shape: a view if the strides allow one, and else a copy."""
    view = source.regrouped(shape)
    return duplicate(source).reshape(*shape) if view is None else view


def read(source: Buffer) -> NDArray[Any]:
    """Return a copy on the host."""
    host = np.empty(source.shape, source.dtype)
    _download(source, host)
    return host


def write(host: NDArray[Any], device: Device) -> Buffer:
    """Return a NumPy array's elements on a device. On the CPU the two share their memory."""
    if not device.accelerator:
        return NUMPY.borrow(host)
    target = Buffer.empty(device, host.shape, host.dtype)
    _upload(host, target)
    return target


def fill(target: Buffer, value: Any) -> None:
    """Set every element."""
    (target,) = _flattened(target)
    _fill.over(target.shape, device=target.device)(target, target.dtype.type(value))


def zeros(device: Device, shape: int | Shape, dtype: DTypeLike) -> Buffer:
    """Allocate a buffer of zeros."""
    buffer = Buffer.empty(device, shape, dtype)
    size = min(buffer.dtype.alignment, 8)
    count, zero = buffer.nbytes // size, _ZEROS[size]
    words = Buffer(device, buffer.handle, buffer.address, (count,), (1,), zero.dtype)
    _fill.over(count, device=device)(words, zero)
    return buffer

"""The ``cuda`` devices: NVIDIA GPUs."""

from __future__ import annotations

from lanework.lang.errors import DeviceError
from lanework.runtime.device import Device

_INSTALL = "pip install 'lanework[cuda13]', or 'lanework[cuda12]' if nvidia-smi says CUDA 12"


def count() -> int:
    """Return the number of GPUs."""
    try:
        import cupy
        from cuda.bindings import nvrtc
    except ImportError as error:
        missing = error.name or "CuPy"
        raise DeviceError(f"cuda needs {missing}: {_INSTALL}") from None
    try:
        nvrtc.nvrtcVersion()
    except RuntimeError:
        raise DeviceError(f"cuda needs NVRTC: {_INSTALL}") from None
    try:
        return int(cupy.cuda.runtime.getDeviceCount())
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise DeviceError(f"cuda needs an NVIDIA GPU and its driver: {error}") from None


def open_device(address: str) -> Device:
    """Return the GPU with a number, by default the first."""
    gpus, number = count(), address or "0"
    if not number.isdecimal() or int(number) >= gpus:
        names = ", ".join(f"cuda:{n}" for n in range(gpus))
        raise DeviceError(f"there is no device 'cuda:{address}'; this machine has {names}")
    from lanework.runtime.cuda.device import CudaDevice

    return CudaDevice(int(number))

"""CUDA C to machine code. It needs no GPU.

NVRTC is called directly, because CuPy's compiler forces denormal numbers to zero.
"""

from __future__ import annotations

from typing import Any

from cuda.bindings import nvrtc

from lanework.lang.errors import DeviceError
from lanework.runtime.cache import cached

_SAME_BITS = ("--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")


def _call(function: Any, *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise DeviceError(f"NVRTC failed: {status.name}")
    return results[0] if len(results) == 1 else results


def _output(program: Any, size: Any, content: Any) -> bytes:
    output = bytearray(_call(size, program))
    _call(content, program, output)
    return bytes(output)


def compile_cuda(source: str, capability: int) -> bytes:
    """Return what the driver can load on a GPU of a compute capability, such as 90."""
    known = _call(nvrtc.nvrtcGetSupportedArchs)
    # For a GPU that is newer than NVRTC, the driver finishes the job from PTX.
    native = capability in known
    older = max((each for each in known if each <= capability), default=capability)
    options = [f"-arch={'sm' if native else 'compute'}_{older}", "-std=c++17", "-w", *_SAME_BITS]
    if tuple(_call(nvrtc.nvrtcVersion)) >= (12, 4):
        # Leaves out the declarations of textures and the like, which each kernel would parse anew.
        options.append("--minimal")

    def build() -> bytes:
        program = _call(nvrtc.nvrtcCreateProgram, source.encode(), b"kernel.cu", 0, [], [])
        try:
            _call(nvrtc.nvrtcCompileProgram, program, len(options), [o.encode() for o in options])
            if native:
                return _output(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
            return _output(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
        except DeviceError as error:
            log = _output(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            raise DeviceError(f"{error}\n{log.rstrip(bytes(1)).decode()}") from None
        finally:
            nvrtc.nvrtcDestroyProgram(program)

    return cached(source, f"NVRTC {_call(nvrtc.nvrtcVersion)} {options}", build)

"""Compiles the CUDA kernels for the installed GPU with NVRTC, so that nvcc is not needed at run time.

The kernels use no headers, shared memory or barriers, which lets the tests compile and run them on the host.
"""

from pathlib import Path
from typing import Any

from inkwatch_engines.device import DeviceError

KERNEL_SOURCE_PATHS = sorted(Path(__file__).parent.glob("*.cu"))
# The parameter types of each kernel, as `struct` format characters. The first three are output, width and height.
KERNEL_SIGNATURES = {
    "crop_windows": "PiiPiiP",
    "downscale_image": "PiiPii",
    "apply_morphology": "PiiPii",
    "blur_background": "PiiPi",
    "extract_ink": "PiiPPiii",
}


def unwrap_cuda_result(result: tuple[Any, ...]) -> Any:
    """Return the value, if any, of the (status, value) tuple from a `cuda.bindings` call, or raise DeviceError."""
    status, *values = result
    if int(status) != 0:
        raise DeviceError(f"a CUDA call failed with status {status.name}")
    return values[0] if values else None


def compile_kernels(compute_capability: tuple[int, int]) -> bytes:
    """Return a cubin of all kernels. PTX is not used, because a driver rejects PTX from a newer compiler."""
    from cuda.bindings import nvrtc

    major, minor = compute_capability
    architecture = f"sm_{major}{minor}"
    source = b"".join(path.read_bytes() for path in KERNEL_SOURCE_PATHS)
    program = unwrap_cuda_result(nvrtc.nvrtcCreateProgram(source, b"kernels.cu", 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, 1, [f"--gpu-architecture={architecture}".encode()])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = bytearray(unwrap_cuda_result(nvrtc.nvrtcGetProgramLogSize(program)))
            unwrap_cuda_result(nvrtc.nvrtcGetProgramLog(program, log))
            raise DeviceError(f"NVRTC could not compile the kernels for {architecture}: {log[:-1].decode().strip()}")
        cubin = bytearray(unwrap_cuda_result(nvrtc.nvrtcGetCUBINSize(program)))
        unwrap_cuda_result(nvrtc.nvrtcGetCUBIN(program, cubin))
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)

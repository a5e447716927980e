"""Opens a GPU device by name and validates it against the CPU."""

import importlib
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import onnxruntime

from inkwatch_engines.device import DeviceError, LocalDevice
from inkwatch_engines.gpu.cuda_backend import CudaBackend, PycudaBackend
from inkwatch_engines.gpu.kernel_device import CudaKernelDevice, InferenceRunner
from inkwatch_engines.gpu.tensorrt_runner import TensorRtRunner
from inkwatch_engines.gpu.validation import compare_with_cpu
from inkwatch_engines.model import Model
from inkwatch_engines.onnx_runtime import CudaDevice


def open_tensorrt(cache_directory: Path) -> tuple[CudaBackend, InferenceRunner]:
    """Return a pycuda backend and a runner on TensorRT, or on TensorRT-RTX if only that is installed."""
    use_rtx = find_spec("tensorrt_rtx") and not find_spec("tensorrt")
    trt = importlib.import_module("tensorrt_rtx" if use_rtx else "tensorrt")
    onnxruntime.preload_dlls(cudnn=False)  # pycuda links to cuRAND, but cannot locate the copy that pip installs.
    backend = PycudaBackend(importlib.import_module("pycuda.driver"))
    try:
        return backend, TensorRtRunner(trt, backend, cache_directory)
    except BaseException:
        backend.close()
        raise


def open_gpu(name: str, models: Sequence[Model], cache_directory: Path) -> LocalDevice:
    """Open the device `name`, "tensorrt" or "cuda". Raise DeviceError unless it runs `models` correctly."""
    device: LocalDevice | None = None
    try:
        device = CudaKernelDevice(*open_tensorrt(cache_directory)) if name == "tensorrt" else CudaDevice()
        compare_with_cpu(device, models)
    except Exception as error:  # The exceptions of the GPU libraries have no common base class.
        if device is not None:
            device.close()
        message = f"the {name} device does not work: {error}"
        if isinstance(error, ModuleNotFoundError):
            message += ". Install the extra inkwatch[gpu]"
        raise DeviceError(message) from error
    return device

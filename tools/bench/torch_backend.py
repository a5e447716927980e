"""Replaces pycuda and TensorRT with torch, so that the real kernels and device code run on a host that lacks them."""

import ctypes
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from inkwatch_engines.device import Tensors
from inkwatch_engines.gpu.cuda_backend import Dim3
from inkwatch_engines.gpu.cuda_stream import CudaStream
from inkwatch_engines.gpu.kernel_device import GpuTensor
from inkwatch_engines.kernels import KERNEL_SIGNATURES, compile_kernels, unwrap_cuda_result
from inkwatch_engines.model import Model
from tools.bench.torch_graph import TorchGraph

_C_TYPES = {"P": ctypes.c_void_p, "i": ctypes.c_int}


@dataclass(frozen=True)
class TorchAllocation:
    """A device allocation that is backed by a uint8 tensor."""

    bytes: Tensor

    def __int__(self) -> int:
        return int(self.bytes.data_ptr())

    def view_as_float32(self, shape: tuple[int, ...]) -> Tensor:
        """Return a float32 view, with the given `shape`, of the start of the allocation."""
        return self.bytes.view(torch.float32)[: math.prod(shape)].view(shape)


class _TorchStream:
    def __init__(self) -> None:
        self.torch_stream = torch.cuda.Stream()
        self.handle = self.torch_stream.cuda_stream

    def synchronize(self) -> None:
        self.torch_stream.synchronize()


class TorchBackend:
    """Implements `CudaBackend` with torch's allocator and the CUDA driver bindings."""

    def __init__(self) -> None:
        from cuda.bindings import driver

        torch.zeros(1, device="cuda")  # This makes the primary context current.
        self._driver = driver
        self.gpu_name = torch.cuda.get_device_name()
        self.compute_capability = torch.cuda.get_device_capability()
        cubin = np.frombuffer(compile_kernels(self.compute_capability), np.uint8)
        module = unwrap_cuda_result(driver.cuModuleLoadData(cubin.ctypes.data))
        self._kernels = {
            name: unwrap_cuda_result(driver.cuModuleGetFunction(module, name.encode())) for name in KERNEL_SIGNATURES
        }

    def allocate(self, byte_count: int) -> TorchAllocation:
        return TorchAllocation(torch.empty(byte_count, dtype=torch.uint8, device="cuda"))

    def allocate_pinned(self, byte_count: int) -> np.ndarray:
        return torch.empty(byte_count, dtype=torch.uint8, pin_memory=True).numpy()

    def create_stream(self) -> _TorchStream:
        return _TorchStream()

    def memcpy_htod(self, destination: TorchAllocation, source: np.ndarray, stream: _TorchStream) -> None:
        unwrap_cuda_result(
            self._driver.cuMemcpyHtoDAsync(int(destination), source.ctypes.data, source.nbytes, stream.handle)
        )

    def memcpy_dtoh(self, destination: np.ndarray, source: TorchAllocation, stream: _TorchStream) -> None:
        unwrap_cuda_result(
            self._driver.cuMemcpyDtoHAsync(destination.ctypes.data, int(source), destination.nbytes, stream.handle)
        )

    def launch_kernel(self, name: str, grid: Dim3, block: Dim3, stream: _TorchStream, *arguments: int) -> None:
        argument_types = tuple(_C_TYPES[type_code] for type_code in KERNEL_SIGNATURES[name])
        parameters = (arguments, argument_types)
        unwrap_cuda_result(
            self._driver.cuLaunchKernel(self._kernels[name], *grid, *block, 0, stream.handle, parameters, 0)
        )

    def close(self) -> None:
        torch.cuda.synchronize()


class TorchRunner:
    """Implements `InferenceRunner` by interpreting ONNX graphs with torch."""

    name = "torch"

    def __init__(self, device: str = "cuda", dtype: torch.dtype = torch.float16) -> None:
        self._device = device
        self._dtype = dtype
        self._graphs: dict[Model, TorchGraph] = {}

    def enqueue_inference(self, model: Model, inputs: Mapping[str, GpuTensor], stream: CudaStream) -> Tensors:
        outputs = {}
        with torch.cuda.stream(stream.native_stream.torch_stream), torch.inference_mode():
            if model not in self._graphs:
                self._graphs[model] = TorchGraph(model.content, self._device, self._dtype)
            tensors = {name: tensor.buffer.allocation.view_as_float32(tensor.shape) for name, tensor in inputs.items()}
            for name, output in self._graphs[model](tensors).items():
                shape = tuple(output.shape)
                buffer = stream.allocate(output.nbytes)
                buffer.allocation.view_as_float32(shape).copy_(output)
                outputs[name] = stream.copy_to_host(buffer, shape, np.float32)
        return outputs

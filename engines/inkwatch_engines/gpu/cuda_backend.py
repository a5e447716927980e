"""Defines the CUDA operations that the package needs, and implements them with pycuda."""

from types import ModuleType
from typing import Any, Protocol

import numpy as np

from inkwatch_engines.kernels import KERNEL_SIGNATURES, compile_kernels

type DeviceAllocation = Any  # `int(allocation)` is its address in GPU memory.
type NativeStream = Any  # Has a `handle` attribute and a `synchronize()` method.
type Dim3 = tuple[int, int, int]


class CudaBackend(Protocol):
    """Provides access to one GPU. Copies and launches are asynchronous, and host buffers must be pinned."""

    gpu_name: str
    compute_capability: tuple[int, int]

    def allocate(self, byte_count: int) -> DeviceAllocation: ...
    def allocate_pinned(self, byte_count: int) -> np.ndarray: ...
    def create_stream(self) -> NativeStream: ...
    def memcpy_htod(self, destination: DeviceAllocation, source: np.ndarray, stream: NativeStream) -> None: ...
    def memcpy_dtoh(self, destination: np.ndarray, source: DeviceAllocation, stream: NativeStream) -> None: ...
    def launch_kernel(self, name: str, grid: Dim3, block: Dim3, stream: NativeStream, *arguments: int) -> None: ...
    def close(self) -> None: ...


class PycudaBackend:
    """Implements `CudaBackend` for the first GPU. `driver` is the `pycuda.driver` module."""

    def __init__(self, driver: ModuleType) -> None:
        self._driver = driver
        driver.init()
        gpu = driver.Device(0)
        self.gpu_name = gpu.name()
        self.compute_capability = gpu.compute_capability()
        cubin = compile_kernels(self.compute_capability)
        # TensorRT uses the primary context, in which pointers from any other context are invalid.
        self._context = gpu.retain_primary_context()
        self._context.push()
        try:
            self._module = driver.module_from_buffer(cubin)
            self._kernels = {
                name: self._module.get_function(name).prepare(signature)
                for name, signature in KERNEL_SIGNATURES.items()
            }
        except BaseException:
            self.close()
            raise

    def allocate(self, byte_count: int) -> DeviceAllocation:
        return self._driver.mem_alloc(byte_count)

    def allocate_pinned(self, byte_count: int) -> np.ndarray:
        return self._driver.pagelocked_empty(byte_count, np.uint8)

    def create_stream(self) -> NativeStream:
        return self._driver.Stream()

    def memcpy_htod(self, destination: DeviceAllocation, source: np.ndarray, stream: NativeStream) -> None:
        self._driver.memcpy_htod_async(destination, source, stream)

    def memcpy_dtoh(self, destination: np.ndarray, source: DeviceAllocation, stream: NativeStream) -> None:
        self._driver.memcpy_dtoh_async(destination, source, stream)

    def launch_kernel(self, name: str, grid: Dim3, block: Dim3, stream: NativeStream, *arguments: int) -> None:
        self._kernels[name].prepared_async_call(grid, block, stream, *arguments)

    def close(self) -> None:
        self._context.pop()  # pycuda aborts the process if a context is still pushed at exit.

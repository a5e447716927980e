"""Provides a CUDA backend that runs on the host, for testing the GPU benchmark's torch runner."""

import ctypes
from types import SimpleNamespace

import numpy as np
import torch

from tests.support.fake_gpu import run_host_kernel
from tools.bench.torch_backend import TorchAllocation, TorchRunner


class FakeTorchBackend:
    """Implements `CudaBackend` synchronously with CPU tensors."""

    gpu_name = "host"

    def __init__(self, library_path):
        self._library = ctypes.CDLL(str(library_path))

    def allocate(self, byte_count):
        return TorchAllocation(torch.empty(byte_count, dtype=torch.uint8))

    def allocate_pinned(self, byte_count):
        return np.empty(byte_count, np.uint8)

    def create_stream(self):
        return SimpleNamespace(torch_stream=None, synchronize=lambda: None)

    def memcpy_htod(self, destination, source, _stream):
        destination.bytes.numpy()[: len(source)] = source

    def memcpy_dtoh(self, destination, source, _stream):
        destination[:] = source.bytes.numpy()[: len(destination)]

    def launch_kernel(self, name, grid, block, _stream, *arguments):
        run_host_kernel(self._library, name, grid, block, arguments)

    def close(self):
        pass


def open_fake_torch(library_path, _cache_directory):
    """Replace `open_tensorrt`, once `library_path` is bound."""
    torch.set_num_threads(1)  # OpenMP threads spin while they wait for a core that another test uses.
    return FakeTorchBackend(library_path), TorchRunner("cpu", torch.float32)

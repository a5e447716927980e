"""Implements a device that uploads each image once, as uint8, and prepares model inputs with CUDA kernels."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from inkwatch_engines.device import LocalDevice, Tensors, WindowRequest
from inkwatch_engines.gpu.cuda_backend import CudaBackend
from inkwatch_engines.gpu.cuda_stream import CudaStream, PooledBuffer
from inkwatch_engines.ink import CLOSING_KERNEL_SIZE, MIN_BACKGROUND_LEVEL, NOISE_THRESHOLD, get_background_size
from inkwatch_engines.model import Model

GPU_BATCH_PIXELS = 4_000_000

# Values of the `sign` parameter of the apply_morphology kernel.
_DILATE = 1
_ERODE = -1


@dataclass(frozen=True)
class GpuImage:
    """A uint8 image in GPU memory, whose `size` is (width, height)."""

    buffer: PooledBuffer
    size: tuple[int, int]


@dataclass(frozen=True)
class GpuTensor:
    """A float32 tensor in GPU memory."""

    buffer: PooledBuffer
    shape: tuple[int, ...]


class InferenceRunner(Protocol):
    """Runs models on tensors that are already in GPU memory."""

    name: str

    def enqueue_inference(self, model: Model, inputs: Mapping[str, GpuTensor], stream: CudaStream) -> Tensors:
        """Queue `model` on `stream`, and return the result of `stream.copy_to_host` for each output."""


class CudaKernelDevice(LocalDevice):
    """Uses one stream for image transfers and ink extraction and another for inference, so that they overlap."""

    batch_pixels = GPU_BATCH_PIXELS

    def __init__(self, backend: CudaBackend, runner: InferenceRunner) -> None:
        self.name = runner.name
        self._backend = backend
        self._runner = runner
        self._image_stream = CudaStream(backend)
        self._inference_stream = CudaStream(backend)

    def close(self) -> None:
        # These must be freed while their CUDA context is still current.
        del self._runner, self._image_stream, self._inference_stream
        self._backend.close()

    def upload(self, ink: np.ndarray) -> GpuImage:
        height, width = ink.shape
        image = GpuImage(self._image_stream.copy_to_device(ink), (width, height))
        self._image_stream.synchronize()
        return image

    def start_ink_extraction(self, gray: np.ndarray) -> tuple[np.ndarray, GpuImage]:
        stream = self._image_stream
        height, width = gray.shape
        size = (width, height)
        background_size = get_background_size(width, height)
        radius = CLOSING_KERNEL_SIZE // 2
        gray_buffer = stream.copy_to_device(gray)
        ink_buffer = stream.allocate(gray.size)
        scratch = stream.allocate(background_size[0] * background_size[1])
        background = stream.allocate(background_size[0] * background_size[1])
        stream.launch_kernel("downscale_image", scratch, background_size, gray_buffer, *size)
        stream.launch_kernel("apply_morphology", background, background_size, scratch, radius, _DILATE)
        stream.launch_kernel("apply_morphology", scratch, background_size, background, radius, _ERODE)
        stream.launch_kernel("blur_background", background, background_size, scratch, MIN_BACKGROUND_LEVEL)
        stream.launch_kernel(
            "extract_ink", ink_buffer, size, gray_buffer, background, *background_size, NOISE_THRESHOLD
        )
        return stream.copy_to_host(ink_buffer, gray.shape, np.uint8), GpuImage(ink_buffer, size)

    def wait_for_ink_extraction(self) -> None:
        self._image_stream.synchronize()

    def run(self, model: Model, inputs: Mapping[str, np.ndarray]) -> Tensors:
        stream = self._inference_stream
        gpu_inputs = {name: GpuTensor(stream.copy_to_device(array), array.shape) for name, array in inputs.items()}
        outputs = self._runner.enqueue_inference(model, gpu_inputs, stream)
        stream.synchronize()
        return {name: array.copy() for name, array in outputs.items()}

    def _enqueue_batch(self, model: Model, batch: list[WindowRequest]) -> Tensors:
        stream = self._inference_stream
        height, width = model.window_shape
        window_count = sum(len(request.windows) for request in batch)
        bytes_per_window = height * width * np.dtype(np.float32).itemsize
        crops = GpuTensor(stream.allocate(window_count * bytes_per_window), (window_count, 1, height, width))
        address = int(crops.buffer)
        for image, windows in batch:
            arguments = (image.buffer, *image.size, stream.copy_to_device(windows))
            stream.launch_kernel("crop_windows", address, (width, height), *arguments, image_count=len(windows))
            address += len(windows) * bytes_per_window
        return self._runner.enqueue_inference(model, {model.input_name: crops}, stream)

    def _run_batches(self, model: Model, batches: Iterator[list[WindowRequest]]) -> list[Tensors]:
        outputs = [self._enqueue_batch(model, batch) for batch in batches]
        self._inference_stream.synchronize()
        return outputs

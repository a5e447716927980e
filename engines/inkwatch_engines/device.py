"""Defines the device interface that the CPU and GPU implementations share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from inkwatch_engines.ink import extract_ink
from inkwatch_engines.model import Model
from inkwatch_engines.windows import WINDOW_FIELD_COUNT, crop_windows

type Tensors = dict[str, np.ndarray]
type ImageHandle = Any  # A uint8 image that stays on the device for as long as the handle is referenced.


class WindowRequest(NamedTuple):
    """An image on the device and the windows to crop from it, with shape (count, WINDOW_FIELD_COUNT)."""

    image: ImageHandle
    windows: np.ndarray


class DeviceError(Exception):
    """A device is unavailable or has failed."""


class Device(ABC):
    """Runs models. A device may be used only by the thread that opened it."""

    name: str

    @abstractmethod
    def upload(self, ink: np.ndarray) -> ImageHandle:
        """Copy the uint8 image `ink` to the device."""

    @abstractmethod
    def extract_ink(self, gray: np.ndarray) -> tuple[np.ndarray, ImageHandle]:
        """Return the ink image of the grayscale page `gray`, both as a host array and as a device handle."""

    @abstractmethod
    def run_windows(self, model: Model, image: ImageHandle, windows: np.ndarray) -> Tensors:
        """Crop one or more `windows` from `image` and run `model` on them. Each output has one row per window."""

    @abstractmethod
    def run(self, model: Model, inputs: Mapping[str, np.ndarray]) -> Tensors:
        """Run `model` on the named tensors `inputs`."""

    def close(self) -> None:  # noqa: B027 - most devices hold no resources
        """Release the device's resources."""


def _split_into_batches(requests: Sequence[WindowRequest], batch_size: int) -> Iterator[list[WindowRequest]]:
    """Regroup `requests`, in order, so that every batch but the last has exactly `batch_size` windows."""
    batch: list[WindowRequest] = []
    free_count = batch_size
    for image, windows in requests:
        if windows.ndim != 2 or windows.shape[1] != WINDOW_FIELD_COUNT or not len(windows):
            raise ValueError(f"windows must have shape (1 or more, {WINDOW_FIELD_COUNT}), not {windows.shape}")
        while len(windows):
            chunk = np.ascontiguousarray(windows[:free_count], np.float32)
            windows = windows[free_count:]
            batch.append(WindowRequest(image, chunk))
            free_count -= len(chunk)
            if free_count == 0:
                yield batch
                batch = []
                free_count = batch_size
    if batch:
        yield batch


class LocalDevice(Device):
    """A device in the current process, which can batch windows from several images.

    The default implementations extract ink and crop windows on the host.
    """

    batch_pixels: int  # The maximum number of input pixels in one batch.

    def upload(self, ink: np.ndarray) -> ImageHandle:
        return ink

    def start_ink_extraction(self, gray: np.ndarray) -> tuple[np.ndarray, ImageHandle]:
        """Start `extract_ink` without waiting for it.

        Both results are valid after `wait_for_ink_extraction`. The next upload may overwrite the host array.
        """
        ink = extract_ink(gray)
        return ink, ink

    def wait_for_ink_extraction(self) -> None:
        """Block until every extraction that has been started is complete."""

    def extract_ink(self, gray: np.ndarray) -> tuple[np.ndarray, ImageHandle]:
        ink, image = self.start_ink_extraction(gray)
        self.wait_for_ink_extraction()
        if not ink.flags.owndata:
            ink = ink.copy()
        return ink, image

    def _run_batches(self, model: Model, batches: Iterator[list[WindowRequest]]) -> list[Tensors]:
        """Return the outputs of each batch. The next call may overwrite them."""
        outputs = []
        for batch in batches:
            crops = np.concatenate([crop_windows(image, windows, model.window_shape) for image, windows in batch])
            outputs.append(self.run(model, {model.input_name: crops}))
        return outputs

    def run_requests(self, model: Model, requests: Sequence[WindowRequest]) -> list[Tensors]:
        """Return the `run_windows` outputs of each of `requests`, using batches that span requests."""
        batches = _split_into_batches(requests, model.get_batch_size(self.batch_pixels))
        batch_outputs = self._run_batches(model, batches)
        split_indices = np.cumsum([len(request.windows) for request in requests])[:-1]
        arrays_by_name = {
            name: np.split(np.concatenate([outputs[name] for outputs in batch_outputs]), split_indices)
            for name in batch_outputs[0]
        }
        return [{name: arrays[index] for name, arrays in arrays_by_name.items()} for index in range(len(requests))]

    def run_windows(self, model: Model, image: ImageHandle, windows: np.ndarray) -> Tensors:
        return self.run_requests(model, [WindowRequest(image, windows)])[0]

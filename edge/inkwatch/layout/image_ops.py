"""Resizing, rotation, quantiles and peak finding on two-dimensional arrays."""

from collections.abc import Sequence

import cv2
import numpy as np

_ROTATION_CODES = {1: cv2.ROTATE_90_CLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_COUNTERCLOCKWISE}


def resize_image(image: np.ndarray, scale_factor: float, upscale_interpolation: int = cv2.INTER_LINEAR) -> np.ndarray:
    """Scale both sides by `scale_factor`, to at least one pixel. Downscaling averages over areas."""
    size = [max(1, round(side * scale_factor)) for side in image.shape[::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale_factor < 1 else upscale_interpolation)


def build_scale_matrix(original_size: tuple[int, ...], resized_image: np.ndarray) -> np.ndarray:
    """Return the 3x3 matrix from points of `resized_image` to those of an image of `original_size` (width, height)."""
    return np.diag([original_size[0] / resized_image.shape[1], original_size[1] / resized_image.shape[0], 1])


def rotate_image(image: np.ndarray, quarter_turns: int) -> np.ndarray:
    """Return a copy of `image`, rotated clockwise by `quarter_turns` times 90 degrees."""
    rotation_code = _ROTATION_CODES.get(quarter_turns % 4)
    return image.copy() if rotation_code is None else cv2.rotate(image, rotation_code)


def compute_quantiles(image: np.ndarray, quantiles: Sequence[float]) -> list[int]:
    """Return the `quantiles` of the uint8 `image`, from its histogram."""
    cumulative_counts = cv2.calcHist([image], [0], None, [256], [0, 256]).ravel().cumsum()
    return np.searchsorted(cumulative_counts, np.multiply(quantiles, image.size)).tolist()


def find_peaks(heat: np.ndarray, threshold: float, window_shape: tuple[int, int] = (3, 3)) -> np.ndarray:
    """Return the mask of cells that exceed `threshold` and are the maximum of the window centered on them."""
    return (heat >= cv2.dilate(heat, np.ones(window_shape, np.uint8))) & (heat > threshold)

"""Defines windows and crops them on the host. This is the reference implementation for `kernels/windows.cu`.

A window is seven floats. The first six are a 2x3 affine matrix that maps a pixel (column, row) of the window to a point
of the image, which is sampled bilinearly and is 0 outside its bounds. The seventh is the number of valid columns; the
remaining columns are 0.
"""

import cv2
import numpy as np

WINDOW_FIELD_COUNT = 7


def make_window(x: float, y: float, column_count: int, step: float = 1.0, slope: float = 0.0) -> list[float]:
    """Return a window whose top-left pixel is at (`x`, `y`) in the image.

    `step` is the horizontal distance between its columns in image pixels, and `slope` is dy/dx along its rows.
    """
    return [step, -slope * step, x, slope * step, step, y, column_count]


def crop_windows(image: np.ndarray, windows: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Crop `windows` from the uint8 `image` into a float32 batch of shape (count, 1, *`shape`), scaled to [0, 1]."""
    crops = np.empty((len(windows), 1, *shape), np.uint8)
    for crop, window in zip(crops[:, 0], windows, strict=True):
        cv2.warpAffine(image, window[:6].reshape(2, 3), shape[::-1], crop, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
        crop[:, int(window[6]) :] = 0
    return np.multiply(crops, np.float32(1 / 255), dtype=np.float32)

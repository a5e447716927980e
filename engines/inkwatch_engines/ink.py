"""Separates ink from unevenly lit or stained paper. This is the reference implementation for `kernels/ink.cu`."""

import cv2
import numpy as np

# In pixels of the downscaled background. A dark region wider than this is treated as shading, not as a stroke.
CLOSING_KERNEL_SIZE = 7
# In gray levels. Pixels that are less than this much darker than the background are paper.
NOISE_THRESHOLD = 10
MIN_BACKGROUND_LEVEL = 48

_BACKGROUND_DOWNSCALE_FACTOR = 4


def get_background_size(width: int, height: int) -> tuple[int, int]:
    """Return the width and height at which the background of a `width` x `height` page is estimated."""
    return max(1, width // _BACKGROUND_DOWNSCALE_FACTOR), max(1, height // _BACKGROUND_DOWNSCALE_FACTOR)


def extract_ink(gray: np.ndarray, noise_threshold: int = NOISE_THRESHOLD) -> np.ndarray:
    """Normalize `gray` by its local background and invert it, so that 0 is paper and 255 is black ink.

    Pixels beyond `noise_threshold` keep their intensity, because binarization would break faint strokes and discard
    their subpixel edges.
    """
    size = gray.shape[::-1]
    downscaled = cv2.resize(gray, get_background_size(*size), interpolation=cv2.INTER_LINEAR)
    kernel = np.ones((CLOSING_KERNEL_SIZE, CLOSING_KERNEL_SIZE), np.uint8)
    background = cv2.blur(cv2.morphologyEx(downscaled, cv2.MORPH_CLOSE, kernel), (3, 3))
    background = cv2.resize(np.maximum(background, MIN_BACKGROUND_LEVEL), size)
    normalized = cv2.divide(gray, background, scale=255)
    return cv2.addWeighted(normalized, -255 / (255 - noise_threshold), normalized, 0, 255)

"""Computes the ink profile of lines of handwriting: a coarse signature of their strokes that survives a rescan.

A profile has one byte for each 0.5 mm of the lines. It holds two bits for each of four heights: the ink there,
relative to the ink just before and after it. Horizontal ruling and the darkness of the scan therefore cancel.
Stations store profiles, so a change of this format makes them miss the rescans of earlier sheets.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from inkwatch.layout.image_ops import resize_image
from inkwatch.layout.lines import Line

_SAMPLE_STEP_PX = 3
_BAND_OFFSETS_PX = np.array([[-9], [-3], [3], [9]])  # from the path of the line
_BAND_BIT_SHIFTS = np.array([[0], [2], [4], [6]], np.uint8)
_DOWNSCALE_FACTOR = 2
_BLUR_SIGMA_X_PX = 1.5
_BLUR_SIGMA_Y_PX = 3
_HIGH_PASS_SAMPLE_COUNT = 5


def _sample_line(blurred_ink: np.ndarray, line: Line) -> np.ndarray:
    """Return the high-passed ink of `line`, with a row for each band."""
    xs = np.arange(line.path[0, 0], line.path[-1, 0], _SAMPLE_STEP_PX)
    points = np.empty((len(_BAND_OFFSETS_PX), len(xs), 2), np.float32)
    points[..., 0] = xs / _DOWNSCALE_FACTOR
    points[..., 1] = (np.interp(xs, *line.path.T) + _BAND_OFFSETS_PX) / _DOWNSCALE_FACTOR
    samples = np.sqrt(cv2.remap(blurred_ink, points, None, cv2.INTER_LINEAR), dtype=np.float32)
    return samples - cv2.blur(samples, (_HIGH_PASS_SAMPLE_COUNT, 1))


def sample_lines(ink: np.ndarray, lines: Sequence[Line]) -> list[np.ndarray]:
    """Return the samples for `encode_ink_profile` of each of `lines`, which lie in the working image `ink`."""
    if not lines:
        return []
    height, width = (side - side % _DOWNSCALE_FACTOR or side for side in ink.shape)  # for OpenCV's fast path
    blurred_ink = cv2.GaussianBlur(
        resize_image(ink[:height, :width], 1 / _DOWNSCALE_FACTOR),
        (0, 0),
        sigmaX=_BLUR_SIGMA_X_PX / _DOWNSCALE_FACTOR,
        sigmaY=_BLUR_SIGMA_Y_PX / _DOWNSCALE_FACTOR,
    )
    return [_sample_line(blurred_ink, line) for line in lines]


def encode_ink_profile(line_samples: Sequence[np.ndarray]) -> bytes:
    """Return the concatenated profiles of the lines that have `line_samples`."""
    if not line_samples:
        return b""
    samples = np.hstack(line_samples)
    levels = np.digitize(samples, np.multiply([-1, 0, 1], samples.std())).astype(np.uint8)
    return (levels << _BAND_BIT_SHIFTS).sum(0, dtype=np.uint8).tobytes()

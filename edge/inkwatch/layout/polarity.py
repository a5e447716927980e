"""Detects light writing on a dark background."""

from dataclasses import replace

import cv2
import numpy as np

from inkwatch.layout.image_ops import compute_quantiles
from inkwatch.scans.page import Scan

_MAX_DARK_BACKGROUND_LEVEL = 128
_MIN_NEGATIVE_CONTRAST = 30  # in gray levels; it excludes the noise of a failed exposure
_SAMPLE_SIDE_PX = 400
_MAX_STROKE_WIDTH_PX = 9  # in pixels of the sample


def is_light_on_dark(gray: np.ndarray) -> bool:
    """Return whether `gray` is mostly dark, and its outliers are light."""
    darkest, background, lightest = compute_quantiles(gray, (0.001, 0.5, 0.999))
    min_contrast = max(2 * (background - darkest), _MIN_NEGATIVE_CONTRAST)
    return background < _MAX_DARK_BACKGROUND_LEVEL and lightest - background > min_contrast


def invert_if_negative(scan: Scan) -> Scan:
    """Return `scan` with dark writing on a light background. A photo of a sheet on a dark desk is not inverted."""
    stride = max(1, max(scan.gray.shape) // _SAMPLE_SIDE_PX)
    sample = np.ascontiguousarray(scan.gray[::stride, ::stride])
    if not is_light_on_dark(sample):
        return scan
    light_mask = cv2.threshold(sample, 0, 1, cv2.THRESH_OTSU)[1]
    closed_mask = cv2.morphologyEx(light_mask, cv2.MORPH_CLOSE, np.ones((2, 2), np.uint8))
    wide_mask = cv2.morphologyEx(closed_mask, cv2.MORPH_OPEN, np.ones((_MAX_STROKE_WIDTH_PX,) * 2, np.uint8))
    has_light_strokes = 2 * np.count_nonzero(wide_mask) < np.count_nonzero(light_mask)
    return replace(scan, gray=255 - scan.gray) if has_light_strokes else scan

"""Measures how dark and how sharp lines are, and erases the ink that shows through from the back of a sheet."""

from collections.abc import Sequence

import cv2
import numpy as np

from inkwatch.layout.geometry import InkImage
from inkwatch.layout.lines import Line

_CORE_ROW_OFFSETS = np.arange(-5, 6)  # the x-height of small writing
_SEGMENT_LENGTH_PX = 30
_MAX_SHARP_SHOW_THROUGH_LEVEL = 50
_MAX_SHOW_THROUGH_LEVEL = 110
_MAX_SHOW_THROUGH_SHARPNESS = 0.58
_KEPT_LEVEL_RATIO = 1.6  # to the level of the show-through
_KEPT_NEIGHBORHOOD_PX = 25  # light strokes beside dark ones belong to the front


def _sample_core(ink: np.ndarray, line: Line) -> np.ndarray:
    """Return the band of `ink` along the middle of `line`."""
    xs = np.arange(line.path[0, 0], line.path[-1, 0] + 1)
    rows = np.interp(xs, *line.path.T) + _CORE_ROW_OFFSETS[:, None]
    return ink[rows.astype(int).clip(0, ink.shape[0] - 1), xs.astype(int).clip(0, ink.shape[1] - 1)]


def _compute_median_peak(band: np.ndarray) -> float:
    return float(np.median(np.maximum.reduceat(band.max(0), np.arange(0, band.shape[1], _SEGMENT_LENGTH_PX))))


def measure_line_levels(page: InkImage, lines: Sequence[Line]) -> np.ndarray:
    """Return the typical ink level at the center of a stroke, for each of `lines`."""
    return np.array([_compute_median_peak(_sample_core(page.ink, line)) for line in lines])


def measure_sharpness(page: InkImage, lines: Sequence[Line]) -> float:
    """Return the steepest step between adjacent pixels of a typical stroke, as a fraction of its level."""
    band = np.hstack([_sample_core(page.ink, line) for line in lines])
    return _compute_median_peak(cv2.absdiff(band[:, 1:], band[:, :-1])) / max(_compute_median_peak(band), 1)


def is_diffuse(page: InkImage, lines: Sequence[Line]) -> bool:
    """Return whether `lines` are as light and as blurred as ink that is seen through paper."""
    level = np.median(measure_line_levels(page, lines))
    if level < _MAX_SHARP_SHOW_THROUGH_LEVEL:
        return True
    return bool(level < _MAX_SHOW_THROUGH_LEVEL) and measure_sharpness(page, lines) < _MAX_SHOW_THROUGH_SHARPNESS


def erase_show_through(page: InkImage, level: float) -> InkImage:
    """Return `page` with only the ink that is near strokes distinctly darker than `level`."""
    dark_mask = cv2.threshold(page.ink, _KEPT_LEVEL_RATIO * level, 255, cv2.THRESH_BINARY)[1]
    kept_mask = cv2.dilate(dark_mask, np.ones((_KEPT_NEIGHBORHOOD_PX,) * 2, np.uint8))
    return InkImage(cv2.min(page.ink, kept_mask), page.to_scan)

"""Estimates the resolution of a scan from the size of its handwriting."""

from collections.abc import Iterable

import cv2
import numpy as np

from inkwatch.layout.geometry import extract_working_ink
from inkwatch.layout.lines import Line
from inkwatch.layout.scale import INK_LEVEL, MM, WORKING_DPI
from inkwatch.scans.page import Scan
from inkwatch_engines.device import Device

_MIN_SHEET_LENGTH_PX = 60 * MM
_MAX_SHEET_LENGTH_PX = 620 * MM  # two sheets, one above the other
_MAX_TRIAL_LENGTH_PX = 1750
_TYPICAL_COMPONENT_HEIGHT_PX = 3.2 * MM  # of a connected component of handwriting
_MIN_COMPONENT_SIDE_PX = 5
_MIN_COMPONENT_COUNT = 10
_TYPICAL_LINE_HEIGHT_PX = 8.2 * MM  # from ascender to descender
_LINE_HEIGHT_QUANTILE = 0.3  # below the median, because lines with fractions are taller
_MIN_TOTAL_LINE_LENGTH_PX = 150 * MM


def clip_dpi(scan: Scan, dpi: float) -> float:
    """Clip `dpi` so that the longer side of `scan` has a plausible length for a sheet of paper."""
    min_dpi = max(scan.size) * WORKING_DPI / _MAX_SHEET_LENGTH_PX
    max_dpi = max(scan.size) * WORKING_DPI / _MIN_SHEET_LENGTH_PX
    return float(np.clip(dpi, min_dpi, max_dpi))


def estimate_initial_dpi(device: Device, scan: Scan) -> float:
    """Estimate the dpi from the height of connected components, accurately enough for the layout network."""
    trial_dpi = max(max(scan.size) * WORKING_DPI / _MAX_TRIAL_LENGTH_PX, WORKING_DPI)
    ink = extract_working_ink(device, scan, trial_dpi).ink
    threshold = max(INK_LEVEL, cv2.threshold(ink, 0, 1, cv2.THRESH_OTSU)[0])
    component_stats = cv2.connectedComponentsWithStats((ink > threshold).view(np.uint8))[2][1:]
    sizes = component_stats[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]]
    letter_sizes = sizes[(sizes.min(1) >= _MIN_COMPONENT_SIDE_PX) & (sizes.max(1) < max(ink.shape) / 4)]
    if len(letter_sizes) < _MIN_COMPONENT_COUNT:
        return trial_dpi
    return clip_dpi(scan, trial_dpi * float(np.median(letter_sizes[:, 1])) / _TYPICAL_COMPONENT_HEIGHT_PX)


def measure_scale_error(lines: Iterable[Line]) -> float | None:
    """Return the ratio of the height of `lines` to that of typical handwriting, or None if they are too short."""
    answer_lines = [line for line in lines if line.is_answer]
    if sum(line.length for line in answer_lines) < _MIN_TOTAL_LINE_LENGTH_PX:
        return None
    heights, lengths = np.array([(line.height, line.length) for line in answer_lines]).T
    height = np.quantile(heights, _LINE_HEIGHT_QUANTILE, weights=lengths, method="inverted_cdf")
    return float(height) / _TYPICAL_LINE_HEIGHT_PX

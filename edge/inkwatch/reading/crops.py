"""Extracts, crops and normalizes the ink that the readers take as input."""

from dataclasses import dataclass

import cv2
import numpy as np

from inkwatch.layout.geometry import InkImage, crop_image
from inkwatch.layout.image_ops import build_scale_matrix, resize_image
from inkwatch.layout.polarity import is_light_on_dark
from inkwatch.reading.strokes import binarize_ink, estimate_digit_height
from inkwatch.scans.page import Scan
from inkwatch_engines.ink import NOISE_THRESHOLD, extract_ink

_MIN_SHEET_SIDE_INCHES = 4.0
_NOISE_INK_LEVEL = 24
_FULL_CONTRAST_QUANTILE = 0.97
_MAX_DIGIT_HEIGHT_PX = 100
_REDUCED_DIGIT_HEIGHT_PX = 50
_MAX_EDGE_WIDTH_PX = 8
_MIN_SIDE_IN_EDGE_WIDTHS = 8


@dataclass(frozen=True)
class Crop:
    """A part of a page that holds one formula or exercise."""

    image: InkImage
    digit_height: float  # an estimate, in pixels of `image`


def _compute_histogram(image: np.ndarray) -> np.ndarray:
    return cv2.calcHist([image], [0], None, [256], [0, 256]).ravel()


def crop_to_ink(image: InkImage, margin: float) -> InkImage:
    """Crop `image` to the bounding box of its ink, plus `margin` pixels."""
    x, y, width, height = cv2.boundingRect(binarize_ink(image.ink))
    return crop_image(image, (x - margin, y - margin, x + width + margin, y + height + margin))


def extract_scan_ink(scan: Scan, max_side: int, noise_threshold: int = NOISE_THRESHOLD) -> InkImage:
    """Extract the ink of `scan`, downscaled to at most `max_side` pixels. Light-on-dark writing is inverted."""
    gray = scan.gray
    scale_factor = max_side / max(gray.shape)
    if scale_factor < 1:
        gray = resize_image(gray, scale_factor)
    if is_light_on_dark(gray):
        gray = 255 - gray
    return InkImage(extract_ink(gray, noise_threshold), build_scale_matrix(scan.size, gray))


def _limit_edge_contrast(image: InkImage) -> InkImage:
    """Make the edges of `image` no darker than its interior. A dark edge would make the writing look faint."""
    margin = min(min(image.ink.shape) // _MIN_SIDE_IN_EDGE_WIDTHS + 1, _MAX_EDGE_WIDTH_PX)
    max_level = image.ink[margin:-margin, margin:-margin].max(initial=_NOISE_INK_LEVEL)
    return InkImage(np.minimum(image.ink, max_level), image.to_scan)


def extract_symbol_ink(scan: Scan, max_side: int, noise_threshold: int) -> tuple[InkImage, float | None]:
    """Return the ink of a photograph, and its digit height in pixels or None if it is blank.

    A close-up is reduced beyond `max_side`, because `extract_ink` takes the inside of a wide stroke for shading.
    """

    def extract_and_measure(side: int) -> tuple[InkImage, float | None]:
        image = _limit_edge_contrast(extract_scan_ink(scan, side, noise_threshold))
        return image, estimate_digit_height(image.ink)

    image, digit_height = extract_and_measure(max_side)
    if digit_height and digit_height > _MAX_DIGIT_HEIGHT_PX:
        return extract_and_measure(round(max(image.ink.shape) * _REDUCED_DIGIT_HEIGHT_PX / digit_height))
    return image, digit_height


def normalize_contrast(ink: np.ndarray) -> np.ndarray:
    """Scale the levels of `ink` so that its darkest strokes reach 255."""
    cumulative_counts = _compute_histogram(ink)[_NOISE_INK_LEVEL:].cumsum()
    full_level = _NOISE_INK_LEVEL + np.searchsorted(cumulative_counts, _FULL_CONTRAST_QUANTILE * cumulative_counts[-1])
    return cv2.convertScaleAbs(ink, alpha=255 / full_level)


def is_sheet(scan: Scan) -> bool:
    """Return whether the declared dpi of `scan` makes it a whole sheet rather than a crop."""
    return bool(scan.dpi and min(np.divide(scan.size, scan.dpi)) > _MIN_SHEET_SIDE_INCHES)

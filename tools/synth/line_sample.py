"""A line of handwriting in a representation that can be rendered at any pen width, slant and size."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

DPI = 300

_DISTANCE_LEVELS_PER_PX = 16
_MARGIN_PX = 6
_DEFAULT_PEN_WIDTH_PX = 4.5
_HALF_TO_FULL_SIZE = [[2, 0, 0.5], [0, 2, 0.5], [0, 0, 1]]


@dataclass(frozen=True)
class LineSample:
    """A line of handwriting at 300 dpi.

    Attributes:
        distance_map: The distance from each pixel to the pen path, in 1/16 pixel.
        midline_y: The row at the center of the lowercase letters.
        original_ink: The original ink at half size, if the line was scanned.
    """

    distance_map: np.ndarray
    midline_y: int
    original_ink: np.ndarray | None = None

    @property
    def height(self) -> int:
        return self.distance_map.shape[0]

    @property
    def width(self) -> int:
        return self.distance_map.shape[1]

    def render(self, transform: np.ndarray, size: tuple[int, int], pen_width: float | None) -> np.ndarray:
        """Render the line under a 2x3 `transform` as ink opacity from 0 to 255. `size` is `(width, height)`.

        `pen_width` is in pixels at 300 dpi. None selects the original ink, if there is any.
        """
        if pen_width is None and self.original_ink is not None:
            return cv2.warpAffine(self.original_ink, transform @ _HALF_TO_FULL_SIZE, size)
        distances = cv2.warpAffine(self.distance_map, transform, size, borderValue=(255,))
        gain = 255 * min(1.0, abs(transform[1, 1])) / _DISTANCE_LEVELS_PER_PX
        bias = 127 + gain * _DISTANCE_LEVELS_PER_PX * (pen_width or _DEFAULT_PEN_WIDTH_PX) / 2
        return cv2.addWeighted(distances, -gain, distances, 0, bias)


def _compute_distance_map(skeleton: np.ndarray) -> np.ndarray:
    distances = cv2.distanceTransform((skeleton == 0).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
    return cv2.convertScaleAbs(cv2.GaussianBlur(distances, (3, 3), 0.6), alpha=_DISTANCE_LEVELS_PER_PX)


def build_sample_from_ink(ink_mask: np.ndarray, midline_y: int) -> LineSample:
    """Build a sample from a boolean image of a line at 300 dpi, whose lowercase letters center on row `midline_y`."""
    # The demo and the tests import this module without scikit-image, which only the `train` extra installs.
    from skimage.morphology import skeletonize

    # Even dimensions make the half-size image align exactly.
    ink_mask = np.pad(ink_mask, [(_MARGIN_PX, _MARGIN_PX + length % 2) for length in ink_mask.shape])
    original_ink = cv2.resize(ink_mask.view(np.uint8) * 255, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return LineSample(_compute_distance_map(skeletonize(ink_mask)), midline_y + _MARGIN_PX, original_ink)


def build_sample_from_strokes(strokes: Sequence[np.ndarray]) -> LineSample:
    """Build a sample from pen paths in pixels at 300 dpi, with y pointing down."""
    points = np.concatenate(strokes)
    origin = points.min(0) - _MARGIN_PX
    width, height = (points.max(0) - origin + _MARGIN_PX + 1).astype(int)
    skeleton = np.zeros((height, width), np.uint8)
    # The first point is repeated because `polylines` does not draw a path of one point.
    paths = [np.rint(np.vstack([stroke[:1], stroke]) - origin).astype(np.int32) for stroke in strokes]
    cv2.polylines(skeleton, paths, False, (1,))
    return LineSample(_compute_distance_map(skeleton), int(np.median(np.nonzero(skeleton)[0])))

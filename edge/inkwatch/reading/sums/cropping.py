"""Crops detected exercises from a page. The detector's box may truncate one."""

from collections.abc import Sequence

import numpy as np

from inkwatch.layout.geometry import InkImage, crop_image, get_bounding_box, get_corners
from inkwatch.reading.crops import Crop
from inkwatch.reading.strokes import find_strokes
from inkwatch.reading.sums.detector import Detection

# In digit heights.
_CROP_MARGINS = np.array([-0.4, -0.3, 0.55, 0.3])
_NEIGHBORHOOD_MARGINS = np.array([-1.2, -1.5, 2.5, 1.5])
_MAX_SINGLE_ROW_HEIGHT = 2.5
_MARGIN_GROWTH_RATE = 0.3
_MIN_UNASSIGNED_INK_AREA = 0.05
_LABEL_GAP = (0.1, 0.45)  # the range of distances from the box


def _expand_box(detection: Detection, margins: np.ndarray) -> np.ndarray:
    """Add `margins` to the box. They grow with its height, as the detector's error does."""
    height_in_digits = (detection.box[3] - detection.box[1]) / detection.digit_height
    growth = 1 + _MARGIN_GROWTH_RATE * max(0, height_in_digits - _MAX_SINGLE_ROW_HEIGHT)
    return detection.box + margins * (1, growth, 1, growth) * detection.digit_height


def crop_detections(page: InkImage, detections: Sequence[Detection]) -> list[Crop]:
    """Crop each of `detections` from `page`, with a margin."""
    return [
        Crop(crop_image(page, _expand_box(detection, _CROP_MARGINS)), detection.digit_height)
        for detection in detections
    ]


def _find_label_points(points: np.ndarray, detection: Detection) -> np.ndarray:
    """Return the mask of the `points` (x, y) that lie beyond a gap on the left of `detection`, as its number does."""
    left, top, _, bottom = detection.box
    xs, ys = points.T
    distances = (left - xs) / detection.digit_height
    has_gap = not np.any((distances > _LABEL_GAP[0]) & (distances < _LABEL_GAP[1]) & (ys > top) & (ys < bottom))
    return has_gap & (distances > _LABEL_GAP[0])


def crop_with_unassigned_ink(
    page: InkImage, detection: Detection, all_detections: Sequence[Detection]
) -> InkImage | None:
    """Crop `detection` together with the nearby ink that lies in no detection. Return None if there is no such ink."""
    neighborhood = crop_image(InkImage(page.ink, np.eye(3)), _expand_box(detection, _NEIGHBORHOOD_MARGINS))
    stroke_mask = find_strokes(neighborhood.ink, min_rule_fraction=0.7)
    points = np.argwhere(stroke_mask)[:, None, ::-1] + neighborhood.to_scan[:2, 2]
    boxes = np.array([_expand_box(neighbor, _CROP_MARGINS) for neighbor in all_detections])
    is_assigned = ((points >= boxes[:, :2]) & (points <= boxes[:, 2:])).all(2).any(1)
    unassigned_points = points[~is_assigned & ~_find_label_points(points[:, 0], detection), 0]
    if len(unassigned_points) < _MIN_UNASSIGNED_INK_AREA * detection.digit_height**2:
        return None
    box = get_bounding_box(np.vstack([unassigned_points, get_corners(detection.box)]))
    return crop_image(page, box + _CROP_MARGINS * detection.digit_height)

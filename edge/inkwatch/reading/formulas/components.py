"""Finds the connected components of a page's pen strokes, and crops some of them without their neighbors."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from inkwatch.layout.geometry import InkImage, crop_image, get_bounding_box
from inkwatch.reading.crops import Crop
from inkwatch.reading.strokes import estimate_height_from_components, find_rule_pixels, find_strokes, remove_faint_rules

_MIN_STROKE_AREA_PX = 8
_MIN_RULE_FRACTION = 0.45
_MIN_REMNANT_FRACTION = 0.7  # of a component's pixels that a ruled line explains
_CROP_MARGINS_PX = np.array([-3, -3, 3, 3])
_NEIGHBOR_KERNEL_SIZE = 3
_OWN_KERNEL_SIZE = 7  # Ink farther from the cropped strokes, such as a dark frame, is erased.


def _dilate_mask(mask: np.ndarray, side: int) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), np.ones((side, side), np.uint8)).view(bool)


def enclose_boxes(boxes: np.ndarray) -> np.ndarray:
    return np.array(get_bounding_box(boxes.reshape(-1, 2)))


def measure_gaps(boxes: np.ndarray) -> np.ndarray:
    """Return the horizontal and the vertical gap between each two `boxes`. A negative gap is an overlap."""
    return np.moveaxis(np.maximum(boxes[:, None, :2] - boxes[:, 2:], boxes[:, :2] - boxes[:, None, 2:]), 2, 0)


def list_connected_groups(is_adjacent: np.ndarray) -> list[np.ndarray]:
    """Return the node indices of each connected part of a graph, in the order of their first nodes."""
    group_ids = np.arange(len(is_adjacent))
    for pair in np.argwhere(np.triu(is_adjacent, 1)):
        group_ids[group_ids == group_ids[pair].max()] = group_ids[pair].min()
    return [np.flatnonzero(group_ids == group_id) for group_id in np.unique(group_ids)]


@dataclass(frozen=True)
class PageComponents:
    """`labels` has the component index of each pixel of `page`. The other arrays have one row per component.

    A component is a stroke, a dot, which goes with any strokes around it, or neither: the remnant of a ruled line.
    """

    page: InkImage
    labels: np.ndarray
    stats: np.ndarray
    boxes: np.ndarray
    is_stroke: np.ndarray
    is_dot: np.ndarray

    @classmethod
    def from_page(cls, page: InkImage) -> Self:
        cleaned = remove_faint_rules(page, _MIN_RULE_FRACTION)
        _, labels, stats, _ = cv2.connectedComponentsWithStats(find_strokes(cleaned.ink, _MIN_RULE_FRACTION))
        areas = stats[:, cv2.CC_STAT_AREA]
        rule_areas = np.bincount(labels[find_rule_pixels(page.ink, _MIN_RULE_FRACTION)], minlength=len(stats))
        is_written = rule_areas <= _MIN_REMNANT_FRACTION * areas
        is_written[0] = False  # the background
        is_large = areas >= _MIN_STROKE_AREA_PX
        boxes = np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]])
        return cls(cleaned, labels, stats, boxes, is_stroke=is_written & is_large, is_dot=is_written & ~is_large)

    def crop(self, is_member: np.ndarray) -> Crop:
        x0, y0, x1, y1 = (enclose_boxes(self.boxes[is_member]) + _CROP_MARGINS_PX).clip(0)
        image, labels = crop_image(self.page, (x0, y0, x1, y1)), self.labels[y0:y1, x0:x1]
        neighbor_mask = _dilate_mask((self.is_stroke & ~is_member)[labels], _NEIGHBOR_KERNEL_SIZE)
        own_mask = _dilate_mask((is_member | self.is_dot)[labels], _OWN_KERNEL_SIZE)
        ink = image.ink * (~neighbor_mask & own_mask)
        return Crop(InkImage(ink, image.to_scan), estimate_height_from_components(self.stats[is_member]))

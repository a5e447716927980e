"""Anchor-free exercise detection: a center keypoint proposes a box, and two corner keypoints confirm and refine it."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from inkwatch.layout.geometry import Box, compute_overlap_ratios
from inkwatch.layout.image_ops import find_peaks, resize_image
from inkwatch.layout.slices import has_ink, run_sliced
from inkwatch.reading.crops import normalize_contrast
from inkwatch_engines.device import Device
from inkwatch_engines.model import Model

DIGIT_HEIGHT = 12  # in pixels of the detector's input
# The output channels, as named in the model's metadata. Lengths are in cells.
CHANNEL_NAMES = (
    # Heat maps of the center, the top left corner and the bottom right corner.
    "centre",
    "start",
    "end",
    # Logarithms of the distances from the center to the sides.
    "left",
    "top",
    "right",
    "bottom",
    # Offsets of the corners from the centers of their cells.
    "start_x",
    "start_y",
    "end_x",
    "end_y",
    # The logarithm of the scale error.
    "oversize",
)

_MIN_KEYPOINT_HEAT = 0.1
_MAX_KEYPOINT_COUNT = 2000
_MAX_CORNER_SQUARED_DISTANCE = 1.5  # in units of the corner's tolerance
_CORNER_WEIGHTS = (1, 0.3)  # in x and y; a corner often lies on blank paper, so the center predicts y better
_MAX_INPUT_SIDE_PX = 2600
_MAX_OVERLAP_RATIO = 0.6


class Detection(NamedTuple):
    """One detected exercise. Lengths are in pixels of the page's ink."""

    box: Box
    score: float
    digit_height: float


def _find_keypoints(heat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and columns of the peaks of `heat`, by descending heat."""
    rows, columns = np.nonzero(find_peaks(heat, _MIN_KEYPOINT_HEAT))
    order = np.argsort(-heat[rows, columns])[:_MAX_KEYPOINT_COUNT]
    return rows[order], columns[order]


def _refine_corners(
    channels: dict[str, np.ndarray], corner_name: str, proposals: np.ndarray, box_sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Move each proposed corner toward its best keypoint. Return the corners and their heat, 0 if none matches."""
    rows, columns = _find_keypoints(channels[corner_name])
    if not len(rows):
        return proposals, np.zeros(len(proposals))
    keypoint_heat = channels[corner_name][rows, columns]
    xs = columns + channels[f"{corner_name}_x"][rows, columns]
    ys = rows + channels[f"{corner_name}_y"][rows, columns]
    keypoints = np.stack([xs, ys], 1) + 0.5
    tolerances = 1.2 + box_sizes[:, None] * (0.12, 0.12)
    squared_distances = np.square((proposals[:, None] - keypoints) / tolerances).sum(2)
    best_indices = (keypoint_heat * np.exp(-squared_distances)).argmax(1)
    is_matched = squared_distances[np.arange(len(best_indices)), best_indices] < _MAX_CORNER_SQUARED_DISTANCE
    corners = proposals + (keypoints[best_indices] - proposals) * is_matched[:, None] * _CORNER_WEIGHTS
    return corners, keypoint_heat[best_indices] * is_matched


def _decode_detections(channels: dict[str, np.ndarray], cell_size: float, digit_height: float) -> list[Detection]:
    rows, columns = _find_keypoints(channels["centre"])
    centers = np.stack([columns, rows], 1) + 0.5
    log_extents = np.stack([channels[side][rows, columns] for side in ("left", "top", "right", "bottom")], 1)
    extents = np.exp(log_extents.clip(-3, 6))
    box_sizes = extents[:, :2] + extents[:, 2:]
    starts, start_heat = _refine_corners(channels, "start", centers - extents[:, :2], box_sizes)
    ends, end_heat = _refine_corners(channels, "end", centers + extents[:, 2:], box_sizes)
    boxes = np.hstack([starts, ends]) * cell_size
    scores = (2 * channels["centre"][rows, columns] + start_heat + end_heat) / 4
    heights = digit_height * np.exp(channels["oversize"][rows, columns].clip(-1, 1))
    return [
        Detection((x0, y0, x1, y1), score, height)
        for (x0, y0, x1, y1), score, height in zip(boxes.tolist(), scores.tolist(), heights.tolist(), strict=True)
        if x0 < x1 and y0 < y1
    ]


def _suppress_overlaps(detections: list[Detection]) -> list[Detection]:
    """Apply greedy non-maximum suppression."""
    kept_detections = []
    kept_boxes = np.zeros((0, 4))
    for detection in sorted(detections, key=lambda detection: -detection.score):
        box = np.array(detection.box)
        if not (compute_overlap_ratios(kept_boxes, box) > _MAX_OVERLAP_RATIO).any():
            kept_detections.append(detection)
            kept_boxes = np.vstack([kept_boxes, box])
    return kept_detections


def run_detector(
    device: Device, model: Model, ink: np.ndarray, digit_height: float, scales: Sequence[float] = (1,)
) -> list[Detection]:
    """Return the detections by descending score, including low scores.

    `digit_height` is an estimate in pixels of `ink`. The detector runs once per item of `scales`, on digits of
    `scale * DIGIT_HEIGHT` pixels.
    """
    detections = []
    for scale in scales:
        scale_factor = min(scale * DIGIT_HEIGHT / digit_height, _MAX_INPUT_SIDE_PX / max(ink.shape))
        resized = normalize_contrast(resize_image(ink, scale_factor))
        outputs, _ = run_sliced(device, model, device.upload(resized), resized.shape, partial(has_ink, resized))
        channels = dict(zip(CHANNEL_NAMES, outputs, strict=True))
        detections += _decode_detections(channels, model.metadata["cell"] / scale_factor, DIGIT_HEIGHT / scale_factor)
    return _suppress_overlaps(detections)

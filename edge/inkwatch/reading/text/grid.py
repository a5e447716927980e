"""Decodes the backbone's output grid into character detections, and locates their feature patches."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from inkwatch.layout.geometry import compute_overlap_ratios

CELL_SIZE_PX = 8
PATCH_SIZE = 6  # samples along each side of a character's feature patch
MAX_PATCH_COUNT = 128  # in one run of the classifier
MAX_PAGE_SIDE_PX = 4096
DIRECTIONS = np.array([(0, -1), (1, 0), (0, 1), (-1, 0)])  # x and y of each of the DIRECTION_CHANNELS

HEAT_CHANNEL = 0
FLAG_CHANNELS = slice(1, 4)
DIRECTION_CHANNELS = slice(4, 8)
ANCHOR_CHANNELS = slice(8, 10)
BOX_CHANNELS = slice(10, 14)
SCALE_ERROR_CHANNEL = 14
CHANNEL_COUNT = 15

_MIN_CELL_HEAT = 0.03
_MIN_DETECTION_SCORE = 0.3
_MIN_COMBINED_SCORE = 0.5
_UNSUPPRESSED_COMBINED_SCORE = 0.85
_MAX_OVERLAP_RATIO = 0.7
_CLUSTER_RADIUS_CELLS = 2
_CLUSTER_OFFSETS = np.indices((2 * _CLUSTER_RADIUS_CELLS + 1,) * 2).reshape(2, -1)


@dataclass(frozen=True)
class CharacterDetections:
    """Arrays with one row per character. Coordinates are pixels of the backbone's input."""

    scores: np.ndarray  # the detection score, from 0 to 1
    anchors: np.ndarray  # points on the center line of the text, even for a comma
    boxes: np.ndarray
    flags: np.ndarray  # the probabilities that the character starts a line, ends a line, and precedes a space
    log_scale_errors: np.ndarray  # the logarithm of the apparent character size over the expected one

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, selection: np.ndarray) -> Self:
        return type(self)(*(array[selection] for array in vars(self).values()))


def find_characters(grid: np.ndarray, character_size: float) -> CharacterDetections:
    """Cluster the cells that predict the same anchor. A character's heat is spread over a few cells and sums to 1."""
    rows, columns = np.nonzero(grid[HEAT_CHANNEL] > _MIN_CELL_HEAT)
    cells = grid[:, rows, columns].T
    centers = (np.stack([columns, rows], 1) + 0.5) * CELL_SIZE_PX
    heat = cells[:, HEAT_CHANNEL]
    anchors = centers + cells[:, ANCHOR_CHANNELS] * character_size
    boxes = np.tile(centers, 2) + cells[:, BOX_CHANNELS] * character_size

    cell_indices = np.full(np.add(grid.shape[1:], 2 * _CLUSTER_RADIUS_CELLS), -1)
    cell_indices[rows + _CLUSTER_RADIUS_CELLS, columns + _CLUSTER_RADIUS_CELLS] = np.arange(len(rows))
    neighbors = cell_indices[rows[:, None] + _CLUSTER_OFFSETS[0], columns[:, None] + _CLUSTER_OFFSETS[1]]
    tolerances = np.clip(0.3 * (boxes[:, 2:] - boxes[:, :2]), (3, 0.3 * character_size + 2), 0.35 * character_size + 2)
    has_same_anchor = (neighbors >= 0) & (abs(anchors[neighbors] - anchors[:, None]) < tolerances[neighbors]).all(2)
    parents = neighbors[np.arange(len(neighbors)), (heat[neighbors] * has_same_anchor).argmax(1)]
    roots, cluster_indices = np.unique(parents[parents], return_inverse=True)

    values = np.column_stack(
        [anchors, boxes, cells[:, FLAG_CHANNELS], cells[:, SCALE_ERROR_CHANNEL], np.ones(len(heat))]
    )
    weighted_sums = np.zeros((len(roots), values.shape[1]))
    np.add.at(weighted_sums, cluster_indices, values * heat[:, None] ** 2)
    means = weighted_sums / weighted_sums[:, -1:]
    scores = np.bincount(cluster_indices, heat, len(roots))
    detections = CharacterDetections(
        scores=scores.clip(max=1),
        anchors=means[:, :2],
        boxes=means[:, 2:6],
        flags=means[:, 6:9],
        log_scale_errors=means[:, 9],
    )
    return detections[scores > _MIN_DETECTION_SCORE]


def suppress_overlaps(detections: CharacterDetections, class_confidences: np.ndarray) -> np.ndarray:
    """Return the mask of detections to keep. Non-maximum suppression applies only to those with a low score."""
    scores = 0.8 * detections.scores + 0.2 * class_confidences
    is_kept = scores > _MIN_COMBINED_SCORE
    candidate_indices = np.flatnonzero(is_kept & (scores < _UNSUPPRESSED_COMBINED_SCORE))
    for index in sorted(candidate_indices, key=lambda index: -scores[index]):
        is_overlapping = compute_overlap_ratios(detections.boxes, detections.boxes[index]) > _MAX_OVERLAP_RATIO
        is_kept[index] = not (is_kept & (scores > scores[index]) & is_overlapping).any()
    return is_kept


def compute_patch_taps(
    anchors: np.ndarray, patch_sizes: np.ndarray, grid_shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat cell indices and bilinear weights of `PATCH_SIZE` squared samples around each anchor."""
    offsets = (np.indices((PATCH_SIZE, PATCH_SIZE)).reshape(2, -1).T[:, ::-1] + 0.5) / PATCH_SIZE - 0.5
    points = (anchors[:, None] + patch_sizes[:, None] * offsets) / CELL_SIZE_PX - 0.5
    points = points.clip(0, np.array(grid_shape[::-1]) - 1.001)
    corners = points.astype(int)[:, :, None] + [(0, 0), (1, 0), (0, 1), (1, 1)]
    weights = (1 - abs(corners - points[:, :, None])).prod(-1, dtype=np.float32)
    return corners[..., 1] * grid_shape[1] + corners[..., 0], weights


def compute_patch_sizes(boxes: np.ndarray, min_side: float) -> np.ndarray:
    """Return the width and height of each box's feature patch, in pixels."""
    return np.maximum(1.1 * (boxes[:, 2:] - boxes[:, :2]), min_side)

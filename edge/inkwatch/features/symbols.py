"""Detects the symbols of formulas, so that each can be compared with other instances of the same symbol."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from inkwatch.layout.analyzer import Layout
from inkwatch.layout.image_ops import find_peaks
from inkwatch.layout.lines import Line
from inkwatch.layout.slices import run_sliced
from inkwatch.protocol.results import PixelBox
from inkwatch_engines.device import Device
from inkwatch_engines.model import Model

# If formulas exceed this fraction of a page's total line length, its prose lines are searched too.
_FULL_PAGE_FORMULA_FRACTION = 0.1
_MIN_CENTER_SCORE = 0.35
_MIN_LABEL_CONFIDENCE = 0.7
_NO_LINE = -1


class LineSymbols(NamedTuple):
    """The label and the embedding of each symbol in a line."""

    labels: np.ndarray
    embeddings: np.ndarray


def find_symbols(device: Device, model: Model, layout: Layout, lines: Sequence[Line]) -> list[LineSymbols]:
    """Return the symbols of each of `lines`. The model does not run on a page without formulas."""
    searched_mask = np.array([line.kind == "formula" for line in lines])
    if not searched_mask.any():
        return [LineSymbols(labels=np.empty(0, int), embeddings=np.empty(0)) for _ in lines]
    line_lengths = np.array([line.length for line in lines])
    if line_lengths[searched_mask].sum() > _FULL_PAGE_FORMULA_FRACTION * line_lengths.sum():
        searched_mask[:] = True
    line_boxes = np.array([line.box for line in lines])

    def overlaps_searched_line(box: PixelBox) -> bool:
        overlap_mask = (line_boxes[:, :2] < box[2:]).all(1) & (line_boxes[:, 2:] > box[:2]).all(1)
        return bool((searched_mask & overlap_mask).any())

    channels, _ = run_sliced(device, model, layout.page.device_image, layout.page.ink.shape, overlaps_searched_line)
    center_scores, confidences, label_map = channels[:3]
    embedding_maps = channels[3:]
    rows, columns = np.nonzero(find_peaks(center_scores, _MIN_CENTER_SCORE) & (confidences > _MIN_LABEL_CONFIDENCE))
    labels = np.rint(label_map[rows, columns]).astype(int)
    embeddings = embedding_maps[:, rows, columns].T

    centers = np.stack([columns, rows], axis=1) * model.metadata["cell"]
    line_indices = _assign_to_lines(centers, line_boxes, searched_mask)
    return [LineSymbols(labels[line_indices == i], embeddings[line_indices == i]) for i in range(len(lines))]


def _assign_to_lines(points: np.ndarray, line_boxes: np.ndarray, line_mask: np.ndarray) -> np.ndarray:
    """Return for each (x, y) point the index of the vertically nearest line in `line_mask` whose box contains it."""
    points = points[:, None]
    inside_mask = line_mask & (points >= line_boxes[:, :2]).all(2) & (points <= line_boxes[:, 2:]).all(2)
    distances = np.where(inside_mask, abs(points[..., 1] - line_boxes[:, 1::2].mean(1)), np.inf)
    return np.where(inside_mask.any(1), distances.argmin(1), _NO_LINE)

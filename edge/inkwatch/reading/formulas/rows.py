"""Assigns the strokes of a page to rows: the layout's formula lines, and the clusters of strokes outside them."""

from typing import NamedTuple

import cv2
import numpy as np

from inkwatch.layout.analyzer import Layout
from inkwatch.layout.lines import Line
from inkwatch.layout.scale import MM
from inkwatch.reading.formulas.components import PageComponents, enclose_boxes, list_connected_groups, measure_gaps

MAX_VERTICAL_GAP_PX = 4 * MM  # between parts of one formula
MAX_SYMBOL_GAP_PX = 5 * MM

_UNASSIGNED = -1
_MIN_FORMULA_PROBABILITY = 0.3
_MIN_PROBABILITY_AMONG_FORMULAS = 0.03
_MAX_LINE_GAP_PX = 15 * MM  # horizontally, from the end of a line to more of its formula
_MAX_LEADING_GAP_PX = 8 * MM  # less, because a question's number may stand before a line
_MIN_VERTICAL_OVERLAP_FRACTION = 0.4
_MIN_STACKED_OVERLAP_FRACTION = 0.5  # horizontally
_OUTLIER_MARGIN_PX = 0.5 * MM
_MIN_BLANK_BAND_PX = 0.5 * MM
_MIN_CLUSTER_HEIGHT_PX = 1.5 * MM
_MIN_CLUSTER_PROBABILITY = 0.05
_MAX_CANDIDATE_COUNT = 1000  # More loose strokes than this are noise, and clustering takes quadratic time.
_READING_ORDER_SCALE_PX = 100 * MM


class Row(NamedTuple):
    is_member: np.ndarray  # for each component
    line_box: np.ndarray | None  # None for a cluster
    position: float  # in the reading order of the layout's lines


class _Assignment(NamedTuple):
    """For each component, the index of the nearest line or `_UNASSIGNED`, and whether it is outside that line."""

    line_indices: np.ndarray
    is_outside: np.ndarray


def _get_formula_probability(layout: Layout, line: Line) -> float:
    """Consult the formula map as well as `line.kind`, which is "isolated" for any short line far from others."""
    if line.kind in ("formula", "field"):
        return float(line.kind == "formula")
    probabilities = layout.maps.channels["formula"]
    columns, rows = np.minimum(line.path / layout.maps.cell_size, np.array(probabilities.shape[::-1]) - 1).astype(int).T
    return float(probabilities[rows, columns].mean())


def find_overlapping_lines(boxes: np.ndarray) -> np.ndarray:
    """Return whether each two line `boxes` are near each other, and share much of their vertical extent."""
    x_gaps, y_gaps = measure_gaps(boxes)
    heights = boxes[:, 3] - boxes[:, 1]
    return (x_gaps < _MAX_LINE_GAP_PX) & (-y_gaps > _MIN_VERTICAL_OVERLAP_FRACTION * np.minimum.outer(heights, heights))


def _assign_to_lines(lines: list[Line], boxes: np.ndarray) -> _Assignment:
    centers = (boxes[:, :2] + boxes[:, 2:]) / 2
    costs, y_gaps = np.empty((2, len(lines), len(boxes)))
    for index, line in enumerate(lines):
        y_offsets = np.interp(centers[:, 0], *line.path.T) - centers[:, 1]
        extents = np.where(y_offsets > 0, line.above, line.below)
        y_gaps[index] = abs(y_offsets) - extents
        leading_gaps, trailing_gaps = np.maximum([line.path[0, 0] - boxes[:, 2], boxes[:, 0] - line.path[-1, 0]], 0)
        is_near = (leading_gaps < _MAX_LEADING_GAP_PX) & (trailing_gaps < _MAX_LINE_GAP_PX)
        is_near &= y_gaps[index] < MAX_VERTICAL_GAP_PX
        costs[index] = np.where(is_near, (abs(y_offsets) + leading_gaps + trailing_gaps) / (extents + MM), np.inf)
    line_indices, is_assigned = costs.argmin(0), np.isfinite(costs.min(0))
    is_outside = y_gaps[line_indices, np.arange(len(boxes))] > _OUTLIER_MARGIN_PX
    return _Assignment(np.where(is_assigned, line_indices, _UNASSIGNED), is_outside | ~is_assigned)


def _find_formula_like(layout: Layout, boxes: np.ndarray) -> np.ndarray:
    """Return whether the layout network sees a trace of a formula in each of `boxes`."""
    probabilities = cv2.dilate(layout.maps.channels["formula"], np.ones((3, 3), np.uint8))
    cell_boxes = (boxes / layout.maps.cell_size).astype(int).tolist()
    peaks = [probabilities[y0 : y1 + 1, x0 : x1 + 1].max(initial=0) for x0, y0, x1, y1 in cell_boxes]
    return np.array(peaks) > _MIN_CLUSTER_PROBABILITY


def _is_detached(components: PageComponents, assignment: _Assignment, cluster: np.ndarray) -> bool:
    """Return whether a blank band separates `cluster` from the strokes inside the lines that are nearest to it."""
    is_inner = components.is_stroke & ~assignment.is_outside
    is_inner &= np.isin(assignment.line_indices, assignment.line_indices[cluster])
    if not is_inner.any():
        return True
    _, y_gaps = measure_gaps(np.array([enclose_boxes(components.boxes[indices]) for indices in (cluster, is_inner)]))
    return bool(y_gaps[0, 1] > _MIN_BLANK_BAND_PX)


def _locate_in_reading_order(lines: list[Line], box: np.ndarray) -> float:
    """Return a position just before or after the index of the line that is nearest to `box`."""
    line_boxes = np.array([line.box for line in lines])
    gaps = measure_gaps(np.vstack([box, line_boxes]))[:, 0, 1:]
    index = int(gaps.clip(0).sum(0).argmin())
    return index + 0.5 * np.tanh((box[1::2].mean() - line_boxes[index, 1::2].mean()) / _READING_ORDER_SCALE_PX)


def _find_cluster_rows(
    lines: list[Line], components: PageComponents, assignment: _Assignment, candidates: np.ndarray
) -> list[Row]:
    """Cluster the components `candidates`. A cluster is a limit, or a formula too short for the layout to trace."""
    if len(candidates) > _MAX_CANDIDATE_COUNT:
        return []
    x_gaps, y_gaps = measure_gaps(components.boxes[candidates])
    clusters = (candidates[group] for group in list_connected_groups((x_gaps < MAX_SYMBOL_GAP_PX) & (y_gaps < 0)))
    return [
        Row(
            is_member=np.isin(np.arange(len(components.boxes)), cluster),
            line_box=None,
            position=_locate_in_reading_order(lines, enclose_boxes(components.boxes[cluster])),
        )
        for cluster in clusters
        if np.ptp(components.boxes[cluster, 1::2]) > _MIN_CLUSTER_HEIGHT_PX
        and _is_detached(components, assignment, cluster)
    ]


def find_formula_lines(layout: Layout) -> np.ndarray:
    """Return the indices of the lines that may be formulas. Less evidence suffices among other formulas."""
    probabilities = np.array([_get_formula_probability(layout, line) for line in layout.lines])
    is_formula = probabilities > _MIN_FORMULA_PROBABILITY
    is_formula_page = 2 * is_formula.sum() > len(is_formula)
    return np.flatnonzero(probabilities > _MIN_PROBABILITY_AMONG_FORMULAS if is_formula_page else is_formula)


def find_rows(layout: Layout, components: PageComponents, formula_indices: np.ndarray) -> list[Row]:
    """Return the rows of a page, in reading order. Lines of `formula_indices` that are side by side form one row."""
    assignment = _assign_to_lines(layout.lines, components.boxes)
    is_outlier = components.is_stroke & assignment.is_outside & np.isin(assignment.line_indices, formula_indices)
    orphans = np.flatnonzero(components.is_stroke & (assignment.line_indices == _UNASSIGNED))
    candidates = np.r_[np.flatnonzero(is_outlier), orphans[_find_formula_like(layout, components.boxes[orphans])]]
    rows = _find_cluster_rows(layout.lines, components, assignment, candidates)

    is_available = components.is_stroke & ~np.any([row.is_member for row in rows], 0)
    boxes = np.array([layout.lines[index].box for index in formula_indices])
    widths = boxes[:, 2] - boxes[:, 0]
    is_stacked = -measure_gaps(boxes)[0] >= _MIN_STACKED_OVERLAP_FRACTION * np.minimum.outer(widths, widths)
    for group in list_connected_groups(find_overlapping_lines(boxes) & ~is_stacked):
        if (is_member := is_available & np.isin(assignment.line_indices, formula_indices[group])).any():
            rows.append(Row(is_member, enclose_boxes(boxes[group]), formula_indices[group[0]]))
    return sorted(rows, key=lambda row: row.position)

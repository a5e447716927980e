"""Decodes the layout network's maps into lines of handwriting in reading order, and into other regions."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from inkwatch.layout.geometry import Box
from inkwatch.layout.image_ops import find_peaks
from inkwatch.layout.scale import MM
from inkwatch.layout.slices import DetectionMaps

_ANSWER_KINDS = ("prose", "formula")
_HANDWRITING_KINDS = (*_ANSWER_KINDS, "field")

_MIN_RIDGE_PROBABILITY = 0.3
_MIN_LINE_PROBABILITY = 0.55  # the mean over a line's ridge cells
_MAX_WORD_GAP_CELLS = 7
_PATH_SMOOTHING_CELLS = 15
_MIN_LINE_LENGTH_PX = 5 * MM
_MAX_FIELD_LENGTH_PX = 85 * MM
_MAX_ISOLATED_LENGTH_PX = {"prose": 100 * MM, "formula": 40 * MM, "field": 0}
_ISOLATION_RADIUS_X_PX = 20 * MM
_ISOLATION_RADIUS_Y_PX = 14 * MM
_MIN_COLUMN_WIDTH_PX = 85 * MM
_MIN_COLUMN_LINE_COUNT = 3
_MIN_REGION_PROBABILITY = 0.6
_MIN_REGION_AREA_CELLS = 40


@dataclass(frozen=True)
class Line:
    """One line of handwriting, in working pixels."""

    kind: str  # prose, formula, field (written in a printed field) or isolated (short, and far from other lines)
    path: np.ndarray  # rows of x and y along the middle of the x-height, from left to right
    above: float  # the extent of the writing above `path`
    below: float
    scale: float = 1  # the magnification of a pasted piece, relative to the rest of its page

    @property
    def is_answer(self) -> bool:
        return self.kind in _ANSWER_KINDS

    @property
    def height(self) -> float:
        return self.above + self.below

    @property
    def length(self) -> float:
        return float(self.path[-1, 0] - self.path[0, 0])

    @property
    def box(self) -> Box:
        xs, ys = self.path.T
        return float(xs[0]), float(ys.min() - self.above), float(xs[-1]), float(ys.max() + self.below)


def _build_line(maps: DetectionMaps, rows: np.ndarray, columns: np.ndarray, refined_rows: np.ndarray) -> Line:
    """Build a line from its ridge cells. `refined_rows` are their rows with sub-cell precision."""
    first_column = columns.min()
    cell_counts = np.bincount(columns - first_column)
    occupied_columns = np.flatnonzero(cell_counts)
    mean_rows = np.bincount(columns - first_column, refined_rows)[occupied_columns] / cell_counts[occupied_columns]
    ys = np.interp(np.arange(len(cell_counts) + 1), occupied_columns, mean_rows)
    ys = cv2.blur(ys[None], (_PATH_SMOOTHING_CELLS, 1), borderType=cv2.BORDER_REFLECT)[0]
    names = (*_HANDWRITING_KINDS, "above", "below")
    means = dict(zip(names, np.mean([maps.channels[name][rows, columns] for name in names], 1).tolist(), strict=True))
    kinds = _HANDWRITING_KINDS if len(cell_counts) * maps.cell_size <= _MAX_FIELD_LENGTH_PX else _ANSWER_KINDS
    return Line(
        kind=max(kinds, key=means.__getitem__),
        path=np.stack([first_column + np.arange(len(ys)), ys + 0.5], 1) * maps.cell_size,
        above=max(means["above"], MM),
        below=max(means["below"], MM),
    )


def _trace_ridges(maps: DetectionMaps) -> list[Line]:
    """Trace the ridges of the handwriting probability, which stay separate even where lines touch."""
    probability = maps.sum_channels(*_HANDWRITING_KINDS)
    smoothed = cv2.GaussianBlur(probability, (9, 5), sigmaX=2.5, sigmaY=0.9)
    is_ridge = find_peaks(smoothed, _MIN_RIDGE_PROBABILITY, (5, 1)) & (probability > _MIN_RIDGE_PROBABILITY)
    rows, columns = np.nonzero(is_ridge)
    if not len(rows):
        return []
    # The vertex of the parabola through each ridge cell and its two vertical neighbors.
    upper = smoothed[np.maximum(rows - 1, 0), columns]
    lower = smoothed[np.minimum(rows + 1, len(smoothed) - 1), columns]
    refined_rows = rows + (lower - upper) / (2 * (2 * smoothed[rows, columns] - upper - lower) + 1e-3)

    bridged_ridges = cv2.dilate(is_ridge.view(np.uint8), np.ones((2, _MAX_WORD_GAP_CELLS), np.uint8))
    line_labels = cv2.connectedComponents(bridged_ridges)[1][rows, columns]
    order = np.argsort(line_labels, kind="stable")
    return [
        _build_line(maps, rows[indices], columns[indices], refined_rows[indices])
        for indices in np.split(order, np.flatnonzero(np.diff(line_labels[order])) + 1)
        if len(indices) * maps.cell_size >= _MIN_LINE_LENGTH_PX
        and probability[rows[indices], columns[indices]].mean() > _MIN_LINE_PROBABILITY
    ]


def _label_isolated_lines(lines: list[Line]) -> list[Line]:
    """Label short lines far from any answer as isolated. They are codes, names, signatures or parts of print."""
    lefts, rights, ys = np.array([(*line.path[[0, -1], 0], line.path[:, 1].mean()) for line in lines]).T
    is_answer = np.array([line.kind != "field" for line in lines])
    labeled_lines = []
    for index, line in enumerate(lines):
        is_near = is_answer & (abs(ys - ys[index]) < _ISOLATION_RADIUS_Y_PX + line.above)
        is_near &= (lefts < rights[index] + _ISOLATION_RADIUS_X_PX) & (rights > lefts[index] - _ISOLATION_RADIUS_X_PX)
        is_isolated = (rights - lefts)[is_near].sum() < _MAX_ISOLATED_LENGTH_PX[line.kind]
        labeled_lines.append(replace(line, kind="isolated") if is_isolated else line)
    return labeled_lines


def _sort_lines(lines: list[Line]) -> list[Line]:
    """Sort lines from top to bottom, and column by column where no line crosses a gutter, as in an open booklet."""
    lines = sorted(lines, key=lambda line: line.path[0, 0])
    starts = np.array([line.path[0, 0] for line in lines])
    ends = np.maximum.accumulate([line.path[-1, 0] for line in lines])
    for split_index in np.flatnonzero(starts[1:] > ends[:-1]) + 1:
        column_width = min(ends[split_index - 1] - starts[0], ends[-1] - starts[split_index])
        column_line_count = min(split_index, len(lines) - split_index)
        if column_width > _MIN_COLUMN_WIDTH_PX and column_line_count >= _MIN_COLUMN_LINE_COUNT:
            return _sort_lines(lines[:split_index]) + _sort_lines(lines[split_index:])
    return sorted(lines, key=lambda line: line.path[:, 1].mean())


def find_lines(maps: DetectionMaps) -> list[Line]:
    """Return the lines of handwriting in reading order."""
    lines = _trace_ridges(maps)
    return _sort_lines(_label_isolated_lines(lines)) if lines else []


def find_regions(maps: DetectionMaps, kind: str) -> list[Box]:
    """Return the bounding boxes of the regions of `kind`, which is "drawing" or "print"."""
    mask = (maps.channels[kind] > _MIN_REGION_PROBABILITY).view(np.uint8)
    if not mask.any():
        return []
    mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((7, 7), np.uint8))
    cell_size = maps.cell_size
    return [
        (x * cell_size, y * cell_size, (x + width) * cell_size, (y + height) * cell_size)
        for x, y, width, height, area in cv2.connectedComponentsWithStats(mask)[2][1:].tolist()
        if area >= _MIN_REGION_AREA_CELLS
    ]

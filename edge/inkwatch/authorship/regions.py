"""Converts a selection of lines to bounding boxes on their pages."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from inkwatch.authorship.paper_features import NumberedLines
from inkwatch.protocol.results import PixelBox

_MIN_COLUMN_GAP_LINE_HEIGHTS = 4


def merge_line_boxes(lines: NumberedLines, line_mask: np.ndarray) -> Iterator[tuple[int, PixelBox]]:
    """Yield a page number and a bounding box for each run of consecutive selected lines within one column."""
    for (is_selected, page_number), indices in groupby(range(len(lines)), lambda i: (line_mask[i], lines[i][0])):
        if not is_selected:
            continue
        line_boxes = np.array([lines[index][1].box for index in indices])
        for column_boxes in _split_columns(line_boxes):
            left, top = column_boxes[:, :2].min(0).tolist()
            right, bottom = column_boxes[:, 2:].max(0).tolist()
            yield page_number, (left, top, right, bottom)


def _split_columns(boxes: np.ndarray) -> list[np.ndarray]:
    """Split `boxes` where two consecutive ones are far apart and overlap in neither x nor y."""
    gaps = np.maximum(boxes[1:, :2] - boxes[:-1, 2:], boxes[:-1, :2] - boxes[1:, 2:])
    line_height = np.median(np.min(boxes[:, 2:] - boxes[:, :2], axis=1))  # the shorter side, at any page rotation
    column_start_mask = (gaps.min(1) > 0) & (gaps.max(1) > _MIN_COLUMN_GAP_LINE_HEIGHTS * line_height)
    return np.split(boxes, np.flatnonzero(column_start_mask) + 1)

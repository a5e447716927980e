"""Places the fixed-size input windows of the writer model along lines of handwriting."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from inkwatch.layout.lines import Line
from inkwatch_engines.windows import WINDOW_FIELD_COUNT, make_window

_MARGIN_PX = 4  # at each end of a line
_MAX_SLOPE = 0.1
# The fractions of a window by which a line may exceed its windows before another column or row is added.
_WIDTH_TOLERANCE = 0.25
_HEIGHT_TOLERANCE = 0.1
_ROW_PITCH_RATIO = 0.85  # of the window height, between the rows of windows that cover a tall formula


def place_windows(lines: Sequence[Line], window_shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Cover each line with windows of `window_shape` (height, width). Return them and the line index of each."""
    windows_by_line = [list(_place_line_windows(line, *window_shape)) for line in lines]
    line_indices = np.repeat(np.arange(len(lines)), np.array([len(windows) for windows in windows_by_line], int))
    windows = np.reshape([*chain.from_iterable(windows_by_line)], (-1, WINDOW_FIELD_COUNT))
    windows[:, :-1] *= np.array([line.scale for line in lines])[line_indices, None]
    return windows.astype(np.float32), line_indices


def _place_line_windows(line: Line, height: int, width: int) -> Iterator[Sequence[float]]:
    """Yield evenly spaced windows that follow the path of `line`. Full-width prose windows also follow its slope.

    Coordinates are divided by `line.scale`.
    """
    path_x, path_y = line.path.T / line.scale
    start_x, length = float(path_x[0]), line.length / line.scale
    filled_width = min(width, round(length) + 2 * _MARGIN_PX)
    window_count = max(1, math.ceil(length / width - _WIDTH_TOLERANCE))
    min_left, max_left = start_x - _MARGIN_PX, float(path_x[-1]) + _MARGIN_PX - filled_width
    centers_x = (start_x + length * (index + 0.5) / window_count for index in range(window_count))
    lefts = [round(min(max(center_x - filled_width / 2, min_left), max_left)) for center_x in centers_x]
    path_ys = np.interp(np.add.outer(lefts, (0, filled_width / 2, filled_width)), path_x, path_y).tolist()
    max_slope = _MAX_SLOPE if line.kind == "prose" and filled_width == width else 0
    row_offsets = _compute_row_offsets(line, height)
    for left, (start_y, middle_y, end_y) in zip(lefts, path_ys, strict=True):
        slope = min(max((end_y - start_y) / filled_width, -max_slope), max_slope)
        for row_offset in row_offsets:
            top = (start_y + 2 * middle_y + end_y) / 4 + row_offset - (height + slope * filled_width) / 2
            yield make_window(left, top, filled_width, slope=slope)


def _compute_row_offsets(line: Line, height: int) -> np.ndarray:
    """Return the vertical offset of each row of windows from the path. Only a tall formula has several rows."""
    row_count = round(line.height / height - _HEIGHT_TOLERANCE) if line.kind == "formula" else 1
    if row_count <= 1:
        return np.zeros(1)
    return (line.below - line.above) / 2 + (np.arange(row_count) - (row_count - 1) / 2) * _ROW_PITCH_RATIO * height

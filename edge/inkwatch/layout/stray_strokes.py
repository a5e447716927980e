"""Finds strokes that the layout network did not account for, and amplifies the faint ones."""

import cv2
import numpy as np

from inkwatch.layout.analyzer import Layout
from inkwatch.layout.geometry import InkImage, resample_scan
from inkwatch.layout.image_ops import build_scale_matrix, compute_quantiles
from inkwatch.layout.scale import INK_LEVEL
from inkwatch_engines.ink import extract_ink

# Lengths are in pixels of the ink image at half size.
_MIN_FAINT_LEVEL = 3
_NOISE_QUANTILE = 0.7
_NOISE_FACTOR = 2
_RULING_LENGTH_PX = 25
_MAX_RULING_LEVEL_RATIO = 1.5
_MIN_STROKE_SIDE_PX = 4
_MAX_STROKE_SIDE_PX = 60
_MIN_OUTLINE_LENGTH_PX = 16
_MIN_CONTENT_PROBABILITY = 0.3
_CONTENT_MARGIN_CELLS = (11, 13)  # the height and width of the kernel that extends a line's core over its letters
_STROKE_LEVEL_QUANTILE = 0.9
_AMPLIFIED_LEVEL = 140
_MIN_DARK_LEVEL = 60
_MIN_DARK_LEVEL_WITHOUT_LINES = 90  # The network misses some light writing, and takes some for print.
_DARK_LEVEL_RATIO = 2.5  # to the level of the faint strokes


def _build_kernel(height: int, width: int) -> np.ndarray:
    return np.ones((height, width), np.uint8)


def _downscale_image(ink: np.ndarray) -> np.ndarray:
    height, width = ink.shape[0] // 2, ink.shape[1] // 2
    return cv2.resize(ink[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)


def _threshold_image(image: np.ndarray, level: float) -> np.ndarray:
    return cv2.threshold(image, level, 255, cv2.THRESH_BINARY)[1]


def _find_content(layout: Layout, dark_mask: np.ndarray) -> np.ndarray:
    """Return the mask of the dark content that the layout network recognized, in the shape of `dark_mask`."""
    scale = int(layout.maps.cell_size) // 2
    dark_cells = cv2.dilate(dark_mask, _build_kernel(scale, scale))[scale // 2 :: scale, scale // 2 :: scale]
    probability = layout.maps.sum_channels("prose", "formula", "field", "print", "drawing")
    row_count, column_count = np.minimum(dark_cells.shape, probability.shape)
    cells = np.zeros(np.add(dark_cells.shape, 1), np.uint8)
    content_mask = probability[:row_count, :column_count] > _MIN_CONTENT_PROBABILITY
    cells[:row_count, :column_count] = dark_cells[:row_count, :column_count] * content_mask
    cells = cv2.dilate(cells, _build_kernel(*_CONTENT_MARGIN_CELLS))
    mask = cv2.resize(cells, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST)
    return mask[: dark_mask.shape[0], : dark_mask.shape[1]]


def _select_strokes(ink: np.ndarray, level: float, excluded_mask: np.ndarray, min_area: float) -> np.ndarray | None:
    """Return the mask of letter-sized shapes above `level`, or None if they cover under `min_area` pixels."""
    mask = cv2.subtract(_threshold_image(ink, level), excluded_mask)
    if cv2.countNonZero(mask) < min_area:
        return None
    # A pixel of solid or dotted ruling is hardly darker than the mean along its row or its column.
    means = cv2.max(cv2.blur(ink, (_RULING_LENGTH_PX, 1)), cv2.blur(ink, (1, _RULING_LENGTH_PX)))
    mask &= cv2.compare(ink, cv2.convertScaleAbs(means, alpha=_MAX_RULING_LEVEL_RATIO, beta=1), cv2.CMP_GT)
    if cv2.countNonZero(mask) < min_area:
        return None
    outlines = [
        outline
        for outline in cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
        if len(outline) >= _MIN_OUTLINE_LENGTH_PX
        and _MIN_STROKE_SIDE_PX <= min(cv2.boundingRect(outline)[2:]) <= _MAX_STROKE_SIDE_PX
    ]
    mask &= cv2.drawContours(np.zeros_like(mask), outlines, -1, (255,), thickness=2)
    return mask if cv2.countNonZero(mask) >= min_area else None


def has_unrecognized_strokes(layout: Layout, min_area: float) -> bool:
    """Return whether dark strokes outside all lines, print and drawings cover `min_area` working pixels."""
    if min(layout.page.ink.shape) < _RULING_LENGTH_PX:
        return False
    small_ink = _downscale_image(layout.page.ink)
    content_mask = _find_content(layout, _threshold_image(small_ink, INK_LEVEL))
    return _select_strokes(small_ink, INK_LEVEL, content_mask, min_area / 4) is not None


def _extract_unclipped_ink(layout: Layout) -> np.ndarray:
    """Return the ink of `layout.page` without the noise threshold, which would erase the faintest strokes."""
    ink = extract_ink(resample_scan(layout.scan, layout.dpi), noise_threshold=0)
    to_gray = np.linalg.inv(build_scale_matrix(layout.scan.size, ink)) @ layout.page.to_scan
    to_gray[:2, 2] += (to_gray[:2, :2].sum(1) - 1) / 2  # from pixel corners to pixel centers
    return cv2.warpAffine(ink, to_gray[:2], layout.page.ink.shape[::-1], flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)


def _measure_noise_level(ink: np.ndarray) -> int:
    return _NOISE_FACTOR * compute_quantiles(np.ascontiguousarray(ink[::8]), (_NOISE_QUANTILE,))[0]


def _find_faint_strokes(layout: Layout, ink: np.ndarray, min_area: float) -> np.ndarray | None:
    small_ink = _downscale_image(ink)
    dark_mask = _threshold_image(small_ink, _MIN_DARK_LEVEL if layout.answer_lines else _MIN_DARK_LEVEL_WITHOUT_LINES)
    content_mask = _find_content(layout, _threshold_image(small_ink, INK_LEVEL) if layout.answer_lines else dark_mask)
    excluded_mask = cv2.max(content_mask, cv2.dilate(dark_mask, _build_kernel(5, 5)))
    return _select_strokes(small_ink, _MIN_FAINT_LEVEL + _measure_noise_level(small_ink), excluded_mask, min_area / 4)


def amplify_faint_strokes(layout: Layout, min_area: float) -> tuple[InkImage, float] | None:
    """Return an image of only the faint ink at normal contrast, and the original level of its strokes.

    Return None if faint strokes outside the dark content cover under `min_area` working pixels.
    """
    if min(layout.page.ink.shape) < _RULING_LENGTH_PX:
        return None
    ink = layout.page.ink if layout.answer_lines else _extract_unclipped_ink(layout)
    stroke_mask = _find_faint_strokes(layout, ink, min_area)
    if stroke_mask is None:
        return None
    if layout.answer_lines:
        ink = _extract_unclipped_ink(layout)
    ink = cv2.subtract(ink, _measure_noise_level(ink))
    rows, columns = np.nonzero(stroke_mask)
    level = max(float(np.quantile(ink[2 * rows, 2 * columns], _STROKE_LEVEL_QUANTILE)), _MIN_FAINT_LEVEL)
    dark_mask = _threshold_image(ink, max(_DARK_LEVEL_RATIO * level, _MIN_DARK_LEVEL))
    content_mask = cv2.resize(_find_content(layout, _downscale_image(dark_mask)), ink.shape[::-1])
    excluded_mask = cv2.max(cv2.dilate(dark_mask, _build_kernel(5, 5)), _threshold_image(content_mask, 0))
    amplified = cv2.subtract(cv2.convertScaleAbs(ink, alpha=max(1, _AMPLIFIED_LEVEL / level)), excluded_mask)
    return InkImage(amplified, layout.page.to_scan), level

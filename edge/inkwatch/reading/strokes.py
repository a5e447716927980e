"""Separates pen strokes from ruled lines and measures them, without a network."""

import cv2
import numpy as np

from inkwatch.layout.geometry import InkImage
from inkwatch.layout.scale import INK_LEVEL

_DEFAULT_MIN_RULE_FRACTION = 0.9
_RULE_KERNEL_LENGTH_PX = 51
_MIN_RULE_LENGTH_PX = 40
_RULE_LEVEL_FACTOR = 1.4  # allows for variations of darkness along a ruled line
_REMNANT_LEVEL_FACTOR = 1.3
_MIN_INK_PIXEL_COUNT = 12
_MAX_SYMBOL_SIZE_IN_STROKE_WIDTHS = 80


def _measure_horizontal_rules(ink: np.ndarray, min_rule_fraction: float) -> np.ndarray:
    """Return the ink level of horizontal ruled lines, including dotted and slightly skewed ones, and 0 elsewhere."""
    bridged = cv2.morphologyEx(cv2.dilate(ink, np.ones((3, 1), np.uint8)), cv2.MORPH_CLOSE, np.ones((1, 7), np.uint8))
    kernel_length = min(_RULE_KERNEL_LENGTH_PX, ink.shape[1] // 2 | 1)
    levels = cv2.morphologyEx(bridged, cv2.MORPH_OPEN, np.ones((1, kernel_length), np.uint8))
    mask = (levels > INK_LEVEL / 3).view(np.uint8)
    min_length = max(min_rule_fraction * ink.shape[1], _MIN_RULE_LENGTH_PX)
    outlines = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    rule_outlines = [outline for outline in outlines if cv2.boundingRect(outline)[2] > min_length]
    rule_mask = mask & cv2.drawContours(np.zeros_like(mask), rule_outlines, -1, (1,), cv2.FILLED)
    return cv2.dilate(levels * rule_mask, np.ones((3, 3), np.uint8))


def _measure_rules(ink: np.ndarray, min_rule_fraction: float) -> np.ndarray:
    """Return, per pixel, the highest ink level that is attributed to a ruled line."""
    horizontal_levels = _measure_horizontal_rules(ink, min_rule_fraction)
    vertical_levels = cv2.transpose(_measure_horizontal_rules(cv2.transpose(ink), min_rule_fraction))
    return cv2.convertScaleAbs(np.maximum(horizontal_levels, vertical_levels), alpha=_RULE_LEVEL_FACTOR)


def find_rule_pixels(ink: np.ndarray, min_rule_fraction: float) -> np.ndarray:
    """Return the mask of the pixels at which a ruled line explains all the ink.

    The ink is averaged across the line first, because the peak of a thin line varies as it drifts between pixel rows.
    No horizontal line counts as darker than the page's typical one, so that a fraction bar on a line is not part of it.
    """

    def find_horizontal(image: np.ndarray, is_level_uniform: bool) -> np.ndarray:
        averaged = cv2.blur(image, (1, 3))
        levels = _measure_horizontal_rules(averaged, min_rule_fraction)
        if is_level_uniform and (samples := levels[:, ::16]).any():
            levels = np.minimum(levels, int(np.median(samples[samples > 0])))
        return cv2.compare(averaged, cv2.convertScaleAbs(levels, alpha=_REMNANT_LEVEL_FACTOR), cv2.CMP_LT)

    horizontal = find_horizontal(ink, is_level_uniform=True)
    return (horizontal | cv2.transpose(find_horizontal(cv2.transpose(ink), is_level_uniform=False))) > 0


def remove_faint_rules(page: InkImage, min_rule_fraction: float = _DEFAULT_MIN_RULE_FRACTION) -> InkImage:
    """Erase ruled lines that span `min_rule_fraction` of the width or height.

    Lines as dark as the pen are kept, because erasing them would break the strokes that cross them.
    """
    rule_levels = _measure_rules(page.ink, min_rule_fraction)
    is_above_rule = page.ink > rule_levels
    stroke_levels = page.ink[is_above_rule & (page.ink > INK_LEVEL)]
    if not stroke_levels.size:
        return page
    return InkImage(page.ink * (is_above_rule | (rule_levels > np.quantile(stroke_levels, 0.9))), page.to_scan)


def find_strokes(ink: np.ndarray, min_rule_fraction: float = _DEFAULT_MIN_RULE_FRACTION) -> np.ndarray:
    """Return a uint8 mask of the pen strokes.

    Lines that span `min_rule_fraction` of the width or height are excluded, unless the image contains nothing else.
    """
    stroke_ink = ink * (ink > _measure_rules(ink, min_rule_fraction))
    if np.count_nonzero(stroke_ink > INK_LEVEL) < _MIN_INK_PIXEL_COUNT:
        stroke_ink = ink
    threshold = max(INK_LEVEL / 2, cv2.threshold(stroke_ink, 0, 1, cv2.THRESH_OTSU)[0])
    return (stroke_ink > threshold).view(np.uint8)


def estimate_height_from_components(component_stats: np.ndarray) -> float:
    """Estimate the digit height in pixels from one or more rows of OpenCV's connected component statistics."""
    widths, heights, areas = component_stats[:, 2:].T
    log_sizes = np.log(np.maximum(heights, np.minimum(widths, 4 * heights) / 2))
    is_above_noise = areas > np.quantile(areas, 0.5, weights=areas**0.5, method="inverted_cdf") / 8
    weights = areas**0.25 * ((is_above_noise & (widths < 3 * heights)) + 1e-3)
    median = np.quantile(log_sizes, 0.5, weights=weights, method="inverted_cdf")
    return float(np.exp(np.average(log_sizes.clip(median - 1, median + 1), weights=weights)))


def estimate_digit_height(ink: np.ndarray) -> float | None:
    """Estimate the digit height in pixels. Return None if `ink` is blank."""
    if np.count_nonzero(ink > INK_LEVEL) < _MIN_INK_PIXEL_COUNT:
        return None
    component_stats = cv2.connectedComponentsWithStats(find_strokes(ink))[2][1:]
    return estimate_height_from_components(component_stats) if len(component_stats) else None


def binarize_ink(ink: np.ndarray) -> np.ndarray:
    """Return a uint8 mask of the ink. The threshold is lowered for a faint image."""
    return (ink > min(INK_LEVEL, ink.max() / 2)).view(np.uint8)


def binarize_text(ink: np.ndarray, min_rule_length: int = _RULE_KERNEL_LENGTH_PX) -> np.ndarray:
    """Return a uint8 mask of the strokes, without unbroken horizontal runs of `min_rule_length` pixels or more.

    Unlike `find_strokes`, this does not mistake a dense line of text that fills the image for a dotted rule.
    """
    mask = (ink > max(INK_LEVEL / 2, cv2.threshold(ink, 0, 1, cv2.THRESH_OTSU)[0])).view(np.uint8)
    kernel = np.ones((1, min_rule_length | 1), np.uint8)
    return mask - cv2.morphologyEx(mask, cv2.MORPH_OPEN, kernel, borderType=cv2.BORDER_CONSTANT, borderValue=(0,))


def is_drawing(ink: np.ndarray, symbol_size: float) -> bool:
    """Return whether the strokes of `ink` are too thin for symbols of `symbol_size` pixels."""
    mask = binarize_ink(ink)
    edges = cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))
    # The mean stroke width is twice the area divided by the perimeter.
    return bool(symbol_size * np.count_nonzero(edges) > _MAX_SYMBOL_SIZE_IN_STROKE_WIDTHS * 2 * np.count_nonzero(mask))

"""Converts font glyphs to pen strokes or bitmaps in which a typical character is about 1 unit wide."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from skimage.morphology import skeletonize

from tools.synth.blocks import TokenStrokes
from tools.synth.fonts import load_font, render_glyph

_FONT_SIZE_PX = 64
_STROKE_POINT_STEP = 3


def get_points(glyph: TokenStrokes | None) -> np.ndarray:
    """Return the points of a glyph that is known to exist and to have ink."""
    assert glyph is not None and glyph.points is not None
    return glyph.points


def find_cursive_fonts(font_directory: Path, subset: str) -> list[Path]:
    """Return the handwriting and script fonts that cover the Fontsource `subset`."""
    patterns = (f"{category}/*-{subset}-400-*" for category in ("handwriting", "script"))
    return sorted(path for pattern in patterns for path in font_directory.glob(pattern))


def _trace_strokes(ink: np.ndarray) -> Iterator[np.ndarray]:
    """Yield polylines along the skeleton of `ink`. A contour visits each pixel twice; only the first visit is kept."""
    contours, _ = cv2.findContours(skeletonize(ink > 70).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    points = np.concatenate(contours)[:, 0]
    boundaries = np.cumsum([len(contour) for contour in contours])[:-1]
    pixel_keys = points @ (1, 1000)
    first_visit_mask = np.zeros(len(points), bool)
    first_visit_mask[np.unique(pixel_keys, return_index=True)[1]] = True
    for contour, mask in zip(np.split(points, boundaries), np.split(first_visit_mask, boundaries), strict=True):
        for start, end in np.flatnonzero(np.diff([0, *mask, 0])).reshape(-1, 2):
            indices = [*range(max(start - 1, 0), end, _STROKE_POINT_STEP), end % len(contour)]
            yield contour[indices].astype(np.float32)


@cache
def _load_unscaled_glyph(font_path: Path, character: str, as_image: bool) -> TokenStrokes | None:
    font = load_font(font_path, _FONT_SIZE_PX)
    ink = render_glyph(character, font)
    if ink is None or ink.max() < 128:
        return None
    x, y, _, _ = font.getbbox(character)
    if as_image:
        left, top, width, height = cv2.boundingRect(ink)
        box = x + left, y + top, x + left + width, y + top + height
        return TokenStrokes.from_image(character, ink[top : top + height, left : left + width], box)
    return TokenStrokes.from_strokes(
        character, [stroke + np.array([x, y], np.float32) for stroke in _trace_strokes(ink)]
    )


@cache
def load_font_glyph(
    font_path: Path, character: str, reference_characters: str, as_image: bool = False
) -> TokenStrokes | None:
    """Return `character` as strokes along its skeleton, or as a bitmap if `as_image`.

    It is scaled and aligned by the median size and center of `reference_characters` in the same font. Return None if
    the font lacks any of these characters.
    """
    glyph = _load_unscaled_glyph(font_path, character, as_image)
    references = [_load_unscaled_glyph(font_path, reference, as_image) for reference in reference_characters]
    if not glyph or not all(references):
        return None
    reference_points = [get_points(reference) for reference in references]
    size = np.median([np.sqrt(np.ptp(points, axis=0).prod()) for points in reference_points])
    center_y = np.median([points[:, 1].min() + np.ptp(points[:, 1]) / 2 for points in reference_points])
    return glyph.with_points(((get_points(glyph) - (0, center_y)) / size).astype(np.float32))

"""Cuts a line out of a page as a straight strip, and locates characters in the strip."""

from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from inkwatch.layout.geometry import Box, InkImage
from inkwatch.reading.crops import normalize_contrast
from inkwatch.reading.strokes import binarize_text

STRIP_HEIGHT_PX = 40
MAX_STRIP_WIDTH_PX = 6144
FRAME_WIDTH_PX = 4

_WIDTH_MULTIPLE_PX = 2 * FRAME_WIDTH_PX
_PADDING_PX = 40  # the network may emit a character some frames away from it
_CORE_ROWS = slice(STRIP_HEIGHT_PX // 3, 2 * STRIP_HEIGHT_PX // 3)
_MAX_HALF_WIDTH_RATIO = 0.9  # of a character's box, relative to the typical distance between characters
_CUT_SEARCH_RATIO = 0.2  # of the distance between two characters, to each side of their midpoint


@dataclass(frozen=True)
class LineRegion:
    """A band of `height` pixels around `path`, which has rows of x and y from left to right."""

    path: np.ndarray
    height: float
    is_print: bool = False
    is_upside_down: bool = False

    @classmethod
    def from_box(cls, box: Box, is_print: bool = False) -> Self:
        x0, y0, x1, y1 = box
        return cls(np.array([[x0, (y0 + y1) / 2], [x1, (y0 + y1) / 2]]), y1 - y0, is_print)

    @property
    def length(self) -> float:
        return float(self.path[-1, 0] - self.path[0, 0])

    @property
    def box(self) -> Box:
        xs, ys = self.path.T
        return float(xs[0]), float(ys.min() - self.height / 2), float(xs[-1]), float(ys.max() + self.height / 2)

    def interpolate_path(self, xs: np.ndarray) -> np.ndarray:
        return np.interp(xs, *self.path.T)

    def crop_middle(self, max_length: float) -> Self:
        center, half_length = self.path[[0, -1], 0].mean(), min(self.length, max_length) / 2
        xs = np.linspace(center - half_length, center + half_length, 8)
        return replace(self, path=np.column_stack([xs, self.interpolate_path(xs)]))


@dataclass(frozen=True)
class Strip:
    """The network's input for one line. Pixel (row, column) lies at `xs[column]`, `ys[row, column]` on the page."""

    ink: np.ndarray
    xs: np.ndarray
    ys: np.ndarray

    def to_page_xs(self, columns: np.ndarray) -> np.ndarray:
        return self.xs[0] + (columns - 0.5) * (self.xs[1] - self.xs[0])

    def to_columns(self, page_xs: np.ndarray) -> np.ndarray:
        return (page_xs - self.xs[0]) / (self.xs[1] - self.xs[0]) + 0.5

    def to_page_box(self, box: tuple[int, int, int, int]) -> Box:
        x0, y0, x1, y1 = box
        xs, ys = self.xs[[x0, x1 - 1]], self.ys[[y0, y1 - 1], (x0 + x1) // 2]
        half_step = abs(self.xs[1] - self.xs[0]) / 2
        return xs.min() - half_step, ys.min() - half_step, xs.max() + half_step, ys.max() + half_step


def cut_strip(page: InkImage, region: LineRegion, stretch: float = 1) -> Strip:
    """Resample `region` of `page` to `STRIP_HEIGHT_PX` rows, `stretch` times as wide, with blank ends."""
    y_step = region.height / STRIP_HEIGHT_PX
    x_step = max(y_step / stretch, region.length / (MAX_STRIP_WIDTH_PX - 3 * _PADDING_PX))
    ink_width = max(1, round(region.length / x_step))
    width = ink_width + 2 * _PADDING_PX + -ink_width % _WIDTH_MULTIPLE_PX
    xs = region.path[0, 0] + (np.arange(width) - _PADDING_PX + 0.5) * x_step
    ys = region.interpolate_path(xs) + (np.arange(STRIP_HEIGHT_PX)[:, None] + 0.5 - STRIP_HEIGHT_PX / 2) * y_step

    x0, y0 = (
        max(0, min(int(values.min()) - 2, side - 1))
        for values, side in zip((xs, ys), page.ink.shape[::-1], strict=True)
    )
    source = page.ink[y0 : max(y0 + 1, int(ys.max()) + 3), x0 : max(x0 + 1, int(xs.max()) + 3)]
    if y_step > 1.2:
        source = cv2.GaussianBlur(source, (0, 0), 0.35 * y_step)
    map_x = np.broadcast_to(xs - x0 - 0.5, ys.shape).astype(np.float32, order="C")
    ink = cv2.remap(source, map_x, (ys - y0 - 0.5).astype(np.float32), cv2.INTER_LINEAR)
    ink[:, :_PADDING_PX] = ink[:, _PADDING_PX + ink_width :] = 0
    ink = normalize_contrast(ink)
    return Strip(ink[::-1, ::-1].copy(), xs[::-1], ys[::-1, ::-1]) if region.is_upside_down else Strip(ink, xs, ys)


def _find_own_strokes(ink: np.ndarray) -> np.ndarray:
    """Return the mask of the strokes, without ruling and without the parts of neighboring lines."""
    component_count, labels = cv2.connectedComponents(binarize_text(ink))
    is_own = np.ones(component_count, bool)
    is_own[labels[[0, -1]]] = False
    is_own[labels[_CORE_ROWS]] = True
    is_own[0] = False
    return is_own[labels].view(np.uint8)


def locate_characters(strip: Strip, centers: np.ndarray) -> list[Box]:
    """Return the page box of the character at each of the ascending columns `centers`.

    Neighbors are separated at the column with the least ink near their midpoint.
    """
    mask = _find_own_strokes(strip.ink)
    width = mask.shape[1]
    centers = centers.clip(0, width - 1)
    column_ink = np.convolve(mask.sum(0), (1, 2, 1), "same")
    distances = np.diff(centers)
    max_half_width = _MAX_HALF_WIDTH_RATIO * (np.median(distances) if len(distances) > 1 else STRIP_HEIGHT_PX / 2)
    cuts = [0]
    for midpoint, distance in zip(centers[:-1] + distances / 2, distances, strict=True):
        radius = _CUT_SEARCH_RATIO * distance
        columns = np.arange(int(midpoint - radius), min(width, int(midpoint + radius) + 1))
        cuts.append(int(columns[np.argmin(column_ink[columns] + 0.3 * abs(columns - midpoint))]))
    boxes = []
    for center, left_cut, right_cut in zip(centers, cuts, [*cuts[1:], width], strict=True):
        left = min(width - 1, max(left_cut, int(center - max_half_width)))
        right = max(left + 1, min(right_cut, int(center + max_half_width)))
        x, y, box_width, box_height = cv2.boundingRect(mask[:, left:right])
        fitted_box = (left + x, y, left + x + box_width, y + box_height)
        boxes.append(strip.to_page_box(fitted_box if box_width else (left, _CORE_ROWS.start, right, _CORE_ROWS.stop)))
    return boxes

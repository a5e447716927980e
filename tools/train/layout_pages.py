"""Per-pixel labels for the layout model, from synthetic pages, real pages and diagrams."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from inkwatch.layout.scale import WORKING_DPI
from inkwatch_engines.ink import extract_ink
from tools.data.pages import Diagram, RealPage
from tools.synth.canvas import MM_PER_INCH, Canvas
from tools.synth.scanner import SCAN_QUALITIES, simulate_scan

KINDS = ("none", "prose", "formula", "field", "drawing", "print")
NOT_HANDWRITING = len(KINDS)  # a partial label: none, drawing or print
LABEL_STRIDE_PX = 2  # At full resolution, the labels would take three times the memory of the ink.

_PIXELS_PER_MM = WORKING_DPI / MM_PER_INCH
_CORE_RADIUS_MM = 1.0  # only a band along a line's center is labeled, which separates touching lines


@dataclass(frozen=True)
class LabeledPage:
    """A page's ink and its labels, at every `LABEL_STRIDE_PX`th row and column.

    The three channels of `labels` are the index in `KINDS`, and the line's extent in pixels above and below its center.
    """

    ink: np.ndarray
    labels: np.ndarray

    @classmethod
    def from_pixel_labels(cls, ink: np.ndarray, labels: np.ndarray) -> Self:
        return cls(ink, labels[::LABEL_STRIDE_PX, ::LABEL_STRIDE_PX].copy())


def label_synthetic_page(rng: np.random.Generator, canvas: Canvas) -> LabeledPage:
    """Simulate a scan of `canvas`, and label its drawings and placed elements."""
    scale = WORKING_DPI / canvas.dpi
    scanned_image = simulate_scan(rng, canvas, rng.choice(SCAN_QUALITIES))
    gray = cv2.resize(scanned_image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    labels = np.zeros((*gray.shape, 3), np.uint8)
    paths = [(path * _PIXELS_PER_MM).astype(np.int32) for path in canvas.drawings]
    cv2.polylines(labels, paths, False, (KINDS.index("drawing"), 0, 0), round(3 * _PIXELS_PER_MM))
    # Print comes first, so that handwriting overwrites it.
    for element in sorted(canvas.elements, key=lambda element: element.kind != "print"):
        x0, y0, x1, y1, center_y = np.array([*element.box, element.midline_y]) * _PIXELS_PER_MM
        if element.kind == "print":
            top, bottom = y0, y1
        else:
            height_fraction = 0.16 if element.kind == "formula" else 0.1
            core_radius = max(_CORE_RADIUS_MM * _PIXELS_PER_MM, (y1 - y0) * height_fraction)
            top, bottom = max(0, center_y - core_radius), center_y + core_radius
        label = np.clip((KINDS.index(element.kind), center_y - y0, y1 - center_y), 0, 255)
        labels[round(top) : round(bottom), round(x0) : round(x1)] = label
    return LabeledPage.from_pixel_labels(extract_ink(gray), labels)


def label_real_page(page: RealPage) -> LabeledPage:
    """Label the annotated lines of `page` as prose, and all other pixels as `NOT_HANDWRITING`."""
    labels = np.full((*page.ink.shape, 3), (NOT_HANDWRITING, 0, 0), np.uint8)
    core_offset = np.array([0, _CORE_RADIUS_MM * _PIXELS_PER_MM - 0.5])
    for line in page.lines:
        y_offsets = line.polygon[:, 1] - np.interp(line.polygon[:, 0], *line.midline.T)
        label = (KINDS.index("prose"), -y_offsets.min(), y_offsets.max())
        core_polygon = np.vstack([line.midline - core_offset, line.midline[::-1] + core_offset])
        cv2.fillPoly(labels, [np.rint(core_polygon).astype(np.int32)], label)
    return LabeledPage.from_pixel_labels(page.ink, labels)


def label_diagram(diagram: Diagram) -> LabeledPage:
    """Label all ink of `diagram`, including its words, as a drawing."""
    labels = np.full((*diagram.ink.shape, 3), (NOT_HANDWRITING, 0, 0), np.uint8)
    stroke_mask = cv2.threshold(diagram.ink, 0, 1, cv2.THRESH_OTSU)[1]
    labels[cv2.dilate(stroke_mask, np.ones((7, 7), np.uint8)) > 0, 0] = KINDS.index("drawing")
    return LabeledPage.from_pixel_labels(diagram.ink, labels)

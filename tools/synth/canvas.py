"""The canvas on which synthetic pages are composed. Positions and lengths are in millimeters unless stated."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from tools.synth.blocks import Block
from tools.synth.line_sample import DPI as SAMPLE_DPI
from tools.synth.line_sample import LineSample
from tools.synth.stroke_renderer import render_block

MM_PER_INCH = 25.4

type Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class LineStyle:
    """The rendering parameters of a line. `pen_width` is in pixels at 300 dpi; None keeps the original ink."""

    pen_width: float | None = None
    size: float = 1.0
    stretch: float = 1.0
    slant: float = 0.0
    opacity: float = 1.0
    blur_mm: float = 0.0

    def measure_line(self, line: LineSample) -> tuple[float, float, float]:
        """Return the width of `line` in this style, and its extents above and below its midline."""
        scale = self.size * MM_PER_INCH / SAMPLE_DPI
        width = line.width * self.stretch + abs(self.slant) * line.height
        return width * scale, line.midline_y * scale, (line.height - line.midline_y) * scale


@dataclass(frozen=True)
class PlacedElement:
    """Text on a canvas. `kind` is `prose`, `formula`, `field` or `print`, and `hand` identifies the writer."""

    kind: str
    box: Box
    midline_y: float
    hand: int = 0


class Canvas:
    """An image of ink opacity from 0 to 255, which records the text elements and drawings on it. It defaults to A4."""

    def __init__(self, dpi: int, width: float = 210, height: float = 297) -> None:
        self.dpi = dpi
        self.width = width
        self.height = height
        self.ink = np.zeros((self.to_pixels(height), self.to_pixels(width)), np.uint8)
        self.elements: list[PlacedElement] = []
        self.drawings: list[np.ndarray] = []

    @classmethod
    def from_shape(cls, row_count: int, column_count: int) -> Self:
        """Create a 300 dpi canvas with the given dimensions in pixels."""
        return cls(SAMPLE_DPI, column_count * MM_PER_INCH / SAMPLE_DPI, row_count * MM_PER_INCH / SAMPLE_DPI)

    def to_pixels(self, millimeters: float) -> int:
        return round(millimeters * self.dpi / MM_PER_INCH)

    def to_millimeters(self, pixels: float) -> float:
        return pixels * MM_PER_INCH / self.dpi

    def paste_ink(self, ink: np.ndarray, x: float, y: float) -> Box:
        """Blend `ink` in with its top left corner at (`x`, `y`), clipped to the canvas, and return its box."""
        left = max(0, self.to_pixels(x))
        top = max(0, self.to_pixels(y))
        target = self.ink[top : top + ink.shape[0], left : left + ink.shape[1]]
        np.maximum(target, ink[: target.shape[0], : target.shape[1]], out=target)
        x0, y0 = self.to_millimeters(left), self.to_millimeters(top)
        return x0, y0, x0 + self.to_millimeters(target.shape[1]), y0 + self.to_millimeters(target.shape[0])

    def paste_printed_text(self, ink: np.ndarray, x: float, y: float) -> float:
        """Paste `ink`, record it as print, and return the x coordinate of its right edge."""
        box = self.paste_ink(ink, x, y)
        self.elements.append(PlacedElement("print", box, (box[1] + box[3]) / 2))
        return box[2]

    def draw_line(
        self,
        line: LineSample,
        style: LineStyle,
        x: float,
        midline_y: float,
        max_width: float,
        kind: str = "prose",
        hand: int = 0,
    ) -> float:
        """Draw `line`, truncated to `max_width`, record it, and return the x coordinate of its right edge."""
        width, ascent, descent = style.measure_line(line)
        scale = style.size * self.dpi / SAMPLE_DPI
        transform = scale * np.array([[style.stretch, -style.slant, max(0, style.slant) * line.height], [0, 1, 0]])
        size = (max(1, self.to_pixels(min(width, max_width))), max(1, self.to_pixels(ascent + descent)))
        ink = cv2.convertScaleAbs(line.render(transform, size, style.pen_width), alpha=style.opacity)
        if style.blur_mm:
            ink = cv2.GaussianBlur(ink, (0, 0), style.blur_mm * self.dpi / MM_PER_INCH)
        box = self.paste_ink(ink, x, midline_y - ascent)
        self.elements.append(PlacedElement(kind, box, box[1] + ascent, hand))
        return box[2]

    def draw_block(self, block: Block, pen_width: float) -> None:
        """Draw the strokes of `block`. Its coordinates and `pen_width` are in pixels."""
        self.paste_ink(render_block(block, self.ink.shape, pen_width), 0, 0)

    def draw_rectangle(
        self, x: float, y: float, width: float, height: float, line_width: float | None, alpha: int = 255
    ) -> None:
        """Draw the outline of a rectangle, or fill it if `line_width` is None."""
        top_left = self.to_pixels(x), self.to_pixels(y)
        bottom_right = self.to_pixels(x + width), self.to_pixels(y + height)
        thickness = cv2.FILLED if line_width is None else max(1, self.to_pixels(line_width))
        cv2.rectangle(self.ink, top_left, bottom_right, (alpha,), thickness)

    def draw_freehand_path(self, rng: np.random.Generator, vertices: np.ndarray, *, is_drawing: bool = True) -> None:
        """Draw a jittered polyline through `vertices`, and record it in `drawings` if `is_drawing`."""
        positions = np.linspace(0, len(vertices) - 1, 40 * min(len(vertices), 5))
        path = np.stack([np.interp(positions, np.arange(len(vertices)), axis) for axis in np.transpose(vertices)], 1)
        path += cv2.GaussianBlur(rng.normal(0, rng.uniform(0, 1.2), path.shape), (1, 25), 0)
        thickness = max(1, self.to_pixels(rng.uniform(0.2, 0.5)))
        pixel_path = (path * self.dpi / MM_PER_INCH).astype(np.int32)
        cv2.polylines(self.ink, [pixel_path], False, (240,), thickness, cv2.LINE_AA)
        if is_drawing:
            self.drawings.append(path)

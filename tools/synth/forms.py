"""Random printed answer forms with ruled lines, headers, barcodes, fields and task text. Lengths are in millimeters."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import ImageFont

from tools.synth.canvas import MM_PER_INCH, Box, Canvas
from tools.synth.fonts import LETTERS, load_font, render_text
from tools.synth.sampling import choose_random, generate_random_text

_MARKER_SIZE_MM = 5


@dataclass(frozen=True)
class Form:
    """The answer area of a form, and the header fields that an invigilator may fill in."""

    answer_box: Box
    field_boxes: list[Box]


class FormRenderer:
    """Prints on one canvas, in the fonts at `font_paths` or, without any, in Pillow's default font."""

    def __init__(self, rng: np.random.Generator, canvas: Canvas, font_paths: Sequence[Path] = ()) -> None:
        self._rng = rng
        self._canvas = canvas
        self._font_paths = font_paths
        self._letters = LETTERS["cyrillic" if font_paths and rng.random() < 0.5 else "latin"]

    def draw_text(self, text: str, x: float, y: float, font_size: float, font_path: Path | None = None) -> float:
        """Print one row of text, and return the x coordinate of its right edge."""
        font_size_px = self._canvas.to_pixels(font_size)
        font = load_font(font_path, font_size_px) if font_path else ImageFont.load_default(font_size_px)
        return self._canvas.paste_printed_text(render_text(text, font), x, y)

    def draw_paragraph(self, x: float, y: float, width: float, row_count: int, font_size: float) -> tuple[float, float]:
        """Print rows of random text, and return the right edge of the last row and the bottom of the paragraph."""
        rng = self._rng
        font_path = choose_random(rng, self._font_paths) if self._font_paths else None
        is_uppercase = rng.random() < 0.2
        row_length = max(3, int(width / font_size * (1.3 if is_uppercase else 1.75)))
        right = x
        for _ in range(row_count):
            text = generate_random_text(rng, self._letters + "1205,.()"[: rng.integers(9)], row_length)
            right = self.draw_text(text.upper() if is_uppercase else text.capitalize(), x, y, font_size, font_path)
            y += font_size * 1.25
        return right, y

    def draw_form(self, header_row_count: int) -> Form:
        """Print a complete form with `header_row_count` rows above its answer area."""
        rng, canvas = self._rng, self._canvas
        left = rng.uniform(5, 18)
        right = canvas.width - rng.uniform(5, 14)
        top, field_boxes = self._draw_header(left, rng.uniform(3, 12), right, header_row_count)
        bottom = canvas.height - rng.uniform(8, 18)
        answer_box = (left, top, right, bottom)
        self._draw_ruled_lines(answer_box)
        if header_row_count:
            self._draw_marker(left, bottom + 1.5)
            self._draw_marker(right - _MARKER_SIZE_MM, bottom + 1.5)
        return Form(answer_box, field_boxes)

    def _draw_marker(self, x: float, y: float) -> None:
        """Draw a filled square like a form's registration mark."""
        self._canvas.draw_rectangle(x, y, _MARKER_SIZE_MM, _MARKER_SIZE_MM, line_width=None)

    def _draw_ruled_lines(self, box: Box) -> None:
        rng, canvas = self._rng, self._canvas
        pattern = rng.choice(["none", "lined", "squared", "dotted", "dots"], p=[0.2, 0.25, 0.25, 0.2, 0.1])
        pitch = rng.uniform(7, 11) if pattern == "lined" else rng.choice([4, 5, 5, 5, 7])
        pitch_px = pitch * canvas.dpi / MM_PER_INCH
        line_width_px = max(1, canvas.to_pixels(rng.uniform(0.08, 0.28)))
        dash_period_px = max(3, canvas.to_pixels(rng.uniform(0.5, 1.4)))
        x0, y0, x1, y1 = map(canvas.to_pixels, box)
        y, x = np.ogrid[: y1 - y0, : x1 - x0]
        row_mask = y % pitch_px < line_width_px
        column_mask = x % pitch_px < line_width_px
        match pattern:
            case "lined":
                mask = row_mask & (x % dash_period_px < dash_period_px * rng.choice([0.5, 1, 1, 1]))
            case "squared":
                mask = row_mask | column_mask
            case "dotted":
                dash_px = dash_period_px * 0.4
                mask = (row_mask & (x % dash_period_px < dash_px)) | (column_mask & (y % dash_period_px < dash_px))
            case "dots":
                mask = (y % pitch_px <= line_width_px) & (x % pitch_px <= line_width_px)
            case _:
                mask = np.zeros((y1 - y0, x1 - x0), bool)
        left, top, right, bottom = box
        canvas.paste_ink(mask * np.uint8(rng.uniform(40, 230)), left, top)
        if rng.random() < 0.6:
            canvas.draw_rectangle(left, top, right - left, bottom - top, rng.uniform(0.15, 0.6))

    def _draw_barcode(self, x: float, y: float) -> float:
        """Draw random modules like a matrix or linear barcode, and return the x coordinate of the right edge."""
        rng, canvas = self._rng, self._canvas
        if rng.random() < 0.35:
            modules = rng.random((25, 25)) < 0.5
            width = height = rng.uniform(10, 18)
        else:
            modules = rng.random((1, 110)) < 0.5
            width, height = rng.uniform(30, 60), rng.uniform(5, 13)
        size = canvas.to_pixels(width), canvas.to_pixels(height)
        return canvas.paste_ink(cv2.resize(modules * np.uint8(255), size, interpolation=cv2.INTER_NEAREST), x, y)[2]

    def _draw_field(self, x: float, y: float, width: float) -> Box:
        """Draw a label followed by a row of cells, a box or an underline, and return the area to write in."""
        rng, canvas = self._rng, self._canvas
        label_right, _ = self.draw_paragraph(x, y + 3.5, rng.uniform(8, 24), 1, rng.uniform(2.6, 4))
        x = label_right + 2
        kind = rng.choice(["cells", "box", "underline"])
        height = rng.uniform(7, 9)
        line_width = rng.uniform(0.12, 0.35)
        alpha = int(rng.uniform(110, 255))
        if kind == "cells":
            cell_pitch = rng.uniform(4.5, 6.5)
            gap = rng.choice([0, 0.8])
            for left in np.arange(x, x + width - 2, cell_pitch):
                canvas.draw_rectangle(left, y, cell_pitch - gap, height, line_width, alpha)
        elif kind == "box":
            canvas.draw_rectangle(x, y, width, height, line_width, alpha)
        else:
            canvas.draw_rectangle(x, y + 7, width, 0, line_width, alpha)
        return x, y, x + width, y + height

    def _draw_header(self, left: float, y: float, right: float, row_count: int) -> tuple[float, list[Box]]:
        """Draw rows of random header elements, and return the bottom of the header and its fields."""
        rng = self._rng
        field_boxes = []
        for _ in range(row_count):
            x = left + rng.uniform(0, 25)
            while x < right - 60:
                match rng.choice(["title", "note", "barcode", "field", "marker"], p=[0.15, 0.15, 0.2, 0.4, 0.1]):
                    case "title":
                        x = self.draw_paragraph(x, y, rng.uniform(40, right - x), 1, rng.uniform(4, 9))[0]
                    case "note":
                        width = rng.uniform(40, right - x)
                        x = self.draw_paragraph(x, y, width, int(rng.integers(1, 4)), rng.uniform(2, 3.4))[0]
                    case "barcode":
                        x = self._draw_barcode(x, y)
                    case "field":
                        field_boxes.append(self._draw_field(x, y, min(rng.uniform(15, 70), right - x - 28)))
                        x = field_boxes[-1][2]
                    case "marker":
                        self._draw_marker(x, y)
                        x += _MARKER_SIZE_MM
                x += rng.uniform(4, 25)
            y += rng.uniform(11, 16)
        return y + 3, field_boxes

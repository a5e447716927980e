"""Training pages for the layout network, with prose, formulas, printed tasks, fields and figures by many writers."""

import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from matplotlib.font_manager import FontProperties
from matplotlib.mathtext import math_to_image
from PIL import Image

from tools.synth import figures
from tools.synth.canvas import Box, Canvas, LineStyle
from tools.synth.corpus import Writer
from tools.synth.forms import FormRenderer
from tools.synth.line_sample import LineSample
from tools.synth.sampling import choose_random

_CANVAS_DPI = 200
_PROSE_GROUP_PROBABILITIES = {"prose": 0.74, "historic": 0.1, "synthetic": 0.1, "font": 0.06}
_SECTION_PROBABILITIES = {"prose": 0.4, "formulas": 0.27, "task": 0.14, "figure": 0.1, "strike_out": 0.03, "gap": 0.06}
_PRINTED_FORMULA_COUNT = 300  # Rendering is slow, so a fixed set of formulas is cached.
_TERM_TEMPLATES = (
    "x^{%s}",
    r"\sqrt{%s}",
    r"\log_2(%s)",
    r"\sin %s",
    r"\cos^2 %s",
    r"\dfrac{%s}{2x-1}",
    r"\left[\dfrac{%s}{3}\right]",
    "%s",
)
_OPERANDS = ("x", "2x", r"7\pi", "a+b", "3", "y-1", r"\alpha", "25", "n", "f(t)")
_OPERATORS = ("+", "-", "=", r"\geq ")


@cache
def _render_printed_formula(seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    latex = "".join(
        rng.choice(_TERM_TEMPLATES) % rng.choice(_OPERANDS) + rng.choice(_OPERATORS) for _ in range(rng.integers(1, 6))
    )
    font = FontProperties(size=rng.uniform(10, 17), math_fontfamily=rng.choice(["stix", "cm", "stixsans"]))
    png = io.BytesIO()
    math_to_image(f"${latex}0$", png, font, _CANVAS_DPI, "png")
    return 255 - np.array(Image.open(png).convert("L"))


def _sample_printed_formula(rng: np.random.Generator) -> np.ndarray:
    return _render_printed_formula(int(rng.integers(_PRINTED_FORMULA_COUNT)))


class AnswerSheetGenerator:
    """Generates answer sheets from the lines of `writers`. Each `_draw` method returns the y at which it ends."""

    def __init__(self, writers: Sequence[Writer], font_paths: Sequence[Path]) -> None:
        self._font_paths = font_paths
        self._formulas = [line for writer in writers if "formulas" in writer.group for line in writer.lines]
        self._prose_writers = [writer for writer in writers if writer.group in _PROSE_GROUP_PROBABILITIES]
        groups = [writer.group for writer in self._prose_writers]
        group_sizes = Counter(groups)
        weights = np.array([_PROSE_GROUP_PROBABILITIES[group] / group_sizes[group] for group in groups])
        self._writer_probabilities = weights / weights.sum()

    def _sample_writer(self, rng: np.random.Generator) -> tuple[list[LineSample], LineStyle]:
        """Return a random writer's lines and a random style to render them in."""
        writer = self._prose_writers[rng.choice(len(self._prose_writers), p=self._writer_probabilities)]
        style = LineStyle(
            pen_width=None if rng.random() < 0.5 else rng.uniform(2.8, 7.5),
            opacity=1 if rng.random() < 0.7 else rng.uniform(0.55, 1),
            size=rng.uniform(0.6, 1.25),
            stretch=rng.uniform(0.85, 1.2),
            slant=rng.normal(0, 0.1),
        )
        return writer.lines, style

    def _fill_field(self, rng: np.random.Generator, canvas: Canvas, box: Box) -> None:
        x0, y0, x1, y1 = box
        lines, style = self._sample_writer(rng)
        line = choose_random(rng, lines)
        max_width = (x1 - x0) * rng.uniform(0.5, 0.95)
        canvas.draw_line(
            line, replace(style, size=min(style.size, 0.95)), x0 + 1, (y0 + y1) / 2 + 0.6, max_width, "field"
        )

    def _draw_prose(self, rng: np.random.Generator, canvas: Canvas, box: Box) -> float:
        left, y, right, bottom = box
        lines, style = self._sample_writer(rng)
        line_pitch = np.median([sum(style.measure_line(line)[1:]) for line in lines]) * rng.uniform(0.62, 1.25)
        for _ in range(rng.integers(1, 8)):
            if y + 1.5 * line_pitch > bottom:
                break
            y += line_pitch
            max_width = (right - left) * (1 if rng.random() < 0.8 else rng.uniform(0.1, 0.7)) - 6
            end_x = canvas.draw_line(choose_random(rng, lines), style, left + rng.uniform(0, 6), y, max(max_width, 9))
            if rng.random() < 0.1:
                figures.cross_out_word(rng, canvas, rng.uniform(left, max(left, end_x - 20)), y)
        return y + line_pitch * rng.uniform(0, 0.5)

    def _draw_formulas(self, rng: np.random.Generator, canvas: Canvas, box: Box) -> float:
        """Draw rows of handwritten formulas, interleaved with words and printed formulas."""
        left, y, right, bottom = box
        lines, prose_style = self._sample_writer(rng)
        style = replace(prose_style, size=prose_style.size * rng.uniform(0.7, 1))
        for _ in range(rng.integers(1, 6)):
            row = [self._formulas[index] for index in rng.integers(len(self._formulas), size=rng.integers(1, 5))]
            ascent, descent = np.max([style.measure_line(formula)[1:] for formula in row], 0).clip(3)
            if y + ascent + descent > bottom:
                break
            x = left + rng.uniform(0, 20)
            y = y + ascent + rng.uniform(-1, 4)
            for formula in row:
                if x < right - 50 and rng.random() < 0.2:
                    x = canvas.draw_line(choose_random(rng, lines), prose_style, x, y, rng.uniform(14, 45)) + 3
                elif x < right - 70 and rng.random() < 0.08:
                    ink = _sample_printed_formula(rng)
                    x = canvas.paste_printed_text(ink, x, y - canvas.to_millimeters(len(ink)) / 2) + 2
                if x < right - 15:
                    x = canvas.draw_line(formula, style, x, y + rng.normal(0, 0.4), right - x, "formula")
                    x += rng.uniform(2, 14)
            y += descent
        return y

    def _draw_task(self, rng: np.random.Generator, canvas: Canvas, renderer: FormRenderer, box: Box) -> float:
        """Draw a printed paragraph, sometimes followed by a printed formula."""
        left, y, right, _ = box
        font_size = rng.uniform(2.6, 5.5)
        x, y = renderer.draw_paragraph(
            left, y + 3, (right - left) * rng.uniform(0.2, 1), int(rng.integers(1, 4)), font_size
        )
        if x < right - 60 and rng.random() < 0.6:
            ink = _sample_printed_formula(rng)
            height = canvas.to_millimeters(len(ink))
            canvas.paste_printed_text(ink, x + 2, y - font_size * 0.7 - height / 2)
            y += height / 2
        return y + 1

    def __call__(self, rng: np.random.Generator) -> Canvas:
        """Generate one answer sheet."""
        canvas = Canvas(_CANVAS_DPI)
        renderer = FormRenderer(rng, canvas, self._font_paths if rng.random() < 0.9 else ())
        form = renderer.draw_form(header_row_count=int(rng.choice([0, 0, 2, 3, 5])))
        for field_box in form.field_boxes:
            if rng.random() < 0.6:
                self._fill_field(rng, canvas, field_box)
        left, y, right, bottom = form.answer_box
        while y < bottom - 22:
            free_box = (left + 2, y, right - 2, bottom)
            match rng.choice(list(_SECTION_PROBABILITIES), p=list(_SECTION_PROBABILITIES.values())):
                case "figure":
                    width = rng.uniform(25, 80)
                    height = min(rng.uniform(15, 50), bottom - y - 4)
                    x = rng.uniform(left, right - width)
                    figures.draw_figure(rng, canvas, (x, y + 4, x + width, y + 4 + height))
                    if x > left + 60:
                        self._draw_prose(rng, canvas, (left + 2, y, x - 2, y + height))
                    y += height + 3
                case "strike_out":
                    top = y + 9
                    y = min(y + rng.uniform(25, 150), bottom)
                    figures.strike_out_space(rng, canvas, (left + 10, top, right - 10, y - 5))
                case "task":
                    y = self._draw_task(rng, canvas, renderer, free_box)
                case "prose":
                    y = self._draw_prose(rng, canvas, free_box) + 0.1
                case "formulas" if self._formulas:
                    y = self._draw_formulas(rng, canvas, free_box) + 0.1
                case _:
                    y += rng.uniform(5, 25)
        return canvas

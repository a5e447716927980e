"""Composes exam papers from lines of handwriting, with ground truth for the writer of each line."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from tools.synth import figures
from tools.synth.canvas import Canvas, LineStyle
from tools.synth.forms import Form, FormRenderer
from tools.synth.line_sample import LineSample
from tools.synth.sampling import choose_random
from tools.synth.scanner import simulate_scan

_SCREEN_DPI = 96
_MIN_HALF_LINE_HEIGHT_MM = 3.5
_CRAMPED_HALF_LINE_HEIGHT_MM = 2.3
_FORMULA_LINE_SPACING = 1.15
_INVIGILATOR_STYLE = LineStyle(pen_width=4.5, size=0.85)
_INVIGILATOR_HAND = -1


@dataclass(frozen=True, kw_only=True)
class StyleChange:
    """An abrupt change to the style of a line. `size`, `stretch` and `opacity` are factors, and `slant` is added."""

    size: float = 1.0
    stretch: float = 1.0
    slant: float = 0.0
    opacity: float = 1.0
    pen_width: float | None = None
    blur_mm: float = 0.0
    is_cramped: bool = False

    def apply(self, style: LineStyle) -> LineStyle:
        return LineStyle(
            pen_width=self.pen_width or style.pen_width,
            size=style.size * self.size,
            stretch=style.stretch * self.stretch,
            slant=style.slant + self.slant,
            opacity=style.opacity * self.opacity,
            blur_mm=self.blur_mm,
        )


@dataclass(frozen=True)
class LineSpec:
    """A line to write on a paper. `hand` identifies its writer, and is 0 for the candidate.

    `kind` is `prose` or `formula` for a line of the answer, `label` for one in a drawing, or `print`.
    """

    line: LineSample
    hand: int = 0
    kind: str = "prose"
    new_page: bool = False
    change: StyleChange = StyleChange()


@dataclass(frozen=True)
class PaperOptions:
    """The properties of a paper that can vary without a change of writer.

    Attributes:
        pen: `own` keeps the original ink, `same` uses one pen width, and `changed` switches pens for some lines.
        scan_quality: One of `scanner.SCAN_QUALITIES`.
        dpi: The resolution at which pages are rendered.
        style_drift: Slant, stretch and size drift from the first line to the last.
        cross_outs: Some words are crossed out.
        rotated: Each page is rotated by a random multiple of 90 degrees.
        rescaled: Each page is rescaled independently and tagged with screen resolution, like an image on a web page.
        header_row_count: The number of printed rows above the answer area.
    """

    pen: str = "same"
    scan_quality: str = "gray"
    dpi: int = 300
    style_drift: bool = False
    cross_outs: bool = False
    rotated: bool = False
    rescaled: bool = False
    header_row_count: int = 3


def _sample_line_styles(rng: np.random.Generator, line_count: int, options: PaperOptions) -> list[LineStyle]:
    pen_width = None if options.pen == "own" else rng.uniform(3.5, 6)
    styles = [LineStyle(pen_width)] * line_count
    if options.pen == "changed":
        start = rng.integers(1, line_count)
        second_pen_style = LineStyle(rng.choice([3.2, 6.8]), opacity=rng.uniform(0.75, 1))
        stop = min(line_count, start + rng.integers(2, line_count + 1))
        for index in range(start, stop):
            styles[index] = second_pen_style
    if options.style_drift:
        slant, stretch, size = rng.uniform((-0.17, -0.05, -0.06), (0.17, 0.17, 0.08))
        drifts = np.linspace(0, 1, line_count) ** rng.uniform(1, 1.6)
        styles = [
            replace(style, slant=slant * drift, stretch=1 + stretch * drift, size=1 + size * drift)
            for style, drift in zip(styles, drifts, strict=True)
        ]
    return styles


def compose_paper(
    rng: np.random.Generator,
    line_specs: Sequence[LineSpec],
    options: PaperOptions,
    font_paths: Sequence[Path] = (),
    invigilator_lines: Sequence[LineSample] = (),
) -> list[Canvas]:
    """Write `line_specs` on as many copies of one random form as they need, and return one canvas per page.

    The form is printed in `font_paths`. Its header fields are filled with the invigilator's lines, if any are given.
    """
    form_seed = rng.integers(1 << 30)
    prose_spacing = rng.uniform(0.7, 1.15)
    pages: list[Canvas] = []

    def add_page() -> Form:
        page = Canvas(options.dpi)
        pages.append(page)
        form = FormRenderer(np.random.default_rng(form_seed), page, font_paths).draw_form(options.header_row_count)
        if invigilator_lines:
            for x0, y0, x1, y1 in form.field_boxes:
                line = choose_random(rng, invigilator_lines)
                midline_y = (y0 + y1) / 2 + 0.6
                page.draw_line(line, _INVIGILATOR_STYLE, x0 + 1, midline_y, (x1 - x0) * 0.9, "field", _INVIGILATOR_HAND)
        return form

    left, top, right, bottom = add_page().answer_box
    y = top + 2
    figure_index = rng.integers(4 * len(line_specs))  # One paper in four gets a figure.
    styles = _sample_line_styles(rng, len(line_specs), options)
    for index, (spec, style) in enumerate(zip(line_specs, styles, strict=True)):
        if index == figure_index and y + 50 < bottom:
            x = rng.uniform(left + 5, right - 70)
            figures.draw_figure(rng, pages[-1], (x, y + 5, x + 60, y + 40))
            y += 45
        style = LineStyle() if spec.kind == "print" else spec.change.apply(style)
        _, ascent, descent = style.measure_line(spec.line)
        spacing = prose_spacing if spec.kind == "prose" else _FORMULA_LINE_SPACING
        min_half_height = _CRAMPED_HALF_LINE_HEIGHT_MM if spec.change.is_cramped else _MIN_HALF_LINE_HEIGHT_MM
        if spec.new_page or y + ascent * spacing + descent > bottom:
            y = add_page().answer_box[1] + 3
        y += max(ascent * spacing, min_half_height)
        x = left + rng.uniform(2, 6)
        if spec.kind == "label":
            x = rng.uniform(left + 20, left + 80)
            pages[-1].draw_freehand_path(rng, np.array([[x - 3, y], [x - 15, y + 4], [x + 30, y + descent + 1]]))
        end_x = pages[-1].draw_line(spec.line, style, x, y, right - left - 8, spec.kind, spec.hand)
        if options.cross_outs and rng.random() < 0.25:
            figures.cross_out_word(rng, pages[-1], rng.uniform(left, max(left, end_x - 20)), y)
        y += max(descent * spacing, min_half_height)
    if y + 40 < bottom and rng.random() < 0.4:
        figures.strike_out_space(rng, pages[-1], (left + 12, y + 12, right - 12, bottom - 8))
    return pages


def _sample_page_transform(
    rng: np.random.Generator, width: int, height: int, options: PaperOptions
) -> tuple[np.ndarray, tuple[int, int]]:
    """Return the 2x3 transform from a page of `width` by `height` pixels to its scan, and the size of the scan."""
    quarter_turns = int(rng.integers(4)) if options.rotated else 0
    scan_width, scan_height = (height, width) if quarter_turns % 2 else (width, height)
    scale = 1.0
    if options.rescaled:
        scale = rng.uniform(0.6, 1.25)
        scan_width = round(scan_width * scale)
        scan_height = round(scan_height * scale * rng.uniform(0.94, 1.3))
    transform = cv2.getRotationMatrix2D((width / 2, height / 2), 90 * quarter_turns + rng.normal(0, 0.7), scale)
    transform[:, 2] += (scan_width - width) / 2, (scan_height - height) / 2
    return transform, (scan_width, scan_height)


def scan_paper(
    rng: np.random.Generator, pages: Sequence[Canvas], options: PaperOptions, output_path: Path
) -> list[dict[str, Any]]:
    """Save a simulated scan of `pages` as one TIFF file.

    Return the ground truth of each answer line: its `page` number, its `box` in pixels of the scan, and its `hand`.
    """
    is_bitonal = options.scan_quality == "bitonal"
    images = []
    ground_truth = []
    for page_number, page in enumerate(pages, 1):
        gray = simulate_scan(rng, page, options.scan_quality)
        height, width = gray.shape
        transform, scan_size = _sample_page_transform(rng, width, height, options)
        gray = cv2.warpAffine(gray, transform, scan_size, borderMode=cv2.BORDER_REPLICATE)
        images.append(Image.fromarray(gray > 127 if is_bitonal else gray))
        for element in page.elements:
            if element.kind in ("prose", "formula"):
                x0, y0, x1, y1 = map(page.to_pixels, element.box)
                corners = np.array([[x0, y0, 1], [x1, y0, 1], [x0, y1, 1], [x1, y1, 1]]) @ transform.T
                box = [round(edge) for edge in (*corners.min(0), *corners.max(0))]
                ground_truth.append({"page": page_number, "box": box, "hand": element.hand})
    encoder_options = {"compression": "group4"} if is_bitonal else {"compression": "jpeg", "quality": 70}
    dpi = _SCREEN_DPI if options.rescaled else options.dpi
    images[0].save(output_path, "TIFF", save_all=True, append_images=images[1:], dpi=(dpi, dpi), **encoder_options)
    return ground_truth

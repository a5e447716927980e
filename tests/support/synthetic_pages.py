"""Images of formulas, worksheets and text, in a synthetic handwriting and a font that no reader was trained on."""

import io
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageFont

from tools.synth.fonts import render_text
from tools.synth.synthetic_writer import SyntheticWriter

HAN_FONT = Path("/usr/share/fonts/truetype/wqy/wqy-zenhei.ttc")

_WRITER_SEED = 20_003
_A5_SHAPE_AT_300_DPI = (2480, 1748)
_HAN_CELL_SIZE_PX = 56


def encode_png(gray, dpi=None):
    buffer = io.BytesIO()
    options = {"dpi": (dpi, dpi)} if dpi else {}
    Image.fromarray(gray).save(buffer, "png", compress_level=1, **options)
    return buffer.getvalue()


def render_handwriting(text, scale=1.0):
    """Return `text` as ink opacity. At a `scale` of 1, digits are about 45 pixels high."""
    writer = SyntheticWriter(_WRITER_SEED)
    writer.x_height = 28
    writer.slant = 0.05
    writer.ligature_probability = 0
    writer.letter_gap = 0.5
    writer.jitter = 0.035
    line = writer.write_line(np.random.default_rng(1), text)
    return line.render(np.eye(2, 3) * scale, (round(line.width * scale), round(line.height * scale)), pen_width=3.5)


def paste_ink(page_ink, ink, x, y):
    """Blend `ink` into `page_ink` with its top left corner at (`x`, `y`), and return the box of its nonzero pixels."""
    target = page_ink[y : y + ink.shape[0], x : x + ink.shape[1]]
    np.maximum(target, ink, out=target)
    left, top, width, height = cv2.boundingRect(ink)
    return x + left, y + top, x + left + width, y + top + height


def render_formula(text):
    """Return a grayscale crop of one handwritten line."""
    return 255 - np.pad(render_handwriting(text), 20)


def render_fraction(numerator, denominator):
    """Return a grayscale crop of a handwritten fraction."""
    ink = np.zeros((190, 260), np.uint8)
    paste_ink(ink, render_handwriting(numerator), 50, 15)
    paste_ink(ink, render_handwriting(denominator), 100, 105)
    return 255 - cv2.line(ink, (30, 92), (225, 90), 255, 3)


def render_formula_page(formulas):
    """Return a grayscale A5 page at 300 dpi with one formula per row, and the box of each formula."""
    ink = np.zeros(_A5_SHAPE_AT_300_DPI, np.uint8)
    boxes = [paste_ink(ink, render_handwriting(text), 250, 400 + 150 * row) for row, text in enumerate(formulas)]
    return 255 - ink, boxes


def render_worksheet(exercises, column_count=2):
    """Return a grayscale page of `exercises` and their boxes. Backquotes enclose handwriting; the rest is printed."""
    ink = np.zeros((900 + 110 * (len(exercises) // column_count), 200 + 520 * column_count), np.uint8)
    font = ImageFont.load_default(46)
    boxes = []
    for index, exercise in enumerate(exercises):
        row, column = divmod(index, column_count)
        x = 100 + 520 * column
        center_y = 200 + 110 * row
        segment_boxes = []
        for segment_index, segment in enumerate(filter(None, exercise.split("`"))):
            segment_ink = render_handwriting(segment, scale=0.9) if segment_index % 2 else render_text(segment, font)
            segment_boxes.append(paste_ink(ink, segment_ink, x, center_y - len(segment_ink) // 2))
            x = segment_boxes[-1][2] + 12
        boxes.append((*np.min(segment_boxes, 0)[:2].tolist(), *np.max(segment_boxes, 0)[2:].tolist()))
    return 245 - (ink * 0.85).astype(np.uint8), boxes


def _get_grid_position(line_index, character_index):
    return 80 + _HAN_CELL_SIZE_PX * character_index, 100 + 90 * line_index


def render_chinese_page(lines, get_position=_get_grid_position, shape=(600, 900)):
    """Return a grayscale page of `lines` and the box of each character, or skip the test if the font is missing.

    `get_position(line_index, character_index)` returns the top left corner of the cell that a character is centered in.
    """
    if not HAN_FONT.exists():
        pytest.skip(f"{HAN_FONT} is missing; install fonts-wqy-zenhei")
    font = ImageFont.truetype(HAN_FONT, 50)
    ink = np.zeros(shape, np.uint8)
    boxes = []
    for line_index, line in enumerate(lines):
        for character_index, character in enumerate(line):
            glyph = render_text(character, font)
            center = np.add(get_position(line_index, character_index), _HAN_CELL_SIZE_PX // 2)
            x, y = np.round(center - np.divide(glyph.shape[::-1], 2)).astype(int)
            boxes.append(paste_ink(ink, glyph, x, y))
    return 255 - ink, boxes


def compute_iou(first_box, second_box):
    """Return the intersection over union of two `(x0, y0, x1, y1)` boxes."""
    top_left = np.maximum(first_box[:2], second_box[:2])
    bottom_right = np.minimum(first_box[2:], second_box[2:])
    intersection = np.prod((bottom_right - top_left).clip(0))
    total_area = sum((x1 - x0) * (y1 - y0) for x0, y0, x1, y1 in (first_box, second_box))
    return intersection / (total_area - intersection)

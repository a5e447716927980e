"""Finds and renders the print and handwriting fonts that `tools/fetch_fonts.sh` downloads."""

from collections import defaultdict
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tools.synth.line_sample import LineSample, build_sample_from_ink
from tools.synth.sampling import generate_random_text

# Letters are repeated in approximate proportion to their frequency.
LETTERS = {
    "latin": "aaabccddeeeeefghhiiijkllmnnnooopqrrsssttttuuvwxyz",
    "cyrillic": "ааабввгдееежзииийккллмнннооооппррссттуфхцчшщыьэюя",
    "greek": "αααάβγδεεέζηηθιιίκλμννξοοόππρρςσστττυφχψω",
}

_NONCHARACTER = "\uffff"  # Every font renders it as its missing-glyph symbol.
_FONT_LINE_LENGTH = 40


@cache
def load_font(path: Path, size_px: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size_px, layout_engine=ImageFont.Layout.BASIC)


def render_text(text: str, font: ImageFont.FreeTypeFont | ImageFont.ImageFont) -> np.ndarray:
    """Render `text` as ink opacity, cropped to its bounding box."""
    x0, y0, x1, y1 = map(int, font.getbbox(text))
    image = Image.new("L", (max(1, x1 - x0), max(1, y1 - y0)))
    ImageDraw.Draw(image).text((-x0, -y0), text, fill=255, font=font)
    return np.array(image)


def render_glyph(character: str, font: ImageFont.FreeTypeFont) -> np.ndarray | None:
    """Render `character` as ink opacity, or return None if `font` has no glyph for it."""
    ink = render_text(character, font)
    if not ink.any() or np.array_equal(ink, render_text(_NONCHARACTER, font)):
        return None
    return ink


def find_print_fonts(font_directory: Path) -> list[Path]:
    return sorted((font_directory / "print").glob("*.ttf"))


def find_handwriting_fonts(font_directory: Path) -> dict[str, dict[str, Path]]:
    """Return the paths of the handwriting fonts, keyed by family and then by alphabet."""
    families: dict[str, dict[str, Path]] = defaultdict(dict)
    for alphabet in LETTERS:
        suffix = f"-{alphabet}-400-normal.woff"
        for path in sorted((font_directory / "handwriting").glob(f"*{suffix}")):
            families[path.name.removesuffix(suffix)][alphabet] = path
    return families


def generate_font_line(
    rng: np.random.Generator, font_path: Path, letters: str, font_size_px: int, shear: np.ndarray
) -> LineSample:
    """Render a line of random `letters`, transformed by the 2x2 matrix `shear` and by an elastic distortion."""
    text = generate_random_text(rng, letters, _FONT_LINE_LENGTH)
    ink = np.pad(render_text(text, load_font(font_path, font_size_px)), ((10, 10), (50, 50)))
    height, width = ink.shape
    output_size = (int(width * shear[0, 0]), height)
    ink = cv2.warpAffine(ink, np.hstack([shear, [[-shear[0, 1] * height / 2], [0]]]), output_size)
    coarse_displacement = rng.normal(0, 2.2, (5, width // 24, 2)).astype(np.float32)
    displacement = cv2.resize(coarse_displacement, output_size, interpolation=cv2.INTER_CUBIC)
    ys, xs = np.indices(ink.shape, np.float32)
    ink_mask = cv2.remap(ink, xs + displacement[..., 0], ys + displacement[..., 1], cv2.INTER_LINEAR) > 100
    x, y, width, height = cv2.boundingRect(ink_mask.view(np.uint8))
    ink_mask = ink_mask[y : y + height, x : x + width]
    return build_sample_from_ink(ink_mask, int(np.median(np.nonzero(ink_mask)[0])))

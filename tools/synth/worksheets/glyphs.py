"""Printed and handwritten characters as blocks. A digit has height 1 and is centered on y = 0."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from string import digits

import cv2
import numpy as np
from skimage.morphology import skeletonize

from tools.data.arithmetic import read_digits, read_mnist_training_digits, read_unattributed_digits
from tools.data.formula_trees import SYMBOL_HEIGHT
from tools.data.formulas import read_formula_records
from tools.data.hanzi import read_hanzi
from tools.data.holdout import is_holdout
from tools.synth.blocks import Block, TokenStrokes
from tools.synth.fonts import find_handwriting_fonts, find_print_fonts, load_font, render_glyph
from tools.synth.sampling import choose_random
from tools.synth.stroke_renderer import jitter_block

type DigitSamples = dict[str, list[Block | np.ndarray]]  # Blocks or scanned ink images, keyed by digit.

HANZI = "米分元角万厘方平时亿秒千毫克公顷吨小立升钟天年月解"

_FONT_SIZE_PX = 56
_MNIST_PROBABILITY = 0.55  # that a style uses MNIST's training part, if present, which has most of the samples
_FORMULA_LABEL_TO_TOKEN = {"\\times": "×", "\\div": "÷", "\\pi": "π", "\\leq": "≤", "\\geq": "≥"}
# The top and bottom of the characters whose height differs from a digit's.
_VERTICAL_EXTENTS = {
    **dict.fromkeys("acmnrsxπ", (-0.2, 0.5)),
    **dict.fromkeys("gy", (-0.2, 0.85)),
    **dict.fromkeys("()[]", (-0.62, 0.62)),
    **dict.fromkeys(HANZI, (-0.65, 0.65)),
    ",": (0.35, 0.8),
}
_SIGN_WIDTHS = dict.fromkeys("+×÷<>≤≥=-≈", 0.7) | {"…": 1.3}
_DOT_HEIGHTS = {".": [0.45], "·": [0.0], ":": [-0.2, 0.25]}


def build_stroke_block(token: str, *paths: Sequence[Sequence[float]] | np.ndarray, is_printed: bool = False) -> Block:
    """Return a block of one token with one stroke for each of `paths`."""
    return Block(
        (TokenStrokes.from_strokes(token, [np.array(path, np.float32) for path in paths], is_printed=is_printed),)
    )


def _build_dots(rng: np.random.Generator, token: str, centers: Sequence[tuple[float, float]]) -> Block:
    return build_stroke_block(token, *(center + rng.normal(0, 0.035, (3, 2)) for center in centers))


@cache
def _load_font_glyph(font_path: Path, character: str, is_printed: bool) -> Block | None:
    """Return `character` as a bitmap scaled by the font's digit height, or None if the font lacks it."""
    font = load_font(font_path, _FONT_SIZE_PX)
    ink = render_glyph(character, font)
    if ink is None:
        return None
    _, digit_top, _, digit_bottom = font.getbbox("0")
    x, y, width, height = cv2.boundingRect(ink)
    top = font.getbbox(character)[1] + y - (digit_top + digit_bottom) / 2
    box = np.array([0, top, width, top + height]) / (digit_bottom - digit_top)
    image = ink[y : y + height, x : x + width]
    return Block((TokenStrokes.from_image(character, image, box.tolist(), is_printed=is_printed),))


@dataclass(frozen=True)
class PrintStyle:
    """The fonts of one worksheet, in order of preference: for numbers, for signs, and then the fallbacks."""

    font_paths: tuple[Path, ...]

    def get_glyph(self, character: str) -> Block:
        """Return `character` in the first suitable font that has it. The minus sign U+2212 is labeled `-`."""
        is_sign = character in _SIGN_WIDTHS or character == "−"
        font_paths = self.font_paths[1:] if is_sign else self.font_paths
        glyph = next(block for path in font_paths if (block := _load_font_glyph(path, character, is_printed=True)))
        if character == "…":
            glyph = glyph.fit_to_box([0, -0.07, 1.6, 0.07])
        return glyph.with_token(character.replace("−", "-"))


class PrintGlyphSource:
    """Samples print styles from the fonts in `font_directory`, favoring upright and Chinese fonts."""

    def __init__(self, font_directory: Path) -> None:
        self._han_fonts = sorted(font_directory.glob("han/*"))
        fonts = [*find_print_fonts(font_directory), *sorted(font_directory.glob("book/*")), *self._han_fonts * 5]
        upright_fonts = [path for path in fonts if not any(word in path.name.lower() for word in ("italic", "oblique"))]
        self._fonts = fonts + upright_fonts * 3

    def sample_style(self, rng: np.random.Generator) -> PrintStyle:
        number_font = choose_random(rng, self._fonts)
        han_font = choose_random(rng, self._han_fonts or self._fonts)
        sign_font = choose_random(rng, (number_font, number_font, han_font, choose_random(rng, self._fonts)))
        return PrintStyle((number_font, sign_font, han_font, *self._fonts))


@dataclass(frozen=True)
class WriterStyle:
    """The handwriting of one worksheet. `pen_width` is in digit heights."""

    digit_samples: DigitSamples
    pen_width: float
    stretch: float
    slant: float
    jitter: float


def _convert_scanned_digit(rng: np.random.Generator, digit: str, image: np.ndarray, pen_width: float) -> Block:
    """Convert a digit image to a block. The scans have thick strokes, so most are thinned to `pen_width`."""
    ink = cv2.resize(image, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
    if rng.random() < 0.8:
        distance_map = cv2.distanceTransform((~skeletonize(ink > 130)).view(np.uint8), cv2.DIST_L2, 3)
        ink = np.minimum(ink * 2.0, 255 * np.clip(pen_width * 20 + 0.8 - distance_map, 0, 1)).astype(np.uint8)
    x, y, width, height = cv2.boundingRect(ink)
    box = 0, 0, max(width, 1), max(height, 1)
    return Block((TokenStrokes.from_image(digit, ink[y : y + height, x : x + width], box),))


def _load_font_digits(font_path: Path) -> DigitSamples:
    glyphs = {digit: _load_font_glyph(font_path, digit, is_printed=False) for digit in digits}
    return {digit: [glyph] if glyph else [] for digit, glyph in glyphs.items()}


class WriterSampler:
    """Samples handwriting styles, and writes characters in them.

    Args:
        data_directory: The data directory with the scanned digits.
        font_directory: The output directory of `tools/fetch_fonts.sh`.
        holdout: Use only the holdout writers' scanned digits, instead of all other scanned and font digits.
        formula_path: A formula file that supplies the pen strokes of digits, letters and signs.
        hanzi_paths: The files that supply the pen strokes of `HANZI`.
    """

    def __init__(
        self,
        data_directory: Path,
        font_directory: Path,
        holdout: bool,
        formula_path: Path,
        hanzi_paths: Sequence[Path],
    ) -> None:
        self._stroke_glyphs: dict[str, list[Block]] = defaultdict(list)
        stroke_writers = self._load_formula_glyphs(formula_path)
        for path in hanzi_paths:
            for character, points, stroke_ends in read_hanzi(path, HANZI):
                self._stroke_glyphs[character].append(Block((TokenStrokes(character, points, stroke_ends),)))

        scan_writers: dict[str, DigitSamples] = defaultdict(lambda: defaultdict(list))
        for writer, digit, image in read_digits(data_directory, lambda writer: is_holdout(writer) == holdout):
            scan_writers[writer][digit].append(image)

        self._writer_groups = [stroke_writers, list(scan_writers.values())]
        self._pooled_samples = [
            {digit: [sample for writer in group for sample in writer[digit]] for digit in digits}
            for group in self._writer_groups
        ]
        self._unattributed_samples: list[DigitSamples] = []
        self._mnist_samples: DigitSamples = {}
        if not holdout:
            self._mnist_samples = {**read_mnist_training_digits(data_directory)}
            font_paths = [family["latin"] for family in find_handwriting_fonts(font_directory).values()]
            self._unattributed_samples += map(_load_font_digits, font_paths)
            self._unattributed_samples += [read_unattributed_digits(data_directory)] * 2 * len(font_paths)

    def _load_formula_glyphs(self, formula_path: Path) -> list[DigitSamples]:
        """Add the single-character symbols to `_stroke_glyphs`, and return the digits of each writer."""
        writers: dict[str, DigitSamples] = defaultdict(lambda: defaultdict(list))
        for record in read_formula_records(formula_path):
            for symbol in record["symbols"]:
                token = _FORMULA_LABEL_TO_TOKEN.get(symbol["label"], symbol["label"])
                if len(token) != 1 or not symbol["strokes"]:
                    continue
                strokes = [np.array(record["strokes"][index]) / SYMBOL_HEIGHT for index in symbol["strokes"]]
                glyph = build_stroke_block(token, *strokes)
                if token != "-" or glyph.size[0] > 3 * glyph.size[1]:
                    self._stroke_glyphs[token].append(glyph)
                digit_samples = writers[record.get("writer") or record["id"][:-2]]
                if token in digits:
                    digit_samples[token].append(glyph)
        return list(writers.values())

    def sample_style(self, rng: np.random.Generator, hard: bool) -> WriterStyle:
        """Sample a writer's style. `hard` makes it narrower and more irregular."""
        group_index = rng.integers(len(self._writer_groups))
        writer = choose_random(rng, self._writer_groups[group_index])
        pooled = self._pooled_samples[group_index]
        # Most writers have few samples of a digit, so the pooled samples of their group add variety.
        digit_samples = {
            digit: writer[digit] if len(writer[digit]) > 1 and rng.random() < 0.5 else pooled[digit] for digit in digits
        }
        if self._unattributed_samples and rng.random() < 0.14:
            digit_samples = choose_random(rng, self._unattributed_samples)
        if self._mnist_samples and rng.random() < _MNIST_PROBABILITY:
            digit_samples = self._mnist_samples
        stretch = rng.uniform(0.45, 1.2) if hard else rng.uniform(0.8, 1.1)
        jitter = rng.uniform(0.8, 1.7) if hard else 0.5
        return WriterStyle(
            digit_samples,
            pen_width=rng.triangular(0.04, 0.07, 0.14),
            stretch=stretch,
            slant=rng.normal(0, 0.08 * jitter),
            jitter=jitter,
        )

    def _sample_shape(self, rng: np.random.Generator, style: WriterStyle, token: str) -> Block:
        """Return a shape for `token` at an arbitrary scale. Signs that the data sets lack are constructed."""
        if token in digits:
            sample = choose_random(rng, style.digit_samples[token])
            return sample if isinstance(sample, Block) else _convert_scanned_digit(rng, token, sample, style.pen_width)
        if token == "≈":
            x = np.linspace(0, 1, 12)
            waves = [np.stack([x, y - np.sin(x * 6.3) * rng.uniform(0.08, 0.18)], 1) for y in (0, 0.4)]
            return build_stroke_block(token, *waves)
        if token == "%":
            angles = np.linspace(0, 6.5, 12)
            circle = np.stack([np.cos(angles), np.sin(angles)], 1) * rng.uniform(0.1, 0.18)
            return build_stroke_block(token, circle + 0.15, [(0.85, 0), (0.1, 1)], circle + 0.8)
        if token == "…":
            dot_count = choose_random(rng, (3, 4, 6))
            return _build_dots(rng, token, [(x, 0) for x in np.linspace(0, 0.3 * dot_count, dot_count)])
        return choose_random(rng, self._stroke_glyphs[token] or self._stroke_glyphs["x"])

    def sample_glyph(self, rng: np.random.Generator, style: WriterStyle, token: str) -> Block:
        """Return `token` handwritten in `style`, centered horizontally on x = 0."""
        if token in _DOT_HEIGHTS:
            return _build_dots(rng, token, [(0, y) for y in _DOT_HEIGHTS[token]])
        glyph = self._sample_shape(rng, style, token)
        size = np.exp(rng.normal(0, 0.1 * style.jitter))
        if token in _SIGN_WIDTHS:
            scale = _SIGN_WIDTHS[token] / max(glyph.size)
            center_y = 0.0
        else:
            if token == "0" and rng.random() < 0.4:
                size *= rng.uniform(0.55, 1)
            top, bottom = _VERTICAL_EXTENTS.get(token, (-0.5, 0.5))
            scale = (bottom - top) / max(glyph.size[1], glyph.size[0] / 1.6)
            center_y = (top + bottom) / 2
        glyph = glyph.translate(*-glyph.center).scale_by(float(scale * size))
        stretch = style.stretch * min(1, 1.05 / glyph.size[0]) if token in digits else 1
        shear = np.array([[stretch, 0], [style.slant, 1]], np.float32)
        glyph = jitter_block(rng, glyph.map_points(lambda points: points @ shear), 0.8 * style.jitter)
        return glyph.translate(0, center_y + rng.normal(0, 0.06 * style.jitter))

"""Sources of random text and of the glyphs to write it with, one for each script.

A character is about 1 unit wide, and y = 0 is the midline of its line.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path
from string import ascii_letters, ascii_lowercase, ascii_uppercase, digits

import numpy as np

from inkwatch.reading.text.postprocessing import is_chinese
from tools.data.formulas import read_formula_records
from tools.data.hanzi import read_hanzi
from tools.synth.blocks import TokenStrokes
from tools.synth.fonts import LETTERS, find_print_fonts
from tools.synth.sampling import choose_random
from tools.synth.text.font_glyphs import find_cursive_fonts, get_points, load_font_glyph

# The 3755 characters of GB 2312 level 1, which is encoded in rows of 94.
_COMMON_HANZI = b"".join(bytes([0xB0 + index // 94, 0xA1 + index % 94]) for index in range(3755)).decode("gb2312")
_ASCII_PUNCTUATION = ".,;:!?()[]-/+=%<>"
_HAN_PUNCTUATION = "、。“”‘’《》…—·×÷"
_LATIN_PUNCTUATION = _ASCII_PUNCTUATION + "'\"_«»&*"
_WORD_JOINING_PUNCTUATION = ("-", "'", "(", "[", "_", "/")  # No space follows these.
_ACCENTED_LETTERS = "àáâäæçèéêëíîïñóôöœùúûüß"
_CYRILLIC_LETTERS = "".join(map(chr, range(ord("а"), ord("я") + 1))) + "ё"

# The characters by which a font is scaled and aligned.
_HAN_REFERENCE = "国的和"
_LATIN_REFERENCE = "xnaeo"
_CYRILLIC_REFERENCE = "хпаео"

_LATIN_PRINT_PROBABILITY = 0.06


@dataclass(frozen=True)
class GlyphStream:
    """An infinite text in one style.

    Attributes:
        glyphs: The characters of the text. The points of a space only give its width.
        compute_advances: Maps the widths of consecutive glyphs to the distances that they occupy in a line.
        ligature_probability: The probability that a stroke connects two adjacent letters.
        is_printed: Whether the text is print and not handwriting.
    """

    glyphs: Iterator[TokenStrokes]
    compute_advances: Callable[[np.ndarray], np.ndarray]
    ligature_probability: float
    is_printed: bool


def _center_glyph(glyph: TokenStrokes, scale: float | np.ndarray, center_y: float = 0) -> TokenStrokes:
    """Scale `glyph`, and move its center to (0, `center_y`)."""
    points = get_points(glyph)
    centered = points - (points.min(0) + points.max(0)) / 2
    return glyph.with_points(centered * np.float32(scale) + np.array([0, center_y], np.float32))


def _normalize_glyph_sizes(glyphs: Sequence[TokenStrokes]) -> dict[str, TokenStrokes]:
    """Even out one writer's glyphs, since isolated characters are taller and vary more than those in a line."""
    sizes = np.array([np.ptp(get_points(glyph), axis=0) for glyph in glyphs]).clip(1)
    median_size = np.median(sizes, 0)
    scales = (0.96, 1.04) / median_size / (sizes / median_size).max(1, keepdims=True) ** 0.6
    return {glyph.token: _center_glyph(glyph, scale) for glyph, scale in zip(glyphs, scales, strict=True)}


class GlyphSource(ABC):
    """The character set, geometry and glyphs of a script.

    Attributes:
        characters: Every character that the source can write.
        size: The size of a typical character in the network's input, in pixels.
        line_pitch_range: The minimum and maximum distance between lines, in characters.
        pen_width_distribution: The minimum, mode and maximum pen width, in pixels of the network's input.
    """

    characters: str
    size: int
    line_pitch_range: tuple[float, float]
    pen_width_distribution = (0.7, 1.3, 2.7)

    @abstractmethod
    def create_stream(self, rng: np.random.Generator, dense: bool) -> GlyphStream:
        """Create a text in a random style. `dense` requests tightly spaced characters of uniform frequency."""


class HanGlyphSource(GlyphSource):
    """Chinese text written with real pen strokes. Digits, letters and punctuation come from fonts and formulas too.

    Args:
        writer_paths: One stroke file per writer.
        sentences: Real sentences to mix with random characters.
        formula_path: A formula file that supplies handwritten digits, letters and signs.
        font_directory: The output directory of `tools/fetch_fonts.sh`.
        font_fraction: The fraction of Chinese characters taken from fonts. If it is 0, each page has a single writer.

    Attributes:
        sentence_fraction: The fraction of phrases that are real sentences.
    """

    characters = _COMMON_HANZI + digits + ascii_letters + _ASCII_PUNCTUATION + _HAN_PUNCTUATION
    size = 32
    line_pitch_range = (1.22, 1.6)
    sentence_fraction = 0.14

    def __init__(
        self,
        writer_paths: Sequence[Path],
        sentences: Sequence[str],
        formula_path: Path,
        font_directory: Path,
        font_fraction: float,
    ) -> None:
        self._character_set = set(self.characters)
        self._sentences = sentences
        self._font_fraction = font_fraction
        self._writers = [
            _normalize_glyph_sizes(list(starmap(TokenStrokes, read_hanzi(path, self._character_set))))
            for path in writer_paths
        ]
        self._handwritten_glyphs: dict[str, list[TokenStrokes]] = defaultdict(list)
        for writer in self._writers:
            for character, glyph in writer.items():
                self._handwritten_glyphs[character].append(glyph)
        for record in read_formula_records(formula_path):
            for symbol in record["symbols"]:
                if symbol["label"] in self._character_set and symbol["strokes"]:
                    strokes = [np.array(record["strokes"][index], np.float32) for index in symbol["strokes"]]
                    self._handwritten_glyphs[symbol["label"]].append(
                        TokenStrokes.from_strokes(symbol["label"], strokes)
                    )
        self._print_fonts = sorted(font_directory.glob("han/*"))
        self._latin_fonts = find_cursive_fonts(font_directory, "latin")
        self._han_fonts = self._print_fonts + 2 * find_cursive_fonts(font_directory, "chinese-simplified")

    def _generate_phrase(self, rng: np.random.Generator, dense: bool) -> str:
        selector = rng.random()
        if not dense and selector < self.sentence_fraction:
            return choose_random(rng, self._sentences)
        if selector > 0.9:
            alphabet = choose_random(rng, (digits, digits, digits, ascii_lowercase, ascii_uppercase))
            return "".join(choose_random(rng, alphabet) for _ in range(rng.integers(1, 6)))
        common_punctuation = choose_random(rng, ",,。、“”")
        any_punctuation = choose_random(rng, _ASCII_PUNCTUATION + _HAN_PUNCTUATION)
        punctuation = choose_random(rng, ("", "", "", common_punctuation, any_punctuation))
        indices = rng.integers(len(_COMMON_HANZI), size=rng.integers(3, 14))
        return "".join(_COMMON_HANZI[index] for index in indices) + punctuation

    def _sample_font_glyph(self, rng: np.random.Generator, character: str) -> TokenStrokes:
        """Return a non-Chinese `character` from a random font that has it, at its size within Chinese text."""
        while True:
            if not character.isascii():
                if glyph := load_font_glyph(choose_random(rng, self._print_fonts), character, _HAN_REFERENCE):
                    return glyph
            elif glyph := load_font_glyph(choose_random(rng, self._latin_fonts), character, _LATIN_REFERENCE):
                scale = np.float32(rng.uniform(0.33, 0.5))
                return glyph.with_points(get_points(glyph) * scale + np.array([0, 0.13], np.float32))

    def _sample_non_han_glyph(self, rng: np.random.Generator, character: str) -> TokenStrokes:
        """Return a glyph with the size and position of a font's glyph and, usually, a handwritten shape."""
        glyph = self._sample_font_glyph(rng, character)
        ys = get_points(glyph)[:, 1]
        size = np.ptp(get_points(glyph), axis=0).max()
        handwritten = self._handwritten_glyphs[character]
        if handwritten and character not in ".·" and rng.random() < (0.8 if character.isalnum() else 0.5):
            glyph = choose_random(rng, handwritten)
        if size < 0.4:
            size = size * rng.uniform(0.8, 1.5)
        scale = min(1.1, size) / max(np.ptp(get_points(glyph), axis=0).max(), 1e-3)
        return _center_glyph(glyph, scale, (ys.min() + ys.max()) / 2 + rng.normal(0, 0.04))

    def create_stream(self, rng: np.random.Generator, dense: bool) -> GlyphStream:
        is_printed = rng.random() < 0.6 * self._font_fraction
        gap = rng.uniform(0.02, 0.1) if dense else rng.triangular(-0.02, 0.08, 0.45)
        writer = choose_random(rng, self._writers)
        print_font = choose_random(rng, self._print_fonts)

        def sample_glyph(character: str) -> TokenStrokes:
            if is_printed and (glyph := load_font_glyph(print_font, character, _HAN_REFERENCE, as_image=True)):
                return glyph
            if not is_chinese(character):
                return self._sample_non_han_glyph(rng, character)
            if rng.random() < self._font_fraction:
                font = choose_random(rng, self._han_fonts)
                if glyph := load_font_glyph(font, character, _HAN_REFERENCE):
                    return glyph
            if self._font_fraction == 0 and character in writer:
                return writer[character]
            return choose_random(rng, self._handwritten_glyphs[character])

        def generate_glyphs() -> Iterator[TokenStrokes]:
            while True:
                for character in self._generate_phrase(rng, dense):
                    if character not in self._character_set:
                        continue
                    if self._handwritten_glyphs[character] or not is_chinese(character):
                        yield sample_glyph(character)

        def compute_advances(widths: np.ndarray) -> np.ndarray:
            narrow_glyph_padding = np.where(widths < 0.3, rng.uniform(0, 0.35, len(widths)), 0)
            return widths + narrow_glyph_padding + gap + rng.normal(0, 0.04 + gap / 4, len(widths)).clip(-0.1)

        return GlyphStream(generate_glyphs(), compute_advances, ligature_probability=0, is_printed=is_printed)


class LatinGlyphSource(GlyphSource):
    """Random Latin or Cyrillic words, written with fonts only. Each page uses a random item of `alphabets`."""

    characters = (
        ascii_letters
        + _ACCENTED_LETTERS
        + "ÀÇÈÉ"
        + _CYRILLIC_LETTERS
        + _CYRILLIC_LETTERS.upper()
        + digits
        + _LATIN_PUNCTUATION
    )
    size = 14
    line_pitch_range = (2.3, 3.8)

    def __init__(self, font_directory: Path, alphabets: Sequence[str] = ("latin", "latin", "cyrillic")) -> None:
        self._alphabets = alphabets
        self._cursive_fonts = {
            alphabet: find_cursive_fonts(font_directory, alphabet) for alphabet in ("latin", "cyrillic")
        }
        self._print_fonts = find_print_fonts(font_directory)

    def _generate_word(self, rng: np.random.Generator, alphabet: str) -> str:
        """Return a word or a number with its trailing punctuation and space."""
        extra_letters = _CYRILLIC_LETTERS if alphabet == "cyrillic" else _ACCENTED_LETTERS + "éééà"
        letters = 3 * LETTERS[alphabet] + extra_letters
        selector = rng.random()
        word = "".join(choose_random(rng, letters) for _ in range(rng.integers(1, 11)))
        if selector < 0.08:
            word = str(rng.integers(10 ** rng.integers(1, 6)))
        elif selector <= 0.11:
            word = word.upper()
        elif selector < 0.3:
            word = word.capitalize()
        candidates = [choose_random(rng, characters) for characters in (".,", ".,-'", _LATIN_PUNCTUATION)]
        punctuation = choose_random(rng, [""] * 7 + candidates)
        separator = "" if punctuation in _WORD_JOINING_PUNCTUATION else " "
        return word + punctuation + separator

    def create_stream(self, rng: np.random.Generator, dense: bool) -> GlyphStream:
        alphabet = choose_random(rng, self._alphabets)
        is_printed = rng.random() < _LATIN_PRINT_PROBABILITY
        primary_font = choose_random(rng, self._print_fonts if is_printed else self._cursive_fonts[alphabet])
        primary_font_probability = rng.uniform(0.2, 1.2)  # Values above 1 give pages in a single font.
        gap = rng.triangular(-0.05, 0.2, 0.5)
        space_width = rng.uniform(0.5, 1.6)
        ligature_probability = 0 if is_printed else choose_random(rng, (0, 0.3, 0.7, 0.95))

        def sample_glyph(character: str) -> TokenStrokes:
            if character == " ":
                return TokenStrokes(" ", np.array([(0, 0), (space_width * rng.uniform(0.6, 1.4), 0)], np.float32), (2,))
            is_cyrillic = character.lower() in _CYRILLIC_LETTERS
            reference = _CYRILLIC_REFERENCE if is_cyrillic else _LATIN_REFERENCE
            fonts = self._print_fonts if is_printed else self._cursive_fonts["cyrillic" if is_cyrillic else "latin"]
            font = primary_font if is_printed or rng.random() < primary_font_probability else choose_random(rng, fonts)
            while not (glyph := load_font_glyph(font, character, reference, as_image=is_printed)):
                font = choose_random(rng, fonts)
            return glyph.with_points(get_points(glyph) * np.float32(0.8))

        def generate_glyphs() -> Iterator[TokenStrokes]:
            while True:
                for character in self._generate_word(rng, alphabet):
                    if character == " " or character in self.characters:
                        yield sample_glyph(character)

        def compute_advances(widths: np.ndarray) -> np.ndarray:
            return np.maximum(widths + gap + rng.normal(0, 0.02 if is_printed else 0.08, len(widths)), 0.42)

        return GlyphStream(generate_glyphs(), compute_advances, ligature_probability, is_printed)

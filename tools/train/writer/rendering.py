"""Renders lines of real, recombined, synthetic and printed writing into strips at 150 dpi.

A strip has the shape (pens, STRIP_HEIGHT, width), with one plane for each of `PEN_WIDTHS`. Each `render_*` function
returns the strips of one source, each with the name of its script label.
"""

from collections import defaultdict
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from tools.data.formulas import Formula, Symbol, read_all_formula_records, read_formulas
from tools.data.holdout import is_holdout
from tools.data.line_banks import BankWriter
from tools.data.pages import read_real_pages
from tools.synth import fonts
from tools.synth.composite_lines import CompositeLineGenerator
from tools.synth.glyphs import ALPHABETS
from tools.synth.line_sample import LineSample, build_sample_from_ink, build_sample_from_strokes
from tools.synth.sampling import generate_random_text
from tools.synth.synthetic_writer import SyntheticWriter
from tools.synth.typeset_formulas import typeset_random_formula

STRIP_HEIGHT = 72
PEN_WIDTHS = (None, 3.0, 4.8, 6.8)  # pixels at 300 dpi; None is the original ink

type LabeledStrips = list[tuple[str, np.ndarray]]

_FORMULA_SCALE = 0.46
_TALL_FORMULA_HEIGHT = 170  # pixels at 300 dpi; a taller formula gives two strips
_GRAY_LINES_PER_PAGE = 5
_MIN_GRAY_LINE_LENGTH = 300
_RECOMBINED_SOURCE_COUNT = 4
_RECOMBINED_FORMULA_COUNT = 28
_STRETCHED_SYMBOLS = ("-", r"\sqrt")  # their length depends on the formula
_PRINTED_ALPHABETS = (fonts.LETTERS["latin"], fonts.LETTERS["cyrillic"], "0123456789xxyyab++--==()<>")


def _render_line(line: LineSample, scale: float = 0.5, offset: float = 0) -> np.ndarray:
    transform = np.array([[scale, 0, 4], [0, scale, STRIP_HEIGHT / 2 - scale * (line.midline_y + offset)]])
    size = round(line.width * scale) + 8, STRIP_HEIGHT
    return np.stack([line.render(transform, size, pen_width) for pen_width in PEN_WIDTHS])


def _repeat_for_pens(ink: np.ndarray) -> np.ndarray:
    return np.stack([ink] * len(PEN_WIDTHS))


def _render_formula(strokes: list[np.ndarray]) -> LabeledStrips:
    line = build_sample_from_strokes(strokes)
    offsets = (-line.height / 5, line.height / 5) if line.height > _TALL_FORMULA_HEIGHT else (0,)
    return [("figures", _render_line(line, _FORMULA_SCALE, offset)) for offset in offsets]


@cache
def load_formulas(data_directory: Path) -> dict[str | None, list[Formula]]:
    """Return the formulas by writer. The key None holds those of unknown writers."""
    formulas = defaultdict(list)
    for formula in read_formulas(data_directory):
        formulas[formula.writer].append(formula)
    return formulas


@cache
def _load_training_symbols(data_directory: Path) -> dict[str | None, dict[str, list[Symbol]]]:
    """Return the symbols by writer and label, without those of holdout writers."""
    symbols: dict[str | None, dict[str, list[Symbol]]] = defaultdict(lambda: defaultdict(list))
    for writer, formulas in load_formulas(data_directory).items():
        if not (writer and is_holdout(writer)):
            for symbol in (symbol for formula in formulas for symbol in formula.symbols):
                symbols[writer][symbol.label].append(symbol)
    return symbols


def extract_gray_strips(data_directory: Path) -> dict[str, list[np.ndarray]]:
    """Return a few lines of each writer with their real ruling, neighboring lines and ink texture."""
    strips = defaultdict(list)
    for page in read_real_pages(data_directory):
        paths = [line.midline for line in page.lines if not line.is_page_code]
        paths = [path for path in paths if np.ptp(path[:, 0]) > _MIN_GRAY_LINE_LENGTH]
        for path in paths[:: max(1, len(paths) // _GRAY_LINES_PER_PAGE)][:_GRAY_LINES_PER_PAGE]:
            xs = np.arange(path[0, 0], path[-1, 0], dtype=np.float32)
            ys = (np.interp(xs, *path.T) + np.arange(STRIP_HEIGHT)[:, None] - STRIP_HEIGHT / 2).astype(np.float32)
            strips[page.writer].append(cv2.remap(page.ink, np.tile(xs, (STRIP_HEIGHT, 1)), ys, cv2.INTER_LINEAR))
    return strips


def render_scanned_writer(writer: BankWriter, label: str, gray_strips: list[np.ndarray]) -> LabeledStrips:
    strips = [_render_line(build_sample_from_ink(ink, middle)) for ink, middle in writer.read_frames()]
    return [(label, strip) for strip in (*strips, *map(_repeat_for_pens, gray_strips))]


def render_formula_writer(data_directory: Path, writer: str) -> LabeledStrips:
    return [strip for formula in load_formulas(data_directory)[writer] for strip in _render_formula(formula.strokes)]


def _fit_symbol(symbol: Symbol, target: Symbol) -> list[np.ndarray]:
    """Return the strokes of `symbol` at the position and size of `target`."""
    size, target_size = (np.ptp(np.concatenate(item.strokes), axis=0) + 4 for item in (symbol, target))
    scale = target_size / size if symbol.label in _STRETCHED_SYMBOLS else target_size.max() / size.max()
    return [stroke * scale + target.center for stroke in symbol.strokes]


def render_recombined_writer(data_directory: Path, seed: int) -> LabeledStrips:
    """Render random formulas in a virtual hand that takes each symbol from one of a few real writers.

    There are too few real writers of formulas: a network that sees only those memorizes their formulas.
    """
    rng = np.random.default_rng(seed)
    symbols, formulas = _load_training_symbols(data_directory), load_formulas(data_directory)
    writers = [writer for writer in symbols if writer]
    candidates = [symbols[writers[index]] for index in rng.permutation(len(writers))]
    forms: dict[str, list[Symbol]] = {}
    strips: LabeledStrips = []
    for _ in range(_RECOMBINED_FORMULA_COUNT):
        templates = formulas[None if None in formulas and rng.random() < 0.5 else rng.choice(writers)]
        strokes = []
        for target in templates[rng.integers(len(templates))].symbols:
            if target.label not in forms:
                sources = [source[target.label] for source in candidates if target.label in source] or [[target]]
                forms[target.label] = sources[rng.integers(min(len(sources), _RECOMBINED_SOURCE_COUNT))]
            strokes += _fit_symbol(forms[target.label][rng.integers(len(forms[target.label]))], target)
        if strokes:
            strips += _render_formula(strokes)
    return strips


def render_synthetic_writer(seed: int) -> LabeledStrips:
    writer, rng = SyntheticWriter(seed), np.random.default_rng(seed)
    lines = [
        (label, writer.write_line(rng, generate_random_text(rng, letters, 38)))
        for label, letters in [*ALPHABETS.items()] * 3
    ]
    return [(label, _render_line(line)) for label, line in lines]


def render_composite_lines(data_directory: Path, seed: int) -> LabeledStrips:
    """Render words in each alphabet, put together from letters that many people wrote in formulas."""
    by_writer = _load_training_symbols(data_directory).values()
    generator = CompositeLineGenerator(symbol for labels in by_writer for forms in labels.values() for symbol in forms)
    rng = np.random.default_rng(seed)
    labels = ("latin", "greek", "greek", "cyrillic", "capitals") * 12
    return [(label, _render_line(generator.generate_line(rng, label))) for label in labels]


def render_handwriting_font(files: dict[str, Path]) -> LabeledStrips:
    """Render lines in each alphabet that `files` has a font file for."""
    rng = np.random.default_rng(0)
    cases = [(label, file, fonts.LETTERS[label]) for label, file in files.items()]
    cases.append(("capitals", files["latin"], fonts.LETTERS["latin"].upper()))
    return [
        (label, _render_line(fonts.generate_font_line(rng, file, letters, int(rng.integers(58, 88)), np.eye(2))))
        for label, file, letters in cases * 12
    ]


def _center_print(ink: np.ndarray, scale: float) -> tuple[str, np.ndarray]:
    ink = cv2.resize(ink, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    transform = np.array([[1, 0, 8], [0, 1, (STRIP_HEIGHT - len(ink)) / 2]])
    return "print", _repeat_for_pens(cv2.warpAffine(ink, transform, (ink.shape[1] + 16, STRIP_HEIGHT)))


def render_printed_text(font_file: Path) -> LabeledStrips:
    rng, font = np.random.default_rng(0), fonts.load_font(font_file, 64)
    texts = [generate_random_text(rng, letters, 40) for letters in _PRINTED_ALPHABETS * 8]
    return [_center_print(fonts.render_text(text, font), rng.uniform(0.3, 0.7)) for text in texts]


def render_typeset_formulas(data_directory: Path, seed: int) -> LabeledStrips:
    rng = np.random.default_rng(seed)
    sources = [record["latex"] for record in read_all_formula_records(data_directory)]
    return [_center_print(typeset_random_formula(rng, sources), rng.uniform(0.3, 0.65)) for _ in range(40)]

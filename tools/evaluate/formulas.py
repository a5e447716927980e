"""Measure the formula reader on test sets of pen strokes, rendered in several ways, and on bitmaps."""

import argparse
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from rapidfuzz.distance import Levenshtein

from inkwatch.layout.image_ops import resize_image
from inkwatch.protocol.results import Formula
from inkwatch.reading.readers import Readers
from inkwatch.scans.loader import read_pages
from tools.data.formulas import read_formula_records
from tools.data.text_lines import read_cyrillic_words
from tools.evaluate.readers import add_models_option, open_readers
from tools.synth.canvas import Canvas
from tools.synth.line_sample import build_sample_from_strokes
from tools.synth.papers import LineSpec, PaperOptions, compose_paper, scan_paper
from tools.synth.sampling import choose_random
from tools.synth.scanner import simulate_scan

type FormulaRecord = dict[str, Any]

_MARGIN_PX = 16
_SUBPIXEL_BITS = 4
_GRID_DPI = 300
_GRID_PITCH_PX = 59  # 5 mm
_COARSE_DPI = 96
_WORD_HEIGHT_PX = 90
_FORMULAS_PER_PAPER = 12
_MAX_LINE_SIZE = (1800, 360)  # in stroke coordinates
_CONFIDENCE_THRESHOLD = 0.8


def _render_alpha(record: FormulaRecord, scale: float, thickness: int) -> np.ndarray:
    points = np.concatenate(record["strokes"]) * scale
    origin = points.min(0) - _MARGIN_PX
    alpha = np.zeros((points.max(0) - origin + _MARGIN_PX).astype(int)[::-1], np.uint8)
    paths = [
        ((np.array([stroke[0], *stroke]) * scale - origin) * (1 << _SUBPIXEL_BITS)).astype(np.int32)
        for stroke in record["strokes"]
    ]
    return cv2.polylines(alpha, paths, False, (255,), thickness, cv2.LINE_AA, _SUBPIXEL_BITS)


def render_clean_image(rng: np.random.Generator, record: FormulaRecord) -> bytes:
    """Return a PNG of `record` on a white background, at a random scale."""
    alpha = _render_alpha(record, rng.uniform(0.6, 1.4), int(rng.integers(2, 4)))
    return cv2.imencode(".png", 255 - alpha)[1].tobytes()


def _prepend_word(word: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    word = resize_image(word, min(_WORD_HEIGHT_PX, len(alpha)) / len(word))
    top = (len(alpha) - len(word)) // 2
    return np.hstack([np.pad(word, ((top, len(alpha) - len(word) - top), (_MARGIN_PX, _MARGIN_PX))), alpha])


def render_grid_image(
    rng: np.random.Generator, record: FormulaRecord, dpi: int = _GRID_DPI, word: np.ndarray | None = None
) -> bytes:
    """Return a JPEG of a simulated scan of `record` on slightly skewed grid paper, after the ink `word` if given."""
    alpha = _render_alpha(record, rng.uniform(0.8, 1.1), int(rng.integers(3, 5)))
    if word is not None:
        alpha = _prepend_word(word, alpha)
    y, x = np.indices(alpha.shape)
    skew = rng.normal(0, 0.008)
    horizontal_lines = (y + skew * x + rng.uniform(0, _GRID_PITCH_PX)) % _GRID_PITCH_PX < 2
    vertical_lines = (x - skew * y + rng.uniform(0, _GRID_PITCH_PX)) % _GRID_PITCH_PX < 2
    canvas = Canvas(_GRID_DPI)
    canvas.ink = np.maximum(alpha, (horizontal_lines | vertical_lines) * np.uint8(rng.uniform(50, 170)))
    gray = resize_image(simulate_scan(rng, canvas, "gray"), dpi / _GRID_DPI)
    return cv2.imencode(".jpg", gray, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()


def generate_answer_sheets(
    rng: np.random.Generator, records: Sequence[FormulaRecord]
) -> Iterator[tuple[bytes, list[dict]]]:
    """Yield the scan of each synthetic paper, with the page and box of each of the `records` written on it."""
    for paper_records in batched(records, _FORMULAS_PER_PAPER, strict=False):
        line_specs = [
            LineSpec(
                build_sample_from_strokes([np.array(stroke) * 0.9 for stroke in record["strokes"]]), kind="formula"
            )
            for record in paper_records
        ]
        canvases = compose_paper(rng, line_specs, PaperOptions())
        with tempfile.NamedTemporaryFile() as file:
            lines = scan_paper(rng, canvases, PaperOptions(), Path(file.name))
            yield Path(file.name).read_bytes(), lines


def fits_on_line(record: FormulaRecord) -> bool:
    """Return whether `record` is small enough for one line of an answer sheet."""
    return bool((np.ptp(np.concatenate(record["strokes"]), axis=0) < _MAX_LINE_SIZE).all())


def _recognize_images(readers: Readers, images: Iterable[bytes]) -> list[list[Formula]]:
    return [next(readers.read_scans(read_pages(image))).formulas or [] for image in images]


def _is_centered_in(formula: Formula, box: Sequence[float]) -> bool:
    center = np.reshape(formula.box, (2, 2)).mean(0)
    return bool((center > box[:2]).all() and (center < box[2:]).all())


def _recognize_on_answer_sheets(
    readers: Readers, rng: np.random.Generator, records: Sequence[FormulaRecord]
) -> Iterator[list[Formula]]:
    """Yield, for each of `records`, the recognized formulas whose centers are in its box."""
    for content, lines in generate_answer_sheets(rng, records):
        pages = list(readers.read_scans(read_pages(content)))
        for line in lines:
            formulas = pages[line["page"] - 1].formulas or []
            yield [formula for formula in formulas if _is_centered_in(formula, line["box"])]


def _count_token_errors(formulas: Sequence[Formula], expected_latex: str) -> int:
    return Levenshtein.distance(" ".join(formula.latex for formula in formulas).split(), expected_latex.split())


def _print_row(name: str, predictions: Sequence[Sequence[Formula]], records: Sequence[FormulaRecord]) -> None:
    error_counts = np.array(
        [_count_token_errors(formulas, record["latex"]) for formulas, record in zip(predictions, records, strict=True)]
    )
    is_confident = np.array(
        [len(formulas) == 1 and formulas[0].confidence >= _CONFIDENCE_THRESHOLD for formulas in predictions]
    )
    columns = [error_counts == 0, error_counts <= 1, error_counts <= 2, is_confident, error_counts[is_confident] == 0]
    percentages = " | ".join(f"{100 * column.mean():.1f}" for column in columns)
    print(f"| {name} | {len(records)} | {percentages} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path, help="gzipped JSON lines with `id`, `latex` and `strokes`")
    parser.add_argument("--grid", action="store_true", help="also evaluate on scanned grid paper")
    parser.add_argument("--coarse", action="store_true", help=f"also evaluate on grid paper at {_COARSE_DPI} dpi")
    parser.add_argument("--words", type=Path, help="Russian training words; also evaluate after a holdout one")
    parser.add_argument("--pages", action="store_true", help="also evaluate on complete answer sheets")
    parser.add_argument("--bitmaps", type=Path, help="zip file with ID.png for each formula of one of the sets")
    add_models_option(parser)
    arguments = parser.parse_args()
    readers = open_readers("formulas", arguments.models)
    bitmaps = zipfile.Path(arguments.bitmaps) if arguments.bitmaps else None
    print(
        "| Set | Formulas | Exact | At most 1 error | At most 2 "
        f"| Confidence {_CONFIDENCE_THRESHOLD} or more | Exact among those |"
    )
    for path in arguments.sets:
        records = read_formula_records(path)
        name = path.name.partition(".")[0]
        rng = np.random.default_rng(0)
        _print_row(name, _recognize_images(readers, (render_clean_image(rng, record) for record in records)), records)
        if arguments.grid:
            images = (render_grid_image(rng, record) for record in records)
            _print_row(f"{name} on a grid", _recognize_images(readers, images), records)
        if arguments.coarse:
            images = (render_grid_image(rng, record, _COARSE_DPI) for record in records)
            _print_row(f"{name} on a coarse grid", _recognize_images(readers, images), records)
        if arguments.words:
            words = [
                word.ink for word in read_cyrillic_words(arguments.words) if word.is_holdout and word.is_prose_word
            ]
            images = (render_grid_image(rng, record, word=choose_random(rng, words)) for record in records)
            _print_row(f"{name} after a word", _recognize_images(readers, images), records)
        if arguments.pages:
            line_records = list(filter(fits_on_line, records))
            _print_row(f"{name} on pages", list(_recognize_on_answer_sheets(readers, rng, line_records)), line_records)
        if bitmaps and (bitmaps / f"{records[0]['id']}.png").exists():
            images = ((bitmaps / f"{record['id']}.png").read_bytes() for record in records)
            _print_row(f"{name} as bitmaps", _recognize_images(readers, images), records)


if __name__ == "__main__":
    main()

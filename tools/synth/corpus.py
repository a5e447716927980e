"""The training corpus: real and synthetic lines grouped by writer, with a memory-mapped cache."""

import pickle
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tools.data.formulas import read_formulas
from tools.data.holdout import is_holdout
from tools.data.line_banks import list_bank_writers
from tools.synth.fonts import LETTERS, find_handwriting_fonts, generate_font_line
from tools.synth.glyphs import ALPHABETS
from tools.synth.line_sample import LineSample, build_sample_from_ink, build_sample_from_strokes
from tools.synth.sampling import generate_random_text
from tools.synth.synthetic_writer import SyntheticWriter

# The cache pickles `Writer` and `LineSample`. Increment the version when their names or fields change.
_CACHE_VERSION = 3
_SYNTHETIC_WRITER_COUNT = 240
_SYNTHETIC_LINES_PER_SCRIPT = 3
_SYNTHETIC_LINE_LENGTH = 38
_MIN_FORMULAS_PER_WRITER = 8
_FONT_VARIANTS = ((58, 1.3, -0.25), (72, 1, 0), (88, 0.85, 0.25))  # Font size in pixels, stretch and slant.


@dataclass(frozen=True)
class Writer:
    """The lines of one writer.

    Attributes:
        group: One of `prose`, `historic`, `formulas`, `unsigned-formulas`, `synthetic` and `font`.
        scripts: The alphabet of each line, if the writer uses several.
    """

    name: str
    group: str
    lines: list[LineSample]
    scripts: tuple[str, ...] = ()

    @property
    def is_holdout(self) -> bool:
        """Whether the writer is in the holdout set. The pool of unattributed formulas never is."""
        return self.group != "unsigned-formulas" and is_holdout(self.name)


def _read_scanned_writers(data_directory: Path) -> Iterator[Writer]:
    for writer in list_bank_writers(data_directory / "lines"):
        lines = [build_sample_from_ink(ink, midline_y) for ink, midline_y in writer.read_frames()]
        yield Writer(writer.name, writer.group, lines)


def _read_formula_writers(data_directory: Path) -> Iterator[Writer]:
    """Yield each identified writer who has enough formulas, then one pseudo-writer with all other formulas."""
    lines_by_writer: dict[str | None, list[LineSample]] = defaultdict(list)
    for formula in read_formulas(data_directory):
        lines_by_writer[formula.writer].append(build_sample_from_strokes(formula.strokes))
    unattributed_lines = []
    for name, lines in lines_by_writer.items():
        if name and len(lines) >= _MIN_FORMULAS_PER_WRITER:
            yield Writer(name, "formulas", lines)
        else:
            unattributed_lines += lines
    if unattributed_lines:
        yield Writer("unsigned", "unsigned-formulas", unattributed_lines)


def _generate_synthetic_writers() -> Iterator[Writer]:
    rng = np.random.default_rng(0)
    scripts = tuple(script for script in ALPHABETS for _ in range(_SYNTHETIC_LINES_PER_SCRIPT))
    for seed in range(_SYNTHETIC_WRITER_COUNT):
        writer = SyntheticWriter(seed)
        lines = [
            writer.write_line(rng, generate_random_text(rng, ALPHABETS[script], _SYNTHETIC_LINE_LENGTH))
            for script in scripts
        ]
        yield Writer(f"synthetic-{seed}", "synthetic", lines, scripts)


def _generate_font_writers(font_directory: Path) -> Iterator[Writer]:
    rng = np.random.default_rng(0)
    for family, font_paths in find_handwriting_fonts(font_directory).items():
        line_specs = [(script, path, LETTERS[script]) for script, path in font_paths.items()] * 4
        line_specs += [("capitals", font_paths["latin"], LETTERS["latin"].upper())] * 2
        scripts = tuple(script for script, _, _ in line_specs)
        for variant, (font_size, stretch, slant) in enumerate(_FONT_VARIANTS):
            shear = np.array([[stretch, slant], [0, 1]])
            lines = [generate_font_line(rng, path, letters, font_size, shear) for _, path, letters in line_specs]
            yield Writer(f"{family}-{variant}", "font", lines, scripts)


def _write_cache(writers: list[Writer], index_path: Path, pixels_path: Path) -> None:
    """Pickle `writers` with their arrays out of band, so that the arrays can be memory-mapped."""
    buffer_sizes = []
    with pixels_path.open("wb") as pixels_file:
        pickled_writers = pickle.dumps(
            writers, protocol=5, buffer_callback=lambda buffer: buffer_sizes.append(pixels_file.write(buffer.raw()))
        )
    index_path.write_bytes(pickle.dumps((pickled_writers, buffer_sizes)))


def _read_cache(index_path: Path, pixels_path: Path) -> list[Writer]:
    pickled_writers, buffer_sizes = pickle.loads(index_path.read_bytes())
    buffers = np.split(np.memmap(pixels_path, np.uint8, "r"), np.cumsum(buffer_sizes)[:-1])
    return pickle.loads(pickled_writers, buffers=buffers)


def load_corpus(data_directory: Path, work_directory: Path) -> list[Writer]:
    """Return all writers from the cache in `work_directory`.

    A missing cache is built from `data_directory` and the fonts in `work_directory / "fonts"`.
    """
    index_path = work_directory / f"corpus-v{_CACHE_VERSION}.pickle"
    pixels_path = index_path.with_suffix(".pixels")
    if not index_path.exists():
        work_directory.mkdir(parents=True, exist_ok=True)
        writers = [
            *_read_scanned_writers(data_directory),
            *_read_formula_writers(data_directory),
            *_generate_synthetic_writers(),
            *_generate_font_writers(work_directory / "fonts"),
        ]
        _write_cache(writers, index_path, pixels_path)
    return _read_cache(index_path, pixels_path)

"""Builds the cache of strips that the writer model is trained on: one array file for each writer, and an index."""

import pickle
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np

from tools.data.line_banks import list_bank_writers
from tools.synth import fonts
from tools.train.writer import rendering
from tools.train.writer.rendering import LabeledStrips

# How well each script class fits a label. Real lines have no exact one: some are in capitals, and notes hold formulas.
SCRIPT_LABELS: dict[str, dict[str, float]] = {
    **{name: {name: 1} for name in ("latin", "greek", "cyrillic", "capitals", "figures", "print")},
    "real_latin": {"latin": 1, "capitals": 0.9, "figures": 0.1},
    "real_cyrillic": {"cyrillic": 1, "figures": 0.15},
    "real_mixed": {"latin": 1, "cyrillic": 1, "capitals": 1, "figures": 1},
    "real_other": {"greek": 1, "cyrillic": 1},
}
STRIP_MARGIN = 64

_GROUP_LABELS = {"cyrillic": "real_cyrillic", "maths": "real_mixed", "other": "real_other"}
_SYNTHETIC_WRITER_COUNT = 400
_RECOMBINED_WRITER_COUNT = 600
_UNATTRIBUTED_SOURCE_COUNT = 32
_MIN_FORMULA_COUNT = 8
_MIN_INK_FRACTION = 0.018
_MIN_CENTER_COUNT = 150
_CENTER_STEP = 4


@dataclass(frozen=True)
class _Source:
    group: str
    bank: str
    name: str
    render: Callable[[], LabeledStrips]


@dataclass(frozen=True)
class StripFile:
    """One writer's strips, side by side. `centers` are the columns that a window may be centered on.

    `labels` has an index into `SCRIPT_LABELS` for each center. The group `unattributed` holds lines that are not by one
    writer, which train the script and orientation outputs only.
    """

    group: str
    bank: str
    name: str
    file_name: str
    width: int
    centers: np.ndarray
    labels: np.ndarray


def _list_scanned_sources(data_directory: Path) -> Iterator[_Source]:
    gray_strips = rendering.extract_gray_strips(data_directory)
    for writer in (*list_bank_writers(data_directory / "lines"), *list_bank_writers(data_directory / "writers")):
        label = _GROUP_LABELS.get(writer.group, "real_latin")
        render = partial(rendering.render_scanned_writer, writer, label, gray_strips.get(writer.name, []))
        yield _Source(writer.group, writer.bank, writer.name, render)


def _list_formula_sources(data_directory: Path) -> Iterator[_Source]:
    formulas = rendering.load_formulas(data_directory)
    if not formulas:
        return
    for name in formulas:
        if name and len(formulas[name]) >= _MIN_FORMULA_COUNT:
            yield _Source("formulas", "formulas", name, partial(rendering.render_formula_writer, data_directory, name))
    for seed in range(_RECOMBINED_WRITER_COUNT):
        render = partial(rendering.render_recombined_writer, data_directory, seed)
        yield _Source("recombined", "recombined", f"recombined-{seed}", render)
    for seed in range(_UNATTRIBUTED_SOURCE_COUNT):
        render = partial(rendering.render_composite_lines, data_directory, seed)
        yield _Source("unattributed", "composite", f"composite-{seed}", render)
        render = partial(rendering.render_typeset_formulas, data_directory, seed)
        yield _Source("unattributed", "typeset", f"typeset-{seed}", render)


def _list_synthetic_sources(font_directory: Path) -> Iterator[_Source]:
    for seed in range(_SYNTHETIC_WRITER_COUNT):
        yield _Source("synthetic", "synthetic", f"synthetic-{seed}", partial(rendering.render_synthetic_writer, seed))
    for family, files in fonts.find_handwriting_fonts(font_directory).items():
        yield _Source("unattributed", "font", family, partial(rendering.render_handwriting_font, files))
    for file in fonts.find_print_fonts(font_directory):
        yield _Source("unattributed", "print", file.stem, partial(rendering.render_printed_text, file))


def _save_source(output_directory: Path, number: int, source: _Source) -> StripFile | None:
    """Render and save one source. Return None if it has too little writing."""
    cv2.setNumThreads(1)
    label_names, strips = zip(*source.render(), strict=True)
    pixels = np.pad(np.concatenate(strips, 2), ((0, 0), (0, 0), (STRIP_MARGIN, STRIP_MARGIN)))
    labels = np.repeat([list(SCRIPT_LABELS).index(name) for name in label_names], [strip.shape[2] for strip in strips])
    ink_fraction = cv2.blur(pixels[2, 16:-16].mean(0, dtype=np.float32)[None] / 255, (140, 1))[0]
    centers = np.flatnonzero(ink_fraction[::_CENTER_STEP] > _MIN_INK_FRACTION) * _CENTER_STEP
    if len(centers) < _MIN_CENTER_COUNT:
        return None
    np.save(output_directory / f"{number}.npy", pixels)
    return StripFile(
        group=source.group,
        bank=source.bank,
        name=source.name,
        file_name=f"{number}.npy",
        width=pixels.shape[2],
        centers=centers,
        labels=np.pad(labels, STRIP_MARGIN, "edge")[centers].astype(np.uint8),
    )


def build_strips(data_directory: Path, work_directory: Path, with_formulas: bool) -> tuple[Path, list[StripFile]]:
    """Return the directory and the index of the cache in `work_directory`, after rendering it if it does not exist."""
    output_directory = work_directory / ("strips" if with_formulas else "strips-without-formulas")
    index_path = output_directory / "index.pickle"
    if not index_path.exists():
        output_directory.mkdir(parents=True, exist_ok=True)
        sources = [*_list_formula_sources(data_directory)] if with_formulas else []
        sources += [*_list_scanned_sources(data_directory), *_list_synthetic_sources(work_directory / "fonts")]
        with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
            files = pool.map(partial(_save_source, output_directory), range(len(sources)), sources, chunksize=4)
            index_path.write_bytes(pickle.dumps([file for file in files if file]))
    return output_directory, list(pickle.loads(index_path.read_bytes()))

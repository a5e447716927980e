"""Loads the writers that no network is trained on, as lines that fit on an answer sheet."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tools.data.formulas import read_formulas
from tools.data.holdout import is_holdout
from tools.data.line_banks import list_bank_writers
from tools.synth.line_sample import LineSample, build_sample_from_ink, build_sample_from_strokes

# Lengths are in pixels at 300 dpi.
_MIN_LINE_COUNT = 6
_TARGET_LINE_COUNT = 14
_MIN_LINE_WIDTH = 900
_MAX_LINE_WIDTH = 1900
_CUT_SEARCH_WIDTH = 250


@dataclass(frozen=True)
class HoldoutWriter:
    """A writer's lines in order. A forged paper takes its second hand from the same `bank`."""

    name: str
    group: str
    bank: str
    lines: list[LineSample]


def _cut_strip(ink: np.ndarray, line_width: int) -> Iterator[np.ndarray]:
    """Cut a strip of joined lines at the emptiest column before each multiple of about `line_width`."""
    while ink.shape[1] > line_width:
        column_ink = ink[:, line_width - _CUT_SEARCH_WIDTH : line_width].sum(0)
        end = line_width - _CUT_SEARCH_WIDTH + int(np.convolve(column_ink, np.ones(15), "same")[10:-10].argmin()) + 10
        yield ink[:, :end]
        ink = ink[:, end:]
    if ink.shape[1] > _CUT_SEARCH_WIDTH:
        yield ink


def _build_cropped_sample(ink: np.ndarray, middle: int) -> LineSample:
    rows = np.append(np.flatnonzero(ink.any(1)), middle)
    top, bottom = int(rows.min()), int(rows.max())
    return build_sample_from_ink(ink[top : bottom + 1], middle - top)


def _read_all_writers(data_directory: Path) -> Iterator[HoldoutWriter]:
    for writer in list_bank_writers(data_directory / "lines"):
        if is_holdout(writer.name):
            lines = [build_sample_from_ink(ink, middle) for ink, middle in writer.read_frames()]
            yield HoldoutWriter(writer.name, writer.group, writer.bank, lines)
    for writer in list_bank_writers(data_directory / "writers"):
        if is_holdout(writer.name):
            frames = list(writer.read_frames())
            total_width = sum(ink.shape[1] for ink, _ in frames)
            width = int(np.clip(total_width / _TARGET_LINE_COUNT, _MIN_LINE_WIDTH, _MAX_LINE_WIDTH))
            lines = [_build_cropped_sample(line, middle) for ink, middle in frames for line in _cut_strip(ink, width)]
            # The banks of these groups have too few holdout writers to supply second hands by themselves.
            bank = writer.group if writer.group in ("cyrillic", "maths") else writer.bank
            yield HoldoutWriter(writer.name, writer.group, bank, lines)
    formulas = defaultdict(list)
    for formula in read_formulas(data_directory):
        if formula.writer and is_holdout(formula.writer):
            formulas[formula.writer].append(build_sample_from_strokes(formula.strokes))
    for name, lines in formulas.items():
        yield HoldoutWriter(name, "formulas", "formulas", lines)


def load_holdout_writers(data_directory: Path, excluded_names: Collection[str] = ()) -> list[HoldoutWriter]:
    """Return the holdout writers who wrote enough for a paper, without the writers and banks in `excluded_names`."""
    return [
        writer
        for writer in _read_all_writers(data_directory)
        if len(writer.lines) >= _MIN_LINE_COUNT
        and writer.name not in excluded_names
        and writer.bank not in excluded_names
    ]

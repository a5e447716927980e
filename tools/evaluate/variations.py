"""The abrupt changes that a paper can show without a change of writer."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from tools.synth.line_sample import LineSample, build_sample_from_ink
from tools.synth.papers import LineSpec, StyleChange
from tools.synth.sampling import choose_random
from tools.synth.typeset_formulas import typeset_random_formula

# The relative frequency of each variation. `zoomed-pages` is applied when the pages are scanned.
VARIATIONS = {
    "none": 42,
    "page-break": 6,
    "new-occasion": 24,
    "cramped": 6,
    "pasted-piece": 7,
    "zoomed-pages": 7,
    "labels": 4,
    "typeset": 4,
}
_MAX_TYPESET_WIDTH_PX = 1800


def _apply_change(specs: list[LineSpec], start: int, end: int, change: StyleChange) -> list[LineSpec]:
    return [replace(spec, change=change) if start <= index < end else spec for index, spec in enumerate(specs)]


def _choose_change_index(rng: np.random.Generator, specs: list[LineSpec]) -> int:
    """Return the index of an existing page break, or else of a line in the middle of the paper."""
    breaks = [index for index, spec in enumerate(specs) if spec.new_page]
    return breaks[0] if breaks else int(rng.integers(max(2, len(specs) // 3), len(specs) * 4 // 5 + 1))


def _insert_page_break(specs: list[LineSpec], index: int) -> list[LineSpec]:
    return [*specs[:index], replace(specs[index], new_page=True), *specs[index + 1 :]]


def _crop_label(rng: np.random.Generator, line: LineSample) -> LineSample:
    """Return a word or two of `line`."""
    width = 2 * int(rng.integers(50, 200))
    left = 2 * int(rng.integers(max(1, (line.width - width) // 2)))
    original_ink = None if line.original_ink is None else line.original_ink[:, left // 2 : (left + width) // 2]
    return LineSample(line.distance_map[:, left : left + width], line.midline_y, original_ink)


def _typeset_line(rng: np.random.Generator, latex_sources: Sequence[str]) -> LineSample:
    scale = rng.uniform(0.65, 1.2)
    ink = cv2.resize(typeset_random_formula(rng, latex_sources), None, fx=scale, fy=scale)[:, :_MAX_TYPESET_WIDTH_PX]
    return build_sample_from_ink(ink > 110, len(ink) // 2)


def apply_variation(
    rng: np.random.Generator,
    variation: str,
    specs: list[LineSpec],
    label_lines: Sequence[LineSample],
    latex_sources: Sequence[str],
) -> list[LineSpec]:
    """Return `specs` with one of `VARIATIONS`.

    People letter a drawing unlike their running hand, so its labels are cut from another writer's `label_lines`.
    """
    count, index = len(specs), _choose_change_index(rng, specs)
    match variation:
        case "page-break" | "zoomed-pages":
            return _insert_page_break(specs, index)
        case "new-occasion":
            log_size, log_stretch, slant = rng.uniform(-1, 1, 3) * (0.3, 0.24, 0.35)
            change = StyleChange(size=np.exp(log_size), stretch=np.exp(log_stretch), slant=slant)
            change = replace(change, pen_width=choose_random(rng, (None, None, 3.2, 6.5)))
            return _apply_change(
                _insert_page_break(specs, index) if rng.random() < 0.7 else specs, index, count, change
            )
        case "cramped":
            change = StyleChange(size=rng.uniform(0.65, 0.92), stretch=rng.uniform(0.75, 1), is_cramped=True)
            return _apply_change(specs, count - int(rng.integers(2, max(3, count // 3))), count, change)
        case "pasted-piece":
            change = StyleChange(size=np.exp(rng.uniform(-0.42, 0.3)), blur_mm=rng.uniform(0, 0.22))
            change = replace(change, opacity=rng.uniform(0.6, 1))
            start = int(rng.integers(count - 2))
            return _apply_change(specs, start, start + int(rng.integers(2, count // 2 + 2)), change)
        case "labels":
            labels = [_crop_label(rng, choose_random(rng, label_lines)) for _ in range(rng.integers(2, 6))]
            return [*specs[:index], *(LineSpec(label, kind="label") for label in labels), *specs[index:]]
        case "typeset" if latex_sources:
            lines = [_typeset_line(rng, latex_sources) for _ in range(rng.integers(1, 4))]
            index = choose_random(rng, (0, index))
            return [*specs[:index], *(LineSpec(line, kind="print") for line in lines), *specs[index:]]
    return specs

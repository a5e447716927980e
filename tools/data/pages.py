"""Loaders for real pages with annotated lines and for hand-drawn diagrams, as ink at the working resolution."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from inkwatch.layout.scale import WORKING_DPI
from inkwatch_engines.ink import extract_ink

PAGE_DPI = 200

_PAGE_INDEX_PATTERN = "pages/*/index.jsonl"
_MIDLINE_POINT_COUNT = 200


@dataclass(frozen=True)
class RealLine:
    """An annotated line: the left-to-right path through the center of its lowercase letters, and its polygon."""

    midline: np.ndarray
    polygon: np.ndarray
    is_page_code: bool


@dataclass(frozen=True)
class RealPage:
    """A scanned page with its annotated lines."""

    writer: str
    ink: np.ndarray
    lines: list[RealLine]


@dataclass(frozen=True)
class Diagram:
    """A hand-drawn diagram."""

    ink: np.ndarray


def _read_ink(path: Path, scale: float) -> np.ndarray:
    with Image.open(path) as image:
        gray = np.array(image.convert("L"))
    return extract_ink(cv2.resize(gray, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))


def _read_index_records(data_directory: Path, pattern: str) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield the image path and the record of each row in the index files that match `pattern`."""
    for index_path in sorted(data_directory.glob(pattern)):
        for row in index_path.read_text(encoding="utf-8").splitlines():
            record = json.loads(row)
            yield index_path.with_name(record["file"]), record


def _build_line(ink: np.ndarray, annotation: dict[str, Any], scale: float) -> RealLine:
    """Derive the midline by raising the annotated baseline to the height at which the ink is densest."""
    baseline = np.array(sorted(annotation["baseline"])) * scale
    xs = np.linspace(baseline[0, 0], baseline[-1, 0], _MIDLINE_POINT_COUNT)
    ys = np.interp(xs, *baseline.T)
    offsets = np.arange(-4, 24)
    rows = np.clip(ys - offsets[:, None], 0, len(ink) - 1).astype(int)
    columns = np.clip(xs, 0, ink.shape[1] - 1).astype(int)
    weights = ink[rows, columns].mean(1) ** 3 + 1e-6
    midline = np.stack([xs, ys - np.average(offsets, weights=weights)], 1)
    return RealLine(midline, np.array(annotation["polygon"]) * scale, annotation["page_code"])


def find_page_files(data_directory: Path) -> dict[str, list[Path]]:
    """Return the paths of the page images, keyed by writer."""
    paths_by_writer = defaultdict(list)
    for path, record in _read_index_records(data_directory, _PAGE_INDEX_PATTERN):
        paths_by_writer[record["writer"]].append(path)
    return paths_by_writer


def read_real_pages(data_directory: Path) -> Iterator[RealPage]:
    """Yield the pages that have line annotations."""
    scale = WORKING_DPI / PAGE_DPI
    for path, record in _read_index_records(data_directory, _PAGE_INDEX_PATTERN):
        if "lines" in record:
            ink = _read_ink(path, scale)
            yield RealPage(record["writer"], ink, [_build_line(ink, line, scale) for line in record["lines"]])


def read_diagrams(data_directory: Path) -> Iterator[Diagram]:
    """Yield the diagrams, which are stored at the working resolution."""
    for path, _ in _read_index_records(data_directory, "diagrams/index.jsonl"):
        yield Diagram(_read_ink(path, scale=1))

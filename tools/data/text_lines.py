"""Loaders for transcribed images of words and lines, as ink at the line reader's input height."""

import csv
import json
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from inkwatch.layout.scale import INK_LEVEL
from inkwatch.reading.crops import normalize_contrast
from inkwatch.reading.text.strips import STRIP_HEIGHT_PX
from inkwatch_engines.ink import extract_ink
from tools.data.holdout import is_holdout

# The set has no writer ids. The letters of a word's id name its source, so whole sources are held out.
_HOLDOUT_SOURCES = re.compile(r"(gf|iu|lk|vb)\d")
_MIN_PROSE_WORD_LENGTH = 3
_INK_SPREAD_QUANTILES = (0.05, 0.95)
_HEIGHT_TO_INK_SPREAD_RATIO = 2.1
_TRANSCRIPT_MARKUP = re.compile(r"[<>{}\[\]^]")  # for deleted, inserted and illegible text


@dataclass(frozen=True)
class TranscribedImage:
    """Ink of height `STRIP_HEIGHT_PX`, with its text."""

    ink: np.ndarray
    text: str
    is_holdout: bool

    @property
    def is_prose_word(self) -> bool:
        """Whether the text is one word that is too long to pass for a product of variables."""
        return self.text.isalpha() and len(self.text) >= _MIN_PROSE_WORD_LENGTH


def read_word_images(directory: Path) -> Iterator[tuple[np.ndarray, dict[str, str]]]:
    """Yield each gray image of the atlases in `directory`, with its row of `index.csv`."""
    with (directory / "index.csv").open(encoding="utf-8", newline="") as index_file:
        for file_name, rows in groupby(csv.DictReader(index_file), lambda row: row["file"]):
            atlas = np.asarray(cv2.imread(str(directory / file_name), cv2.IMREAD_GRAYSCALE))
            for row in rows:
                x, y, width, height = (int(row[key]) for key in ("x", "y", "width", "height"))
                yield atlas[y : y + height, x : x + width].copy(), row


def is_holdout_word(word_id: str) -> bool:
    return bool(_HOLDOUT_SOURCES.match(word_id))


def _resize_to_strip(ink: np.ndarray) -> np.ndarray:
    size = round(ink.shape[1] * STRIP_HEIGHT_PX / len(ink)), STRIP_HEIGHT_PX
    return normalize_contrast(cv2.resize(ink, size, interpolation=cv2.INTER_LINEAR))


def read_cyrillic_words(directory: Path) -> list[TranscribedImage]:
    return [
        TranscribedImage(_resize_to_strip(extract_ink(gray)), " ".join(row["text"].split()), is_holdout_word(row["id"]))
        for gray, row in read_word_images(directory)
    ]


def _interpolate_baseline(line: dict[str, Any], xs: np.ndarray) -> np.ndarray:
    return np.interp(xs, *np.array(sorted(line["baseline"])).T)


def _measure_ink_offsets(ink: np.ndarray, line: dict[str, Any]) -> np.ndarray:
    """Return the vertical offset from the baseline of each ink pixel in the line's polygon."""
    polygon = np.array(line["polygon"], np.int32).clip(0)
    x, y, width, height = cv2.boundingRect(polygon)
    region = ink[y : y + height, x : x + width]
    mask = cv2.fillPoly(np.zeros_like(region), [polygon - (x, y)], (1,))
    ys, xs = np.nonzero(region * mask > INK_LEVEL)
    return ys + y - _interpolate_baseline(line, xs + x)


def _crop_page_lines(ink: np.ndarray, lines: list[dict[str, Any]]) -> Iterator[tuple[np.ndarray, str]]:
    """Yield each line of a page straightened along its baseline, at a scale that the page's ink spread determines."""
    offsets = [_measure_ink_offsets(ink, line) for line in lines]
    spreads = [np.ptp(np.quantile(values, _INK_SPREAD_QUANTILES)) for values in offsets if len(values)]
    step = _HEIGHT_TO_INK_SPREAD_RATIO * float(np.median(spreads)) / STRIP_HEIGHT_PX
    blurred = cv2.GaussianBlur(ink, (0, 0), 0.35 * step)
    rows = (np.arange(STRIP_HEIGHT_PX)[:, None] - STRIP_HEIGHT_PX / 2) * step
    for line, line_offsets in zip(lines, offsets, strict=True):
        if len(line_offsets) and not _TRANSCRIPT_MARKUP.search(line["text"]):
            polygon_xs = np.array(line["polygon"])[:, 0]
            xs = np.arange(polygon_xs.min() - 4 * step, polygon_xs.max() + 4 * step, step)
            ys = rows + _interpolate_baseline(line, xs) + np.median(line_offsets)
            strip = cv2.remap(blurred, np.tile(xs, (STRIP_HEIGHT_PX, 1)).astype("f"), ys.astype("f"), cv2.INTER_LINEAR)
            text = unicodedata.normalize("NFC", line["text"]).replace("’", "'")
            yield normalize_contrast(strip), " ".join(text.split())


def read_page_lines(directory: Path) -> list[TranscribedImage]:
    """Crop the lines of the pages in `directory`, whose `index.jsonl` has polygons, baselines and transcripts."""
    images = []
    for page in map(json.loads, (directory / "index.jsonl").read_text(encoding="utf-8").splitlines()):
        ink = extract_ink(np.asarray(cv2.imread(str(directory / page["file"]), cv2.IMREAD_GRAYSCALE)))
        if lines := [line for line in page["lines"] if line["text"].strip()]:
            images += [TranscribedImage(*line, is_holdout(page["writer"])) for line in _crop_page_lines(ink, lines)]
    return images

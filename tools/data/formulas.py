"""Loaders for handwritten formulas, stored as pen strokes that are grouped into symbols."""

import gzip
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

_SCALE_TO_300_DPI = 0.9
_MAX_FORMULA_SIZE_PX = (2000, 330)  # The width and height of a line on an answer sheet.


@dataclass(frozen=True)
class Symbol:
    """One symbol of a formula. `strokes` are relative to its center, in pixels at 300 dpi."""

    label: str
    writer: str | None
    center: np.ndarray
    strokes: list[np.ndarray]


@dataclass(frozen=True)
class Formula:
    """A formula's strokes in pixels at 300 dpi. `writer` is None if the data set does not identify the writer."""

    writer: str | None
    strokes: list[np.ndarray]
    symbols: list[Symbol]


def read_formula_records(path: Path) -> list[dict[str, Any]]:
    """Read a gzipped JSON Lines file with one record per formula."""
    with gzip.open(path, "rt") as lines:
        return [json.loads(line) for line in lines]


def read_all_formula_records(data_directory: Path) -> Iterator[dict[str, Any]]:
    """Yield the records of every formula file in `data_directory`, in file name order."""
    for path in sorted(data_directory.glob("formulas/*.jsonl.gz")):
        yield from read_formula_records(path)


def read_formulas(data_directory: Path) -> Iterator[Formula]:
    """Yield the formulas that fit on one line of an answer sheet."""
    for record in read_all_formula_records(data_directory):
        strokes = [np.array(stroke) * _SCALE_TO_300_DPI for stroke in record["strokes"]]
        if (np.ptp(np.concatenate(strokes), axis=0) >= _MAX_FORMULA_SIZE_PX).any():
            continue
        writer = record.get("writer")
        if not writer or "Unknown" in writer:
            writer = None
        symbols = []
        for symbol in record["symbols"]:
            if symbol_strokes := [strokes[index] for index in symbol["strokes"]]:
                points = np.concatenate(symbol_strokes)
                center = (points.min(0) + points.max(0)) / 2
                symbols.append(Symbol(symbol["label"], writer, center, [stroke - center for stroke in symbol_strokes]))
        yield Formula(writer, strokes, symbols)

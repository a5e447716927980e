"""Loader for line banks: directories with one multi-page TIFF of bitonal lines for each writer, and an index."""

import csv
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageSequence


@dataclass(frozen=True)
class BankWriter:
    """One writer of a bank. `middles` has the row at the center of the lowercase letters for each frame."""

    group: str
    bank: str
    name: str
    path: Path
    middles: list[int]

    def read_frames(self) -> Iterator[tuple[np.ndarray, int]]:
        """Yield the ink mask of each frame at 300 dpi, and its middle row."""
        with Image.open(self.path) as tiff:
            for frame, middle in zip(ImageSequence.Iterator(tiff), self.middles, strict=True):
                yield ~np.array(frame), middle


def list_bank_writers(directory: Path) -> Iterator[BankWriter]:
    """Yield the writers of every bank at `directory`/GROUP/BANK."""
    for index_path in sorted(directory.glob("*/*/index.csv")):
        middles = defaultdict(list)
        with index_path.open(newline="", encoding="utf-8-sig") as index_file:
            for row in csv.DictReader(index_file):
                middles[row["writer"]].append(int(row["middle"]))
        for name, rows in middles.items():
            group, bank = index_path.parts[-3:-1]
            yield BankWriter(group, bank, name, index_path.with_name(f"{name}.tif"), rows)

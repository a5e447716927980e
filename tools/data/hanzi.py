"""Loaders for Chinese characters, stored as pen strokes, and for Chinese sentences."""

from collections.abc import Container, Iterator
from pathlib import Path

import numpy as np


def read_hanzi(path: Path, characters: Container[str]) -> Iterator[tuple[str, np.ndarray, tuple[int, ...]]]:
    """Yield each of `characters` in one writer's file, with its points and the end index of each of its strokes.

    A character is about 64 units wide.
    """
    archive = np.load(path)
    points = np.cumsum(archive["dxy"], 1, dtype=np.uint8).T.astype(np.float32)
    stroke_offsets = np.cumsum([0, *archive["points_per_stroke"].tolist()])
    character_offsets = np.cumsum([0, *archive["strokes_per_char"].tolist()])
    for index, character in enumerate(map(chr, archive["codepoint"].tolist())):
        if character in characters:
            offsets = stroke_offsets[character_offsets[index] : character_offsets[index + 1] + 1]
            yield character, points[offsets[0] : offsets[-1]], tuple((offsets[1:] - offsets[0]).tolist())


def read_sentences(path: Path) -> list[str]:
    """Read the text of each `name,text` row."""
    return [row.partition(",")[2] for row in path.read_text(encoding="utf-8-sig").splitlines()]

"""Loaders for transcripts of arithmetic exercises and for images of handwritten digits."""

import gzip
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from string import digits

import numpy as np

from inkwatch.reading.sums.grammar import detokenize

HANDWRITTEN_PREFIX = "Z"  # Transcripts put it before every handwritten token.

_LATEX_TO_TOKEN = {
    "\\times": "×",
    "\\div": "÷",
    "\\approx": "≈",
    "\\%": "%",
    "\\cdots": "…",
    "\\circle": "○",
    "\\:": ":",
    "\\pi": "π",
}
# The tokens that replace a command's closing braces, in stack order.
_CLOSING_TOKENS = {"\\frac": ("frac_end", "over"), "^": ("^end",)}
_UNDOCUMENTED_CODE_PATTERN = re.compile(r"Z[aefor]\b")


def _tokenize_transcript(transcript: str) -> list[str]:
    tokens = []
    closing_tokens: list[str] = []
    for word in transcript.replace("\\cdots \\cdots", "\\cdots").split():
        closing_tokens += _CLOSING_TOKENS.get(word, ())
        if word == "}" and closing_tokens:
            tokens.append(closing_tokens.pop())
        elif word != "{":
            tokens.append(_LATEX_TO_TOKEN.get(word, word))
    return tokens


def read_transcripts(path: Path) -> list[list[str]]:
    """Read exercises as the reader's tokens, with `HANDWRITTEN_PREFIX` before each handwritten token.

    Transcripts that contain a code which the data set does not document are skipped.
    """
    with gzip.open(path, "rt") as rows:
        transcripts = [row.split("\t")[1] for row in rows]
    return [_tokenize_transcript(text) for text in transcripts if not _UNDOCUMENTED_CODE_PATTERN.search(text)]


def is_handwritten(token: str) -> bool:
    return token.startswith(HANDWRITTEN_PREFIX)


def detokenize_transcript(tokens: Iterable[str]) -> str:
    """Convert transcript tokens to the text that the reader outputs for the same exercise."""
    return detokenize([token.removeprefix(HANDWRITTEN_PREFIX) for token in tokens])


def read_digits(data_directory: Path, should_include: Callable[[str], bool]) -> Iterator[tuple[str, str, np.ndarray]]:
    """Yield the writer, label and 28x28 ink image of every digit whose writer `should_include` accepts."""
    archive = np.load(data_directory / "arithmetic/digits.npz")
    for image, label, writer in zip(archive["images"], archive["label"], archive["writer"], strict=True):
        if should_include(str(writer)):
            yield str(writer), str(label), image


def read_mnist_training_digits(data_directory: Path) -> dict[str, list[np.ndarray]]:
    """Return the ink images of each digit in MNIST's training part, or an empty mapping if its files are absent."""
    image_path = data_directory / "arithmetic/train-images-idx3-ubyte"
    if not image_path.exists():
        return {}
    images = np.fromfile(image_path, np.uint8, offset=16).reshape(-1, 28, 28)
    labels = np.fromfile(image_path.with_name("train-labels-idx1-ubyte"), np.uint8, offset=8)
    return {digit: list(images[labels == int(digit)]) for digit in digits}


def read_unattributed_digits(data_directory: Path) -> dict[str, list[np.ndarray]]:
    """Return the ink images of each digit in the symbol data set, which does not identify its writers."""
    archive = np.load(data_directory / "arithmetic/symbols.npz")
    images = 255 - archive["images"]
    labels = archive["label"]
    return {digit: list(images[labels == digit]) for digit in digits}

"""A bigram model of Chinese characters, estimated from the word counts in the jieba package."""

from base64 import b64encode
from collections import Counter
from collections.abc import Iterator
from importlib.metadata import distribution
from itertools import pairwise
from pathlib import Path

import numpy as np

from inkwatch.reading.text.postprocessing import is_chinese

_MIN_BIGRAM_COUNT = 20
# The dictionary has only Chinese characters, so the others get fixed likelihood ratios against a uniform prior.
_COMMON_SYMBOLS = ",。、“”0123456789"
_COMMON_SYMBOL_RATIO = 12
_RARE_SYMBOL_RATIO = 0.5


def _read_word_counts() -> Iterator[tuple[str, int]]:
    dictionary_path = Path(str(distribution("jieba").locate_file("jieba/dict.txt")))
    rows = dictionary_path.read_text(encoding="utf-8").splitlines()
    return ((word, int(count)) for word, count, _ in map(str.split, rows))


def build_bigram_tables(characters: str) -> dict[str, str]:
    """Return the base64 tables that `inkwatch.reading.text.language_model` reads.

    The Chinese characters must precede all others in `characters`.
    """
    class_indices = {character: index for index, character in enumerate(characters) if is_chinese(character)}
    class_count = len(characters)
    bigram_counts = Counter[int]()
    start_counts, end_counts, unigram_counts = np.ones((3, class_count))
    for word, count in _read_word_counts():
        if all(character in class_indices for character in word):
            labels = [class_indices[character] for character in word]
            start_counts[labels[0]] += count
            end_counts[labels[-1]] += count
            np.add.at(unigram_counts, labels, count)
            bigram_counts.update({first * class_count + second: count for first, second in pairwise(labels)})
    bigrams = np.array(sorted(bigram for bigram, count in bigram_counts.items() if count >= _MIN_BIGRAM_COUNT))
    selected_counts = np.array([bigram_counts[bigram] for bigram in bigrams.tolist()])
    start_ratios = start_counts * (class_count / start_counts.sum())
    start_ratios[len(class_indices) :] = [
        _COMMON_SYMBOL_RATIO if symbol in _COMMON_SYMBOLS else _RARE_SYMBOL_RATIO
        for symbol in characters[len(class_indices) :]
    ]
    tables = {
        "pairs": bigrams.astype("<i4"),
        "odds": (class_count * selected_counts / unigram_counts[bigrams // class_count]).astype("<f2"),
        "starts": start_ratios.astype("<f2"),
        "ends": (end_counts / unigram_counts).clip(0.05).astype("<f2"),
    }
    return {name: b64encode(table.tobytes()).decode() for name, table in tables.items()}

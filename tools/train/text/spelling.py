"""Estimates the line reader's character n-gram model from word frequencies and from the training transcripts."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from inkwatch.reading.ngram_model import WORD_BOUNDARY
from tools.data.word_frequencies import read_word_frequencies
from tools.synth.text.line_segments import CHARSET
from tools.train.ngrams import build_ngram_tables

_ORDER = 7
# The number of words of each language, and its share of the model.
_LANGUAGES = {
    "ru": (300_000, 1.0),
    "fr": (50_000, 0.25),
    "en": (40_000, 0.2),
    "de": (15_000, 0.05),
    "es": (15_000, 0.05),
}
_FREQUENCY_EXPONENT = 0.6  # below 1, because the network has learned the most frequent words
_TOTAL_COUNT = 2_000_000  # of a language whose share is 1
_TRANSCRIPT_WORD_COUNT = 5
_ALPHABET = WORD_BOUNDARY + "".join(character for character in CHARSET if character.islower())


def count_words(transcripts: Iterable[str]) -> dict[str, float]:
    """Return a weight for each word of the frequency lists and of `transcripts`."""
    counts: dict[str, float] = defaultdict(float)
    word_pattern = re.compile(f"[{_ALPHABET[1:]}]+")
    for language, (word_count, share) in _LANGUAGES.items():
        frequencies = read_word_frequencies(language, word_count)
        scale = share * _TOTAL_COUNT / sum(frequency**_FREQUENCY_EXPONENT for frequency in frequencies.values())
        for entry, frequency in frequencies.items():
            for word in word_pattern.findall(entry):
                counts[word] += scale * frequency**_FREQUENCY_EXPONENT
    for word, count in Counter(word_pattern.findall(" ".join(transcripts).lower())).items():
        counts[word] += _TRANSCRIPT_WORD_COUNT * count**_FREQUENCY_EXPONENT
    return counts


def build_spelling_tables(word_counts: Mapping[str, float]) -> dict[str, Any]:
    return build_ngram_tables(word_counts, _ALPHABET, _ORDER)

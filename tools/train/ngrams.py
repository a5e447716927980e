"""Estimates a backoff n-gram model over the characters of words."""

import math
import zlib
from base64 import b64encode
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from inkwatch.reading.ngram_model import COST_UNIT, WORD_BOUNDARY

_MAX_NGRAM_COUNT = 680_000
_SMOOTHING_COUNT = 4.0  # the weight of the shorter context, per distinct successor


def _estimate_probabilities(
    word_counts: Mapping[str, float], alphabet: str, order: int
) -> tuple[dict[str, float], dict[str, float]]:
    """Return the Witten-Bell probability of each n-gram's last character, and the n-gram's gain over backing off."""
    counts: dict[str, float] = defaultdict(float, dict.fromkeys(alphabet, 1.0))
    for word, count in word_counts.items():
        text = f"{WORD_BOUNDARY}{word}{WORD_BOUNDARY}"
        for end in range(2, len(text) + 1):
            for start in range(max(0, end - order), end):
                counts[text[start:end]] += count
    totals: dict[str, float] = defaultdict(float)
    smoothing_counts: dict[str, float] = defaultdict(float)
    for ngram, count in counts.items():
        totals[ngram[:-1]] += count
        smoothing_counts[ngram[:-1]] += _SMOOTHING_COUNT
    probabilities, gains = {"": 1 / len(alphabet)}, {}
    for ngram in sorted(counts, key=len):
        shorter, smoothing_count = probabilities[ngram[1:]], smoothing_counts[ngram[:-1]]
        probabilities[ngram] = (counts[ngram] + smoothing_count * shorter) / (totals[ngram[:-1]] + smoothing_count)
        gains[ngram] = counts[ngram] * math.log(probabilities[ngram] / shorter)
    return probabilities, gains


def _select_ngrams(gains: Mapping[str, float], alphabet: str) -> list[str]:
    """Return the n-grams with the highest gains, with all their substrings, in the breadth-first order of a trie."""
    selected = {"", *alphabet}
    for ngram in sorted(gains, key=gains.__getitem__, reverse=True):
        if len(selected) >= _MAX_NGRAM_COUNT:
            break
        selected.update(ngram[start:end] for end in range(len(ngram) + 1) for start in range(end))
    return sorted(selected, key=lambda ngram: (len(ngram), ngram))


def build_ngram_tables(word_counts: Mapping[str, float], alphabet: str, order: int) -> dict[str, Any]:
    """Return the tables that `inkwatch.reading.ngram_model` reads. `alphabet` starts with `WORD_BOUNDARY`."""
    probabilities, gains = _estimate_probabilities(word_counts, alphabet, order)
    ngrams = _select_ngrams(gains, alphabet)
    indices = {ngram: index for index, ngram in enumerate(ngrams)}
    parents = [indices[ngram[:-1]] for ngram in ngrams[1:]]
    # The probability that a context leaves for backing off, under itself and under the shorter context.
    remainder, shorter_remainder = (
        (1 - np.bincount(parents, [probabilities[ngram[start:]] for ngram in ngrams[1:]], len(ngrams))).clip(1e-6)
        for start in (0, 1)
    )
    costs = -np.log([[probabilities[ngram] for ngram in ngrams], remainder / shorter_remainder]) / COST_UNIT
    labels = [alphabet.find(ngram[-1:]) for ngram in ngrams]
    arrays = np.array([labels, np.bincount(parents, minlength=len(ngrams)), *costs.round().clip(0, 255)], np.uint8)
    return {"alphabet": alphabet, "order": order, "trie": b64encode(zlib.compress(arrays.tobytes(), 9)).decode()}

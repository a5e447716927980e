"""Converts the class probabilities of a line's characters to text."""

import unicodedata
from collections.abc import Sequence
from functools import cache

import numpy as np

_MIN_DOUBLE_LETTER_SCORE = 1.5  # the sum of both detection scores
_DIGIT_IN_WORD_FACTOR = 0.1
_LINE_PRIOR_LETTER_COUNT = 6  # the weight of the whole line in the choice of a word's alphabet


def is_chinese(character: str) -> bool:
    return "一" <= character <= "龥"


@cache
def _build_digit_mask(charset: str) -> np.ndarray:
    return np.array([character.isdigit() for character in charset])


@cache
def _build_alphabet_masks(charset: str) -> np.ndarray:
    """Return the masks of the characters that are allowed in a Latin word (row 0) and a Cyrillic word (row 1)."""
    return np.array(
        [
            [not unicodedata.name(character).startswith(excluded_alphabet) for character in charset]
            for excluded_alphabet in ("CYRILLIC", "LATIN")
        ]
    )


def restrict_word_alphabets(probabilities: np.ndarray, has_space_after: np.ndarray, charset: str) -> np.ndarray:
    """Resolve homoglyphs: restrict each word to Latin or Cyrillic, and penalize digits among letters."""
    alphabet_masks = _build_alphabet_masks(charset)
    if alphabet_masks[0].all():
        return probabilities
    cyrillic_log_odds = np.log((probabilities[:, None] * alphabet_masks).max(2) + 1e-3) @ (-1, 1)
    word_indices = np.concatenate([[0], has_space_after[:-1].cumsum()])
    is_cyrillic = np.bincount(word_indices, cyrillic_log_odds) + _LINE_PRIOR_LETTER_COUNT * cyrillic_log_odds.mean() > 0
    restricted = probabilities * alphabet_masks[is_cyrillic[word_indices].astype(int)]

    is_digit = _build_digit_mask(charset)
    digit_probabilities = restricted @ is_digit
    other_digit_counts = np.bincount(word_indices, digit_probabilities)[word_indices] - digit_probabilities
    is_among_letters = other_digit_counts < 0.25 * (np.bincount(word_indices)[word_indices] - 2)
    restricted[np.ix_(is_among_letters, is_digit)] *= _DIGIT_IN_WORD_FACTOR
    return restricted / (restricted.sum(1, keepdims=True) + 0.02)


def suppress_duplicates(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the mask of a line's detections to keep.

    Two adjacent detections with equal labels and low `scores` are one character whose heat was split.
    """
    is_split = (labels[1:] == labels[:-1]) & (scores[1:] + scores[:-1] < _MIN_DOUBLE_LETTER_SCORE)
    is_kept = np.ones(len(labels), bool)
    for index in np.flatnonzero(is_split):
        if is_kept[index]:
            weaker_index = index + 1 if scores[index] >= scores[index + 1] else index
            is_kept[weaker_index] = False
    return is_kept


def join_characters(characters: Sequence[str], has_space_after: Sequence[bool]) -> str:
    """Join `characters`. A space is inserted only between two narrow characters, so Chinese text has none."""
    is_narrow = [unicodedata.east_asian_width(character) not in ("W", "F") for character in characters] + [False]
    return "".join(
        f"{character} " if has_space_after[index] and is_narrow[index] and is_narrow[index + 1] else character
        for index, character in enumerate(characters)
    )

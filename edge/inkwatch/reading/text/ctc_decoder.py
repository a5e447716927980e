"""Decodes the line network's frames by beam search, with a spelling model and one alphabet per word."""

import math
import unicodedata
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import Literal, NamedTuple

import numpy as np

from inkwatch.reading.ngram_model import WORD_BOUNDARY, NgramModel

type Alphabet = Literal["latin", "cyrillic"]

_CACHE_SIZE = 1 << 16
_BEAM_WIDTH = 10
_PRUNING_MARGIN = 9.0  # a hypothesis whose score is this far below the best is dropped
_MIN_CANDIDATE_PROBABILITY = 0.002
_MAX_CANDIDATE_COUNT = 6
_LANGUAGE_MODEL_WEIGHT = 0.6
_CHARACTER_BONUS = 2.8  # offsets the spelling model's cost, which would favor short readings
_MAX_SPELLING_GAIN = _LANGUAGE_MODEL_WEIGHT * _CHARACTER_BONUS
_MIXED_WORD_PENALTY = 6.0
_OTHER_ALPHABET_PENALTY = 0.4  # per letter
# By the cases of three consecutive characters, where "-" is no letter. Many capitals differ in size only.
_CASE_PENALTIES = dict.fromkeys(("-aA", "aaA", "AaA", "AAa"), 3.0) | dict.fromkeys(("-AA", "aAA", "AAA"), 0.7)
_HOMOGLYPHS = {"latin": "aceopxyABCEHKMOPTX", "cyrillic": "асеорхуАВСЕНКМОРТХ"}


class DecodedCharacter(NamedTuple):
    text: str
    frame: float  # the center of the frames that emit it
    confidence: float


# Plain tuples, because the search creates one of each for every extension.
type _Prefix = tuple[str, bool]  # the text, and whether its last frame is a blank
type _Path = tuple[float, str, tuple[int, ...]]  # the score, the spelling context, and each character's first frame


def get_alphabet(character: str) -> Alphabet | None:
    if not character.isalpha():
        return None
    return "cyrillic" if unicodedata.name(character).startswith("CYRILLIC") else "latin"


@lru_cache(_CACHE_SIZE)
def _get_case_penalty(text: str) -> float:
    cases = "".join("A" if character.isupper() else "a" if character.islower() else "-" for character in text)
    return _CASE_PENALTIES.get(cases.rjust(3, "-"), 0)


class CtcDecoder:
    """Label 0 is the CTC blank, and label n is `charset[n - 1]`."""

    def __init__(self, charset: str, spelling_model: NgramModel) -> None:
        self._characters = ["", *charset]
        self.space_label = self._characters.index(" ")
        self._spelling_model = spelling_model
        self._alphabets = {character: get_alphabet(character) for character in spelling_model.alphabet}
        self._letters = [
            character.lower() if character.lower() in self._alphabets else WORD_BOUNDARY
            for character in self._characters
        ]
        self._score_label = lru_cache(_CACHE_SIZE)(self._compute_label_score)
        self._homoglyph_labels = {
            alphabet: [self._characters.index(character) for character in characters]
            for alphabet, characters in _HOMOGLYPHS.items()
        }

    def _compute_label_score(self, context: str, label: int, alphabet: Alphabet) -> tuple[float, str]:
        """Return the spelling score of `label` after `context`, and the next context."""
        letter = self._letters[label]
        if letter == context == WORD_BOUNDARY:
            return 0.0, context
        log_probability = self._spelling_model.compute_log_probability(context, letter)
        score = _LANGUAGE_MODEL_WEIGHT * (log_probability + _CHARACTER_BONUS)
        if letter == WORD_BOUNDARY:
            return score, letter
        if self._alphabets[context[-1]] not in (None, self._alphabets[letter]):
            score -= _MIXED_WORD_PENALTY
        if self._alphabets[letter] != alphabet:
            score -= _OTHER_ALPHABET_PENALTY
        return score, (context + letter)[-self._spelling_model.context_length :]

    def encode_text(self, text: str) -> list[int]:
        return [self._characters.index(character) for character in text]

    def decode_greedily(self, probabilities: np.ndarray) -> str:
        """Return the text of the likeliest label of each frame, without the spelling model."""
        return "".join(self._characters[label] for label, _ in groupby(probabilities.argmax(1).tolist()))

    def score_spelling(self, text: str, alphabet: Alphabet) -> float:
        """Return what the search adds to the log likelihood of `text`."""
        total, context = 0.0, WORD_BOUNDARY
        for index, label in enumerate(self.encode_text(f"{text} ")):
            score, context = self._score_label(context, label, alphabet)
            total += score - _get_case_penalty(f"  {text} "[index : index + 3])
        return total

    def merge_homoglyphs(self, probabilities: np.ndarray, prose_weights: np.ndarray, alphabet: Alphabet) -> np.ndarray:
        """Add to each letter of `alphabet` the probability of its twin, except where `prose_weights` is near 0."""
        other_labels = self._homoglyph_labels["latin" if alphabet == "cyrillic" else "cyrillic"]
        merged = probabilities.copy()
        merged[:, self._homoglyph_labels[alphabet]] += probabilities[:, other_labels] * prose_weights[:, None]
        return merged

    def _extend_beam(
        self,
        beam: dict[_Prefix, _Path],
        frame: int,
        candidates: list[tuple[int, float]],
        alphabet: Alphabet,
    ) -> dict[_Prefix, _Path]:
        extended: dict[_Prefix, _Path] = {}
        min_score = -math.inf
        for (text, ends_in_blank), (score, context, frames) in beam.items():
            for label, log_probability in candidates:
                character, new_score = self._characters[label], score + log_probability
                if new_score + _MAX_SPELLING_GAIN < min_score:
                    break
                if not character or (not ends_in_blank and text.endswith(character)):
                    prefix, path = (text, not character), (new_score, context, frames)
                else:
                    spelling_score, next_context = self._score_label(context, label, alphabet)
                    new_score += spelling_score - _get_case_penalty(text[-2:] + character)
                    prefix, path = (text + character, False), (new_score, next_context, (*frames, frame))
                if new_score < min_score:
                    continue
                min_score = max(min_score, new_score - _PRUNING_MARGIN)
                if other := extended.get(prefix):
                    best = max(path, other)
                    path = (best[0] + math.log1p(math.exp(-abs(new_score - other[0]))), best[1], best[2])
                extended[prefix] = path
        return dict(sorted(extended.items(), key=itemgetter(1), reverse=True)[:_BEAM_WIDTH])

    def decode_line(self, probabilities: np.ndarray, alphabet: Alphabet) -> list[DecodedCharacter]:
        """Return the characters of a line, with spaces. `probabilities` is the result of `merge_homoglyphs`."""
        is_candidate = probabilities > _MIN_CANDIDATE_PROBABILITY
        is_blank = ~is_candidate[:, 1:].any(1)
        beam: dict[_Prefix, _Path] = {("", True): (0.0, WORD_BOUNDARY, ())}
        frames = np.flatnonzero(~(is_blank & np.r_[True, is_blank[:-1]]))
        best_labels = np.argsort(-probabilities[frames], 1)[:, :_MAX_CANDIDATE_COUNT]
        best_probabilities = probabilities[frames[:, None], best_labels]
        for frame, labels, values in zip(
            frames.tolist(), best_labels.tolist(), best_probabilities.tolist(), strict=True
        ):
            entries = zip(labels, values, strict=True)
            candidates = [(label, math.log(value)) for label, value in entries if value > _MIN_CANDIDATE_PROBABILITY]
            beam = self._extend_beam(beam, frame, candidates, alphabet)

        _, text, starts = max(
            (score + self._score_label(context, self.space_label, alphabet)[0], text, starts)
            for (text, _), (score, context, starts) in beam.items()
        )
        characters = []
        for label, start in zip(self.encode_text(text), starts, strict=True):
            weights = probabilities[start : start + 2, label]
            center = start + 0.5 + float(weights[1:].sum() / weights.sum())
            characters.append(DecodedCharacter(self._characters[label], center, min(1.0, float(weights.sum()))))
        return characters

"""Reads a line's doubtful words again in other views of it, and keeps the reading that all views support best.

The views differ in width, so their frames cannot be averaged. Each proposes a reading, and scores those of the others.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from inkwatch.reading.text.ctc_decoder import Alphabet, CtcDecoder, DecodedCharacter
from inkwatch.reading.text.ctc_likelihood import compute_log_likelihoods

_MIN_BOUNDARY_CONFIDENCE = 0.8  # of a space at which the line is divided
_MIN_CERTAIN_CONFIDENCE = 0.9  # of every character of a word that is not read again
_BOUNDARY_SEARCH_RADIUS = 3  # in frames


class LineView(NamedTuple):
    """The probabilities of each frame of a view, and each frame's position in the frames of the first view."""

    probabilities: np.ndarray
    positions: np.ndarray


class _Reading(NamedTuple):
    text: str
    characters: list[DecodedCharacter]


def is_doubtful(characters: Sequence[DecodedCharacter]) -> bool:
    return any(character.confidence < _MIN_CERTAIN_CONFIDENCE for character in characters)


def _build_reading(characters: list[DecodedCharacter]) -> _Reading:
    return _Reading("".join(character.text for character in characters).strip(), characters)


def _find_boundary_frames(view: LineView, spaces: Sequence[DecodedCharacter], space_label: int) -> list[int]:
    """Return the start of `view`, the frame at which it most likely emits each of `spaces`, and its end."""
    centers = np.searchsorted(view.positions, [space.frame for space in spaces])
    frames = np.add.outer(centers, np.arange(-_BOUNDARY_SEARCH_RADIUS, _BOUNDARY_SEARCH_RADIUS + 1))
    frames = frames.clip(0, len(view.positions) - 1)
    best_frames = frames[np.arange(len(frames)), view.probabilities[frames, space_label].argmax(1)]
    return [0, *np.maximum.accumulate(best_frames).tolist(), len(view.positions)]


def _decode_frames(decoder: CtcDecoder, view: LineView, frames: slice, alphabet: Alphabet) -> _Reading:
    characters = decoder.decode_line(view.probabilities[frames], alphabet)
    frame_centers = np.arange(len(view.positions)) + 0.5 - frames.start
    positions = np.interp([character.frame for character in characters], frame_centers, view.positions)
    return _build_reading([item._replace(frame=frame) for item, frame in zip(characters, positions, strict=True)])


def _select_reading(
    decoder: CtcDecoder, readings: Sequence[_Reading], view_probabilities: Sequence[np.ndarray], alphabet: Alphabet
) -> _Reading:
    candidates = list({reading.text: reading for reading in reversed(readings)}.values())
    if len(candidates) == 1:
        return candidates[0]
    label_sequences = [decoder.encode_text(f" {candidate.text} ") for candidate in candidates]
    scores = compute_log_likelihoods(view_probabilities, label_sequences, decoder.space_label).mean(0)
    scores += [decoder.score_spelling(candidate.text, alphabet) for candidate in candidates]
    return candidates[scores.argmax()]


def vote_on_words(
    decoder: CtcDecoder, characters: list[DecodedCharacter], views: Sequence[LineView], alphabet: Alphabet
) -> Iterator[DecodedCharacter]:
    """Yield `characters`, which were decoded from the first of `views`, with each doubtful word replaced."""
    boundary_indices = [
        index
        for index, character in enumerate(characters)
        if character.text == " " and character.confidence > _MIN_BOUNDARY_CONFIDENCE
    ]
    spaces = [characters[index] for index in boundary_indices]
    boundaries = np.array([_find_boundary_frames(view, spaces, decoder.space_label) for view in views])
    for word_index, (start, stop) in enumerate(pairwise([-1, *boundary_indices, len(characters)])):
        word = characters[start + 1 : stop]
        if is_doubtful(word):
            spans = [slice(*frames) for frames in boundaries[:, word_index : word_index + 2].tolist()]
            view_spans = list(zip(views, spans, strict=True))
            readings = [_build_reading(word)]
            readings += [
                _decode_frames(decoder, view, span, alphabet)
                for view, span in view_spans[1:]
                if decoder.decode_greedily(view.probabilities[span]).strip() != readings[0].text
            ]
            view_probabilities = [view.probabilities[span] for view, span in view_spans]
            word = _select_reading(decoder, readings, view_probabilities, alphabet).characters
        yield from word
        yield from characters[stop : stop + 1]

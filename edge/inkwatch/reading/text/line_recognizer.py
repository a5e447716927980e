"""Recognizes the script and the text of one line of Latin or Cyrillic writing."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from inkwatch.layout.geometry import Box, InkImage
from inkwatch.reading.ngram_model import NgramModel
from inkwatch.reading.text.ctc_decoder import Alphabet, CtcDecoder, DecodedCharacter
from inkwatch.reading.text.strips import FRAME_WIDTH_PX, LineRegion, Strip, cut_strip, locate_characters
from inkwatch.reading.text.word_voting import LineView, is_doubtful, vote_on_words
from inkwatch_engines.device import Device
from inkwatch_engines.model import Model

# The magnification of each further view, and the distance in pixels between its characters. A long line has only one.
_VIEW_SIZES = ((1.15, 18), (1.35, 20), (1, 15))
_MAX_SHORT_LINE_WIDTH_PX = 600
_HORIZONTAL_SCALE_RANGE = (0.6, 2)
_TYPICAL_PITCH_PX = 16
_MIN_MEASURED_CHARACTER_COUNT = 4
_MIN_UPRIGHT_SCORE = 0.68  # below this, a line is also read upside down
_UPRIGHT_BONUS = 0.08


class LineOutputs(NamedTuple):
    """The network's outputs for `region`, with one row per frame of `strip`."""

    region: LineRegion
    strip: Strip
    probabilities: np.ndarray
    script_probabilities: dict[str, np.ndarray]

    @property
    def script_fractions(self) -> dict[str, float]:
        """The fraction of the ink in each class: latin, cyrillic, han, formula and inverted."""
        weights = self.strip.ink.sum(0, dtype=float).reshape(-1, FRAME_WIDTH_PX).sum(1)
        weights /= weights.sum() + 1
        return {script: float(weights @ values) for script, values in self.script_probabilities.items()}

    @property
    def script(self) -> str:
        """The class of most of the ink."""
        fractions = self.script_fractions
        return max(fractions, key=fractions.__getitem__)

    @property
    def upright_score(self) -> float:
        """The confidence in the frames' characters, reduced by the fraction of the ink that looks upside down."""
        character_probabilities = self.probabilities[:, 1:]
        confidence = character_probabilities.max(1).sum() / (character_probabilities.sum() + 1)
        return float(confidence) - self.script_fractions["inverted"] / 2


class RecognizedWord(NamedTuple):
    characters: list[DecodedCharacter]
    boxes: list[Box]  # in pixels of the page
    is_formula: bool

    @property
    def confidence(self) -> float:
        return float(np.mean([character.confidence for character in self.characters]))


@dataclass(frozen=True)
class LineReading:
    region: LineRegion
    script: str  # as `LineOutputs.script`
    han_fraction: float
    words: list[RecognizedWord]

    @cached_property
    def confidences(self) -> np.ndarray:
        return np.array([character.confidence for word in self.words for character in word.characters])

    @property
    def confidence(self) -> float:
        return float(self.confidences.mean()) if self.words else 0.0


def _measure_pitch(characters: list[DecodedCharacter]) -> float:
    """Return the mean distance between `characters`, in pixels of their strip."""
    if len(characters) < _MIN_MEASURED_CHARACTER_COUNT:
        return _TYPICAL_PITCH_PX
    return FRAME_WIDTH_PX * (characters[-1].frame - characters[0].frame) / (len(characters) - 1)


class LineRecognizer:
    """Runs the line network. A given `alphabet` replaces the choice of one for each line."""

    def __init__(self, device: Device, model: Model, alphabet: Alphabet | None = None) -> None:
        self._device = device
        self._model = model
        self._alphabet = alphabet

    @cached_property
    def _decoder(self) -> CtcDecoder:
        return CtcDecoder(self._model.metadata["characters"], NgramModel(self._model.metadata["spelling"]))

    def run_network(self, page: InkImage, region: LineRegion, stretch: float = 1) -> LineOutputs:
        strip = cut_strip(page, region, stretch)
        outputs = self._device.run(self._model, {"ink": np.multiply(strip.ink, 1 / 255, dtype=np.float32)[None, None]})
        script_probabilities = dict(zip(self._model.metadata["scripts"], outputs["scripts"][0].T, strict=True))
        return LineOutputs(region, strip, np.exp(outputs["characters"][0]), script_probabilities)

    def recognize_line(self, page: InkImage, region: LineRegion) -> LineReading:
        """Recognize `region`, upside down if need be. A Chinese line has no words."""
        outputs = self.run_network(page, region)
        if outputs.script != "han" and outputs.upright_score < _MIN_UPRIGHT_SCORE:
            inverted = self.run_network(page, replace(region, is_upside_down=True))
            if inverted.upright_score > outputs.upright_score + _UPRIGHT_BONUS:
                outputs = inverted
        script = outputs.script
        words = [] if script == "han" else self._decode_words(page, outputs)
        return LineReading(outputs.region, script, outputs.script_fractions["han"], words)

    def _build_view(self, outputs: LineOutputs, first_strip: Strip, alphabet: Alphabet) -> LineView:
        prose_weights = 1 - outputs.script_probabilities["formula"]
        delay = self._model.metadata["delay"]
        columns = (np.arange(len(prose_weights)) + 0.5) * FRAME_WIDTH_PX - delay
        positions = (first_strip.to_columns(outputs.strip.to_page_xs(columns)) + delay) / FRAME_WIDTH_PX
        return LineView(self._decoder.merge_homoglyphs(outputs.probabilities, prose_weights, alphabet), positions)

    def _decode_characters(self, page: InkImage, outputs: LineOutputs, alphabet: Alphabet) -> list[DecodedCharacter]:
        """Decode `outputs`. If a word is doubtful, run the network again at the sizes that it reads best."""
        region, views = outputs.region, [self._build_view(outputs, outputs.strip, alphabet)]
        characters = self._decoder.decode_line(views[0].probabilities, alphabet)
        if not is_doubtful(characters):
            return characters
        pitch_px = _measure_pitch(characters)
        is_short = outputs.strip.ink.shape[1] <= _MAX_SHORT_LINE_WIDTH_PX
        for magnification, view_pitch_px in _VIEW_SIZES[: None if is_short else 1]:
            stretch = np.clip(view_pitch_px / pitch_px, *_HORIZONTAL_SCALE_RANGE) / magnification
            view_outputs = self.run_network(page, replace(region, height=region.height / magnification), stretch)
            views.append(self._build_view(view_outputs, outputs.strip, alphabet))
        return list(vote_on_words(self._decoder, characters, views, alphabet))

    def _decode_words(self, page: InkImage, outputs: LineOutputs) -> list[RecognizedWord]:
        scripts = outputs.script_probabilities
        is_cyrillic = (1 - outputs.probabilities[:, 0]) @ (scripts["cyrillic"] - scripts["latin"]) > 0
        alphabet = self._alphabet or ("cyrillic" if is_cyrillic else "latin")
        characters = self._decode_characters(page, outputs, alphabet)
        groups = groupby(characters, lambda character: character.text == " ")
        words = [list(word) for is_space, word in groups if not is_space]
        if not words:
            return []
        frames = np.maximum.accumulate([character.frame for word in words for character in word])  # views disagree
        boxes = iter(locate_characters(outputs.strip, frames * FRAME_WIDTH_PX - self._model.metadata["delay"]))
        return [
            RecognizedWord(
                word,
                [next(boxes) for _ in word],
                is_formula=bool(scripts["formula"].take([int(item.frame) for item in word], mode="clip").mean() > 0.5),
            )
            for word in words
        ]

"""Recognizes crops as token sequences: scale search, beam search, and test-time augmentation at low confidence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import cv2
import numpy as np

from inkwatch.layout.geometry import InkImage
from inkwatch.layout.image_ops import build_scale_matrix, resize_image
from inkwatch.layout.search import is_within_factor, search_scale
from inkwatch.protocol.results import PixelBox
from inkwatch.reading.beam_search import BEAM_WIDTH, BeamLimits, GrammarState, Hypothesis, run_beam_search
from inkwatch.reading.crops import Crop
from inkwatch.reading.encoder import MAX_IMAGE_SHAPE, SYMBOL_HEIGHT, EncoderOutput, encode_image
from inkwatch.reading.strokes import find_strokes
from inkwatch_engines.device import Device
from inkwatch_engines.model import Model

_BORDER_PX = 4
_MAX_FULL_ROTATION_WIDTH_PX = 400  # a wider image is rotated less, so that its ends stay within the border
_MIN_DIGIT_HEIGHT_PX = 6
_SCALE_TOLERANCE_FACTOR = 1.15
_RESTART_SCALE_FACTORS = (2, 0.5)  # the encoder measures the scale only to within about a factor of two
_MIN_ENCODER_CONFIDENCE = 0.65
_RESTART_CONFIDENCE_MARGIN = 0.1
_PRIOR_MARGIN = 3.0  # about the most log probability that a prior can make up for
_TOKEN_BOX_MARGINS_PX = np.array([-1.5, -1.5, 1.5, 1.5])
_COVERAGE_MARGINS_PX = np.array([-3, -3, 4, 4])


class Augmentation(NamedTuple):
    """A perturbation of the encoder's input. The defaults leave it unchanged."""

    scale_factor: float = 1
    padding_px: int = 0
    rotation_degrees: float = 0


_NO_AUGMENTATION = Augmentation()
TEST_TIME_AUGMENTATIONS = (
    Augmentation(scale_factor=1.17, padding_px=3, rotation_degrees=1),
    Augmentation(scale_factor=0.85, padding_px=6, rotation_degrees=-1),
)


class RecognizedToken(NamedTuple):
    token: str
    box: PixelBox | None  # in scan pixels; None for a structural token, which has no ink


class Alternative(NamedTuple):
    tokens: list[str]
    confidence: float


@dataclass(frozen=True, kw_only=True)
class Transcript:
    """The most probable reading of one crop."""

    recognized_tokens: list[RecognizedToken]
    confidence: float
    alternatives: list[Alternative]
    vocabulary: Sequence[str]
    step_log_probs: Sequence[np.ndarray]  # of `vocabulary`, for each token and for the end of the sequence
    token_xs: Sequence[float]  # the center of each token along the rows, in digit heights
    digit_height: float  # the height that was assumed, in pixels of the crop
    ink: np.ndarray  # the encoder's input
    coverage_mask: np.ndarray  # the pixels of `ink` that lie in the box of a token

    @cached_property
    def ink_coverage(self) -> float:
        """The fraction of the stroke pixels that lie in the box of a token."""
        stroke_mask = find_strokes((self.ink * 230).astype(np.uint8), min_rule_fraction=0.8)
        is_covered = self.coverage_mask[stroke_mask.view(bool)]
        return float(is_covered.sum() / max(is_covered.size, 1))

    @property
    def tokens(self) -> list[str]:
        return [recognized.token for recognized in self.recognized_tokens]

    @property
    def box(self) -> PixelBox:
        boxes = [recognized.box for recognized in self.recognized_tokens if recognized.box]
        lefts, tops, rights, bottoms = zip(*boxes, strict=True)
        return min(lefts), min(tops), max(rights), max(bottoms)


class _EncodedCrop(NamedTuple):
    image: InkImage  # the encoder's input
    digit_height: float  # the height that was assumed, in pixels of the crop
    output: EncoderOutput


def prepare_encoder_input(
    image: InkImage, digit_height: float, augmentation: Augmentation = _NO_AUGMENTATION
) -> InkImage:
    """Rescale `image` from `digit_height` to `SYMBOL_HEIGHT`, add a border, and normalize its ink to about 0 to 1."""
    border = _BORDER_PX + augmentation.padding_px
    max_scale_factors = (np.array(MAX_IMAGE_SHAPE) - 2 * border) / image.ink.shape
    scale_factor = min(augmentation.scale_factor * SYMBOL_HEIGHT / digit_height, *max_scale_factors)
    resized = resize_image(image.ink.astype(np.float32), scale_factor)
    height, width = resized.shape
    degrees = augmentation.rotation_degrees * min(1, _MAX_FULL_ROTATION_WIDTH_PX / width)
    warp = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1)
    warp[:, 2] += border
    ink = cv2.warpAffine(resized, warp, (width + 2 * border, height + 2 * border))
    stroke_level = np.quantile(ink[ink >= ink.max() / 4], 0.98)
    to_crop = build_scale_matrix(image.ink.shape[::-1], resized) @ np.linalg.inv(np.vstack([warp, [0, 0, 1]]))
    return InkImage(np.minimum(ink / (1.05 * stroke_level + 1e-3), 1.1, dtype=np.float32), image.to_scan @ to_crop)


def _apply_prior(beam: list[Hypothesis], compute_log_prior: Callable[[Sequence[str]], float]) -> list[Hypothesis]:
    """Redistribute the total probability of `beam` by the prior, and sort it again."""
    log_probs = np.array([hypothesis.log_prob for hypothesis in beam])
    scores = log_probs + [compute_log_prior(hypothesis.tokens) for hypothesis in beam]
    scores += min(np.logaddexp.reduce(log_probs), 0) - np.logaddexp.reduce(scores)
    return [beam[index]._replace(log_prob=float(scores[index])) for index in np.argsort(-scores)]


@dataclass(frozen=True, kw_only=True)
class RecognizerConfig:
    """What differs between the readers.

    Attributes:
        compute_log_prior: Ranks the readings of a beam again.
        is_conclusive: Takes the tokens and the confidence of the first pass, and returns whether the second pass,
            in which `augmentations` vote, can be skipped.
        magnification: The encoder receives digits of `magnification * SYMBOL_HEIGHT` pixels.
    """

    initial_state: GrammarState
    compute_log_prior: Callable[[Sequence[str]], float]
    is_conclusive: Callable[[Sequence[str], float], bool]
    augmentations: Sequence[Augmentation] = TEST_TIME_AUGMENTATIONS
    first_pass_beam_width: int = BEAM_WIDTH
    magnification: float = 1


class SequenceRecognizer:
    """An encoder-decoder recognizer. `models` are the encoder, the cell head and the decoder."""

    def __init__(self, device: Device, models: Sequence[Model], config: RecognizerConfig) -> None:
        self._device = device
        self._encoder, self._cell_head, self._decoder = models
        self._config = config
        self._structural_tokens = set(self._decoder.metadata["unwritten"])

    def transcribe_crops(self, crops: Sequence[Crop], scan_size: tuple[int, int]) -> list[Transcript | None]:
        """Return the transcript of each crop, or None if no symbol is recognized in it."""
        encoded_crops = [self._encode_at_best_scale(crop) for crop in crops]
        beams = self._run_first_pass(encoded_crops)
        retry_indices = [
            index
            for index, beam in enumerate(beams)
            if not (beam and self._config.is_conclusive(beam[0].tokens, np.exp(beam[0].log_prob)))
        ]
        variants = [self._encode_variants(crops[index], encoded_crops[index]) for index in retry_indices]
        for index, beam in zip(retry_indices, self._decode_images(variants, BEAM_WIDTH), strict=True):
            beams[index] = beam or beams[index]
        return [
            self._build_transcript(encoded, beam, scan_size) for encoded, beam in zip(encoded_crops, beams, strict=True)
        ]

    def draft_transcripts(self, crops: Sequence[Crop], scan_size: tuple[int, int]) -> list[Transcript | None]:
        """Transcribe each crop in one pass at its given digit height, without a scale search."""
        encoded_crops = [self._encode_crop(crop.image, crop.digit_height) for crop in crops]
        beams = self._run_first_pass(encoded_crops)
        return [
            self._build_transcript(encoded, beam, scan_size) for encoded, beam in zip(encoded_crops, beams, strict=True)
        ]

    def _run_first_pass(self, encoded_crops: Sequence[_EncodedCrop]) -> list[list[Hypothesis]]:
        return self._decode_images([[encoded.output] for encoded in encoded_crops], self._config.first_pass_beam_width)

    def _decode_images(self, images: Sequence[Sequence[EncoderOutput]], beam_width: int) -> list[list[Hypothesis]]:
        limits = BeamLimits(beam_width, _PRIOR_MARGIN)
        beams = run_beam_search(self._device, self._decoder, images, self._config.initial_state, limits)
        return [beam and _apply_prior(beam, self._config.compute_log_prior) for beam in beams]

    def _encode_crop(
        self, image: InkImage, digit_height: float, augmentation: Augmentation = _NO_AUGMENTATION
    ) -> _EncodedCrop:
        digit_height = max(digit_height, _MIN_DIGIT_HEIGHT_PX)
        encoder_input = prepare_encoder_input(image, digit_height, augmentation)
        output = encode_image(self._device, self._encoder, self._cell_head, encoder_input.ink)
        return _EncodedCrop(encoder_input, digit_height, output)

    def _encode_variants(self, crop: Crop, encoded: _EncodedCrop) -> list[EncoderOutput]:
        augmented_outputs = [
            self._encode_crop(crop.image, encoded.digit_height, augmentation).output
            for augmentation in self._config.augmentations
        ]
        return [encoded.output, *augmented_outputs]

    def _correct_digit_height(self, _unclamped_height: float, encoded: _EncodedCrop) -> float | None:
        scale_error = encoded.output.scale_error / self._config.magnification
        return None if is_within_factor(scale_error, _SCALE_TOLERANCE_FACTOR) else encoded.digit_height * scale_error

    def _refine_scale(self, image: InkImage, digit_height: float) -> _EncodedCrop:
        return search_scale(
            partial(self._encode_crop, image),
            digit_height / self._config.magnification,
            correct_scale=self._correct_digit_height,
            max_correction_count=2,
        )

    def _encode_at_best_scale(self, crop: Crop) -> _EncodedCrop:
        initial = self._refine_scale(crop.image, crop.digit_height)
        if initial.output.confidence > _MIN_ENCODER_CONFIDENCE:
            return initial
        restarts = [self._refine_scale(crop.image, crop.digit_height * factor) for factor in _RESTART_SCALE_FACTORS]
        best = max(restarts, key=lambda encoded: encoded.output.confidence * min(encoded.output.symbol_count, 3))
        return best if best.output.confidence > _MIN_ENCODER_CONFIDENCE + _RESTART_CONFIDENCE_MARGIN else initial

    def _build_transcript(
        self, encoded: _EncodedCrop, hypotheses: Sequence[Hypothesis], scan_size: tuple[int, int]
    ) -> Transcript | None:
        if not hypotheses:
            return None
        best = hypotheses[0]
        cell_numbers = np.array([cell_number for _, cell_number in best.decoded_tokens], int)
        ink_mask = [bool(number) and token not in self._structural_tokens for token, number in best.decoded_tokens]
        if not any(ink_mask):
            return None
        cell_boxes = encoded.output.boxes[cell_numbers - 1]
        boxes = cell_boxes * SYMBOL_HEIGHT + _TOKEN_BOX_MARGINS_PX
        coverage_mask = np.zeros(encoded.image.ink.shape, bool)
        for x0, y0, x1, y1 in np.maximum(boxes[ink_mask] + _COVERAGE_MARGINS_PX, 0).astype(int).tolist():
            coverage_mask[y0:y1, x0:x1] = True
        scan_boxes = encoded.image.to_pixel_boxes(boxes, scan_size).tolist()
        recognized_tokens = [
            RecognizedToken(step.token, tuple(box) if has_ink else None)
            for step, box, has_ink in zip(best.decoded_tokens, scan_boxes, ink_mask, strict=True)
        ]
        return Transcript(
            recognized_tokens=recognized_tokens,
            confidence=float(np.exp(best.log_prob)),
            alternatives=[
                Alternative(hypothesis.tokens, float(np.exp(hypothesis.log_prob))) for hypothesis in hypotheses[1:]
            ],
            vocabulary=self._decoder.metadata["tokens"],
            step_log_probs=best.step_log_probs,
            token_xs=np.where(cell_numbers, cell_boxes[:, ::2].mean(1), 0).tolist(),
            digit_height=encoded.digit_height,
            ink=encoded.image.ink,
            coverage_mask=coverage_mask,
        )

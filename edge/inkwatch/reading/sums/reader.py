"""Reads and checks the exercise in a crop, or every exercise on a page."""

from collections.abc import Sequence
from statistics import mean, median

import cv2
import numpy as np

from inkwatch.config import Settings
from inkwatch.layout.geometry import InkImage
from inkwatch.layout.search import is_within_factor, search_orientation, search_scale
from inkwatch.protocol.results import Exercise, PixelBox
from inkwatch.reading.crops import Crop, extract_symbol_ink
from inkwatch.reading.interface import LayoutProvider
from inkwatch.reading.sequence_recognizer import RecognizerConfig, SequenceRecognizer, Transcript
from inkwatch.reading.sums.check_result import UNREADABLE
from inkwatch.reading.sums.cropping import crop_detections, crop_with_unassigned_ink
from inkwatch.reading.sums.detector import Detection, run_detector
from inkwatch.reading.sums.grading import compute_log_prior, grade_transcript, is_conclusive, is_correct
from inkwatch.reading.sums.grammar import ArithmeticGrammarState, detokenize, format_for_display
from inkwatch.scans.page import Scan
from inkwatch_engines import ink as ink_extraction
from inkwatch_engines.device import Device
from inkwatch_engines.model import Model

NOISE_THRESHOLD = 4  # in gray levels; the default would erase faint pencil, and the network ignores the noise

_RECOGNIZER_CONFIG = RecognizerConfig(
    initial_state=ArithmeticGrammarState(),
    compute_log_prior=compute_log_prior,
    is_conclusive=is_conclusive,
    first_pass_beam_width=1,  # the grading finds the rival readings of a confident one in its steps' probabilities
    magnification=1.15,  # improves the recognition of crowded digits
)
_DETECTOR_NOISE_LEVEL = (ink_extraction.NOISE_THRESHOLD - NOISE_THRESHOLD,)  # It was trained with the default.
_MAX_IMAGE_SIDE_PX = 2400
_SCALE_TOLERANCE_FACTOR = 1.3
_SCALE_SAMPLE_COUNT = 10  # the number of best detections that determine the scale
_ORIENTATION_SAMPLE_COUNT = 8
_MIN_SAMPLE_CONFIDENCE = 0.1
_MIN_DETECTION_SCORE = 0.4
_MIN_CROP_FILL_RATIO = 0.25  # a single detection that fills more of the image makes the image a crop
_MIN_CROP_CONFIDENCE = 0.02  # below this, a crop holds no exercise
_MIN_CONTINUATION_CONFIDENCE = 0.5
_MAX_CROP_SHAPE = (18, 45)  # in digit heights


def _sort_detections(detections: Sequence[Detection]) -> list[Detection]:
    """Sort detections into rows from top to bottom, and each row from left to right."""
    rows: list[list[Detection]] = []
    for detection in sorted(detections, key=lambda detection: detection.box[1]):
        if not rows or detection.box[1] > min(member.box[3] for member in rows[-1]) - detection.digit_height / 3:
            rows.append([])
        rows[-1].append(detection)
    return [detection for row in rows for detection in sorted(row)]


def _build_exercise(page_number: int, box: PixelBox, transcript: Transcript | None, page_confidence: float) -> Exercise:
    return Exercise(
        page=page_number,
        box=box,
        text=format_for_display(detokenize(transcript.tokens)) if transcript else "",
        confidence=round(transcript.confidence, 3) if transcript else 0.0,
        **grade_transcript(transcript, page_confidence)._asdict(),
    )


def _reconsider_cross(crossed: Exercise, expanded: Exercise, is_expanded_correct: bool) -> Exercise:
    """Return the exercise to report, given the reading `expanded` of a larger crop around `crossed`."""
    is_longer = len(expanded.text) > len(crossed.text)
    if is_expanded_correct and is_longer:
        return expanded
    # The larger crop of a truncated exercise may be truncated too.
    if is_expanded_correct or (is_longer and expanded.confidence > _MIN_CONTINUATION_CONFIDENCE):
        return crossed.model_copy(update=UNREADABLE._asdict())
    return crossed


def _count_understood(exercises: Sequence[Exercise]) -> int:
    return sum(exercise.reason not in ("unreadable", "not_understood") for exercise in exercises)


def _correct_digit_height(digit_height: float, detections: list[Detection]) -> float | None:
    if not detections:
        return None
    measured_height = median(detection.digit_height for detection in detections[:_SCALE_SAMPLE_COUNT])
    return None if is_within_factor(measured_height / digit_height, _SCALE_TOLERANCE_FACTOR) else measured_height


class SumsReader:
    """The `Reader` of arithmetic. `models` are the detector, and those of the `SequenceRecognizer`.

    The detector runs once per item of `scales`, which multiplies the size of its input.
    """

    def __init__(self, device: Device, models: Sequence[Model], scales: Sequence[float] = (1,)) -> None:
        detector, *recognizer_models = models
        self._device = device
        self._detector = detector
        self._scales = scales
        self._recognizer = SequenceRecognizer(device, recognizer_models, _RECOGNIZER_CONFIG)

    def read(self, scan: Scan, get_layout: LayoutProvider | None = None) -> list[Exercise]:
        image, digit_height = extract_symbol_ink(scan, _MAX_IMAGE_SIDE_PX, NOISE_THRESHOLD)
        if not digit_height:
            return []
        if min(image.ink.shape) <= _MAX_CROP_SHAPE[0] * digit_height:  # a crop is assumed to be upright
            return self._read_upright(scan, image, self._find_detections(image, digit_height), digit_height)
        return self._read_page(scan, image, digit_height)

    def _read_page(self, scan: Scan, image: InkImage, digit_height: float) -> list[Exercise]:
        """Read `image` in its best orientation. A rotated copy is read in full only if a sample is legible."""

        def read_rotated(quarter_turns: int) -> list[Exercise]:
            nonlocal digit_height
            rotated = image.rotate_clockwise(quarter_turns).deskew()
            detections = self._find_detections(rotated, digit_height)
            if quarter_turns and not self._is_any_legible(scan, rotated, detections[:_ORIENTATION_SAMPLE_COUNT]):
                return []
            digit_height = _correct_digit_height(digit_height, detections) or digit_height
            return self._read_upright(scan, rotated, detections, digit_height)

        return search_orientation(
            read_rotated,
            select_rotations=lambda _unrotated: (2, 1, 3),
            get_score=_count_understood,
            is_final=lambda exercises: 2 * _count_understood(exercises) > len(exercises),
            min_score_ratio=2,
            min_score_gain=1,
        )

    def detect_exercises(self, ink: np.ndarray, digit_height: float) -> list[Detection]:
        """Return the detections by descending score, searching for the scale from the estimate `digit_height`."""
        return search_scale(
            lambda height: run_detector(self._device, self._detector, ink, height, self._scales),
            digit_height,
            correct_scale=_correct_digit_height,
            max_correction_count=2,
        )

    def _find_detections(self, image: InkImage, digit_height: float) -> list[Detection]:
        """Return the confident detections that start within `image`, by descending score."""
        last_pixel = np.subtract(image.ink.shape, 1)
        return [
            detection
            for detection in self.detect_exercises(cv2.subtract(image.ink, _DETECTOR_NOISE_LEVEL), digit_height)
            if detection.score > _MIN_DETECTION_SCORE and (detection.box[1::-1] < last_pixel).all()
        ]

    def _is_any_legible(self, scan: Scan, page: InkImage, detections: Sequence[Detection]) -> bool:
        transcripts = self._recognizer.draft_transcripts(crop_detections(page, detections), scan.size)
        return any(transcript and transcript.confidence > _MIN_SAMPLE_CONFIDENCE for transcript in transcripts)

    def _read_upright(
        self, scan: Scan, image: InkImage, detections: Sequence[Detection], digit_height: float
    ) -> list[Exercise]:
        """Read `image` as a page of exercises or as the crop of one exercise."""
        shape = np.array(image.ink.shape)
        crop = Crop(image, detections[0].digit_height if detections else digit_height)
        if (shape > np.multiply(_MAX_CROP_SHAPE, crop.digit_height)).any():
            return self._read_detections(scan, image, detections)
        if len(detections) == 1:
            x0, y0, x1, y1 = detections[0].box
            if (x1 - x0) * (y1 - y0) > _MIN_CROP_FILL_RATIO * image.ink.size:
                return self._read_crop(scan, crop) or self._read_detections(scan, image, detections)
        as_page = self._read_detections(scan, image, detections)
        if _count_understood(as_page) > 1 or len(detections) == 1:
            return as_page
        as_crop = self._read_crop(scan, crop)
        return as_crop if _count_understood(as_crop) or not as_page else as_page

    def _read_crop(self, scan: Scan, crop: Crop) -> list[Exercise]:
        (transcript,) = self._recognizer.transcribe_crops([crop], scan.size)
        if transcript and transcript.confidence > _MIN_CROP_CONFIDENCE and sum(map(str.isdigit, transcript.tokens)) > 1:
            return [_build_exercise(scan.number, transcript.box, transcript, transcript.confidence)]
        return []

    def _read_detections(self, scan: Scan, page: InkImage, detections: Sequence[Detection]) -> list[Exercise]:
        detections = _sort_detections(detections)
        transcripts = self._recognizer.transcribe_crops(crop_detections(page, detections), scan.size)
        page_confidence = mean([transcript.confidence for transcript in transcripts if transcript] or [0])
        exercises = [
            _build_exercise(scan.number, page.to_pixel_box(detection.box, scan.size), transcript, page_confidence)
            for detection, transcript in zip(detections, transcripts, strict=True)
        ]
        # An answer that its box truncates reads as a wrong answer, so wrong answers are read again with nearby ink.
        expanded_crops = {
            index: Crop(image, transcript.digit_height)
            for index, transcript in enumerate(transcripts)
            if transcript
            and exercises[index].correct is False
            and (image := crop_with_unassigned_ink(page, detections[index], detections))
        }
        expanded_transcripts = self._recognizer.draft_transcripts(list(expanded_crops.values()), scan.size)
        for index, transcript in zip(expanded_crops, expanded_transcripts, strict=True):
            if transcript:
                expanded = _build_exercise(scan.number, transcript.box, transcript, page_confidence)
                exercises[index] = _reconsider_cross(exercises[index], expanded, is_correct(transcript.tokens))
        return exercises


def create_reader(device: Device, models: Sequence[Model], settings: Settings) -> SumsReader:
    return SumsReader(device, models, settings.sums.scales)

"""Reads the formula in a crop, or every formula on a page."""

from collections.abc import Sequence
from typing import NamedTuple

from inkwatch.config import Settings
from inkwatch.layout.analyzer import Layout
from inkwatch.layout.search import search_orientation
from inkwatch.protocol.results import Formula, Symbol
from inkwatch.reading.crops import Crop, crop_to_ink, extract_scan_ink, is_sheet
from inkwatch.reading.formulas.latex import LatexGrammarState, format_latex, get_symbol_name
from inkwatch.reading.formulas.prior import FormulaPrior
from inkwatch.reading.formulas.segmentation import find_row_stacks, transcribe_stacks
from inkwatch.reading.interface import LayoutProvider
from inkwatch.reading.sequence_recognizer import (
    TEST_TIME_AUGMENTATIONS,
    Augmentation,
    RecognizerConfig,
    SequenceRecognizer,
    Transcript,
)
from inkwatch.reading.strokes import estimate_digit_height, is_drawing, remove_faint_rules
from inkwatch.scans.page import Scan
from inkwatch_engines.device import Device
from inkwatch_engines.model import Model

_MIN_CONCLUSIVE_CONFIDENCE = 0.85
_MAX_IMAGE_SIDE_PX = 1600  # in a larger image, ink extraction would remove wide strokes as shading
_MAX_FORMULA_HEIGHT_IN_DIGITS = 12
_MIN_MULTILINE_HEIGHT_IN_DIGITS = 3
_AUGMENTATIONS = (*TEST_TIME_AUGMENTATIONS, Augmentation(scale_factor=1.35, padding_px=2))


class _QualityThreshold(NamedTuple):
    symbol_confidence: float  # the geometric mean over the tokens that have ink, and the end token
    ink_coverage: float

    def accepts_transcript(self, transcript: Transcript) -> bool:
        symbol_count = sum(recognized.box is not None for recognized in transcript.recognized_tokens)
        min_confidence = self.symbol_confidence ** (symbol_count + 1)
        return transcript.confidence > min_confidence and transcript.ink_coverage > self.ink_coverage


_MIN_QUALITY = _QualityThreshold(symbol_confidence=0.62, ink_coverage=0.4)
_HIGH_QUALITY = _QualityThreshold(symbol_confidence=0.68, ink_coverage=0.7)


def _select_legible(transcripts: Sequence[Transcript | None]) -> list[Transcript]:
    return [transcript for transcript in transcripts if transcript and _MIN_QUALITY.accepts_transcript(transcript)]


def _score_transcripts(transcripts: Sequence[Transcript]) -> float:
    """Return the number of tokens, weighted by confidence."""
    return sum(transcript.confidence * len(transcript.recognized_tokens) for transcript in transcripts)


def _build_formula(page_number: int, transcript: Transcript) -> Formula:
    return Formula(
        page=page_number,
        box=transcript.box,
        latex=format_latex(transcript.tokens),
        confidence=round(transcript.confidence, 3),
        symbols=[Symbol(text=get_symbol_name(token), box=box) for token, box in transcript.recognized_tokens if box],
    )


class FormulaReader:
    """The `Reader` of formulas. `models` are those of the `SequenceRecognizer`."""

    def __init__(self, device: Device, models: Sequence[Model]) -> None:
        config = RecognizerConfig(
            initial_state=LatexGrammarState(),
            compute_log_prior=FormulaPrior(models[-1]).score_tokens,
            is_conclusive=lambda _tokens, confidence: confidence >= _MIN_CONCLUSIVE_CONFIDENCE,
            augmentations=_AUGMENTATIONS,
        )
        self._recognizer = SequenceRecognizer(device, models, config)

    def read(self, scan: Scan, get_layout: LayoutProvider) -> list[Formula]:
        transcripts = self._read_page(scan, get_layout()) if is_sheet(scan) else self._read_image(scan, get_layout)
        return [_build_formula(scan.number, transcript) for transcript in transcripts]

    def _read_crops(self, scan: Scan, crops: Sequence[Crop]) -> list[Transcript]:
        return _select_legible(self._recognizer.transcribe_crops(crops, scan.size))

    def _read_page(self, scan: Scan, layout: Layout) -> list[Transcript]:
        stacks = find_row_stacks(layout)
        row_count = sum(len(stack.rows) for stack in stacks)

        def read_rotated(quarter_turns: int) -> list[Transcript]:
            def rotate_crops(crops: Sequence[Crop]) -> list[Crop]:
                return [Crop(crop.image.rotate_clockwise(quarter_turns), crop.digit_height) for crop in crops]

            transcripts = transcribe_stacks(
                stacks,
                lambda crops: self._recognizer.transcribe_crops(rotate_crops(crops), scan.size),
                lambda crops: self._recognizer.draft_transcripts(rotate_crops(crops), scan.size),
            )
            return _select_legible(transcripts[::-1] if quarter_turns else transcripts)

        def select_rotations(transcripts: list[Transcript]) -> list[int]:
            # The layout network is unreliable at telling upright formulas from upside-down ones.
            has_low_score = row_count > 1 and _score_transcripts(transcripts) < row_count
            return [2] if layout.rotation or has_low_score else []

        return search_orientation(
            read_rotated,
            select_rotations=select_rotations,
            get_score=_score_transcripts,
            min_score_ratio=1.5,
            min_score_gain=3,
        )

    def _read_image(self, scan: Scan, get_layout: LayoutProvider) -> list[Transcript]:
        """Read `scan` as one formula, unless it is tall enough for several and scores higher as a page."""
        image = remove_faint_rules(extract_scan_ink(scan, _MAX_IMAGE_SIDE_PX))
        digit_height = estimate_digit_height(image.ink)
        if not digit_height:
            return []
        image = crop_to_ink(image, digit_height / 8)
        height_in_digits = len(image.ink) / digit_height
        as_formula = []
        if height_in_digits < _MAX_FORMULA_HEIGHT_IN_DIGITS:
            as_formula = [
                transcript
                for transcript in self._read_crops(scan, [Crop(image, digit_height)])
                if len(transcript.tokens) > 1 or not is_drawing(image.ink, max(image.ink.shape))
            ]
        if height_in_digits < _MIN_MULTILINE_HEIGHT_IN_DIGITS:
            return as_formula
        if as_formula and _HIGH_QUALITY.accepts_transcript(as_formula[0]):
            return as_formula
        as_page = self._read_page(scan, get_layout())
        if not as_formula or (len(as_page) > 1 and _score_transcripts(as_page) > len(as_formula[0].tokens) / 4):
            return as_page
        return as_formula


def create_reader(device: Device, models: Sequence[Model], settings: Settings) -> FormulaReader:
    return FormulaReader(device, models)

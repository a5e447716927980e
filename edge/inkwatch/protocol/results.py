"""The result of one paper, which `check --json` prints and `Topic.RESULTS` carries.

Class names, docstrings and field descriptions appear in the JSON Schema. After changing them, run
`inkwatch schema > docs/result.schema.json`.
"""

import operator
from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.json_schema import GenerateJsonSchema

from inkwatch.errors import Reason

Verdict = Literal["one_hand", "second_hand", "inconclusive", "rejected"]
NotCheckedReason = Literal[
    "print", "drawing", "field", "isolated", "zone", "poor_scan", "too_little_ink", "unavailable"
]
UngradedReason = Literal["unanswered", "unreadable", "not_understood", "open_estimate", "misaligned"]
LineScript = Literal["latin", "cyrillic", "han"]
UnreadReason = Literal["low_confidence", "formula", "other_script", "small_print"]
PixelBox = tuple[int, int, int, int]


class _Record(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        validate_by_name=True,
        serialize_by_alias=True,
        json_schema_serialization_defaults_required=True,
        defer_build=True,
    )


class SourceFile(_Record):
    """A scan file that contributes pages to the paper."""

    name: str
    sha256: str | None = Field(description="null if the file could not be opened")


class Page(_Record):
    """One page of the paper, with its size in pixels."""

    number: int = Field(description="page number within the paper, from 1")
    width: int
    height: int
    dpi: int
    dpi_measured: bool = Field(description="the dpi was estimated, since the file's is missing or does not fit")
    rotation: int = Field(description="clockwise rotation, in degrees, that makes the page upright")
    mirrored: bool = Field(default=False, description="after `rotation`, the page must be flipped from left to right")
    blank: bool
    file: int = Field(description="index into `files`, from 0")
    file_page: int = Field(description="page number within that file, from 1")
    codes: list[str] = Field([], description="the text of each barcode or matrix code on the page, sorted")
    symbol_coded: bool = Field(
        default=False,
        description="present if saved with JBIG2 symbol coding, which may have swapped similar characters",
        exclude_if=operator.not_,
    )


class SupersededPage(_Record):
    """A scanned page that is left out of the paper, because its sheet was scanned again."""

    name: str = Field(description="the name of its file")
    file_page: int = Field(description="page number within that file, from 1")


class Place(_Record):
    """A rectangular region of a page."""

    page: int
    box: PixelBox = Field(description="x0, y0, x1, y1 in pixels of the page as an image viewer shows it")
    upside_down: bool = Field(
        default=False, description="present if rotated by 180 degrees against its page", exclude_if=operator.not_
    )


class Passage(Place):
    """A region that is attributed to a second hand."""

    score: float


class Unchecked(Place):
    """A region that was excluded from the comparison."""

    reason: NotCheckedReason


class Symbol(_Record):
    """One recognized symbol and its bounding box."""

    text: str
    box: PixelBox


class Formula(Place):
    """A recognized formula."""

    latex: str = Field(description="well-formed LaTeX, with a space between tokens")
    confidence: float = Field(ge=0, le=1, description="estimated probability that the whole formula is exact")
    symbols: list[Symbol] = Field(description="in the order of `latex`")


class Exercise(Place):
    """A recognized and graded arithmetic exercise."""

    text: str = Field(description="the exercise as written, whether correct or not")
    correct: bool | None = Field(description="null if it cannot be graded; `reason` then gives the cause")
    expected: str | None = Field(description="the correct answer, if it is unique")
    wrong_step: int | None = Field(description="number of the first incorrect step after the question, from 1")
    reason: UngradedReason | None
    confidence: float = Field(ge=0, le=1, description="estimated probability that `text` is exact")


class Character(Symbol):
    """One recognized character of a text line."""

    confidence: float = Field(ge=0, le=1, description="estimated probability that `text` is correct")


class TextLine(Place):
    """A recognized line of text."""

    text: str
    script: LineScript | None = Field(None, description="of most letters of `text`; null if it has none")
    confidence: float = Field(ge=0, le=1, description="mean confidence of `characters`")
    characters: list[Character] = Field(description="in the order of `text`, without its spaces")


class UnreadWriting(Place):
    """Writing that a reader found and did not read."""

    analysis: str = Field(description="the reader's name in the `analyses` setting")
    reason: UnreadReason


class ReaderError(_Record):
    """The failure of one reader on one page, whose readings are therefore missing."""

    page: int
    analysis: str = Field(description="the reader's name in the `analyses` setting")
    message: str


def _build_optional_field(description: str) -> Any:
    """Return a field that is omitted from the output while it is None."""
    return Field(None, description=description, exclude_if=lambda value: value is None)


def _build_reading_field(analysis: str) -> Any:
    return _build_optional_field(f"present if the `{analysis}` analysis is enabled")


class Readings(_Record):
    """The output of the enabled readers."""

    formulas: list[Formula] | None = _build_reading_field("formulas")
    exercises: list[Exercise] | None = _build_reading_field("sums")
    lines: list[TextLine] | None = _build_reading_field("text")
    unread: list[UnreadWriting] | None = _build_optional_field("present if a reader left writing unread")
    reader_errors: list[ReaderError] | None = _build_optional_field("present if a reader failed on a page")

    @classmethod
    def merge_pages(cls, pages: Mapping[int, Readings]) -> dict[str, Any]:
        """Concatenate the readings of `pages` by field name, setting each region's `page` to its key in `pages`."""
        merged: dict[str, list[Place | ReaderError]] = {}
        for page_number, readings in pages.items():
            for field_name, regions in readings:
                if regions is not None:
                    renumbered = (region.model_copy(update={"page": page_number}) for region in regions)
                    merged.setdefault(field_name, []).extend(renumbered)
        return merged


class _FileRecord(_Record):
    """A base class that puts `file` first in the output."""

    file: str


class FileReadings(Readings, _FileRecord):
    """The output of `inkwatch read --json` for one file. A file that cannot be opened has a `reason` instead."""

    reason: Reason | None = None
    message: str | None = None


class Provenance(_Record):
    """The software, models and settings that produced a result."""

    version: str
    models: dict[str, str] = Field(description="prefix of each model file's SHA-256")
    settings: str = Field(
        description="digest of the settings and calibration that affect the result, grouping included"
    )
    roster: str | None = _build_optional_field("digest of the paper's own rows in the roster; present under a roster")


class Result(Readings):
    """The outcome of checking one paper."""

    schema_version: Literal[1] = Field(1, alias="schema")
    station: str
    paper_id: str
    revision: int = Field(1, description="a higher revision supersedes the lower ones of the same paper")
    replaces: list[str] = Field([], description="ids of other papers that were merged into this one")
    copy_of: str | None = Field(None, description="the name of an earlier file that has the same content")
    ledger: str | None = Field(None, description="changes when the station's state directory is recreated")
    sequence: int | None = Field(None, description="numbers a ledger's results from 1, without gaps")
    batch: str = Field(description="the directory of the paper's first file")
    exam: str | None = Field(None, description="from the roster or the `papers.exam` setting")
    candidate: str | None = Field(None, description="from the roster")
    sheet_codes: list[str] = Field([], description="the codes by which the sheets were grouped, in page order")
    missing_sheets: list[str] = Field([], description="the codes of the roster's sheets that this result lacks")
    superseded: list[SupersededPage] = []
    verdict: Verdict
    reason: Reason | None = None
    message: str | None = None
    score: float = Field(0.0, ge=0, le=1, description="increases with the evidence for a second hand")
    threshold: float = Field(description="papers that score above it are flagged")
    checked_fraction: float | None = Field(
        None, ge=0, le=1, description="the fraction of the paper's handwriting that was compared; null in old results"
    )
    files: list[SourceFile]
    pages: list[Page] = []
    regions: list[Passage] = Field([], description="the passages in another hand")
    reference: list[Place] = Field([], description="the writing that `regions` were compared with")
    not_checked: list[Unchecked] = []
    abridged: bool = Field(False, description="readings, `pages` or `not_checked` were omitted to fit the size limit")
    device: str
    made_by: Provenance
    checked_at: datetime


def build_result_schema() -> dict[str, Any]:
    """Return the JSON Schema of a serialized `Result`."""
    return {"$schema": GenerateJsonSchema.schema_dialect, **Result.model_json_schema(mode="serialization")}

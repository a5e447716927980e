"""Measures how much of a paper's handwriting was compared, and finds the gaps that rule out `one_hand`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self

from inkwatch.errors import ErrorRecord, Reason
from inkwatch.features.records import PageDefect, PageFeatures
from inkwatch.protocol.results import PixelBox, Unchecked

_MM_PER_INCH = 25.4
_MIN_CHECKED_FRACTION = 0.5
_MIN_SKIPPED_PAGE_LENGTH_MM = 150  # about one line; less is a page number, a name or a one-word answer
_MAX_LISTED_PAGE_COUNT = 10
_DEFECT_MESSAGES: dict[PageDefect | None, str] = {
    "coarse": "the resolution is too low to check. Scan it again at 200 or 300 dpi",
    "dark": "the scan is too dark to check. Scan it again with a lighter setting",
    "faint": "the writing is too faint to check. Scan it again in gray with a darker setting",
    "unrecognized": "there is ink in which no lines of writing were found. Look at it, or scan it again",
    None: "the scan is too coarse or too dark to check. Scan it again at 200 or 300 dpi",  # from stored features
}
_SKIPPED_WRITING_MESSAGE = "the handwriting is too scattered, or too little of its kind, to compare"

type NumberedBoxes = Sequence[tuple[int, PixelBox]]


def _format_page_numbers(page_numbers: Sequence[int]) -> str:
    """Return "page 2" or "pages 2, 5", abbreviating a long list."""
    text = ", ".join(map(str, page_numbers[:_MAX_LISTED_PAGE_COUNT]))
    if len(page_numbers) > _MAX_LISTED_PAGE_COUNT:
        text += f" and {len(page_numbers) - _MAX_LISTED_PAGE_COUNT} more"
    return f"pages {text}" if len(page_numbers) > 1 else f"page {text}"


def _sum_lengths(pages: Mapping[int, PageFeatures], line_boxes: NumberedBoxes) -> dict[int, float]:
    lengths = dict.fromkeys(pages, 0.0)
    for page_number, (x0, y0, x1, y1) in line_boxes:
        lengths[page_number] += max(x1 - x0, y1 - y0) / pages[page_number].dpi * _MM_PER_INCH
    return lengths


@dataclass(frozen=True, kw_only=True)
class Coverage:
    """The handwriting of a paper. Fields of a form and ignored zones are excluded on purpose, and do not count.

    Attributes:
        compared_lengths: The length of the compared lines on each page, in millimeters.
        skipped_lengths: The length of the other lines on each page.
        defects: The defect of each page that is a poor scan.
        unread_page_count: The number of pages with an unknown amount of writing that was not compared.
    """

    compared_lengths: dict[int, float]
    skipped_lengths: dict[int, float]
    defects: dict[int, PageDefect | None]
    unread_page_count: int

    @classmethod
    def measure(
        cls,
        pages: Mapping[int, PageFeatures],
        compared_lines: NumberedBoxes,
        uncomparable_lines: NumberedBoxes,
        unchecked: Sequence[Unchecked],
    ) -> Self:
        isolated_lines = [(region.page, region.box) for region in unchecked if region.reason == "isolated"]
        return cls(
            compared_lengths=_sum_lengths(pages, compared_lines),
            skipped_lengths=_sum_lengths(pages, [*uncomparable_lines, *isolated_lines]),
            defects={region.page: pages[region.page].defect for region in unchecked if region.reason == "poor_scan"},
            unread_page_count=sum(region.reason in ("poor_scan", "unavailable") for region in unchecked),
        )

    @property
    def checked_fraction(self) -> float:
        """The compared fraction of the line length. An unread page counts as much as the mean compared page."""
        lengths = [length for length in self.compared_lengths.values() if length]
        if not lengths:
            return 0.0
        missed_length = sum(self.skipped_lengths.values()) + self.unread_page_count * fmean(lengths)
        return round(sum(lengths) / (sum(lengths) + missed_length), 3)

    def describe_defects(self) -> ErrorRecord | None:
        """Return the pages that are poor scans and their defects, if there are any."""
        messages = [
            f"{_format_page_numbers(page_numbers)}: {message}"
            for defect, message in _DEFECT_MESSAGES.items()
            if (page_numbers := [number for number in self.defects if self.defects[number] == defect])
        ]
        return ErrorRecord(Reason.POOR_SCAN, "; ".join(messages)) if messages else None

    def find_gap(self) -> ErrorRecord | None:
        """Return why the paper cannot be `one_hand`, or None if enough of it and of each page was compared."""
        if self.defects:
            return self.describe_defects()
        page_numbers = [
            page_number
            for page_number, length in self.skipped_lengths.items()
            if length >= _MIN_SKIPPED_PAGE_LENGTH_MM and not self.compared_lengths[page_number]
        ]
        if not page_numbers and self.checked_fraction < _MIN_CHECKED_FRACTION:
            page_numbers = [page_number for page_number, length in self.skipped_lengths.items() if length]
        if not page_numbers:
            return None
        return ErrorRecord(Reason.TOO_LITTLE_INK, f"{_format_page_numbers(page_numbers)}: {_SKIPPED_WRITING_MESSAGE}")

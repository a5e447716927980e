"""Splits scanned pages into physical sheets: a front, which normally has a code, and its uncoded back."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from pathlib import PurePath

from natsort import natsorted

from inkwatch.config import GroupingSettings
from inkwatch.grouping.summaries import FileSummary, PageSummaryRef, PaperSummary, list_pages
from inkwatch.roster.records import Roster

_MIN_BACKS_PER_BACKLESS_FRONT = 3

type _Codes = tuple[str, ...]


@dataclass(frozen=True)
class Sheet:
    """One scan of a sheet, or a rejected file. `codes` are those of its front that may identify it."""

    pages: PaperSummary
    codes: _Codes

    @property
    def is_rejected(self) -> bool:
        return self.pages[0].is_rejected

    @property
    def is_blank(self) -> bool:
        return not self.codes and all(map(_is_blank, self.pages))


def extract_key(pattern: re.Pattern[str], text: str) -> str | None:
    """Return the groups of the first match joined by tabs, or the whole match if `pattern` has no groups."""
    match = pattern.search(text)
    if match is None:
        return None
    return "\t".join(group or "" for group in match.groups() or [match[0]])


def sort_files(files: Iterable[FileSummary]) -> list[FileSummary]:
    return natsorted(files, key=lambda file: PurePath(file.name).parts)


def _is_blank(page_ref: PageSummaryRef) -> bool:
    return page_ref.page is not None and page_ref.page.is_blank


def _get_codes(page_ref: PageSummaryRef, settings: GroupingSettings, roster: Roster | None) -> _Codes:
    """Return the page's codes, narrowed by the pattern, and to those on `roster` if there are any."""
    pattern = settings.pattern if settings.by == "barcode" else None
    barcodes = page_ref.page.barcodes if page_ref.page else ()
    codes = sorted({key for barcode in barcodes if (key := extract_key(pattern, barcode) if pattern else barcode)})
    return tuple([code for code in codes if roster is not None and roster.find_papers(code)] or codes)


def _list_front_codes(
    pages: Sequence[PageSummaryRef], settings: GroupingSettings, roster: Roster | None
) -> list[_Codes]:
    """Return the codes of each page. A code that is off the roster and on several pages identifies only the form."""
    page_codes = [_get_codes(page_ref, settings, roster) for page_ref in pages]
    if roster is None:
        return page_codes
    counts = Counter(code for page_ref in pages for code in _get_codes(page_ref, settings, None))
    return [tuple(code for code in codes if counts[code] == 1 or roster.find_papers(code)) for codes in page_codes]


def _is_duplex(page_codes: Sequence[_Codes], is_one_file: bool) -> bool:
    """Return whether coded and uncoded pages alternate, so that an uncoded page after a front is its back."""
    neighbors = [(codes, next_codes) for codes, next_codes in pairwise(page_codes) if codes]
    back_count = sum(not next_codes for _, next_codes in neighbors)
    backless_count = sum(next_codes not in ((), codes) for codes, next_codes in neighbors)
    if back_count > 1:
        return back_count >= _MIN_BACKS_PER_BACKLESS_FRONT * backless_count
    return is_one_file and len(page_codes) % 2 == 0 and not any(page_codes[1::2])


def _split_sequence(files: Sequence[FileSummary], settings: GroupingSettings, roster: Roster | None) -> list[Sheet]:
    pages = [page_ref for file in files for page_ref in list_pages(file)]
    page_codes = _list_front_codes(pages, settings, roster)
    page_limit = settings.sheet_pages or (2 if _is_duplex(page_codes, is_one_file=len(files) == 1) else 1)
    sheets: list[list[PageSummaryRef]] = []
    front_codes: _Codes = ()
    for page_ref, codes in zip(pages, page_codes, strict=True):
        can_join = bool(sheets) and not (page_ref.is_rejected or sheets[-1][0].is_rejected)
        is_back = not codes or (codes == front_codes and settings.sheet_pages is not None)
        if can_join and is_back and (len(sheets[-1]) < page_limit or (_is_blank(page_ref) and not codes)):
            sheets[-1].append(page_ref)
        else:
            sheets.append([page_ref])
            front_codes = codes
    return [Sheet(tuple(sheet), _get_codes(sheet[0], settings, roster)) for sheet in sheets]


def split_into_sheets(
    files: Iterable[FileSummary], settings: GroupingSettings, roster: Roster | None = None
) -> list[Sheet]:
    """Assign every page of `files` to exactly one sheet, in the natural order of the file names.

    A file of several pages is split by itself. Consecutive one-page files of a directory are split together, since
    some scanners write a file for each side.
    """
    sheets: list[Sheet] = []
    runs = groupby(sort_files(files), lambda file: file.name if len(file.pages) > 1 else PurePath(file.name).parent)
    for _, run in runs:
        sheets += _split_sequence(list(run), settings, roster)
    return sheets

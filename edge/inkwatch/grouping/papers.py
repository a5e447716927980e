"""Assigns files and pages to papers, according to the `[papers]` settings."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, groupby
from pathlib import PurePath

from inkwatch.config import GroupingSettings
from inkwatch.features.records import FileFeatures, PageFeatures
from inkwatch.grouping.barcode_papers import group_by_barcode
from inkwatch.grouping.records import GroupedPaper, PaperIdentity
from inkwatch.grouping.sheets import extract_key, sort_files, split_into_sheets
from inkwatch.grouping.summaries import FileSummary, PageSummaryRef, PaperSummary, list_pages, summarize_file

_MAX_PAGES_PER_SHEET = 2
_CONTENT_ID_LENGTH = 20
_SINGLE_FILE_KEY_PREFIX = "file "


@dataclass(frozen=True)
class PageRef:
    """A reference to page `number` of `file`, counted from 1. `page` is None if the file was rejected."""

    file: FileFeatures
    number: int

    @property
    def page(self) -> PageFeatures | None:
        return self.file.pages[self.number - 1] if self.file.pages else None

    @property
    def is_rejected(self) -> bool:
        return self.file.error is not None


type Paper = tuple[PageRef, ...]
type IdentifiedPaper = tuple[Paper, PaperIdentity]
type _PageSequence = list[PageSummaryRef]


def get_pages_by_number(paper: Paper) -> dict[int, PageFeatures]:
    """Return the readable pages of `paper`, keyed by their number within the paper."""
    return {number: page for number, page_ref in enumerate(paper, 1) if (page := page_ref.page)}


def compute_content_id(paper: Paper | PaperSummary) -> str:
    """Return a hash of the content of `paper`.

    Only rejected files contribute their names, so that two empty files count as two papers.
    """
    page_keys = [
        (page_ref.file.sha256, page_ref.number, page_ref.file.name if page_ref.is_rejected else "")
        for page_ref in paper
    ]
    return _hash_keys(page_keys)


def derive_content_id(content_id: str, qualifiers: Sequence[str]) -> str:
    """Return an ID that tells papers with the same `content_id` apart by their `qualifiers`."""
    return _hash_keys([content_id, *qualifiers])


def _hash_keys(keys: Sequence[object]) -> str:
    return hashlib.sha256(repr(keys).encode()).hexdigest()[:_CONTENT_ID_LENGTH]


def get_group_key(file_name: str, settings: GroupingSettings) -> str:
    """Return the key of the group that `file_name` belongs to. A paper never spans two groups.

    Stations store these keys in the ledger.
    """
    path = PurePath(file_name)
    if settings.by == "barcode":
        return "all"
    if settings.by in ("pages", "separator") or (settings.by == "folder" and path.parent != PurePath()):
        return f"folder {path.parent}"
    if settings.by == "name" and settings.pattern and (key := extract_key(settings.pattern, path.name)):
        return f"name {path.parent} {key}"
    return f"{_SINGLE_FILE_KEY_PREFIX}{path}"


def is_single_file_group(group_key: str) -> bool:
    """Return whether only one file name has `group_key`, so that no late sheet can join the group."""
    return group_key.startswith(_SINGLE_FILE_KEY_PREFIX)


def _iter_page_sequences(files: Sequence[FileSummary]) -> Iterator[_PageSequence]:
    """Yield the pages of each multi-sheet file, and of each run of single-sheet files in one directory."""
    runs = groupby(files, lambda file: (PurePath(file.name).parent, len(file.pages) > _MAX_PAGES_PER_SHEET))
    for (_, is_multi_sheet), run in runs:
        run_files = list(run)
        pages_per_sheet = next((len(file.pages) for file in run_files if file.pages), 0)
        if is_multi_sheet or not pages_per_sheet:
            yield from map(list_pages, run_files)
        else:
            # A rejected file counts as a whole sheet. Otherwise every later paper would shift.
            yield [page_ref for file in run_files for page_ref in list_pages(file, pages_per_sheet)]


def _split_at_separators(sequence: _PageSequence, separator: str) -> Iterator[_PageSequence]:
    """Split `sequence` before each page with the barcode `separator`, unless the paper so far has no content.

    The separator belongs to the following paper, so that its back and any writing on it are accounted for.
    """
    paper: _PageSequence = []
    has_content = False
    for page_ref in sequence:
        page = page_ref.page
        is_separator = page is not None and separator in page.barcodes
        if is_separator and has_content:
            yield paper
            paper = []
            has_content = False
        paper.append(page_ref)
        if page is None or not (is_separator or page.is_blank):
            has_content = True
    yield paper


def group_papers(files: Iterable[FileSummary], settings: GroupingSettings) -> list[GroupedPaper]:
    """Assign every page of `files`, which must share a group key, to exactly one paper. No roster is used."""
    if settings.by == "barcode":
        return group_by_barcode(split_into_sheets(files, settings), settings.exam)
    sorted_files = sort_files(files)
    sequences = _iter_page_sequences(sorted_files)
    papers: Iterable[Sequence[PageSummaryRef]]
    if settings.pages:
        papers = (paper for sequence in sequences for paper in batched(sequence, settings.pages, strict=False))
    elif settings.by == "separator":
        papers = (paper for sequence in sequences for paper in _split_at_separators(sequence, settings.separator))
    else:
        papers = [[page_ref for file in sorted_files for page_ref in list_pages(file)]]
    return [GroupedPaper(tuple(paper), PaperIdentity(settings.exam)) for paper in papers if paper]


def attach_features(papers: Iterable[GroupedPaper], files: Iterable[FileFeatures]) -> list[IdentifiedPaper]:
    """Replace the summaries in `papers` with the `files` that they were made from."""
    files_by_key = {(file.name, file.sha256): file for file in files}
    return [
        (
            tuple(PageRef(files_by_key[ref.file.name, ref.file.sha256], ref.number) for ref in paper.pages),
            paper.identity,
        )
        for paper in papers
    ]


def split_into_papers(files: Sequence[FileFeatures], settings: GroupingSettings) -> list[Paper]:
    """Apply `group_papers` to files whose features are in memory, and return only the pages."""
    return [paper for paper, _ in attach_features(group_papers(map(summarize_file, files), settings), files)]

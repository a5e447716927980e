"""Recognizes papers that consist of copies of other files."""

from dataclasses import replace

from inkwatch.grouping.papers import PageSummaryRef, Paper, PaperSummary
from inkwatch.grouping.summaries import summarize_file


def _list_originals(paper: PaperSummary) -> list[str | None]:
    """Return `copy_of` for each page that tells. Blank backs and separators can be identical in any two papers."""
    handwritten = [page_ref for page_ref in paper if page_ref.page and page_ref.page.has_handwriting]
    return [page_ref.file.copy_of for page_ref in handwritten or paper]


def is_copy(paper: PaperSummary) -> bool:
    """Return whether `paper` has nothing but copies of files that were read under other names."""
    return all(_list_originals(paper))


def get_original_name(paper: PaperSummary) -> str | None:
    """Return the name of the first file of which `paper` has a copy, if any."""
    originals = _list_originals(paper)
    has_handwriting = any(page_ref.page and page_ref.page.has_handwriting for page_ref in paper)
    return next(filter(None, originals), None) if has_handwriting or all(originals) else None


class CopyIndex:
    """Remembers the first name of each content, as a station's ledger does, for papers that are in memory."""

    def __init__(self) -> None:
        self._first_names: dict[str | None, str] = {}

    def find_original_name(self, paper: Paper) -> str | None:
        """Add the files of `paper` to the index, and return `get_original_name` for it."""
        summaries = {}
        for name, file in {page_ref.file.name: page_ref.file for page_ref in paper}.items():
            first_name = name if file.error else self._first_names.setdefault(file.sha256, name)
            summaries[name] = replace(summarize_file(file), copy_of=None if first_name == name else first_name)
        return get_original_name(tuple(PageSummaryRef(summaries[ref.file.name], ref.number) for ref in paper))

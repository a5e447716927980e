"""Detects a scanner that writes one file per page, which defeats the default grouping."""

from collections.abc import Iterable

from inkwatch.config import GroupingSettings

SINGLE_PAGE_WARNING = (
    "nearly every file has one page, so a page in another hand would pass. If a paper has several pages,"
    ' set papers.by (--paper) to say which files belong together; if not, set papers.by = "file"'
)

_MIN_FILE_COUNT = 2
_MIN_SINGLE_PAGE_FRACTION = 0.9


def is_grouping_suspect(page_counts: Iterable[int], settings: GroupingSettings) -> bool:
    """Return whether `papers.by` is unset and nearly all `page_counts`, which exclude blank pages, are 1."""
    if "by" in settings.model_fields_set:
        return False
    counts = [count for count in page_counts if count]
    return len(counts) >= _MIN_FILE_COUNT and counts.count(1) >= _MIN_SINGLE_PAGE_FRACTION * len(counts)

"""Groups sheets that have the same codes, for `papers.by = "barcode"` without a roster."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from inkwatch.grouping.records import GroupedPaper, PaperIdentity
from inkwatch.grouping.roster_papers import NO_CODE_MESSAGE, build_unassigned_paper
from inkwatch.grouping.sheets import Sheet
from inkwatch.grouping.summaries import PageSummaryRef

_MIN_FORM_CODE_SET_COUNT = 3


def group_by_barcode(sheets: Sequence[Sheet], exam: str | None) -> list[GroupedPaper]:
    """Return a paper for each set of codes, then each sheet that has no code of its own.

    Without a pattern, a sheet whose own code is unreadable may still have the form's. Those are the codes that also
    occur in two other sets, and they must not join the sheets of different candidates.
    """
    set_counts = Counter(code for codes in {sheet.codes for sheet in sheets} for code in codes)
    pages_by_codes = defaultdict[tuple[str, ...], list[PageSummaryRef]](list)
    unassigned = []
    for sheet in sheets:
        if any(set_counts[code] < _MIN_FORM_CODE_SET_COUNT for code in sheet.codes):
            pages_by_codes[sheet.codes].extend(sheet.pages)
        else:
            message = "its codes are also on other papers. Set papers.pattern to select the candidate's code"
            unassigned.append(
                build_unassigned_paper(sheet, message if sheet.codes else NO_CODE_MESSAGE, exam, uses_roster=False)
            )
    papers = [GroupedPaper(tuple(pages), PaperIdentity(exam, sheet_codes=key)) for key, pages in pages_by_codes.items()]
    return papers + unassigned

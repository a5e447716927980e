"""Compares results with a roster, to show whether every paper on it was checked."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from inkwatch.errors import Reason
from inkwatch.roster.records import Roster, RosterPaper, normalize_key, select_sheet_codes

PaperStatus = Literal["checked", "missing", "incomplete", "unchecked"]

_CONCLUSIVE_VERDICTS = ("one_hand", "second_hand")


class ResultRecord(NamedTuple):
    """What reconciliation needs of the latest revision of a result. It starts at `file_page` of file `name`."""

    station: str
    paper_id: str
    verdict: str
    reason: str | None = None
    exam: str | None = None
    candidate: str | None = None
    sheet_codes: Sequence[str] = ()
    name: str = ""
    file_page: int = 1


class _Coverage(NamedTuple):
    """Which sheets of a paper have arrived, as a bit for each index, and whether one verdict covers them all."""

    sheet_mask: int = 0
    is_checked: bool = False


@dataclass(frozen=True)
class Reconciliation:
    """The papers of a roster that are not checked, each in one list, and the results that belong to no paper.

    Attributes:
        missing: No sheet has arrived.
        incomplete: Some sheets have arrived.
        unchecked: Every sheet has arrived, but no result with a conclusive verdict contains them all.
    """

    checked_count: int
    missing: list[RosterPaper]
    incomplete: list[RosterPaper]
    unchecked: list[RosterPaper]
    unassigned: list[ResultRecord]

    def get_paper_lists(self) -> dict[PaperStatus, list[RosterPaper]]:
        return {"missing": self.missing, "incomplete": self.incomplete, "unchecked": self.unchecked}

    @property
    def is_complete(self) -> bool:
        return not (self.missing or self.incomplete or self.unchecked or self.unassigned)


def _add_result(coverage: _Coverage, paper: RosterPaper, result: ResultRecord) -> _Coverage:
    keys = set(map(normalize_key, result.sheet_codes))
    paper_keys = list(map(normalize_key, paper.sheet_codes))
    sheet_mask = sum(1 << index for index, key in enumerate(paper_keys) if key in keys)
    is_checked = result.verdict in _CONCLUSIVE_VERDICTS and keys == set(paper_keys)
    return _Coverage(coverage.sheet_mask | sheet_mask, coverage.is_checked or is_checked)


def _get_status(paper: RosterPaper, coverage: _Coverage | None) -> PaperStatus:
    if coverage is None:
        return "missing"
    if coverage.sheet_mask.bit_count() < len(paper.sheet_codes):
        return "incomplete"
    return "checked" if coverage.is_checked else "unchecked"


def get_paper_status(paper: RosterPaper, results: Iterable[ResultRecord]) -> PaperStatus:
    """Return the status of `paper`, given the current `results` that have its exam and candidate."""
    coverage = None
    for result in results:
        coverage = _add_result(coverage or _Coverage(), paper, result)
    return _get_status(paper, coverage)


def _find_paper(roster: Roster, result: ResultRecord) -> RosterPaper | None:
    """Return the paper of `result`. One that was made without a roster is matched by its codes."""
    if result.reason == Reason.UNASSIGNED_SHEET:
        return None
    if result.exam and result.candidate:
        return roster.get_paper(result.exam, result.candidate)
    papers = {paper for code in result.sheet_codes for paper in roster.find_papers(code)}
    if result.exam:
        papers = {paper for paper in papers if normalize_key(paper.exam) == normalize_key(result.exam)}
    return papers.pop() if len(papers) == 1 else None


def reconcile_results(roster: Roster, results: Iterable[ResultRecord], exam: str | None = None) -> Reconciliation:
    """Compare `roster` with `results`, which is iterated once and must hold no superseded revision.

    If `exam` is given, the papers and results that are known to belong to another exam are left out.
    """

    def is_selected(other_exam: str | None) -> bool:
        return not (exam and other_exam) or normalize_key(other_exam) == normalize_key(exam)

    coverages: dict[int, _Coverage] = {}  # by the paper's `id`, which is cheaper to hash than its fields
    shared_coverages: dict[_Coverage, _Coverage] = {}
    unassigned = []
    for result in results:
        if paper := _find_paper(roster, result):
            if not result.candidate:  # Its codes include those that identify the form.
                result = result._replace(sheet_codes=select_sheet_codes(paper, result.sheet_codes))
            coverage = _add_result(coverages.get(id(paper)) or _Coverage(), paper, result)
            coverages[id(paper)] = shared_coverages.setdefault(coverage, coverage)
        elif result.reason not in (Reason.BLANK, Reason.DUPLICATE) and is_selected(result.exam):
            unassigned.append(result)
    papers: dict[PaperStatus, list[RosterPaper]] = {"checked": [], "missing": [], "incomplete": [], "unchecked": []}
    for paper in roster:
        if is_selected(paper.exam):
            papers[_get_status(paper, coverages.get(id(paper)))].append(paper)
    return Reconciliation(
        len(papers["checked"]), papers["missing"], papers["incomplete"], papers["unchecked"], unassigned
    )

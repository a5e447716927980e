"""Records the operators' assignments of sheets to papers, and finds the papers that a sheet can be assigned to."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from inkwatch.central import review
from inkwatch.central.tables import assignments, papers
from inkwatch.errors import Reason
from inkwatch.protocol.documents import Assignment, Document, encode_assignments
from inkwatch.protocol.received_results import ResultMessage
from inkwatch.roster.records import Roster, RosterPaper, normalize_key

_MAX_TARGET_COUNT = 30
_MAX_SCANNED_PAPER_COUNT = 1000

type SheetKey = tuple[str, int]  # the hash of a sheet's file, and the number of its front in that file


@dataclass(frozen=True)
class AssignmentRecord:
    """An `assignment` in force, made by `reviewer`, for the sheet that starts at `page_number` of a result."""

    assignment: Assignment
    reviewer: str
    page_number: int


@dataclass(frozen=True)
class AssignmentTarget:
    """A `paper` that a sheet can join, the codes that it lacks, and the `stations` that have its other sheets."""

    paper: RosterPaper
    missing_codes: list[str]
    stations: list[str]


def get_sheet_keys(result: ResultMessage) -> dict[int, SheetKey]:
    """Return the key that each page of `result` has if it is the front of a sheet, by page number."""
    return {
        page.number: (sha256, page.file_page or page.number)
        for page in result.pages
        if page.file < len(result.files) and (sha256 := result.files[page.file].sha256)
    }


def get_unassigned_sheet(result: ResultMessage) -> SheetKey | None:
    """Return the key of the sheet of `result`, or None unless it is an unassigned sheet."""
    return next(iter(get_sheet_keys(result).values()), None) if result.reason == Reason.UNASSIGNED_SHEET else None


def record_assignment(connection: sa.Connection, station: str, assignment: Assignment, reviewer: str) -> None:
    """Store `assignment`, which the collector then sends to `station`."""
    values = assignment.model_dump() | {"station": station, "reviewer": reviewer, "assigned_at": time.time()}
    connection.execute(sa.insert(assignments).values(values))


def build_assignments_document(connection: sa.Connection, station: str) -> Document | None:
    """Return all assignments for `station`, or None if there are none."""
    rows = connection.execute(sa.select(assignments).filter_by(station=station).order_by(assignments.c.id)).all()
    return encode_assignments(Assignment.model_validate(row._asdict()) for row in rows) if rows else None


def list_assignments(connection: sa.Connection, result: ResultMessage) -> list[AssignmentRecord]:
    """Return the assignments in force for the sheets of `result`."""
    page_numbers = {key: page_number for page_number, key in get_sheet_keys(result).items()}
    query = sa.select(assignments).filter_by(station=result.station).order_by(assignments.c.id)
    rows = connection.execute(query.where(assignments.c.sha256.in_({sha256 for sha256, _ in page_numbers})))
    latest_rows = {(row.sha256, row.file_page): row for row in rows}
    return [
        AssignmentRecord(Assignment.model_validate(row._asdict()), row.reviewer, page_numbers[key])
        for key, row in latest_rows.items()
        if row.candidate and key in page_numbers
    ]


def _load_results(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[ResultMessage]:
    query = sa.select(papers.c.id).where(papers.c.candidate.is_not(None), papers.c.exam.is_not(None), *conditions)
    row_ids = connection.scalars(query.limit(_MAX_SCANNED_PAPER_COUNT)).all()
    return [paper.result for paper in review.load_papers(connection, row_ids)]


def _convert_to_roster_paper(result: ResultMessage) -> RosterPaper:
    return RosterPaper(result.exam or "", result.candidate or "", (*result.sheet_codes, *result.missing_sheets))


def build_targets(connection: sa.Connection, roster_papers: Sequence[RosterPaper]) -> list[AssignmentTarget]:
    """Return each of `roster_papers` with the sheets that it lacks."""
    results_by_key = defaultdict(list)
    keys = [(normalize_key(paper.candidate), normalize_key(paper.exam)) for paper in roster_papers]
    is_listed = papers.c.candidate.in_(key[0] for key in keys) & sa.tuple_(papers.c.candidate, papers.c.exam).in_(keys)
    for result in _load_results(connection, is_listed):
        results_by_key[normalize_key(result.candidate or ""), normalize_key(result.exam or "")].append(result)
    targets = []
    for paper, key in zip(roster_papers, keys, strict=True):
        results = results_by_key[key]
        present_keys = {normalize_key(code) for result in results for code in result.sheet_codes}
        missing_codes = [code for code in paper.sheet_codes if normalize_key(code) not in present_keys]
        targets.append(AssignmentTarget(paper, missing_codes, sorted({result.station for result in results})))
    return targets


def find_targets(
    connection: sa.Connection, roster: Roster | None, sheet: ResultMessage, text: str
) -> list[AssignmentTarget]:
    """Return the papers that have the candidate or sheet code `text`, or else the incomplete ones in `sheet`'s batch.

    Without a `roster`, only papers that have a result are found, and only by their candidate.
    """
    if roster and text:
        by_candidate = (roster.get_paper(exam, text) for exam in roster.list_exams())
        roster_papers = [*filter(None, by_candidate), *roster.find_papers(text)]
    else:
        if text:
            results = _load_results(connection, papers.c.candidate == normalize_key(text))
        else:
            batch_results = _load_results(connection, papers.c.station == sheet.station, papers.c.batch == sheet.batch)
            results = [result for result in batch_results if result.missing_sheets]
        roster_papers = list(map(_convert_to_roster_paper, results))
        if roster:
            roster_papers = list(
                filter(None, (roster.get_paper(paper.exam, paper.candidate) for paper in roster_papers))
            )
    unique_papers = {(paper.exam, paper.candidate): paper for paper in roster_papers}
    return build_targets(connection, sorted(unique_papers.values())[:_MAX_TARGET_COUNT])

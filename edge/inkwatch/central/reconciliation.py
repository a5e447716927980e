"""Compares the stored papers with the roster, by exam, venue and room."""

import json
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import NamedTuple, Self

import sqlalchemy as sa

from inkwatch.central import review
from inkwatch.central.database import upsert_rows
from inkwatch.central.tables import dismissals, papers
from inkwatch.errors import Reason
from inkwatch.roster.reconciliation import PaperStatus, ResultRecord, reconcile_results
from inkwatch.roster.records import Roster, RosterPaper, normalize_key

OPEN_STATUSES: tuple[PaperStatus, ...] = ("missing", "incomplete", "unchecked")

_FETCH_SIZE = 5000
_MIN_CACHED_SECONDS = 1  # A report that takes less time is computed for every request.
_CACHE_LIFETIME_FACTOR = 10  # A report is reused for this multiple of the time that it took.


class Scope(NamedTuple):
    """A part of the roster. A field that is None matches every value."""

    exam: str | None = None
    venue: str | None = None
    room: str | None = None

    def truncate_levels(self, level_count: int) -> Scope:
        """Return the enclosing scope that has only the first `level_count` fields."""
        return Scope(*self[:level_count])

    def includes_room(self, location: Scope | RosterPaper) -> bool:
        return (
            self.exam in (None, location.exam)
            and self.venue in (None, location.venue)
            and self.room in (None, location.room)
        )


@dataclass(frozen=True, kw_only=True)
class Report:
    """The state of the roster's papers at `computed_at`.

    Attributes:
        room_counts: The number of papers by status, for each room.
        open_papers: The papers that are not checked, by status.
        unassigned: The results that belong to no paper of the roster.
        dismissed_by: The reviewer who confirmed that a result is nobody's paper, by its station and paper id.
    """

    computed_at: datetime
    room_counts: Mapping[Scope, Counter[str]]
    open_papers: Mapping[PaperStatus, list[RosterPaper]]
    unassigned: list[ResultRecord]
    dismissed_by: Mapping[tuple[str, str], str] = field(default_factory=dict)

    def select_scope(self, scope: Scope) -> Self:
        """Return the part in `scope`. An unassigned sheet is in every scope, unless its result names another exam."""
        exam_key = scope.exam and normalize_key(scope.exam)
        return replace(
            self,
            room_counts={room: counts for room, counts in self.room_counts.items() if scope.includes_room(room)},
            open_papers={
                status: list(filter(scope.includes_room, found)) for status, found in self.open_papers.items()
            },
            unassigned=[record for record in self.unassigned if not exam_key or record.exam in (None, exam_key)],
        )

    def sum_counts(self, level_count: int) -> dict[Scope, Counter[str]]:
        """Return the counts grouped by the first `level_count` fields of `Scope`."""
        totals: dict[Scope, Counter[str]] = defaultdict(Counter)
        for room, counts in self.room_counts.items():
            totals[room.truncate_levels(level_count)].update(counts)
        return totals

    def is_dismissed(self, record: ResultRecord) -> bool:
        return (record.station, record.paper_id) in self.dismissed_by

    @property
    def is_complete(self) -> bool:
        """Whether there are papers, all are checked, and every unassigned sheet is dismissed."""
        has_open_papers = any(self.open_papers.values())
        return bool(self.room_counts) and not has_open_papers and all(map(self.is_dismissed, self.unassigned))


def _iter_records(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> Iterator[ResultRecord]:
    columns = papers.c["station", "paper_id", "verdict", "reason", "exam", "candidate", "sheet_codes"]
    query = sa.select(*columns).where(*conditions).order_by(papers.c.id).execution_options(yield_per=_FETCH_SIZE)
    for station, paper_id, verdict, reason, exam, candidate, codes in connection.execute(query):
        yield ResultRecord(station, paper_id, verdict, reason, exam, candidate, json.loads(codes) if codes else ())


def build_report(connection: sa.Connection, roster: Roster | None) -> Report:
    """Return the report of all papers. Without a `roster`, it lists only the sheets that stations left unassigned."""
    computed_at = datetime.now(UTC).replace(microsecond=0)
    conditions = (
        [] if roster else [papers.c.verdict == "inconclusive", papers.c.reason == Reason.UNASSIGNED_SHEET.value]
    )
    reconciliation = reconcile_results(roster or Roster(), _iter_records(connection, *conditions))
    open_papers = {status: getattr(reconciliation, status) for status in OPEN_STATUSES}
    paper_counts = Counter((paper.exam, paper.venue, paper.room) for paper in roster or ())
    room_counts = {Scope(*room): Counter(checked=count) for room, count in paper_counts.items()}
    for status, found in open_papers.items():
        for paper in found:
            counts = room_counts[Scope(paper.exam, paper.venue, paper.room)]
            counts["checked"] -= 1
            counts[status] += 1
    return Report(
        computed_at=computed_at, room_counts=room_counts, open_papers=open_papers, unassigned=reconciliation.unassigned
    )


def iter_unassigned_papers(connection: sa.Connection, records: list[ResultRecord]) -> Iterator[review.PaperRecord]:
    """Yield the stored paper of each of `records`, omitting any that has since been merged."""
    for record in records:
        query = sa.select(papers.c.id).filter_by(station=record.station, paper_id=record.paper_id)
        yield from review.load_papers(connection, connection.scalars(query).all())


def set_dismissal(connection: sa.Connection, station: str, paper_id: str, reviewer: str | None) -> None:
    """Record that `reviewer` found a result to be nobody's paper. If `reviewer` is None, delete that record."""
    key = {"station": station, "paper_id": paper_id}
    if reviewer:
        upsert_rows(connection, dismissals, [key | {"reviewer": reviewer, "dismissed_at": time.time()}])
    else:
        connection.execute(sa.delete(dismissals).filter_by(**key))


def apply_dismissals(connection: sa.Connection, report: Report) -> Report:
    """Return `report` with the current dismissals, and with the dismissed results last."""
    dismissed_by = {(row.station, row.paper_id): row.reviewer for row in connection.execute(sa.select(dismissals))}
    report = replace(report, dismissed_by=dismissed_by)
    return replace(report, unassigned=sorted(report.unassigned, key=report.is_dismissed))


class ReportCache:
    """Computes one report at a time, and reuses one that was slow to compute. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._roster: Roster | None = None
        self._report: Report | None = None
        self._expiry_time = 0.0

    def get_report(self, engine: sa.Engine, roster: Roster | None) -> Report:
        with self._lock:
            start_time = time.monotonic()
            if not self._report or roster is not self._roster or start_time >= self._expiry_time:
                with engine.connect() as connection:
                    self._report, self._roster = build_report(connection, roster), roster
                seconds = time.monotonic() - start_time
                self._expiry_time = (
                    start_time + seconds * _CACHE_LIFETIME_FACTOR if seconds > _MIN_CACHED_SECONDS else 0
                )
            return self._report

"""Points each paper at its current result, also when several ledgers have checked the same scans.

That happens when a station's state is wiped or cloned. The paper then keeps its row, and with it its decisions.
"""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from inkwatch.central.database import build_insert, upsert_rows
from inkwatch.central.paper_content import build_identity_columns, compute_content_key, get_scanned_pages
from inkwatch.central.tables import UNDECIDED, paper_aliases, papers, results, station_overlaps
from inkwatch.protocol.ledger_ids import get_root_ledger_id
from inkwatch.protocol.received_results import ResultMessage

type _PaperRow = dict[str, Any]

_IDENTITY_COLUMNS = ("paper_id", "station", "ledger")


def _build_row(result_id: int, result: ResultMessage, now: float) -> _PaperRow:
    return {
        "station": result.station,
        "ledger": result.ledger or "",
        "sequence": result.sequence or 0,
        "paper_id": result.paper_id,
        "revision": result.revision,
        "result": result_id,
        "batch": result.batch,
        "verdict": result.verdict,
        "score": result.score or 0,
        "pages": len(result.pages),
        "checked_at": min(result.checked_at.timestamp(), now) if result.checked_at else now,
        "decision": UNDECIDED,
        "content_key": compute_content_key(result),
        "is_split": False,
        **build_identity_columns(result),
    }


def _build_is_rescored(verdict: sa.ColumnElement[str], content_key: sa.ColumnElement[str]) -> sa.ColumnElement[bool]:
    """Return whether `verdict` is conclusive, and `content_key` is that of the stored paper."""
    is_conclusive = (verdict == "one_hand") | (verdict == "second_hand")  # executemany cannot expand an IN list.
    return is_conclusive & papers.c.content_key.is_not_distinct_from(content_key)


def _build_is_revised(new_verdict: sa.ColumnElement[str], new_key: sa.ColumnElement[str]) -> sa.ColumnElement[bool]:
    """Return `is_revised` for a revision with `new_verdict` and the content key `new_key`.

    A decided paper always returns to the queue. A flagged one leaves it only if the same pages are found clean.
    """
    is_rescored = _build_is_rescored(new_verdict, new_key)
    is_flagged = papers.c.verdict == "second_hand"
    return papers.c.decision_id.is_not(None) | sa.case((is_flagged, ~is_rescored), else_=papers.c.is_revised)


def _get_identity(row: Mapping[str, Any]) -> dict[str, str]:
    return {column: row[column] for column in _IDENTITY_COLUMNS}


def _upsert_revisions(connection: sa.Connection, rows: list[_PaperRow]) -> None:
    """Insert `rows`. One whose paper exists replaces it if it is a higher revision. `decision_id` is kept."""
    statement = build_insert(connection, papers)
    incoming = statement.excluded
    is_newer = (incoming.ledger == papers.c.ledger) & (incoming.revision > papers.c.revision)
    updates: dict[str, Any] = {column: incoming[column] for column in rows[0]}
    updates["is_revised"] = _build_is_revised(incoming.verdict, incoming.content_key)
    upsert = statement.on_conflict_do_update(index_elements=["station", "paper_id"], set_=updates, where=is_newer)
    # RETURNING makes SQLAlchemy send all rows in one statement, and FTS5 flushes its index once for each statement.
    # PostgreSQL refuses a statement that has two revisions of one paper.
    connection.execute(upsert.returning(papers.c.id) if connection.dialect.name == "sqlite" else upsert, rows)


def _apply_superseded_flags(connection: sa.Connection, rows: list[_PaperRow]) -> None:
    """Set `is_revised` as if each flagged one of `rows` had arrived before the higher revisions of its paper."""
    for row in rows:
        if row["verdict"] == "second_hand":
            is_rescored = _build_is_rescored(papers.c.verdict, sa.literal(row["content_key"], sa.Text))
            update = sa.update(papers).filter_by(**_get_identity(row), decision=UNDECIDED)
            connection.execute(update.where(papers.c.revision > row["revision"], ~is_rescored).values(is_revised=True))


def _are_related(first: ResultMessage, second: ResultMessage) -> bool:
    """Return whether two results that have different station names may come from one station."""
    first_root, second_root = (get_root_ledger_id(result.ledger or "") for result in (first, second))
    if not first_root or not second_root:
        return False
    # A default station name is the host name followed by the ledger ID.
    first_host = first.station.removesuffix(f"-{first_root}")
    return first_root == second_root or first_host == second.station.removesuffix(f"-{second_root}")


def _is_same_paper(stored: ResultMessage, incoming: ResultMessage) -> bool:
    """Return whether results of different ledgers, which share their paper ID or content key, are of one paper."""
    if stored.station == incoming.station:
        return True
    shares_file = any(file.sha256 and file in stored.files for file in incoming.files)
    return shares_file and _are_related(stored, incoming)


def _find_paper(connection: sa.Connection, row: _PaperRow, result: ResultMessage) -> tuple[Any, ResultMessage] | None:
    """Return the stored paper to which `result` belongs, with its current result. `row` is built from `result`."""
    identity = _get_identity(row)
    alias_id = connection.scalar(sa.select(paper_aliases.c.paper).filter_by(**identity))
    conditions = [papers.c.paper_id == result.paper_id, papers.c.id == (alias_id or 0)]
    if row["content_key"]:
        conditions.append(papers.c.content_key == row["content_key"])
    query = sa.select(papers, results.c.payload).join(results, results.c.id == papers.c.result)
    candidates = connection.execute(query.where(sa.or_(*conditions)).with_for_update(of=papers)).all()

    def is_known_identity(paper: sa.Row[Any]) -> bool:
        return bool(paper.id == alias_id or _get_identity(paper._asdict()) == identity)

    candidates = sorted(
        candidates, key=lambda paper: (not is_known_identity(paper), paper.content_key != row["content_key"], paper.id)
    )
    for paper in candidates:
        stored = ResultMessage.model_validate_json(paper.payload)
        is_same_ledger = (paper.station, paper.ledger) == (row["station"], row["ledger"])
        if is_known_identity(paper) or (not is_same_ledger and _is_same_paper(stored, result)):
            return paper, stored
    return None


def _supersedes(paper: sa.Row[Any], stored: ResultMessage, row: _PaperRow, incoming: ResultMessage) -> bool:
    """Return whether `incoming` replaces `stored`, the current result of `paper`."""
    if _get_identity(paper._asdict()) == _get_identity(row):
        return incoming.revision > stored.revision
    is_same_lineage = get_root_ledger_id(paper.ledger) == get_root_ledger_id(row["ledger"])
    if is_same_lineage and incoming.paper_id == stored.paper_id and incoming.revision > stored.revision:
        return True
    # Revision numbers are otherwise not comparable between ledgers, so the pages decide, whatever their names.
    stored_pages, incoming_pages = ({page[1:] for page in get_scanned_pages(result)} for result in (stored, incoming))
    if (stored.verdict == "rejected") != (incoming.verdict == "rejected"):
        return stored.verdict == "rejected"
    if incoming_pages < stored_pages:
        return False
    if stored_pages and incoming_pages > stored_pages:
        return True
    has_new_pages = bool(stored_pages and incoming_pages - stored_pages)
    return bool(row["checked_at"] >= paper.checked_at and (has_new_pages or paper.decision == UNDECIDED))


def _merge_result(connection: sa.Connection, row: _PaperRow, result: ResultMessage, now: float) -> None:
    match = _find_paper(connection, row, result)
    if match is None:
        _upsert_revisions(connection, [row])
        return
    paper, stored = match
    stored_identity, identity = _get_identity(paper._asdict()), _get_identity(row)
    if stored_identity != identity:
        upsert_rows(connection, paper_aliases, [names | {"paper": paper.id} for names in (stored_identity, identity)])
    if paper.station != result.station:
        overlap = {"station": result.station, "other_station": paper.station, "detected_at": now}
        upsert_rows(connection, station_overlaps, [overlap])
    if _supersedes(paper, stored, row, result):
        holder_id = connection.scalar(
            sa.select(papers.c.id).filter_by(station=result.station, paper_id=result.paper_id)
        )
        # If the ledgers disagree on which of two identical scans has this ID, the row keeps its own identity.
        values = row if holder_id in (None, paper.id) else row | stored_identity
        is_revised = _build_is_revised(sa.literal(row["verdict"]), sa.literal(row["content_key"], sa.Text))
        connection.execute(sa.update(papers).filter_by(id=paper.id).values(values | {"is_revised": is_revised}))


def _find_shared_keys(connection: sa.Connection, rows: list[_PaperRow]) -> set[str]:
    """Return the paper IDs and content keys of `rows` that more than one ledger uses, or that have an alias."""
    paper_ids = {row["paper_id"] for row in rows}
    content_keys = {row["content_key"] for row in rows} - {None}
    query = sa.select(*papers.c["station", "ledger", "paper_id", "content_key"]).where(
        papers.c.paper_id.in_(paper_ids) | papers.c.content_key.in_(content_keys)
    )
    alias_query = sa.select(paper_aliases.c.paper_id).where(paper_aliases.c.paper_id.in_(paper_ids))
    shared_keys = set(connection.scalars(alias_query))
    first_users: dict[str, tuple[str, str]] = {}
    for row in [*rows, *(stored._asdict() for stored in connection.execute(query))]:
        user = row["station"], row["ledger"]
        for key in (row["paper_id"], row["content_key"]):
            if key and first_users.setdefault(key, user) != user:
                shared_keys.add(key)
    return shared_keys


def update_papers(connection: sa.Connection, results_by_id: Mapping[int, ResultMessage], now: float) -> None:
    """Create or update the paper of each result in `results_by_id`, which is keyed by row ID."""
    rows = [_build_row(result_id, result, now) for result_id, result in results_by_id.items()]
    rows.sort(key=lambda row: (row["station"], row["paper_id"], row["revision"]))
    shared_keys = _find_shared_keys(connection, rows)
    # All revisions of a paper take the same path.
    shared_ids = {row["paper_id"] for row in rows if not shared_keys.isdisjoint((row["paper_id"], row["content_key"]))}
    if unshared_rows := [row for row in rows if row["paper_id"] not in shared_ids]:
        _upsert_revisions(connection, unshared_rows)
    for row in rows:
        if row["paper_id"] in shared_ids:
            _merge_result(connection, row, results_by_id[row["result"]], now)
    _apply_superseded_flags(connection, rows)

"""Marks the papers that hold only a part of one candidate's sheets, because the rest reached another station.

No station has compared such sheets with each other, so the verdict `one_hand` is stored as `inconclusive`.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from inkwatch.central.paper_content import compute_content_key
from inkwatch.central.tables import papers, results
from inkwatch.protocol.received_results import ResultMessage
from inkwatch.roster.records import normalize_key

SPLIT_REASON = "split_paper"

_POSTGRESQL_LOCK_ID = 0x696E6C


def lock_candidates(connection: sa.Connection, new_results: Collection[ResultMessage]) -> set[str]:
    """Return the candidates whose papers `new_results` can change, and exclude other collectors until the commit.

    Without the lock, two collectors could each store one part, and neither would see the other's.
    """
    candidates = {normalize_key(result.candidate) for result in new_results if result.candidate}
    if candidates and connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_POSTGRESQL_LOCK_ID)))
    paper_ids = {paper_id for result in new_results for paper_id in (result.paper_id, *result.replaces)}
    content_keys = set(map(compute_content_key, new_results)) - {None}
    is_affected = papers.c.paper_id.in_(paper_ids) | papers.c.content_key.in_(content_keys)
    return candidates.union(connection.scalars(sa.select(papers.c.candidate).where(is_affected, papers.c.is_split)))


def _get_paper_key(row: sa.Row[Any]) -> tuple[str | None, ...]:
    """Return the key that the parts of one paper share. Without a roster, the batch stands for the exam."""
    return row.candidate, row.exam, None if row.exam else row.batch


def _select_parts(candidates: Iterable[str]) -> sa.Select[Any]:
    columns = papers.c["id", "station", "candidate", "exam", "batch", "is_split"]
    return sa.select(*columns).where(papers.c.candidate.in_(candidates)).order_by(papers.c.id)


def _find_whole_paper(results_by_id: dict[int, ResultMessage]) -> int | None:
    """Return the row id of the first paper that has every sheet of the others, as it does after a full rescan."""
    codes_by_id = {row_id: set(map(normalize_key, result.sheet_codes)) for row_id, result in results_by_id.items()}
    all_codes = set().union(*codes_by_id.values())
    max_page_count = max(len(result.pages) for result in results_by_id.values())
    for row_id, result in results_by_id.items():
        # Without a roster, all of a candidate's sheets have one code, so the codes do not identify sheets.
        is_identifiable = result.exam and all(codes_by_id.values())
        if is_identifiable and codes_by_id[row_id] == all_codes and len(result.pages) == max_page_count:
            return row_id
    return None


def _update_parts(connection: sa.Connection, rows: Sequence[sa.Row[Any]]) -> None:
    query = sa.select(papers.c.id, results.c.payload).join(results, results.c.id == papers.c.result)
    payloads = connection.execute(query.where(papers.c.id.in_(row.id for row in rows)).order_by(papers.c.id))
    results_by_id = {row_id: ResultMessage.model_validate_json(payload) for row_id, payload in payloads}
    has_several_stations = len({row.station for row in rows}) > 1
    whole_id = _find_whole_paper(results_by_id)
    for row_id, result in results_by_id.items():
        is_split = has_several_stations and row_id != whole_id
        values = {"verdict": result.verdict, "reason": result.reason, "is_split": is_split}
        if is_split and result.verdict == "one_hand":
            values |= {"verdict": "inconclusive", "reason": SPLIT_REASON}
        connection.execute(sa.update(papers).filter_by(id=row_id).values(values))


def update_split_papers(connection: sa.Connection, candidates: Collection[str]) -> None:
    """Set or clear `is_split` on the papers of `candidates`, and with it the verdict and reason."""
    rows_by_key = defaultdict(list)
    for row in connection.execute(_select_parts(candidates)):
        rows_by_key[_get_paper_key(row)].append(row)
    for rows in rows_by_key.values():
        if len({row.station for row in rows}) > 1 or any(row.is_split for row in rows):
            _update_parts(connection, rows)


def list_other_parts(connection: sa.Connection, row_id: int, candidate: str) -> list[sa.Row[Any]]:
    """Return the `id` and `station` of the other papers of `candidate` in the exam of the paper `row_id`."""
    rows = connection.execute(_select_parts([normalize_key(candidate)])).all()
    keys = {_get_paper_key(row) for row in rows if row.id == row_id}
    return [row for row in rows if row.id != row_id and _get_paper_key(row) in keys]

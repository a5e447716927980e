"""Names the stations whose state was wiped or copied, or whose name is shared."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import sqlalchemy as sa

from inkwatch.protocol.ledger_ids import get_root_ledger_id

type ConflictKind = Literal["several_ledgers", "copied_ledger", "repeated_papers"]

_MESSAGES: dict[ConflictKind, str] = {
    "several_ledgers": "this name is used by the ledgers {}. The state was wiped, or several stations have the name",
    "copied_ledger": "the state was cloned, copied or restored (ledgers {}). Give each station its own name",
    "repeated_papers": "papers were also sent by {}, and are stored once. The state was wiped, cloned or renamed",
}


@dataclass(frozen=True)
class Conflict:
    """A conflict between the ledgers or stations in `names`."""

    kind: ConflictKind
    names: list[str]
    message: str


def _build_conflict(kind: ConflictKind, names: Sequence[str]) -> Conflict:
    return Conflict(kind, sorted(names), "conflict: " + _MESSAGES[kind].format(", ".join(sorted(names))))


def iter_conflicts(
    ledger_rows: Sequence[sa.Row[Any]], overlapping_stations: Sequence[str], start_time: float
) -> Iterator[Conflict]:
    """Yield the conflicts of the station with `ledger_rows` that arose or went on after the Unix time `start_time`."""
    rows = [row for row in ledger_rows if row.ledger]
    roots = {get_root_ledger_id(row.ledger) for row in rows}
    active_count = sum((row.heard_at or 0) > start_time for row in rows)
    has_new_ledger = any((row.first_heard_at or 0) > start_time for row in rows)
    if active_count > 1 or has_new_ledger:
        if len(roots) > 1:
            yield _build_conflict("several_ledgers", list(roots))
        is_forked = any(row.ledger not in roots for row in rows)
    else:
        is_forked = False
    if is_forked or any((row.reused_at or 0) > start_time for row in rows):
        yield _build_conflict("copied_ledger", [row.ledger for row in rows])
    if overlapping_stations:
        yield _build_conflict("repeated_papers", overlapping_stations)

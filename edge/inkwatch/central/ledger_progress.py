"""Records how many messages each ledger has produced, and until when that count is known to be true.

The broker can lose any message without notice, so a count is verified only by a sign of life, which holds for a few
heartbeat intervals, or by the `stopped` status, which holds while the collector stays connected.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from inkwatch.central.database import build_insert
from inkwatch.central.messages import ReceivedMessage
from inkwatch.central.tables import image_ledgers, image_sequences, ledgers, results
from inkwatch.protocol.messages import Heartbeat, ImagePart, SequenceRange, StatusMessage
from inkwatch.protocol.received_results import ResultMessage

MAX_MISSED_HEARTBEATS = 3

_FINAL = 1e18  # the `verified_until` of a ledger whose station has stopped
_UNVERIFIED = 0


def _build_greatest(column: sa.ColumnElement[Any], value: object) -> sa.ColumnElement[Any]:
    return sa.case((column >= value, column), else_=value)


def _raise_highest(
    connection: sa.Connection, table: sa.Table, sequences: Iterable[tuple[str, str, int]], **values: float
) -> None:
    """Create the rows of `table` for each station, ledger and sequence number, and increase their `highest`."""
    # Sorting leaves each ledger with its highest sequence number.
    highest_sequences = {(station, ledger): sequence for station, ledger, sequence in sorted(sequences)}
    statement = build_insert(connection, table)
    updates = {"highest": _build_greatest(table.c.highest, statement.excluded.highest)}
    if "heard_at" in values:
        updates["heard_at"] = statement.excluded.heard_at
    rows = [
        {"station": station, "ledger": ledger, "highest": sequence, **values}
        for (station, ledger), sequence in highest_sequences.items()
    ]
    connection.execute(statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=updates), rows)


def _record_range(
    connection: sa.Connection, table: sa.Table, station: str, ledger: str, numbers: SequenceRange, **values: float
) -> None:
    _raise_highest(connection, table, [(station, ledger, max(numbers.last, numbers.first - 1))], **values)
    # The numbers below `first` belong to the ledger that this one was forked from.
    complete_to = _build_greatest(table.c.complete_to, numbers.first - 1)
    update = sa.update(table).filter_by(station=station, ledger=ledger)
    connection.execute(update.values(kept_from=numbers.kept_from, complete_to=complete_to))


def record_results(connection: sa.Connection, new_results: Mapping[int, ResultMessage], now: float) -> None:
    """Record the sequence numbers of `new_results`, which are keyed by row ID, and any that were already in use."""
    sequences = [(result.station, result.ledger or "", result.sequence or 0) for result in new_results.values()]
    _raise_highest(connection, ledgers, sequences, first_heard_at=now, heard_at=now)
    other = results.alias()
    has_same_number = sa.exists().where(
        *(other.c[name] == results.c[name] for name in ("station", "ledger", "sequence")), other.c.id != results.c.id
    )
    query = sa.select(results.c.station, results.c.ledger).where(
        results.c.id.in_(new_results), results.c.ledger != "", results.c.sequence > 0, has_same_number
    )
    for station, ledger in connection.execute(query.distinct()).all():
        connection.execute(sa.update(ledgers).filter_by(station=station, ledger=ledger).values(reused_at=now))


def verify_by_live_results(connection: sa.Connection, messages: Sequence[ReceivedMessage], now: float) -> None:
    """Verify the ledgers whose newest result is in `messages`, unless it waited at the broker."""
    live_sequences = {
        (result.station, result.ledger or ""): result.sequence or 0
        for message in messages
        if isinstance(result := message.content, ResultMessage) and not message.is_backlog and not message.is_retained
    }
    if not live_sequences:
        return
    deadline = now + MAX_MISSED_HEARTBEATS * Heartbeat().heartbeat_seconds
    update = sa.update(ledgers).where(
        ledgers.c.station == sa.bindparam("live_station"),
        ledgers.c.ledger == sa.bindparam("live_ledger"),
        ledgers.c.highest == sa.bindparam("live_sequence"),
        sa.func.coalesce(ledgers.c.verified_until, _UNVERIFIED) < now,
    )
    rows = [
        {"live_station": station, "live_ledger": ledger, "live_sequence": sequence}
        for (station, ledger), sequence in sorted(live_sequences.items())
    ]
    connection.execute(update.values(verified_until=deadline), rows)


def record_image_parts(connection: sa.Connection, parts: Sequence[ImagePart]) -> None:
    """Record the sequence numbers of `parts`. Those from an older station have none."""
    sequences = sorted({(part.station, part.ledger, part.sequence) for part in parts if part.ledger and part.sequence})
    if sequences:
        rows = [{"station": station, "ledger": ledger, "sequence": sequence} for station, ledger, sequence in sequences]
        connection.execute(build_insert(connection, image_sequences).on_conflict_do_nothing(), rows)
        _raise_highest(connection, image_ledgers, sequences)


def record_heartbeat(connection: sa.Connection, station: str, heartbeat: Heartbeat, now: float) -> None:
    """Record the sequence numbers of `heartbeat`, and verify its ledger."""
    ledger = heartbeat.ledger or ""
    numbers = SequenceRange(first=heartbeat.first_sequence, last=heartbeat.sent_to, kept_from=heartbeat.kept_from)
    _record_range(connection, ledgers, station, ledger, numbers, first_heard_at=now, heard_at=now)
    if heartbeat.images:
        _record_range(connection, image_ledgers, station, ledger, heartbeat.images)
    deadline = now + MAX_MISSED_HEARTBEATS * heartbeat.heartbeat_seconds
    connection.execute(sa.update(ledgers).filter_by(station=station, ledger=ledger).values(verified_until=deadline))


def record_status(connection: sa.Connection, message: ReceivedMessage, status: StatusMessage, now: float) -> None:
    """Record the sequence numbers of `status`, which is the content of `message`, and whether they are final."""
    station = message.station
    if status.ledger is None or status.results is None:  # This is a last will, or comes from an older station.
        if status.state != "online":
            invalidate_counts(connection, station)
        return

    update = sa.update(ledgers).filter_by(station=station, ledger=status.ledger)
    times = {"first_heard_at": now, "heard_at": now}
    if message.is_retained:  # It is no sign of life, so it dates only a ledger that is new.
        row = {"station": station, "ledger": status.ledger, **times}
        connection.execute(build_insert(connection, ledgers).values(row).on_conflict_do_nothing())
        times = {}
    _record_range(connection, ledgers, station, status.ledger, status.results, **times)
    if status.images:
        _record_range(connection, image_ledgers, station, status.ledger, status.images)

    if status.state == "stopped" and not message.is_backlog:
        # A broker that crashed can restore a status that is older than the stored results.
        is_newest = ledgers.c.highest == status.results.last
        connection.execute(update.values(verified_until=sa.case((is_newest, _FINAL), else_=_UNVERIFIED)))
    elif status.state == "stopped":
        connection.execute(update.values(verified_until=_UNVERIFIED))
    else:
        connection.execute(update.where(ledgers.c.verified_until == _FINAL).values(verified_until=_UNVERIFIED))


def invalidate_counts(connection: sa.Connection, station: str | None = None) -> None:
    """Mark the counts of `station`, or of all stations, as unknown.

    A ledger that had stopped before its successor appeared stays final: the broker no longer retains its status.
    """
    successor = ledgers.alias()
    has_successor = sa.exists().where(
        successor.c.station == ledgers.c.station,
        successor.c.ledger != ledgers.c.ledger,
        successor.c.first_heard_at >= ledgers.c.heard_at,
    )
    is_final = sa.func.coalesce(ledgers.c.verified_until, _UNVERIFIED) == _FINAL
    update = sa.update(ledgers).where(~(is_final & has_successor)).values(verified_until=_UNVERIFIED)
    connection.execute(update if station is None else update.filter_by(station=station))

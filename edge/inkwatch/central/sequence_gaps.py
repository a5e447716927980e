"""Finds the gaps in each ledger's sequence numbers, and builds the resend and receipt commands."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from inkwatch.central.tables import image_ledgers, image_sequences, ledgers, results
from inkwatch.protocol.ledger_ids import compute_receipt_digest
from inkwatch.protocol.messages import Command, Heartbeat, Stream

_INITIAL_RESEND_DELAY_SECONDS = 3
_MAX_RESEND_DELAY_SECONDS = 120
_MAX_RESEND_REQUESTS_PER_LEDGER = 200
_MAX_RESULTS_PER_RECEIPT = 5000


class _StreamTables(NamedTuple):
    """The table of each ledger's `progress` in a stream, and that of the sequence numbers `received`."""

    progress: sa.Table
    received: sa.Table


_STREAMS: dict[Stream, _StreamTables] = {
    "results": _StreamTables(ledgers, results),
    "images": _StreamTables(image_ledgers, image_sequences),
}


class _Gap(NamedTuple):
    """An inclusive range of missing sequence numbers."""

    first: int
    last: int


@dataclass(frozen=True)
class LedgerGaps:
    """The gaps after a ledger's `complete_to` that the station can fill, and the number of messages that it cannot."""

    fillable: list[_Gap]
    pruned_count: int

    @property
    def missing_count(self) -> int:
        return sum(gap.last - gap.first + 1 for gap in self.fillable)


@dataclass
class _ResendBackoff:
    """Exponential backoff for one stream of a ledger. It is reset when `complete_to` changes."""

    complete_to: int
    delay_seconds: float
    start_time: float  # from time.monotonic()


def find_gaps(connection: sa.Connection, stream: Stream, ledger: sa.Row[Any]) -> LedgerGaps:
    """Return the gaps between `ledger.complete_to` and `ledger.highest`, in ascending order."""
    if ledger.complete_to >= ledger.highest:
        return LedgerGaps([], 0)
    table = _STREAMS[stream].received
    sequence = table.c.sequence
    conditions = table.c.station == ledger.station, table.c.ledger == ledger.ledger, sequence > ledger.complete_to
    previous_sequence = sa.func.lag(sequence, 1, ledger.complete_to).over(order_by=sequence)
    pairs = sa.select(previous_sequence.label("previous"), sequence).where(*conditions).subquery()
    last_stored = connection.scalar(sa.select(sa.func.max(sequence)).where(*conditions)) or ledger.complete_to
    nonconsecutive_pairs = sa.select(pairs).where(pairs.c.sequence > pairs.c.previous + 1).order_by(pairs.c.sequence)
    gaps = [_Gap(previous + 1, current - 1) for previous, current in connection.execute(nonconsecutive_pairs)]
    if last_stored < ledger.highest:
        gaps.append(_Gap(last_stored + 1, ledger.highest))
    return LedgerGaps(
        fillable=[_Gap(max(gap.first, ledger.kept_from), gap.last) for gap in gaps if gap.last >= ledger.kept_from],
        pruned_count=sum(max(0, min(gap.last + 1, ledger.kept_from) - gap.first) for gap in gaps),
    )


def _get_complete_to(ledger: sa.Row[Any], gaps: LedgerGaps) -> int:
    return gaps.fillable[0].first - 1 if gaps.fillable else max(ledger.highest, ledger.complete_to)


def _update_ledger_progress(connection: sa.Connection, stream: Stream, ledger: sa.Row[Any]) -> tuple[int, list[_Gap]]:
    """Advance `complete_to` to the first gap that the station can still fill. Return it, and the fillable gaps."""
    gaps = find_gaps(connection, stream, ledger)
    complete_to = _get_complete_to(ledger, gaps)
    if complete_to != ledger.complete_to:
        # Matching on the old `complete_to` keeps two collectors from both adding `pruned_count`.
        connection.execute(
            sa.update(_STREAMS[stream].progress)
            .filter_by(station=ledger.station, ledger=ledger.ledger, complete_to=ledger.complete_to)
            .values(complete_to=complete_to, gone=ledger.gone + gaps.pruned_count)
        )
    return complete_to, gaps.fillable


def _list_incomplete_ledgers(connection: sa.Connection) -> list[tuple[Stream, sa.Row[Any]]]:
    return [
        (stream, ledger)
        for stream, (progress, _) in _STREAMS.items()
        for ledger in connection.execute(sa.select(progress).where(progress.c.complete_to < progress.c.highest))
    ]


class GapTracker:
    """Requests missing results and image parts, after a delay in which messages in transit can arrive."""

    def __init__(self) -> None:
        self._backoffs: dict[tuple[str, str, Stream], _ResendBackoff] = {}  # by station, ledger and stream

    def reset_backoffs(self, station: str) -> None:
        """Return to the initial delay for `station`, which has missed the requests sent while it was offline."""
        for (name, _, _), backoff in self._backoffs.items():
            if name == station:
                backoff.delay_seconds = _INITIAL_RESEND_DELAY_SECONDS

    def iter_resend_commands(self, engine: sa.Engine, is_idle: bool) -> Iterator[tuple[str, Command]]:
        """Update each incomplete ledger, and yield the station name and command for each gap that is due.

        A trailing gap, known only from a heartbeat or status, may still be queued at the broker. It is requested only
        if `is_idle`, which means that no result or image has arrived recently.
        """
        with engine.connect() as connection:
            incomplete = _list_incomplete_ledgers(connection)
        previous_backoffs = self._backoffs
        self._backoffs = {}
        now = time.monotonic()
        for stream, ledger in incomplete:
            with engine.begin() as connection:
                complete_to, gaps = _update_ledger_progress(connection, stream, ledger)
            key = ledger.station, ledger.ledger, stream
            backoff = previous_backoffs.get(key)
            if not backoff or backoff.complete_to != complete_to:
                backoff = _ResendBackoff(complete_to, _INITIAL_RESEND_DELAY_SECONDS, now)
            self._backoffs[key] = backoff
            gaps = [gap for gap in gaps if is_idle or gap.last < ledger.highest]
            if gaps and now - backoff.start_time >= backoff.delay_seconds:
                backoff.start_time = now
                backoff.delay_seconds = min(2 * backoff.delay_seconds, _MAX_RESEND_DELAY_SECONDS)
                for gap in gaps[:_MAX_RESEND_REQUESTS_PER_LEDGER]:
                    command = Command(
                        command="resend",
                        first=gap.first,
                        last=gap.last,
                        ledger=ledger.ledger or None,
                        stream=None if stream == "results" else stream,
                    )
                    yield ledger.station, command


def build_receipt(connection: sa.Connection, station: str, heartbeat: Heartbeat) -> Command | None:
    """Return the command that confirms the unconfirmed results of `heartbeat`'s ledger up to its first gap, if any."""
    key = {"station": station, "ledger": heartbeat.ledger or ""}
    ledger = connection.execute(sa.select(ledgers).filter_by(**key)).one_or_none()
    if ledger is None:  # The heartbeat became a dead letter.
        return None
    complete_to = _get_complete_to(ledger, find_gaps(connection, "results", ledger))
    first = heartbeat.unconfirmed_from
    if first is None:  # An older station has a use for receipts only if it waits for them.
        is_due = complete_to and heartbeat.wait_for_receipts
        return Command(command="receipt", first=1, last=complete_to, ledger=heartbeat.ledger) if is_due else None
    last = min(complete_to, first + _MAX_RESULTS_PER_RECEIPT - 1)
    query = sa.select(*results.c["sequence", "paper_id", "revision"]).filter_by(**key)
    rows = connection.execute(query.where(results.c.sequence.between(first, last))).all()
    if not rows:
        return None
    return Command(
        command="receipt", first=first, last=last, ledger=heartbeat.ledger, digest=compute_receipt_digest(rows)
    )

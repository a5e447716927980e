"""Distributes the station's status to the status file, systemd, the heartbeat and the metrics."""

import sqlite3
from contextlib import suppress
from pathlib import Path

from inkwatch import systemd
from inkwatch.config import GroupingSettings
from inkwatch.grouping.single_pages import is_grouping_suspect
from inkwatch.protocol.messages import LedgerCounts, RuntimeStatus
from inkwatch.station.counts import read_counts, read_recent_page_counts
from inkwatch.station.publisher import Publisher
from inkwatch.station.state_directory import write_runtime_status
from inkwatch.timers import DutyCycleTimer, IntervalTimer

_MAX_COUNTING_TIME_FRACTION = 0.02  # Counting takes longer as the ledger grows.


class StatusReporter:
    """Caches the ledger counts and the runtime status. Only `get_snapshot` may be called from other threads."""

    def __init__(
        self,
        connection: sqlite3.Connection,
        state_directory: Path,
        publisher: Publisher | None,
        heartbeat_seconds: float,
        grouping_settings: GroupingSettings,
    ) -> None:
        self._connection = connection
        self._state_directory = state_directory
        self._publisher = publisher
        self._heartbeat_timer = IntervalTimer(heartbeat_seconds)
        self._count_timer = DutyCycleTimer(_MAX_COUNTING_TIME_FRACTION)
        self._grouping_settings = grouping_settings
        self._update_counts()
        self._status = RuntimeStatus()
        self._written_status: RuntimeStatus | None = None

    def _update_counts(self) -> None:
        self._counts = read_counts(self._connection)
        page_counts = read_recent_page_counts(self._connection)
        self._has_single_page_papers = is_grouping_suspect(page_counts, self._grouping_settings)
        self._counted_version = self._read_version()

    def _read_version(self) -> tuple[int, int]:
        """Return a value that changes when this or another process writes to the ledger."""
        return self._connection.total_changes, self._connection.execute("PRAGMA data_version").fetchone()[0]

    def get_snapshot(self) -> tuple[LedgerCounts, RuntimeStatus]:
        return self._counts, self._status

    def report_status(self, status: RuntimeStatus, *, force: bool = False, has_roster: bool = False) -> None:
        """Report `status` with the ledger counts. `force` recounts and sends a heartbeat regardless of the timers."""
        if self._read_version() != self._counted_version and (force or self._count_timer.is_due()):
            with self._count_timer.measure_run():
                self._update_counts()

        status = status.model_copy(update={"single_page_papers": self._has_single_page_papers and not has_roster})
        self._status = status
        if status != self._written_status:
            self._written_status = None
            with suppress(OSError):  # The next report tries again.
                write_runtime_status(self._state_directory, status)
                self._written_status = status

        summary = [
            f"{status.waiting} files waiting, {self._counts.results.pending} results to send",
            f"broker: {status.broker}",
            f"device: {status.device}",
            *status.problems,
        ]
        systemd.notify("STATUS=" + "; ".join(summary))

        if self._publisher and self._publisher.is_connected and (force or self._heartbeat_timer.restart_if_due()):
            self._publisher.send_heartbeat(status, self._counts)

"""Finds out when a file that was rejected without being read, as on a hung share, has become readable."""

import queue
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from inkwatch.station.directory_watcher import StableFile
from inkwatch.station.file_probe import probe_file
from inkwatch.timers import IntervalTimer

_PROBE_INTERVAL_SECONDS = 5
_MAX_BACKOFF_SECONDS = 3600


class _Backoff(NamedTuple):
    delay_seconds: float
    due_time: float


class RecoveryMonitor:
    """Probes the files that `get_unread_names` returns, and puts the readable ones on `readable_files`.

    A file that the probe can read but a worker cannot is reported at exponentially growing intervals.
    """

    def __init__(self, root: Path, get_unread_names: Callable[[], Iterable[str]]) -> None:
        self.readable_files: queue.SimpleQueue[StableFile] = queue.SimpleQueue()
        self._root = root
        self._get_unread_names = get_unread_names
        self._timer = IntervalTimer(_PROBE_INTERVAL_SECONDS)
        self._backoffs: dict[str, _Backoff] = {}
        self._thread: threading.Thread | None = None

    def _probe_files(self, names: Iterable[str]) -> None:
        self._backoffs = {name: self._backoffs.get(name, _Backoff(_PROBE_INTERVAL_SECONDS, 0)) for name in names}
        for name, backoff in self._backoffs.items():
            if time.monotonic() < backoff.due_time:
                continue
            probe = probe_file(self._root / name)
            if probe.sha256 and probe.signature is not None:
                delay_seconds = min(2 * backoff.delay_seconds, _MAX_BACKOFF_SECONDS)
                self._backoffs[name] = _Backoff(delay_seconds, time.monotonic() + delay_seconds)
                self.readable_files.put(StableFile(name, probe.signature))

    def poll(self) -> None:
        """Start a round of probes if one is due, and the last one is not still blocked."""
        is_idle = self._thread is None or not self._thread.is_alive()
        if is_idle and self._timer.restart_if_due() and (names := list(self._get_unread_names())):
            self._thread = threading.Thread(target=self._probe_files, args=[names], name="recovery", daemon=True)
            self._thread.start()

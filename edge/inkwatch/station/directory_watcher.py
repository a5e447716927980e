"""Reports the files in a directory tree once they have stopped changing.

Directory listings are authoritative, because network shares send no events. Events only reduce the latency.
"""

import logging
import os
import queue
import stat
import threading
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, override

from natsort import natsorted
from watchdog import events
from watchdog.observers import Observer

from inkwatch.config import WatchSettings
from inkwatch.formatting import format_path
from inkwatch.scans.discovery import Found, Omitted, is_temporary, walk_directory, walk_new_entries
from inkwatch.timers import DutyCycleTimer

logger = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 0.1
_MAX_LISTING_CPU_FRACTION = 0.012  # This applies to the full and the incremental listing separately.
_STALL_TIMEOUT_SECONDS = 120
_MAX_CHANGED_PATHS = 10_000  # The next listing finds any paths beyond this limit.
_WRITE_EVENTS = (events.FileCreatedEvent, events.FileModifiedEvent, events.FileMovedEvent)


@dataclass(frozen=True)
class StableFile:
    """A file that has not changed for `quiet_seconds`. `name` is relative to the watched directory."""

    name: str
    signature: int


class _PendingFile(NamedTuple):
    signature: int
    last_change_time: float


def compute_signature(file_stat: os.stat_result) -> int:
    """Return a hash that changes with the file. The ctime reveals a copy that preserves size and mtime."""
    return hash((file_stat.st_size, file_stat.st_mtime_ns, file_stat.st_ctime_ns))


class DirectoryWatcher(events.FileSystemEventHandler):
    """Puts each new or changed file under `root` on the queue `stable_files`.

    It runs in its own `thread`, so that an unresponsive share blocks nothing else. `processed_signatures` maps the
    names of files that need no processing to their signatures. `was_mounted` says whether `root` was a mount point
    when it was last listed.
    """

    def __init__(
        self, root: Path, settings: WatchSettings, processed_signatures: dict[str, int], was_mounted: bool
    ) -> None:
        self.root = root
        self.was_mounted = was_mounted
        self.stable_files: queue.SimpleQueue[StableFile] = queue.SimpleQueue()
        self.temporary_count = 0  # It includes the other entries that are ignored, such as sockets.
        self.link_error: str | None = None
        self.thread = threading.Thread(target=self._run, name="directory watcher", daemon=True)
        self._settings = settings
        self._dispatched_signatures = processed_signatures
        self._pending_files: dict[str, _PendingFile] = {}
        self._changed_paths: deque[str] = deque(maxlen=_MAX_CHANGED_PATHS)
        self._directory_mtimes: dict[str, int] = {}  # Keys are "" for the root, or a relative path that ends in "/".
        self._is_listed = False
        self._listing_error: str | None = None
        self._last_progress_time = time.monotonic()
        self._stop_event = threading.Event()

    @property
    def health_error(self) -> str | None:
        """The reason why the directory cannot be watched at present, if any."""
        if time.monotonic() - self._last_progress_time > _STALL_TIMEOUT_SECONDS:
            return f"{format_path(self.root)} has not responded for over {_STALL_TIMEOUT_SECONDS} s"
        return self._listing_error

    def get_pending_names(self) -> set[str]:
        """Return the names of the files that are not stable yet."""
        return set(self._pending_files.copy())  # Unlike iteration, copy() is atomic.

    def get_present_names(self) -> set[str] | None:
        """Return the names of all files, or None if the directory has not been listed successfully."""
        if self.health_error or not self._is_listed:
            return None
        return self._dispatched_signatures.copy().keys() | self.get_pending_names()

    def invalidate_file(self, name: str) -> None:
        """Report the file `name` again once it is stable, even if it has not changed."""
        self._dispatched_signatures.pop(name, None)
        self._changed_paths.append(name)

    @override
    def on_any_event(self, event: events.FileSystemEvent) -> None:
        self._changed_paths.append(os.path.relpath(os.fsdecode(event.dest_path or event.src_path), self.root))

    def _update_file(self, name: str, file_stat: os.stat_result) -> None:
        signature = compute_signature(file_stat)
        if self._dispatched_signatures.get(name) == signature or not stat.S_ISREG(file_stat.st_mode):
            self._pending_files.pop(name, None)
        elif name not in self._pending_files or self._pending_files[name].signature != signature:
            self._pending_files[name] = _PendingFile(signature, time.monotonic())

    def _stat_file(self, name: str) -> None:
        try:
            self._update_file(name, (self.root / name).stat())
        except OSError:
            self._pending_files.pop(name, None)

    def _record_entry(self, entry: Found | Omitted) -> None:
        self._last_progress_time = time.monotonic()
        if isinstance(entry, Omitted):
            self._directory_mtimes.pop(entry.name, None)
        elif entry.is_directory:
            self._directory_mtimes[entry.name] = entry.status.st_mtime_ns
        else:
            self._update_file(entry.name, entry.status)

    def _list_all_directories(self) -> None:
        """Stat every file. Unlike the incremental listing, this detects rewritten and removed files."""
        present_names = set()
        omitted_entries = []
        for entry in walk_directory(self.root):
            self._record_entry(entry)
            if isinstance(entry, Omitted):
                omitted_entries.append(entry)
            elif not entry.is_directory:
                present_names.add(entry.name)
        errors = [entry.describe(self.root) for entry in omitted_entries if entry.kind == "inaccessible"]
        if not errors:
            # A disconnected share leaves its mount point behind as an empty directory.
            is_mounted = os.path.ismount(self.root)
            self.was_mounted = is_mounted or (self.was_mounted and not present_names)
            if self.was_mounted and not is_mounted:
                errors.append(f"{format_path(self.root)} is no longer mounted")
        if not errors:
            for name in self._dispatched_signatures.keys() - present_names:
                self._dispatched_signatures.pop(name, None)
        self._set_listing_error(errors[0] if errors else None)
        self._is_listed = True
        self.temporary_count = sum(entry.kind == "ignored" for entry in omitted_entries)
        broken_links = (entry for entry in omitted_entries if entry.kind == "broken_link")
        self.link_error = min((entry.describe(self.root) for entry in broken_links), default=None)

    def _set_listing_error(self, message: str | None) -> None:
        if message == self._listing_error:
            return
        if message:
            logger.error("%s", message)
        else:
            logger.info("%s is accessible again", format_path(self.root))
        self._listing_error = message

    def _list_changed_directories(self) -> None:
        """Find new files at the cost of one stat call for each unchanged directory."""
        changed_directories = []
        for directory, listed_mtime in list(self._directory_mtimes.items()):
            try:
                mtime = os.stat(f"{self.root}/{directory}").st_mtime_ns  # noqa: PTH116 - pathlib doubles the cost
            except OSError:
                del self._directory_mtimes[directory]
                continue
            if mtime != listed_mtime:
                changed_directories.append(directory)
        if changed_directories:
            for entry in walk_new_entries(self.root, changed_directories, self._is_known):
                self._record_entry(entry)

    def _is_known(self, name: str) -> bool:
        return name in self._dispatched_signatures or name + "/" in self._directory_mtimes

    def _process_changed_paths(self) -> None:
        for name in {self._changed_paths.popleft() for _ in range(len(self._changed_paths))}:
            if not any(map(is_temporary, Path(name).parts)):
                self._stat_file(name)

    def _dispatch_stable_files(self) -> None:
        cutoff = time.monotonic() - self._settings.quiet_seconds
        for name in natsorted(name for name, file in self._pending_files.items() if file.last_change_time <= cutoff):
            pending_file = self._pending_files[name]
            self._stat_file(name)
            if self._pending_files.get(name) == pending_file:
                self._dispatched_signatures[name] = pending_file.signature
                self.stable_files.put(StableFile(name, pending_file.signature))
                del self._pending_files[name]

    def _run(self) -> None:
        observer = Observer()
        try:
            observer.schedule(self, str(self.root), recursive=True, event_filter=[*_WRITE_EVENTS])
            observer.start()
        except OSError as error:
            logger.warning("no file events from %s (%s); relying on listings", format_path(self.root), error)
        listings = [
            (list_files, DutyCycleTimer(_MAX_LISTING_CPU_FRACTION, self._settings.listing_seconds, time.thread_time))
            for list_files in (self._list_all_directories, self._list_changed_directories)
        ]
        while not self._stop_event.is_set():
            self._last_progress_time = time.monotonic()
            for list_files, timer in listings:
                if timer.is_due():
                    with timer.measure_run():
                        list_files()
            self._process_changed_paths()
            self._dispatch_stable_files()
            self._stop_event.wait(_POLL_INTERVAL_SECONDS)
        observer.stop()

    def close(self) -> None:
        self._stop_event.set()

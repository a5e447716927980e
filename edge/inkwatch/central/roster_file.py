"""Holds the central server's roster, and reloads it when its file changes."""

import logging
import threading
from dataclasses import dataclass
from pathlib import Path

from inkwatch.errors import RosterError
from inkwatch.formatting import format_path
from inkwatch.protocol.documents import Document
from inkwatch.roster.reader import parse_roster
from inkwatch.roster.records import Roster

logger = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 1


@dataclass(frozen=True)
class LoadedRoster:
    """One version of the roster, and the `document` in which the stations receive it."""

    roster: Roster
    document: Document


class RosterFile:
    """The roster at `path`. `current` is the last valid version, and `error` says why a later one was refused.

    Raises:
        RosterError: The file is not a valid roster at first.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._loaded_signature = self._polled_signature = self._read_signature()
        self.current = self._load_roster()
        self.error: str | None = None

    def _read_signature(self) -> tuple[int, ...] | None:
        try:
            status = self._path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def _load_roster(self) -> LoadedRoster:
        name = format_path(self._path)
        try:
            content = self._path.read_bytes()
        except OSError as error:
            raise RosterError(f"{name}: {error.strerror}") from error
        roster = parse_roster(content, name)
        logger.info("loaded the roster %s, with %d papers", name, len(roster))
        return LoadedRoster(roster, Document.from_content("roster", content))

    def reload_if_changed(self) -> None:
        """Load a changed file once two calls have seen the same signature, since a partial file can be valid."""
        signature = self._read_signature()
        is_stable = signature == self._polled_signature
        self._polled_signature = signature
        if not is_stable or signature == self._loaded_signature:
            return
        try:
            loaded_roster = self._load_roster()
        except RosterError as error:
            logger.error("the previous roster stays in use: %s", error)
            self.error = str(error)
        else:
            if self._read_signature() != signature:
                return
            self.current, self.error = loaded_roster, None
        self._loaded_signature = signature

    def watch_file(self, stop_event: threading.Event) -> None:
        """Reload the roster until `stop_event` is set. A large file takes too long to parse in the collector's loop."""
        while not stop_event.wait(_POLL_INTERVAL_SECONDS):
            self.reload_if_changed()

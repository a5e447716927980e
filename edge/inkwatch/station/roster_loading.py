"""Parses a roster from its file or its document, and keeps the latest valid version in the ledger."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from inkwatch.errors import RosterError
from inkwatch.formatting import format_path
from inkwatch.protocol.documents import Document
from inkwatch.roster.reader import parse_roster
from inkwatch.roster.records import Roster
from inkwatch.station.document_store import DocumentStore

FILE_ROSTER_PREFIX = "roster file "

_CENTRAL_SOURCE_NAME = "the central server's roster"


@dataclass(frozen=True)
class LoadedRoster:
    """A parsed `document`. `roster` is None if the central server has withdrawn its roster."""

    document: Document
    roster: Roster | None


def get_document_name(roster_path: Path | None) -> str:
    """Return the name under which the roster at `roster_path`, or else the central server's, is stored."""
    return FILE_ROSTER_PREFIX + format_path(roster_path.absolute()) if roster_path else "roster"


def load_roster_file(path: Path) -> LoadedRoster:
    """Raise `RosterError` if the file at `path` is unreadable or invalid."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise RosterError(f"roster: {format_path(path)} cannot be read ({error.strerror})") from error
    roster = parse_roster(content, format_path(path))
    return LoadedRoster(Document.from_content("roster", content), roster)


def load_roster_document(document: Document) -> LoadedRoster:
    """Raise `RosterError` if `document` is invalid."""
    try:
        content = document.decompress_content()
    except ValueError as error:
        raise RosterError(f"{_CENTRAL_SOURCE_NAME}: {error}") from error
    return LoadedRoster(document, parse_roster(content, _CENTRAL_SOURCE_NAME) if content else None)


def load_stored_roster(store: DocumentStore, roster_path: Path | None) -> LoadedRoster | None:
    """Return the latest valid version of the roster at `roster_path`, or else of the central server's."""
    data = store.read_data(get_document_name(roster_path))
    return load_roster_document(Document("roster", hashlib.sha256(data).hexdigest(), data)) if data else None

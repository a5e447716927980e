"""Reads what can be known of a file without decoding it."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from inkwatch.errors import ScanError
from inkwatch.scans.discovery import is_sidecar
from inkwatch.scans.signatures import check_file_header
from inkwatch.station.directory_watcher import compute_signature


@dataclass(frozen=True)
class FileProbe:
    """`signature` is None if the file no longer exists. `sha256` is None if it is unreadable or refused unread."""

    signature: int | None
    sha256: str | None = None
    is_sidecar: bool = False


def probe_file(path: Path) -> FileProbe:
    """Hash the file at `path`, unless its name, size or header rules out a scan. This blocks on a hung share."""
    try:
        file_stat = path.stat()
    except OSError:
        return FileProbe(signature=None)
    if is_sidecar(path):
        return FileProbe(compute_signature(file_stat), is_sidecar=True)
    try:
        check_file_header(path)
        with path.open("rb") as stream:
            sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
        return FileProbe(compute_signature(path.stat()), sha256)
    except OSError, ScanError:
        return FileProbe(compute_signature(file_stat))

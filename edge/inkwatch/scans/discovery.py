"""Walks directories, and distinguishes scans from the other files that scanners and file servers leave there."""

import heapq
import logging
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from natsort import natsorted

from inkwatch.errors import InkwatchError
from inkwatch.formatting import format_path
from inkwatch.scans.signatures import HEADER_BYTES, detect_format

logger = logging.getLogger(__name__)

_TEMPORARY_PREFIXES = (".", "~")
_TEMPORARY_SUFFIXES = (".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", ".lock", ".lck", "~")
_SYSTEM_NAMES = {"@eadir", "#recycle", "$recycle.bin", "__macosx", "system volume information", "lost+found"}
_SIDECAR_SUFFIXES = {
    ".aae", ".csv", ".dat", ".db", ".idx", ".ini", ".json", ".jsonl", ".log", ".md", ".md5",
    ".sha256", ".sts", ".txt", ".xml", ".xmp", ".xst",
}  # fmt: skip


def is_temporary(name: str) -> bool:
    """Return whether `name` marks a file or directory as an unfinished copy or as belonging to the system."""
    name = name.lower()
    return name.startswith(_TEMPORARY_PREFIXES) or name.endswith(_TEMPORARY_SUFFIXES) or name in _SYSTEM_NAMES


def is_sidecar(path: Path) -> bool:
    """Return whether `path` is an index or log file. A file that starts with a scan's signature never is."""
    if path.suffix.lower() not in _SIDECAR_SUFFIXES:
        return False
    try:
        with path.open("rb") as file:
            return detect_format(file.read(HEADER_BYTES)) is None
    except OSError:
        return False


class Found(NamedTuple):
    """A regular file or a directory. `name` is relative to the root of the walk, and a directory's ends in "/"."""

    name: str
    status: os.stat_result
    is_directory: bool


class Omitted(NamedTuple):
    """An entry that a walk cannot use. Unless it is `ignored`, it may stand for scans that go unchecked."""

    name: str
    kind: Literal["ignored", "broken_link", "inaccessible"]
    cause: str

    def describe(self, root: Path) -> str:
        return f"{format_path(root / self.name)!r} {self.cause}"


class _Walk:
    """The state of one call of `walk_directory`."""

    def __init__(self, root: Path, is_known: Callable[[str], bool] | None) -> None:
        self._root = root
        self._is_known = is_known
        self._real_root = Path(os.path.realpath(root))
        self._visited_paths: set[Path] = set()
        self._directories: list[tuple[str, Path]] = []  # Each has its name and its real path.
        self._link_names: list[str] = []

    def iter_entries(self, directory_names: Iterable[str]) -> Iterator[Found | Omitted]:
        self._directories = [(name, self._real_root / name) for name in directory_names]
        while self._directories or self._link_names:
            if self._directories:
                name, real_path = self._directories.pop()
            else:  # Links come last, so that a directory with several names is found under its own.
                name = heapq.heappop(self._link_names)
                real_path = Path(os.path.realpath(self._root / name))
            if real_path in self._visited_paths or real_path in self._real_root.parents:
                yield Omitted(name, "ignored", "leads to a directory that is included already, or to a parent")
            else:
                self._visited_paths.add(real_path)
                yield from self._list_directory(name, real_path)

    def _list_directory(self, directory: str, real_path: Path) -> Iterator[Found | Omitted]:
        try:
            yield Found(directory, (self._root / directory).stat(), is_directory=True)
            with os.scandir(self._root / directory) as entries:
                for entry in entries:
                    name = directory + entry.name
                    is_known = self._is_known is not None and self._is_known(name)
                    if not is_known and (item := self._inspect_entry(name, entry, real_path)):
                        yield item
        except OSError as error:
            is_removed_subdirectory = directory != "" and isinstance(error, FileNotFoundError)
            if not is_removed_subdirectory:
                yield Omitted(directory, "inaccessible", f"cannot be listed: {error.strerror}")

    def _inspect_entry(self, name: str, entry: os.DirEntry[str], real_parent: Path) -> Found | Omitted | None:
        """Describe `entry`. Return None if it has been removed, or is a directory, which is queued."""
        if is_temporary(entry.name):
            return Omitted(name, "ignored", "has a hidden or temporary name")
        try:
            status = entry.stat()
        except OSError as error:
            if os.path.islink(entry):  # noqa: PTH114 - the entry's cached type would miss a link that was just removed
                return Omitted(name, "broken_link", f"is a link that cannot be followed: {error.strerror}")
            if isinstance(error, FileNotFoundError):
                return None
            return Omitted(name, "inaccessible", f"cannot be read: {error.strerror}")
        if stat.S_ISREG(status.st_mode):
            return Found(name, status, is_directory=False)
        if not stat.S_ISDIR(status.st_mode):
            return Omitted(name, "ignored", "is not a regular file")
        if not entry.is_symlink():
            self._directories.append((name + "/", real_parent / entry.name))
        elif self._is_known is None:
            heapq.heappush(self._link_names, name + "/")
        return None


def walk_directory(root: Path) -> Iterator[Found | Omitted]:
    """Yield everything under `root`. Symbolic links are followed, and each directory is listed once."""
    return _Walk(root, is_known=None).iter_entries([""])


def walk_new_entries(
    root: Path, directory_names: Iterable[str], is_known: Callable[[str], bool]
) -> Iterator[Found | Omitted]:
    """Walk the `directory_names` of an earlier walk, less the names that satisfy `is_known`.

    New links to directories are left to `walk_directory`, since only a full walk can tell whether they repeat any.
    """
    return _Walk(root, is_known).iter_entries(directory_names)


def _list_scans(root: Path) -> list[Path]:
    """Return the scans under `root` and the paths that cannot be read, and log everything else."""
    scan_paths = []
    sidecar_paths: list[Path] = []
    for entry in walk_directory(root):
        path = root / entry.name
        if isinstance(entry, Omitted):
            if entry.kind == "ignored":
                logger.warning("skipped: %s", entry.describe(root))
            else:
                scan_paths.append(path)
        elif not entry.is_directory:
            (sidecar_paths if is_sidecar(path) else scan_paths).append(path)
    if sidecar_paths:
        logger.warning("skipped: %d index or log files, such as %r", len(sidecar_paths), format_path(sidecar_paths[0]))
    return natsorted(scan_paths)


def find_scans(paths: Iterable[Path]) -> list[Path]:
    """Expand each directory in `paths` to the scans under it, in natural order, and drop repeated paths.

    A path that cannot be read is returned too, so that it gets an `unreadable` result.
    """
    paths = list(paths)
    scan_paths: list[Path] = []
    for path in paths:
        scan_paths += _list_scans(path) if path.is_dir() else [path]
    if not scan_paths:
        raise InkwatchError(f"there are no scans in {', '.join(map(format_path, paths))}")
    return list(dict.fromkeys(scan_paths))

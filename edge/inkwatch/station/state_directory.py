"""The files through which a running station shows itself to other processes: its lock and its runtime status."""

import errno
import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from inkwatch.errors import InkwatchError, SettingsError
from inkwatch.private_files import restrict_file
from inkwatch.protocol.messages import RuntimeStatus

_LOCK_FILE_NAME = "station.lock"
_STATUS_FILE_NAME = "live.json"
_MIN_STATUS_FILE_BYTES = 8192


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o600)


@contextmanager
def lock_state_directory(directory: Path) -> Iterator[None]:
    """Create `directory` if needed, and hold the lock that keeps a second station out of it.

    The lock file is empty only after an orderly exit. Its size marks that, because a full disk still allows a resize.
    """
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock_file = open(directory / _LOCK_FILE_NAME, "a", opener=_open_private)  # noqa: SIM115
    except OSError as error:
        error_class = InkwatchError if error.errno in (errno.ENOSPC, errno.EDQUOT) else SettingsError
        raise error_class(f"state: {directory} cannot be written to ({error.strerror})") from error
    with lock_file:
        try:
            fcntl.lockf(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            raise SettingsError(
                f"state: another station is using {directory}. Stop it, or choose another directory"
            ) from error
        restrict_file(directory / _STATUS_FILE_NAME)
        with suppress(OSError):
            lock_file.truncate(1)
        yield
        lock_file.truncate(0)


class PaperLock:
    """The lock under which the daemon and `inkwatch recheck` group and revise papers. It is on `directory` itself."""

    def __init__(self, directory: Path) -> None:
        self._descriptor = os.open(directory, os.O_RDONLY)

    @contextmanager
    def acquire(self, *, blocking: bool) -> Iterator[bool]:
        """Hold the lock, and yield whether it was acquired."""
        is_acquired = False
        with suppress(BlockingIOError):
            fcntl.flock(self._descriptor, fcntl.LOCK_EX if blocking else fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_acquired = True
        try:
            yield is_acquired
        finally:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def close(self) -> None:
        os.close(self._descriptor)


def has_station_failed(directory: Path) -> bool:
    """Return whether the last station in `directory`, which must not be running, crashed or exited with an error."""
    try:
        return (directory / _LOCK_FILE_NAME).stat().st_size > 0
    except FileNotFoundError:
        return False


def is_station_running(directory: Path) -> bool:
    """Return whether another process holds the lock on `directory`, without acquiring it."""
    try:
        with (directory / _LOCK_FILE_NAME).open() as lock_file:
            os.lockf(lock_file.fileno(), os.F_TEST, 0)
    except BlockingIOError, PermissionError:
        return True
    except FileNotFoundError:
        pass
    return False


def write_runtime_status(directory: Path, status: RuntimeStatus) -> None:
    """Overwrite the status file in `directory`. Raise `BlockingIOError` while another process is reading it.

    The file is padded and written in place, so that reporting a full disk needs no free block. If even that fails,
    the file is truncated, so that the previous status does not pass for the current one.
    """
    with open(directory / _STATUS_FILE_NAME, "r+b", buffering=0, opener=_open_private) as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        size = max(_MIN_STATUS_FILE_BYTES, os.fstat(file.fileno()).st_size)
        try:
            file.write(json.dumps(status.model_dump()).encode().ljust(size))
        except OSError:
            file.truncate(1)
            raise


def read_runtime_status(directory: Path) -> RuntimeStatus | None:
    """Return the status that a station last wrote to `directory`, if any. The file outlives the station.

    Raise `ValueError` if the last write failed.
    """
    try:
        with (directory / _STATUS_FILE_NAME).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            content = file.read()
    except FileNotFoundError:
        return None
    return RuntimeStatus.model_validate(json.loads(content)) if content else None

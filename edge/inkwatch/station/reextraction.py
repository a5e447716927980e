"""Extracts files again whose stored features have expired, or come from other networks than the current ones."""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

from inkwatch.features.records import FileFeatures
from inkwatch.station.ledger import Ledger, StaleFile
from inkwatch.workers.pool import WorkerPool

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Attempt:
    """A running extraction. `remaining_names` are the other files that had the same content."""

    future: Future[FileFeatures]
    remaining_names: list[str]


class Reextractor:
    """Serves `ledger.get_stale_files`, which pending groups wait for. Call `poll` from the ledger's thread."""

    def __init__(self, root: Path, pool: WorkerPool, ledger: Ledger, on_progress: Callable[[], None]) -> None:
        self._root = root
        self._pool = pool
        self._ledger = ledger
        self._on_progress = on_progress
        self._attempts: dict[StaleFile, _Attempt] = {}

    def _try_names(self, file: StaleFile, names: list[str]) -> None:
        if names:
            future = self._pool.extract_features(self._root / names[0], file.name)
            future.add_done_callback(lambda _: self._on_progress())
            self._attempts[file] = _Attempt(future, names[1:])
        else:
            self._ledger.record_unavailable(file)
            self._attempts.pop(file, None)
            logger.warning("%r has no usable features, and cannot be read again", file.name)

    def poll(self) -> None:
        """Record the finished extractions, and start at most one for each worker."""
        for file, attempt in list(self._attempts.items()):
            if not attempt.future.done():
                continue
            features = attempt.future.result()
            if features.sha256 == file.sha256 and not features.error:
                self._ledger.replace_features(file, features)
                del self._attempts[file]
            else:
                self._try_names(file, attempt.remaining_names)
        for file in self._ledger.get_stale_files():
            if file not in self._attempts and len(self._attempts) < self._pool.size:
                self._try_names(file, self._ledger.get_file_names(file.sha256))

"""Extracts the files of a recheck, and holds their features in a temporary database."""

import sqlite3
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future
from pathlib import Path

from inkwatch.features.records import FileFeatures
from inkwatch.protocol.results import SourceFile
from inkwatch.station.feature_store import decode_features, encode_features
from inkwatch.station.ledger import Ledger
from inkwatch.station.paper_store import CurrentPaper
from inkwatch.workers.pool import WorkerPool

_MAX_EXTRACTIONS_PER_WORKER = 2


class FeatureSpool:
    """The new features of files under `root`. If a scan is gone, they are the ledger's, provided those are usable."""

    def __init__(self, root: Path, pool: WorkerPool, ledger: Ledger) -> None:
        self._root = root
        self._pool = pool
        self._ledger = ledger
        self._spool = sqlite3.connect("")  # SQLite keeps this database in an unlinked file.
        self._spool.execute("CREATE TABLE files (content BLOB)")
        self._row_ids: dict[SourceFile, int | None] = {}  # The value is None if the file is unavailable.
        self._last_loaded: tuple[SourceFile, FileFeatures] | None = None

    def _finish_extraction(self, paper: CurrentPaper, file: SourceFile, future: Future[FileFeatures]) -> None:
        last_number = max((number for page_file, number in paper.list_pages() if page_file == file), default=0)

        def is_usable(features: FileFeatures) -> bool:
            return features.sha256 == file.sha256 and len(features.pages) >= last_number

        features: FileFeatures | None = future.result()
        if features and not is_usable(features):
            names = self._ledger.get_file_names(file.sha256)
            copies = (self._pool.extract_features(self._root / name, file.name).result() for name in names)
            features = next(filter(is_usable, copies), None) or self._ledger.find_stored_features(paper.scope, file)
        if features:
            cursor = self._spool.execute("INSERT INTO files VALUES (?)", (encode_features(features),))
            self._row_ids[file] = cursor.lastrowid

    def extract_files(self, papers: Iterable[CurrentPaper]) -> None:
        """Extract each file of `papers` that has not been tried yet."""
        running: deque[tuple[CurrentPaper, SourceFile, Future[FileFeatures]]] = deque()
        for paper in papers:
            for file in paper.result.files:
                if file not in self._row_ids:
                    self._row_ids[file] = None
                    name = next(iter(self._ledger.find_recorded_names(file.name, file.sha256)), file.name)
                    running.append((paper, file, self._pool.extract_features(self._root / name, file.name)))
                if len(running) > _MAX_EXTRACTIONS_PER_WORKER * self._pool.size:
                    self._finish_extraction(*running.popleft())
        for extraction in running:
            self._finish_extraction(*extraction)

    def has_features(self, file: SourceFile) -> bool:
        return self._row_ids.get(file) is not None

    def load_features(self, file: SourceFile) -> FileFeatures:
        """Return the features of `file`, which must be available. Consecutive calls for one file parse it once."""
        if self._last_loaded is None or self._last_loaded[0] != file:
            query = "SELECT content FROM files WHERE rowid = ?"
            (content,) = self._spool.execute(query, (self._row_ids[file],)).fetchone()
            self._last_loaded = file, decode_features(content)
        return self._last_loaded[1]

    def close(self) -> None:
        self._spool.close()

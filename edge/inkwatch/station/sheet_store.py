"""The files and sheets that were read under a roster. Every write is part of the caller's transaction.

Each operation on one file, sheet or paper uses an index, so its cost depends on neither the roster nor the ledger.
"""

import re
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import PurePath
from typing import NamedTuple

from pydantic import TypeAdapter

from inkwatch.features.records import EMPTY_READINGS, FileFeatures
from inkwatch.grouping.summaries import FileSummary, summarize_file
from inkwatch.protocol.documents import Assignment
from inkwatch.roster.records import RosterPaper
from inkwatch.station.amendments import remove_handwriting
from inkwatch.station.clock import read_clock
from inkwatch.station.feature_store import SUMMARY_ADAPTER, decode_features, encode_features

_SORT_KEY_DIGIT_COUNT = 24


class PageKey(NamedTuple):
    """Identifies page `number`, counted from 1, of the file with the ID `file_id`."""

    file_id: int
    number: int


@dataclass(frozen=True)
class SheetFile:
    """A stored file. `pages_per_sheet` is the value that `papers.sheet_pages` had when it was read."""

    id: int
    summary: FileSummary
    pages_per_sheet: int | None


@dataclass(frozen=True)
class Placement:
    """Where a sheet with `codes` belongs: in `paper` as its `sheet_codes`, or in no paper because of `message`.

    The field names are JSON keys in the ledger. `paper` is a copy, so a paper can be checked after its exam has been
    removed from the roster.
    """

    codes: tuple[str, ...]
    paper: RosterPaper | None = None
    sheet_codes: tuple[str, ...] = ()
    message: str = ""


@dataclass(frozen=True)
class StoredSheet:
    """A sheet of the paper `scope`. A higher `scan_order` is a later scan."""

    pages: tuple[PageKey, ...]
    scope: str
    scan_order: int
    pinned_exam: str | None
    placement: Placement


_PLACEMENT_ADAPTER = TypeAdapter(Placement)


def _get_position(name: str) -> tuple[str, str]:
    """Return the directory of `name`, and a key whose lexicographic order is the natural order within it."""
    path = PurePath(name)
    return str(path.parent), re.sub(r"[0-9]+", lambda match: match[0].zfill(_SORT_KEY_DIGIT_COUNT), path.name)


def _encode_layout(features: FileFeatures) -> bytes:
    pages = tuple(replace(page, readings=EMPTY_READINGS) for page in features.pages)
    return encode_features(remove_handwriting(replace(features, pages=pages)))


class SheetStore:
    """Accesses the tables `sheet_files`, `sheets`, `sheet_pages`, `pending_papers` and `assignments`."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def _select_files(self, condition: str, *parameters: object) -> list[SheetFile]:
        rows = self._connection.execute(
            f"SELECT id, summary, pages_per_sheet FROM sheet_files WHERE {condition}", parameters
        )
        return [
            SheetFile(file_id, SUMMARY_ADAPTER.validate_json(summary), pages_per_sheet)
            for file_id, summary, pages_per_sheet in rows
        ]

    def get_file(self, file_id: int) -> SheetFile:
        (file,) = self._select_files("id = ?", file_id)
        return file

    def find_file(self, name: str, sha256: str | None) -> SheetFile | None:
        files = self._select_files("sha256 = ? AND name = ? AND page_count > 0", sha256, name)
        return files[0] if files else None

    def find_by_content(self, sha256: str | None) -> SheetFile | None:
        """Return the first readable file whose content has the hash `sha256`."""
        files = self._select_files("sha256 = ? AND page_count > 0 ORDER BY id LIMIT 1", sha256)
        return files[0] if files else None

    def find_unsplit_file(self) -> SheetFile | None:
        files = self._select_files("NOT is_split ORDER BY id LIMIT 1")
        return files[0] if files else None

    def find_neighbors(self, file: SheetFile, max_count: int, *, preceding: bool) -> list[SheetFile]:
        """Return the files that follow or precede `file`, nearest first, up to the first that is split by itself."""
        comparison, order = ("<", "DESC") if preceding else (">", "ASC")
        rows = self._connection.execute(
            "SELECT id, page_count <= 1 AND pages_per_sheet IS ? FROM sheet_files"
            " WHERE series = (SELECT series FROM sheet_files WHERE id = ?)"
            f" AND sort_key {comparison} ? ORDER BY sort_key {order} LIMIT ?",
            (file.pages_per_sheet, file.id, _get_position(file.summary.name)[1], max_count),
        ).fetchall()
        return [self.get_file(file_id) for file_id, _ in takewhile(lambda row: row[1], rows)]

    def find_by_name(self, name: str) -> SheetFile | None:
        """Return the newest readable file that is or was called `name`."""
        files = self._select_files("name = ? AND page_count > 0 ORDER BY id DESC LIMIT 1", name)
        return files[0] if files else None

    def end_series(self, file: SheetFile) -> None:
        """Keep the files that are neighbors of `file` from becoming neighbors of any later file."""
        self._connection.execute(
            "UPDATE sheet_files SET series = series || '//' || :id"
            " WHERE series = (SELECT series FROM sheet_files WHERE id = :id AND series = :directory)",
            {"id": file.id, "directory": _get_position(file.summary.name)[0]},
        )

    def add_file(self, features: FileFeatures, pages_per_sheet: int | None) -> int:
        """Add a file that is not split yet, and return its ID."""
        (row,) = self._connection.execute(
            "INSERT INTO sheet_files (name, sort_key, page_count, is_split, recorded_at, summary, layout)"
            " VALUES ('', '', 0, 0, 0, '', '') RETURNING id"
        ).fetchall()
        self.update_file(row[0], features, pages_per_sheet)
        self.set_position(row[0], features.name)
        return int(row[0])

    def update_file(self, file_id: int, features: FileFeatures, pages_per_sheet: int | None) -> None:
        """Overwrite the file `file_id`, whose pages keep their sheets, and mark it as not split."""
        self._connection.execute(
            "UPDATE sheet_files SET (name, sha256, page_count, pages_per_sheet, is_split, recorded_at, summary, layout)"
            " = (?, ?, ?, ?, ?, ?, ?, ?) WHERE id = ?",
            (
                features.name,
                features.sha256,
                len(features.pages),
                pages_per_sheet,
                features.error is not None,
                read_clock(self._connection).uptime,
                SUMMARY_ADAPTER.dump_json(summarize_file(features)).decode(),
                _encode_layout(features),
                file_id,
            ),
        )

    def set_position(self, file_id: int, name: str) -> None:
        """Make the file `file_id` the only one called `name` in the current series of its directory."""
        series, sort_key = _get_position(name)
        self._connection.execute(
            "UPDATE sheet_files SET series = NULL WHERE name = ? AND series = ? AND sort_key = ?",
            (name, series, sort_key),
        )
        self._connection.execute(
            "UPDATE sheet_files SET series = ?, sort_key = ? WHERE id = ?", (series, sort_key, file_id)
        )

    def read_layout(self, file_id: int) -> FileFeatures:
        """Return the file's features without embeddings, in which each page with handwriting is `unavailable`."""
        (layout,) = self._connection.execute("SELECT layout FROM sheet_files WHERE id = ?", (file_id,)).fetchone()
        return decode_features(layout)

    def set_split(self, file_ids: Iterable[int], is_split: bool) -> None:
        self._connection.executemany(
            "UPDATE sheet_files SET is_split = ? WHERE id = ?", [(is_split, file_id) for file_id in file_ids]
        )

    def mark_all_unsplit(self) -> None:
        self._connection.execute("UPDATE sheet_files SET is_split = 0 WHERE id IN (SELECT file_id FROM sheet_pages)")

    def _select_sheets(self, condition: str, *parameters: object) -> list[StoredSheet]:
        rows = self._connection.execute(
            f"SELECT id, scope, scan_order, pinned_exam, placement FROM sheets WHERE {condition}", parameters
        )
        sheets = []
        for sheet_id, scope, scan_order, pinned_exam, placement in rows:
            pages = self._connection.execute(
                "SELECT file_id, number FROM sheet_pages WHERE sheet_id = ? ORDER BY position", (sheet_id,)
            )
            page_keys = tuple(map(PageKey._make, pages))
            sheets.append(
                StoredSheet(page_keys, scope, scan_order, pinned_exam, _PLACEMENT_ADAPTER.validate_json(placement))
            )
        return sheets

    def find_sheet(self, page: PageKey) -> StoredSheet | None:
        """Return the sheet that has `page`."""
        sheets = self._select_sheets("id = (SELECT sheet_id FROM sheet_pages WHERE file_id = ? AND number = ?)", *page)
        return sheets[0] if sheets else None

    def read_file_sheets(self, file_id: int) -> list[StoredSheet]:
        return self._select_sheets("id IN (SELECT sheet_id FROM sheet_pages WHERE file_id = ?)", file_id)

    def read_paper_sheets(self, scope: str) -> list[StoredSheet]:
        """Return the sheets of the paper `scope`, oldest scan first."""
        return sorted(self._select_sheets("scope = ?", scope), key=lambda sheet: (sheet.scan_order, sheet.pages))

    def has_sheets(self, scope: str | None) -> bool:
        return self._connection.execute("SELECT 1 FROM sheets WHERE scope = ?", (scope,)).fetchone() is not None

    def write_sheet(self, sheet: StoredSheet) -> None:
        """Add `sheet`, take its pages from their earlier sheets, and delete any sheet that is left without pages."""
        old_ids = [
            row
            for page in sheet.pages
            for row in self._connection.execute(
                "DELETE FROM sheet_pages WHERE file_id = ? AND number = ? RETURNING sheet_id", page
            )
        ]
        self._connection.executemany(
            "DELETE FROM sheets WHERE id = ? AND NOT EXISTS (SELECT 1 FROM sheet_pages WHERE sheet_id = sheets.id)",
            old_ids,
        )
        sheet_id = self._connection.execute(
            "INSERT INTO sheets (scope, scan_order, pinned_exam, placement) VALUES (?, ?, ?, ?)",
            (sheet.scope, sheet.scan_order, sheet.pinned_exam, _PLACEMENT_ADAPTER.dump_json(sheet.placement).decode()),
        ).lastrowid
        self._connection.executemany(
            "INSERT INTO sheet_pages (file_id, number, sheet_id, position) VALUES (?, ?, ?, ?)",
            [(*page, sheet_id, position) for position, page in enumerate(sheet.pages)],
        )

    def copy_assignments(self, old_sha256: str | None, new_sha256: str | None) -> None:
        self._connection.execute(
            "INSERT OR IGNORE INTO assignments (sha256, file_page, assignment)"
            " SELECT ?, file_page, assignment FROM assignments WHERE sha256 = ?",
            (new_sha256, old_sha256),
        )

    def unpin_sheets(self, scope: str) -> None:
        """Let the sheets of the paper `scope` leave their exam."""
        self._connection.execute("UPDATE sheets SET pinned_exam = NULL WHERE scope = ?", (scope,))

    def mark_pending(self, scope: str, *, is_forced: bool = False) -> None:
        self._connection.execute(
            "INSERT INTO pending_papers (scope, is_forced) VALUES (?, ?)"
            " ON CONFLICT (scope) DO UPDATE SET is_forced = is_forced OR excluded.is_forced",
            (scope, is_forced),
        )

    def get_pending_papers(self, limit: int) -> list[tuple[str, bool]]:
        """Return the scope of the `limit` papers that have been pending longest, and whether each is forced."""
        rows = self._connection.execute("SELECT scope, is_forced FROM pending_papers ORDER BY rowid LIMIT ?", (limit,))
        return [(scope, bool(is_forced)) for scope, is_forced in rows]

    def clear_pending(self, scope: str) -> None:
        self._connection.execute("DELETE FROM pending_papers WHERE scope = ?", (scope,))

    def has_pending_work(self) -> bool:
        query = "SELECT 1 FROM pending_papers UNION ALL SELECT 1 FROM sheet_files WHERE NOT is_split"
        return self._connection.execute(query).fetchone() is not None

    def find_assignment(self, sha256: str | None, file_page: int) -> Assignment | None:
        row = self._connection.execute(
            "SELECT assignment FROM assignments WHERE sha256 = ? AND file_page = ?", (sha256, file_page)
        ).fetchone()
        return Assignment.model_validate_json(row[0]) if row else None

    def write_assignments(self, assignments: Iterable[Assignment]) -> None:
        """Store the last of `assignments` for each sheet, and mark the files of those that changed as not split."""
        for (sha256, file_page), assignment in {(item.sha256, item.file_page): item for item in assignments}.items():
            if assignment == self.find_assignment(sha256, file_page):
                continue
            self._connection.execute(
                "REPLACE INTO assignments (sha256, file_page, assignment) VALUES (?, ?, ?)",
                (sha256, file_page, assignment.model_dump_json()),
            )
            self._connection.execute(
                "UPDATE sheet_files SET is_split = 0 WHERE sha256 = ?"
                " AND EXISTS (SELECT 1 FROM sheet_pages WHERE file_id = sheet_files.id)",
                (sha256,),
            )

    def count_unapplied_assignments(self) -> int:
        """Return the number of assignments to a candidate whose file has not been read under a roster."""
        (count,) = self._connection.execute(
            "SELECT count(*) FROM assignments WHERE assignment ->> 'candidate' IS NOT NULL"
            " AND NOT EXISTS (SELECT 1 FROM sheet_files WHERE sha256 = assignments.sha256)"
        ).fetchone()
        return int(count)

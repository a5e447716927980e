"""Reads the current results from files with one JSON result on each line, in constant memory."""

import pickle
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import TypedDict

from pydantic import BaseModel, ValidationError

from inkwatch.errors import InkwatchError
from inkwatch.formatting import format_path
from inkwatch.protocol.fields import PositiveInt32
from inkwatch.protocol.results import Verdict
from inkwatch.roster.reconciliation import ResultRecord

_SCHEMA = """
CREATE TABLE results (station, paper_id, revision, sequence, record, UNIQUE (paper_id, station));
CREATE TABLE replaced (station, paper_id, sequence);
CREATE INDEX replaced_by_paper ON replaced (paper_id);
"""
_INSERT_RESULT = """
INSERT INTO results VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
SET revision = excluded.revision, sequence = excluded.sequence, record = excluded.record
WHERE excluded.revision >= revision
"""
_SELECT_CURRENT = """
SELECT record FROM results WHERE NOT EXISTS (
    SELECT * FROM replaced WHERE replaced.paper_id = results.paper_id AND replaced.station = results.station
    AND coalesce(replaced.sequence > results.sequence, TRUE)
)
"""


class _File(TypedDict):
    name: str


class _Page(TypedDict, total=False):
    codes: tuple[str, ...]
    file_page: int


class _ResultLine(BaseModel):
    """The fields of a `Result` that reconciliation needs. Parsing the rest would take several times as long."""

    station: str
    paper_id: str
    verdict: Verdict
    revision: PositiveInt32 = 1
    sequence: PositiveInt32 | None = None
    replaces: tuple[str, ...] = ()
    reason: str | None = None
    exam: str | None = None
    candidate: str | None = None
    sheet_codes: tuple[str, ...] = ()
    files: tuple[_File, ...] = ()
    pages: tuple[_Page, ...] = ()

    def to_record(self) -> ResultRecord:
        codes = self.sheet_codes or tuple(code for page in self.pages for code in page.get("codes", ()))
        name = self.files[0]["name"] if self.files else ""
        file_page = self.pages[0].get("file_page", 1) if self.pages else 1
        return ResultRecord(
            self.station, self.paper_id, self.verdict, self.reason, self.exam, self.candidate, codes, name, file_page
        )


def _iter_lines(path: Path) -> Iterator[_ResultLine]:
    line_number = 0
    try:
        with path.open(encoding="utf-8-sig") as file:
            for line_number, line in enumerate(file, 1):  # noqa: B007 - the error names it
                if not line.isspace():
                    yield _ResultLine.model_validate_json(line)
    except OSError as error:
        raise InkwatchError(f"{format_path(path)}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InkwatchError(f"{format_path(path)}: not UTF-8 text") from error
    except ValidationError as error:
        raise InkwatchError(
            f"{format_path(path)}: line {line_number} is not a result from `inkwatch check --json` or `inkwatch export`"
        ) from error


def iter_current_results(paths: Iterable[Path]) -> Iterator[ResultRecord]:
    """Yield the last revision of each paper in `paths` that no other paper replaces. Each file is read once."""
    with closing(sqlite3.connect("")) as database:  # SQLite keeps an unnamed database in a temporary file.
        database.executescript(_SCHEMA)
        for path in paths:
            for line in _iter_lines(path):
                record = pickle.dumps(tuple(line.to_record()))
                database.execute(_INSERT_RESULT, (line.station, line.paper_id, line.revision, line.sequence, record))
                for paper_id in line.replaces:
                    database.execute("INSERT INTO replaced VALUES (?, ?, ?)", (line.station, paper_id, line.sequence))
        for (record,) in database.execute(_SELECT_CURRENT):
            yield ResultRecord(*pickle.loads(record))

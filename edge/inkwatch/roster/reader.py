"""Reads a roster as people save it, and refuses one that would assign a sheet wrongly."""

import csv
import re
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from zipfile import BadZipFile

from inkwatch.errors import RosterError
from inkwatch.formatting import format_path
from inkwatch.roster.columns import REQUIRED_COLUMNS, find_columns, is_header
from inkwatch.roster.records import Roster, RosterPaper, normalize_key
from inkwatch.roster.tables import Row, Table, iter_tables

_MAX_VALUE_LENGTH = 200
_DIGIT = re.compile(r"\d")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_COMMENT_OR_TOTAL = re.compile(r"#|(?:total|итого|всего)(?![^\W\d])", re.IGNORECASE)
_EXPONENT_NOTATION = re.compile(r"\d(?:[.,]\d+[EeЕе]\+?|[EeЕе]\+)\d+")
_FORMATTED_NUMBER = re.compile(
    r"\d+[.,]00?|\d{1,3}(?:[,\s]\d{3})+(?:[.,]00?)?|\d{1,3}(?:\.\d{3})+,00?|\d{1,3}(?:\.\d{3}){3,}"
)
_SPREADSHEET_ERROR = re.compile(r"#+|#[\w/]+[!?]|#N/A|#Н/Д")
_TEXT_MARKER = re.compile(r"""="(.*)"|'(\d+)""")  # Both make a spreadsheet keep leading zeros.
_INVISIBLE_CHARACTERS = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u202a\u202c\ufeff"))
# openpyxl has no error type of its own. The XML parsers' errors derive from SyntaxError.
_FORMAT_ERRORS = (BadZipFile, EOFError, LookupError, OSError, SyntaxError, TypeError, zlib.error)

type _Location = tuple[str | None, int]  # the worksheet's name, and the row number


def _format_location(location: _Location) -> str:
    worksheet_name, row_number = location
    return f"row {row_number}" + (f" of worksheet {worksheet_name!r}" if worksheet_name else "")


def _clean_value(value: str, column: str) -> str:
    """Return the text of a cell in `column`. Raise `ValueError` if it is invalid, or a spreadsheet has altered it."""
    if value.isalnum() and len(value) <= _MAX_VALUE_LENGTH:
        return value
    if column == "sheet_code" and len(value.strip().splitlines()) > 1:
        raise ValueError("sheet_code has a line break. Give each sheet its own row, and close every quote")
    value = " ".join(value.translate(_INVISIBLE_CHARACTERS).split())
    if marker := _TEXT_MARKER.fullmatch(value):
        value = marker[1] or marker[2] or ""
    if len(value) > _MAX_VALUE_LENGTH or _CONTROL_CHARACTER.search(value):
        raise ValueError(f"{column} has a control character, or over {_MAX_VALUE_LENGTH} characters. Check the quotes")
    if column in REQUIRED_COLUMNS and not value:
        raise ValueError(f"{column} is empty. Fill it in on every row, without merged cells")
    if column in ("candidate", "sheet_code") and (
        _EXPONENT_NOTATION.fullmatch(value)
        or _SPREADSHEET_ERROR.fullmatch(value)
        or (column == "sheet_code" and _FORMATTED_NUMBER.fullmatch(value))
    ):
        raise ValueError(f"{column} is {value!r}: a spreadsheet has altered it. Export that column again, as text")
    return value


def _get_cell(row: Row, index: int) -> str:
    return row[index] if index < len(row) else ""


def _parse_row(row: Row, indices: dict[str, int]) -> RosterPaper:
    values = {column: _clean_value(_get_cell(row, index), column) for column, index in indices.items()}
    return RosterPaper(
        sys.intern(values["exam"]),
        values["candidate"],
        (values["sheet_code"],),
        sys.intern(values.get("venue", "")),
        sys.intern(values.get("room", "")),
    )


def _iter_table_sheets(table: Table) -> Iterator[tuple[_Location, RosterPaper]]:
    """Yield each row as a paper of one sheet. Empty rows, comments, totals and repeated headers are skipped."""
    indices = find_columns(table.header)
    header_width = len(table.header)
    for row_number, row in table.rows:
        location = (table.worksheet_name, row_number)
        code = _get_cell(row, indices["sheet_code"])
        is_filled = code and _get_cell(row, indices["candidate"])
        if not (is_filled and _DIGIT.search(code)):  # Nearly all rows skip these slower tests.
            text = "".join(row).strip()
            if is_header(row):  # Files were concatenated, or a header repeats on each page.
                indices, header_width = find_columns(row), len(row)
                continue
            if not text or (_COMMENT_OR_TOTAL.match(text) and not is_filled):
                continue
        try:
            if table.worksheet_name is None and len(row) > header_width and "".join(row[header_width:]).strip():
                raise ValueError("it has more cells than the header. Quote each value that contains the separator")
            yield location, _parse_row(row, indices)
        except ValueError as error:
            raise ValueError(f"{_format_location(location)}: {error}") from error


def _iter_sheets(data: bytes) -> Iterator[tuple[_Location, RosterPaper]]:
    for table in iter_tables(data, is_header):
        yield from _iter_table_sheets(table)


def _find_first_location(data: bytes, sheet: RosterPaper) -> _Location:
    """Return the first row with the exam and code of `sheet`. Reading again spares an index of all row numbers."""

    def get_key(paper: RosterPaper) -> tuple[str, str]:
        return normalize_key(paper.exam), normalize_key(paper.sheet_codes[0])

    return next(location for location, other in _iter_sheets(data) if get_key(other) == get_key(sheet))


def _build_roster(data: bytes) -> Roster:
    roster = Roster()
    for location, sheet in _iter_sheets(data):
        try:
            roster.add_sheets(sheet)
        except ValueError as error:
            first_location = _format_location(_find_first_location(data, sheet))
            raise ValueError(f"{_format_location(location)}: {error}; it is also in {first_location}") from error
    if not roster:
        raise ValueError(f"it has no rows under a header with the columns {', '.join(REQUIRED_COLUMNS)}")
    return roster


def parse_roster(data: bytes, source_name: str) -> Roster:
    """Parse a CSV or XLSX file's bytes. If it is invalid, raise `RosterError` with `source_name` and the row."""
    try:
        return _build_roster(data)
    except (ValueError, csv.Error) as error:
        raise RosterError(f"{source_name}: {error}") from error
    except _FORMAT_ERRORS as error:
        raise RosterError(f"{source_name}: it is not a readable XLSX workbook. Save it as XLSX or CSV") from error


def read_roster(path: Path) -> Roster:
    """Read the roster at `path`. Raise `RosterError` if it is unreadable or invalid."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise RosterError(f"{format_path(path)}: {error.strerror}") from error
    return parse_roster(data, format_path(path))

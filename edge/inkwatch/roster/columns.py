"""Recognizes the headings of a roster's columns, in English and Russian."""

import re
from collections import defaultdict
from collections.abc import Sequence

REQUIRED_COLUMNS = ("exam", "candidate", "sheet_code")

# If a header has several headings of one column, the earliest in its list is used: an ID before a name.
_HEADINGS = {
    "exam": "exam, exam id, exam code, exam name, examination, экзамен, код экзамена, subject, предмет, код предмета",
    "candidate": (
        "candidate, candidate id, candidate number, candidate no, candidate code, код участника, номер участника,"
        " id участника, код кандидата, номер кандидата, участник, кандидат, участник экзамена, student id, student,"
        " ученик, учащийся, candidate name, фио участника, фио"
    ),
    "sheet_code": (
        "sheet code, sheet barcode, barcode, штрихкод листа, штрихкод бланка, штрихкод, код листа, код бланка,"
        " номер бланка, sheet id, code, код"
    ),
    "venue": (
        "venue, venue id, venue code, код ппэ, номер ппэ, ппэ, пункт проведения экзамена, пункт проведения, пункт,"
        " место проведения, площадка, centre, center"
    ),
    "room": "room, room id, room number, room no, аудитория, номер аудитории, код аудитории, кабинет, комната",
}


def _normalize_heading(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower().replace("№", "номер"))


_COLUMNS = {
    _normalize_heading(heading): (column, rank)
    for column, headings in _HEADINGS.items()
    for rank, heading in enumerate(headings.split(","))
}


def _get_column_name(heading: str) -> str | None:
    """Return the column that `heading` stands for, whatever its case, spaces and punctuation."""
    match = _COLUMNS.get(_normalize_heading(heading))
    return match[0] if match else None


def is_header(row: Sequence[str]) -> bool:
    """Return whether `row` names at least two of the required columns, which a title does not."""
    return len(set(map(_get_column_name, row)).intersection(REQUIRED_COLUMNS)) > 1


def find_columns(header: Sequence[str]) -> dict[str, int]:
    """Return the index of each column in `header`. Raise `ValueError` if one is missing or is there twice."""
    ranked_indices = defaultdict(list)
    for index, heading in enumerate(header):
        if match := _COLUMNS.get(_normalize_heading(heading)):
            ranked_indices[match[0]].append((match[1], index))
    indices = {}
    for column, matches in ranked_indices.items():
        (rank, indices[column]), *others = sorted(matches)
        if others and others[0][0] == rank:
            raise ValueError(f"the header has the column {header[indices[column]]!r} twice. Use one row for each sheet")
    if missing := [column for column in REQUIRED_COLUMNS if column not in indices]:
        raise ValueError(f"the header has no column {missing[0]}; its columns are {list(header)}")
    return indices

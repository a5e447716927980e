"""Formats values for results, logs and reports."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence

from inkwatch.protocol.results import Exercise, Readings


def format_path(path: str | os.PathLike[str]) -> str:
    r"""Return `path` as valid Unicode, with each byte that is not UTF-8 escaped as \xNN."""
    return os.fsencode(path).decode("utf-8", "backslashreplace")


def format_grade_counts(exercises: Sequence[Exercise]) -> str:
    """Return the number of correct, incorrect and ungraded `exercises` as one line."""
    counts = Counter(exercise.correct for exercise in exercises)
    return f"{counts[True]} of {len(exercises)} right, {counts[False]} wrong, {counts[None]} not marked"


def format_reader_errors(readings: Readings) -> Iterator[str]:
    for error in readings.reader_errors or ():
        yield f"page {error.page}: the {error.analysis} reader failed ({error.message})"

"""A loader for scans of pages or lines that have a transcript but no position annotations."""

import json
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from inkwatch.errors import InkwatchError
from inkwatch.scans.discovery import find_scans

_ASCII_QUOTES = str.maketrans("’‘", "''")


@dataclass(frozen=True)
class TranscribedScan:
    """A scan file and the text of each of its lines."""

    file: Path
    writer: str
    lines: list[str]


def _normalize_lines(lines: Iterable[str]) -> list[str]:
    """Drop blank lines, and normalize the Unicode form, quotes and whitespace of the others."""
    normalized = (unicodedata.normalize("NFC", line).translate(_ASCII_QUOTES) for line in lines if line.strip())
    return [" ".join(line.split()) for line in normalized]


def _read_lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise InkwatchError(f"{path}: not UTF-8 text; save it as UTF-8") from error


def read_transcribed_scans(directory: Path) -> list[TranscribedScan]:
    """Read the transcripts in `directory` from its `index.jsonl`, or else from a `NAME.txt` next to each scan.

    A text file has one row per line of writing, and its scan is treated as a separate writer.
    """
    index_path = directory / "index.jsonl"
    if index_path.exists():
        return [
            TranscribedScan(
                file=directory / record["file"],
                writer=record.get("writer", record["file"]),
                lines=_normalize_lines(line["text"] for line in record.get("lines", [record])),
            )
            for record in map(json.loads, _read_lines(index_path))
        ]
    scans = []
    for path in find_scans([directory]):
        if path.suffix == ".txt":
            continue
        transcript_path = path.with_suffix(".txt")
        if not transcript_path.exists():
            raise InkwatchError(
                f"{path} has no transcript. Write {transcript_path.name} beside it, or remove it from {directory}"
            )
        scans.append(TranscribedScan(path, path.stem, _normalize_lines(_read_lines(transcript_path))))
    return scans

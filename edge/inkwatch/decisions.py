"""Reads the decisions that the review page exports, and matches them to results for `inkwatch calibrate`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, TypeAdapter

from inkwatch.errors import InkwatchError
from inkwatch.protocol.results import Result, SourceFile

Decision = Literal["same_hand", "different_hands", "cannot_tell", "permitted_scribe"]


class ExportedPaper(BaseModel):
    """The fields of an `/export.json` item that identify a paper and its decision."""

    paper_id: str
    files: list[SourceFile] = []
    decision: Decision | None


def _get_file_hashes(paper: Result | ExportedPaper) -> frozenset[str | None]:
    return frozenset(file.sha256 for file in paper.files)


def read_decisions(path: Path) -> list[ExportedPaper]:
    """Parse the JSON export at `path`. Raise `InkwatchError` if it is unreadable or invalid."""
    try:
        return TypeAdapter(list[ExportedPaper]).validate_json(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InkwatchError(f"{path} is not a readable JSON export from the review page") from error


def match_decisions(exported_papers: Sequence[ExportedPaper], results: Sequence[Result]) -> list[Decision | None]:
    """Return the decision on each of `results`, or None where there is none.

    A station keeps a revised paper's first id, which a new check does not reproduce. A result whose id is not in
    `exported_papers` is therefore matched by its file hashes, unless another result has the same ones.
    """
    decisions_by_id = {paper.paper_id: paper.decision for paper in exported_papers}
    decisions_by_hashes = {_get_file_hashes(paper): paper.decision for paper in exported_papers}
    result_counts = Counter(map(_get_file_hashes, results))

    def find_decision(result: Result) -> Decision | None:
        if result.paper_id in decisions_by_id:
            return decisions_by_id[result.paper_id]
        file_hashes = _get_file_hashes(result)
        return decisions_by_hashes.get(file_hashes) if result_counts[file_hashes] == 1 else None

    return list(map(find_decision, results))

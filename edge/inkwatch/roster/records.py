"""The roster in memory: which sheets make each candidate's paper."""

import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple


class RosterPaper(NamedTuple):
    """One candidate's paper in one exam. `sheet_codes` is in page order. An unknown `venue` or `room` is empty."""

    exam: str
    candidate: str
    sheet_codes: tuple[str, ...]
    venue: str = ""
    room: str = ""


def normalize_key(text: str) -> str:
    """Return the form in which exams, candidates and sheet codes are compared. Equal text is shared, not copied."""
    key = unicodedata.normalize("NFKC", text).strip().removesuffix(".").upper()
    return text if key == text else key


class Roster:
    """An index of papers, with lookups in constant time. Iteration is by exam, then in the order of insertion."""

    def __init__(self, papers: Iterable[RosterPaper] = ()) -> None:
        # Both indices are nested by exam, since a tuple for each key would double their size.
        self._papers: dict[str, dict[str, RosterPaper]] = {}
        self._candidate_keys: dict[str, dict[str, str]] = {}
        for paper in papers:
            self.add_sheets(paper)

    def __iter__(self) -> Iterator[RosterPaper]:
        for papers in self._papers.values():
            yield from papers.values()

    def __len__(self) -> int:
        return sum(map(len, self._papers.values()))

    def add_sheets(self, paper: RosterPaper) -> None:
        """Add `paper`, or append its sheets to the same candidate's paper in the same exam.

        Raises:
            ValueError: The exam already has one of the sheet codes.
        """
        exam_key, candidate_key = normalize_key(paper.exam), normalize_key(paper.candidate)
        if exam_key not in self._papers:
            self._papers[exam_key], self._candidate_keys[exam_key] = {}, {}
        papers, candidate_keys = self._papers[exam_key], self._candidate_keys[exam_key]
        if earlier := papers.get(candidate_key):
            candidate_key = normalize_key(earlier.candidate)
        for code in paper.sheet_codes:
            code_key = normalize_key(code)
            if code_key in candidate_keys:
                raise ValueError(f"the sheet code {code!r} occurs twice in the exam {paper.exam!r}")
            candidate_keys[code_key] = candidate_key
        if earlier:
            paper = RosterPaper(
                earlier.exam,
                earlier.candidate,
                earlier.sheet_codes + paper.sheet_codes,
                earlier.venue or paper.venue,
                earlier.room or paper.room,
            )
        papers[candidate_key] = paper

    def list_exams(self) -> list[str]:
        """Return the exams, in the form of `normalize_key`."""
        return list(self._papers)

    def has_exam(self, exam: str) -> bool:
        return normalize_key(exam) in self._papers

    def get_paper(self, exam: str, candidate: str) -> RosterPaper | None:
        papers = self._papers.get(normalize_key(exam))
        return papers.get(normalize_key(candidate)) if papers else None

    def find_papers(self, sheet_code: str) -> list[RosterPaper]:
        """Return the papers that list `sheet_code`: at most one for each exam."""
        code_key = normalize_key(sheet_code)
        return [
            self._papers[exam_key][candidate_keys[code_key]]
            for exam_key, candidate_keys in self._candidate_keys.items()
            if code_key in candidate_keys
        ]


def select_sheet_codes(paper: RosterPaper, codes: Iterable[str]) -> tuple[str, ...]:
    """Return the sheet codes of `paper` that are among `codes`, in the roster's order and spelling."""
    keys = set(map(normalize_key, codes))
    return tuple(code for code in paper.sheet_codes if normalize_key(code) in keys)

"""Divides the rows of a flagged paper into the candidate's reference and the passages in other hands."""

from typing import NamedTuple

import numpy as np

from inkwatch.authorship.calibration import Calibration
from inkwatch.authorship.paper_features import PaperFeatures
from inkwatch.authorship.runs import CandidateSegment, find_best_segment

_MAX_PASSAGE_COUNT = 6
_MIN_OPENING_WRITER_FRACTION = 0.3


class ScoredPassage(NamedTuple):
    """The rows that are in another hand, and their score on the scale of the combined score."""

    row_mask: np.ndarray
    score: float


class _Split(NamedTuple):
    """A division of rows between two writers, with its standardized `runs` score. `opening_mask` has the first row."""

    score: float
    opening_mask: np.ndarray
    other_mask: np.ndarray


class PassageSegmenter:
    """Applies the `runs` scorer repeatedly, until the remaining rows score at most `threshold`.

    `paper_segment` is the best segment of all the rows.
    """

    def __init__(
        self, features: PaperFeatures, calibration: Calibration, threshold: float, paper_segment: CandidateSegment
    ) -> None:
        self._features = features
        self._calibration = calibration
        self._threshold = threshold
        all_rows = np.ones(features.row_count, bool)
        self._segments_by_mask: dict[bytes, CandidateSegment | None] = {all_rows.tobytes(): paper_segment}

    def find_passages(self, paper_score: float) -> tuple[list[ScoredPassage], np.ndarray]:
        """Return the passages, none of which scores above `paper_score`, and the row mask of the reference."""
        candidates, reference_mask = self._split_off_passages(paper_score)
        passages: list[ScoredPassage] = []
        for index, candidate in enumerate(candidates):
            # A flagged paper must keep at least one passage.
            is_last_passage = not passages and index == len(candidates) - 1
            restored_mask = self._find_reference_rows(candidate.row_mask, reference_mask, not is_last_passage)
            reference_mask = reference_mask | restored_mask
            passage_mask = candidate.row_mask & ~restored_mask
            if passage_mask.any():
                passages.append(ScoredPassage(passage_mask, candidate.score))
        return passages, reference_mask

    def _split_off_passages(self, paper_score: float) -> tuple[list[ScoredPassage], np.ndarray]:
        """Remove one passage at a time. The opening writer is taken to be the candidate, unless they wrote little."""
        row_weights = self._features.row_weights
        reference_mask = np.ones(self._features.row_count, bool)
        passages: list[ScoredPassage] = []
        while len(passages) < _MAX_PASSAGE_COUNT:
            split = self._split_rows(reference_mask)
            if passages and split.score <= self._threshold:
                break
            score = min(split.score, paper_score) if passages else paper_score
            min_opening_weight = _MIN_OPENING_WRITER_FRACTION * row_weights[reference_mask].sum()
            if row_weights[split.opening_mask].sum() >= min_opening_weight:
                reference_mask = split.opening_mask
                passages.append(ScoredPassage(split.other_mask, score))
            else:
                reference_mask = split.other_mask
                passages.append(ScoredPassage(split.opening_mask, score))
        return passages, reference_mask

    def _find_reference_rows(
        self, passage_mask: np.ndarray, reference_mask: np.ndarray, allow_whole_passage: bool
    ) -> np.ndarray:
        """Return the rows of a passage that match the reference.

        A segment that spans two passages also contains the candidate's own rows between them.
        """
        split = self._split_rows(passage_mask)
        if split.score > self._threshold:
            part_masks = [split.opening_mask, split.other_mask]
        else:
            part_masks = [passage_mask] if allow_whole_passage else []
        for part_mask in part_masks:
            if self._split_rows(reference_mask | part_mask).score <= self._threshold:
                return part_mask
        return np.zeros_like(passage_mask)

    def _split_rows(self, row_mask: np.ndarray) -> _Split:
        """Split the rows at their best segment. The score is minus infinity if they hold too little writing."""
        segment_mask = np.zeros_like(row_mask)
        if (key := row_mask.tobytes()) not in self._segments_by_mask:
            self._segments_by_mask[key] = find_best_segment(self._features, self._calibration, row_mask)
        segment = self._segments_by_mask[key]
        if segment is None:
            return _Split(-np.inf, opening_mask=row_mask, other_mask=segment_mask)
        segment_mask[segment.start_row : segment.end_row] = True
        inside_mask = row_mask & segment_mask
        outside_mask = row_mask & ~segment_mask
        score = self._calibration.standardize_score("runs", segment.log_odds)
        if inside_mask[row_mask.argmax()]:
            return _Split(score, opening_mask=inside_mask, other_mask=outside_mask)
        return _Split(score, opening_mask=outside_mask, other_mask=inside_mask)

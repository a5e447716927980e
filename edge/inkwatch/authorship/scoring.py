"""Scores a paper by combining the scorers.

    combined score = sum(weight * (raw score - location) / scale) / sum(weight)

Each scorer's weight, location and scale come from the `Calibration`. A paper is flagged if its combined score
exceeds the threshold.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from inkwatch.authorship.calibration import SCORER_NAMES, Calibration, ScorerName
from inkwatch.authorship.heat_map import compute_heat_map_features
from inkwatch.authorship.iterative import compute_iterative_score
from inkwatch.authorship.paper_features import PaperFeatures
from inkwatch.authorship.runs import find_best_segment
from inkwatch.authorship.segmentation import PassageSegmenter, ScoredPassage
from inkwatch.authorship.vectors import compute_group_means

# A weight of 1 is one full window.
_MIN_PAPER_WEIGHT = 16  # 43 cm of lines
_MIN_PAGE_WEIGHT = 12
_MIN_WRITER_SQUARED_DISTANCE = 0.3


@dataclass(frozen=True, kw_only=True)
class ScoringResult:
    """The scores of a paper, and the division of its rows between writers.

    Attributes:
        scores: The standardized score of each scorer in `SCORER_NAMES`.
        combined_score: The combined score.
        passages: The passages in another hand. The list is empty unless the paper is flagged.
        reference_row_mask: The rows that are attributed to the candidate.
        compared_kinds: The kinds of line of which the paper has enough to compare.
    """

    scores: np.ndarray
    combined_score: float
    passages: list[ScoredPassage]
    reference_row_mask: np.ndarray
    compared_kinds: frozenset[str]


def score_paper(
    features: PaperFeatures, calibration: Calibration, threshold: float, run_all_scorers: bool = False
) -> ScoringResult | None:
    """Score a paper, and segment it if the score exceeds `threshold`. Return None if it has too little writing.

    An optional scorer with a weight of 0 gets a raw score of 0, unless `run_all_scorers` is set.
    """
    if features.window_weights.sum() < _MIN_PAPER_WEIGHT:
        return None
    row_mask = np.ones(features.row_count, bool)
    segment = find_best_segment(features, calibration, row_mask)
    if segment is None:
        return None

    optional_scorers: dict[ScorerName, Callable[[], float]] = {
        "iterative": lambda: compute_iterative_score(features),
        "heat_map": lambda: compute_heat_map_features(features) @ calibration.heat_map_coefficients,
    }
    raw_scores: dict[ScorerName, float] = {"runs": segment.log_odds}
    for name, compute_score in optional_scorers.items():
        raw_scores[name] = compute_score() if run_all_scorers or calibration.get_weight(name) > 0 else 0
    scores = np.array([calibration.standardize_score(name, raw_scores[name]) for name in SCORER_NAMES])
    combined_score = float(calibration.combine_scores(scores))

    passages: list[ScoredPassage] = []
    if combined_score > threshold:
        passages, row_mask = PassageSegmenter(features, calibration, threshold, segment).find_passages(combined_score)
    return ScoringResult(
        scores=scores,
        combined_score=combined_score,
        passages=passages,
        reference_row_mask=row_mask,
        compared_kinds=segment.compared_kinds,
    )


def count_page_writers(features: PaperFeatures, max_count: int) -> int:
    """Count the distinct writers of whole pages, stopping at `max_count`.

    Two pages with mean embeddings m1, m2 and weights w1, w2 have different writers if their squared distance beyond
    the noise, `mean((m1 - m2)^2) - 1/w1 - 1/w2`, exceeds `_MIN_WRITER_SQUARED_DISTANCE`.
    """
    pages = compute_group_means(features.window_embeddings, features.window_weights, features.window_page_numbers)
    writers: list[tuple[np.ndarray, float]] = []
    for page_mean, page_weight in zip(pages.means, pages.weights, strict=True):
        if len(writers) == max_count:
            break
        is_new_writer = page_weight >= _MIN_PAGE_WEIGHT and all(
            np.mean((page_mean - writer_mean) ** 2) - 1 / page_weight - 1 / writer_weight > _MIN_WRITER_SQUARED_DISTANCE
            for writer_mean, writer_weight in writers
        )
        if is_new_writer:
            writers.append((page_mean, page_weight))
    return len(writers)

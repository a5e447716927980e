"""The published `iterative` scorer, which grows a set of the candidate's fragments from the start of the paper.

A fragment is the normalized mean embedding of a few consecutive windows. In each iteration, a fragment at a
distance of r rows from the nearest reference fragment gets the similarity

    s = (1 + cosine(fragment, mean of the references)) / 2
    s = s + (1 - s) * 0.15 * exp(-(r / 1.5)^2 / 2)

The most similar fragments become inliers, a local outlier factor marks outliers among the rest, and the best
remaining fragments become the next references. With S the maximum of s over the iterations, the raw score is

    the 75th percentile, over the outliers, of median(S of the inliers) - S
"""

import numpy as np

from inkwatch.authorship.paper_features import PaperFeatures
from inkwatch.authorship.vectors import compute_group_means, normalize_vectors

_MIN_FRAGMENT_WINDOW_COUNT = 3  # about two words
_MAX_FRAGMENT_COUNT = 1500
_REFERENCE_FRAGMENT_COUNT = 4
_ITERATION_COUNT = 3
_PROXIMITY_BOOST = 0.15
_PROXIMITY_SIGMA_ROWS = 1.5
_INLIER_QUANTILE = 0.4
_MAX_NEIGHBOR_COUNT = 10
_OUTLIER_FACTOR_THRESHOLD = 1.05
_MIN_OUTLIER_COUNT = 3  # so that one badly scanned area decides nothing
_SCORE_PERCENTILE = 75


def compute_iterative_score(features: PaperFeatures) -> float:
    """Return the larger of the raw scores of the prose and of the formulas, and at least 0."""
    scores = [0.0]
    for kind_mask in (~features.formula_mask, features.formula_mask):
        window_count = kind_mask.sum()
        windows_per_fragment = max(_MIN_FRAGMENT_WINDOW_COUNT, window_count // _MAX_FRAGMENT_COUNT)
        if window_count < windows_per_fragment * (_REFERENCE_FRAGMENT_COUNT + _MIN_OUTLIER_COUNT):
            continue
        fragment_ids = np.arange(window_count) // windows_per_fragment
        fragments = compute_group_means(
            features.window_embeddings[kind_mask], features.window_weights[kind_mask], fragment_ids
        )
        fragment_rows = features.window_rows[kind_mask][::windows_per_fragment]
        scores.append(_score_fragments(normalize_vectors(fragments.means), fragment_rows))
    return max(scores)


def _compute_boosted_similarities(fragments: np.ndarray, rows: np.ndarray, reference_mask: np.ndarray) -> np.ndarray:
    similarities = (1 + fragments @ normalize_vectors(fragments[reference_mask].mean(0))) / 2
    row_distances = abs(rows[:, None] - rows[reference_mask]).min(1)
    proximities = np.exp(-0.5 * (row_distances / _PROXIMITY_SIGMA_ROWS) ** 2)
    return similarities + (1 - similarities) * _PROXIMITY_BOOST * proximities


def _score_fragments(fragments: np.ndarray, rows: np.ndarray) -> float:
    # scikit-learn is slow to import, and this scorer has no weight by default.
    from sklearn.neighbors import LocalOutlierFactor

    reference_mask = np.arange(len(fragments)) < _REFERENCE_FRAGMENT_COUNT
    inlier_mask = reference_mask.copy()
    outlier_mask = np.zeros(len(fragments), bool)
    max_similarities = np.zeros(len(fragments))
    for _ in range(_ITERATION_COUNT):
        similarities = _compute_boosted_similarities(fragments, rows, reference_mask)
        max_similarities = np.maximum(max_similarities, similarities)
        inlier_mask |= ~outlier_mask & (similarities > np.quantile(similarities[~inlier_mask], _INLIER_QUANTILE))

        neighbor_count = min(_MAX_NEIGHBOR_COUNT, inlier_mask.sum() - 1)
        detector = LocalOutlierFactor(neighbor_count, algorithm="brute", novelty=True).fit(fragments[inlier_mask])
        outlier_mask[~inlier_mask] = -detector.score_samples(fragments[~inlier_mask]) > _OUTLIER_FACTOR_THRESHOLD

        unlabeled_indices = np.flatnonzero(~inlier_mask & ~outlier_mask)
        if len(unlabeled_indices) < 2:
            break
        ranked_indices = unlabeled_indices[np.argsort(-max_similarities[unlabeled_indices])]
        reference_count = min(_REFERENCE_FRAGMENT_COUNT, len(unlabeled_indices) - 1)
        reference_mask[:] = False
        reference_mask[ranked_indices[:reference_count]] = True
        inlier_mask |= reference_mask

    if outlier_mask.sum() < _MIN_OUTLIER_COUNT:
        return 0.0
    similarity_drops = np.median(max_similarities[inlier_mask]) - max_similarities[outlier_mask]
    return float(np.percentile(similarity_drops, _SCORE_PERCENTILE))

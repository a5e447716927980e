"""The published `heat_map` scorer, which compares a sliding span of windows with a reference of the same kind.

With e the window embeddings and w their weights, the similarity at a window is

    clip(cosine(sum of w * e over the span, reference), 0, 1)

The raw score is a linear function of `compute_heat_map_features`.
"""

import numpy as np

from inkwatch.authorship.paper_features import PaperFeatures
from inkwatch.authorship.vectors import normalize_vectors
from inkwatch.protocol.results import PixelBox

type HeatMap = list[tuple[PixelBox, float]]
"""The box and the dissimilarity of each window of a page."""

_SPAN_WINDOW_COUNT = 9  # about a line and a half
_OPENING_WINDOW_COUNT = 18
# A span is classified by the fraction of it that is formulas. Between these limits it is prose with formulas.
_MAX_PROSE_FORMULA_FRACTION = 0.2
_MIN_MIXED_FORMULA_FRACTION = 0.6
_TYPICAL_SIMILARITY_QUANTILE = 0.7
_LOW_SIMILARITY_RATIO = 0.75  # relative to the typical similarity
_FULL_HEAT_SIMILARITY_DROP = 0.6


def compute_similarities(features: PaperFeatures, reference_row_mask: np.ndarray | None = None) -> np.ndarray:
    """Return the similarity, from 0 to 1, of the span around each window to the reference.

    The reference is the rows in `reference_row_mask`, or by default the opening of the paper. A prose span is
    compared with the reference's prose, and a span of prose with formulas with a blend of its prose and formulas
    in the same proportion. Mixed spans vary most, so they are compared with all mixed spans of the reference rows.
    """
    weighted_embeddings = features.window_embeddings * features.window_weights[:, None]
    if reference_row_mask is None:
        reference_mask = np.ones(len(weighted_embeddings), bool)
        max_window_count = _OPENING_WINDOW_COUNT
    else:
        reference_mask = reference_row_mask[features.window_rows]
        max_window_count = len(weighted_embeddings)

    def compute_reference(kind_mask: np.ndarray) -> np.ndarray:
        return normalize_vectors(weighted_embeddings[reference_mask & kind_mask][:max_window_count].sum(0))

    formula_weights = np.where(features.formula_mask, features.window_weights, 0)
    formula_fractions = _sum_spans(formula_weights) / _sum_spans(features.window_weights)
    blend = np.where(formula_fractions < _MAX_PROSE_FORMULA_FRACTION, 0, formula_fractions)[:, None]
    prose_reference = compute_reference(~features.formula_mask)
    formula_reference = compute_reference(features.formula_mask)
    references = (1 - blend) * prose_reference + blend * formula_reference

    mixed_mask = formula_fractions > _MIN_MIXED_FORMULA_FRACTION
    mixed_reference_mask = mixed_mask & reference_mask
    if not mixed_reference_mask.any():
        mixed_reference_mask = reference_mask
    references[mixed_mask] = weighted_embeddings[mixed_reference_mask].sum(0)

    span_embeddings = normalize_vectors(_sum_spans(weighted_embeddings))
    return np.clip(np.sum(span_embeddings * normalize_vectors(references), axis=1), 0, 1)


def compute_heat(features: PaperFeatures, reference_row_mask: np.ndarray) -> np.ndarray:
    """Return the dissimilarity of each window for display, from 0 (typical of the paper) to 1."""
    similarities = compute_similarities(features, reference_row_mask)
    typical_similarity = np.quantile(similarities, _TYPICAL_SIMILARITY_QUANTILE)
    return np.clip((typical_similarity - similarities) / _FULL_HEAT_SIMILARITY_DROP, 0, 1).round(2)


def compute_heat_map_features(features: PaperFeatures) -> np.ndarray:
    """Return three statistics of the similarities.

    They are the drop from the typical value to the lowest few, the gap between the means of two clusters, and
    `log(1 + 10 * low_count / high_count)`.
    """
    similarities = np.sort(compute_similarities(features))
    typical_similarity = np.quantile(similarities, _TYPICAL_SIMILARITY_QUANTILE)
    similarity_drop = typical_similarity - similarities[min(_SPAN_WINDOW_COUNT // 3, len(similarities) // 2)]
    low_count = np.sum(similarities < _LOW_SIMILARITY_RATIO * typical_similarity)
    log_low_ratio = np.log1p(10 * low_count / (len(similarities) - low_count))
    return np.array([similarity_drop, _compute_cluster_gap(similarities), log_low_ratio])


def _sum_spans(values: np.ndarray) -> np.ndarray:
    """Sum `values` over the span centered on each index. Spans at either end are shifted to stay in range."""
    last_start = max(0, len(values) - _SPAN_WINDOW_COUNT)
    starts = np.clip(np.arange(len(values)) - _SPAN_WINDOW_COUNT // 2, 0, last_start)
    prefix_sums = np.concatenate([np.zeros_like(values[:1]), np.cumsum(values, axis=0)])
    return prefix_sums[np.minimum(starts + _SPAN_WINDOW_COUNT, len(values))] - prefix_sums[starts]


def _compute_cluster_gap(sorted_values: np.ndarray) -> float:
    """Return the distance between the centers of the exact two-means clustering of `sorted_values`."""
    low_counts = np.arange(1, len(sorted_values))
    high_counts = low_counts[::-1]
    low_means = np.cumsum(sorted_values)[:-1] / low_counts
    high_means = (sorted_values.sum() - low_means * low_counts) / high_counts
    gaps = high_means - low_means
    return gaps[np.argmax(low_counts * high_counts * gaps**2)]

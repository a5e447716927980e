"""Operations on arrays of embeddings that the scorers share."""

from typing import NamedTuple

import numpy as np

_NORM_EPSILON = 1e-9


class GroupMeans(NamedTuple):
    """The id, the weighted mean vector and the total weight of each group."""

    group_ids: np.ndarray
    means: np.ndarray
    weights: np.ndarray


def compute_group_means(vectors: np.ndarray, weights: np.ndarray, group_ids: np.ndarray) -> GroupMeans:
    """Average the `vectors` of each group. `group_ids` has one entry per vector and must be sorted."""
    unique_ids, start_indices = np.unique(group_ids, return_index=True)
    total_weights = np.add.reduceat(weights, start_indices)
    weighted_sums = np.add.reduceat(vectors * weights[:, None], start_indices)
    return GroupMeans(unique_ids, weighted_sums / total_weights[:, None], total_weights)


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Scale `vectors` to unit length along the last axis. A zero vector stays zero."""
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + _NORM_EPSILON)

"""Compares the means of any two ranges of rows in constant time, from prefix sums."""

import numpy as np

from inkwatch.authorship.likelihood_ratio import MeanPair

type RowRanges = tuple[np.ndarray, np.ndarray]
"""The start indices and the exclusive end indices of ranges of rows."""

_MIN_WEIGHT = 1e-9  # keeps the mean of an empty range at zero


def compute_prefix_sums(values: np.ndarray) -> np.ndarray:
    """Return the sums of the first 0 to `len(values)` rows."""
    return np.concatenate([np.zeros((1, *values.shape[1:])), np.cumsum(values, axis=0)])


def sum_ranges(values: np.ndarray, ranges: RowRanges) -> np.ndarray:
    prefix_sums = compute_prefix_sums(values)
    return prefix_sums[ranges[1]] - prefix_sums[ranges[0]]


class RowSums:
    """Holds the inner products of the weighted prefix sums of `means`, averaged over the coordinates."""

    def __init__(self, means: np.ndarray, weights: np.ndarray) -> None:
        prefix_sums = compute_prefix_sums(means * weights[:, None])
        self._products = prefix_sums @ prefix_sums.T / means.shape[1]
        self._weights = compute_prefix_sums(weights)

    def _multiply(self, first: RowRanges, second: RowRanges) -> np.ndarray:
        (first_start, first_end), (second_start, second_end), products = first, second, self._products
        with_end = products[first_end, second_end] - products[first_start, second_end]
        return with_end - products[first_end, second_start] + products[first_start, second_start]

    def _sum_weights(self, ranges: RowRanges) -> np.ndarray:
        return np.maximum(self._weights[ranges[1]] - self._weights[ranges[0]], _MIN_WEIGHT)

    def compare_ranges(self, first: RowRanges, second: RowRanges) -> MeanPair:
        first_weight, second_weight = self._sum_weights(first), self._sum_weights(second)
        return MeanPair(
            first_square=np.maximum(self._multiply(first, first), 0) / first_weight**2,
            second_square=np.maximum(self._multiply(second, second), 0) / second_weight**2,
            product=self._multiply(first, second) / (first_weight * second_weight),
            first_weight=first_weight,
            second_weight=second_weight,
        )

    def compare_with_rest(self, ranges: RowRanges) -> MeanPair:
        """Compare each range, as the first of the pair, with all other rows. Neither side may be empty."""
        inside_weight = self._sum_weights(ranges)
        outside_weight = self._weights[-1] - inside_weight
        inside_square = self._multiply(ranges, ranges)
        with_total = self._products[ranges[1], -1] - self._products[ranges[0], -1]
        return MeanPair(
            first_square=inside_square / inside_weight**2,
            second_square=(self._products[-1, -1] - 2 * with_total + inside_square) / outside_weight**2,
            product=(with_total - inside_square) / (inside_weight * outside_weight),
            first_weight=inside_weight,
            second_weight=outside_weight,
        )

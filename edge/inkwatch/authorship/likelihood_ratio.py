"""The likelihood ratio of two writers to one, given the mean embeddings of two pieces of writing.

Each coordinate of an embedding, relative to the population's mean, is modeled as a sum of independent normal terms:

    embedding = writer + occasion + line + window

Two pieces by one writer share the first term only. With b, o, l and w the variances of the four terms, a line of n
windows has the weight 1 / (l + w/n). Let u and v be the weighted means of two pieces with total weights W1 and W2, and
s1 = b + o + 1/W1 and s2 = b + o + 1/W2 their variances. Their covariance is b under one writer and 0 under two. With
D = s1 s2 - b^2, and products averaged over the coordinates,

    log ratio = d/2 * (log(D / (s1 s2)) + (s2 uu + s1 vv - 2 b uv) / D - uu / s1 - vv / s2)

where d is the effective number of independent coordinates. The ratio depends on how alike the pieces are compared with
strangers, and not only on the step between them: a trait that is rare in the population and shared counts for one hand.
"""

from typing import NamedTuple

import numpy as np


class VarianceModel(NamedTuple):
    """The variances b, o, l and w, and the number d, of the module's equations."""

    writer_variance: float
    occasion_variance: float
    line_variance: float
    window_variance: float
    effective_dimensions: float

    def compute_line_weights(self, window_counts: np.ndarray) -> np.ndarray:
        return window_counts / (self.line_variance * window_counts + self.window_variance)


class MeanPair(NamedTuple):
    """The products uu, vv and uv of two mean embeddings, and the total weights W1 and W2 behind them."""

    first_square: np.ndarray
    second_square: np.ndarray
    product: np.ndarray
    first_weight: np.ndarray
    second_weight: np.ndarray

    @property
    def cosine(self) -> np.ndarray:
        return self.product / np.sqrt(self.first_square * self.second_square + 1e-12)

    @property
    def squared_distance(self) -> np.ndarray:
        return np.maximum(self.first_square + self.second_square - 2 * self.product, 0)

    @property
    def explained_sum_of_squares(self) -> np.ndarray:
        """The weighted sum of squares that two means explain beyond one."""
        return self.squared_distance / (1 / self.first_weight + 1 / self.second_weight)


def compute_log_likelihood_ratios(model: VarianceModel, pair: MeanPair) -> np.ndarray:
    """Return the log ratio of the module's equations. It is positive where two writers are more likely."""
    shared = model.writer_variance
    first = shared + model.occasion_variance + 1 / pair.first_weight
    second = shared + model.occasion_variance + 1 / pair.second_weight
    determinant = first * second - shared**2
    one_writer = (second * pair.first_square + first * pair.second_square - 2 * shared * pair.product) / determinant
    two_writers = pair.first_square / first + pair.second_square / second
    return model.effective_dimensions / 2 * (np.log(determinant / (first * second)) + one_writer - two_writers)


def compute_step_log_likelihood_ratios(model: VarianceModel, pair: MeanPair) -> np.ndarray:
    """Return the log ratio for the difference u - v alone, which holds even if the population's mean is misplaced."""
    one_writer = 2 * model.occasion_variance + 1 / pair.first_weight + 1 / pair.second_weight
    two_writers = one_writer + 2 * model.writer_variance
    exponent = pair.squared_distance * (1 / one_writer - 1 / two_writers)
    return model.effective_dimensions / 2 * (np.log(one_writer / two_writers) + exponent)

"""Tests of the closed forms against direct computation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

from inkwatch.authorship.likelihood_ratio import VarianceModel, compute_log_likelihood_ratios
from inkwatch.authorship.row_sums import RowSums

ROW_COUNT = 9
DIMENSION_COUNT = 5


@given(seed=st.integers(0, 1000), start=st.integers(1, ROW_COUNT - 1), length=st.integers(1, ROW_COUNT))
def test_log_likelihood_ratio_equals_ratio_of_joint_densities_of_all_lines(seed, start, length):
    rng, end = np.random.default_rng(seed), min(start + length, ROW_COUNT)
    model = VarianceModel(*rng.uniform(0.05, 1, 4), DIMENSION_COUNT)
    means, window_counts = rng.normal(size=(ROW_COUNT, DIMENSION_COUNT)), rng.uniform(1, 7, ROW_COUNT)
    is_inside = np.isin(np.arange(ROW_COUNT), range(start, end))
    is_same_side = is_inside[:, None] == is_inside
    noise = (
        np.diag(model.line_variance + model.window_variance / window_counts) + model.occasion_variance * is_same_side
    )
    one_writer = multivariate_normal(cov=noise + model.writer_variance).logpdf(means.T).sum()
    two_writers = multivariate_normal(cov=noise + model.writer_variance * is_same_side).logpdf(means.T).sum()

    pair = RowSums(means, model.compute_line_weights(window_counts)).compare_with_rest((start, end))
    assert compute_log_likelihood_ratios(model, pair) == pytest.approx(two_writers - one_writer)


@given(seed=st.integers(0, 1000), middle=st.integers(2, ROW_COUNT - 2))
def test_compare_ranges_gives_cosine_of_weighted_means(seed, middle):
    rng = np.random.default_rng(seed)
    means, weights = rng.normal(size=(ROW_COUNT, DIMENSION_COUNT)), rng.uniform(1, 7, ROW_COUNT)
    first, second = weights[1:middle] @ means[1:middle], weights[middle:-1] @ means[middle:-1]
    pair = RowSums(means, weights).compare_ranges((1, middle), (middle, ROW_COUNT - 1))
    assert pair.cosine == pytest.approx(first @ second / np.linalg.norm(first) / np.linalg.norm(second))

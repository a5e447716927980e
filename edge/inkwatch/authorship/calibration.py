"""The fitted parameters that turn embeddings into a verdict.

`tools.train.calibration.fit` fits them on holdout writers, and stores them in the metadata of the writer model.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, Self

import numpy as np

from inkwatch.authorship.fusion import FusionNetwork
from inkwatch.authorship.likelihood_ratio import VarianceModel

type ScorerName = Literal["runs", "iterative", "heat_map"]

# Model metadata and site calibration files store one entry per scorer, in this order.
SCORER_NAMES: tuple[ScorerName, ...] = ("runs", "iterative", "heat_map")
# A rate is observed, and not extrapolated, if at least this many clean papers exceed its threshold.
MIN_OBSERVED_FLAG_COUNT = 5

# A site's scores are matched to the bundled ones at two quantiles that a few forged papers do not move.
_ANCHOR_QUANTILES = (0.5, 0.95)
_TAIL_FIT_RATE_RATIO = 10
_METADATA_DECIMALS = 5


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """The fitted parameters of the scorers. Every per-scorer axis follows `SCORER_NAMES`.

    Attributes:
        script_means: The population's mean identity vector for each script class.
        projection: The matrix that de-emphasizes the directions in which one writer's identity vectors vary. It scales
            the variance of the windows of one line to 1.
        prose_model: The variances of the projected identity vectors of prose.
        formula_model: The same for formulas.
        symbol_means: The population's mean embedding for each symbol label.
        symbol_models: The fields of a `VarianceModel` for each symbol label.
        fusion: The network of the `runs` scorer.
        heat_map_coefficients: The coefficients of the features of the heat map scorer.
        normalization: The location and scale of each scorer's raw score on clean papers, shape (scorers, 2).
        weights: The weight of each scorer in the combined score.
        clean_scores: The standardized scores of clean holdout papers, shape (papers, scorers).
        site_scores: The same for a site's papers, if the site has calibrated.
    """

    script_means: np.ndarray
    projection: np.ndarray
    prose_model: VarianceModel
    formula_model: VarianceModel
    symbol_means: np.ndarray
    symbol_models: np.ndarray
    fusion: FusionNetwork
    heat_map_coefficients: np.ndarray
    normalization: np.ndarray
    weights: np.ndarray
    clean_scores: np.ndarray
    site_scores: np.ndarray | None = None

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> Self:
        """Load the `calibration` entry of a writer model's metadata."""
        records: dict[str, Any] = {name: VarianceModel(*metadata[name]) for name in ("prose_model", "formula_model")}
        records["fusion"] = FusionNetwork(*(np.array(values, np.float32) for values in metadata["fusion"]))
        return cls(**records, **{name: np.array(metadata[name], float) for name in metadata.keys() - records.keys()})

    def to_metadata(self) -> dict[str, Any]:
        """Return the JSON-serializable form that `from_metadata` loads."""

        def serialize(value: Any) -> Any:
            if isinstance(value, tuple):
                return [serialize(item) for item in value]
            return np.asarray(value, float).round(_METADATA_DECIMALS).tolist()

        return {
            field.name: serialize(getattr(self, field.name)) for field in fields(self) if field.name != "site_scores"
        }

    def get_weight(self, scorer_name: ScorerName) -> float:
        """Return the weight of a scorer in the combined score."""
        return float(self.weights[SCORER_NAMES.index(scorer_name)])

    def standardize_score(self, scorer_name: ScorerName, raw_score: float) -> float:
        """Return `(raw_score - location) / scale`, with the scorer's location and scale on clean papers."""
        location, scale = self.normalization[SCORER_NAMES.index(scorer_name)]
        return float((raw_score - location) / scale)

    def combine_scores(self, scores: np.ndarray) -> np.ndarray:
        """Return the weighted mean of standardized `scores` over their last axis, which has one entry per scorer."""
        return scores @ self.weights / self.weights.sum()

    def compute_threshold(self, false_positive_rate: float) -> float:
        """Return the combined score that the fraction `false_positive_rate` of clean papers exceeds.

        It is a quantile of the holdout scores. Below the lowest rate that they can show, their tail is continued
        as an exponential. A site's papers are unlabeled, so their own tail is not used: the threshold goes through the
        linear map that takes the holdout median and 95th percentile to the site's.
        """
        scores = self.combine_scores(self.clean_scores)
        observed_rate = max(false_positive_rate, MIN_OBSERVED_FLAG_COUNT / len(scores))
        near, far = np.quantile(scores, [1 - min(1, _TAIL_FIT_RATE_RATIO * observed_rate), 1 - observed_rate])
        threshold = far + (far - near) * np.log(observed_rate / false_positive_rate) / np.log(_TAIL_FIT_RATE_RATIO)
        if self.site_scores is None:
            return float(threshold)
        low, high = np.quantile(scores, _ANCHOR_QUANTILES)
        site_low, site_high = np.quantile(self.combine_scores(self.site_scores), _ANCHOR_QUANTILES)
        return float(site_low + (threshold - low) * (site_high - site_low) / (high - low))


def to_unit_score(combined_score: float) -> float:
    """Map a combined score z monotonically to the published score, which lies between 0 and 1.

        score = 1/2 + arctan(sinh(min(z - 3, 2)) + 3 * max(z - 5, 0)) / pi

    Above z = 5 it approaches 1 only hyperbolically, so that strong cases still rank after rounding.
    """
    stretched_score = np.sinh(min(combined_score - 3, 2)) + 3 * max(0, combined_score - 5)
    return round(0.5 + float(np.arctan(stretched_score)) / np.pi, 7)

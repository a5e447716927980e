"""Loads the calibration of the writer model and applies a site's overrides to it."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat

from inkwatch.authorship.calibration import SCORER_NAMES, Calibration
from inkwatch.config import CheckingSettings
from inkwatch.errors import SettingsError
from inkwatch_engines.model import Model


class SiteCalibration(BaseModel):
    """The file that `inkwatch calibrate` writes. It contains scores only, and no handwriting features.

    Attributes:
        writer_model: The SHA-256 digest of the writer model that produced the scores.
        scores: The standardized scores of each clean paper, in the order of `SCORER_NAMES`.
    """

    format: Literal[1] = 1
    writer_model: str
    scores: Annotated[list[tuple[FiniteFloat, FiniteFloat, FiniteFloat]], Field(min_length=1)]


def load_calibration(writer_model: Model, settings: CheckingSettings) -> Calibration:
    """Return the model's calibration, overridden by `settings.weights` and `settings.calibration` if they are set."""
    if "calibration" not in writer_model.metadata:
        raise SettingsError("checking.writer_model: the model has no calibration. Run tools.train.calibration.fit")
    calibration = Calibration.from_metadata(writer_model.metadata["calibration"])
    if settings.weights:
        weights = np.array([getattr(settings.weights, name) for name in SCORER_NAMES])
        calibration = replace(calibration, weights=weights)
    if settings.calibration:
        calibration = replace(calibration, site_scores=_read_site_scores(settings.calibration, writer_model))
    return calibration


def _read_site_scores(path: Path, writer_model: Model) -> np.ndarray:
    try:
        site_calibration = SiteCalibration.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SettingsError(f"checking.calibration: {path} is not a readable file from `inkwatch calibrate`") from error
    if site_calibration.writer_model != writer_model.sha256:
        raise SettingsError(f"checking.calibration: {path} is for another writer model. Run `inkwatch calibrate` again")
    return np.array(site_calibration.scores)

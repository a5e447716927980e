"""Detects mirrored and upside-down handwriting from the `orientation` output of the writer model."""

from collections.abc import Sequence

import numpy as np

from inkwatch.features.line_windows import place_windows
from inkwatch.layout.geometry import InkImage
from inkwatch.layout.lines import Line
from inkwatch_engines.device import Device
from inkwatch_engines.model import Model

# An orientation's index has bit 0 set for a flip from left to right, and bit 1 for a flip from top to bottom.
_MIRRORED = [1, 2]
_UPRIGHT = 0
UPSIDE_DOWN = 3
_UNMIRRORED = [_UPRIGHT, UPSIDE_DOWN]
_MAX_WINDOW_COUNT = 40
_PRIOR_WINDOW_COUNT = 3  # shrinks the evidence of a few windows toward 0
_MIN_PROBABILITY = 1e-3


def compute_mirrored_probabilities(orientation_output: np.ndarray) -> np.ndarray:
    """Return the probability that each window is mirrored about either axis."""
    return orientation_output[..., _MIRRORED].sum(-1)


def _flip_windows(windows: np.ndarray, orientation: int, height: int) -> np.ndarray:
    flipped = windows.copy()
    if orientation & 1:
        flipped[:, [2, 5]] += windows[:, [0, 3]] * (windows[:, [6]] - 1)
        flipped[:, [0, 3]] *= -1
    if orientation & 2:
        flipped[:, [2, 5]] += windows[:, [1, 4]] * (height - 1)
        flipped[:, [1, 4]] *= -1
    return flipped


def _classify_flips(device: Device, model: Model, page: InkImage, lines: Sequence[Line]) -> np.ndarray:
    """Return the orientation probabilities of a sample of windows under each flip, shaped (flips, windows, 4)."""
    windows, _ = place_windows(lines, model.window_shape)
    windows = windows[np.unique(np.linspace(0, len(windows) - 1, _MAX_WINDOW_COUNT).astype(int))]
    all_windows = np.vstack([_flip_windows(windows, flip, model.window_shape[0]) for flip in range(4)])
    return device.run_windows(model, page.device_image, all_windows)["orientation"].reshape(4, len(windows), 4)


def measure_mirroring(device: Device, model: Model, page: InkImage, lines: Sequence[Line]) -> float:
    """Return the mean log odds per window that one or more `lines` of `page` are mirrored.

    Each window is classified in all four orientations, which cancels any bias of the model for a hand or a scan.
    """
    probabilities = compute_mirrored_probabilities(_classify_flips(device, model, page, lines))
    probabilities = probabilities.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    log_odds = np.log(probabilities / (1 - probabilities)).sum(1)
    window_count = probabilities.shape[1] + _PRIOR_WINDOW_COUNT
    return float((log_odds[_UNMIRRORED].sum() - log_odds[_MIRRORED].sum()) / 4 / window_count)


def measure_inversion(device: Device, model: Model, page: InkImage, lines: Sequence[Line]) -> float:
    """Return the mean log odds per window that one or more `lines` of `page` are upside down, and not upright."""
    log_probabilities = np.log(_classify_flips(device, model, page, lines).clip(_MIN_PROBABILITY))
    log_odds = (log_probabilities[..., UPSIDE_DOWN] - log_probabilities[..., _UPRIGHT]).sum(1)
    window_count = log_probabilities.shape[1] + _PRIOR_WINDOW_COUNT
    return float((log_odds[_UPRIGHT] - log_odds[UPSIDE_DOWN]) / 2 / window_count)

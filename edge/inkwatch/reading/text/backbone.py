"""Runs the text reader's backbone. It needs 80 bytes per pixel, so a large page is processed in horizontal bands."""

from itertools import pairwise
from math import ceil

import numpy as np

from inkwatch.reading.text.grid import CELL_SIZE_PX
from inkwatch_engines.device import Device
from inkwatch_engines.model import Model

STRIDE_PX = 2 * CELL_SIZE_PX  # of the coarsest layer

_RECEPTIVE_RADIUS_PX = 7 * STRIDE_PX
_BAND_PIXEL_COUNT = 1_500_000
_MIN_BAND_HEIGHT_PX = 6 * _RECEPTIVE_RADIUS_PX


def run_backbone(device: Device, model: Model, ink: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the grid (channels first) and the features (channels last), equal to those of a single run.

    Both sides of `ink` must be multiples of `STRIDE_PX`.
    """
    height, width = ink.shape
    band_count = ceil(height / max(_MIN_BAND_HEIGHT_PX, _BAND_PIXEL_COUNT // width))
    grid_bands = []
    feature_bands = []
    for top, bottom in pairwise(np.linspace(0, height // STRIDE_PX, band_count + 1).astype(int) * STRIDE_PX):
        start = max(0, top - _RECEPTIVE_RADIUS_PX)
        band = np.multiply(ink[start : bottom + _RECEPTIVE_RADIUS_PX], 1 / 255, dtype=np.float32)
        outputs = device.run(model, {"ink": band[None, None]})
        kept_rows = slice((top - start) // CELL_SIZE_PX, (bottom - start) // CELL_SIZE_PX)
        grid_bands.append(outputs["planes"][0, :, kept_rows])
        feature_bands.append(outputs["features"][0, kept_rows])
    return np.concatenate(grid_bands, 1), np.concatenate(feature_bands)

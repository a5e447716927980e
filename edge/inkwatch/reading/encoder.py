"""Runs a sequence recognizer's encoder and keeps the cells that contain symbols, for the decoder to attend to."""

from dataclasses import dataclass

import numpy as np

from inkwatch_engines.device import Device
from inkwatch_engines.model import Model

SYMBOL_HEIGHT = 20  # the height of a digit in the encoder's input, in pixels
CELL_SIZE_PX = 8
COVERAGE_RADIUS_CELLS = 5  # of the decoder's coverage convolution
MIN_CELL_HEAT = 0.06
MAX_CELL_COUNT = 400
MAX_IMAGE_SHAPE = (384, 1536)


@dataclass(frozen=True, kw_only=True)
class EncoderOutput:
    """An encoded image. Each array has one row per selected cell."""

    features: np.ndarray
    heat: np.ndarray  # the heat of one symbol is spread over a few cells and sums to 1
    boxes: np.ndarray  # in units of SYMBOL_HEIGHT
    neighbors: np.ndarray  # see `find_neighbors`
    scale_error: float  # the apparent digit height divided by SYMBOL_HEIGHT
    confidence: float  # of the symbol classification, from 0 to 1

    @property
    def symbol_count(self) -> float:
        return float(self.heat.sum())


def compute_cell_centers(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the center of each cell as a box of zero size, in units of `SYMBOL_HEIGHT`."""
    return ((np.stack([columns, rows] * 2, -1) + 0.5) * (CELL_SIZE_PX / SYMBOL_HEIGHT)).astype(np.float32)


def find_neighbors(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """For each cell and each tap of the coverage kernel, return the 1-based number of the cell there, or 0."""
    kernel_size = 2 * COVERAGE_RADIUS_CELLS + 1
    cell_numbers = np.zeros((rows.max(initial=0) + kernel_size, columns.max(initial=0) + kernel_size), np.int64)
    cell_numbers[rows + COVERAGE_RADIUS_CELLS, columns + COVERAGE_RADIUS_CELLS] = np.arange(1, len(rows) + 1)
    row_offsets, column_offsets = np.indices((kernel_size, kernel_size)).reshape(2, -1)
    return cell_numbers[rows[:, None] + row_offsets, columns[:, None] + column_offsets]


def encode_image(device: Device, encoder: Model, cell_head: Model, ink: np.ndarray) -> EncoderOutput:
    """Encode `ink`, which has values from 0 to 1 and a shape of at most `MAX_IMAGE_SHAPE`."""
    padded_ink = np.pad(ink, [(0, max(-side % (2 * CELL_SIZE_PX), 4 * CELL_SIZE_PX - side)) for side in ink.shape])
    maps = device.run(encoder, {"ink": padded_ink[None, None]})
    heat_map = maps["heat"][0]
    cell_count = min(np.count_nonzero(heat_map > MIN_CELL_HEAT), MAX_CELL_COUNT)
    # The shape range of `cell_head` starts at one cell.
    rows, columns = np.divmod(np.argsort(-heat_map, None)[: max(cell_count, 1)], heat_map.shape[1])
    head_outputs = device.run(cell_head, {"features": maps["features"][:, rows, columns]})
    cells = {name: batch[0, :cell_count] for name, batch in head_outputs.items()}
    rows, columns = rows[:cell_count], columns[:cell_count]
    heat = heat_map[rows, columns]
    weights = heat**2 / (np.sum(heat**2) + 1e-6)
    return EncoderOutput(
        features=cells["values"],
        heat=heat,
        boxes=compute_cell_centers(rows, columns) + cells["offsets"],
        neighbors=find_neighbors(rows, columns),
        scale_error=float(np.exp(weights @ cells["log_scale_error"])),
        confidence=float(weights @ cells["confidence"]),
    )

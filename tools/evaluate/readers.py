"""Helpers that the evaluations of the readers share."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from inkwatch.config import Settings
from inkwatch.reading.readers import Readers
from inkwatch_engines.model import BUNDLED_MODEL_DIRECTORY
from inkwatch_engines.onnx_runtime import CpuDevice


def _compute_areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).prod(-1)


def compute_iou_matrix(predicted_boxes: Sequence[Sequence[float]], expected_boxes: np.ndarray) -> np.ndarray:
    """Return the intersection over union of each predicted box (rows) with each expected box (columns)."""
    predicted = np.reshape(predicted_boxes, (-1, 1, 4))
    top_left = np.maximum(predicted[..., :2], expected_boxes[:, :2])
    bottom_right = np.minimum(predicted[..., 2:], expected_boxes[:, 2:])
    intersections = (bottom_right - top_left).clip(0).prod(-1)
    return intersections / (_compute_areas(predicted) + _compute_areas(expected_boxes) - intersections)


def add_models_option(parser: argparse.ArgumentParser) -> None:
    """Add `--models`, which defaults to the bundled models."""
    parser.add_argument(
        "--models", type=Path, default=BUNDLED_MODEL_DIRECTORY, help="directory of the reader's ONNX files"
    )


def open_readers(analysis: str, model_directory: Path) -> Readers:
    """Open the reader for `analysis` on one CPU thread, as a worker of `inkwatch read` does."""
    cv2.setNumThreads(1)
    return Readers(CpuDevice(1), Settings.model_validate({"analyses": [analysis]}), model_directory)

"""Adds what pupils leave around a photographed exercise: erased writing, scratch work, stray strokes and slopes."""

from dataclasses import replace

import cv2
import numpy as np

from inkwatch.reading.encoder import SYMBOL_HEIGHT
from tools.train.readers.batches import Sample

_ERASURE_PROBABILITY = 0.15
_SCRATCH_WORK_PROBABILITY = 0.1
_STRAY_STROKE_PROBABILITY = 0.08
_SLOPE_PROBABILITY = 0.2


def _place_ink(ink: np.ndarray, shape: tuple[int, ...], scale: float, x: float, y: float) -> np.ndarray:
    return cv2.warpAffine(ink, np.array([[scale, 0, x], [0, scale, y]]), shape[::-1])


def _draw_erasure(rng: np.random.Generator, sample: Sample, other: Sample) -> np.ndarray:
    """Return a faint, smeared copy of `other`, at a random position on `sample`."""
    x, y = rng.uniform(-0.8, 0.8) * sample.ink.shape[1], rng.normal(0, 0.3) * SYMBOL_HEIGHT
    ink = _place_ink(other.ink, sample.ink.shape, rng.uniform(0.9, 1.4), x, y)
    return cv2.GaussianBlur(ink, (0, 0), rng.uniform(1, 3)) * rng.uniform(0.08, 0.3)


def _draw_scratch_work(rng: np.random.Generator, sample: Sample, other: Sample) -> np.ndarray:
    """Return the end of `other`, placed so that it just overlaps the top or the bottom of `sample`'s first row."""
    x0, y0, x1, y1 = np.maximum(other.boxes[-min(len(other.boxes), int(rng.integers(1, 3))) :], 0).T.astype(int)
    ink = other.ink[y0.min() : y1.max() + 2, x0.min() : x1.max() + 2]
    if not ink.size:
        return np.zeros_like(sample.ink)
    scale, overlap = rng.uniform(0.7, 1.1), rng.uniform(-0.1, 0.3) * SYMBOL_HEIGHT
    y = sample.boxes[0, 1] + overlap - scale * len(ink) if rng.random() < 0.6 else sample.boxes[0, 3] - overlap
    return _place_ink(ink, sample.ink.shape, scale, rng.uniform(0, 0.6) * sample.ink.shape[1], y)


def _draw_stray_stroke(rng: np.random.Generator, sample: Sample) -> np.ndarray:
    """Return a bracket that joins two points under the first row, as pupils mark the order of operations."""
    xs = np.repeat(rng.uniform(0, 0.7, 2), 2) * sample.ink.shape[1]
    ys = sample.boxes[0, 3] + np.array([-0.1, 1, 1, -0.1]) * rng.uniform(0.2, 0.8) * SYMBOL_HEIGHT
    path = (np.column_stack([xs, ys]) + rng.normal(0, 1.5, (4, 2))).astype(np.int32)
    stroke = cv2.polylines(np.zeros(sample.ink.shape, np.uint8), [path], False, (255,), 1, cv2.LINE_AA)
    return cv2.GaussianBlur(stroke.astype(np.float32), (0, 0), rng.uniform(0.4, 1)) * rng.uniform(0.5, 1.5) / 255


def _add_slope(rng: np.random.Generator, sample: Sample) -> Sample:
    """Make the right part of `sample` rise or fall, as an answer does on unruled paper."""
    height, width = sample.ink.shape
    start_x = rng.uniform(0.4, 0.8) * width
    rise = np.clip(rng.normal(0.1, 0.35), -0.6, 0.6) * min(SYMBOL_HEIGHT, (width - start_x) / 2)
    top_margin = max(0, round(rise))

    def compute_shifts(xs: np.ndarray) -> np.ndarray:
        return np.interp(xs, (start_x, width), (top_margin, top_margin - rise))

    xs, ys = np.meshgrid(np.arange(width, dtype=np.float32), np.arange(height + abs(round(rise))))
    ink = cv2.remap(sample.ink, xs, (ys - compute_shifts(xs[0])).astype(np.float32), cv2.INTER_LINEAR)
    boxes = sample.boxes + compute_shifts(sample.boxes[:, ::2].mean(1))[:, None] * (0, 1, 0, 1)
    return replace(sample, ink=ink, boxes=boxes)


def add_clutter(rng: np.random.Generator, sample: Sample, other: Sample) -> Sample:
    """Return `sample` with random clutter, whose writing is copied from `other`."""
    layers = [sample.ink]
    if rng.random() < _ERASURE_PROBABILITY:
        layers.append(_draw_erasure(rng, sample, other))
    is_one_row = np.ptp(sample.boxes[:, 1]) < SYMBOL_HEIGHT  # Clutter between two rows would be part of the exercise.
    if is_one_row and rng.random() < _SCRATCH_WORK_PROBABILITY:
        layers.append(_draw_scratch_work(rng, sample, other))
    if is_one_row and rng.random() < _STRAY_STROKE_PROBABILITY:
        layers.append(_draw_stray_stroke(rng, sample))
    sample = replace(sample, ink=np.max(layers, 0).astype(np.float32))
    return _add_slope(rng, sample) if is_one_row and rng.random() < _SLOPE_PROBABILITY else sample

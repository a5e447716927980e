"""Training augmentation that adds paper and scanner artifacts to windows of clean ink at the working resolution."""

import cv2
import numpy as np

_BLUR_PROBABILITY = 0.6
_DOWNSAMPLE_PROBABILITY = 0.15
_BINARIZE_PROBABILITY = 0.2
_BACKGROUNDS_PER_NOISE_IMAGE = 8


def _generate_ruled_background(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Return lined, squared or dotted paper as ink opacity. Sparse vertical lines imitate scanner streaks."""
    y, x = np.ogrid[: shape[0], : shape[1]]
    skew = rng.normal(0, 0.012)
    cell_size = rng.uniform(26, 33)
    line_width = rng.triangular(0.5, 0.8, 2.2)

    def render_parallel_lines(coordinates: np.ndarray, pitch: float) -> np.ndarray:
        return np.clip(line_width / 2 + 0.5 - abs((coordinates + rng.uniform(0, 300)) % pitch - 2), 0, 1)

    lines = render_parallel_lines(y + skew * x, cell_size * rng.choice([1, 1, 1.6, 2]))
    if rng.random() < 0.6:
        lines = np.maximum(lines, render_parallel_lines(x - skew * y, cell_size if rng.random() < 0.85 else 300))
    if rng.random() < 0.4:
        dash_period = rng.uniform(3, 7)
        lines *= (x + y) % dash_period < dash_period * rng.uniform(0.3, 0.7)
    return (lines * (255 if rng.random() < 0.3 else rng.uniform(30, 220))).astype(np.uint8)


class ScanAugmenter:
    """Augments windows no larger than `shape` with random crops of precomputed backgrounds and noise.

    Args:
        shape: The maximum window shape.
        background_count: The number of backgrounds. A few hundred suffice for windows much smaller than `shape`.
        ruled_fraction: The fraction of backgrounds that have ruled lines.
    """

    def __init__(self, shape: tuple[int, int], background_count: int = 4000, ruled_fraction: float = 0.6) -> None:
        rng = np.random.default_rng(0)
        self._backgrounds = [
            _generate_ruled_background(rng, shape) for _ in range(round(background_count * ruled_fraction))
        ]
        self._backgrounds += [np.zeros(shape, np.uint8)] * (background_count - len(self._backgrounds))
        noise_count = background_count // _BACKGROUNDS_PER_NOISE_IMAGE
        noise = rng.normal(-0.5, 1, (noise_count, *shape)) * rng.uniform(0, 9, (noise_count, 1, 1))
        self._noise_images = noise.astype(np.float32)

    def __call__(self, rng: np.random.Generator, window: np.ndarray) -> np.ndarray:
        """Convert `window`, with ink from 0 to 255, to an augmented float image with ink from 0 to 1."""
        ink = window.astype(np.float32)
        blur_draw, downsample_draw, binarize_draw = rng.random(3)
        if blur_draw < _BLUR_PROBABILITY:
            ink = cv2.GaussianBlur(ink, (5, 5), rng.uniform(0.3, 0.95))
        if downsample_draw < _DOWNSAMPLE_PROBABILITY:
            scale = rng.uniform(0.6, 0.9)
            ink = cv2.resize(cv2.resize(ink, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA), ink.shape[::-1])
        if binarize_draw < _BINARIZE_PROBABILITY:
            ink = np.clip((ink - ink.max() * rng.uniform(0.15, 0.35)) * rng.uniform(2, 4), 0, 255)
        y, x = rng.integers(np.subtract(self._noise_images.shape[1:], ink.shape) + 1)
        crop = np.s_[y : y + ink.shape[0], x : x + ink.shape[1]]
        background = self._backgrounds[rng.integers(len(self._backgrounds))][crop]
        ink = np.maximum(ink, background * np.float32(ink.max() / 255))
        ink *= rng.uniform(0.45, 1)
        noise = self._noise_images[rng.integers(len(self._noise_images))][crop]
        return np.clip(ink + noise, 0, 255) / 255

"""Synthetic writers, each with its own letterforms, proportions, slant and spacing."""

import cv2
import numpy as np

from tools.synth.glyphs import GLYPHS
from tools.synth.line_sample import LineSample, build_sample_from_strokes

type Stroke = list[np.ndarray]  # The control points of curves that meet at corners.

_SUBDIVISION_COUNT = 3
_LETTERFORM_NOISE = 0.05  # The standard deviation of a control point, in x-heights.


def _parse_letterform(letterform: str) -> list[Stroke]:
    """Parse the notation of `glyphs.GLYPHS` into control points in x-heights."""
    return [
        [np.array([point.split(",") for point in curve.split()], float) / 10 for curve in stroke.split(";")]
        for stroke in letterform.split("|")
    ]


def _interpolate_curve(points: np.ndarray, roundness: float) -> np.ndarray:
    """Interpolate `points` by four-point subdivision. A `roundness` of 1 gives a smooth curve, and 0 a polyline."""
    for _ in range(_SUBDIVISION_COUNT):
        padded = np.vstack([2 * points[0] - points[1], points, 2 * points[-1] - points[-2]])
        inner_sums = padded[1:-2] + padded[2:-1]
        outer_sums = padded[:-3] + padded[3:]
        points = np.repeat(points, 2, axis=0)[:-1]
        points[1::2] = inner_sums / 2 + roundness * (inner_sums - outer_sums) / 16
    return points


class SyntheticWriter:
    """A handwriting style determined by `seed`. `x_height` is in pixels at 300 dpi; other lengths are in x-heights."""

    def __init__(self, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self.x_height = rng.uniform(22, 42)
        self.width = rng.uniform(0.8, 1.45)
        self.slant = rng.normal(0.15, 0.22)
        self.ascender_scale, self.descender_scale = rng.uniform(0.6, 1.4, 2)
        self.letter_gap = rng.uniform(0.1, 0.45)
        self.word_gap = rng.uniform(0.6, 1.5)
        self.ligature_probability = float(np.clip(rng.uniform(-0.4, 1.4), 0, 1))
        self.roundness = rng.uniform(0.3, 1.5)
        self.jitter = rng.uniform(0.03, 0.075)
        self.vertical_shear = rng.normal(0.05, 0.12)
        self._warp_frequencies = rng.normal(0, 2.5, (2, 4))
        self._warp_phases = rng.uniform(0, 6.3, 4)
        self._warp_amplitudes = rng.normal(0, 0.06, (4, 2))
        self._letterforms = {
            letter: [
                [self._stylize_curve(rng, curve) for curve in stroke]
                for stroke in _parse_letterform(rng.choice(letterforms))
            ]
            for letter, letterforms in GLYPHS.items()
        }

    def _stylize_curve(self, rng: np.random.Generator, curve: np.ndarray) -> np.ndarray:
        """Apply the warp and proportions that all of the writer's letters share, plus noise specific to `curve`."""
        warp = np.sin(curve @ self._warp_frequencies + self._warp_phases) @ self._warp_amplitudes
        x, y = (curve + warp + rng.normal(0, _LETTERFORM_NOISE, curve.shape)).T
        y = np.where(y > 1, 1 + (y - 1) * self.ascender_scale, np.where(y < 0, y * self.descender_scale, y))
        return np.stack([x * self.width, y + self.vertical_shear * (x - 0.35)], 1)

    def _sample_letter_strokes(self, rng: np.random.Generator, letter: str) -> list[np.ndarray]:
        """Return a jittered instance of `letter`. A capital without a letterform is written in lowercase."""
        distortion = np.eye(2) + rng.normal(0, self.jitter * 1.3, (2, 2))
        strokes = []
        for stroke in self._letterforms[letter if letter in self._letterforms else letter.lower()]:
            curves = [
                _interpolate_curve(curve + rng.normal(0, self.jitter * 0.7, curve.shape), self.roundness)
                for curve in stroke
            ]
            strokes.append(np.vstack(curves) @ distortion)
        return strokes

    def write_line(self, rng: np.random.Generator, text: str) -> LineSample:
        """Write `text` as one line."""
        strokes: list[np.ndarray] = []
        x = 0.0
        ligature_start = None
        for letter in text:
            if letter == " ":
                x += self.word_gap * rng.uniform(0.7, 1.3)
                ligature_start = None
                continue
            offset = np.array([x, rng.normal(0, self.jitter)])
            letter_strokes = [stroke + offset for stroke in self._sample_letter_strokes(rng, letter)]
            if ligature_start is not None and letter.islower() and rng.random() < self.ligature_probability:
                ligature_end = letter_strokes[0][0]
                midpoint = (ligature_start + ligature_end) / 2 + [0.05, -0.12]
                strokes.append(_interpolate_curve(np.array([ligature_start, midpoint, ligature_end]), roundness=1))
            strokes += letter_strokes
            ligature_start = letter_strokes[0][-1] if letter.islower() else None
            x = max(stroke[:, 0].max() for stroke in letter_strokes) + self.letter_gap * rng.uniform(0.6, 1.4)
        to_pixels = self.x_height * np.array([[1, self.slant], [0, -1]])
        return build_sample_from_strokes([cv2.transform(stroke[None], to_pixels)[0] for stroke in strokes])

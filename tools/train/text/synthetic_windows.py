"""Synthetic training windows for the text readers."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import cv2
import numpy as np

from tools.synth import stroke_renderer
from tools.synth.augmentation import ScanAugmenter
from tools.synth.blocks import Block, TokenStrokes
from tools.synth.figures import generate_figure_paths
from tools.synth.sampling import choose_random
from tools.synth.text.pages import LineOrientation, TextComposer, WrittenPage


class SyntheticWindowSampler:
    """Samples windows of text, some of which include a drawing.

    Most windows are near the network's input scale; the others train its scale estimate. `orientation_weights` has the
    relative frequency of each line orientation.
    """

    def __init__(
        self, composer: TextComposer, shape: tuple[int, int], orientation_weights: Mapping[LineOrientation, int]
    ) -> None:
        self._composer = composer
        self._shape = shape
        self._orientations = list(Counter(orientation_weights).elements())
        self._augment = ScanAugmenter(shape, background_count=400, ruled_fraction=0.2)

    def _add_drawing(self, rng: np.random.Generator, ink: np.ndarray, drawing_width: int) -> np.ndarray:
        """Return `ink` with a drawing in `drawing_width` new columns on its right."""
        height, width = self._shape
        figure = Block(
            (TokenStrokes.from_strokes("", [np.asarray(path, np.float32) for path in generate_figure_paths(rng)]),)
        )
        figure = figure.fit_to_box([width - drawing_width + 5, 5, width - 5, rng.uniform(0.4, 1) * height])
        drawing = stroke_renderer.render_block(figure, self._shape, rng.uniform(0.8, 2.4))
        return np.maximum(np.pad(ink, [(0, 0), (0, drawing_width)]), drawing)

    def __call__(self, rng: np.random.Generator, isolated_characters: bool = False) -> WrittenPage:
        height, width = self._shape
        is_near_scale = isolated_characters or rng.random() < 0.88
        log_scale = rng.normal(-0.02, 0.08) if is_near_scale else rng.uniform(-0.65, 0.6)
        character_size = self._composer.glyph_source.size * np.exp(log_scale)
        drawing_width = int(rng.integers(60, 220))
        has_drawing = not isolated_characters and rng.random() < 0.1
        text_width = width - drawing_width if has_drawing else width
        orientation = "straight" if isolated_characters else choose_random(rng, self._orientations)
        page = self._composer(rng, (height, text_width), character_size, orientation, isolated_characters)
        ink = self._add_drawing(rng, page.ink, drawing_width) if has_drawing else page.ink
        pressure = rng.uniform(rng.uniform(0.35, 1), 1, (height // 10, width // 10)).astype(np.float32)
        ink = self._augment(rng, ink * cv2.resize(pressure, (width, height)))
        return replace(page, ink=ink * np.float32(rng.uniform(0.8, 1.3) / max(ink.max(), 0.2)))

"""Train the formula reader (ABM) on real formulas and on synthetic recombinations of them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from inkwatch.reading.encoder import SYMBOL_HEIGHT
from inkwatch.reading.formulas.latex import END, STRUCTURAL_TOKENS
from tools.data.formula_trees import Node, read_trees
from tools.data.pages import read_diagrams
from tools.data.text_lines import read_cyrillic_words
from tools.synth import stroke_renderer
from tools.synth.augmentation import ScanAugmenter
from tools.synth.blocks import Block, TokenStrokes
from tools.synth.figures import generate_figure_paths
from tools.synth.formulas import FormulaComposer
from tools.synth.sampling import choose_random
from tools.train.arguments import build_training_parser, initialize_training
from tools.train.loop import train_model
from tools.train.readers.batches import BucketBatchSampler, Sample
from tools.train.readers.loss import ReaderLoss
from tools.train.readers.networks import NetworkConfig

_MAX_HEIGHT, _MAX_WIDTH = 224, 896
_PIXELS_PER_BATCH = 600_000
_NEGATIVE_PROBABILITY = 1 / 30
_ADJACENT_LINE_PROBABILITY = 0.15
_ADJACENT_WORD_PROBABILITY = 0.1
_COARSE_SCAN_PROBABILITY = 0.15


def _collect_tokens(nodes: Sequence[Node]) -> set[str]:
    tokens = {node.token for node in nodes}
    return tokens.union(*(_collect_tokens(children) for node in nodes for children in node.rows.values()))


def _simulate_coarse_scan(rng: np.random.Generator, ink: np.ndarray) -> np.ndarray:
    """Return `ink`, from 0 to 1, as it looks in a JPEG file in which a digit is 9 to 16 pixels high."""
    scale = rng.uniform(9, 16) / SYMBOL_HEIGHT
    gray = cv2.convertScaleAbs(cv2.resize(1 - ink, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA), alpha=250)
    _, content = cv2.imencode(".jpg", gray, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(50, 96))])
    decoded = np.asarray(cv2.imdecode(content, cv2.IMREAD_GRAYSCALE), np.float32)
    return (1 - cv2.resize(decoded, ink.shape[::-1]) / 250).clip(0)


class FormulaImageSampler:
    """Samples augmented images of formulas, and negatives without tokens: drawings, Russian words and blank paper."""

    def __init__(self, data_directory: Path) -> None:
        trees = read_trees(data_directory)
        self.vocabulary = [END, *sorted(STRUCTURAL_TOKENS - {END}), *sorted(set().union(*map(_collect_tokens, trees)))]
        self._composer = FormulaComposer(trees)
        self._augment = ScanAugmenter((_MAX_HEIGHT, _MAX_WIDTH), background_count=400, ruled_fraction=0.45)
        self._diagrams = [diagram.ink for diagram in read_diagrams(data_directory)]
        words = read_cyrillic_words(data_directory / "cyrillic_words")
        self._words = [word.ink for word in words if word.is_prose_word and not word.is_holdout]

    def _add_word(self, rng: np.random.Generator, sample: Sample) -> Sample:
        """Put a Russian word, which has no tokens, before or after the formula, if there is room."""
        height, width = sample.ink.shape
        word = choose_random(rng, self._words)
        scale = min(rng.uniform(0.7, 1.2) * sample.scale_error, height / len(word))
        word = cv2.resize(word, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)[:height]
        top, gap = (height - len(word)) // 2, int(rng.integers(2, SYMBOL_HEIGHT))
        is_before = rng.random() < 0.6
        word = np.pad(word, ((top, height - len(word) - top), (0, gap) if is_before else (gap, 0)))
        if width + word.shape[1] > _MAX_WIDTH:
            return sample
        # The words are blurred scans. Sharpening them keeps blur from being the sign of a word.
        word = ((word - rng.uniform(0, 80)) * rng.uniform(1.3, 2.5)).clip(0, sample.ink.max()).astype(np.uint8)
        ink = np.hstack([word, sample.ink] if is_before else [sample.ink, word])
        return replace(sample, ink=ink, boxes=sample.boxes + np.array([1, 0, 1, 0]) * word.shape[1] * is_before)

    def _render_negative(self, rng: np.random.Generator) -> np.ndarray:
        height, width = rng.integers((44, 44), (150, 240))
        if rng.random() < 0.3:
            return choose_random(rng, self._words)[:, :_MAX_WIDTH]
        if self._diagrams and rng.random() < 0.4:
            diagram = choose_random(rng, self._diagrams)
            scale = rng.uniform(120, 400) / max(diagram.shape)
            resized = cv2.resize(diagram, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            return resized[:_MAX_HEIGHT, :_MAX_WIDTH]
        paths = generate_figure_paths(rng) if rng.random() < 0.75 else [rng.random((rng.integers(5, 25), 2))]
        if rng.random() < 0.15:  # blank paper, with one dark pixel that fixes the contrast
            return np.pad(np.full((1, 1), 255, np.uint8), [(0, height), (0, width)])
        # Inference scales a drawing that is one connected component to the size of a symbol.
        is_symbol_sized = len(paths) > 2 and rng.random() < 0.5
        if is_symbol_sized:
            height, width = rng.integers(24, 50) + rng.integers(0, 9, 2)
        strokes = [np.concatenate(np.linspace(path[:-1], path[1:], 8, axis=1)) * (width, height) for path in paths]
        figure = Block((TokenStrokes.from_strokes(END, [stroke / SYMBOL_HEIGHT for stroke in strokes]),))
        figure = stroke_renderer.jitter_block(rng, figure).fit_to_box([5, 5, width - 5, height - 5])
        return stroke_renderer.render_block(figure, (height, width), 0.7 if is_symbol_sized else rng.uniform(0.7, 2.4))

    def _sample_formula(self, rng: np.random.Generator) -> Sample:
        scale_error = float(np.exp(rng.normal(-0.03, 0.12) if rng.random() < 0.75 else rng.uniform(-0.6, 0.5)))
        block = stroke_renderer.jitter_block(rng, self._composer(rng), rng.uniform(0.3, 1.3))
        scale = min(scale_error * SYMBOL_HEIGHT, *((np.array([_MAX_WIDTH, _MAX_HEIGHT]) - 20) / block.size))
        margins = rng.uniform(3, 8, 4)
        x, y = margins[:2] - block.box[:2] * scale
        block = block.translate(x, y, float(scale))
        width, height = (block.box[2:] + margins[2:]).astype(int)
        thickness = rng.triangular(0.6, 1.3, 2.7) * scale / SYMBOL_HEIGHT
        ink = stroke_renderer.render_block(block, (height, width), thickness)
        if rng.random() < _ADJACENT_LINE_PROBABILITY:  # it overlaps the crop
            depth = rng.integers(2, 8)
            strip = np.roll(ink[height // 2 : height // 2 + depth], rng.integers(width), 1)
            border = ink[: len(strip)] if rng.random() < 0.5 else ink[-len(strip) :]
            np.maximum(border, strip, out=border)
        return Sample(ink, block.tokens, stroke_renderer.compute_token_boxes(block), scale_error=scale / SYMBOL_HEIGHT)

    def __call__(self, rng: np.random.Generator) -> Sample:
        if rng.random() > _NEGATIVE_PROBABILITY:
            sample = self._sample_formula(rng)
            if rng.random() < _ADJACENT_WORD_PROBABILITY:
                sample = self._add_word(rng, sample)
        else:
            sample = Sample(self._render_negative(rng), tokens=[], boxes=np.zeros((0, 4)), scale_error=1)
        ink = self._augment(rng, sample.ink) if rng.random() < 0.7 else sample.ink / np.float32(255)
        if rng.random() < _COARSE_SCAN_PROBABILITY:
            ink = _simulate_coarse_scan(rng, ink)
        return replace(sample, ink=ink * np.float32(rng.uniform(0.85, 1.15) / (ink.max() + 1e-3)))


def main() -> None:
    arguments = initialize_training(
        build_training_parser(__doc__, default_step_count=6200, allow_without_formulas=False)
    )
    image_sampler = FormulaImageSampler(arguments.data)
    loss = ReaderLoss(NetworkConfig(), image_sampler.vocabulary, STRUCTURAL_TOKENS)
    batch_sampler = BucketBatchSampler(image_sampler, image_sampler.vocabulary, _PIXELS_PER_BATCH)
    train_model(loss, batch_sampler, arguments.steps, arguments.work / "formulas.pt", autoregressive=True)


if __name__ == "__main__":
    main()

"""Train the symbol model, which detects and classifies the symbols of formulas and embeds their style."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tools.data.formulas import Formula, Symbol, read_formulas
from tools.data.holdout import is_holdout
from tools.synth.augmentation import ScanAugmenter
from tools.synth.corpus import load_corpus
from tools.synth.line_sample import LineSample
from tools.train.arguments import build_training_parser, initialize_training
from tools.train.loop import Batch, stack_samples, train_model
from tools.train.networks import SymbolNetwork
from tools.train.writer.validation import compute_equal_error_rate

CELL_SIZE = 8

_WINDOW_HEIGHT, _WINDOW_WIDTH = 80, 160
_WINDOW_SIZE = (_WINDOW_WIDTH, _WINDOW_HEIGHT)
_BATCH_SIZE = 40
_MAX_TARGETS_PER_WINDOW = 16
_EXCLUDED_LABELS = ("\\sqrt", ".", ",", "\\prime", "\\ldots")  # these have no center, or are too small to have a style
_MIN_EXAMPLES_PER_LABEL = 120
_SUBPIXEL_BITS = 3
_IGNORE_INDEX = -1
_VALIDATION_LABELS = {"x", "2", "a", "3", "+", "y"}


class _PlacedSymbol(NamedTuple):
    symbol: Symbol
    center: np.ndarray  # in window pixels
    transform: np.ndarray  # 2x2


def select_labels(formulas: Sequence[Formula]) -> list[str]:
    """Return the sorted symbol labels that have enough examples in `formulas` to become classes."""
    counts = Counter(symbol.label for formula in formulas for symbol in formula.symbols)
    return sorted(
        label for label, count in counts.items() if count >= _MIN_EXAMPLES_PER_LABEL and label not in _EXCLUDED_LABELS
    )


def _render_symbols(placements: Sequence[_PlacedSymbol], thickness: int) -> np.ndarray:
    """Render a window at twice its size, with strokes of `thickness` pixels, and downscale it."""
    canvas = np.zeros((2 * _WINDOW_HEIGHT, 2 * _WINDOW_WIDTH), np.uint8)
    paths = [
        ((np.vstack([stroke[:1], stroke]) @ transform.T + center) * (2 << _SUBPIXEL_BITS)).astype(np.int32)
        for symbol, center, transform in placements
        for stroke in symbol.strokes
    ]
    cv2.polylines(canvas, paths, False, (255,), thickness, cv2.LINE_8, _SUBPIXEL_BITS)
    return cv2.resize(canvas, _WINDOW_SIZE, interpolation=cv2.INTER_AREA)


def _sample_transform(rng: np.random.Generator) -> np.ndarray:
    return rng.uniform(0.3, 0.56) * (np.eye(2) + rng.normal(0, (0.05, 0.05, 0.025, 0.02)).reshape(2, 2))


class SymbolSampler:
    """Samples windows of real formulas, of symbols by unrelated writers, and of cursive prose as negatives.

    `example_mask[label, writer]` is true where the data has an example of that label by that writer.
    """

    def __init__(self, formulas: Sequence[Formula], labels: Sequence[str], cursive_lines: Sequence[LineSample]) -> None:
        self._formulas = [formula for formula in formulas if formula.symbols]
        self._cursive_lines = cursive_lines
        self._label_indices = {label: index for index, label in enumerate(labels)}
        self._symbols = [
            symbol
            for formula in formulas
            for symbol in formula.symbols
            if symbol.writer and symbol.label in self._label_indices
        ]
        writers = sorted({str(symbol.writer) for symbol in self._symbols})
        self._writer_indices = {writer: index for index, writer in enumerate(writers)}
        # Repetitions of one label by one writer are redundant, so each is sampled less often.
        counts = Counter((symbol.writer, symbol.label) for symbol in self._symbols)
        self._cumulative_weights = np.cumsum([counts[symbol.writer, symbol.label] ** -0.35 for symbol in self._symbols])
        self.example_mask = np.zeros((len(labels), len(writers)), bool)
        for writer, label in counts:
            self.example_mask[self._label_indices[label], self._writer_indices[str(writer)]] = True
        self._augment = ScanAugmenter((_WINDOW_HEIGHT, _WINDOW_WIDTH))

    def _place_formula(self, rng: np.random.Generator) -> list[_PlacedSymbol]:
        symbols = self._formulas[rng.integers(len(self._formulas))].symbols
        transform = _sample_transform(rng)
        anchor = symbols[rng.integers(len(symbols))].center
        offset = rng.uniform(0.3, 0.7, 2) * _WINDOW_SIZE
        return [_PlacedSymbol(symbol, transform @ (symbol.center - anchor) + offset, transform) for symbol in symbols]

    def _place_random_symbols(self, rng: np.random.Generator) -> list[_PlacedSymbol]:
        placements = []
        for y in (20, 60):
            x = rng.uniform(-4, 6)
            while x < _WINDOW_WIDTH - 12:
                index = np.searchsorted(self._cumulative_weights, rng.random() * self._cumulative_weights[-1])
                symbol = self._symbols[index]
                transform = _sample_transform(rng)
                half_size = np.max([abs(stroke).max(0) for stroke in symbol.strokes], 0) * transform[1, 1]
                scale = min(1, 22 / half_size.max(initial=1))
                center = np.array([x + half_size[0] * scale, y + rng.normal(0, 3)])
                placements.append(_PlacedSymbol(symbol, center, transform * scale))
                x += 2 * half_size[0] * scale + rng.uniform(1, 10)
        return placements

    def _build_targets(
        self, rng: np.random.Generator, placements: Sequence[_PlacedSymbol]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the heat map of symbol centers, and padded rows of cell index, label index and writer index."""
        row_count, column_count = _WINDOW_HEIGHT // CELL_SIZE, _WINDOW_WIDTH // CELL_SIZE
        y, x = np.ogrid[:row_count, :column_count]
        heat_map = np.zeros((row_count, column_count), np.float32)
        targets = []
        for symbol, center, _ in placements:
            column, row = center / CELL_SIZE  # a cell is centered on its first pixel
            if symbol.label in self._label_indices and -1 < column < column_count and -1 < row < row_count:
                heat_map = np.maximum(heat_map, np.exp(-((x - column) ** 2 + (y - row) ** 2), dtype=np.float32))
                column = round(column + rng.normal(0, 0.25))
                row = round(row + rng.normal(0, 0.25))
                if 1 <= column < column_count and 1 <= row < row_count:
                    writer_index = self._writer_indices.get(str(symbol.writer), _IGNORE_INDEX)
                    targets.append((row * column_count + column, self._label_indices[symbol.label], writer_index))
        targets += [(0, _IGNORE_INDEX, _IGNORE_INDEX)] * _MAX_TARGETS_PER_WINDOW
        return heat_map, np.array(targets[:_MAX_TARGETS_PER_WINDOW])

    def _sample_window(self, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        source_draw = rng.random()
        if source_draw < 0.55:
            placements = self._place_random_symbols(rng)
        elif source_draw < 0.95:
            placements = self._place_formula(rng)
        else:
            placements = []
        ink = _render_symbols(placements, int(rng.choice([2, 3, 3, 4, 4, 5, 6])))
        if not placements and self._cursive_lines:
            line = self._cursive_lines[int(rng.integers(len(self._cursive_lines)))]
            transform = np.array(
                [[0.5, 0, -rng.uniform(0, line.width / 3)], [0, 0.5, (_WINDOW_HEIGHT - line.midline_y) / 2]]
            )
            ink = line.render(transform, _WINDOW_SIZE, rng.uniform(3, 6))
        heat_map, targets = self._build_targets(rng, placements)
        return self._augment(rng, ink)[None], heat_map, targets

    def sample_batch(self, rng: np.random.Generator) -> Batch:
        """Return the arguments of `SymbolLoss` for one batch."""
        return stack_samples(self._sample_window(rng) for _ in range(_BATCH_SIZE))


class SymbolLoss(nn.Module):
    """The sum of a detection loss, a classification loss, and a loss on the writer among those of the same symbol."""

    def __init__(self, network: SymbolNetwork, example_mask: np.ndarray) -> None:
        super().__init__()
        self.network = network
        self.centers = nn.Parameter(torch.randn(*example_mask.shape, network.DIMENSIONS) * 0.03)
        self.absent = nn.Buffer(torch.tensor(~example_mask) * -100.0)

    def forward(self, ink: Tensor, heat_map: Tensor, targets: Tensor) -> Tensor:
        features = self.network.extract_features(ink)
        heat_loss = functional.binary_cross_entropy_with_logits(self.network.heat(features)[:, 0].float(), heat_map)
        cells = features.permute(0, 2, 3, 1).flatten(1, 2)
        target_cells = cells.gather(1, targets[..., :1].expand(-1, -1, cells.shape[2])).flatten(0, 1)
        logits, embeddings = self.network.classify_features(target_cells)
        labels, writers = targets[..., 1].flatten(), targets[..., 2].flatten()
        similarities = (functional.normalize(self.centers, dim=2)[labels] * embeddings[:, None]).sum(2)
        style_loss = functional.cross_entropy(
            10 * similarities + self.absent[labels], writers, ignore_index=_IGNORE_INDEX
        )
        class_loss = functional.cross_entropy(logits.float(), labels, ignore_index=_IGNORE_INDEX)
        return 10 * heat_loss + 0.5 * class_loss + style_loss


def _create_progress_formatter(
    network: SymbolNetwork, holdout_formulas: Sequence[Formula], labels: Sequence[str]
) -> Callable[[], str]:
    """Return a function that reports the equal error rate of writer verification on single symbols."""
    rng = np.random.default_rng(0)
    validation_sets = []
    for label in set(labels) & _VALIDATION_LABELS:
        symbols = [symbol for formula in holdout_formulas for symbol in formula.symbols if symbol.label == label]
        symbols = symbols[:: len(symbols) // 150 + 1]
        placements = [_PlacedSymbol(symbol, np.array([32, 32]), np.eye(2) * 0.45) for symbol in symbols]
        images = [_render_symbols([placement], int(rng.integers(3, 6)))[:64, :64] for placement in placements]
        ink = torch.tensor(np.array(images)[:, None] / np.float32(255))
        validation_sets.append((ink, np.array([symbol.writer for symbol in symbols])))

    @torch.no_grad()
    def format_progress() -> str:
        device = next(network.parameters()).device
        error_rates = []
        for ink, writers in validation_sets:
            _, embeddings = network.classify_features(network.extract_features(ink.to(device))[:, :, 4, 4])
            first, second = np.triu_indices(len(writers), 1)
            similarities = (embeddings @ embeddings.T).cpu()[first, second]
            error_rates.append(compute_equal_error_rate(similarities, torch.tensor(writers[first] == writers[second])))
        return f"holdout same-symbol EER: {np.mean(error_rates):.2%}"

    return format_progress


def main() -> None:
    arguments = initialize_training(
        build_training_parser(__doc__, default_step_count=6000, allow_without_formulas=False)
    )
    formulas = list(read_formulas(arguments.data))
    labels = select_labels(formulas)
    training_formulas, holdout_formulas = [], []
    for formula in formulas:
        if formula.writer and is_holdout(formula.writer):
            holdout_formulas.append(formula)
        else:
            training_formulas.append(formula)
    writers = load_corpus(arguments.data, arguments.work)
    cursive_lines = [line for writer in writers if writer.group == "historic" for line in writer.lines]
    sampler = SymbolSampler(training_formulas, labels, cursive_lines)
    network = SymbolNetwork(len(labels))
    loss = SymbolLoss(network, sampler.example_mask)
    format_progress = _create_progress_formatter(network, holdout_formulas, labels)
    train_model(loss, sampler.sample_batch, arguments.steps, arguments.work / "symbols.pt", format_progress)


if __name__ == "__main__":
    main()

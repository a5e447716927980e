"""Train the layout model. The same command resumes it."""

import argparse
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import chain
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from inkwatch.layout.scale import WORKING_DPI
from tools.data.holdout import is_holdout
from tools.data.pages import read_diagrams, read_real_pages
from tools.synth.answer_sheets import AnswerSheetGenerator
from tools.synth.corpus import load_corpus
from tools.synth.fonts import find_print_fonts
from tools.train.arguments import add_timed_training_options, configure_threads
from tools.train.layout_pages import (
    KINDS,
    LABEL_STRIDE_PX,
    NOT_HANDWRITING,
    LabeledPage,
    label_diagram,
    label_real_page,
    label_synthetic_page,
)
from tools.train.loop import Batch, stack_samples
from tools.train.networks import LayoutNetwork
from tools.train.sampling_workers import start_workers
from tools.train.timed_loop import train_for_duration

DPI = 100
CELL_SIZE = 4
# The output channels: kinds; a line's extent above and below its center; no text, or text at 0 to 3 quarter turns.
CHANNEL_COUNTS = (len(KINDS), 2, 5)
EXTENT_UNIT_PX = 16

_BATCH_SIZE = 24
_LEARNING_RATE = 3e-3
_CROP_SIZE = 224
_SEED_COUNT, _PAGES_PER_SEED = 12, 100  # of synthetic pages
_SOURCE_PROBABILITIES = (0.72, 0.23, 0.05)  # synthetic pages, real pages, diagrams
_QUARTER_TURN_PROBABILITIES = (0.7, 0.06, 0.18, 0.06)
_UNKNOWN_KIND = NOT_HANDWRITING + 1
_HANDWRITING_KINDS = range(KINDS.index("prose"), KINDS.index("field") + 1)


class LayoutLoss(nn.Module):
    """The sum of a partial-label loss on kinds, an L1 loss on extents and a cross-entropy on orientations."""

    def __init__(self) -> None:
        super().__init__()
        self.network = LayoutNetwork(sum(CHANNEL_COUNTS))
        # Each row is the mask of the kinds that one label permits.
        allowed_kinds = torch.cat([torch.eye(len(KINDS)), torch.ones(2, len(KINDS))])
        allowed_kinds[NOT_HANDWRITING, _HANDWRITING_KINDS.start : _HANDWRITING_KINDS.stop] = 0
        self.allowed = nn.Buffer(allowed_kinds)

    def forward(self, ink: Tensor, kinds: Tensor, extents: Tensor, orientations: Tensor) -> Tensor:
        with torch.autocast("cuda", torch.bfloat16, enabled=ink.is_cuda):
            outputs = self.network(ink).float().permute(0, 2, 3, 1)
        kind_logits, predicted_extents, orientation_logits = outputs.split(CHANNEL_COUNTS, -1)
        likelihood = (kind_logits.softmax(-1) * self.allowed[kinds]).sum(-1)
        handwriting_mask = ((kinds >= _HANDWRITING_KINDS.start) & (kinds < _HANDWRITING_KINDS.stop)).float()
        kind_loss = (-(likelihood + 1e-6).log() * (1 + 0.5 * handwriting_mask)).mean()
        extent_loss = ((predicted_extents - extents).abs().mean(-1) * handwriting_mask).mean()
        orientation_loss = functional.cross_entropy(orientation_logits.flatten(0, 2), orientations.flatten())
        return kind_loss + 0.5 * extent_loss + 0.5 * orientation_loss


def _sample_crop(rng: np.random.Generator, page: LabeledPage) -> tuple[np.ndarray, ...]:
    """Return an augmented crop of `page` as the arguments of `LayoutLoss`, without the batch axis."""
    scale = np.exp(rng.normal(0, 0.14)) * DPI / WORKING_DPI
    center = rng.uniform(0.06, 0.94, 2) * page.ink.shape[::-1]
    transform = cv2.getRotationMatrix2D(tuple(center), rng.normal(0, 2), scale)
    transform[:, 2] += _CROP_SIZE / 2 - center
    ink = cv2.warpAffine(page.ink, transform, (_CROP_SIZE, _CROP_SIZE))
    if rng.random() < 0.2:
        ink = cv2.GaussianBlur(ink, (3, 3), rng.uniform(0.4, 0.8))
    transform[:, 2] -= (CELL_SIZE - 1) / 2
    transform[:, :2] *= LABEL_STRIDE_PX
    grid_size = _CROP_SIZE // CELL_SIZE
    labels = cv2.warpAffine(page.labels, transform / CELL_SIZE, (grid_size, grid_size), flags=cv2.INTER_NEAREST)
    if rng.random() < 0.2:
        bleed_through = cv2.GaussianBlur(cv2.flip(ink, 1), (5, 5), rng.uniform(0.4, 1.3))
        if rng.random() < 0.35:  # the blank back of a written page
            ink[:] = 0
            labels[:] = 0
        ink = cv2.addWeighted(ink, 1, np.roll(bleed_through, rng.integers(30), 0), rng.uniform(0.05, 0.35), -5)
    quarter_turns = rng.choice(4, p=_QUARTER_TURN_PROBABILITIES)
    ink = np.rot90(ink, quarter_turns)
    labels = np.rot90(labels, quarter_turns)
    kinds = labels[..., 0].astype(np.int64)
    orientations = np.where(np.isin(kinds, (*_HANDWRITING_KINDS, KINDS.index("print"))), quarter_turns + 1, 0)
    # Inference runs again after it has corrected a page's rotation, and must not detect sideways notes as lines.
    if quarter_turns:
        kinds[:] = _UNKNOWN_KIND if quarter_turns == 2 else NOT_HANDWRITING
    gain = np.float32(min(1, rng.uniform(0.5, 1.6)) / 255)
    return ink[None] * gain, kinds, labels[..., 1:] * np.float32(scale / EXTENT_UNIT_PX), orientations


def _sample_batch(rng: np.random.Generator, sources: Sequence[Sequence[LabeledPage]]) -> Batch:
    weights = np.where([len(pages) > 0 for pages in sources], _SOURCE_PROBABILITIES, 0)
    selected_sources = [sources[index] for index in rng.choice(len(sources), _BATCH_SIZE, p=weights / weights.sum())]
    return stack_samples(_sample_crop(rng, pages[int(rng.integers(len(pages)))]) for pages in selected_sources)


def _compose_pages(data_directory: Path, work_directory: Path, include_formulas: bool, seed: int) -> list[LabeledPage]:
    writers = [
        writer
        for writer in load_corpus(data_directory, work_directory)
        if not writer.is_holdout and (include_formulas or "formulas" not in writer.group)
    ]
    generate_page = AnswerSheetGenerator(writers, find_print_fonts(work_directory / "fonts"))
    rng = np.random.default_rng(seed)
    return [label_synthetic_page(rng, generate_page(rng)) for _ in range(_PAGES_PER_SEED)]


def _load_sources(
    data_directory: Path, work_directory: Path, include_formulas: bool, worker_count: int
) -> list[list[LabeledPage]]:
    """Return the synthetic pages, the real pages and the diagrams, which take 6 GB together."""
    load_corpus(data_directory, work_directory)  # builds the cache that the workers read
    compose_pages = partial(_compose_pages, data_directory, work_directory, include_formulas)
    with ProcessPoolExecutor(worker_count, mp_context=get_context("fork")) as pool:
        synthetic_pages = pool.map(compose_pages, range(_SEED_COUNT))
        real_pages = [label_real_page(page) for page in read_real_pages(data_directory) if not is_holdout(page.writer)]
        diagrams = [label_diagram(diagram) for diagram in read_diagrams(data_directory)]
        return [[*chain.from_iterable(synthetic_pages)], real_pages, diagrams]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_timed_training_options(parser, default_minutes=90, default_worker_count=3)
    parser.add_argument("--without-formulas", action="store_true", help="exclude the non-commercial formula set")
    arguments = parser.parse_args()
    configure_threads(1)
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    sources = _load_sources(arguments.data, arguments.work, not arguments.without_formulas, arguments.workers)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    batches = start_workers(partial(_sample_batch, sources=sources), arguments.workers, device)
    loss = LayoutLoss().to(device, memory_format=torch.channels_last)
    train_for_duration(loss, batches, 60 * arguments.minutes, arguments.work / "layout.pt", _LEARNING_RATE)


if __name__ == "__main__":
    main()

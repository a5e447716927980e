"""Pretrain the Latin and Cyrillic text reader on fonts. `tools.train.text.adapt` fine-tunes it on real pages."""

from pathlib import Path

import numpy as np

from tools.synth.text.glyph_sources import LatinGlyphSource
from tools.synth.text.pages import TextComposer
from tools.train.arguments import build_training_parser, initialize_training
from tools.train.loop import Batch, train_model
from tools.train.text.batches import build_batch
from tools.train.text.network import TextLoss, TextNetwork, TextNetworkConfig
from tools.train.text.synthetic_windows import SyntheticWindowSampler

CONFIG = TextNetworkConfig(
    characters=LatinGlyphSource.characters,
    character_size_px=LatinGlyphSource.size,
    character_to_component_ratio=0.65,
    min_patch_size_px=44,
    late_block_count=1,
    classifier_channels=[96, 160],
)
WINDOW_SHAPE = (160, 384)
WINDOWS_PER_BATCH = 7
PATCHES_PER_BATCH = 448


def create_font_sampler(font_directory: Path) -> SyntheticWindowSampler:
    """Return a sampler of windows rendered with the fonts in `font_directory`."""
    composer = TextComposer(LatinGlyphSource(font_directory), 1.3)
    return SyntheticWindowSampler(composer, WINDOW_SHAPE, {"straight": 10, "slanted": 1, "curved": 1})


def main() -> None:
    arguments = initialize_training(build_training_parser(__doc__, default_step_count=1200, requires_data=False))
    sample_window = create_font_sampler(arguments.work / "fonts")

    def sample_batch(rng: np.random.Generator) -> Batch:
        return build_batch(rng, [sample_window(rng) for _ in range(WINDOWS_PER_BATCH)], CONFIG, PATCHES_PER_BATCH)

    train_model(TextLoss(TextNetwork(CONFIG)), sample_batch, arguments.steps, arguments.work / "latin.pt")


if __name__ == "__main__":
    main()

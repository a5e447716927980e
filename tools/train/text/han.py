"""Train the Chinese text reader on isolated characters and on synthetic pages composed from them."""

from itertools import count

import numpy as np
import torch

from tools.data.hanzi import read_sentences
from tools.data.holdout import is_holdout
from tools.synth.text.glyph_sources import HanGlyphSource
from tools.synth.text.pages import TextComposer
from tools.train.arguments import build_training_parser, initialize_training
from tools.train.loop import Batch, train_model
from tools.train.text.batches import build_batch
from tools.train.text.network import TextLoss, TextNetwork, TextNetworkConfig
from tools.train.text.synthetic_windows import SyntheticWindowSampler

CONFIG = TextNetworkConfig(
    characters=HanGlyphSource.characters,
    character_size_px=HanGlyphSource.size,
    character_to_component_ratio=1.4,
    min_patch_size_px=28,
    late_block_count=0,
    classifier_channels=[192, 320],
)
_WINDOW_SHAPE = (240, 512)
_WINDOWS_PER_BATCH = 4
_PATCHES_PER_BATCH = 352
# The windows of isolated characters per batch, in each fifth of the training. They train the classifier fastest.
_ISOLATED_WINDOW_SCHEDULE = (4, 3, 3, 3, 2)


def main() -> None:
    arguments = initialize_training(
        build_training_parser(__doc__, default_step_count=8200, allow_without_formulas=False)
    )
    checkpoint_path = arguments.work / "han.pt"
    writer_paths = [path for path in sorted(arguments.data.glob("hanzi/*.npz")) if not is_holdout(path.stem)]
    sentences = read_sentences(arguments.data / "hanzi/sentences.txt")
    formula_path = min(arguments.data.glob("formulas/*.jsonl.gz"))
    glyph_source = HanGlyphSource(writer_paths, sentences, formula_path, arguments.work / "fonts", font_fraction=0.05)
    sample_window = SyntheticWindowSampler(
        TextComposer(glyph_source, 0.65), _WINDOW_SHAPE, {"straight": 4, "slanted": 1, "curved": 1, "vertical": 1}
    )
    step_counter = count(torch.load(checkpoint_path, map_location="cpu")["step"] if checkpoint_path.exists() else 0)

    def sample_batch(rng: np.random.Generator) -> Batch:
        phase = len(_ISOLATED_WINDOW_SCHEDULE) * next(step_counter) // arguments.steps
        isolated_count = _ISOLATED_WINDOW_SCHEDULE[phase]
        windows = [
            sample_window(rng, isolated_characters=index < isolated_count) for index in range(_WINDOWS_PER_BATCH)
        ]
        return build_batch(rng, windows, CONFIG, _PATCHES_PER_BATCH)

    train_model(TextLoss(TextNetwork(CONFIG)), sample_batch, arguments.steps, checkpoint_path)


if __name__ == "__main__":
    main()

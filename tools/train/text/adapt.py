"""Fine-tune the Latin and Cyrillic text reader on real pages that have transcripts but no boxes."""

import sys
from collections.abc import Sequence
from itertools import count
from pathlib import Path

import numpy as np

from inkwatch.errors import InkwatchError
from inkwatch_engines.model import BUNDLED_MODEL_DIRECTORY
from tools.data.holdout import is_holdout
from tools.data.transcripts import TranscribedScan, read_transcribed_scans
from tools.evaluate.text_metrics import evaluate_transcribed_pages
from tools.train.arguments import build_training_parser, initialize_training
from tools.train.loop import Batch, train_model
from tools.train.onnx_files import export_models
from tools.train.text.batches import build_batch
from tools.train.text.export import build_text_specs, restore_network
from tools.train.text.latin import PATCHES_PER_BATCH, WINDOWS_PER_BATCH, create_font_sampler
from tools.train.text.network import TextLoss, TextNetwork
from tools.train.text.real_windows import RealWindowSampler
from tools.train.text.torch_device import create_torch_reader

# Synthetic windows supply exact boxes, and the characters that the real pages lack.
_SYNTHETIC_WINDOWS_PER_BATCH = 2
_RELABEL_INTERVAL_STEPS = 3
_INITIAL_PAGE_COUNT = 30


def fine_tune_network(
    network: TextNetwork, pages: Sequence[TranscribedScan], font_directory: Path, step_count: int, checkpoint_path: Path
) -> None:
    """Train `network` in place on `pages`, with pseudo boxes that it refines during training."""
    real_sampler = RealWindowSampler(network, pages)
    synthetic_sampler = create_font_sampler(font_directory)
    step_counter = count()

    def sample_batch(rng: np.random.Generator) -> Batch:
        step = next(step_counter)
        if step == 0:
            for _ in range(min(_INITIAL_PAGE_COUNT, len(pages))):
                real_sampler.relabel_next_page()
        elif step % _RELABEL_INTERVAL_STEPS == 0:
            real_sampler.relabel_next_page()
        windows = [synthetic_sampler(rng) for _ in range(_SYNTHETIC_WINDOWS_PER_BATCH)]
        windows += [real_sampler(rng) for _ in range(WINDOWS_PER_BATCH - _SYNTHETIC_WINDOWS_PER_BATCH)]
        return build_batch(rng, windows, network.config, PATCHES_PER_BATCH)

    def format_progress() -> str:
        return f"{real_sampler.compute_labeled_fraction():.0%} of the characters have a box"

    train_model(TextLoss(network), sample_batch, step_count, checkpoint_path, format_progress)


def _split_pages(pages: Sequence[TranscribedScan]) -> tuple[list[TranscribedScan], list[TranscribedScan]]:
    """Return the training pages and the holdout pages, of which there is at least one."""
    holdout_pages = [page for page in pages if is_holdout(page.writer)] or list(pages[:1])
    training_pages = [page for page in pages if page not in holdout_pages]
    if not training_pages:
        raise InkwatchError(f"too few pages: all {len(pages)} are in the holdout set, which leaves none for training")
    return training_pages, holdout_pages


def main() -> None:
    parser = build_training_parser(__doc__, default_step_count=2000, requires_data=False)
    parser.add_argument("pages", type=Path, help="directory of single-page scans and their transcripts")
    parser.add_argument("out", type=Path, help="output directory")
    parser.add_argument(
        "--start", type=Path, default=BUNDLED_MODEL_DIRECTORY, metavar="DIR", help="directory of the initial model"
    )
    arguments = initialize_training(parser)
    try:
        training_pages, holdout_pages = _split_pages(read_transcribed_scans(arguments.pages))
        network = restore_network("latin", arguments.start)
        reader = create_torch_reader(network)
        arguments.out.mkdir(parents=True, exist_ok=True)
        errors_before = evaluate_transcribed_pages(reader, holdout_pages)
        print(f"before, on {len(holdout_pages)} holdout pages: {errors_before}", flush=True)
        fine_tune_network(
            network, training_pages, arguments.work / "fonts", arguments.steps, arguments.out / "adapting.pt"
        )
    except InkwatchError as error:
        sys.exit(str(error))
    errors_after = evaluate_transcribed_pages(reader, holdout_pages)
    print(f"after: {errors_after}")
    if errors_after.accuracy <= errors_before.accuracy:
        sys.exit(
            "no model was written: AR* did not improve"
            f" ({errors_before.accuracy:.1%} before, {errors_after.accuracy:.1%} after)"
        )
    export_models(build_text_specs(network), arguments.out / "latin.onnx")


if __name__ == "__main__":
    main()

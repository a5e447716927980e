"""Continue the training of the bundled formula reader or an arithmetic model. The same command resumes it."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from inkwatch.reading.formulas import latex
from inkwatch_engines.model import BUNDLED_MODEL_DIRECTORY, Model
from tools.synth.worksheets.pages import WorksheetComposer
from tools.train import exercises, formulas, sums
from tools.train.arguments import add_timed_training_options, configure_threads
from tools.train.readers.batches import BucketBatchSampler, Sample
from tools.train.readers.export import build_reader_specs
from tools.train.readers.loss import ReaderLoss
from tools.train.readers.networks import NetworkConfig, ReaderNetwork
from tools.train.restore import restore_weights
from tools.train.sampling_workers import BatchSampler, start_workers
from tools.train.timed_loop import train_for_duration
from tools.train.writer.restore import unfold_batch_norms

_NORM_BATCH_COUNT = 6  # to measure the detector's batch norms


def _restore_reader(name: str, loss: ReaderLoss, sample_batch: BatchSampler) -> nn.Module:
    """Load the bundled reader `name` into `loss`. Tokens that its vocabulary lacks keep their initial weights."""
    models = [Model.load(BUNDLED_MODEL_DIRECTORY / f"{name}{suffix}.onnx") for suffix in ("", "_cells", "_decoder")]
    tokens = models[-1].metadata["tokens"]
    if tokens != loss.get_extra_state()["tokens"][: len(tokens)]:
        raise ValueError("the vocabulary must start with the tokens of the bundled model")
    has_ink = [token not in models[-1].metadata["unwritten"] for token in tokens]
    network = ReaderNetwork(loss.network.decoder.config, has_ink)
    specs = build_reader_specs(network, tokens, has_ink)
    # The export adds the small coverage kernel to the large one.
    restore_weights(network, specs, [model.content for model in models], merged=[network.decoder.small])
    unfold_batch_norms(network.encoder, torch.from_numpy(sample_batch(np.random.default_rng(0))[0]))
    for target, source in zip(loss.network.state_dict().values(), network.state_dict().values(), strict=True):
        target[tuple(map(slice, source.shape))] = source
    if loss.backwards is not None:  # The model files lack the right-to-left decoder.
        loss.backwards.load_state_dict(loss.network.decoder.state_dict())
    return loss


def _restore_detector(sample_batch: BatchSampler) -> nn.Module:
    loss = exercises.DetectorLoss()
    content = Model.load(BUNDLED_MODEL_DIRECTORY / "exercises.onnx").content
    restore_weights(loss.network, [exercises.build_detector_spec(loss.network)], [content])
    rng = np.random.default_rng(0)
    windows = np.concatenate([sample_batch(rng)[0] for _ in range(_NORM_BATCH_COUNT)])
    unfold_batch_norms(loss.network, torch.from_numpy(windows))
    return loss


def _freeze_convolutions(loss: nn.Module) -> None:
    for name in ("near", "far", "around.0", "heat.0"):
        loss.get_submodule(f"network.encoder.{name}").requires_grad_(False)


def _build_reader(
    name: str, data_directory: Path, font_directory: Path, batch_pixels: int
) -> tuple[ReaderLoss, BatchSampler]:
    """Return the untrained loss and the batch sampler of the reader `name`."""
    sample_image: Callable[[np.random.Generator], Sample]
    if name == "formulas":
        sample_image = formula_sampler = formulas.FormulaImageSampler(data_directory)
        loss = ReaderLoss(NetworkConfig(), formula_sampler.vocabulary, latex.STRUCTURAL_TOKENS)
    else:
        sample_image = sums.ExerciseImageSampler(WorksheetComposer.for_training(data_directory, font_directory))
        loss = sums.build_loss()
    return loss, BucketBatchSampler(sample_image, loss.get_extra_state()["tokens"], batch_pixels, coarse_shapes=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["formulas", "sums", "exercises"])
    add_timed_training_options(parser, default_minutes=5, default_worker_count=8)
    parser.add_argument("--rate", type=float, default=2e-3, help="peak learning rate")
    parser.add_argument("--batch-pixels", type=int, default=3_000_000, help="pixels in a batch of a reader")
    parser.add_argument("--threads", type=int, default=1, help="number of CPU threads for the network")
    parser.add_argument("--freeze-encoder", action="store_true", help="leave the reader's convolutions unchanged")
    arguments = parser.parse_args()
    configure_threads(1)  # thread pools do not survive a fork
    torch.set_float32_matmul_precision("high")
    is_reader, font_directory = arguments.model != "exercises", arguments.work / "fonts"
    loss: nn.Module
    if is_reader:
        reader_loss, sample_batch = _build_reader(
            arguments.model, arguments.data, font_directory, arguments.batch_pixels
        )
        restore_model = partial(_restore_reader, arguments.model, reader_loss)
    else:
        composer = WorksheetComposer.for_training(arguments.data, font_directory)
        sample_batch = exercises.WorksheetBatchSampler(composer, exercises.read_prose_pages(arguments.data))
        restore_model = partial(_restore_detector)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    batches = start_workers(sample_batch, arguments.workers, device)
    torch.set_num_threads(arguments.threads)
    loss = restore_model(sample_batch)
    if arguments.freeze_encoder:
        _freeze_convolutions(loss)
    loss.to(device, memory_format=torch.channels_last)
    checkpoint_path = arguments.work / f"{arguments.model}.pt"
    train_for_duration(loss, batches, 60 * arguments.minutes, checkpoint_path, arguments.rate, autoregressive=is_reader)


if __name__ == "__main__":
    main()

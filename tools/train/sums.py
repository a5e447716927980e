"""Train the arithmetic reader on exercises cropped from synthetic worksheets."""

from dataclasses import replace
from pathlib import Path
from string import digits

import numpy as np

from inkwatch.layout.geometry import InkImage, crop_image
from inkwatch.reading.encoder import SYMBOL_HEIGHT
from inkwatch.reading.sequence_recognizer import Augmentation, prepare_encoder_input
from inkwatch.reading.sums.columns import CORNER_SIGN, LONG_DIVISION_SIGN, RULE
from inkwatch.reading.sums.grammar import END, STRUCTURAL_TOKENS
from inkwatch.reading.sums.parser import ANSWER_BOX
from inkwatch.reading.sums.reader import NOISE_THRESHOLD
from inkwatch_engines.ink import extract_ink
from tools.synth.sampling import choose_random
from tools.synth.worksheets.glyphs import HANZI
from tools.synth.worksheets.pages import PlacedExercise, WorksheetComposer
from tools.train.arguments import build_training_parser, initialize_training
from tools.train.loop import train_model
from tools.train.onnx_files import load_state_dict
from tools.train.readers.batches import BucketBatchSampler, Sample
from tools.train.readers.clutter import add_clutter
from tools.train.readers.loss import ReaderLoss
from tools.train.readers.networks import NetworkConfig

_CHARACTERS = (
    f"{digits}+-×÷·:=<>≈≤≥.,…%π○()[]{ANSWER_BOX}{RULE}{LONG_DIVISION_SIGN}abcdghikmnrstxyLR{HANZI}{CORNER_SIGN}"
)
VOCABULARY = [END, *sorted(STRUCTURAL_TOKENS - {END}), "\\frac", *_CHARACTERS]
CONFIG = NetworkConfig(mutual_learning=False, spatial_lstm=True, context_gate=True, coverage_masking=True)
_PIXELS_PER_BATCH = 400_000
_EXERCISES_PER_WORKSHEET = 8


def _add_dark_border(rng: np.random.Generator, image: InkImage) -> InkImage:
    """Return a copy of `image` with a dark strip on one edge, which lowers the text's normalized contrast."""
    ink = image.ink.copy()
    rotated_view = np.rot90(ink, int(rng.integers(4)))
    thickness = rng.integers(1, 3)
    start = rng.integers(40)
    length = rng.integers(5, 80)
    rotated_view[:thickness, start : start + length] = min(255, int(ink.max()) * rng.uniform(1, 3))
    return replace(image, ink=ink)


def _crop_exercise(rng: np.random.Generator, page: InkImage, digit_height: float, exercise: PlacedExercise) -> Sample:
    """Crop `exercise` with random margins, which can include parts of its neighbors as the detector's boxes do."""
    margins = rng.triangular(-0.06, 0.2, 0.85, 4) * digit_height * (-1, -1, 1, 1)
    if rng.random() < 0.25:
        margins[0] -= exercise.number_width
    scale_error = float(np.exp(rng.normal(0, 0.11) if rng.random() < 0.8 else rng.uniform(-0.6, 0.5)))
    crop = crop_image(page, exercise.box + margins)
    if rng.random() < 0.15:
        crop = _add_dark_border(rng, crop)
    image = prepare_encoder_input(crop, digit_height / scale_error, Augmentation())
    scan_to_image = np.linalg.inv(image.to_scan)
    boxes = (exercise.token_boxes.reshape(-1, 2) @ scan_to_image[:2, :2].T + scan_to_image[:2, 2]).reshape(-1, 4)
    return Sample(image.ink, exercise.tokens, boxes, scale_error)


class ExerciseImageSampler:
    """Returns the exercises of one synthetic worksheet after another."""

    def __init__(self, composer: WorksheetComposer) -> None:
        self._composer = composer
        self._pending_samples: list[Sample] = []

    def __call__(self, rng: np.random.Generator) -> Sample:
        while not self._pending_samples:
            worksheet = self._composer(rng, _EXERCISES_PER_WORKSHEET, SYMBOL_HEIGHT * 0.9, hard=rng.random() < 0.6)
            page = InkImage(extract_ink(worksheet.gray, NOISE_THRESHOLD), np.eye(3))
            samples = [
                _crop_exercise(rng, page, worksheet.digit_height_px, exercise)
                for exercise in worksheet.exercises
                if set(exercise.tokens) <= set(VOCABULARY)
            ]
            self._pending_samples = [add_clutter(rng, sample, choose_random(rng, samples)) for sample in samples]
        return self._pending_samples.pop()


def build_loss() -> ReaderLoss:
    """Return the untrained loss. Label smoothing would mask the small probabilities that the grading relies on."""
    return ReaderLoss(CONFIG, VOCABULARY, STRUCTURAL_TOKENS, label_smoothing=0)


def _load_pretrained_weights(loss: ReaderLoss, checkpoint_path: Path) -> None:
    """Copy the tensors with matching names and shapes from another reader, except its vocabulary's `written` mask."""
    target_state = loss.state_dict()
    del target_state["_extra_state"]
    compatible_state = {
        key: tensor
        for key, tensor in load_state_dict(checkpoint_path).items()
        if key in target_state and target_state[key].shape == tensor.shape and "written" not in key
    }
    loss.load_state_dict(compatible_state, strict=False)


def main() -> None:
    parser = build_training_parser(__doc__, default_step_count=9000, allow_without_formulas=False)
    parser.add_argument("--start", type=Path, metavar="FILE", help="formula reader checkpoint for the initial weights")
    arguments = initialize_training(parser)
    loss = build_loss()
    if arguments.start:
        _load_pretrained_weights(loss, arguments.start)
    image_sampler = ExerciseImageSampler(WorksheetComposer.for_training(arguments.data, arguments.work / "fonts"))
    batch_sampler = BucketBatchSampler(image_sampler, VOCABULARY, _PIXELS_PER_BATCH)
    train_model(loss, batch_sampler, arguments.steps, arguments.work / "sums.pt", autoregressive=True)


if __name__ == "__main__":
    main()

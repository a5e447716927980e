"""Export a training checkpoint as the ONNX files that Inkwatch runs."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from inkwatch.layout.scale import WORKING_DPI
from inkwatch.models import WRITER_MODEL_FORMAT
from inkwatch.reading.sums.detector import CHANNEL_NAMES
from inkwatch_engines.model import BUNDLED_MODEL_DIRECTORY
from tools.train import exercises, layout, symbols
from tools.train.formula_ngrams import load_formula_specs
from tools.train.layout_pages import KINDS
from tools.train.networks import LayoutNetwork, SymbolNetwork
from tools.train.onnx_files import ExportSpec, Quantization, export_models, load_sample, load_state_dict, load_weights
from tools.train.readers.export import load_quantized_reader_specs
from tools.train.text.export import load_text_specs
from tools.train.text.line_export import load_line_specs
from tools.train.writer.network import HEIGHT, ORIENTATIONS, WIDTH, WriterOutputs, load_network

_LAYOUT_SLICE_SHAPE = (448, 896)  # three full-width slices cover an A4 or Letter page, so no seam splits a line
_SYMBOL_SLICE_SHAPE = (256, 256)
# The first convolution of each network has one input channel, and is faster in float32.
_QUANTIZED_WRITER_NODES = r"/network/(trunk/trunk\.[1-9]|shapes/)"
_QUANTIZED_LAYOUT_NODES = r"/network/(to8|to16|to32|up16|up8|up4/up4\.0|enlarge|Add_)"


class _LayoutOutputs(nn.Module):
    """Reduces the layout network's output to kind probabilities, line extents and orientation scores."""

    OUTPUT_NAMES = ("cells", "turns")

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, ink: Tensor) -> tuple[Tensor, Tensor]:
        kind_logits, extents, orientation_logits = self.network(ink).split(layout.CHANNEL_COUNTS, 1)
        cells = torch.cat([_apply_channel_softmax(kind_logits)[:, 1:], extents * layout.EXTENT_UNIT_PX], 1)
        return cells, 4 * _apply_channel_softmax(orientation_logits[:, :, ::2, ::2]).sum((2, 3))[:, 1:]


class _SymbolOutputs(nn.Module):
    """Outputs the center probability, confidence, class index and style embedding of each cell."""

    OUTPUT_NAMES = ("cells",)

    def __init__(self, network: SymbolNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, ink: Tensor) -> Tensor:
        features = self.network.extract_features(ink)
        logits, embeddings = self.network.classify_features(features.permute(0, 2, 3, 1))
        confidence, label = logits.softmax(-1).max(-1, keepdim=True)
        attributes = torch.cat([confidence, label.float(), embeddings], -1).permute(0, 3, 1, 2)
        return torch.cat([self.network.heat(features).sigmoid(), attributes], 1)


def _apply_channel_softmax(channels: Tensor) -> Tensor:
    """Compute the softmax over axis 1 without the two transposes of ONNX Runtime's Softmax operator."""
    exponentials = (channels - channels.amax(1, keepdim=True)).exp()
    return exponentials / exponentials.sum(1, keepdim=True)


def _tile_crops(crops: np.ndarray, window_shape: tuple[int, int]) -> np.ndarray:
    """Join `crops`, shaped (count, 1, side, side), into as many windows of `window_shape` as they fill."""
    row_count, column_count = np.array(window_shape) // crops.shape[2:]
    tiles = crops.reshape(row_count, column_count, -1, *crops.shape[1:])
    return np.block([list(row) for row in tiles])


def _load_layout_specs(checkpoint_path: Path) -> list[ExportSpec]:
    network = load_weights(LayoutNetwork(sum(layout.CHANNEL_COUNTS)), checkpoint_path)
    metadata = {
        "window": _LAYOUT_SLICE_SHAPE,
        "dpi": layout.DPI,
        "cell": layout.CELL_SIZE,
        "planes": [*KINDS[1:], "above", "below"],
    }
    windows = _tile_crops(load_sample(checkpoint_path), _LAYOUT_SLICE_SHAPE)
    return [ExportSpec(_LayoutOutputs(network), metadata, quantization=Quantization(_QUANTIZED_LAYOUT_NODES, windows))]


def _load_writer_specs(checkpoint_path: Path) -> list[ExportSpec]:
    """Return the writer model's spec. The file is usable once `tools.train.calibration.fit` has calibrated it."""
    metadata = {
        "format": WRITER_MODEL_FORMAT,
        "window": [HEIGHT, WIDTH],
        "dpi": WORKING_DPI,
        "orientations": ORIENTATIONS,
    }
    quantization = Quantization(_QUANTIZED_WRITER_NODES, load_sample(checkpoint_path) / 255)
    return [ExportSpec(WriterOutputs(load_network(checkpoint_path)), metadata, quantization=quantization)]


def _load_symbol_specs(checkpoint_path: Path) -> list[ExportSpec]:
    class_count = len(load_state_dict(checkpoint_path)["absent"])
    channels = ["centre", "confidence", "label", *["style"] * SymbolNetwork.DIMENSIONS]
    metadata = {
        "window": _SYMBOL_SLICE_SHAPE,
        "dpi": WORKING_DPI,
        "cell": symbols.CELL_SIZE,
        "planes": channels,
        "labels": class_count,
    }
    return [ExportSpec(_SymbolOutputs(load_weights(SymbolNetwork(class_count), checkpoint_path)), metadata)]


def _load_exercise_specs(checkpoint_path: Path) -> list[ExportSpec]:
    return [exercises.build_detector_spec(load_weights(LayoutNetwork(len(CHANNEL_NAMES)), checkpoint_path))]


_SPEC_LOADERS = {
    "layout": _load_layout_specs,
    "writer": _load_writer_specs,
    "symbols": _load_symbol_specs,
    "formulas": load_formula_specs,
    "exercises": _load_exercise_specs,
    "sums": load_quantized_reader_specs,
    "han": load_text_specs,
    "latin": load_text_specs,
    "lines": load_line_specs,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=_SPEC_LOADERS)
    parser.add_argument("--work", type=Path, default=Path("build"), help="directory of the checkpoint")
    parser.add_argument("--out", type=Path, default=BUNDLED_MODEL_DIRECTORY, help="output directory")
    parser.add_argument(
        "--float32", action="store_true", help="do not quantize the layout, writer or sums model to 8 bits"
    )
    arguments = parser.parse_args()
    specs = _SPEC_LOADERS[arguments.model](arguments.work / f"{arguments.model}.pt")
    if arguments.float32:
        specs = [replace(spec, quantization=None) for spec in specs]
    export_models(specs, arguments.out / f"{arguments.model}.onnx")


if __name__ == "__main__":
    main()

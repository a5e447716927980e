"""Export of a reader as three ONNX files: the encoder, the head for its selected cells, and one step of the decoder."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from inkwatch.reading import beam_search
from inkwatch.reading.encoder import CELL_SIZE_PX, MAX_CELL_COUNT, MAX_IMAGE_SHAPE
from tools.train.onnx_files import ExportSpec, Quantization, load_sample, load_state_dict, load_weights
from tools.train.readers.networks import (
    COVERAGE_KERNEL_SIZE,
    AttentionMemory,
    DecoderState,
    NetworkConfig,
    ReaderNetwork,
    compute_spatial_orders,
)

_STATE_TENSOR_NAMES = ("hidden", "coverage", "attention", "place")  # in the order of DecoderState's fields
_QUANTIZED_ENCODER_NODES = r"/encoder/(near/near\.[2-9]|far/|around/around\.0)"


class EncoderOutputs(nn.Module):
    """Outputs each cell's symbol probability and convolutional features."""

    OUTPUT_NAMES = ("heat", "features")

    def __init__(self, network: ReaderNetwork) -> None:
        super().__init__()
        self.encoder = network.encoder

    def forward(self, ink: Tensor) -> tuple[Tensor, Tensor]:
        features, heat_logits = self.encoder(ink)
        return heat_logits.sigmoid(), features


class CellOutputs(nn.Module):
    """Outputs the decoder's input, box offsets, log scale error and confidence of the cells that contain symbols."""

    OUTPUT_NAMES = ("values", "offsets", "log_scale_error", "confidence")

    def __init__(self, network: ReaderNetwork) -> None:
        super().__init__()
        self.encoder = network.encoder

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        values = self.encoder.values(features)
        return values, *self.encoder.predict_geometry(values), self.encoder.label(values).softmax(-1).amax(-1)


class DecoderStep(nn.Module):
    """Outputs the next token's log probabilities and the next state. All inputs are floats, as every device expects."""

    OUTPUT_NAMES = ("odds", *(f"next_{name}" for name in _STATE_TENSOR_NAMES))

    def __init__(self, network: ReaderNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(
        self, values: Tensor, heat: Tensor, boxes: Tensor, neighbors: Tensor, token: Tensor, *state: Tensor
    ) -> tuple[Tensor, ...]:
        decoder = self.network.decoder
        values = torch.cat([values[:, :1] + self.network.end, values[:, 1:]], 1)
        memory = AttentionMemory(
            values=values,
            heat=heat,
            boxes=boxes,
            neighbors=neighbors.long(),
            spatial_orders=compute_spatial_orders(boxes),
            keys=decoder.key(values),
        )
        logits, next_state = decoder(memory, DecoderState(*state), token.long(), self.network.encoder.label)
        return logits.log_softmax(-1), *next_state


def _build_encoder_metadata() -> dict[str, Any]:
    max_height, max_width = MAX_IMAGE_SHAPE
    return {
        "inputs": {"ink": [1, 1, "rows", "columns"]},
        "sizes": {"rows": (4 * CELL_SIZE_PX, 64, max_height), "columns": (4 * CELL_SIZE_PX, 256, max_width)},
    }


def _build_cell_metadata(network: ReaderNetwork) -> dict[str, Any]:
    channel_count = network.encoder.values[0].in_features
    return {"inputs": {"features": [1, "cells", channel_count]}, "sizes": {"cells": (1, 40, MAX_CELL_COUNT)}}


def _build_decoder_metadata(config: NetworkConfig, tokens: list[str], has_ink: list[bool]) -> dict[str, Any]:
    return {
        "inputs": {
            "values": ["pictures", "cells", config.feature_size],
            "heat": ["pictures", "cells"],
            "boxes": ["pictures", "cells", 4],
            "neighbours": ["pictures", "cells", COVERAGE_KERNEL_SIZE**2],
            "token": ["pictures", "guesses"],
            "hidden": ["pictures", "guesses", config.hidden_size],
            "coverage": ["pictures", "guesses", "cells"],
            "attention": ["pictures", "guesses", "cells"],
            "place": ["pictures", "guesses", 4],
        },
        "sizes": {
            "pictures": (1, 8, beam_search.MAX_BATCH_SIZE),
            "guesses": (1, 3, beam_search.BEAM_WIDTH),
            "cells": (2, 40, MAX_CELL_COUNT + 1),
        },
        "tokens": tokens,
        "unwritten": [token for token, is_visible in zip(tokens, has_ink, strict=True) if not is_visible],
        "state": config.hidden_size,
    }


def build_reader_specs(network: ReaderNetwork, tokens: list[str], has_ink: list[bool]) -> list[ExportSpec]:
    """Return the export specs of the encoder, the cell head and the decoder."""
    decoder_metadata = _build_decoder_metadata(network.decoder.config, tokens, has_ink)
    return [
        ExportSpec(EncoderOutputs(network), _build_encoder_metadata()),
        ExportSpec(CellOutputs(network), _build_cell_metadata(network), suffix="_cells"),
        ExportSpec(DecoderStep(network), decoder_metadata, suffix="_decoder"),
    ]


def load_reader_specs(checkpoint_path: Path) -> list[ExportSpec]:
    """Return the export specs of the network in a checkpoint of `ReaderLoss`."""
    extra_state = load_state_dict(checkpoint_path)["_extra_state"]
    config = NetworkConfig.from_dict(extra_state["design"])
    network = load_weights(ReaderNetwork(config, extra_state["written"]), checkpoint_path)
    return build_reader_specs(network, extra_state["tokens"], extra_state["written"])


def load_quantized_reader_specs(checkpoint_path: Path) -> list[ExportSpec]:
    """Return `load_reader_specs` with the encoder's convolutions in 8 bits, calibrated on the last training batch."""
    encoder, *others = load_reader_specs(checkpoint_path)
    return [
        replace(encoder, quantization=Quantization(_QUANTIZED_ENCODER_NODES, load_sample(checkpoint_path))),
        *others,
    ]

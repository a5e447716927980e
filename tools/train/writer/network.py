"""The writer networks. Each takes ink from 0 to 1, shaped (windows, 1, HEIGHT, WIDTH) at 150 dpi."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from inkwatch.features.records import SCRIPT_CLASSES
from tools.train.networks import ResidualBlock, build_conv_block, normalize_contrast

HEIGHT, WIDTH = 48, 160
IDENTITY_DIMENSIONS = 128
GEOMETRY = ("log_size", "log_width", "slant")
ORIENTATIONS = ("upright", "mirrored", "mirrored_upside_down", "upside_down")
ATTRIBUTE_SIZES = (len(GEOMETRY), len(SCRIPT_CLASSES), len(ORIENTATIONS))


class WindowDescription(NamedTuple):
    """The outputs for a batch of windows.

    `identity` is a unit vector for the letter forms, trained to ignore `geometry`, which has the columns of `GEOMETRY`.
    """

    identity: Tensor
    geometry: Tensor
    script_logits: Tensor
    orientation_logits: Tensor


class _BasicBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.body = nn.Sequential(build_conv_block(channels, channels), build_conv_block(channels, channels)[:2])
        nn.init.constant_(self.body[1][1].weight, 0.2)

    def forward(self, features: Tensor) -> Tensor:
        return (features + self.body(features)).relu()


def _build_trunk(size: str) -> tuple[list[nn.Module], int, int]:
    """Return the layers, their output channel count, and the channel count to pool."""
    conv = build_conv_block
    if size == "small":
        layers = [conv(1, 32, 5, 2), conv(32, 64, 3, 2), ResidualBlock(64), conv(64, 96, 3, 2)]
        return [*layers, ResidualBlock(96), ResidualBlock(96), conv(96, 192, 3, 2), conv(192, 192, 1)], 192, 768
    layers = [conv(1, 48, 5, 2), conv(48, 128, 3, 2), *(_BasicBlock(128) for _ in range(2))]
    return [*layers, conv(128, 256, 3, 2), *(_BasicBlock(256) for _ in range(4))], 256, 1536


class WriterNetwork(nn.Module):
    """Describes the hand in a window. `size` is small, for the product, or large, for a teacher.

    Local shapes are pooled without their order, so the outputs describe how, not what, was written.
    """

    def __init__(self, size: str) -> None:
        super().__init__()
        layers, channel_count, pooled_count = _build_trunk(size)
        self.trunk = nn.Sequential(*layers)
        self.attention = nn.Conv2d(channel_count, 1, 1)
        self.shapes = build_conv_block(channel_count, pooled_count, 1)
        self.project = nn.Sequential(
            nn.Linear(pooled_count, IDENTITY_DIMENSIONS, bias=False), nn.BatchNorm1d(IDENTITY_DIMENSIONS)
        )
        self.attributes = nn.Linear(pooled_count, sum(ATTRIBUTE_SIZES))

    def pool_features(self, ink: Tensor) -> Tensor:
        features = self.trunk(normalize_contrast(ink))
        weights = self.attention(features).sigmoid()
        return (self.shapes(features) * weights).mean((2, 3)) / (weights.mean((2, 3)) + 0.01)

    def forward(self, ink: Tensor) -> WindowDescription:
        pooled = self.pool_features(ink)
        attributes = self.attributes(pooled).float().split(ATTRIBUTE_SIZES, 1)
        return WindowDescription(functional.normalize(self.project(pooled).float()), *attributes)


class WriterOutputs(nn.Module):
    """The outputs of the model file. An embedding is the identity vector followed by the geometry."""

    OUTPUT_NAMES = ("embedding", "script", "orientation")

    def __init__(self, network: WriterNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, ink: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        identity, geometry, script_logits, orientation_logits = self.network(ink)
        return torch.cat([identity, geometry], 1), script_logits.softmax(1), orientation_logits.softmax(1)


def load_network(checkpoint: Path) -> WriterNetwork:
    saved = torch.load(checkpoint, map_location="cpu")
    network = WriterNetwork(saved["size"])
    network.load_state_dict(saved["network"])
    return network.eval()

"""The text network: a backbone, a grid head that detects characters and their order, and a classification head.

The attribute names of the modules are keys in checkpoints and ONNX files, so they must not change.
"""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from inkwatch.reading.text.grid import (
    ANCHOR_CHANNELS,
    CHANNEL_COUNT,
    DIRECTION_CHANNELS,
    FLAG_CHANNELS,
    HEAT_CHANNEL,
    PATCH_SIZE,
)
from tools.train.networks import ResidualBlock, build_conv_block

FEATURE_SIZE = 96

_CLASS_EMBEDDING_SIZE = 256
_METADATA_KEYS = {
    "characters": "characters",
    "character_size_px": "size",
    "character_to_component_ratio": "size_of_marks",
    "min_patch_size_px": "least_patch",
    "late_block_count": "late_layers",
    "classifier_channels": "widths",
}


@dataclass(frozen=True)
class TextNetworkConfig:
    """The character set, input scale and architecture of a text reader."""

    characters: str
    character_size_px: int
    character_to_component_ratio: float  # typical character size / typical height of a connected component
    min_patch_size_px: int
    late_block_count: int
    classifier_channels: list[int]

    def to_dict(self) -> dict[str, Any]:
        """Return the configuration with the keys that checkpoints and ONNX metadata use."""
        return {key: getattr(self, field) for field, key in _METADATA_KEYS.items()}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Parse the result of `to_dict`."""
        return cls(**{field: stored[key] for field, key in _METADATA_KEYS.items()})


class Backbone(nn.Module):
    """The convolutional feature extractor and its grid head."""

    def __init__(self, config: TextNetworkConfig) -> None:
        super().__init__()
        self.near = nn.Sequential(
            build_conv_block(1, 24, 5, 2),
            build_conv_block(24, 48, 3, 2),
            ResidualBlock(48),
            build_conv_block(48, FEATURE_SIZE, 3, 2),
            ResidualBlock(FEATURE_SIZE),
        )
        self.far = nn.Sequential(
            build_conv_block(FEATURE_SIZE, 64, 3, 2),
            ResidualBlock(64),
            ResidualBlock(64, dilation=2),
            build_conv_block(64, FEATURE_SIZE, 1)[:2],
            nn.Upsample(scale_factor=2),
        )
        self.late = nn.Sequential(*(ResidualBlock(FEATURE_SIZE) for _ in range(config.late_block_count)))
        self.grid = nn.Sequential(
            build_conv_block(FEATURE_SIZE, 48), build_conv_block(48, 64, 1), nn.Conv2d(64, CHANNEL_COUNT, 1)
        )
        self.grid[2].bias.data[HEAT_CHANNEL] = -3

    def forward(self, ink: Tensor) -> tuple[Tensor, Tensor]:
        """Return the output grid, and each cell's features with the channels last."""
        local_features = self.near(ink)
        features = self.late(local_features + self.far(local_features))
        return self.grid(features), features.permute(0, 2, 3, 1)


class ClassHead(nn.Module):
    """Classifies a square patch of backbone features around each detected character."""

    def __init__(self, config: TextNetworkConfig) -> None:
        super().__init__()
        channels = (FEATURE_SIZE, *config.classifier_channels, _CLASS_EMBEDDING_SIZE)
        self.body = nn.Sequential()
        for in_channels, out_channels, kernel_size in zip(
            channels[:-1], channels[1:], (3, 3, PATCH_SIZE - 4), strict=True
        ):
            convolution = nn.Conv2d(in_channels, out_channels, kernel_size, bias=False)
            self.body.append(nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU()))
        self.body[-1] = self.body[-1][:2]  # the last block has no ReLU
        self.label = nn.Linear(_CLASS_EMBEDDING_SIZE, len(config.characters))

    def forward(self, patches: Tensor) -> Tensor:
        """Return the class logits of `patches`, whose shape is (characters, patch size, patch size, features)."""
        return self.label(self.body(patches.permute(0, 3, 1, 2)).flatten(1))


class TextNetwork(nn.Module):
    """The backbone and the classification head, which run as separate models."""

    def __init__(self, config: TextNetworkConfig) -> None:
        super().__init__()
        self.config = config
        self.backbone = Backbone(config)
        self.classes = ClassHead(config)


class TextLoss(nn.Module):
    """The sum of the classification loss and the grid losses. Cells without ground truth have zero weight."""

    def __init__(self, network: TextNetwork) -> None:
        super().__init__()
        self.network = network

    def get_extra_state(self) -> dict[str, Any]:
        return self.network.config.to_dict()

    def set_extra_state(self, state: dict[str, Any]) -> None:
        if different_keys := [key for key, value in self.get_extra_state().items() if state[key] != value]:
            raise ValueError(
                f"the checkpoint's configuration differs in {different_keys}; use another --work directory"
            )

    def forward(
        self,
        ink: Tensor,
        targets: Tensor,
        weights: Tensor,
        patch_indices: Tensor,
        patch_weights: Tensor,
        labels: Tensor,
    ) -> Tensor:
        grid, features = self.network.backbone(ink)
        grid = grid.float()
        heat_weights, character_weights, path_weights = weights.split(1, 1)
        binary_channels = slice(HEAT_CHANNEL, FLAG_CHANNELS.stop)
        binary_losses = functional.binary_cross_entropy_with_logits(
            grid[:, binary_channels], targets[:, binary_channels], reduction="none"
        )
        direction_loss = -(
            grid[:, DIRECTION_CHANNELS].log_softmax(1) * targets[:, DIRECTION_CHANNELS] * path_weights
        ).sum()
        regression_loss = ((grid - targets)[:, ANCHOR_CHANNELS.start :].abs() * character_weights).sum()
        heat_loss = (binary_losses[:, :1] * heat_weights).sum()
        flag_loss = (binary_losses[:, 1:] * character_weights).sum()
        grid_loss = heat_loss + 0.5 * flag_loss + 0.1 * direction_loss + regression_loss
        patches = (
            (features.flatten(0, 2)[patch_indices] * patch_weights[..., None])
            .sum(2)
            .unflatten(1, (PATCH_SIZE, PATCH_SIZE))
        )
        class_loss = functional.cross_entropy(self.network.classes(patches), labels, label_smoothing=0.03)
        return class_loss + grid_loss / torch.clamp(character_weights.sum(), min=100)

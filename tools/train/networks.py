"""The convolutional networks. Each takes ink from 0 to 1 with shape (windows, 1, height, width).

The attribute names of the modules are keys in checkpoints and ONNX files, so they must not change.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional


def build_conv_block(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    """Return a convolution, a batch norm and a ReLU, padded so that the output size is the input size / `stride`."""
    padding = (dilation * (kernel_size - 1) + 1 - stride + 1) // 2
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, dilation, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


def normalize_contrast(ink: Tensor) -> Tensor:
    """Scale each window so that its darkest stroke is near 1, which removes the difference between pens."""
    return ink / (ink.amax((2, 3), keepdim=True) + 0.05)


class ResidualBlock(nn.Module):
    """A convolution and a batch norm with a skip connection."""

    def __init__(self, channels: int, dilation: int = 1) -> None:
        super().__init__()
        self.body = build_conv_block(channels, channels, dilation=dilation)[:2]

    def forward(self, features: Tensor) -> Tensor:
        return (features + self.body(features)).relu()


class SymbolNetwork(nn.Module):
    """Predicts, for each cell of 8x8 pixels, a symbol center logit, class logits and a unit style embedding."""

    DIMENSIONS = 32

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.trunk = nn.Sequential(
            build_conv_block(1, 24, 5, 2),
            build_conv_block(24, 48, 3, 2),
            ResidualBlock(48),
            build_conv_block(48, 96, 3, 2),
            ResidualBlock(96),
            ResidualBlock(96),
        )
        self.heat = nn.Conv2d(96, 1, 3, padding=1)
        self.hidden = nn.Sequential(nn.Linear(96, 384), nn.ReLU())
        self.label = nn.Linear(384, class_count)
        self.style = nn.Linear(384, self.DIMENSIONS)

    def extract_features(self, ink: Tensor) -> Tensor:
        return self.trunk(normalize_contrast(ink))

    def classify_features(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the class logits and style embeddings of `features`, which has its channels last."""
        hidden = self.hidden(features)
        return self.label(hidden), functional.normalize(self.style(hidden).float(), dim=-1)


class LayoutNetwork(nn.Module):
    """A small U-Net with one output cell for every 4x4 pixels."""

    def __init__(self, out_channels: int) -> None:
        super().__init__()
        self.to4 = build_conv_block(1, 32, 8, 4)
        self.to8 = nn.Sequential(build_conv_block(32, 48, 3, 2), ResidualBlock(48))
        self.to16 = nn.Sequential(build_conv_block(48, 64, 3, 2), ResidualBlock(64))
        self.to32 = nn.Sequential(build_conv_block(64, 64, 3, 2), ResidualBlock(64), ResidualBlock(64, 2))
        self.up16 = nn.Sequential(ResidualBlock(64), build_conv_block(64, 48, 1))
        self.up8 = build_conv_block(48, 32)
        self.up4 = nn.Sequential(build_conv_block(32, 16), nn.Conv2d(16, out_channels, 1))
        self.enlarge = nn.Upsample(scale_factor=2)

    def forward(self, ink: Tensor) -> Tensor:
        stride4 = self.to4(torch.sqrt(ink + 0.01) - 0.1)  # the square root amplifies faint strokes
        stride8 = self.to8(stride4)
        stride16 = self.to16(stride8)
        stride16 = self.up16(stride16 + self.enlarge(self.to32(stride16)))
        stride8 = self.up8(stride8 + self.enlarge(stride16))
        return self.up4(stride4 + self.enlarge(stride8))

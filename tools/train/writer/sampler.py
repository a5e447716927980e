"""Samples batches of training windows on the device. The windows of a group share one writer and one occasion."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from inkwatch.features.records import SCRIPT_CLASSES
from tools.data.holdout import is_holdout
from tools.train.writer.degradation import BatchRandom, build_coordinates, degrade_windows
from tools.train.writer.network import ORIENTATIONS
from tools.train.writer.rendering import PEN_WIDTHS, STRIP_HEIGHT
from tools.train.writer.strips import SCRIPT_LABELS, StripFile

GROUP_SIZE = 4

_ORIENTATION_SIGNS = ((1, 1), (-1, 1), (1, -1), (-1, -1))  # of x and y, in the order of ORIENTATIONS
_ORIENTATION_PROBABILITIES = (0.79, 0.07, 0.07, 0.07)
# The sigmas of one hand between occasions and between windows, in the order of GEOMETRY.
_GEOMETRY_SIGMAS = ((0.18, 0.04), (0.14, 0.03), (0.19, 0.025))
_MAX_COLUMN_OFFSET = 230
_GROUP_FRACTIONS = {
    "prose": 0.42,
    "historic": 0.02,
    "cyrillic": 0.13,
    "maths": 0.04,
    "formulas": 0.07,
    "recombined": 0.08,
    "other": 0.12,
    "words": 0.03,
    "synthetic": 0.05,
    "unattributed": 0.04,
}
# Enlarged scans and noisy labels count for less; scans with their real size and ink count for more.
_BANK_WEIGHTS = {"bressay": 0.5, "chd_exam_essays_noisy": 0.4, "csafe": 1.5, "copiste": 1.3}
_MAX_WEIGHTED_CENTER_COUNT = 8000
_MERGED_GROUPS = ("cyrillic", "maths")  # their banks are too small to be domains


class Batch(NamedTuple):
    """`writers` and `orientations` have an entry for each group; the others have one for each window.

    `geometry` is the change that was applied. `script_weights` says how well each script class fits.
    """

    windows: Tensor
    writers: Tensor
    orientations: Tensor
    geometry: Tensor
    script_weights: Tensor


class WindowSampler:
    """Holds all strips side by side in one tensor. Writer i owns `counts[i]` centers, from `offsets[i]`."""

    def __init__(self, directory: Path, files: Sequence[StripFile], device: torch.device) -> None:
        self.files = files
        starts = np.cumsum([_MAX_COLUMN_OFFSET, *(file.width for file in files)])
        shape = len(PEN_WIDTHS), STRIP_HEIGHT, int(starts[-1]) + _MAX_COLUMN_OFFSET
        self._pixels = torch.zeros(shape, dtype=torch.uint8, device=device)
        for start, file in zip(starts, files, strict=False):
            self._pixels[:, :, start : start + file.width] = torch.from_numpy(np.load(directory / file.file_name))
        centers = [file.centers + start for start, file in zip(starts, files, strict=False)]
        self._centers = torch.tensor(np.concatenate(centers), device=device)
        self._labels = torch.tensor(np.concatenate([file.labels for file in files]), device=device).long()
        self._counts = torch.tensor([len(file.centers) for file in files], device=device)
        self._offsets = self._counts.cumsum(0) - self._counts
        weights = [[label.get(name, 0.0) for name in SCRIPT_CLASSES] for label in SCRIPT_LABELS.values()]
        self._script_weights = torch.tensor(weights, device=device).float()
        self._signs = torch.tensor(_ORIENTATION_SIGNS, device=device).float()
        self._orientation_probabilities = torch.tensor(_ORIENTATION_PROBABILITIES, device=device)
        self.writer_weights = torch.tensor(self._compute_writer_weights(), device=device)
        # Hebrew and Arabic run from right to left, and would teach that upright writing looks mirrored.
        self.is_left_to_right = torch.tensor([file.group != "other" for file in files], device=device)
        # Writers compete only within a domain, so that telling scripts or data sets apart lowers no loss.
        domains = [file.group if file.group in _MERGED_GROUPS else file.bank for file in files]
        self.writer_domains = torch.tensor(np.unique(domains, return_inverse=True)[1], device=device)

    def _compute_writer_weights(self) -> np.ndarray:
        """Return each writer's sampling weight, which is 0 for holdout writers."""
        groups = np.array([file.group for file in self.files])
        weights = np.array([min(len(file.centers), _MAX_WEIGHTED_CENTER_COUNT) ** 0.6 for file in self.files])
        weights *= [0 if is_holdout(file.name) else _BANK_WEIGHTS.get(file.bank, 1) for file in self.files]
        for group in set(groups[weights > 0]):
            weights[groups == group] *= _GROUP_FRACTIONS.get(group, 0.05) / weights[groups == group].sum()
        return weights

    def _interpolate(self, pens: Tensor, centers: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """Sample the strips bilinearly, at columns `centers + x` and rows `y`."""
        is_inside = (y >= 0) & (y <= STRIP_HEIGHT - 1)
        x, y = x.clamp(1 - _MAX_COLUMN_OFFSET, _MAX_COLUMN_OFFSET - 2), y.clamp(0, STRIP_HEIGHT - 1.001)
        columns, rows, stride = x.floor(), y.floor(), self._pixels.shape[2]
        index = (pens * STRIP_HEIGHT + rows.long()) * stride + centers + columns.long()
        pixels, x_fraction = self._pixels.view(-1), x - columns
        top = torch.lerp(pixels[index].float(), pixels[index + 1].float(), x_fraction)
        bottom = torch.lerp(pixels[index + stride].float(), pixels[index + stride + 1].float(), x_fraction)
        return torch.lerp(top, bottom, y - rows) * is_inside / 255

    def sample_groups(
        self, writers: Tensor, orientations: Tensor, group_size: int, span: tuple[float, float] = (0, 1)
    ) -> Batch:
        """Sample `group_size` windows of each of `writers`, from the fraction `span` of each one's writing."""
        random = BatchRandom(len(writers), group_size, writers.device)
        owners, signs = random.expand_groups(writers), self._signs[random.expand_groups(orientations)]
        index = self._offsets[owners] + (random.draw_per_window(*span) * 0.9999 * self._counts[owners]).long()
        log_size, log_width, slant = (random.draw_jitter(*sigmas) for sigmas in _GEOMETRY_SIGMAS)
        # Most writing leans right, so a mirror image is leaned back: the slant alone must not tell the orientation.
        slant = slant + 0.3 * (signs.prod(-1) < 0) * (random.draw_per_group() < 0.7)

        x, y = build_coordinates(writers.device)
        elasticity = random.draw_per_group(0, 0.8)
        source_x = signs[..., 0] * (x + slant * y) / (log_size + log_width).exp() + random.draw_per_window(-2, 2)
        source_y = signs[..., 1] * (y + random.draw_jitter(0, 0.015) * x) / log_size.exp() + random.draw_jitter(1, 2.4)
        source_x = source_x + elasticity * random.draw_smooth_noise(4, 12)
        source_y = source_y + elasticity * random.draw_smooth_noise(4, 12) + STRIP_HEIGHT / 2
        pens = torch.where(random.draw_per_group() < 0.35, 0, random.draw_per_group(1, len(PEN_WIDTHS) - 0.001).long())
        ink = self._interpolate(pens, self._centers[index], source_x, source_y)
        return Batch(
            windows=degrade_windows(ink, random)[:, None],
            writers=writers,
            orientations=orientations,
            geometry=torch.cat([log_size, log_width, slant], 1)[..., 0],
            script_weights=self._script_weights[self._labels[index.flatten()]],
        )

    def draw_classes(self, group_count: int) -> tuple[Tensor, Tensor]:
        """Return random training writers, and an index into `ORIENTATIONS` for each."""
        writers = torch.multinomial(self.writer_weights, group_count, replacement=True)
        return writers, torch.multinomial(self._orientation_probabilities, group_count, replacement=True)

    @property
    def class_count(self) -> int:
        """Each orientation of a writer is a class of its own."""
        return len(self.files) * len(ORIENTATIONS)

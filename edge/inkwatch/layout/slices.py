"""Runs a network on overlapping slices of a page and stitches its output maps."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from inkwatch.layout.scale import INK_LEVEL, WORKING_DPI
from inkwatch.protocol.results import PixelBox
from inkwatch_engines.device import Device, ImageHandle, Tensors
from inkwatch_engines.model import Model
from inkwatch_engines.windows import make_window

DEFAULT_OVERLAP_PX = 64
LINE_VOTE_COUNT = 250  # the orientation votes of about one line of writing

_MAX_NETWORK_STRIDE = 32  # slices that start at multiples of it give equal outputs where they overlap
_MIN_INK_PIXEL_COUNT = 20
_MIN_UPRIGHT_FRACTION = 0.93


@dataclass(frozen=True)
class DetectionMaps:
    """The layout network's outputs for one page. Lengths are in working pixels.

    `channels` holds, per cell, the probability of each kind of content and the line's extent `above` and `below`.
    `slice_votes[i, n]` counts the text cells of slice i that are rotated n quarter turns counterclockwise from upright.
    """

    channels: dict[str, np.ndarray]
    slice_votes: np.ndarray
    cell_size: float

    @property
    def orientation_votes(self) -> np.ndarray:
        return self.slice_votes.sum(0)

    @property
    def upright_fraction(self) -> float:
        return float(self.orientation_votes[0] / (self.slice_votes.sum() + 1))

    @property
    def is_blank(self) -> bool:
        """Whether no slice had enough ink to be run."""
        return not len(self.slice_votes)

    @property
    def is_upright(self) -> bool:
        """Whether there is about a line of text or more, and nearly all of it is upright."""
        return bool(self.orientation_votes[0] > LINE_VOTE_COUNT) and self.upright_fraction > _MIN_UPRIGHT_FRACTION

    def sum_channels(self, *names: str) -> np.ndarray:
        return reduce(np.add, (self.channels[name] for name in names))


class _SliceSpan(NamedTuple):
    """A slice along one axis. Its output is kept from `keep_start` to `keep_end`, the middles of its overlaps."""

    start: int
    keep_start: int
    keep_end: int


def compute_slice_starts(length: int, slice_size: int, overlap: int) -> list[int]:
    """Return evenly spaced slice offsets. The last slice is shifted back so that it ends at `length`."""
    return [*range(0, length - slice_size, slice_size - overlap), max(0, length - slice_size)]


def _compute_spans(length: float, slice_size: int, overlap: int) -> list[_SliceSpan]:
    padded_length = int(np.ceil(length / _MAX_NETWORK_STRIDE)) * _MAX_NETWORK_STRIDE
    starts = compute_slice_starts(padded_length, slice_size, overlap)
    seams = [0, *((start + slice_size + next_start) // 2 for start, next_start in pairwise(starts)), padded_length]
    return [_SliceSpan(start, *kept_range) for start, kept_range in zip(starts, pairwise(seams), strict=True)]


def run_sliced(
    device: Device,
    model: Model,
    device_image: ImageHandle,
    image_shape: tuple[int, ...],
    should_process: Callable[[PixelBox], bool],
) -> tuple[np.ndarray, Tensors]:
    """Run `model` on each slice whose kept box, in image pixels, `should_process` accepts.

    Return the stitched `cells` output, which is 0 in skipped slices, and the other outputs with one row per slice.
    """
    cell_size = model.metadata["cell"]
    step = WORKING_DPI / model.metadata["dpi"]  # image pixels per network pixel
    overlap = model.metadata.get("overlap", DEFAULT_OVERLAP_PX)
    slice_height, slice_width = model.window_shape
    rows = _compute_spans(image_shape[0] / step, slice_height, overlap)
    columns = _compute_spans(image_shape[1] / step, slice_width, overlap)
    slices = [
        (row, column)
        for row, column in product(rows, columns)
        if should_process(
            (
                int(column.keep_start * step),
                int(row.keep_start * step),
                int(column.keep_end * step),
                int(row.keep_end * step),
            )
        )
    ]
    grid_shape = rows[-1].keep_end // cell_size, columns[-1].keep_end // cell_size
    channels = np.zeros((len(model.metadata["planes"]), *grid_shape), np.float32)
    if not slices:
        return channels, {}
    center_offset = (step - 1) / 2
    windows = [
        make_window(column.start * step + center_offset, row.start * step + center_offset, slice_width, step)
        for row, column in slices
    ]
    outputs = device.run_windows(model, device_image, np.array(windows))
    for cells, spans in zip(outputs.pop("cells"), slices, strict=True):
        (y, top, bottom), (x, left, right) = np.array(spans) // cell_size
        channels[:, top:bottom, left:right] = cells[:, top - y : bottom - y, left - x : right - x]
    return channels, outputs


def has_ink(ink: np.ndarray, box: PixelBox) -> bool:
    x0, y0, x1, y1 = box
    return bool(np.count_nonzero(ink[y0:y1, x0:x1] > INK_LEVEL) >= _MIN_INK_PIXEL_COUNT)


def run_layout_network(device: Device, model: Model, ink: np.ndarray, device_image: ImageHandle) -> DetectionMaps:
    """Run the layout network on the slices of `ink` that are not blank. `device_image` is the uploaded `ink`."""
    stitched, slice_outputs = run_sliced(device, model, device_image, ink.shape, partial(has_ink, ink))
    channels = dict(zip(model.metadata["planes"], stitched, strict=True))
    step = WORKING_DPI / model.metadata["dpi"]
    channels["above"] *= step
    channels["below"] *= step
    return DetectionMaps(
        channels=channels,
        slice_votes=slice_outputs["turns"] if slice_outputs else np.zeros((0, 4)),
        cell_size=model.metadata["cell"] * step,
    )

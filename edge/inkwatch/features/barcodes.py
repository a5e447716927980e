"""Reads the barcodes and matrix codes of a page.

Decoding a whole page costs as much as the networks do. A code is about half ink, which writing and print rarely are,
so only the densest regions are decoded, each rotated to its own axes.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np
import zxingcpp

_SAMPLES_PER_INCH = (100, 25)  # The second is for codes so large that their spaces look like paper.
_CELL_SAMPLES = 4  # At the first sampling rate, a cell is about 1 mm wide.
_INK_AND_PAPER_PERCENTILES = (0.1, 50)
_INK_CONTRAST_RANGE = (15, 50)
_DENSITY_WINDOW_CELLS = 5
_MIN_DENSITY = 0.3
_TYPICAL_DENSITY = 0.5
_MIN_SIDE_CELLS = 3
_MAX_GAP_CELLS = 2
_MAX_SIDE_CELLS = 60
_TYPICAL_WIDTH_CELLS = 10
_MAX_REGION_COUNT = 30
_MIN_BARCODE_LENGTH_CELLS = 8
_MAX_BAR_HEIGHT_CELLS = 20
_BARCODE_MARGIN_CELLS = 30  # Wide spaces can split a barcode into several regions.
_LINES_PER_CELL = 2
_SCAN_LINE_CELL_SIZE = 28
_SHARPENING_WIDTH = 19
_MATRIX_MARGIN_CELLS = 4
_DECODED_CELL_SIZE = 12
_MAX_SQUARE_COUNT = 6  # Matrix codes cost the most to decode, so fewer regions are tried.
_MAX_OBLONG_COUNT = 2
_LINEAR_FORMATS = zxingcpp.BarcodeFormats(zxingcpp.BarcodeFormat.AllLinear)
_MATRIX_FORMATS = zxingcpp.BarcodeFormats(zxingcpp.BarcodeFormat.AllMatrix)


class _Region(NamedTuple):
    """A rotated rectangle, in cells. `angle` is the direction of its `length`, in degrees."""

    x: float
    y: float
    length: float
    width: float
    angle: float

    @property
    def is_square(self) -> bool:
        return self.length <= 1.5 * self.width

    def transpose(self) -> _Region:
        return _Region(self.x, self.y, self.width, self.length, self.angle + 90)


def _compute_ink_fractions(samples: np.ndarray) -> np.ndarray:
    """Return the fraction of ink in each cell, from 0 to 255."""
    ink_level, paper_level = np.percentile(samples[::7, ::7], _INK_AND_PAPER_PERCENTILES)
    contrast = np.clip((paper_level - ink_level) / 3, *_INK_CONTRAST_RANGE)
    _, ink = cv2.threshold(samples, float(paper_level - contrast), 255, cv2.THRESH_BINARY_INV)
    return cv2.resize(ink, None, fx=1 / _CELL_SAMPLES, fy=1 / _CELL_SAMPLES, interpolation=cv2.INTER_AREA)


def _find_dense_regions(ink_fractions: np.ndarray) -> list[_Region]:
    """Return the regions that may hold a code, the densest, widest and most rectangular first."""
    is_dense = cv2.blur(ink_fractions, (_DENSITY_WINDOW_CELLS,) * 2) > 255 * _MIN_DENSITY
    mask = cv2.morphologyEx(is_dense.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((_MAX_GAP_CELLS + 1,) * 2, np.uint8))
    mask = cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones((_MIN_SIDE_CELLS,) * 2, np.uint8))
    contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    ranked_regions = []
    for contour in contours:
        (x, y), (length, width), angle = cv2.minAreaRect(contour)
        region = _Region(x + 0.5, y + 0.5, length + 1, width + 1, angle)
        fill = cv2.contourArea(contour) / (region.length * region.width)
        region = region if length >= width else region.transpose()
        left, top, box_width, box_height = cv2.boundingRect(contour)
        box = np.s_[top : top + box_height, left : left + box_width]
        ink_fraction = cv2.mean(ink_fractions[box], mask[box])[0] / 255
        center = ink_fractions[max(round(y) - 1, 0) : round(y) + 2, max(round(x) - 1, 0) : round(x) + 2]
        is_registration_mark = region.length <= _TYPICAL_WIDTH_CELLS and center.min() == 255
        if region.width <= _MAX_SIDE_CELLS and not is_registration_mark:  # A dark border encloses the whole page.
            ink_excess = min(ink_fraction, _TYPICAL_DENSITY) - _MIN_DENSITY
            ranked_regions.append((fill * ink_excess * min(region.width, _TYPICAL_WIDTH_CELLS), region))
    return [region for _, region in sorted(ranked_regions, reverse=True)[:_MAX_REGION_COUNT]]


def _decode(crop: np.ndarray, formats: zxingcpp.BarcodeFormats) -> list[zxingcpp.Barcode]:
    # The scan lines already follow a barcode, but the Data Matrix detector needs to search in every direction.
    try_rotate = formats is _MATRIX_FORMATS
    return zxingcpp.read_barcodes(crop, formats, try_rotate=try_rotate, try_downscale=False, try_invert=False)


def _sharpen_bars(lines: np.ndarray) -> np.ndarray:
    """Average neighboring scan lines, which evens out ragged edges, and amplify the thin bars."""
    lines = cv2.blur(lines, (1, 3))
    return cv2.addWeighted(lines, 2, cv2.blur(lines, (_SHARPENING_WIDTH, 1)), -1, 0)


class _RegionDecoder:
    """Decodes regions of the page `gray`, on which a cell is `cell_size` pixels wide."""

    def __init__(self, gray: np.ndarray, cell_size: int) -> None:
        self._gray = gray
        self._cell_size = cell_size

    def _crop(self, region: _Region, margins: tuple[int, int], scales: tuple[int, int]) -> np.ndarray:
        """Return `region` with its length along the rows. `margins` are in cells, and `scales` in pixels a cell."""
        size = ((np.array([region.length, region.width]) + 2 * np.array(margins)) * scales).astype(int)
        cos, sin = math.cos(math.radians(region.angle)), math.sin(math.radians(region.angle))
        axes = np.array([[cos, -sin], [sin, cos]]) * self._cell_size / scales
        origin = np.array([region.x, region.y]) * self._cell_size - axes @ (size / 2)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        transform = np.column_stack([axes, origin])
        return cv2.warpAffine(self._gray, transform, size.tolist(), flags=flags, borderMode=cv2.BORDER_REPLICATE)

    def read_linear_codes(self, region: _Region) -> set[str]:
        """Scan lines along `region`, and across it too if its bars may run either way."""
        texts: set[str] = set()
        if region.length < _MIN_BARCODE_LENGTH_CELLS:
            return texts
        is_wide = region.width > min(_MAX_BAR_HEIGHT_CELLS, region.length / 2)
        for axis in (region, region.transpose()) if is_wide else (region,):
            lines = self._crop(axis, (_BARCODE_MARGIN_CELLS, 0), (_SCAN_LINE_CELL_SIZE, _LINES_PER_CELL))
            barcodes = _decode(lines, _LINEAR_FORMATS) or _decode(_sharpen_bars(lines), _LINEAR_FORMATS)
            texts.update(barcode.text for barcode in barcodes)
        return texts

    def read_matrix_codes(self, region: _Region) -> set[str]:
        """Decode `region`, and if it is square try the page's axes too: a small region's angle is imprecise."""
        side = max(region.length, region.width)
        for square in (region, _Region(region.x, region.y, side, side, 0))[: 1 + region.is_square]:
            crop = self._crop(square, (_MATRIX_MARGIN_CELLS,) * 2, (_DECODED_CELL_SIZE,) * 2)
            if barcodes := _decode(crop, _MATRIX_FORMATS):
                return {barcode.text for barcode in barcodes}
        return set()


def _read_at_stride(gray: np.ndarray, stride: int) -> set[str]:
    """Return the texts of the codes that can be located in every `stride`th row and column of `gray`."""
    cell_size = stride * _CELL_SAMPLES
    rows, columns = (side // cell_size for side in gray.shape)
    if not (rows and columns):
        return set()
    samples = np.ascontiguousarray(gray[: rows * cell_size : stride, : columns * cell_size : stride])
    decoder = _RegionDecoder(gray, cell_size)
    texts: set[str] = set()
    other_regions = []
    for region in _find_dense_regions(_compute_ink_fractions(samples)):
        linear_texts = decoder.read_linear_codes(region)
        texts |= linear_texts
        if not linear_texts or region.width > _MAX_BAR_HEIGHT_CELLS:
            other_regions.append(region)
    squares = [region for region in other_regions if region.is_square][:_MAX_SQUARE_COUNT]
    oblongs = [region for region in other_regions if not region.is_square][:_MAX_OBLONG_COUNT]
    return texts.union(*map(decoder.read_matrix_codes, squares + oblongs))


def read_barcodes(gray: np.ndarray, dpi: float) -> tuple[str, ...]:
    """Return the distinct texts, sorted, of the codes in `gray`, which is dark on light at about `dpi`."""
    strides = {max(round(dpi / samples_per_inch), 1) for samples_per_inch in _SAMPLES_PER_INCH}
    return tuple(sorted(set().union(*(_read_at_stride(gray, stride) for stride in strides))))

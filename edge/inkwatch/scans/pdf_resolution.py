"""Chooses the resolution at which a PDF page is rendered: that of the layer that holds the writing."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import pypdfium2
from pypdfium2 import raw

from inkwatch.scans.pdf_images import PlacedImage

_FALLBACK_DPI = 300.0
_MAX_FALLBACK_SIDE_PX = 5000
_MIN_SCAN_SIDE_PX = 300
_MAX_BACKGROUND_DPI = 190  # MRC (mixed raster content) stores low-resolution color layers and sharp masks
_MIN_FOREGROUND_AREA_FRACTION = 0.01  # the logo of a scanning app is smaller
_MAX_FOREGROUND_DPI = 600.0
_MIN_VECTOR_WRITING_SEGMENT_COUNT = 200
_MAX_RENDER_DPI = 300.0
_MIN_REDUCED_SIDE_PX = 2400  # just under A5 at 300 dpi
_SMALL_PAGE_SIDE_PX = 3508  # A4 at 300 dpi


class _Layer(NamedTuple):
    dpi: float
    area_fraction: float


def estimate_dpi(
    page: pypdfium2.PdfPage, images: Sequence[PlacedImage], units_per_inch: float, has_other_layers: bool
) -> float:
    """Return the resolution of the scan on `page`, or a fallback value if there is no scan.

    `has_other_layers` is whether an annotation, a pattern or a soft mask may hold writing.
    """
    page_size = page.get_size()
    long_side_inches = max(page_size) / units_per_inch
    layers = [
        _Layer(units_per_inch * math.sqrt(image.max_pixel_count / area), area / math.prod(page_size))
        for image in images
        if (area := _compute_area(image.page_object)) > 0
    ]
    fallback_dpi = min(_FALLBACK_DPI, _MAX_FALLBACK_SIDE_PX / long_side_inches)
    page_dpi = max((layer.dpi for layer in layers if layer.area_fraction > 0.5), default=0)
    if page_dpi * long_side_inches <= _MIN_SCAN_SIDE_PX:
        return fallback_dpi
    if page_dpi >= _MAX_BACKGROUND_DPI:
        return page_dpi
    foreground_dpi = _find_foreground_dpi(layers)
    if has_other_layers or _count_path_segments(page) >= _MIN_VECTOR_WRITING_SEGMENT_COUNT:
        foreground_dpi = max(foreground_dpi, fallback_dpi)
    return max(page_dpi, foreground_dpi)


def limit_render_dpi(dpi: float, long_side_px: int) -> float:
    """Return the resolution at which to render a page of `dpi`, which saves time on a finer scan than is needed.

    A page that claims to be small keeps its pixels, because its stated size may be wrong.
    """
    if dpi > _MAX_RENDER_DPI + 1 and long_side_px * _MAX_RENDER_DPI / dpi < _MIN_REDUCED_SIDE_PX:
        return dpi * min(1, _SMALL_PAGE_SIDE_PX / long_side_px)
    return min(dpi, _MAX_RENDER_DPI)


def _find_foreground_dpi(layers: Sequence[_Layer]) -> float:
    """Return the highest resolution that `_MIN_FOREGROUND_AREA_FRACTION` of the page reaches."""
    area_fraction = 0.0
    for layer in sorted(layers, reverse=True):
        area_fraction += layer.area_fraction
        if area_fraction >= _MIN_FOREGROUND_AREA_FRACTION:
            return min(layer.dpi, _MAX_FOREGROUND_DPI)
    return 0


def _count_path_segments(page: pypdfium2.PdfPage) -> int:
    return sum(map(raw.FPDFPath_CountSegments, page.get_objects([raw.FPDF_PAGEOBJ_PATH])))


def _compute_area(image: pypdfium2.PdfImage) -> float:
    """Return the area of `image` on the page in square units, including the transforms of its enclosing forms."""
    area = 1.0
    page_object = image
    while page_object:
        matrix = page_object.get_matrix()
        area *= abs(matrix.a * matrix.d - matrix.b * matrix.c)
        page_object = page_object.container
    return area

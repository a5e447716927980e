"""Computes the SVG viewports that show pages and regions upright, at a common physical scale."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from inkwatch.protocol.received_results import PageInfo, RegionInfo

_DEFAULT_DPI = 300
_MARGIN_INCHES = 0.1  # Tall letters extend past a region's box.


class ViewBox(NamedTuple):
    """The value of an SVG `viewBox` attribute, in page pixels."""

    left: float
    top: float
    width: float
    height: float


@dataclass(frozen=True)
class Viewport:
    """A view of `page` after clockwise rotation about its origin, which fills `width_fraction` of its column."""

    page: PageInfo
    rotation_degrees: int
    view_box: ViewBox
    width_fraction: float = 1


def _rotate_box(box: tuple[float, float, float, float], rotation_degrees: int) -> ViewBox:
    x0, y0, x1, y1 = box
    for _ in range(rotation_degrees // 90):
        x0, y0, x1, y1 = -y1, x0, -y0, x1
    return ViewBox(x0, y0, max(1, x1 - x0), max(1, y1 - y0))


def _get_dpi(page: PageInfo) -> float:
    return page.dpi or _DEFAULT_DPI


def _get_width_inches(viewport: Viewport) -> float:
    return viewport.view_box.width / _get_dpi(viewport.page)


def _build_region_viewport(page: PageInfo, region: RegionInfo) -> Viewport:
    x0, y0, x1, y1 = region.box
    margin = round(_MARGIN_INCHES * _get_dpi(page))
    rotation = (page.rotation + 180) % 360 if region.upside_down else page.rotation
    return Viewport(page, rotation, _rotate_box((x0 - margin, y0 - margin, x1 + margin, y1 + margin), rotation))


def build_page_viewport(page: PageInfo) -> Viewport:
    """Return the viewport of the whole `page`."""
    return Viewport(page, page.rotation, _rotate_box((0, 0, page.width, page.height), page.rotation))


def build_region_viewports(pages: Sequence[PageInfo], *columns: Sequence[RegionInfo]) -> list[list[Viewport]]:
    """Return, for each of `columns`, the viewports of its regions on `pages`. The widest of all fills its column."""
    pages_by_number = {page.number: page for page in pages}
    viewport_columns = [
        [
            _build_region_viewport(pages_by_number[region.page], region)
            for region in column
            if region.page in pages_by_number
        ]
        for column in columns
    ]
    max_width_inches = max(
        (_get_width_inches(viewport) for column in viewport_columns for viewport in column), default=1
    )
    return [
        [replace(viewport, width_fraction=_get_width_inches(viewport) / max_width_inches) for viewport in column]
        for column in viewport_columns
    ]

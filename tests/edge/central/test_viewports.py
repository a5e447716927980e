import pytest

from inkwatch.central.web.viewports import build_region_viewports
from inkwatch.protocol.received_results import PageInfo, RegionInfo


@pytest.mark.parametrize(("rotation", "expected"), [(0, (80, 180, 440, 140)), (90, (-320, 80, 140, 440))])
def test_region_viewports_with_different_dpi_are_upright_at_one_physical_scale(rotation, expected):
    pages = [
        PageInfo(number=number, width=900, height=900, dpi=dpi, rotation=rotation)
        for number, dpi in [(1, 200), (2, 400)]
    ]
    columns = [[RegionInfo(page=page.number, box=(100, 200, 500, 300))] for page in pages]
    (low_dpi,), (high_dpi,) = build_region_viewports(pages, *columns)
    assert low_dpi.view_box == expected
    low_dpi_pixel_size = low_dpi.width_fraction / low_dpi.view_box.width
    assert low_dpi_pixel_size == pytest.approx(2 * high_dpi.width_fraction / high_dpi.view_box.width)


def test_region_viewport_when_upside_down_is_rotated_180_degrees_against_its_page():
    page = PageInfo(number=1, width=900, height=900, dpi=200, rotation=270)
    ((viewport,),) = build_region_viewports([page], [RegionInfo(page=1, box=(100, 200, 500, 300), upside_down=True)])
    assert (viewport.rotation_degrees, viewport.view_box) == (90, (-320, 80, 140, 440))

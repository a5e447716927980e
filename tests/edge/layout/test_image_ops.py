import numpy as np
import pytest

from inkwatch.layout.geometry import InkImage
from inkwatch.layout.image_ops import find_peaks, resize_image


def test_resize_image_tiny_scale_factor_keeps_one_pixel():
    assert resize_image(np.zeros((3, 500), np.uint8), 0.01).shape == (1, 5)


def test_find_peaks_returns_only_local_maxima_above_threshold():
    heat = np.float32([[0.9, 0.8, 0, 0.2, 0, 0.6]])
    assert np.flatnonzero(find_peaks(heat, threshold=0.5)).tolist() == [0, 5]


@pytest.mark.parametrize("quarter_turns", range(4))
def test_ink_image_rotation_maps_boxes_back_to_scan(quarter_turns):
    ink = np.zeros((4, 7), np.uint8)
    ink[1, 5] = 255
    rotated = InkImage(ink, np.eye(3)).rotate_clockwise(quarter_turns)
    np.testing.assert_array_equal(rotated.ink, np.rot90(ink, -quarter_turns))
    ((y, x),) = np.argwhere(rotated.ink)
    assert rotated.to_pixel_box((x, y, x + 1, y + 1), scan_size=(7, 4)) == (5, 1, 6, 2)

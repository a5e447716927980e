import numpy as np

from inkwatch_engines.windows import crop_windows, make_window


def test_crop_windows_beyond_column_count_and_image_pads_with_zeros():
    image = np.arange(1, 13, dtype=np.uint8).reshape(3, 4)
    crops = crop_windows(image, np.array([make_window(1, 1, column_count=2)], np.float32), (3, 3))
    assert np.rint(crops[0, 0] * 255).tolist() == [[6, 7, 0], [10, 11, 0], [0, 0, 0]]

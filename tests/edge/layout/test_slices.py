import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inkwatch.layout.slices import compute_slice_starts, run_layout_network
from inkwatch_engines.onnx_runtime import CpuDevice


@pytest.fixture(scope="module")
def sahi():
    return pytest.importorskip("sahi.slicing", reason="sahi is not installed")


@given(height=st.integers(1, 5000), width=st.integers(1, 5000), size=st.sampled_from([256, 512]))
def test_compute_slice_starts_any_page_size_matches_sahi(sahi, height, width, size):
    boxes = sahi.get_slice_bboxes(height, width, size, size, overlap_height_ratio=0.125, overlap_width_ratio=0.125)
    ys = compute_slice_starts(height, size, overlap=size // 8)
    xs = compute_slice_starts(width, size, overlap=size // 8)
    assert [(x, y) for y in ys for x in xs] == [(x, y) for x, y, _, _ in boxes]


def test_run_layout_network_blank_slices_are_skipped(models):
    window_shapes = []

    class RecordingDevice(CpuDevice):
        def run(self, model, inputs):
            window_shapes.extend(window.shape for window in inputs["ink"])
            return super().run(model, inputs)

    ink = np.zeros((1754, 1240), np.uint8)
    ink[20:40, 20:200] = 255
    ink[-40:-20, -200:-20] = 255
    run_layout_network(RecordingDevice(1), models.layout, ink, device_image=ink)
    assert window_shapes == [(1, *models.layout.window_shape)] * 2

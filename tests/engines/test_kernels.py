from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inkwatch_engines.device import DeviceError
from inkwatch_engines.gpu.cuda_backend import PycudaBackend
from inkwatch_engines.gpu.cuda_stream import CudaStream
from inkwatch_engines.gpu.kernel_device import CudaKernelDevice
from inkwatch_engines.ink import MIN_BACKGROUND_LEVEL, extract_ink
from inkwatch_engines.kernels import KERNEL_SIGNATURES, compile_kernels
from inkwatch_engines.windows import crop_windows, make_window
from tests.support.fake_gpu import UNINITIALIZED_BYTE, FakeCuda

GUARD_BYTES = 64
SHAPES = st.tuples(st.integers(1, 90), st.integers(1, 90))
WINDOWS = st.builds(
    make_window,
    x=st.floats(-60, 120),
    y=st.floats(-60, 120),
    column_count=st.integers(0, 100),
    step=st.floats(0.5, 3),
    slope=st.floats(-0.2, 0.2),
)


@pytest.fixture(scope="module")
def backend(host_kernels):
    return PycudaBackend(FakeCuda(host_kernels))


@given(image_shape=SHAPES, window_shape=SHAPES, windows=st.lists(WINDOWS, min_size=1, max_size=4))
def test_crop_windows_kernel_random_windows_match_cpu(backend, image_shape, window_shape, windows):
    image = np.random.default_rng(0).integers(0, 256, image_shape, np.uint8)
    windows = np.array(windows, np.float32)
    expected = crop_windows(image, windows, window_shape)

    stream = CudaStream(backend)
    output = stream.allocate(expected.nbytes + GUARD_BYTES)
    arguments = (stream.copy_to_device(image), *image_shape[::-1], stream.copy_to_device(windows))
    stream.launch_kernel("crop_windows", output, window_shape[::-1], *arguments, image_count=len(windows))
    actual = stream.copy_to_host(output, expected.shape, np.float32)
    stream.synchronize()

    np.testing.assert_allclose(actual, expected, rtol=0, atol=1.01 / 255)
    assert (output.allocation.bytes[expected.nbytes :] == UNINITIALIZED_BYTE).all()


@given(shape=st.tuples(st.integers(1, 200), st.integers(1, 200)), min_paper_level=st.sampled_from([0, 120, 230]))
def test_ink_kernels_uneven_background_match_cpu(backend, shape, min_paper_level):
    rng = np.random.default_rng(0)
    gray = (np.linspace(min_paper_level, 255, shape[1]) * (1 - rng.random(shape) ** 6)).astype(np.uint8)
    actual, _ = CudaKernelDevice(backend, runner=SimpleNamespace(name="unused")).extract_ink(gray)
    difference = abs(actual.astype(int) - extract_ink(gray))
    # Rounding can shift the background by two gray levels, which dividing by the background amplifies.
    assert difference.max() <= 1 + 530 / max(min_paper_level, MIN_BACKGROUND_LEVEL)
    assert difference.mean() < 1


@pytest.mark.usefixtures("nvrtc")
@pytest.mark.parametrize("compute_capability", [(7, 5), (8, 0), (8, 6), (8, 9), (9, 0), (10, 0), (12, 0)])
def test_compile_kernels_supported_gpu_returns_cubin_with_all_kernels(compute_capability):
    cubin = compile_kernels(compute_capability)
    assert cubin.startswith(b"\x7fELF")
    assert [name for name in KERNEL_SIGNATURES if name.encode() not in cubin] == []


@pytest.mark.usefixtures("nvrtc")
def test_compile_kernels_unsupported_gpu_raises_naming_architecture():
    with pytest.raises(DeviceError, match="sm_35"):
        compile_kernels((3, 5))

import pytest

from inkwatch_engines import onnx_runtime
from inkwatch_engines.device import DeviceError
from inkwatch_engines.driver_probe import has_nvidia_driver
from inkwatch_engines.gpu.factory import open_gpu

pytestmark = pytest.mark.skipif(has_nvidia_driver(), reason="an NVIDIA driver is installed")


@pytest.mark.parametrize(
    ("name", "expected_cause"),
    [("tensorrt", r"(No module named .*inkwatch\[gpu\]|.*libcuda)"), ("cuda", "no NVIDIA driver is installed")],
)
def test_open_gpu_without_driver_raises_with_cause(models, tmp_path, name, expected_cause):
    with pytest.raises(DeviceError, match=f"the {name} device does not work: {expected_cause}"):
        open_gpu(name, [models.writer], tmp_path)


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_open_gpu_provider_falls_back_to_cpu_raises(models, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_runtime, "has_nvidia_driver", lambda: True)
    monkeypatch.setattr(onnx_runtime.onnxruntime, "preload_dlls", lambda: None)
    with pytest.raises(DeviceError, match="ONNX Runtime could not load CUDAExecutionProvider"):
        open_gpu("cuda", [models.writer], tmp_path)

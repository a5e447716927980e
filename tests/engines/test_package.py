"""Tests the constraints on the package's environment: imports, telemetry and Python version."""

import ast
import os
import subprocess
import sys
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
LOAD_MODEL_CODE = """
from inkwatch_engines.model import BUNDLED_MODEL_DIRECTORY, Model
model = Model.load(BUNDLED_MODEL_DIRECTORY / "writer.onnx")
"""


def run_python(code, blocked_modules=(), environment=None):
    """Run `code` in a new interpreter, in which importing any of `blocked_modules` fails, and return its output."""
    prelude = f"import sys; sys.modules.update(dict.fromkeys({blocked_modules!r}))\n"
    return subprocess.check_output([sys.executable, "-c", prelude + code], env=environment, text=True).strip()


def test_model_load_bundled_model_does_not_import_onnx_libraries():
    assert run_python(LOAD_MODEL_CODE + "print(model.input_name)", blocked_modules=["onnx", "onnxruntime"]) == "ink"


def test_convert_to_float16_without_sympy_or_torch_succeeds():
    code = """
from inkwatch_engines.precision import convert_to_float16
print(len(convert_to_float16(model.content)))
"""
    assert int(run_python(LOAD_MODEL_CODE + code, blocked_modules=["sympy", "torch"])) > 0


def test_cpu_device_default_environment_writes_no_telemetry(tmp_path):
    code = """
import numpy as np
from inkwatch_engines.onnx_runtime import CpuDevice
CpuDevice(1).run(model, {"ink": np.zeros((1, 1, *model.window_shape), np.float32)})
"""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("ORT_", "XDG_"))}
    run_python(LOAD_MODEL_CODE + code, environment=environment | {"HOME": str(tmp_path)})
    assert list(tmp_path.rglob("*")) == []


def test_gpu_sources_python_3_12_grammar_parses():
    """The GPU benchmark also runs on hosts whose CUDA build of torch is installed for Python 3.12."""
    patterns = ["engines/**/*.py", "tools/bench/gpu.py", "tools/bench/timing.py", "tools/bench/torch_*.py"]
    paths = [path for pattern in patterns for path in REPOSITORY_ROOT.glob(pattern)]
    assert len(paths) > len(patterns)
    for path in paths:
        ast.parse(path.read_text(), path, feature_version=(3, 12))

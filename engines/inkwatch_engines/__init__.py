"""Runs ONNX models on a CPU or GPU. The package is independent of the exam domain."""

import os

# ONNX Runtime reads this variable on import. Without it, the library sends usage telemetry to Microsoft.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

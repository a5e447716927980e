"""Training and ONNX export of the bundled models."""

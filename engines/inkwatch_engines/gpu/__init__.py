"""Runs networks on an NVIDIA GPU through TensorRT and CUDA kernels."""

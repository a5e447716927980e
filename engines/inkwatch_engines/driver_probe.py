"""Detects the NVIDIA driver without importing any GPU library."""

import ctypes


def has_nvidia_driver() -> bool:
    """Return whether the CUDA driver library can be loaded."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True

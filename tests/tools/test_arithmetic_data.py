"""Tests the loaders of handwritten digits."""

import struct

import numpy as np

from tools.data.arithmetic import read_mnist_training_digits


def test_read_mnist_training_digits_groups_images_by_label(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(3, 28, 28), dtype=np.uint8)
    directory = tmp_path / "arithmetic"
    directory.mkdir()
    (directory / "train-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, *images.shape) + images.tobytes())
    (directory / "train-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 3) + bytes([7, 0, 7]))
    images_by_digit = read_mnist_training_digits(tmp_path)
    assert np.array_equal(images_by_digit["7"], images[::2])
    assert np.array_equal(images_by_digit["0"], images[1:2])


def test_read_mnist_training_digits_without_files_is_empty(tmp_path):
    assert read_mnist_training_digits(tmp_path) == {}

"""Loads an ONNX model together with the metadata that describes its inputs."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from inkwatch_engines.onnx_metadata import read_metadata

BUNDLED_MODEL_DIRECTORY = Path(__file__).parent / "models"
METADATA_KEY = "inkwatch"


class ShapeRange(NamedTuple):
    """The shapes that an input may have, as in a TensorRT optimization profile."""

    minimum: tuple[int, ...]
    typical: tuple[int, ...]
    maximum: tuple[int, ...]


def _validate_graph(content: bytes) -> None:
    """Raise an exception unless ONNX Runtime can load the serialized model `content`."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


@dataclass(frozen=True)
class Model:
    """An ONNX model, identified by its name and hash.

    Its input is either a batch of windows, with shape (batch, 1, height, width) and values in [0, 1], or a set of named
    float32 tensors.
    """

    name: str
    sha256: str
    content: bytes = field(repr=False, compare=False)
    metadata: dict[str, Any] = field(repr=False, compare=False)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Load the model at `path`.

        The graph of a user-supplied model is validated here, so that an invalid one fails at startup instead of on
        every page. Bundled models skip that step, which spares the importing of ONNX Runtime and a session for each.
        """
        content = path.read_bytes()
        metadata = read_metadata(content)
        if METADATA_KEY not in metadata:
            raise ValueError(f"the ONNX metadata has no {METADATA_KEY!r} key")
        if path.parent != BUNDLED_MODEL_DIRECTORY:
            _validate_graph(content)
        return cls(
            name=path.stem,
            sha256=hashlib.sha256(content).hexdigest(),
            content=content,
            metadata=json.loads(metadata[METADATA_KEY]),
        )

    @property
    def takes_windows(self) -> bool:
        """Whether the input is a batch of windows."""
        return "window" in self.metadata

    @property
    def input_name(self) -> str:
        """The name of the input tensor of a model that takes windows."""
        return str(self.metadata["input"])

    @property
    def window_shape(self) -> tuple[int, int]:
        """The height and width of a window, in pixels."""
        height, width = self.metadata["window"]
        return height, width

    def get_batch_size(self, batch_pixels: int) -> int:
        """Return the number of windows that fit in `batch_pixels` pixels, which is at least 1."""
        height, width = self.window_shape
        return max(1, batch_pixels // (height * width))

    def get_input_shape_ranges(self, batch_pixels: int) -> dict[str, ShapeRange]:
        """Return the shape range of each input. `batch_pixels` applies only to a model that takes windows."""
        if self.takes_windows:
            max_batch_size = self.get_batch_size(batch_pixels)
            batch_sizes = (1, max(1, max_batch_size // 4), max_batch_size)
            return {self.input_name: ShapeRange(*((size, 1, *self.window_shape) for size in batch_sizes))}
        # A dimension is either a fixed size or a key of "sizes", which holds its minimum, typical and maximum size.
        dynamic_sizes = self.metadata["sizes"]
        shape_ranges = {}
        for name, dimensions in self.metadata["inputs"].items():
            size_ranges = [dynamic_sizes.get(dimension, [dimension] * 3) for dimension in dimensions]
            shape_ranges[name] = ShapeRange(*zip(*size_ranges, strict=True))
        return shape_ranges

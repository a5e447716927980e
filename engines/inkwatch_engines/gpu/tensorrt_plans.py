"""Builds plans (serialized engines) from ONNX models with TensorRT 11 or TensorRT-RTX, and caches them on disk."""

import hashlib
import logging
import os
from pathlib import Path
from types import ModuleType
from typing import Any

from inkwatch_engines.device import DeviceError
from inkwatch_engines.gpu.cuda_backend import CudaBackend
from inkwatch_engines.model import Model

logger = logging.getLogger(__name__)

_TURING_COMPUTE_CAPABILITY = (7, 5)


def build_plan(
    trt: ModuleType, trt_logger: Any, model: Model, batch_pixels: int, compute_capability: tuple[int, int]
) -> bytes:
    """Build an FP16 plan of `model` for batches of up to `batch_pixels` pixels."""
    from inkwatch_engines.precision import convert_to_float16

    builder = trt.Builder(trt_logger)
    # A strongly typed network takes its precision from the ONNX model.
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    network.name = f"{model.name} {model.sha256[:12]}"
    parser = trt.OnnxParser(network, trt_logger)
    content = convert_to_float16(model.content)
    if not parser.parse(content):
        errors = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise DeviceError(f"TensorRT could not parse the {model.name} model: {errors}")

    profile = builder.create_optimization_profile()
    shape_ranges = model.get_input_shape_ranges(batch_pixels)
    for name, shape_range in shape_ranges.items():
        profile.set_shape(name, *shape_range)
    config = builder.create_builder_config()
    # Only TensorRT-RTX has this method, and its default targets exclude Turing.
    if compute_capability == _TURING_COMPUTE_CAPABILITY and hasattr(config, "set_compute_capability"):
        config.num_compute_capabilities = 1
        config.set_compute_capability(trt.ComputeCapability.SM75, 0)
    if config.add_optimization_profile(profile) < 0:
        raise DeviceError(f"TensorRT rejected the input shapes of the {model.name} model: {shape_ranges}")

    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise DeviceError(f"TensorRT could not build an engine for the {model.name} model")
    return bytes(plan)


class PlanCache:
    """Caches plans in `directory`, keyed by model, precision, TensorRT version, GPU and batch size."""

    def __init__(self, trt: ModuleType, backend: CudaBackend, directory: Path) -> None:
        self._trt = trt
        self._backend = backend
        self._directory = directory
        # The logger and the runtime must outlive every engine.
        self._trt_logger = trt.Logger(trt.Logger.WARNING)
        self._runtime = trt.Runtime(self._trt_logger)

    def _get_plan_path(self, model: Model, batch_pixels: int) -> Path:
        key = (model.sha256, "fp16", self._trt.__name__, self._trt.__version__, self._backend.gpu_name, batch_pixels)
        digest = hashlib.sha256(repr(key).encode()).hexdigest()
        return self._directory / f"{model.name}-{digest[:16]}.plan"

    def load_engine(self, model: Model, batch_pixels: int) -> Any:
        """Return an engine for `model`, building its plan if the cached one is missing or corrupt."""
        path = self._get_plan_path(model, batch_pixels)
        if path.exists() and (engine := self._runtime.deserialize_cuda_engine(path.read_bytes())) is not None:
            return engine
        logger.info("building a TensorRT engine for the %s model; it will be cached as %s", model.name, path)
        plan = build_plan(self._trt, self._trt_logger, model, batch_pixels, self._backend.compute_capability)
        engine = self._runtime.deserialize_cuda_engine(plan)
        if engine is None:
            raise DeviceError(f"TensorRT could not deserialize the plan that it built for the {model.name} model")
        self._directory.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_suffix(f".{os.getpid()}")
        temporary_path.write_bytes(plan)
        temporary_path.replace(path)
        return engine

"""Runs the bundled ONNX graphs with torch, for GPU hosts that have no TensorRT."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor
from torch.nn import functional

from inkwatch_engines.precision import convert_to_float32

_SAME_NAME_OPERATORS = ("Add", "Sub", "Mul", "Div", "Exp", "Sqrt", "Relu", "Sigmoid", "MatMul")
# For these operators, torch takes every input after the first as Python numbers instead of a tensor.
_NUMERIC_ARGUMENT_OPERATORS = {"Slice", "Split", "Resize", "ReduceSum", "Clip"}


def _slice_tensor(values: Tensor, starts: list[int], ends: list[int], axes: list[int], steps: list[int]) -> Tensor:
    slices = {axis: slice(start, end, step) for axis, start, end, step in zip(axes, starts, ends, steps, strict=True)}
    return values[tuple(slices.get(axis, slice(None)) for axis in range(values.ndim))]


def _reduce_tensor(reduction: Callable[..., Tensor], values: Tensor, axes: list[int], keepdims: int) -> Tensor:
    return reduction(values, dim=axes, keepdim=bool(keepdims))


_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name.lower()) for name in _SAME_NAME_OPERATORS},
    "ArgMax": lambda values, axis, keepdims: values.argmax(axis, bool(keepdims)),
    "BatchNormalization": lambda values, scale, bias, mean, variance, epsilon, **_: functional.batch_norm(
        values, mean, variance, scale, bias, eps=epsilon
    ),
    "Clip": torch.clamp,
    "Concat": lambda *tensors, axis: torch.cat(tensors, axis),
    "Conv": lambda values, kernel, bias, dilations, pads, strides, **_: functional.conv2d(
        values, kernel, bias, strides, pads[:2], dilations
    ),
    "Expand": Tensor.expand,
    "Gemm": lambda values, weights, bias, **_: functional.linear(values, weights, bias),
    "ReduceL2": partial(_reduce_tensor, torch.linalg.vector_norm),
    "ReduceMax": partial(_reduce_tensor, torch.amax),
    "ReduceMean": partial(_reduce_tensor, torch.mean),
    "ReduceSum": partial(_reduce_tensor, torch.sum),
    "Resize": lambda values, _region, scales, **_: functional.interpolate(values, scale_factor=scales[2:]),
    "Shape": Tensor.size,
    "Slice": _slice_tensor,
    "Softmax": lambda values, axis: values.softmax(axis),
    "Split": lambda values, sizes, axis: list(values.split(sizes, axis)),
    "Transpose": lambda values, perm: values.permute(perm),
}


class _Operation(NamedTuple):
    function: Callable[..., Any]
    input_names: list[str]
    output_names: list[str]


class TorchGraph:
    """Interprets the serialized ONNX model `content` in `dtype`. Its inputs and outputs are float32."""

    def __init__(self, content: bytes, device: str, dtype: torch.dtype) -> None:
        graph = convert_to_float32(content).graph
        self._dtype = dtype
        self._output_names = [output.name for output in graph.output]
        self._operations: list[_Operation] = []
        arrays = {initializer.name: numpy_helper.to_array(initializer) for initializer in graph.initializer}
        operators = _OPERATORS | {"Cast": lambda values, to: values.to(dtype)}
        for node in graph.node:
            attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
            if node.op_type == "Constant":
                arrays[node.output[0]] = numpy_helper.to_array(attributes["value"])
            else:
                function = partial(operators[node.op_type], **attributes)
                self._operations.append(_Operation(function, list(node.input), list(node.output)))
        numeric_names = {
            name for node in graph.node if node.op_type in _NUMERIC_ARGUMENT_OPERATORS for name in node.input[1:]
        }
        self._constants: dict[str, Any] = {"": None}  # ONNX gives an omitted optional input an empty name.
        for name, array in arrays.items():
            self._constants[name] = array.tolist() if name in numeric_names else torch.tensor(array).to(device, dtype)

    def __call__(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        values = self._constants | {name: tensor.to(self._dtype) for name, tensor in inputs.items()}
        for function, input_names, output_names in self._operations:
            result = function(*(values[name] for name in input_names))
            values.update(zip(output_names, result if isinstance(result, list) else [result], strict=True))
        return {name: values[name].float() for name in self._output_names}

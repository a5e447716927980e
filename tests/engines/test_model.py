import json

import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidGraph

from inkwatch_engines.model import BUNDLED_MODEL_DIRECTORY, METADATA_KEY, Model
from inkwatch_engines.onnx_metadata import read_metadata

WRITER_PATH = BUNDLED_MODEL_DIRECTORY / "writer.onnx"


@pytest.mark.parametrize("path", sorted(BUNDLED_MODEL_DIRECTORY.glob("*.onnx")), ids=lambda path: path.stem)
def test_model_load_bundled_model_metadata_matches_onnx_package(path):
    expected = {entry.key: entry.value for entry in onnx.load(path).metadata_props}
    assert Model.load(path).metadata == json.loads(expected[METADATA_KEY])


def test_read_metadata_several_entries_returns_all():
    expected = {"name": "手写", "empty": "", "long": "x" * 20_000}
    model = onnx.ModelProto(ir_version=10)
    onnx.helper.set_model_props(model, expected)
    assert read_metadata(model.SerializeToString()) == expected


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        pytest.param(b"", "no 'inkwatch' key", id="empty"),
        pytest.param(b"not a model", "unexpected wire type", id="text"),
        pytest.param(b"\xff" * 100, "unterminated protobuf varint", id="endless varint"),
        pytest.param(WRITER_PATH.read_bytes()[:100_000], "truncated", id="truncated"),
    ],
)
def test_model_load_malformed_file_raises(tmp_path, content, expected_message):
    path = tmp_path / "model.onnx"
    path.write_bytes(content)
    with pytest.raises(ValueError, match=expected_message):
        Model.load(path)


def test_model_load_user_model_with_invalid_graph_raises(tmp_path):
    model = onnx.load(WRITER_PATH)
    model.graph.node[-1].op_type = "UnknownOperator"
    onnx.save(model, tmp_path / "writer.onnx")
    with pytest.raises(InvalidGraph, match="UnknownOperator"):
        Model.load(tmp_path / "writer.onnx")

"""Reads the metadata of an ONNX file directly from the protobuf wire format.

This skips the graph, and needs neither the `onnx` package nor an ONNX Runtime session.
"""

from collections.abc import Iterator

# Field numbers of ModelProto and StringStringEntryProto in onnx.proto.
_METADATA_PROPS_FIELD = 14
_KEY_FIELD = 1
_VALUE_FIELD = 2

# These are the only wire types that the two messages use.
_WIRE_TYPE_VARINT = 0
_WIRE_TYPE_LENGTH_DELIMITED = 2
_MAX_VARINT_BYTES = 10


def _read_varint(message: memoryview, offset: int) -> tuple[int, int]:
    """Return the varint at `offset` and the offset that follows it."""
    value = 0
    for index, byte in enumerate(message[offset : offset + _MAX_VARINT_BYTES]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, offset + index + 1
    raise ValueError(f"unterminated protobuf varint at offset {offset}")


def _iterate_fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Yield the number and payload of each length-delimited field of `message`."""
    offset = 0
    while offset < len(message):
        tag, offset = _read_varint(message, offset)
        field_number, wire_type = divmod(tag, 8)
        if wire_type not in (_WIRE_TYPE_VARINT, _WIRE_TYPE_LENGTH_DELIMITED):
            raise ValueError(f"protobuf field {field_number} has the unexpected wire type {wire_type}")
        value, offset = _read_varint(message, offset)
        if wire_type == _WIRE_TYPE_LENGTH_DELIMITED:
            payload = message[offset : offset + value]
            if len(payload) < value:
                raise ValueError(f"protobuf field {field_number} is truncated to {len(payload)} of {value} bytes")
            yield field_number, payload
            offset += value


def read_metadata(content: bytes) -> dict[str, str]:
    """Return the `metadata_props` of the serialized model `content`. Raise ValueError if it is malformed."""
    metadata = {}
    for field_number, payload in _iterate_fields(memoryview(content)):
        if field_number == _METADATA_PROPS_FIELD:
            entry = {number: str(text, "utf-8") for number, text in _iterate_fields(payload)}
            metadata[entry.get(_KEY_FIELD, "")] = entry.get(_VALUE_FIELD, "")
    return metadata

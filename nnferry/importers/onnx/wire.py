"""Parses a model without its large tensors, which stay in the mapped file.

Protobuf would copy them on parsing and again on each access. So the encoded message is first rewritten, with
each large tensor's data replaced by an external-data entry that points back into the file.
"""

from __future__ import annotations

import mmap
from pathlib import Path

from google.protobuf.message import DecodeError

from nnferry.errors import InvalidModelError
from nnferry.formats.onnx_messages import ModelProto, StringStringEntryProto, TensorProto
from nnferry.formats.protobuf import DELIMITED, encode_varint, read_varint, skip_value
from nnferry.importers.files import map_file

Content = bytes | mmap.mmap

# The external-data key whose value is "offset length" in the model's own file.
SPAN = "nnferry.span"

_MIN_LEFT_IN_FILE = 1 << 14
_MAX_DEPTH = 32
# By message, the numbers of the fields that lead to tensors.
_CHILDREN = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "tensor": {},
}
# Packed floats are encoded just as raw data is.
_DATA_FIELDS = (TensorProto.RAW_DATA_FIELD_NUMBER, TensorProto.FLOAT_DATA_FIELD_NUMBER)
_LIST_FIELDS = (7, 8, 9)  # of an attribute: floats, integers and strings


def parse_model(path: Path) -> tuple[ModelProto, Content]:
    content, model = map_file(path), ModelProto()
    try:
        model.ParseFromString(_without_large_data(content, 0, len(content), "model", 0))
    except (DecodeError, IndexError) as error:
        raise InvalidModelError("the ONNX file is truncated or damaged", "download or export it again") from error
    return model, content


def _without_large_data(content: Content, start: int, end: int, message: str, depth: int) -> bytes:
    parts, children = [], _CHILDREN[message]
    copied_to = position = start
    while position < end:
        field_start = position
        tag, position = read_varint(content, position)
        number, wire_type = tag >> 3, tag & 7
        if message == "attribute" and number in _LIST_FIELDS:  # no tensor follows, but a forest's million numbers may
            position = end
            break
        if wire_type != DELIMITED:
            position = skip_value(content, position, wire_type)
            continue
        length, body = read_varint(content, position)
        position = body + length
        if length < _MIN_LEFT_IN_FILE or position > end:
            continue
        if message == "tensor" and number in _DATA_FIELDS:
            entry = StringStringEntryProto(key=SPAN, value=f"{body} {length}")
            replacement = TensorProto(external_data=[entry]).SerializeToString()
        elif number in children and depth < _MAX_DEPTH:
            inner = _without_large_data(content, body, position, children[number], depth + 1)
            replacement = encode_varint(tag) + encode_varint(len(inner)) + inner
        else:
            continue
        parts += [content[copied_to:field_start], replacement]
        copied_to = position
    if position != end:
        raise DecodeError("a field runs past its message")
    return b"".join([*parts, content[copied_to:end]])

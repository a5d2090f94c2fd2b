"""The attributes of a Flex operator. Its options are a FlexBuffer of its name and TensorFlow's NodeDef."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from flatbuffers import flexbuffers

from nnferry.errors import InvalidModelError
from nnferry.formats.protobuf import DELIMITED, VARINT, field_key, read_varint, skip_value

_ATTRIBUTE, _NAME, _VALUE = (field_key(number, DELIMITED) for number in (5, 1, 2))
_FLAG = field_key(5, VARINT)


def flag_of(options: bytes, name: str) -> bool:
    """A bool attribute, which is false unless it is given."""
    try:
        node = flexbuffers.GetRoot(options).AsVector[1].AsStringBytes if options else b""
        attributes = [dict(_fields(entry)) for key, entry in _fields(node) if key == _ATTRIBUTE]
        values = [entry.get(_VALUE, b"") for entry in attributes if entry.get(_NAME) == name.encode()]
        return any(key == _FLAG and any(data) for value in values for key, data in _fields(value))
    except (IndexError, KeyError, TypeError, ValueError, struct.error) as error:
        raise InvalidModelError("its options are damaged") from error


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    position = 0
    while position < len(message):
        key, start = read_varint(message, position)
        position = skip_value(message, start, key & 7)
        yield key, message[read_varint(message, start)[1] if key & 7 == DELIMITED else start : position]

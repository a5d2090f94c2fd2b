"""The encoding of protocol buffers, for walking a message's fields without parsing them."""

from __future__ import annotations

import mmap

# A field starts with a key: its number times 8, plus one of these wire types.
VARINT, DELIMITED = 0, 2
FIXED_SIZES = {1: 8, 5: 4}  # the bytes that each other wire type takes
_MAX_FIELDS = 100_000  # at the top level of a message


def field_key(number: int, wire_type: int) -> int:
    return number << 3 | wire_type


ONNX_GRAPH = field_key(7, DELIMITED)


def read_varint(data: bytes | mmap.mmap, position: int) -> tuple[int, int]:
    """The number and the position after it. Raises IndexError if it does not end."""
    number = 0
    for shift in range(0, 70, 7):
        byte = data[position]
        position += 1
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number, position
    raise IndexError("a number is longer than ten bytes")


def encode_varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def skip_value(data: bytes | mmap.mmap, position: int, wire_type: int) -> int:
    """The position after a field's value. Raises IndexError if there is no such value."""
    if wire_type in FIXED_SIZES:
        return position + FIXED_SIZES[wire_type]
    if wire_type not in (VARINT, DELIMITED):
        raise IndexError("unknown wire type")
    number, position = read_varint(data, position)
    return position + number if wire_type == DELIMITED else position


def outer_fields(data: bytes | mmap.mmap) -> tuple[list[int], bool]:
    """The keys of a message's outermost fields, and whether these end where the data does."""
    keys: list[int] = []
    position = 0
    try:
        while position < len(data) and len(keys) < _MAX_FIELDS:
            key, position = read_varint(data, position)
            if key < 8:
                return keys, False
            keys.append(key)
            position = skip_value(data, position, key & 7)
    except IndexError:
        return keys, False
    return keys, position == len(data)

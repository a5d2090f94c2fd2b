"""The encoding of protocol buffers, for walking a message's fields without parsing them."""

from __future__ import annotations

import mmap

# A field starts with a key: its number times 8, plus one of these wire types.
VARINT, DELIMITED = 0, 2
FIXED_SIZES = {1: 8, 5: 4}  # the bytes that each other wire type takes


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

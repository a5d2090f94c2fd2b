"""Encodes a tree of schema tables front to back, so that large data can follow it in a stream.

The `flatbuffers` builder works back to front and in memory, which would hold every weight twice.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Iterable
from typing import Any, BinaryIO

import numpy as np

from nnferry.formats.tflite import schema
from nnferry.ir import Array
from nnferry.support.records import frozen

# Kernels read weights in place, with vector loads.
_DATA_ALIGNMENT = 16
_WORD = struct.Struct("<I")
_OFFSET = "offset"
_FORMATS = {
    "Bool": "?",
    "Int8": "b",
    "Uint8": "B",
    "Int32": "i",
    "Uint32": "I",
    "Int64": "q",
    "Uint64": "Q",
    "Float32": "f",
    "UOffsetTRelative": _OFFSET,
}


class Table:
    """A table of the schema. A field is a number, text, a Table, an array, a Blob, or a list of int32 or Tables."""

    __slots__ = ("fields", "kind")

    def __init__(self, kind: str, **fields: Any) -> None:
        self.kind = kind
        self.fields = {name: value for name, value in fields.items() if value is not None}


@frozen
class Blob:
    """Bytes that are fetched when their turn comes. A vector field refers to them; a number field gets their place."""

    size: int
    load: Callable[[], Array | bytes]


class _FieldProbe:
    """Stands in for a builder, to learn a field's slot and type from the schema's generated code."""

    found: tuple[int, str]

    def __getattr__(self, method: str) -> Callable[[int, object, object], None]:
        def record(slot: int, value: object, default: object) -> None:
            self.found = slot, _FORMATS[method.removeprefix("Prepend").removesuffix("Slot")]

        return record


@frozen
class _Layout:
    vtable: bytes
    body: struct.Struct
    fields: tuple[tuple[str, int, bool], ...]  # in the body's order: name, position, and whether it is an offset
    alignment: int


@functools.cache
def _layout(kind: str, names: tuple[str, ...]) -> _Layout:
    fields = []
    for name in names:
        probe = _FieldProbe()
        getattr(schema(kind), f"{kind}Add{name.title().replace('_', '')}")(probe, 0)
        slot, form = probe.found
        code = "I" if form == _OFFSET else form
        fields.append((struct.calcsize(code), slot, code, name, form == _OFFSET))
    fields.sort(reverse=True)  # widest first, which aligns them all
    alignment = max(4, fields[0][0]) if fields else 4
    body = "<i" + "x" * (alignment - 4)
    positions = [0] * (max((slot for _, slot, *_ in fields), default=-1) + 1)
    placed = []
    for _, slot, code, name, is_offset in fields:
        positions[slot] = struct.calcsize(body)
        placed.append((name, positions[slot], is_offset))
        body += code
    vtable = struct.pack(f"<{len(positions) + 2}H", 4 + 2 * len(positions), struct.calcsize(body), *positions)
    return _Layout(vtable, struct.Struct(f"{body}{-struct.calcsize(body) % 4}x"), tuple(placed), alignment)


class _Encoder:
    """Whatever it appends is a multiple of 4 bytes long, so only wider things need aligning."""

    def __init__(self, identifier: bytes) -> None:
        self.head = bytearray(4) + identifier
        self.blobs: list[tuple[int, bool, Blob]] = []  # where each is referred to, and whether by an offset
        self._vtables: dict[bytes, int] = {}

    def link(self, position: int, child: Any) -> None:
        """Write `child`, and make the offset at `position` refer to it."""
        head = self.head
        start = len(head)
        if isinstance(child, Table):
            start = self._table(child)
        elif isinstance(child, str):
            text = child.encode(errors="replace")
            head += _WORD.pack(len(text)) + text + bytes(4 - len(text) % 4)
        elif isinstance(child, np.ndarray):
            head += bytes(-(start + 4) % child.itemsize)
            start = len(head)
            head += _WORD.pack(child.size) + child.tobytes() + bytes(-child.nbytes % 4)
        elif child and isinstance(child[0], Table):
            head += _WORD.pack(len(child)) + bytes(4 * len(child))
            for index, table in enumerate(child, 1):
                self.link(start + 4 * index, table)
        else:
            head += struct.pack(f"<I{len(child)}i", len(child), *child)
        _WORD.pack_into(head, position, start - position)

    def _table(self, table: Table) -> int:
        head, fields = self.head, table.fields
        layout = _layout(table.kind, tuple(fields))
        if layout.vtable not in self._vtables:
            self._vtables[layout.vtable] = len(head)
            head += layout.vtable + bytes(len(layout.vtable) % 4)
        if len(head) % layout.alignment:
            head += bytes(4)
        start = len(head)
        scalars, children = [], []
        for name, position, is_offset in layout.fields:
            value = fields[name]
            if type(value) is Blob:
                self.blobs.append((start + position, is_offset, value))
                value = 0
            elif is_offset:
                children.append((start + position, value))
                value = 0
            scalars.append(value)
        head += layout.body.pack(start - self._vtables[layout.vtable], *scalars)
        for position, child in children:
            self.link(position, child)
        return start


def write_flatbuffer(root: Table, identifier: bytes, file: BinaryIO) -> None:
    encoder = _Encoder(identifier)
    encoder.link(0, root)
    # Vectors come first, as they must lie within reach of a 32-bit offset.
    blobs = sorted(encoder.blobs, key=lambda entry: not entry[1])
    starts = list(_starts(len(encoder.head), (blob for _, _, blob in blobs)))
    for (position, is_offset, _), start in zip(blobs, starts):
        if is_offset:
            _WORD.pack_into(encoder.head, position, start - 4 - position)
        else:
            struct.pack_into("<Q", encoder.head, position, start)
    file.write(encoder.head)
    end = len(encoder.head)
    for (_, is_offset, blob), start in zip(blobs, starts):
        file.write(_WORD.pack(blob.size if is_offset else 0).rjust(start - end, b"\0"))
        data = blob.load()
        written = file.write(data if isinstance(data, bytes) else data.reshape(-1).view(np.uint8).data)
        assert written == blob.size
        end = start + blob.size
    # XNNPACK may read a little past the end of a tensor.
    file.write(bytes(_DATA_ALIGNMENT))


def _starts(end: int, blobs: Iterable[Blob]) -> Iterable[int]:
    for blob in blobs:
        start = end + 4 + -(end + 4) % _DATA_ALIGNMENT
        yield start
        end = start + blob.size

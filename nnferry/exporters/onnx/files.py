"""Writes a model's files with one tensor in memory at a time.

A protobuf message is a run of fields, so the initializers can follow the rest of the graph as they are read.
"""

from __future__ import annotations

import math
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
from google.protobuf.message import Message

from nnferry.exporters.onnx.protos import Initializer
from nnferry.formats.onnx import ELEMENT_CODES
from nnferry.formats.onnx_messages import GraphProto, ModelProto, TensorProto
from nnferry.ir.packing import pack

# Protobuf reads no message of 2 GiB.
MAX_EMBEDDED = 2**31 - 2**24
# Smaller tensors stay in the model, where shape inference can read them.
_MIN_EXTERNAL = 1024
# What Windows needs to map a tensor; other systems need less.
_ALIGNMENT = 2**16


def write_files(model: ModelProto, graph: GraphProto, initializers: Sequence[Initializer], path: Path) -> Path | None:
    """Write `model`, which lacks its graph. Returns the file beside it that holds the weights, if they need one."""
    structure = graph.SerializeToString(deterministic=True)
    headers = [TensorProto(name=i.name, data_type=ELEMENT_CODES[i.dtype], dims=i.weights.shape) for i in initializers]
    total = len(structure) + sum(header.ByteSize() + _byte_count(i) + 12 for header, i in zip(headers, initializers))
    data = path.with_name(f"{path.name}.data") if total > MAX_EMBEDDED else None
    if data is not None:
        with data.open("wb") as file:
            for header, initializer in zip(headers, initializers):
                if _byte_count(initializer) >= _MIN_EXTERNAL:
                    _write_external(file, data.name, header, initializer)
    fields = [_initializer_field(header, initializer) for header, initializer in zip(headers, initializers)]
    length = len(structure) + sum(len(start) + count for start, count in fields)
    with path.open("wb") as file:
        file.write(model.SerializeToString(deterministic=True))
        file.write(_field_start(ModelProto.GRAPH_FIELD_NUMBER, length) + structure)
        for (start, count), initializer in zip(fields, initializers):
            file.write(start)
            if count:
                _write_elements(file, initializer)
    return data


def _byte_count(initializer: Initializer) -> int:
    return (math.prod(initializer.weights.shape) * initializer.dtype.bits + 7) // 8


def _write_external(file: BinaryIO, location: str, header: TensorProto, initializer: Initializer) -> None:
    count = _byte_count(initializer)
    file.write(bytes(-file.tell() % (_ALIGNMENT if count >= 16 * _ALIGNMENT else 64)))
    header.data_location = TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", file.tell()), ("length", count)):
        header.external_data.add(key=key, value=str(value))
    _write_elements(file, initializer)


def _initializer_field(header: TensorProto, initializer: Initializer) -> tuple[bytes, int]:
    """The field up to its elements, and how many bytes of those follow."""
    start, count = header.SerializeToString(), 0
    if not header.external_data:
        count = _byte_count(initializer)
        start += _field_start(TensorProto.RAW_DATA_FIELD_NUMBER, count)
    return _field_start(GraphProto.INITIALIZER_FIELD_NUMBER, len(start) + count) + start, count


def _field_start(number: int, length: int) -> bytes:
    """The tag and the length, in base 128, of a field that holds bytes or a message."""
    encoded = bytearray([number << 3 | 2])
    while length > 127:
        encoded.append(length & 127 | 128)
        length >>= 7
    return bytes([*encoded, length])


def _write_elements(file: BinaryIO, initializer: Initializer) -> None:
    elements = initializer.weights.stored().reshape(-1)
    if initializer.dtype.bits < 8:
        elements = pack(elements, initializer.dtype.bits)
    file.write(elements.astype(elements.dtype.newbyteorder("<"), copy=False).view(np.uint8).data)


def copy_files(source: Path, path: Path, find: Callable[[str], Path]) -> None:
    """The files of external data, which `find` gives for their locations, are named after the copy."""
    model, names = ModelProto.FromString(source.read_bytes()), dict[str, str]()
    for tensor in _tensors_in(model):
        for entry in tensor.external_data if tensor.data_location == TensorProto.EXTERNAL else ():
            if entry.key == "location":
                entry.value = names.setdefault(entry.value, f"{path.name}.data{len(names) or ''}")
    if not names:
        shutil.copyfile(source, path)
        return
    path.write_bytes(model.SerializeToString())
    for location, name in names.items():
        shutil.copyfile(find(location), path.with_name(name))


def _tensors_in(message: Message) -> Iterator[TensorProto]:
    if isinstance(message, TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for part in [value] if isinstance(value, Message) else value:
                yield from _tensors_in(part)

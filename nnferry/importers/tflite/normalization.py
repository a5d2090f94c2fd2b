"""The normalization of a picture input, from the metadata that the TFLite Support library writes."""

from __future__ import annotations

import struct

import numpy as np
from flatbuffers import number_types
from flatbuffers.table import Table

from nnferry.formats import preprocessing
from nnferry.formats.tflite import SUPPORT_ENTRY
from nnferry.importers.tflite.file import File

# The places of fields in metadata_schema.fbs, which the `tflite` package lacks. A union takes two: its type, then it.
_SUBGRAPHS, _INPUTS, _CONTENT, _PROCESS_UNITS, _MEAN, _STD = 3, 2, 3, 4, 0, 1
_IMAGE_PROPERTIES, _NORMALIZATION_OPTIONS = 2, 1
_MAX_TABLES = 64


def read_normalization(file: File) -> dict[str, str]:
    """As properties. No runtime reads this entry, so a damaged one is no reason to refuse the model."""
    entry = file.metadata.get(SUPPORT_ENTRY)
    try:
        options = None if entry is None else _first_normalization(entry.tobytes())
        if options is None:
            return {}
        mean, std = _numbers(options, _MEAN), _numbers(options, _STD)
    except (struct.error, TypeError, ValueError):
        return {}
    if not ({len(mean), len(std)} <= {1, 3} and np.isfinite([*mean, *std]).all() and all(std)):
        return {}
    found = {preprocessing.RANGE: [0, 255.0], preprocessing.MEAN: mean, preprocessing.STD: std}
    if len(set(mean)) == len(set(std)) == 1:
        found = {preprocessing.RANGE: [(level - mean[0]) / std[0] for level in (0, 255)]}
    return {key: preprocessing.numbers_text(n) for key, n in found.items()} | {preprocessing.CHANNEL_ORDER: "RGB"}


def _first_normalization(data: bytes) -> Table | None:
    root = Table(data, struct.unpack_from("<I", data)[0])
    for subgraph in _tables(root, _SUBGRAPHS)[:1]:
        for tensor in _tables(subgraph, _INPUTS):
            content = _table(tensor, _CONTENT)
            if content and _member(content, _IMAGE_PROPERTIES):
                units = (_member(unit, _NORMALIZATION_OPTIONS) for unit in _tables(tensor, _PROCESS_UNITS))
                return next(filter(None, units), None)
    return None


def _offset(table: Table, field: int) -> int:
    return int(table.Offset(4 + 2 * field))


def _table(table: Table, field: int) -> Table | None:
    offset = _offset(table, field)
    return Table(table.Bytes, table.Indirect(table.Pos + offset)) if offset else None


def _member(table: Table, type: int) -> Table | None:
    """The union that the table starts with, if it holds this type."""
    return _table(table, 1) if table.GetSlot(4, 0, number_types.Uint8Flags) == type else None


def _tables(table: Table, field: int) -> list[Table]:
    offset = _offset(table, field)
    count = min(table.VectorLen(offset), _MAX_TABLES) if offset else 0
    return [Table(table.Bytes, table.Indirect(table.Vector(offset) + 4 * n)) for n in range(count)]


def _numbers(table: Table, field: int) -> list[float]:
    offset = _offset(table, field)
    return [float(str(n)) for n in table.GetVectorAsNumpy(number_types.Float32Flags, offset)[:4]] if offset else []

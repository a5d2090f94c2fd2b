"""Recognizes an ONNX file, which has no magic number: a whole protocol buffer with a graph."""

from pathlib import Path

from nnferry.formats.protobuf import ONNX_GRAPH, outer_fields
from nnferry.importers.files import map_file


def matches(path: Path, head: bytes) -> bool:
    fields, is_whole = outer_fields(map_file(path))
    return is_whole and ONNX_GRAPH in fields

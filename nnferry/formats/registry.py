"""The formats. Each has a package of its name in `exporters/`, and in `importers/` if it can be read."""

from __future__ import annotations

from pathlib import Path

from nnferry.errors import ArgumentError
from nnferry.support.records import frozen


@frozen
class Format:
    name: str
    title: str
    suffix: str
    is_readable: bool = True
    has_bin: bool = False  # its weights are in a .bin of the same stem
    has_signatures: bool = False  # one file may hold several graphs


FORMATS = {
    format.name: format
    for format in (
        Format("onnx", "ONNX", ".onnx"),
        Format("tflite", "TFLite", ".tflite", has_signatures=True),
        Format("openvino", "OpenVINO IR", ".xml", has_bin=True),
        Format("webnn", "WebNN", ".mjs", is_readable=False, has_bin=True),
    )
}
READABLE = [format for format in FORMATS.values() if format.is_readable]


def format_of(destination: Path) -> str:
    """The name of the format that the suffix stands for."""
    for format in FORMATS.values():
        if destination.suffix.lower() == format.suffix:
            return format.name
    hint = f"end its name with {', '.join(format.suffix for format in FORMATS.values())}"
    raise ArgumentError(f"cannot tell which format to write from the name {destination}", hint)

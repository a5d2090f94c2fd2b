"""Tells a file's format from its content."""

from __future__ import annotations

from pathlib import Path

from nnferry.errors import ArgumentError


def identify(path: Path) -> tuple[str, Path]:
    """The format, and the file to read it from."""
    try:
        with path.open("rb") as file:
            head = file.read(4096)
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}") from error
    if head[4:8] == b"TFL3":
        return "tflite", path
    return ("openvino" if b"<net" in head else "onnx"), path

"""Recognizes a TFLite file."""

from pathlib import Path

from nnferry.formats.tflite import IDENTIFIER


def matches(path: Path, head: bytes) -> bool:
    return head[4:8] == IDENTIFIER

"""Finds a back end by its name, its name and level, or its file."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from nnferry.backends.back_end import BackEnd
from nnferry.backends.reading import read_target
from nnferry.errors import ArgumentError, suggestion
from nnferry.formats.registry import FORMATS
from nnferry.options import PathLike

_DATA = Path(__file__).with_name("data")
# The order of the report's columns. Any other file follows them, by its name.
_ORDER = (
    *("onnx", "onnxruntime", "tflite", "openvino"),
    *("webnn", "webnn-2020", "webml-polyfill", "tfjs"),
    *("ort-webgl", "ort-webgpu", "ort-webnn"),
    *("nnapi", "directml", "onednn"),
    *("litert-gpu", "xnnpack", "tflite-micro"),
)


def names_in(folder: Path) -> tuple[str, ...]:
    found = {path.stem for path in folder.glob("*.tsv")}
    return *(name for name in _ORDER if name in found), *sorted(found.difference(_ORDER))


SHIPPED = names_in(_DATA)


def file_of(name: str) -> Path:
    if name.lower() not in SHIPPED:
        hint = f"give a file's path, or one of {', '.join(SHIPPED)}"
        raise ArgumentError(f'there is no target "{name}"{suggestion(name, SHIPPED)}', hint)
    return _DATA / f"{name.lower()}.tsv"


def find_back_end(spec: PathLike) -> BackEnd:
    """`spec` is like "xnnpack", "nnapi:29", "npu.tsv" or "npu.tsv:2". A shipped name wins over a file's."""
    text = os.fspath(spec)
    name, has_level, level = text.rpartition(":")
    if not has_level or os.path.exists(text) or not (name.lower() in SHIPPED or os.path.exists(name)):
        return replace(_load(text), spec=text)
    back_end = _load(name)
    for label, value in back_end.levels:
        if level in (label, label.removesuffix(".0")):
            return replace(back_end, name=f"{back_end.name}:{level}", level=value, spec=text)
    choices = ", ".join(label for label, _ in back_end.levels)
    raise ArgumentError(f'the target {back_end.name} has no level "{level}"', f"it has {choices or 'no levels'}")


def find_reader_of(format: str, spec: PathLike) -> BackEnd:
    """The back end, which must read files of this format."""
    back_end = find_back_end(spec)
    if back_end.reads is None:
        hint = f"`nnferry gaps --target {spec}` shows what it would lack"
        raise ArgumentError(f"{back_end.name} reads no file that nnferry writes", hint)
    if back_end.reads != format:
        hint = f"end the destination's name with {FORMATS[back_end.reads].suffix}"
        raise ArgumentError(f"{back_end.name} reads {back_end.reads} files, not {format} files", hint)
    return back_end


def find_back_ends(specs: Iterable[str]) -> list[BackEnd]:
    """Each once. A user's edited copy of a shipped file still has its name, and then goes by its path."""
    found: dict[str, BackEnd] = {}
    for spec in dict.fromkeys(specs):
        back_end = find_back_end(spec)
        if back_end.name in found or (back_end.name in SHIPPED and spec.lower() not in SHIPPED):
            back_end = replace(back_end, name=spec)
        found[back_end.name] = back_end
    return list(found.values())


def _load(name: str) -> BackEnd:
    is_path = os.path.exists(name) or os.sep in name or "." in name
    return read_target(Path(name)) if is_path and name.lower() not in SHIPPED else _shipped(name)


@functools.cache
def _shipped(name: str) -> BackEnd:
    return read_target(file_of(name), checks_names=False)

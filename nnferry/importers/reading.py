"""Model files to IR.

Each format's package has `detection.matches(path, head)`, which loads no library, and `reader.read(path, session)`.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from nnferry.errors import ArgumentError, Error, InvalidModelError, context
from nnferry.formats.preprocessing import OUTPUT_RANGE, PRESET, without_preprocessing
from nnferry.formats.registry import READABLE
from nnferry.importers.files import read_head
from nnferry.importers.session import Definition, ImportSession
from nnferry.ir import Array, Model
from nnferry.options import ImportOptions
from nnferry.support.collector import collector_paused


@collector_paused()
def read_model(path: Path, options: ImportOptions, given: Mapping[str, Array] | None = None) -> Model:
    format, path = identify(path)
    session = ImportSession(options, given, partial(_definitions, options))
    with context(f"cannot read {path}"):
        model: Model = importlib.import_module(f"nnferry.importers.{format}.reader").read(path, session)
    names = sorted({each.name for each in session.definitions})
    if names and not any(source.op in names for each in (model, *model.other_signatures) for source in each.sources):
        model.notices.append(f"--operators defines {', '.join(names)}, but the model has no such operator")
    for each in (model, *model.other_signatures):
        each.format, each.path, each.files = format, path, [path, *each.files]
    if options.inputs:
        model.properties = without_preprocessing(model.properties)
    elif options.outputs and OUTPUT_RANGE in model.properties:
        model.properties = {key: text for key, text in model.properties.items() if key not in (PRESET, OUTPUT_RANGE)}
    changes = (given, options.shapes, options.dims, options.inputs, options.outputs, options.weights, options.operators)
    model.import_options = options
    model.is_as_in_file = not any(changes)
    model.specialize = lambda inputs: read_model(path, options, inputs)
    return model


def _definitions(options: ImportOptions, session: ImportSession) -> list[Definition]:
    found: list[Definition] = []
    for file in dict.fromkeys(map(Path, options.operator_files)):
        found += importlib.import_module("nnferry.importers.onnx.definitions").read_definitions(file, session)
    return found


def identify(path: Path) -> tuple[str, Path]:
    """The format by the file's content, and the file to read it from."""
    if os.path.isdir(path):
        raise _refusal(ArgumentError, path)
    head = read_head(path)
    for format in READABLE:
        if importlib.import_module(f"nnferry.importers.{format.name}.detection").matches(path, head):
            return format.name, path
    if path.suffix.lower() == ".bin":
        for suffix in (format.suffix for format in READABLE if format.has_bin):
            for description in filter(Path.exists, map(path.with_suffix, (suffix, suffix.upper()))):
                return identify(description)
    raise _refusal(InvalidModelError, path)


def _refusal(kind: type[Error], path: Path) -> Error:
    from nnferry.importers.diagnosis import diagnose  # its libraries are slow to load

    what, hint = diagnose(path)
    return kind(f"cannot read {path}: it is {what}", hint)

"""Model files to IR. Each format's package has `read(path, session) -> Model`, and is loaded only when used."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from pathlib import Path

from nnferry.errors import context
from nnferry.importers.detection import identify
from nnferry.importers.session import ImportSession
from nnferry.ir import Array, Model
from nnferry.options import ImportOptions
from nnferry.support.collector import collector_paused


@collector_paused()
def read_model(path: Path, options: ImportOptions, given: Mapping[str, Array] | None = None) -> Model:
    format, path = identify(path)
    with context(f"cannot read {path}"):
        model: Model = importlib.import_module(f"nnferry.importers.{format}.reader").read(
            path, ImportSession(options, given)
        )
    for each in (model, *model.other_signatures):
        each.format, each.path, each.files = format, path, [path, *each.files]
    changes = (given, options.shapes, options.dims, options.inputs, options.outputs, options.weights)
    model.is_as_in_file = not any(changes)
    model.specialize = lambda inputs: read_model(path, options, inputs)
    return model

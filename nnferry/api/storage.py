"""`nnferry.load` and `nnferry.save`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from nnferry.compiler.saving import write_model
from nnferry.errors import ArgumentError
from nnferry.formats.destination import staged
from nnferry.importers.reading import read_model
from nnferry.ir import Model
from nnferry.options import ExportOptions, ImportOptions, PathLike


def load(path: PathLike, **options: Any) -> Model:
    """Read a model in any format, which comes from the content. `options` are those of ImportOptions."""
    return read_model(Path(path), ImportOptions(**options))


def save(model: Model, path: PathLike, **options: Any) -> None:
    """Write a model, unverified, in the format that the suffix names. `options` are those of ExportOptions."""
    check_model(model)
    with staged(Path(path), model.files) as stage:
        write_model(model, stage, ExportOptions(**options))


def check_model(model: object) -> None:
    """Refuse the usual slip of giving a path where `load`'s result belongs."""
    if not isinstance(model, Model):
        raise ArgumentError(f"a model is needed, not {type(model).__name__}", "read the file with nnferry.load")

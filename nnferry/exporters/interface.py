"""IR to model files. Each format's package implements `Exporter`, and is loaded only when used."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import Protocol, cast

from nnferry.ir import Model
from nnferry.options import ExportOptions
from nnferry.passes.target import Target
from nnferry.support.records import frozen


@frozen
class WriteResult:
    operators: int  # as the format counts them: a fused activation is none, and a bias may be one
    notices: list[str]


class Exporter(Protocol):
    def target(self, model: Model, options: ExportOptions) -> Target:
        """What the format accepts."""

    def write(self, model: Model, path: Path, options: ExportOptions) -> WriteResult:
        """Write a model that the target accepts to `path` and files beside it."""


def exporter_for(format: str) -> Exporter:
    return cast(Exporter, importlib.import_module(f"nnferry.exporters.{format}.exporter"))

"""The last resort of a conversion to the source's own format: what the source's runtime runs is kept as it is."""

from __future__ import annotations

import shutil
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from nnferry.compiler.compilation import Compilation
from nnferry.compiler.diagnostics import causes
from nnferry.compiler.pipeline import compile_model
from nnferry.compiler.writing import Written, write_model
from nnferry.engines.base import EngineOptions
from nnferry.engines.isolated import IsolatedEngine
from nnferry.engines.registry import engine_for, open_engine
from nnferry.errors import Error
from nnferry.exporters.interface import exporter_for
from nnferry.importers.files import external_file
from nnferry.importers.reading import read_model
from nnferry.ir import Model, ops
from nnferry.ir.copying import copy_model
from nnferry.ir.queries import unreadable_operators
from nnferry.options import ExportOptions, ImportOptions
from nnferry.passes.rules import RewriteLog
from nnferry.support.records import frozen


@frozen
class Passthrough:
    """`convert` writes it, and `gaps` reports on it."""

    model: Model  # before compilation
    compilation: Compilation
    notices: list[str]
    is_copy: bool  # of the whole file

    def write(self, path: Path) -> Written:
        if self.is_copy:
            _copy(self.model, path)
            return Written(self.model, RewriteLog(), self.notices, [], len(self.model.sources))
        written = write_model(self.model, path, self.compilation.options)
        return replace(written, notices=[*written.notices, *self.notices])


def passthrough(model: Model, format: str | None, options: ExportOptions) -> Passthrough | None:
    """For a model that was refused: its nodes without an equivalent as they are, or failing that, its whole file."""
    if format is None or format != model.format or options.target not in (None, format) or not _is_runnable(model):
        return None
    trusted = copy_model(model)
    for node in trusted.graph.walk():
        if isinstance(node.op, ops.Opaque):
            node.op = replace(node.op, runs_in_source=True)
    compilation = compile_model(trusted, exporter_for(format).target(trusted, options), options)
    fatal = [gap for gap in compilation.gaps if gap.is_fatal]
    if not fatal:
        kept = unreadable_operators(compilation.model).items()
        return Passthrough(trusted, compilation, [f"kept {op} as the source has it: {why}" for op, why in kept], False)
    if not _may_be_copied(model, options):
        return None
    notice = f"copied the model as it is, since it cannot be rewritten: {'; '.join(causes(fatal))}"
    return Passthrough(model, Compilation(model, compilation.target, options, RewriteLog()), [notice], True)


def _is_runnable(model: Model) -> bool:
    """Whether the format's runtime opens the source, and is not known to get a node of it wrong."""
    spec = engine_for(model.format)
    if model.path is None or not spec.is_installed:
        return False
    if any(isinstance(node.op, ops.Opaque) and node.op.has_runtime_fault for node in model.graph.walk()):
        return False
    options = EngineOptions(weights=model.files[1] if model.format == "openvino" and model.files[1:] else None)
    try:
        with closing(IsolatedEngine(spec.title, partial(open_engine, spec.name, model.path, options))) as engine:
            return bool(engine.outputs)
    except Error:
        return False


def _may_be_copied(model: Model, options: ExportOptions) -> bool:
    """Whether the user has asked for no change."""
    if model.format == "tflite" and model.files[1:]:  # the copy would name files of weights that are not beside it
        return False
    asked = replace(options, target=None, skip_passes=(), dump_passes=None)
    if asked != ExportOptions() or not model.is_as_in_file or model.import_options != ImportOptions():
        return False
    assert model.path is not None
    return model.properties == read_model(model.path, ImportOptions()).properties  # --preset adds to them


def _copy(model: Model, path: Path) -> None:
    assert model.path is not None
    if model.format == "onnx":
        from nnferry.exporters.onnx.files import copy_files

        copy_files(model.path, path, partial(external_file, model.path))
        return
    shutil.copyfile(model.path, path)
    if model.format == "openvino" and (weights := [*model.files[1:], model.path.with_suffix(".bin")][0]).exists():
        shutil.copyfile(weights, path.with_suffix(".bin"))

"""The last resort of a conversion to the source's own format: what the source's runtime runs is kept as it is."""

from __future__ import annotations

import shutil
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from nnferry.compiler.diagnostics import RefusedError
from nnferry.compiler.writing import Written, write_model
from nnferry.engines.base import EngineOptions
from nnferry.engines.isolated import IsolatedEngine
from nnferry.engines.registry import engine_for, open_engine
from nnferry.errors import Error
from nnferry.ir import Model, ops
from nnferry.ir.copying import copy_model
from nnferry.ir.queries import unreadable_operators
from nnferry.options import ExportOptions, ImportOptions
from nnferry.passes.rules import RewriteLog


def write_as_in_source(model: Model, path: Path, options: ExportOptions, refusal: RefusedError) -> Written | None:
    """The nodes without an equivalent as the source has them, or failing that, a copy of the whole file."""
    if options.target not in (None, model.format) or not _opens_in_its_runtime(model):
        return None
    trusted = copy_model(model)
    for node in trusted.graph.walk():
        if isinstance(node.op, ops.Opaque):
            node.op = replace(node.op, runs_in_source=True)
    try:
        written = write_model(trusted, path, options)
        kept = [f"kept {op} as the source has it: {why}" for op, why in unreadable_operators(written.model).items()]
        return replace(written, notices=[*written.notices, *kept])
    except RefusedError:
        asked = replace(options, target=None, skip_passes=(), dump_passes=None)
        if asked != ExportOptions() or not model.is_as_in_file or model.import_options != ImportOptions():
            return None
    _copy(model, path)
    notice = f"copied the model as it is, since nnferry {refusal.message}".replace("\n  ", "; ")
    return Written(model, RewriteLog(), [" ".join(notice.split())], [], len(model.sources))


def _opens_in_its_runtime(model: Model) -> bool:
    spec = engine_for(model.format)
    if model.path is None or not spec.is_installed:
        return False
    options = EngineOptions(weights=model.files[1] if model.format == "openvino" and model.files[1:] else None)
    try:
        with closing(IsolatedEngine(spec.title, partial(open_engine, spec.name, model.path, options))) as engine:
            return bool(engine.outputs)
    except Error:
        return False


def _copy(model: Model, path: Path) -> None:
    assert model.path is not None
    if model.format == "onnx":
        from nnferry.exporters.onnx.files import copy_files

        copy_files(model.path, path, has_external_data=len(model.files) > 1)
        return
    shutil.copyfile(model.path, path)
    if model.format == "openvino" and (weights := [*model.files[1:], model.path.with_suffix(".bin")][0]).exists():
        shutil.copyfile(weights, path.with_suffix(".bin"))

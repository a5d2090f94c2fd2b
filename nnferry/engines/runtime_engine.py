"""Any model on a format's own runtime, through a temporary conversion where that is needed."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from nnferry.compiler.saving import write_model
from nnferry.engines.base import EngineError, Runtime, RuntimePort
from nnferry.engines.registry import ENGINES, open_runtime
from nnferry.formats.registry import FORMATS
from nnferry.ir import Array, Model, Port
from nnferry.options import ExportOptions


class RuntimeEngine:
    def __init__(self, model: Model, engine: str, threads: int | None) -> None:
        format = ENGINES[engine].format
        self._output_types = [value.type for value in model.graph.outputs]
        if model.is_as_in_file and model.format == format and model.path is not None:
            # The runtime may refuse its own format, as OpenVINO does legacy files. It then gets a conversion.
            with suppress(EngineError):
                self._bind(model, open_runtime(engine, model.path, threads=threads, signature=model.signature))
                return
        # The runtime maps the file, so the folder lasts as long as this object.
        self._folder = tempfile.TemporaryDirectory(prefix="nnferry-", ignore_cleanup_errors=True)
        path = Path(self._folder.name, "converted" + FORMATS[format].suffix)
        write_model(replace(model, other_signatures=[]), path, ExportOptions())
        self._bind(model, open_runtime(engine, path, threads=threads))

    def _bind(self, model: Model, runtime: Runtime) -> None:
        self._runtime = runtime
        self._inputs = _positions(runtime.inputs, model.inputs)
        self._outputs = _positions(model.outputs, runtime.outputs)

    def run(self, arrays: list[Array]) -> list[Array]:
        ports = self._runtime.inputs
        results = self._runtime.run([np.asarray(arrays[n], port.dtype) for n, port in zip(self._inputs, ports)])
        return [
            np.asarray(results[n], type.dtype.numpy if type.is_known else None)
            for n, type in zip(self._outputs, self._output_types)
        ]


def _positions(wanted: Sequence[Port | RuntimePort], among: Sequence[Port | RuntimePort]) -> list[int]:
    """Where each wanted port is among the others: by name if that pairs them all, and otherwise in order."""
    found = [next((n for n, other in enumerate(among) if set(port.names) & set(other.names)), -1) for port in wanted]
    if -1 not in found and len(set(found)) == len(found):
        return found
    if len(wanted) != len(among):
        raise EngineError("the runtime finds other inputs or outputs than the model has")
    return list(range(len(wanted)))
